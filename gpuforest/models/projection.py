"""Oblique features, which trees split on like any other."""

from dataclasses import dataclass

import numpy as np

from gpuforest.data.bin_edges import MISSING_BIN_16, BinEdges
from gpuforest.data.sparse_bins import append_features
from gpuforest.inference.batch import Batch
from gpuforest.models.basis import Basis
from gpuforest.utils.arrays import Array
from gpuforest.utils.caching import cache_weakly


@dataclass(frozen=True, eq=False)
class Projection:
    basis: Basis
    directions: np.ndarray
    """float64 (columns of `basis`, projections), each of length 1."""
    edges: BinEdges
    """Of the projections."""

    @cache_weakly
    def extend_edges(self, edges: BinEdges) -> BinEdges:
        return BinEdges.join([edges, self.edges])

    def extend_batch(self, batch: Batch) -> Batch:
        """Append the projections to the features. They are missing where a value is that training always had."""
        bins = batch.backend.bin_values(project_columns(self.basis, self.directions, batch).T, self.edges)[0]
        if batch.has_unseen_missing:
            bins[:, self.basis.find_unseen_missing(batch).any(axis=0)] = MISSING_BIN_16
        return batch._replace(edges=self.extend_edges(batch.edges), X_binned=append_features(batch.X_binned, bins))

    def distribute_gains(self, gains: np.ndarray) -> np.ndarray:
        """Return the gains of the original features, with each projection's divided by its squared direction."""
        original, projected = np.split(gains, [-self.directions.shape[1]])
        return original + np.bincount(self.basis.features, self.directions**2 @ projected, len(original))


def project_columns(basis: Basis, directions: np.ndarray, batch: Batch) -> Array:
    """Return (projections, rows). Unlike a matrix product, this rounds alike on every device and in every tile."""
    result = batch.backend.xp.zeros((directions.shape[1], batch.n_rows))
    for column, coefficients in zip(basis.transform(batch), batch.backend.asarray(directions[:, :, None]), strict=True):
        result += coefficients * column
    return result

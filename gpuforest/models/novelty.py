"""The distance of a row from the training data."""

from dataclasses import dataclass
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from gpuforest.data.points import Queries, References
from gpuforest.inference.batch import Batch, RowCost
from gpuforest.utils.arrays import Array, get_namespace
from gpuforest.utils.caching import cache_weakly

_MAX_WORDS = 128
"""More bits are folded to this many words, as chemists fold a fingerprint."""
_MAX_COORDINATE = 1e6
_EXTRAPOLATION_LEVEL, _EXTRAPOLATION_RATE = 0.97, 0.15
"""Extrapolation starts at this quantile of the distances, and grows with the squared distance at this rate. For a
linear target the rate would be about 1. Both are set from benchmarks/novelty.py."""
OPERATIONS_PER_TRAVERSAL = 256
"""Comparing this many coordinates or words takes about as long as one row takes through one tree."""


@dataclass(frozen=True, eq=False)
class Embedding:
    """Maps rows to points."""

    features: np.ndarray
    """int64 (coordinates,)"""
    scaling: np.ndarray
    """float64 (3, coordinates): `unit`, `center` and `scale`. A coordinate is `(value / unit - center) * scale`, and 0
    for a missing value. `unit` prevents overflow."""
    bit_mask: np.ndarray
    """uint32: the words of a mask of the features that form a fingerprint. Empty if there is none."""

    @property
    def n_words(self) -> int:
        return min(len(self.bit_mask), _MAX_WORDS)

    @cache_weakly
    def _get_scaling(self, _backend_name: str, xp: ModuleType) -> tuple[Array, ...]:
        return tuple(xp.asarray(self.scaling[:, :, None]))

    def transform(self, batch: Batch, groups: tuple[Array, Array] | None = None) -> Queries:
        xp = batch.backend.xp
        unit, center, scale = self._get_scaling(batch.backend.name, xp)
        with np.errstate(over="ignore"):
            coordinates = (batch.read_features(self.features).T / unit - center) * scale
        coordinates = xp.where(xp.isnan(coordinates), 0, coordinates.clip(-_MAX_COORDINATE, _MAX_COORDINATE))
        words = batch.fold_bits(self.bit_mask, self.n_words).T if self.n_words else xp.empty((0, batch.n_rows))
        return Queries(xp.ascontiguousarray(coordinates, np.float32), xp.ascontiguousarray(words, np.uint32), groups)


def measure_distances(batch: Batch, queries: Queries, references: References) -> Array:
    """Return float64 (rows,): the mean distance to the nearest references, or 0 if `queries.groups` excludes all."""
    xp, nearest = batch.backend.xp, batch.backend.find_nearest_distances(queries, references)
    is_found = nearest < np.inf
    # float32 terms sum almost exactly in float64, so that the order of summation does not move a row across a tie.
    return xp.where(is_found, xp.sqrt(nearest), 0).sum(axis=0, dtype=np.float64) / xp.maximum(is_found.sum(axis=0), 1)


class Widening(NamedTuple):
    """The effect of the distance on the variance of the error. The arrays are (rows, 1)."""

    inflation: Array
    """A factor of at least 1."""
    extrapolation: Array
    """From 0 to 1: the fraction of the variance of the model's predictions to add. An accurate model has errors too
    small to inflate to those of extrapolation."""

    def widen_variances(
        self, calibrated: Array, uncalibrated: Array | None, mean_variances: Any
    ) -> tuple[Array, Array]:
        """Return both terms of the variance, each (rows, targets). `mean_variances` is (targets,), on the host."""
        added = self.extrapolation * get_namespace(calibrated).asarray(mean_variances)
        return calibrated * self.inflation, added if uncalibrated is None else uncalibrated + added


@dataclass(frozen=True, eq=False)
class NoveltyModel:
    embedding: Embedding
    references: References
    distances: np.ndarray
    """float64, ascending: those of a sample of the training rows, each without the references of its own group."""

    @cache_weakly
    def _get_distances(self, _backend_name: str, xp: ModuleType) -> Array:
        return xp.asarray(self.distances)

    def _measure_batch(self, batch: Batch) -> Array:
        cache = {} if batch.cache is None else batch.cache
        if self not in cache:
            cache[self] = measure_distances(batch, self.embedding.transform(batch), self.references)
        return cache[self]

    def predict_novelty(self, batch: Batch) -> Array:
        xp = batch.backend.xp
        ranks = xp.searchsorted(self._get_distances(batch.backend.name, xp), self._measure_batch(batch))
        return ranks / len(self.distances)

    def predict_widening(self, batch: Batch) -> Widening:
        return self.compute_widening(self._measure_batch(batch))

    def compute_widening(self, distances: Array) -> Widening:
        sample, column = self.distances, distances[:, None]
        n_zeros = int(np.searchsorted(sample, 0, "right"))
        positive_median = float(sample[(n_zeros + len(sample)) // 2]) if sample[-1] else 1.0
        excess = column * column - float(sample[int(_EXTRAPOLATION_LEVEL * len(sample))]) ** 2
        return Widening((column / positive_median).clip(1, None), (_EXTRAPOLATION_RATE * excess).clip(0, 1))

    def estimate_cost(self) -> RowCost:
        n_columns = len(self.embedding.features) + self.embedding.n_words
        n_bytes = 40 * n_columns + 72 * len(self.embedding.bit_mask) + 128
        return RowCost(n_bytes, len(self.references) * n_columns // OPERATIONS_PER_TRAVERSAL)

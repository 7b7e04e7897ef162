"""Estimates the extra error of rows that lack a rarely missing value.

The few training rows that lack it bound that error only loosely. So it is also simulated, by erasing the value in
other rows. The simulation is right if values are missing at random, and the real rows overrule it if they are not.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import sparse, special

from gpuforest.data.bin_edges import MISSING_BIN_16
from gpuforest.data.bootstrap import Bags
from gpuforest.data.sparse_bins import take_features, to_dense_bins
from gpuforest.inference.batch import Batch
from gpuforest.inference.training_data import BinnedDataset
from gpuforest.models.ensemble import MomentPredictor
from gpuforest.models.missing_values import RareMissingValues
from gpuforest.utils.arrays import Array, sample_indices, to_host

_MAX_MISSING_ROWS, _MAX_MISSING_FRACTION = 256, 0.25
"""With more missing values in the sample, the model of the errors learns about them as about any value."""
_MIN_SIMULATED_ROWS, _MAX_SIMULATED_ROWS = 16, 128
_MAX_CHUNK_CELLS = 1 << 24
_CONFIDENCE = 0.995
_NO_COLUMNS = sparse.csr_array((0, 0))


class RareColumns(NamedTuple):
    """The columns with few missing values in a sample of the training rows."""

    features: np.ndarray
    sample: np.ndarray
    is_missing: sparse.csr_array
    """(columns, sample rows): 1 where a value is missing."""

    @classmethod
    def from_sample(cls, dataset: BinnedDataset, sample: np.ndarray) -> "RareColumns":
        edges, backend = dataset.encoder.edges, dataset.backend
        candidates = np.flatnonzero(~edges.complete & (edges.low <= edges.high))
        if not len(candidates):
            return cls(candidates, sample, _NO_COLUMNS)
        max_count = np.clip(_MAX_MISSING_FRACTION * len(sample), 3, _MAX_MISSING_ROWS)
        features, masks = [], []
        chunk_size = max(1, _MAX_CHUNK_CELLS // dataset.batch.n_rows)
        for start in range(0, len(candidates), chunk_size):
            chunk = candidates[start : start + chunk_size]
            is_missing = take_features(dataset.batch.X_binned, chunk)[:, backend.asarray(sample)] == MISSING_BIN_16
            rare = np.flatnonzero(to_host(is_missing.sum(axis=1)) <= max_count)
            features.append(chunk[rare])
            masks.append(sparse.csr_array(to_host(is_missing[backend.asarray(rare)]), dtype=np.float64))
        return cls(np.concatenate(features), sample, sparse.vstack(masks, format="csr"))

    @property
    def n_missing_by_row(self) -> np.ndarray:
        return np.bincount(self.is_missing.indices, minlength=len(self.sample))

    def simulate_variances(
        self,
        ensemble: MomentPredictor,
        dataset: BinnedDataset,
        bags: Bags,
        select_outputs: Callable[[Array, np.ndarray], Array],
        rng: np.random.Generator,
    ) -> np.ndarray:
        """Return (columns, outputs): the mean square by which erasing a column moves an out-of-bag prediction.

        `select_outputs` takes predictions, (any, rows, outputs), and their training rows.
        """
        n_rows = int(np.clip(len(self.sample) // (4 * len(self.features)), _MIN_SIMULATED_ROWS, _MAX_SIMULATED_ROWS))
        rows = self.sample[sample_indices(rng, len(self.sample), n_rows)]
        batch, backend, bags = dataset.take(rows), dataset.backend, bags.take(dataset.backend.asarray(rows))
        counts, xp = backend.asarray(bags.counts), backend.xp

        def compute_variances(features: np.ndarray) -> np.ndarray:
            erased = _erase_columns(batch, np.append(-1, features))
            mean = ensemble.predict_moments(erased, (counts, xp.tile(bags.blocks, len(features) + 1))).mean
            mean = select_outputs(mean.reshape(len(features) + 1, len(rows), -1), rows)
            return to_host(((mean[1:] - mean[0]) ** 2).mean(axis=1))

        n_cells = len(self.features) * len(rows) * (batch.n_features + ensemble.estimate_cost().n_bytes // 8)
        chunks = np.array_split(self.features, min(n_cells // _MAX_CHUNK_CELLS + 1, len(self.features)))
        return np.nan_to_num(np.concatenate([compute_variances(chunk) for chunk in chunks]))

    def estimate_variances(self, simulated: np.ndarray, errors: np.ndarray, variances: np.ndarray) -> RareMissingValues:
        """`errors` and the `variances` that would be predicted without this term are (sample rows, outputs)."""
        counts = np.diff(self.is_missing.indptr)[:, None]
        by_row = errors**2, variances, self.n_missing_by_row[:, None]
        mean_squares, expected, multiplicities = (self.is_missing @ array / np.maximum(counts, 1) for array in by_row)
        upper_bounds = np.where(
            counts, mean_squares * counts / special.chdtri(np.maximum(counts, 1), _CONFIDENCE), np.inf
        )
        # A row that lacks several values shares its excess between them.
        lower, upper = (np.array([mean_squares, upper_bounds]) - expected) / np.maximum(multiplicities, 1)
        return RareMissingValues(self.features, np.maximum(np.clip(simulated, lower, upper), 0))


def _erase_columns(batch: Batch, features: np.ndarray) -> Batch:
    """Return one copy of `batch` for each of `features`, in which that column is missing; for -1, none is."""
    xp = batch.backend.xp
    is_erased = xp.repeat(xp.asarray(np.arange(batch.n_features)[:, None] == features), batch.n_rows, axis=1)
    copies = batch.take(xp.tile(xp.arange(batch.n_rows), len(features)))
    return copies._replace(
        X_binned=xp.ascontiguousarray(xp.where(is_erased, np.uint16(MISSING_BIN_16), to_dense_bins(copies.X_binned))),
        read_values=lambda: xp.where(is_erased.T, np.nan, copies.read_values()),
    )

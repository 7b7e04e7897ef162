"""Standardized columns, looked up from bins, for the parts of a model that are linear in the features.

Bins bound the result to the training range, and need no second read of the table.
"""

from dataclasses import dataclass
from types import ModuleType

import numpy as np

from gpuforest.data.bin_edges import MISSING_BIN_16
from gpuforest.data.sparse_bins import take_features
from gpuforest.inference.batch import Batch
from gpuforest.utils.arrays import Array
from gpuforest.utils.caching import cache_weakly


@dataclass(frozen=True, eq=False)
class Basis:
    """A column is a numeric feature, or the indicator of one level. It has mean 0, which a missing value also takes."""

    features: np.ndarray
    """int64 (columns,)"""
    starts: np.ndarray
    """int64 (columns + 1,): each column's segment of `values`."""
    values: np.ndarray
    """float64: a value for each bin, and then one for any higher bin."""

    def __len__(self) -> int:
        return len(self.features)

    @cache_weakly
    def _upload(self, _backend_name: str, xp: ModuleType) -> tuple[Array, ...]:
        return tuple(map(xp.asarray, (self.starts[:-1, None], np.diff(self.starts)[:, None] - 1, self.values)))

    def transform(self, batch: Batch) -> Array:
        """Return float64 (columns, rows)."""
        starts, last_bins, values = self._upload(batch.backend.name, batch.backend.xp)
        return values[starts + batch.backend.xp.minimum(take_features(batch.X_binned, self.features), last_bins)]

    def find_unseen_missing(self, batch: Batch) -> Array:
        """Return bool (columns, rows): whether a value is missing that training always had."""
        is_complete = batch.backend.asarray(batch.edges.complete[self.features, None])
        return is_complete & (take_features(batch.X_binned, self.features) == MISSING_BIN_16)

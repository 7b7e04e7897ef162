"""Recognizes the queries that repeat the features of training rows."""

from dataclasses import dataclass
from types import ModuleType

import numpy as np

from gpuforest.inference.batch import Batch
from gpuforest.utils.arrays import Array
from gpuforest.utils.caching import cache_weakly


@dataclass(frozen=True, eq=False)
class KnownSettings:
    hashes: np.ndarray
    """uint64, ascending and not empty: `hash_rows` of the unbinned features."""

    @cache_weakly
    def _get_hashes(self, _backend_name: str, xp: ModuleType) -> Array:
        return xp.asarray(self.hashes)

    def match_rows(self, batch: Batch) -> Array:
        """Return a mask of the rows of `batch`."""
        xp = batch.backend.xp
        known, hashes = self._get_hashes(batch.backend.name, xp), batch.hash_rows()
        return known[xp.searchsorted(known[:-1], hashes)] == hashes

"""Finds training rows with equal features.

A *setting* is a distinct row of features, and its rows are *replicates*. Replicates that also share their target
may be *copies*: one observation that is stored several times.
"""

from typing import NamedTuple

import numpy as np

from gpuforest.data.sparse_bins import take_features
from gpuforest.inference.batch import Batch, RowCost
from gpuforest.inference.training_data import BinnedDataset
from gpuforest.utils.arrays import Array, get_namespace
from gpuforest.utils.hashing import draw_uint64, hash_rows

MIN_REPEATED_FRACTION = 0.025
"""If fewer rows than this repeat another, their leak changes the coverage too little to matter."""
_MIN_COPIED_FRACTION = 0.05
"""Fewer copies than this occur naturally, and will among the queries too. They count as replicates."""
_MIN_SETTINGS_PER_REPLICATE = 4
"""Where a few settings are each measured many times, they are the purpose of the table, and are not held out."""


class Settings(NamedTuple):
    """The arrays are on the backend."""

    ids: Array
    """(rows,): each row's setting, numbered in order of appearance."""
    hashes: Array
    """uint64 (settings,): `hash_rows` of the features."""
    n_features: int
    max_levels: int
    """Of any column."""

    @property
    def are_levels(self) -> bool:
        """Whether holding out a setting would hold out a level, about which the other rows say nothing."""
        return len(self.hashes) <= 2 * self.max_levels

    def find_copies(self, targets: Array) -> Array | None:
        """Return an index for each row, which only copies share. Return None if there are few copies."""
        xp, n_settings = get_namespace(targets), len(self.hashes)
        target_hashes = hash_rows(targets.reshape(len(targets), -1))
        pair_ids, first_rows = number_distinct(draw_uint64(target_hashes, self.ids.astype(np.uint64)))
        # Many equal rows of few settings are a deterministic function, which every tree must see.
        is_copy = (xp.bincount(pair_ids) ** 2 < n_settings)[pair_ids]
        if 2 * len(xp.unique(target_hashes)) <= len(first_rows):
            # A discrete target repeats by chance, unless most of the table does and each setting has one value.
            is_table_repeated = 2 * (xp.bincount(self.ids) > 1).sum() > n_settings
            is_copy &= is_table_repeated & (xp.bincount(self.ids[first_rows]) == 1)[self.ids]
        ids, first_rows = number_distinct(xp.where(is_copy, first_rows[pair_ids], xp.arange(len(targets))))
        return None if self.are_levels or len(first_rows) > (1 - _MIN_COPIED_FRACTION) * len(targets) else ids

    def find_indivisible_rows(self) -> Array:
        """Return a mask of the rows that a validation should hold out together with their replicates."""
        is_small = _MIN_SETTINGS_PER_REPLICATE * get_namespace(self.ids).bincount(self.ids) <= len(self.hashes)
        return is_small[self.ids] & (self.n_features > 1 and not self.are_levels)


def number_distinct(keys: Array) -> tuple[Array, Array]:
    """Number the distinct `keys` in order of appearance. Return each row's number, and the first row of each."""
    xp = get_namespace(keys)
    _, first_rows, inverse = xp.unique(keys, return_index=True, return_inverse=True)
    ordered_rows = xp.sort(first_rows)
    return xp.searchsorted(ordered_rows, first_rows)[inverse], ordered_rows


def find_settings(dataset: BinnedDataset) -> Settings | None:
    """Return None if too few rows are replicates. Values are compared, since distinct ones may share a bin."""
    batch = dataset.batch
    if not _has_repeats(_pack_finest_columns(batch)):
        return None
    if batch.nonzeros is None:
        (hashes,) = dataset.map_tiles(lambda tile, _: (tile.hash_rows(),), RowCost(40 * batch.n_features))
    else:
        hashes = batch.hash_rows()
    if not _has_repeats(hashes):
        return None
    ids, first_rows = number_distinct(hashes)
    return Settings(ids, hashes[first_rows], batch.n_features, int(batch.edges.n_levels.max()))


def _pack_finest_columns(batch: Batch) -> Array:
    """Pack the four columns with the most bins into uint64. In most tables they distinguish the rows already."""
    keys = batch.backend.xp.zeros(batch.n_rows, np.uint64)
    features = np.argsort(np.diff(batch.edges.starts) + batch.edges.n_levels, kind="stable")[-4:]
    for bins in take_features(batch.X_binned, features):
        keys <<= np.uint64(16)
        keys |= bins
    return keys


def _has_repeats(keys: Array) -> bool:
    ordered = get_namespace(keys).sort(keys)
    return int((ordered[1:] == ordered[:-1]).sum()) >= MIN_REPEATED_FRACTION * len(keys)

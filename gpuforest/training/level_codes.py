"""Fits the levels of a column into the 255 codes that a boosting grower has.

Levels of similar mean gradient share a code. The gradients change, so the codes are chosen again every few rounds,
and each split's set of codes is stored as the set of their levels.
"""

from typing import NamedTuple

import numpy as np

from gpuforest.backends.constants import LEVEL_PRIOR_ROWS, MISSING_BIN_8
from gpuforest.data.bin_edges import MISSING_BIN_16
from gpuforest.data.sparse_bins import map_feature_bins, take_features
from gpuforest.inference.batch import Batch
from gpuforest.training.level_ordering import estimate_prior_weight, quantize_column
from gpuforest.trees.from_splits import BoostedSplits
from gpuforest.utils.arrays import Array, compute_offsets, to_host

ROUNDS_PER_CODING = 10


def find_crowded_features(batch: Batch) -> np.ndarray:
    return np.flatnonzero(batch.edges.n_levels > MISSING_BIN_8)


class LevelCodes(NamedTuple):
    n_levels: np.ndarray
    """int64 (features,)"""
    tables: dict[int, np.ndarray]
    """For each crowded feature, the uint16 code of each level. Levels past the end are missing."""

    @classmethod
    def from_gradients(cls, batch: Batch, gradients: Array, hessians: Array | None, min_leaf_rows: int) -> "LevelCodes":
        """The derivatives are (trees, training rows), of one run."""
        features, n_levels, tables = find_crowded_features(batch), batch.edges.n_levels, {}
        for feature in features.tolist():
            bins = take_features(batch.X_binned, np.array([feature]))[0, : gradients.shape[1]]
            levels = batch.backend.xp.minimum(bins, int(n_levels[feature])).astype(np.int32)
            tables[feature] = _assign_codes(batch, levels, n_levels[feature], gradients, hessians, min_leaf_rows)
        return cls(n_levels, tables)

    @property
    def code_starts(self) -> np.ndarray:
        """The `level_starts` of a grower."""
        return compute_offsets(np.minimum(self.n_levels, MISSING_BIN_8))

    def encode_bins(self, X_binned: Array) -> Array:
        tables = {
            feature: np.pad(table, (0, MISSING_BIN_16 + 1 - len(table)), constant_values=MISSING_BIN_16)
            for feature, table in self.tables.items()
        }
        return map_feature_bins(X_binned, tables) if tables else X_binned

    def decode_splits(self, splits: BoostedSplits) -> tuple[BoostedSplits, np.ndarray]:
        """Return the splits with sets of levels, and their `level_starts`."""
        if not self.tables:
            return splits, self.code_starts
        sizes = np.diff(self.code_starts)
        sizes[list(self.tables)] = [len(table) for table in self.tables.values()]
        n_bytes = max(-(-sizes.max() // 8), splits.level_sets.shape[2])
        level_sets = np.pad(splits.level_sets, [(0, 0), (0, 0), (0, n_bytes - splits.level_sets.shape[2])])
        for feature, table in self.tables.items():
            is_split = (splits.feature == feature) & (splits.leaf >= 0)
            goes_right = np.unpackbits(splits.level_sets[is_split], axis=1, bitorder="little")
            goes_right[:, MISSING_BIN_8] = 1 - splits.missing_left[is_split]
            packed = np.packbits(goes_right[:, np.minimum(table, MISSING_BIN_8)], axis=1, bitorder="little")
            level_sets[is_split] = np.pad(packed, [(0, 0), (0, n_bytes - packed.shape[1])])
        return splits._replace(level_sets=level_sets), compute_offsets(sizes)


def _assign_codes(
    batch: Batch, levels: Array, n_levels: int, gradients: Array, hessians: Array | None, min_leaf_rows: int
) -> np.ndarray:
    """If the levels say nothing about the gradients, a code for each would overfit: only the most frequent get one."""
    xp = batch.backend.xp
    hessians = xp.ones((1, len(levels))) if hessians is None else hessians

    def sum_by_level(values: Array) -> np.ndarray:
        return to_host(xp.bincount(levels, quantize_column(values), n_levels + 1))[:-1]

    counts = sum_by_level((hessians[0] > 0).astype(np.float64))
    used = np.flatnonzero(counts >= min(LEVEL_PRIOR_ROWS, min_leaf_rows))
    keys = []
    for tree, gradient in enumerate(gradients):
        hessian = hessians[tree % len(hessians)]
        by_row = hessian, gradient, gradient * gradient / xp.maximum(hessian, 1e-12)
        weights, sums, squares = (sum_by_level(values)[used] for values in by_row)
        prior = estimate_prior_weight(weights, sums, squares.sum(), int(counts[used].sum()))
        if prior < np.inf:
            keys.append(sums / np.maximum(weights + prior, 1e-300))
    if keys:  # With several trees, levels are grouped by the tree that they need most.
        order = used[np.lexsort((np.min(keys, axis=0), np.argmin(keys, axis=0)))]
    else:
        order = np.argsort(-counts, kind="stable")[:MISSING_BIN_8]
    table = np.full(order.max() + 1, MISSING_BIN_16, np.uint16)
    table[order] = np.arange(len(order)) * MISSING_BIN_8 // len(order)
    return table

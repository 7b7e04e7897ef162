"""Reads and converts the two forms of categorical splits that `Trees` describes."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from gpuforest.data.bin_edges import MISSING_BIN_16
from gpuforest.trees.layout import NodeFields, Trees
from gpuforest.utils.arrays import compute_offsets


def find_right_levels(trees: Trees, feature: int, node_indices: np.ndarray) -> np.ndarray:
    """Return bool (nodes, levels): whether each of these splits on `feature` sends each level right."""
    nodes, (start, stop) = NodeFields.unpack(trees.nodes[node_indices]), trees.level_starts[feature : feature + 2]
    tree_indices = np.searchsorted(trees.offsets, node_indices // 2, side="right") - 1
    if trees.level_sets is not None:
        level_sets = trees.level_sets[trees.offsets[tree_indices] + nodes.child // 2]
        return np.unpackbits(level_sets, axis=1, count=stop - start, bitorder="little").view(bool)
    bins = trees.level_bins[tree_indices, start:stop]
    return np.where(bins == MISSING_BIN_16, nodes.missing_left[:, None] == 0, bins > nodes.threshold[:, None])


def convert_to_level_sets(trees: Trees) -> Trees:
    """Return equivalent trees without `level_bins`."""
    if not trees.level_bins.size:
        return trees
    n_levels, nodes = np.diff(trees.level_starts), NodeFields.unpack(trees.nodes)
    level_sets = np.zeros((trees.n_leaves, -(-n_levels.max() // 8)), np.uint8)
    split_indices = np.repeat(trees.offsets[:-1], 2 * np.diff(trees.offsets)) + nodes.child // 2
    for feature in np.flatnonzero(n_levels).tolist():
        splits = np.flatnonzero(~nodes.is_leaf & (nodes.feature == feature))
        packed = np.packbits(find_right_levels(trees, feature, splits), axis=1, bitorder="little")
        level_sets[split_indices[splits], : packed.shape[1]], nodes.threshold[splits] = packed, 0
    return replace(trees, nodes=nodes.pack(), level_bins=np.empty((len(trees), 0), np.uint16), level_sets=level_sets)


def join_boosted_trees(parts: Sequence[Trees]) -> Trees:
    """As `Trees.join`, for level sets of different lengths. A level that a part lacks follows its missing values."""
    n_levels = np.max([np.diff(part.level_starts) for part in parts], axis=0)
    return parts[0] if len(parts) == 1 else Trees.join([_extend_level_sets(part, n_levels) for part in parts])


def _extend_level_sets(trees: Trees, n_levels: np.ndarray) -> Trees:
    old_n_levels = np.diff(trees.level_starts)
    if np.array_equal(old_n_levels, n_levels):
        return trees
    nodes, level_sets = NodeFields.unpack(trees.nodes), np.zeros((trees.n_leaves, -(-n_levels.max() // 8)), np.uint8)
    if trees.level_sets is not None:
        level_sets[:, : trees.level_sets.shape[1]] = trees.level_sets
    split_indices = np.repeat(trees.offsets[:-1], 2 * np.diff(trees.offsets)) + nodes.child // 2
    for feature in np.flatnonzero(old_n_levels < n_levels).tolist():
        is_split, is_old = (
            ~nodes.is_leaf & (nodes.feature == feature),
            np.arange(8 * level_sets.shape[1]) < old_n_levels[feature],
        )
        rows, old_bits = split_indices[is_split], np.packbits(is_old, bitorder="little")
        level_sets[rows] = level_sets[rows] & old_bits | ~old_bits * (nodes.missing_left[is_split, None] == 0)
    return replace(trees, level_starts=compute_offsets(n_levels), level_sets=level_sets)

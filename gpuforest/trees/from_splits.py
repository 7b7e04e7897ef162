"""From splits in the order that boosting made them to the layout of `Trees`."""

from typing import NamedTuple

import numpy as np

from gpuforest.data.bin_edges import MISSING_BIN_16
from gpuforest.trees.layout import NodeFields, Trees
from gpuforest.utils.arrays import compute_offsets


class BoostedSplits(NamedTuple):
    """Split `j` of a tree divides leaf `leaf[j]`: the left side keeps that number, the right is `j + 1`.

    All but `level_sets` are (trees, max_leaves - 1). Where a tree stopped early, `leaf` is -1 and the
    other fields are 0.
    """

    leaf: np.ndarray
    """int32"""
    feature: np.ndarray
    """int32"""
    threshold: np.ndarray
    """int32; `MISSING_BIN_8 - 1` sends every value that is present to the left."""
    missing_left: np.ndarray
    """int32"""
    left_fraction: np.ndarray
    """float32"""
    gain: np.ndarray
    """float64"""
    level_sets: np.ndarray
    """uint8 (trees, max_leaves - 1, bytes), as in `Trees`; without bytes if no feature has levels."""


def _find_children(leaves: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each split's left and right child split, or -1 for a leaf. All are indices into `leaves.ravel()`.

    A left child is the next split of the same leaf, and a right child the first split of the new leaf.
    """
    n_trees, max_splits = leaves.shape
    order = (
        np.argsort(leaves.astype(np.uint16), axis=1, kind="stable") + max_splits * np.arange(n_trees)[:, None]
    ).ravel()
    order = order[leaves.ravel()[order] >= 0]
    split_leaves, first_splits = leaves.ravel()[order], order - order % max_splits
    continues = np.append(False, (np.diff(split_leaves) == 0) & (np.diff(first_splits) == 0))[: len(order)]
    left, right = np.full((2, leaves.size), -1)
    left[order[np.flatnonzero(continues) - 1]] = order[continues]
    is_right_child = ~continues & (split_leaves > 0)
    right[(first_splits + split_leaves - 1)[is_right_child]] = order[is_right_child]
    return left, right


def build_trees(splits: BoostedSplits, leaf_values: np.ndarray, level_starts: np.ndarray) -> Trees:
    """`leaf_values` is (trees, max_leaves), indexed as in `splits`. All trees advance together, depth by depth."""
    max_splits, (left, right) = splits.leaf.shape[1], _find_children(splits.leaf)
    depths = [np.flatnonzero(splits.leaf[:, 0] >= 0) * max_splits]
    while len(depths[-1]):
        children = np.concatenate([left[depths[-1]], right[depths[-1]]])
        depths.append(children[children >= 0])
    # The extra last entries stand for index -1, a leaf.
    sizes, first_leaves, node_indices = np.ones(left.size + 1, np.int64), *np.zeros((2, left.size + 1), np.int64)
    for parents in reversed(depths):
        sizes[parents] = sizes[left[parents]] + sizes[right[parents]]

    n_leaves = 1 + (splits.leaf >= 0).sum(axis=1)
    offsets = compute_offsets(n_leaves)
    own_indices = np.arange(2 * offsets[-1]) - np.repeat(2 * offsets[:-1], 2 * n_leaves)
    nodes, left_fractions = NodeFields(MISSING_BIN_16, 0, 0, own_indices).pack(), np.zeros(offsets[-1], np.float32)  # type: ignore[arg-type]
    level_sets = np.zeros((offsets[-1], -(-np.diff(level_starts).max() // 8)), np.uint8)
    leaf_positions = np.zeros(leaf_values.shape, np.int64)
    for parents in depths:
        trees, indices = np.divmod(parents, max_splits)
        boundaries = first_leaves[parents] + sizes[left[parents]]
        condition = (field[trees, indices] for field in (splits.threshold, splits.missing_left, splits.feature))
        nodes[2 * offsets[trees] + node_indices[parents]] = NodeFields(*condition, 2 * boundaries - 1).pack()  # type: ignore[call-arg]
        left_fractions[offsets[trees] + boundaries - 1] = splits.left_fraction[trees, indices]
        level_sets[offsets[trees] + boundaries - 1] = splits.level_sets[trees, indices, : level_sets.shape[1]]
        first_leaves[left[parents]], first_leaves[right[parents]] = first_leaves[parents], boundaries
        node_indices[left[parents]], node_indices[right[parents]] = 2 * boundaries - 1, 2 * boundaries
        leaf_positions[trees, indices + 1] = boundaries

    values, exists = np.empty((offsets[-1], 1)), np.arange(max_splits + 1) < n_leaves[:, None]
    values[(offsets[:-1, None] + leaf_positions)[exists], 0] = leaf_values[exists]
    level_bins = np.empty((len(n_leaves), 0), np.uint16)
    return Trees(
        offsets, nodes, values, left_fractions, level_starts, level_bins, level_sets if level_sets.size else None
    )

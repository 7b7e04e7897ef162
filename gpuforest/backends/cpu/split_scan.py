"""Applies the top splits of a tree to vectors of rows, which costs less than traversal where many rows reach them.

The splits divide the rows among subtrees. They are applied parents first, and each row stores the index of the subtree
that it has reached. A split's left child keeps that index, and its right child takes a new one.
"""

from typing import NamedTuple

import numpy as np

from gpuforest.backends.constants import MISSING_BIN_8
from gpuforest.backends.cpu import simd
from gpuforest.backends.cpu.boosting.histograms import look_up_levels
from gpuforest.backends.cpu.forest_view import (
    Forest,
    count_levels,
    get_feature,
    get_left_child,
    get_left_fraction,
    get_level_bins,
    get_level_set,
    is_leaf,
)
from gpuforest.backends.cpu.jit import Constant, Pointer, inline_function, int64
from gpuforest.trees.layout import MISSING_LEFT_SHIFT, Trees

_BLOCK_ROWS = 256
"""The subtree indices of this many rows stay in registers."""
_MIN_ROWS = 32
_MAX_SUBTREES = 256
_SPLITS_PER_STEP = 64 if simd.HAS_COMPRESS else 40
"""One step of traversal costs as much as this many splits of a scan of bytes. `HAS_COMPRESS` means AVX-512."""
_MAX_LEAVES_PER_STEP = 2
"""A tree is scanned whole, which saves starting a traversal, if that costs at most this many steps."""


class SplitScan(NamedTuple):
    bins: Pointer
    """uint8 or uint16 (features, stride)"""
    stride: int
    """At least `_BLOCK_ROWS`."""
    splits_per_step: int
    """0 disables the scan."""
    has_level_sets: int
    """If so, categorical splits are scanned too."""
    subtree_indices: Pointer
    """The result, by row. If the whole tree was scanned, they are leaf indices."""
    subtree_roots: Pointer
    """The result, by subtree: a packed node."""
    level_bits: Pointer
    splits: Pointer
    """The packed nodes to apply. The arrays below have one entry for each of them."""
    fractions: Pointer
    """The fraction of the training rows that reach the split."""
    column_starts: Pointer
    operands: Pointer
    """(splits, 4), of the type of `bins`: the two subtree indices, the threshold and `missing_left`."""

    @classmethod
    def from_bins(cls, trees: Trees, X_binned: np.ndarray, has_byte_bins: bool) -> "SplitScan":
        (n_features, n_rows), has_level_sets = X_binned.shape, trees.level_sets is not None
        if has_level_sets:
            has_byte_bins = has_byte_bins and np.diff(trees.level_starts).max() <= MISSING_BIN_8
            if has_byte_bins:  # A column may have more levels than the sets, and those count as missing.
                X_binned = np.minimum(X_binned, MISSING_BIN_8)
        bins, dtype = X_binned, np.uint8 if has_byte_bins else np.uint16
        if n_rows < _MIN_ROWS:
            bins = np.empty((0, _BLOCK_ROWS), dtype)
        elif has_byte_bins or n_rows < _BLOCK_ROWS:
            bins = np.empty((n_features, max(n_rows, _BLOCK_ROWS)), dtype)
            bins[:, :n_rows] = X_binned  # MISSING_BIN_16 truncates to MISSING_BIN_8.
        return cls(
            bins,
            bins.shape[1],
            _SPLITS_PER_STEP // bins.itemsize * (n_rows >= _MIN_ROWS),
            Constant(has_level_sets and has_byte_bins),
            np.zeros(bins.shape[1], dtype),
            np.empty(_MAX_SUBTREES, np.uint64),
            np.empty(_BLOCK_ROWS, dtype),
            np.empty(_MAX_SUBTREES, np.uint64),
            np.empty(_MAX_SUBTREES),
            np.empty(_MAX_SUBTREES, np.int64),
            np.empty(4 * _MAX_SUBTREES, dtype),
        )


@inline_function
def _list_splits(scan: SplitScan, forest: Forest, tree: int, min_fraction: float, is_whole: bool) -> int:
    """List the splits that more than `min_fraction` of the rows reach, breadth first. Return their number."""
    nodes, n_splits, n_children = forest.nodes + 2 * forest.offsets[tree], 0, 0
    packed_node, subtree, fraction = nodes[0], 0, 1.0
    while True:
        scan.subtree_roots[subtree], scan.splits[n_splits], scan.fractions[n_splits] = (
            packed_node,
            packed_node,
            fraction,
        )
        operands = scan.operands + 4 * n_splits
        # A split lies just before the first leaf of its right child. Stores truncate to the type of the bins.
        operands[0], operands[1] = subtree, (get_left_child(packed_node) + 1) >> 1 if is_whole else n_splits + 1
        operands[2], operands[3] = packed_node, packed_node >> MISSING_LEFT_SHIFT & 1
        scan.column_starts[n_splits] = get_feature(packed_node) * scan.stride
        is_supported = scan.has_level_sets or not count_levels(forest, packed_node)
        n_splits += (
            (not is_leaf(packed_node)) & is_supported & (fraction > min_fraction) & (n_splits < _MAX_SUBTREES - 1)
        )
        if n_children == 2 * n_splits:
            return n_splits
        parent, is_right = n_children >> 1, n_children & 1
        packed_node, subtree = (
            nodes[get_left_child(scan.splits[parent]) + is_right],
            int64(scan.operands[4 * parent + is_right]),
        )
        fraction = scan.fractions[parent] * abs(is_right - get_left_fraction(forest, tree, scan.splits[parent]))
        n_children += 1


@inline_function
def scan_top_splits(scan: SplitScan, forest: Forest, tree: int, n_rows: int, n_selected_rows: int) -> tuple[int, bool]:
    """Scan all rows, as deep as pays for `n_selected_rows` of them.

    Return the number of subtrees, and whether all of those are leaves.
    """
    n_leaves = forest.offsets[tree + 1] - forest.offsets[tree]
    splits_per_step = scan.splits_per_step * n_selected_rows / scan.stride
    if not splits_per_step:
        scan.subtree_roots[0] = forest.nodes[2 * forest.offsets[tree]]
        return 1, False
    is_whole = n_leaves <= _MAX_LEAVES_PER_STEP * splits_per_step
    n_splits = _list_splits(scan, forest, tree, -1.0 if is_whole else 1 / splits_per_step, is_whole)
    for block in range(0, n_rows, _BLOCK_ROWS):
        start = min(block, scan.stride - _BLOCK_ROWS)  # The last block overlaps the one before it.
        subtrees = simd.load(scan.subtree_indices + start, _BLOCK_ROWS) & 0
        for split in range(n_splits):
            column, operands = scan.bins + (scan.column_starts[split] + start), scan.operands + 4 * split
            column = _map_levels(scan, forest, tree, scan.splits[split], column)
            goes_right = (subtrees == operands[0]) & (simd.load(column, _BLOCK_ROWS) + operands[3] > operands[2])
            subtrees = simd.where(goes_right, operands[1], subtrees)
        simd.store(scan.subtree_indices + start, subtrees)
    return n_splits + 1, is_whole and n_splits + 1 == n_leaves


@inline_function
def _map_levels(scan: SplitScan, forest: Forest, tree: int, packed_node: int, column: Pointer) -> Pointer:
    """Return the block of bins that the split compares with its threshold."""
    if not (scan.has_level_sets and count_levels(forest, packed_node)):
        return column
    level_set = get_level_set(forest, get_level_bins(forest, tree), packed_node)
    look_up_levels(column, _BLOCK_ROWS, level_set, count_levels(forest, packed_node), scan.level_bits)
    return scan.level_bits

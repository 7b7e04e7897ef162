"""Traverses a tree with 512 rows of packed bits at a time.

The rows at a node are a mask, and so is each feature, so one vector operation applies a split to all of them. Trees
on fingerprints are deep chains that most rows follow together.
"""

from typing import NamedTuple

import numpy as np

from gpuforest.backends.cpu import simd
from gpuforest.backends.cpu.forest_view import get_feature, get_left_child, is_leaf
from gpuforest.backends.cpu.intrinsics import count_trailing_zeros
from gpuforest.backends.cpu.jit import Pointer, inline_function, int64, kernel, uint16
from gpuforest.data.packed_bins import PackedBins
from gpuforest.trees.layout import MISSING_LEFT_SHIFT
from gpuforest.utils.arrays import allocate_aligned
from gpuforest.utils.caching import cache_weakly

_MASK_WORDS = 8
_BLOCK_ROWS = 64 * _MASK_WORDS
_LIST_SIZE = _BLOCK_ROWS + 1
"""A list holds disjoint masks that are not empty, and one that may be discarded."""


class BitScan(NamedTuple):
    n_bits: int
    columns: Pointer
    """int64 (blocks, n_bits, _MASK_WORDS): the rows in which each bit is set."""
    nodes: Pointer
    """Three lists of packed nodes: the leaves reached, and the splits of two consecutive depths."""
    masks: Pointer
    """The rows at each of `nodes`."""

    @classmethod
    def from_bins(cls, X_binned: PackedBins) -> "BitScan":
        columns = _get_columns(X_binned)
        nodes, masks = np.empty(3 * _LIST_SIZE, np.uint64), allocate_aligned((3 * _LIST_SIZE, _MASK_WORDS), np.int64)
        return cls(columns.shape[1], columns, nodes, masks)


@cache_weakly
def _get_columns(X_binned: PackedBins) -> np.ndarray:
    n_rows, n_words = X_binned.words.shape
    columns = allocate_aligned((-(-n_rows // _BLOCK_ROWS), 32 * n_words, _MASK_WORDS), np.int64)
    _transpose_bits(X_binned.words, n_rows, n_words, columns)
    return columns


@kernel
def _transpose_bits(words: Pointer, n_rows: int, n_words: int, columns: Pointer) -> None:
    for row in range(n_rows):
        row_words = columns + (row // _BLOCK_ROWS * 32 * n_words * _MASK_WORDS + row % _BLOCK_ROWS // 64)
        for word in range(n_words):
            bits = int64(words[row * n_words + word])
            while bits:
                row_words[(32 * word + (count_trailing_zeros(bits) ^ 7)) * _MASK_WORDS] |= 1 << row % 64
                bits &= bits - 1


@inline_function
def _append_node(scan: BitScan, packed_node: int, mask: simd.Vector, n_leaves: int, stop: int) -> tuple[int, int]:
    """Add a node that has rows to the leaves, or to the splits that end at `stop`. Return both new ends."""
    is_done, has_rows = int64(is_leaf(packed_node)), int64(simd.pack_mask(mask != 0) != 0)
    index = stop + (n_leaves - stop & -is_done)
    scan.nodes[index] = packed_node
    simd.store(scan.masks + index * _MASK_WORDS, mask)
    return n_leaves + (has_rows & is_done), stop + (has_rows & ~is_done)


@inline_function
def _list_leaves(scan: BitScan, nodes: Pointer, columns: Pointer, n_rows: int) -> int:
    """Fill the first list, one depth at a time and without branches. Return its length."""
    for word in range(_MASK_WORDS):
        n_word_rows = max(0, n_rows - 64 * word)
        scan.masks[word] = -1 if n_word_rows >= 64 else (1 << n_word_rows) - 1
    start = _LIST_SIZE
    n_leaves, stop = _append_node(scan, nodes[0], simd.load(scan.masks, _MASK_WORDS), 0, start)
    while start < stop:
        next_start = next_stop = 3 * _LIST_SIZE - start
        for i in range(start, stop):
            packed_node, mask = scan.nodes[i], simd.load(scan.masks + i * _MASK_WORDS, _MASK_WORDS)
            # A split that only separates missing values sends both bins the same way.
            threshold = int64(uint16(packed_node)) - int64(packed_node >> MISSING_LEFT_SHIFT & 1)
            column = simd.load(columns + get_feature(packed_node) * _MASK_WORDS, _MASK_WORDS)
            right = mask & (column & -int64(threshold < 1) | -int64(threshold < 0))
            children = nodes + get_left_child(packed_node)
            n_leaves, next_stop = _append_node(scan, children[0], mask - right, n_leaves, next_stop)
            n_leaves, next_stop = _append_node(scan, children[1], right, n_leaves, next_stop)
        start, stop = next_start, next_stop
    return n_leaves


@inline_function
def scan_bits(scan: BitScan, nodes: Pointer, n_rows: int, leaf_indices: Pointer) -> None:
    """Set `leaf_indices` for every row. `nodes` are those of one tree."""
    for first_row in range(0, n_rows, _BLOCK_ROWS):
        columns = scan.columns + first_row // 64 * scan.n_bits
        for i in range(_list_leaves(scan, nodes, columns, n_rows - first_row)):
            leaf, mask = get_left_child(scan.nodes[i]) >> 1, scan.masks + i * _MASK_WORDS
            words = simd.pack_mask(simd.load(mask, _MASK_WORDS) != 0)
            while words:  # One loop over rows, since a nested loop would mispredict more branches.
                word = count_trailing_zeros(words)
                rows = mask[word]
                leaf_indices[first_row + 64 * word + count_trailing_zeros(rows)] = leaf
                mask[word] = rows = rows & rows - 1
                words &= words - int64(rows == 0)

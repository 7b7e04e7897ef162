"""Traversal that follows both children where a value is marginalized.

A row then reaches many leaves, so each node is visited once, with the list of all rows that reach it.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from gpuforest.backends.cpu import simd
from gpuforest.backends.cpu.forest_view import (
    Forest,
    count_levels,
    get_feature,
    get_left_child,
    get_left_fraction,
    get_level_bins,
    is_leaf,
    read_leaf_value,
)
from gpuforest.backends.cpu.intrinsics import count_set_bits, disable_unrolling, prefetch
from gpuforest.backends.cpu.jit import Pointer, float64, inline_function, int64, kernel
from gpuforest.backends.cpu.simd import Vector
from gpuforest.backends.cpu.threads import map_in_threads, split_evenly
from gpuforest.backends.cpu.traversal import Tile, select_child
from gpuforest.data.bin_edges import MISSING_BIN_16
from gpuforest.trees.layout import MISSING_LEFT_SHIFT, Trees

_N_LANES = 8
_MAX_PREFETCHED_LEAVES_PER_ROW, _LEAVES_PER_CACHE_LINE = 64, 4
"""A visit has no other work with which to overlap a cache miss."""
_VISITS_PER_ROW, _MIN_VISITS_PER_THREAD = 16, 20_000
"""Of leaves. The first is a typical number in one deep tree."""
_NODE, _FIRST_LEAF, _LAST_LEAF, _N_ROWS = range(4)
"""The fields of a stack frame."""


class _Stack(NamedTuple):
    """The subtrees still to visit. The smaller child goes on top, so the depth is logarithmic in the leaves."""

    forest: Forest
    tile: Tile
    X_binned: Pointer
    marginalized: Pointer
    frames: Pointer
    stride: int
    rows: Pointer
    """(frames, stride). Entries past the end of a list are valid indices too."""
    weights: Pointer
    """(frames, stride): the products of the fractions on the paths."""

    @classmethod
    def allocate(cls, trees: Trees, X_binned: np.ndarray, marginalized: np.ndarray) -> "_Stack":
        n_frames, stride = int(np.diff(trees.offsets).max()).bit_length() + 1, X_binned.shape[1] + _N_LANES
        inputs = Forest.from_trees(trees), Tile.from_bins(trees, X_binned), X_binned, marginalized.view(np.uint8)
        lists = np.zeros((n_frames, stride), np.uint32), np.zeros((n_frames, stride))
        return cls(*inputs, np.empty((n_frames, 4), np.int64), stride, *lists)


class _Split(NamedTuple):
    """A split of the top frame's rows, between the larger child, in that frame, and the smaller, above it."""

    packed_node: int
    is_left_smaller: int
    larger_fraction: float
    marginalized_bin: int
    column: Pointer
    n_rows: int
    rows: Pointer
    weights: Pointer


@inline_function
def _set_frame(frame: Pointer, node_index: int, first_leaf: int, last_leaf: int, n_rows: int) -> None:
    frame[_NODE], frame[_FIRST_LEAF], frame[_LAST_LEAF], frame[_N_ROWS] = node_index, first_leaf, last_leaf, n_rows


@inline_function
def _push_root(stack: _Stack, tree: int) -> None:
    forest, first_leaf = stack.forest, stack.forest.offsets[tree]
    n_leaves = forest.offsets[tree + 1] - first_leaf
    if n_leaves <= _MAX_PREFETCHED_LEAVES_PER_ROW * stack.tile.n_rows:
        for leaf in range(first_leaf, first_leaf + n_leaves, _LEAVES_PER_CACHE_LINE):
            prefetch(forest.nodes + 2 * leaf)
            prefetch(forest.left_fractions + leaf)
            prefetch(forest.values + leaf * forest.n_outputs)
    _set_frame(stack.frames, 0, 0, n_leaves - 1, stack.tile.n_rows)
    for row in range(stack.tile.n_rows):
        stack.rows[row], stack.weights[row] = row, 1.0


@inline_function
def _partition_rows(stack: _Stack, tree: int, split: _Split) -> tuple[int, int]:
    """Return the numbers of rows in the larger and the smaller child."""
    rows, weights, level_bins, n_larger, n_smaller = split.rows, split.weights, get_level_bins(stack.forest, tree), 0, 0
    larger_child = get_left_child(split.packed_node) + split.is_left_smaller
    for i in range(split.n_rows):
        disable_unrolling()
        row, weight = int64(rows[i]), weights[i]
        is_in_larger = int64(select_child(stack.forest, level_bins, split.packed_node, stack.tile, row) == larger_child)
        is_in_one = int64(split.column[row] != split.marginalized_bin)
        rows[n_larger], rows[stack.stride + n_smaller] = row, row
        min_fraction = float64(is_in_one)  # A conditional would compile to a branch.
        weights[n_larger] = weight * max(split.larger_fraction, min_fraction)
        weights[stack.stride + n_smaller] = weight * max(1.0 - split.larger_fraction, min_fraction)
        n_larger += is_in_one ^ 1 | is_in_larger
        n_smaller += is_in_one & is_in_larger ^ 1
    return n_larger, n_smaller


@inline_function
def _append_lanes(rows_out: Pointer, weights_out: Pointer, lane_bits: int, rows: Vector, weights: Vector) -> int:
    mask = simd.unpack_mask(lane_bits, _N_LANES)
    simd.store(rows_out, simd.compress(mask, rows))
    simd.store(weights_out, simd.compress(mask, weights))
    return count_set_bits(lane_bits)


@inline_function
def _partition_vectors(stack: _Stack, split: _Split) -> tuple[int, int]:
    """As `_partition_rows`, for a numeric split on a CPU that `HAS_COMPRESS`."""
    packed_node, n_larger, n_smaller = split.packed_node, 0, 0
    for i in range(0, split.n_rows, _N_LANES):
        disable_unrolling()
        rows, weights = simd.load(split.rows + i, _N_LANES), simd.load(split.weights + i, _N_LANES)
        bins, valid = simd.gather(split.column, split.rows + i, _N_LANES), (1 << min(split.n_rows - i, _N_LANES)) - 1
        larger = (
            simd.pack_mask(bins + (packed_node >> MISSING_LEFT_SHIFT & 1) > packed_node) ^ split.is_left_smaller - 1
        )
        is_in_both = simd.astype(bins, np.int32) == split.marginalized_bin
        both, offset = simd.pack_mask(is_in_both), stack.stride + n_smaller
        child_weights = simd.where(is_in_both, weights * (1.0 - split.larger_fraction), weights)
        n_smaller += _append_lanes(
            split.rows + offset, split.weights + offset, (both | ~larger) & valid, rows, child_weights
        )
        child_weights = simd.where(is_in_both, weights * split.larger_fraction, weights)
        n_larger += _append_lanes(
            split.rows + n_larger, split.weights + n_larger, (both | larger) & valid, rows, child_weights
        )
    return n_larger, n_smaller


@inline_function
def _split_frame(stack: _Stack, tree: int, top: int, packed_node: int) -> None:
    """Replace frame `top` by its larger child, and put the smaller child above it."""
    forest, frame, feature, left_child = (
        stack.forest,
        stack.frames + 4 * top,
        get_feature(packed_node),
        get_left_child(packed_node),
    )
    first_leaf, middle, last_leaf = frame[_FIRST_LEAF], left_child >> 1, frame[_LAST_LEAF]
    is_left_smaller = int64(middle - first_leaf < last_leaf - middle)
    split = _Split(
        packed_node,
        is_left_smaller,
        abs(is_left_smaller - float64(get_left_fraction(forest, tree, packed_node))),
        MISSING_BIN_16 if stack.marginalized[feature] else -1,
        stack.X_binned + feature * stack.tile.n_rows,
        frame[_N_ROWS],
        stack.rows + top * stack.stride,
        stack.weights + top * stack.stride,
    )
    if simd.HAS_COMPRESS and not count_levels(forest, packed_node):
        n_larger, n_smaller = _partition_vectors(stack, split)
    else:
        n_larger, n_smaller = _partition_rows(stack, tree, split)
    _set_frame(frame + 4 * is_left_smaller, left_child, first_leaf, middle, n_smaller if is_left_smaller else n_larger)
    _set_frame(
        frame + 4 * (1 - is_left_smaller),
        left_child + 1,
        middle + 1,
        last_leaf,
        n_larger if is_left_smaller else n_smaller,
    )


@inline_function
def _find_next_leaf(stack: _Stack, tree: int, top: int) -> int:
    """Return the index of the new top frame, which is a leaf that some rows reach, or -1 if there is none."""
    nodes = stack.forest.nodes + 2 * stack.forest.offsets[tree]
    while top >= 0:
        frame = stack.frames + 4 * top
        if not frame[_N_ROWS]:
            top -= 1
        elif is_leaf(nodes[frame[_NODE]]):
            break
        else:
            _split_frame(stack, tree, top, nodes[frame[_NODE]])
            top += 1
    return top


def marginalize_missing(
    trees: Trees, X_binned: np.ndarray, marginalized: np.ndarray, n_threads: int
) -> tuple[np.ndarray, np.ndarray]:
    """Threads divide the trees. Dividing the rows would gain less, since even a few rows visit most nodes."""
    n_rows, n_outputs = X_binned.shape[1], trees.n_outputs
    means, variances = np.zeros((2, len(trees), n_rows, n_outputs))

    def accumulate_trees(span: slice) -> None:
        stack, scratch = _Stack.allocate(trees, X_binned, marginalized), np.empty((1 + n_rows, n_outputs))
        _accumulate_moments(stack, span.start, span.stop, scratch[0], scratch[1:], means, variances)

    tree_visits = min(trees.n_leaves // len(trees), _VISITS_PER_ROW * max(n_rows, 1))
    spans = split_evenly(len(trees), len(trees), n_threads, _MIN_VISITS_PER_THREAD // tree_visits)
    with map_in_threads(accumulate_trees, spans, n_threads) as results:
        list(results)
    return means, variances


@kernel
def _accumulate_moments(
    stack: _Stack,
    first_tree: int,
    stop_tree: int,
    values: Pointer,
    origins: Pointer,
    means: Pointer,
    variances: Pointer,
) -> None:
    """Sum the deviations from each row's first leaf, which avoids cancellation. Its weights sum to 1."""
    forest, n_elements = stack.forest, stack.tile.n_rows * stack.forest.n_outputs
    for tree in range(first_tree, stop_tree):
        sums, squares = means + tree * n_elements, variances + tree * n_elements
        for element in range(n_elements):
            origins[element] = np.inf
        _push_root(stack, tree)
        top = _find_next_leaf(stack, tree, 0)
        while top >= 0:
            frame = stack.frames + 4 * top
            read_leaf_value(forest, forest.offsets[tree] + frame[_FIRST_LEAF], values)
            for i in range(top * stack.stride, top * stack.stride + frame[_N_ROWS]):
                disable_unrolling()
                for output in range(forest.n_outputs):
                    element, value = int64(stack.rows[i]) * forest.n_outputs + output, values[output]
                    origin = origins[element] = value if origins[element] == np.inf else origins[element]
                    weighted = stack.weights[i] * (value - origin)
                    sums[element] += weighted
                    squares[element] += weighted * (value - origin)
            top = _find_next_leaf(stack, tree, top - 1)
        for element in range(n_elements):
            squares[element] = max(squares[element] - sums[element] * sums[element], 0.0)
            sums[element] += origins[element]


def compute_leaf_weights(trees: Trees, X_binned: np.ndarray, marginalized: np.ndarray) -> sparse.csr_array:
    """Return (rows, leaves of all trees): the weights with which `marginalize_missing` averages each tree."""
    stack = _Stack.allocate(trees, X_binned, marginalized)
    n_entries = _list_leaves(stack, 0, np.empty((2, 0), np.int64), np.empty(0))
    coordinates, weights = np.empty((2, n_entries), np.int64), np.empty(n_entries)
    _list_leaves(stack, n_entries, coordinates, weights)
    return sparse.csr_array((weights, tuple(coordinates)), shape=(X_binned.shape[1], trees.offsets[-1]))


@kernel
def _list_leaves(stack: _Stack, capacity: int, coordinates: Pointer, weights: Pointer) -> int:
    """Return the number of entries. With `capacity=0`, only count them."""
    forest, n_entries = stack.forest, 0
    for tree in range(forest.n_trees):
        _push_root(stack, tree)
        top = _find_next_leaf(stack, tree, 0)
        while top >= 0:
            frame = stack.frames + 4 * top
            for i in range(top * stack.stride, top * stack.stride + frame[_N_ROWS]):
                if n_entries < capacity:
                    coordinates[n_entries], weights[n_entries] = stack.rows[i], stack.weights[i]
                    coordinates[capacity + n_entries] = forest.offsets[tree] + frame[_FIRST_LEAF]
                n_entries += stack.weights[i] > 0
            top = _find_next_leaf(stack, tree, top - 1)
    return n_entries

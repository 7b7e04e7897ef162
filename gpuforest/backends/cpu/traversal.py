"""Branch-free traversal of one tree by many rows at a time, from where `split_scan` leaves them."""

from typing import Any, NamedTuple

import numpy as np

from gpuforest.backends.cpu import simd
from gpuforest.backends.cpu.bit_scan import BitScan, scan_bits
from gpuforest.backends.cpu.forest_view import (
    Forest,
    bind_forest,
    get_feature,
    get_left_child,
    get_level_bins,
    get_level_set,
    is_leaf,
)
from gpuforest.backends.cpu.intrinsics import bit_length, disable_unrolling, prefetch
from gpuforest.backends.cpu.jit import Pointer, inline_function, int64, kernel, uint16, uint32
from gpuforest.backends.cpu.sparse_search import find_entry
from gpuforest.backends.cpu.split_scan import SplitScan, scan_top_splits
from gpuforest.data.bin_edges import MISSING_BIN_16
from gpuforest.data.packed_bins import PackedBins
from gpuforest.data.sparse_bins import SparseBins, SparseLines
from gpuforest.trees.layout import CHILD_SHIFT, FEATURE_MASK, FEATURE_SHIFT, MISSING_LEFT_SHIFT, Trees

_BATCH_SIZE = 512
"""Rows whose traversals are interleaved, so that their cache misses overlap."""
_N_LANES = 16
_MIN_VECTORIZED_ROWS = 4
_STEPS_PER_COMPACTION = 3
_MAX_PREFETCHED_NODES_PER_ROW, _MAX_PREFETCHED_NODES, _NODES_PER_CACHE_LINE = 64, 1 << 18, 8
"""If the rows will visit much of a tree, prefetching all of it sequentially costs less than the cache misses."""
_ROWS_PER_PREFETCHED_LEAF = 4
_LEVEL_OFFSET = 1 << 16
"""A tile stores a level as this plus its index in a row of `level_bins`, or in a set."""
_SIGNATURE_BITS = 512


class TraversalState(NamedTuple):
    """A batch of active rows. Each array has one entry per row."""

    rows: Pointer
    node_indices: Pointer
    bins: Pointer
    level_bins: Pointer
    gather_indices: Pointer
    packed_nodes: Pointer


class SparseTile(NamedTuple):
    """`SparseBins`, with bins as in `Tile`."""

    rows: SparseLines
    default_bins: Pointer
    signatures: Pointer
    """By row: `_SIGNATURE_BITS` bits, of which an entry sets that of its feature. Most lookups end there."""


class Tile(NamedTuple):
    """Binned rows, with the scratch memory for traversing trees."""

    n_rows: int
    bins: Pointer
    """(features, rows)"""
    sparse: SparseTile | None
    """Replaces `bins`."""
    scan: SplitScan | None
    bit_scan: BitScan | None
    """Replaces `bins` and the traversal."""
    rows: Pointer
    """The input of `traverse_tree`: row indices, ascending."""
    state: TraversalState

    @classmethod
    def from_bins(
        cls, trees: Trees, X_binned: np.ndarray | SparseBins | PackedBins, has_byte_bins: bool = False
    ) -> "Tile":
        n_rows, sparse, scan, bit_scan = X_binned.shape[1], None, None, None
        if isinstance(X_binned, PackedBins):
            bins, bit_scan = X_binned.words, BitScan.from_bins(X_binned)
        elif isinstance(X_binned, SparseBins):
            sparse = _build_sparse_tile(trees, X_binned)
            bins = sparse.default_bins
        else:
            bins, scan = (
                _offset_levels(trees, X_binned, np.s_[:, None]),
                SplitScan.from_bins(trees, X_binned, has_byte_bins),
            )
        state = TraversalState(*np.empty((4, _BATCH_SIZE), np.uint32), *np.empty((2, _BATCH_SIZE), np.uint64))
        return cls(n_rows, bins, sparse, scan, bit_scan, np.arange(n_rows + 1, dtype=np.uint32), state)


def _offset_levels(trees: Trees, bins: np.ndarray, features: Any) -> np.ndarray:
    """`features` indexes an array by feature, so that it broadcasts with `bins`."""
    starts = trees.level_starts
    if not starts[-1]:
        return bins
    offsets = (starts[:-1] * (trees.level_sets is None) + _LEVEL_OFFSET).astype(np.uint32)[features]
    n_levels = np.diff(starts)[features]
    return np.where(bins < n_levels, bins + offsets, np.where(n_levels > 0, np.uint16(MISSING_BIN_16), bins))


def _build_sparse_tile(trees: Trees, X_binned: SparseBins) -> SparseTile:
    rows, signatures = X_binned.rows, np.zeros((X_binned.shape[1], _SIGNATURE_BITS // 8), np.uint8)
    _fill_signatures(rows, len(signatures), signatures)
    rows = rows._replace(bins=_offset_levels(trees, rows.bins, rows.indices))
    return SparseTile(rows, _offset_levels(trees, X_binned.default_bins, slice(None)), signatures)


@inline_function
def _locate_signature_bit(row: int, feature: int) -> tuple[int, int]:
    """Return the index of a byte, and the bit in it."""
    bit = int64(row) * _SIGNATURE_BITS + (feature & _SIGNATURE_BITS - 1)
    return bit >> 3, 1 << (bit & 7)


@kernel
def _fill_signatures(rows: SparseLines, n_rows: int, signatures: Pointer) -> None:
    for row in range(n_rows):
        for entry in range(rows.starts[row], rows.starts[row + 1]):
            index, bit = _locate_signature_bit(row, rows.indices[entry])
            signatures[index] |= bit


@inline_function
def _get_bin(sparse: SparseTile | None, tile: Tile, row: int, feature: int) -> int:
    if sparse is None:
        return int64(tile.bins[feature * tile.n_rows + row])
    index, bit = _locate_signature_bit(row, feature)
    entry = find_entry(sparse.rows, row, feature) if sparse.signatures[index] & bit else -1
    return int64(sparse.default_bins[feature] if entry < 0 else sparse.rows.bins[entry])


@inline_function
def select_child(forest: Forest, level_bins: Pointer, packed_node: int, tile: Tile, row: int) -> int:
    """Return the index of the child node that `row` goes to."""
    return _compare_bin(forest, level_bins, packed_node, _get_bin(tile.sparse, tile, row, get_feature(packed_node)))


@inline_function
def _compare_bin(forest: Forest, level_bins: Pointer, packed_node: int, bin_index: int) -> int:
    if forest.has_levels and bin_index >= _LEVEL_OFFSET:
        level = bin_index - _LEVEL_OFFSET
        if forest.has_level_sets:
            bin_index = get_level_set(forest, level_bins, packed_node)[level >> 3] >> (level & 7) & 1
        else:
            bin_index = level_bins[level]
    return get_left_child(packed_node) + (
        uint16(bin_index + int64(packed_node >> MISSING_LEFT_SHIFT & 1)) > uint16(packed_node)
    )


@inline_function
def gather_elements(source: Pointer, indices: Pointer, n_indices: int, out: Pointer) -> None:
    """A scalar loop, since the vector gather instructions are no faster."""
    for i in range(n_indices):
        out[i] = source[indices[i]]


@inline_function
def _gather_bins(sparse: SparseTile | None, tile: Tile, n_active: int) -> None:
    """Fill `state.bins` with the bin that each active row's node tests."""
    state = tile.state
    if sparse is not None:
        for i in range(n_active):
            state.bins[i] = _get_bin(sparse, tile, int64(state.rows[i]), get_feature(state.packed_nodes[i]))
        return
    for i in range(0, n_active, _N_LANES):
        features = simd.load(state.packed_nodes + i, _N_LANES) >> FEATURE_SHIFT & FEATURE_MASK
        rows = simd.astype(simd.load(state.rows + i, _N_LANES), np.uint64)
        simd.store(state.gather_indices + i, features * uint32(tile.n_rows) + rows)
    gather_elements(tile.bins, state.gather_indices, n_active, state.bins)


@inline_function
def _select_children(forest: Forest, level_bins: Pointer, tile: Tile, n_active: int) -> None:
    """Vectorized `select_child` for every active row."""
    state = tile.state
    _gather_bins(tile.sparse, tile, n_active)
    if forest.has_levels:
        for i in range(0, n_active, _N_LANES):
            bins = simd.load(state.bins + i, _N_LANES)
            indices = bins - _LEVEL_OFFSET
            if forest.has_level_sets:
                splits = simd.astype(simd.load(state.packed_nodes + i, _N_LANES) >> CHILD_SHIFT + 1, np.uint32)
                indices = splits * forest.set_size + (indices >> 3)
            simd.store(state.level_bins + i, simd.where(bins >= _LEVEL_OFFSET, indices, 0))
        gather_elements(level_bins, state.level_bins, n_active, state.level_bins)
    for i in range(0, n_active, _N_LANES):
        packed_nodes, bins = simd.load(state.packed_nodes + i, _N_LANES), simd.load(state.bins + i, _N_LANES)
        if forest.has_levels:
            mapped = simd.load(state.level_bins + i, _N_LANES)
            bins = simd.where(
                bins >= _LEVEL_OFFSET, mapped >> (bins & 7) & 1 if forest.has_level_sets else mapped, bins
            )
        conditions, children = simd.astype(packed_nodes, np.uint32), simd.astype(packed_nodes >> CHILD_SHIFT, np.uint32)
        keys = (bins + (conditions >> MISSING_LEFT_SHIFT & 1)) & MISSING_BIN_16
        simd.store(state.node_indices + i, simd.where(keys > (conditions & MISSING_BIN_16), children + 1, children))


@inline_function
def _compact_active_rows(state: TraversalState, n_active: int, leaf_indices: Pointer) -> int:
    """Record and remove the rows that have reached a leaf. Return the number that remain active."""
    n_remaining = 0
    for i in range(n_active):
        row, packed_node = state.rows[i], state.packed_nodes[i]
        leaf_indices[row] = state.node_indices[i] >> 1
        state.rows[n_remaining] = row
        state.packed_nodes[n_remaining] = packed_node
        n_remaining += not is_leaf(packed_node)
    return n_remaining


@inline_function
def _scan_tree(
    scan: SplitScan | None, forest: Forest, tree: int, tile: Tile, n_rows: int, leaf_indices: Pointer
) -> tuple[int, bool]:
    """Return the number of subtrees that the scan divides the rows among, and whether all of those are leaves."""
    if scan is None:
        return 1, False
    n_subtrees, is_complete = scan_top_splits(scan, forest, tree, tile.n_rows, n_rows)
    for row in range(tile.n_rows if is_complete else 0):
        leaf_indices[row] = scan.subtree_indices[row]
    return n_subtrees, is_complete


@inline_function
def _start_batch(scan: SplitScan | None, state: TraversalState, rows: Pointer, n_rows: int, root: int) -> None:
    for i in range(n_rows):
        state.rows[i] = rows[i]
        state.packed_nodes[i] = root if scan is None else scan.subtree_roots[scan.subtree_indices[rows[i]]]


@inline_function
def traverse_tree(forest: Forest, tree: int, tile: Tile, n_rows: int, leaf_indices: Pointer) -> None:
    """Set `leaf_indices[row]` for each row in `tile.rows[:n_rows]`."""
    _traverse_bits_or_bins(tile.bit_scan, forest, tree, tile, n_rows, leaf_indices)


@inline_function
def _prefetch_nodes(nodes: Pointer, n_nodes: int, n_rows: int) -> None:
    if n_nodes <= _MAX_PREFETCHED_NODES_PER_ROW * n_rows:
        for node_index in range(0, min(n_nodes, _MAX_PREFETCHED_NODES), _NODES_PER_CACHE_LINE):
            prefetch(nodes + node_index)


@inline_function
def _prefetch_ahead(forest: Forest, tree: int, start: int, n_rows: int) -> int:
    """Prefetch this tree's leaf values and the next tree's nodes, from leaf `start` on. Return where it stopped.

    It fetches only as much as can arrive during one step of `n_rows` rows, so that it never stalls.
    """
    first_leaf, next_first_leaf = forest.offsets[tree], forest.offsets[tree + 1]
    stop = min(start + n_rows // _ROWS_PER_PREFETCHED_LEAF, next_first_leaf - first_leaf)
    for leaf in range(start, stop, _NODES_PER_CACHE_LINE):
        disable_unrolling()
        prefetch(forest.nodes + 2 * (next_first_leaf + leaf))
        prefetch(forest.nodes + (2 * (next_first_leaf + leaf) + _NODES_PER_CACHE_LINE))
        if forest.n_outputs == 1:
            prefetch(forest.values + (first_leaf + leaf))
    return stop


@inline_function
def _traverse_bits_or_bins(
    bit_scan: BitScan | None, forest: Forest, tree: int, tile: Tile, n_rows: int, leaf_indices: Pointer
) -> None:
    nodes, n_nodes = forest.nodes + 2 * forest.offsets[tree], 2 * (forest.offsets[tree + 1] - forest.offsets[tree])
    if bit_scan is not None:
        _prefetch_nodes(nodes, n_nodes, tile.n_rows)
        scan_bits(bit_scan, nodes, tile.n_rows, leaf_indices)
        return
    n_subtrees, is_complete = _scan_tree(tile.scan, forest, tree, tile, n_rows, leaf_indices)
    if is_complete:
        return
    level_bins, state = get_level_bins(forest, tree), tile.state
    _prefetch_nodes(nodes, n_nodes, n_rows)
    n_prefetched = 0
    for start in range(0, n_rows, _BATCH_SIZE):
        n_active = min(_BATCH_SIZE, n_rows - start)
        _start_batch(tile.scan, state, tile.rows + start, n_active, nodes[0])
        n_steps = bit_length(n_nodes // n_subtrees) - 1  # Few rows reach a leaf sooner than in a balanced tree.
        while n_active >= _MIN_VECTORIZED_ROWS:
            for _ in range(n_steps):
                _select_children(forest, level_bins, tile, n_active)
                n_prefetched = _prefetch_ahead(forest, tree, n_prefetched, n_active)
                gather_elements(nodes, state.node_indices, n_active, state.packed_nodes)
            n_active = _compact_active_rows(state, n_active, leaf_indices)
            n_steps = _STEPS_PER_COMPACTION
        for i in range(n_active):
            row, packed_node = int64(state.rows[i]), state.packed_nodes[i]
            while not is_leaf(packed_node):
                packed_node = nodes[select_child(forest, level_bins, packed_node, tile, row)]
            leaf_indices[row] = get_left_child(packed_node) >> 1


def traverse_all_trees(trees: Trees, X_binned: np.ndarray) -> np.ndarray:
    """Return the leaf indices of a few rows. All trees advance together, so that their cache misses overlap."""
    n_rows, bins = X_binned.shape[1], _offset_levels(trees, X_binned, np.s_[:, None])
    leaf_indices = np.empty((len(trees), n_rows), np.int32)
    bind_forest(trees, _traverse_all_trees)(bins, n_rows, np.empty((_BATCH_SIZE, 2), np.uint64), leaf_indices)
    return leaf_indices


@kernel
def _traverse_all_trees(forest: Forest, bins: Pointer, n_rows: int, active: Pointer, leaf_indices: Pointer) -> None:
    """Each entry of `active` is a packed node, and `tree << 32 | row`."""
    n_active = n_started = 0
    while n_active or n_started < forest.n_trees:
        while n_active + n_rows <= _BATCH_SIZE and n_started < forest.n_trees:
            for row in range(n_rows):
                active[2 * n_active] = forest.nodes[2 * forest.offsets[n_started]]
                active[2 * n_active + 1] = n_started << 32 | row
                n_active += 1
            n_started += 1
        n_remaining = 0
        for i in range(n_active):
            packed_node, pair = active[2 * i], int64(active[2 * i + 1])
            tree, row = pair >> 32, pair & 0xFFFFFFFF
            bin_index = int64(bins[get_feature(packed_node) * n_rows + row])
            child = _compare_bin(forest, get_level_bins(forest, tree), packed_node, bin_index)
            leaf_indices[tree * n_rows + row] = child >> 1
            active[2 * n_remaining], active[2 * n_remaining + 1] = forest.nodes[2 * forest.offsets[tree] + child], pair
            n_remaining += not is_leaf(packed_node)  # A test of the child would wait for its cache miss.
        n_active = n_remaining

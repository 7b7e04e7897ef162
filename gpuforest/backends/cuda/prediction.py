"""Predicts with fitted trees. Each kernel traverses and accumulates, so leaf indices stay on the multiprocessor."""

from typing import Any

import cupy
import numpy as np

from gpuforest.backends.cuda.device_trees import get_device_trees, get_small_trees, program
from gpuforest.backends.cuda.launch import Struct, get_device_limits
from gpuforest.backends.cuda.launch_config import (
    MAX_GRID_Y,
    PACK_WORDS,
    SMALL_TREE_LEAVES,
    SMALL_TREE_ROWS,
    THREADS,
    TREES_PER_THREAD,
    count_blocks,
)
from gpuforest.backends.cuda.memory import to_device, wait_for_device
from gpuforest.backends.protocol import Moments
from gpuforest.data.packed_bins import PackedBins
from gpuforest.trees.layout import Trees
from gpuforest.utils.arrays import Array

MAX_QUEUED_TRAVERSALS = 1 << 32
"""The host queues at most about this much work before it waits, so that it can respond to Ctrl-C."""
MIN_SORTED_ROWS, MIN_SORTED_LEAVES = 1 << 15, 1 << 14
"""From this many rows, and leaves in all trees, sorting the rows saves more time than it takes."""
L2_FRACTION = 0.5
"""With sorted rows, one launch traverses as many trees as fill this much of the L2 cache."""
MAX_STAGED_BYTES = 32 << 10
"""Of a block's rows in shared memory. More would leave too few resident blocks."""
BLOCKS_PER_MULTIPROCESSOR = 4
"""With fewer blocks than this, a block takes fewer rows and traverses more trees at a time."""
_MIN_STAGED_ROWS = 32
_MAX_SMALL_TREE_SHARED_BYTES = 112 << 10
_MAX_8_BIT_BIN, _MAX_16_BIT_BIN, _MAX_16_BIT_FEATURES = (1 << 8) - 2, (1 << 15) - 2, 32
"""What the fields of a compact node can hold."""


def _describe_rows(X_binned: Array) -> Struct:
    return program.make_struct("BinnedRows", bins=X_binned, n_features=X_binned.shape[0], n_rows=X_binned.shape[1])


class _Traversal:
    """Rows that are packed for some trees of any size, and the launches that traverse those."""

    def __init__(self, trees: Trees, X_binned: Array) -> None:
        self._trees, self._device_trees = trees, get_device_trees(trees)
        n_features, self._n_rows = X_binned.shape
        is_packed = isinstance(X_binned, PackedBins)
        log2_bin_bits = 0 if is_packed else self._device_trees.log2_bin_bits
        self._n_words = count_blocks(n_features << log2_bin_bits, 32)
        self._rows = program.make_struct(
            "PackedRows",
            words=X_binned.words if is_packed else None,
            bins=None if is_packed else X_binned,
            order=None,
            n_rows=self._n_rows,
            n_features=n_features,
            n_words=self._n_words,
            log2_bin_bits=log2_bin_bits,
        )

    def _update_rows(self, **members: Array) -> None:
        self._rows = program.make_struct("PackedRows", **self._rows.members | members)

    def _pack_rows(self) -> None:
        """Needed unless each block stages the unpacked bins of consecutive rows."""
        if self._rows.members["words"] is None:
            self._update_rows(words=cupy.empty((self._n_rows, self._n_words), np.uint32))
            grid = count_blocks(self._n_rows), count_blocks(self._n_words, PACK_WORDS)
            program.launch("pack_rows", grid, self._rows)

    def sort_rows(self) -> "_Traversal":
        """Order many rows by their leaf in the first tree.

        Neighbors then take similar paths through the other trees too, so a warp's loads hit fewer sectors.
        """
        if self._n_rows >= MIN_SORTED_ROWS and self._trees.n_leaves >= MIN_SORTED_LEAVES:
            self._pack_rows()
            first_leaves = cupy.empty(self._n_rows, np.int32)
            self.launch("store_leaf_indices", 1, first_leaves)
            self._update_rows(order=first_leaves.argsort())
        return self

    def launch(self, kernel: str, n_trees: int, *arguments: Any, n_sequences: int = 1) -> None:
        """Take every row through `n_sequences` sequences of `n_trees` trees each."""
        limits, n_rows = get_device_limits(), self._n_rows
        block_rows = int(n_rows * n_sequences / (BLOCKS_PER_MULTIPROCESSOR * limits.n_multiprocessors))
        block_rows = max(1, min(max(block_rows, THREADS // n_trees), THREADS, 2 * n_rows - 1))
        min_rows, bin_bytes = min(block_rows, _MIN_STAGED_ROWS), 2 * self._rows.members["n_features"]
        stages_bins = not self._trees.level_starts[-1] and min_rows * bin_bytes <= MAX_STAGED_BYTES
        row_bytes = bin_bytes if stages_bins else 4 * self._n_words
        if min_rows * row_bytes > MAX_STAGED_BYTES:
            row_bytes = 0
        if not stages_bins:
            self._pack_rows()
        log2_block_rows = (min(block_rows, MAX_STAGED_BYTES // row_bytes) if row_bytes else block_rows).bit_length() - 1
        chunk_size = TREES_PER_THREAD * THREADS >> log2_block_rows
        launch_size = n_trees
        if self._rows.members["order"] is not None:
            tree_bytes = (self._trees.nodes.nbytes + 8 * self._trees.values.size) / len(self._trees)
            launch_size = max(1, int(L2_FRACTION * limits.l2_bytes / tree_bytes / chunk_size)) * chunk_size
        for start in range(0, n_trees, launch_size):
            traversal = program.make_struct(
                "Traversal",
                start=start,
                stop=min(start + launch_size, n_trees),
                chunk_size=chunk_size,
                log2_block_rows=log2_block_rows,
                stages_bins=stages_bins,
                stages_words=row_bytes > 0 and not stages_bins,
            )
            program.launch(
                kernel,
                count_blocks(n_rows, 1 << log2_block_rows) * n_sequences,
                *(self._device_trees.struct, self._rows, traversal, *arguments),
                shared_bytes=row_bytes << log2_block_rows,
            )


def _try_small_trees(result: str, trees: Trees, X_binned: Array, *arguments: Any, n_sequences: int = 1) -> bool:
    """Accumulate "scores" or "moments" with trees and rows in shared memory, if they fit and fill the device."""
    (n_features, n_rows), limits = X_binned.shape, get_device_limits()
    if 2 * n_rows * n_sequences < limits.n_multiprocessors * SMALL_TREE_ROWS:
        return False
    _, max_leaves, max_bin = get_device_trees(trees)
    bin_bits = 8 if max_bin <= _MAX_8_BIT_BIN else 16
    shared_bytes = 16 * SMALL_TREE_LEAVES + n_features * SMALL_TREE_ROWS * bin_bits // 8
    is_supported = (
        not isinstance(X_binned, PackedBins)
        and trees.n_outputs == 1
        and isinstance(trees.values, np.ndarray)
        and trees.level_starts[-1] == 0
        and max_leaves <= SMALL_TREE_LEAVES
        and (bin_bits == 8 or (max_bin <= _MAX_16_BIT_BIN and n_features <= _MAX_16_BIT_FEATURES))
        and shared_bytes <= min(limits.max_shared_bytes, _MAX_SMALL_TREE_SHARED_BYTES)
    )
    if is_supported:
        program.launch(
            f"accumulate_{bin_bits}_bit_{result}",
            count_blocks(n_rows, SMALL_TREE_ROWS) * n_sequences,
            *(get_small_trees(trees, bin_bits), _describe_rows(X_binned), *arguments),
            shared_bytes=shared_bytes,
        )
    return is_supported


def predict_leaf_indices(trees: Trees, X_binned: Array) -> Array:
    leaf_indices = cupy.empty((len(trees), X_binned.shape[1]), np.int32)
    _Traversal(trees, X_binned).sort_rows().launch("store_leaf_indices", len(trees), leaf_indices)
    return leaf_indices


def predict_per_tree(trees: Trees, X_binned: Array) -> Array:
    values = cupy.empty((len(trees), X_binned.shape[1], trees.n_outputs))
    _Traversal(trees, X_binned).sort_rows().launch("store_leaf_values", len(trees), values)
    return values


def predict_mean_variance(
    trees: Trees, X_binned: Array, n_stages: int = 1, out_of_bag: tuple[Array, Array] | None = None
) -> Moments:
    shape = X_binned.shape[1], trees.n_outputs
    counts, blocks = map(to_device, out_of_bag) if out_of_bag else (None, None)
    is_dense = isinstance(trees.values, np.ndarray)
    allocate = cupy.empty if is_dense else cupy.zeros
    result = Moments(allocate((n_stages, *shape)), allocate(shape))
    moments = program.make_struct(
        "Moments",
        means=result.means,
        variances=result.variance,
        counts=counts,
        blocks=blocks,
        n_elements=result.variance.size,
        n_blocks=0 if counts is None else counts.shape[1],
        n_members=len(trees) // n_stages,
    )
    if not is_dense:
        n_added = cupy.zeros(shape[0], np.int32)
        _Traversal(trees, X_binned).sort_rows().launch("accumulate_sparse_moments", len(trees), moments, n_added)
        return result
    if n_stages == 1 and _try_small_trees("moments", trees, X_binned, moments):
        return result
    state = program.make_struct(
        "MomentSums",
        origins=cupy.empty((n_stages, *shape)),
        sums=cupy.empty((n_stages, *shape)),
        squares=cupy.empty(shape),
        n_added=cupy.empty(shape, np.int32),
    )
    kernel = {1: "accumulate_moments", 2: "accumulate_two_stage_moments"}[n_stages]
    _Traversal(trees, X_binned).sort_rows().launch(kernel, len(trees), moments, state)
    return result


def predict_raw_scores(trees: Trees, X_binned: Array, n_scores: int, has_byte_bins: bool = True) -> Array:
    scores = cupy.empty((n_scores, X_binned.shape[1]))
    if not _try_small_trees("scores", trees, X_binned, n_scores, scores, n_sequences=n_scores):
        n_rounds = len(trees) // n_scores
        _Traversal(trees, X_binned).launch("accumulate_scores", n_rounds, n_scores, scores, n_sequences=n_scores)
    return scores


def marginalize_missing(trees: Trees, X_binned: Array, marginalized: Array) -> tuple[Array, Array]:
    n_rows, n_outputs = X_binned.shape[1], trees.n_outputs
    means, variances = (cupy.empty((len(trees), n_rows, n_outputs)) for _ in range(2))
    tile_rows = max(1, MAX_QUEUED_TRAVERSALS // (trees.n_leaves * n_outputs))  # A row may visit every leaf.
    for first_row in range(0, n_rows, tile_rows):
        if first_row:
            wait_for_device()
        n_tile_rows = min(tile_rows, n_rows - first_row)
        for first_tree in range(0, len(trees), MAX_GRID_Y):
            grid = count_blocks(n_tile_rows * n_outputs), min(MAX_GRID_Y, len(trees) - first_tree)
            tile = get_device_trees(trees).struct, first_tree, _describe_rows(X_binned), first_row, n_tile_rows
            program.launch("marginalize_missing", grid, *tile, to_device(marginalized), means, variances)
    return means, variances

"""Exact sums of values by leaf, and the reverse: adding each leaf's value to its rows."""

import numpy as np

from gpuforest.backends.constants import LEAF_SUM_UNIT
from gpuforest.backends.cpu import simd
from gpuforest.backends.cpu.boosting.state import BLOCK_ROWS, ThreadState, TreeBatch
from gpuforest.backends.cpu.jit import Pointer, inline_function, int64

ACCUMULATORS_PER_LEAF = 4
"""Consecutive rows add to different accumulators, so that the additions do not depend on each other."""


@inline_function
def accumulate_by_leaf(
    thread_state: ThreadState, leaf_indices: Pointer, sampled: Pointer, values: Pointer, max_abs: float, sums: Pointer
) -> None:
    """Add this thread's sampled rows to int64 `sums`, of shape (leaves, `ACCUMULATORS_PER_LEAF`).

    The values are quantized so that `max_abs` maps to `LEAF_SUM_UNIT`.
    """
    scale, quantized = LEAF_SUM_UNIT / max_abs, thread_state.quantized_block
    for start in range(thread_state.start, thread_state.training_stop, BLOCK_ROWS):
        size = min(BLOCK_ROWS, thread_state.training_stop - start)
        for i in range(size):
            quantized[i] = int64(np.rint(values[start + i] * scale))
        is_sampled = simd.unpack_mask(sampled[start >> 6], BLOCK_ROWS)
        simd.store(quantized, simd.where(is_sampled, simd.load(quantized, BLOCK_ROWS), 0))
        for i in range(0, BLOCK_ROWS, ACCUMULATORS_PER_LEAF):
            for k in range(ACCUMULATORS_PER_LEAF):
                sums[leaf_indices[start + i + k] * ACCUMULATORS_PER_LEAF + k] += quantized[i + k]


@inline_function
def clear_leaf_sums(batch: TreeBatch, max_leaves: int, thread_index: int, tree: int) -> Pointer:
    """Return one thread's part of `batch.sums` for `tree`."""
    size = 2 * max_leaves * ACCUMULATORS_PER_LEAF
    sums = batch.sums + (thread_index * batch.n_trees + tree) * size
    for i in range(size):
        sums[i] = 0
    return sums


@inline_function
def add_leaf_values(leaf_indices: Pointer, values: Pointer, scores: Pointer, start: int, stop: int) -> None:
    for row in range(start, stop):
        scores[row] += values[leaf_indices[row]]

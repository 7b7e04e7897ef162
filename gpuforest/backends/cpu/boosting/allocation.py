"""Allocates the memory of a group of threads, since compiled code cannot."""

import numpy as np

from gpuforest.backends.constants import CHUNK_ROWS, LEVEL_SET_WORDS, MISSING_BIN_8
from gpuforest.backends.cpu.boosting.state import (
    BLOCK_ROWS,
    CANDIDATE_SIZE,
    THREAD_STRIDE,
    Dataset,
    RowLists,
    SharedState,
    ThreadState,
)
from gpuforest.backends.cpu.splitting import HISTOGRAM_STRIDE, SUMS
from gpuforest.utils.arrays import allocate_aligned


def _allocate_thread_state(
    thread_index: int, rows: slice, dataset: Dataset, scans_columns: bool, shared: SharedState, leaf_indices: np.ndarray
) -> ThreadState:
    max_leaves, routed_rows = dataset.max_leaves, rows if shared.is_row_parallel else slice(0, dataset.n_padded_rows)
    has_own_leaf_indices = thread_index and not shared.is_row_parallel
    list_size = routed_rows.stop - routed_rows.start + BLOCK_ROWS
    n_histograms = 0 if scans_columns else dataset.bundles.n_bundles
    return ThreadState(
        thread_index,
        rows.start,
        rows.stop,
        max(rows.start, min(rows.stop, dataset.n_training_rows)),
        routed_rows.start,
        routed_rows.stop,
        allocate_aligned(leaf_indices.shape, leaf_indices.dtype) if has_own_leaf_indices else leaf_indices,
        RowLists(
            np.empty(list_size, np.int32),
            np.zeros(1, np.int64),
            np.empty(max_leaves, np.int64),
            np.empty(max_leaves, np.int64),
            np.empty(list_size, np.int32),
        ),
        mapped_column=np.empty(dataset.n_padded_rows, np.uint8),
        histograms=allocate_aligned((n_histograms, dataset.histogram_stride), np.int64),
        sampled_bundles=np.zeros(dataset.bundles.n_bundles + 1, np.int32),
        extracted_histogram=allocate_aligned((HISTOGRAM_STRIDE,), np.int64),
        pending_rows=np.zeros(CHUNK_ROWS + BLOCK_ROWS, np.int32),
        quantized_block=allocate_aligned((BLOCK_ROWS,), np.int64),
        sorted_histogram=allocate_aligned((SUMS + 1, HISTOGRAM_STRIDE), np.float64),
        level_keys=allocate_aligned((HISTOGRAM_STRIDE,), np.float64),
        level_bins=np.empty(MISSING_BIN_8, np.uint16),
        level_set=np.empty(4 * LEVEL_SET_WORDS, np.uint8),
        candidates=np.zeros((max_leaves, CANDIDATE_SIZE)),
        seeds=np.zeros(max_leaves, np.uint64),
        depths=np.zeros(max_leaves, np.int64),
        cumulative_indices=np.zeros(max_leaves, np.int64),
    )


def allocate_group(
    dataset: Dataset, scans_columns: bool, n_threads: int, is_row_parallel: bool, cancel_flag: np.ndarray
) -> tuple[SharedState, list[ThreadState]]:
    n_histograms, leaf_stride = 0 if scans_columns else dataset.max_leaves, int(dataset.cumulative_starts[-1])
    shared = SharedState(
        n_threads,
        is_row_parallel,
        arrival_count=np.zeros(THREAD_STRIDE, np.int64),
        cancel_flag=cancel_flag,
        sampled=np.zeros(dataset.n_padded_rows // BLOCK_ROWS, np.int64),
        increments=np.empty(dataset.n_training_rows, np.int64),
        cumulative_histograms=allocate_aligned((n_histograms, leaf_stride), np.float64),
        partial_histograms=allocate_aligned((n_threads * is_row_parallel, leaf_stride), np.float64),
        messages=allocate_aligned((2, n_threads, THREAD_STRIDE), np.float64),
    )
    n_blocks = -(-dataset.n_training_rows // BLOCK_ROWS)
    bounds = [n_blocks * i // n_threads * BLOCK_ROWS for i in range(n_threads)] + [dataset.n_padded_rows]
    leaf_indices = allocate_aligned((dataset.n_padded_rows,), np.min_scalar_type(dataset.max_leaves - 1))
    return shared, [
        _allocate_thread_state(i, slice(*bounds[i : i + 2]), dataset, scans_columns, shared, leaf_indices)
        for i in range(n_threads)
    ]

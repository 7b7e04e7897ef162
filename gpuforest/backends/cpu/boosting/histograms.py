"""The pass over a thread's rows that applies a split and builds the cumulative histograms of the smaller child.

Each row stores its leaf index in one or two bytes, and a vector compares 64 of them at a time. That is faster than
partitioning, except in the small leaves of `row_lists`.
"""

import numpy as np

from gpuforest.backends.constants import CHUNK_ROWS, COUNT_BITS, LEVEL_SET_WORDS, MISSING_BIN_8
from gpuforest.backends.cpu import simd
from gpuforest.backends.cpu.boosting.bundles import extract_leading_feature, list_bundles
from gpuforest.backends.cpu.boosting.row_lists import NO_LIST, list_rows
from gpuforest.backends.cpu.boosting.sparse import accumulate_sparse_histograms, clear_histograms, fill_default_bin
from gpuforest.backends.cpu.boosting.state import (
    BLOCK_ROWS,
    FEATURE,
    LEVEL_SET,
    AppliedSplit,
    Bundles,
    Dataset,
    SharedState,
    ThreadState,
    TreeInputs,
)
from gpuforest.backends.cpu.intrinsics import count_set_bits, prefetch
from gpuforest.backends.cpu.jit import Pointer, inline_function, int64, noinline_function
from gpuforest.backends.cpu.simd import Vector
from gpuforest.backends.cpu.splitting import COUNTS, HISTOGRAM_STRIDE, SUMS, flush_histogram, store_or_accumulate

_MAX_GROUP_BUNDLES = 20
"""Bundles whose histograms are accumulated together, and fit in the L1 cache."""
_PREFETCH_DISTANCE = 48
_UNWEIGHTED_COUNT_BITS = 21
"""With constant hessians, a histogram bin is `sum << 21 | row_count`, which needs about 1000x fewer flushes."""


@inline_function
def get_cumulative_stride(dataset: Dataset, feature: int) -> int:
    """Return the stride between the statistics of a feature's cumulative histogram."""
    return (dataset.n_bins[feature] | dataset.vector_width - 1) + 1


@inline_function
def pack_increment(gradient: int, weight: int, has_hessian: int) -> int:
    return gradient << 32 | weight << COUNT_BITS | 1 if has_hessian else gradient << _UNWEIGHTED_COUNT_BITS | 1


@inline_function
def unpack_increment(increment: int, has_hessian: int) -> tuple[int, int]:
    """Return the gradient and the weight."""
    if has_hessian:
        return increment >> 32, (increment & 0xFFFFFFFF) >> COUNT_BITS
    return increment >> _UNWEIGHTED_COUNT_BITS, 1


@inline_function
def _flush_unweighted_histogram(
    lanes: Vector, histogram: Pointer, n_bins: int, cumulative: Pointer, stride: int, accumulate: bool
) -> None:
    """Like `flush_histogram`, for histogram bins without a weight field."""
    prefix_sums = simd.full(0, np.int64, lanes)
    for i in range(0, n_bins, simd.count_lanes(lanes)):
        prefix_sums = simd.broadcast_last_lane(prefix_sums) + simd.cumsum(simd.load(histogram + i, lanes))
        simd.store(histogram + i, simd.full(0, np.int64, lanes))
        counts = simd.astype(prefix_sums, np.int32) & (1 << _UNWEIGHTED_COUNT_BITS) - 1
        store_or_accumulate(cumulative + COUNTS * stride + i, counts, accumulate)
        store_or_accumulate(cumulative + SUMS * stride + i, prefix_sums >> _UNWEIGHTED_COUNT_BITS, accumulate)


@inline_function
def _prefetch_row(bundles: Bundles, increments: Pointer, row: int, first_bundle: int, last_bundle: int) -> None:
    prefetch(bundles.bins + (row * bundles.n_bundles + first_bundle))
    prefetch(bundles.bins + (row * bundles.n_bundles + last_bundle))
    prefetch(increments + row)


@noinline_function
def _accumulate_dense_histograms(
    bundles: Bundles,
    increments: Pointer,
    rows: Pointer,
    n_rows: int,
    group: Pointer,
    group_size: int,
    histograms: Pointer,
) -> None:
    """Add `rows[:n_rows]` to the histograms of the ascending bundles `group[:group_size]`."""
    first, last, row_stride = int64(group[0]), int64(group[group_size - 1]), bundles.n_bundles
    is_scattered = rows[n_rows - 1] - rows[0] > 2 * n_rows
    if last - first < group_size:
        first_histogram = histograms + first * HISTOGRAM_STRIDE
        for i in range(n_rows):
            if is_scattered:
                _prefetch_row(bundles, increments, int64(rows[i + _PREFETCH_DISTANCE]), first, last)
            bins, increment = bundles.bins + (rows[i] * row_stride + first), increments[rows[i]]
            for j in range(_MAX_GROUP_BUNDLES):  # With a constant bound, LLVM unrolls this completely.
                (first_histogram + bins[j])[j * HISTOGRAM_STRIDE] += increment
                if j + 1 == group_size:
                    break
        return
    for i in range(0, n_rows, 2):  # Two rows share the lookup of each bundle.
        if is_scattered:
            for k in range(2):
                _prefetch_row(bundles, increments, int64(rows[i + _PREFETCH_DISTANCE + k]), first, last)
        a, b = rows[i], rows[min(i + 1, n_rows - 1)]
        increment_a, increment_b = increments[a], increments[b] if a != b else 0
        for j in range(group_size):
            bundle = int64(group[j])
            bin_a, bin_b = bundles.bins[a * row_stride + bundle], bundles.bins[b * row_stride + bundle]
            histograms[bundle * HISTOGRAM_STRIDE + bin_a] += increment_a
            histograms[bundle * HISTOGRAM_STRIDE + bin_b] += increment_b


@inline_function
def _flush_feature(
    dataset: Dataset, has_hessian: int, feature: int, histogram: Pointer, out: Pointer, accumulate: bool
) -> None:
    lanes, n_bins = simd.arange(dataset.vector_width), dataset.n_bins[feature] + 1
    cumulative, stride = out + dataset.cumulative_starts[feature], get_cumulative_stride(dataset, feature)
    if has_hessian:
        sums = cumulative + SUMS * stride
        flush_histogram(lanes, histogram, n_bins, cumulative, sums, stride, accumulate, accumulate)
    else:
        _flush_unweighted_histogram(lanes, histogram, n_bins, cumulative, stride, accumulate)


@inline_function
def _accumulate_pending_rows(
    dataset: Dataset,
    shared: SharedState,
    thread_state: ThreadState,
    inputs: TreeInputs,
    n_rows: int,
    sparse_total: int,
    out: Pointer,
    flush: bool,
    accumulate: bool,
) -> None:
    """Add `pending_rows[:n_rows]` to the histograms. If `flush`, write or add those to the cumulative ones in `out`.

    Sparse rows must have been added already. `sparse_total` is then the sum of the increments since the last flush.
    """
    bundles, sampled, rows = dataset.bundles, thread_state.sampled_bundles, thread_state.pending_rows
    n_sampled, n_flushed = list_bundles(bundles, inputs.features, inputs.n_features, sampled), 0
    # Each pass over dense features reuses the first histograms, which are in the cache.
    histograms = thread_state.histograms + (0 if dataset.sparse_rows.is_sparse else -sampled[0] * HISTOGRAM_STRIDE)
    n_groups = (n_sampled + _MAX_GROUP_BUNDLES - 1) // _MAX_GROUP_BUNDLES if n_rows else 1
    for group in range(n_groups):
        start, stop = n_sampled * group // n_groups, n_sampled * (group + 1) // n_groups
        if n_rows:
            _accumulate_dense_histograms(
                bundles, shared.increments, rows, n_rows, sampled + start, stop - start, histograms
            )
        for j in range(start, stop if flush else start):
            for feature in range(bundles.starts[sampled[j]], bundles.starts[sampled[j] + 1]):
                histogram, radix = (
                    histograms + sampled[j] * dataset.histogram_stride,
                    bundles.radices[feature],
                )
                if dataset.sparse_rows.is_sparse:
                    fill_default_bin(dataset, feature, histogram, sparse_total)
                elif bundles.place_values[feature] > 1:
                    extract_leading_feature(
                        histogram, radix, bundles.place_values[feature], thread_state.extracted_histogram
                    )
                    histogram = thread_state.extracted_histogram
                if n_flushed < inputs.n_features and inputs.features[n_flushed] == feature:
                    _flush_feature(dataset, inputs.has_hessian, feature, histogram, out, accumulate)
                    n_flushed += 1
                else:
                    for bin_index in range(radix):
                        histogram[bin_index] = 0


@inline_function
def apply_split_and_build_histograms(
    dataset: Dataset,
    shared: SharedState,
    thread_state: ThreadState,
    inputs: TreeInputs,
    split: AppliedSplit,
    out: Pointer,
) -> None:
    """Update the leaf indices, and write the smaller child's cumulative histograms, over its sampled rows, to `out`."""
    max_unflushed = CHUNK_ROWS if inputs.has_hessian else (1 << _UNWEIGHTED_COUNT_BITS - 1)
    row, stop, lists = thread_state.routed_start, thread_state.routed_stop, thread_state.row_lists
    entry, entry_stop, n_unflushed, accumulate, is_done = 0, 0, 0, False, False
    if lists.starts[split.smaller_leaf] != NO_LIST:  # The split is applied already.
        row, entry, entry_stop = stop, lists.starts[split.smaller_leaf], lists.stops[split.smaller_leaf]
    sparse, sparse_total = dataset.sparse_rows, 0
    if sparse.is_sparse and split.new_leaf == 0:
        clear_histograms(dataset, thread_state, inputs)
    while not is_done:
        n_pending = 0
        while entry < entry_stop and n_pending < CHUNK_ROWS:
            listed_row = thread_state.pending_rows[n_pending] = lists.rows[entry]
            n_pending += shared.sampled[listed_row >> 6] >> (listed_row & 63) & 1
            entry += 1
        while row < stop and n_pending <= CHUNK_ROWS - BLOCK_ROWS:
            leaves = simd.load(thread_state.leaf_indices + row, BLOCK_ROWS)
            bins = simd.load(split.column + row, BLOCK_ROWS)
            goes_right = bins + split.missing_left > split.threshold + split.missing_left
            leaves = simd.where((leaves == split.leaf) & goes_right, split.new_leaf, leaves)
            simd.store(thread_state.leaf_indices + row, leaves)
            if inputs.n_features:
                row_mask = simd.pack_mask(leaves == split.smaller_leaf) & shared.sampled[row >> 6]
                list_rows(thread_state.pending_rows + n_pending, row, row_mask)
                n_pending += count_set_bits(row_mask)
            row += BLOCK_ROWS
        n_unflushed += n_pending
        is_done = row == stop and entry == entry_stop
        flush = is_done or n_unflushed + CHUNK_ROWS > max_unflushed
        if sparse.is_sparse and inputs.n_features:
            rows, histograms = thread_state.pending_rows, thread_state.histograms
            sparse_total += accumulate_sparse_histograms(sparse, shared.increments, rows, n_pending, histograms)
            n_pending = 0
        _accumulate_pending_rows(dataset, shared, thread_state, inputs, n_pending, sparse_total, out, flush, accumulate)
        if flush:
            n_unflushed, sparse_total, accumulate = 0, 0, True


@inline_function
def look_up_levels(levels: Pointer, n_rows: int, level_set: Pointer, n_levels: int, out: Pointer) -> None:
    """Write each level's bit of the bytes `level_set`, or `MISSING_BIN_8`, in whole blocks."""
    for i in range(0, n_rows, BLOCK_ROWS):
        block_levels, set_bytes = simd.load(levels + i, BLOCK_ROWS), simd.load(levels + i, BLOCK_ROWS) & 0
        for index in range((n_levels + 7) >> 3):
            set_bytes = simd.where(block_levels >> 3 == index, level_set[index], set_bytes)
        simd.store(out + i, simd.where(block_levels < n_levels, set_bytes >> (block_levels & 7) & 1, MISSING_BIN_8))


@inline_function
def prepare_split_column(dataset: Dataset, thread_state: ThreadState, candidate: Pointer) -> Pointer:
    """Return the bins that the threshold of `candidate` is compared with."""
    feature = int64(candidate[FEATURE])
    column, entries = dataset.columns + feature * dataset.n_padded_rows, dataset.sparse_columns
    if not dataset.is_dense:
        column = thread_state.mapped_column
        for row in range(0, dataset.n_padded_rows, BLOCK_ROWS):
            simd.store(column + row, simd.full(dataset.default_bins[feature], np.uint8, BLOCK_ROWS))
        for entry in range(entries.starts[feature], entries.starts[feature + 1]):
            column[entries.indices[entry]] = entries.bins[entry]
    first_level, start = dataset.level_starts[feature], thread_state.routed_start
    n_levels = dataset.level_starts[feature + 1] - first_level
    if not n_levels:
        return column
    for index in range(4 * LEVEL_SET_WORDS):
        thread_state.level_set[index] = int64(candidate[LEVEL_SET + (index >> 2)]) >> 8 * (index & 3) & 0xFF
    look_up_levels(
        column + start,
        thread_state.routed_stop - start,
        thread_state.level_set,
        n_levels,
        thread_state.mapped_column + start,
    )
    return thread_state.mapped_column

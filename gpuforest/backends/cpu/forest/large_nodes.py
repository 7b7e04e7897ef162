"""Splits a node of more than `MAX_EXACT_ROWS` rows, with histograms that span the node's own range of bins."""

import numpy as np

from gpuforest.backends.constants import (
    CHUNK_ROWS,
    COARSE_HISTOGRAM_BINS,
    COUNT_BITS,
    HISTOGRAM_BINS,
    MAX_COARSE_ROWS,
    MIN_RANGE,
    TARGET_UNIT,
    WEIGHT_UNIT,
)
from gpuforest.backends.cpu import simd
from gpuforest.backends.cpu.forest.sampling import draw_feature_order, draw_threshold
from gpuforest.backends.cpu.forest.sparse import (
    SparseState,
    add_default_rows,
    can_exceed_gain,
    close_node,
    find_entries,
    find_entry_range,
    gather_increments,
    open_node,
)
from gpuforest.backends.cpu.forest.splits import (
    compute_target_separator,
    dequantize_gain,
    finalize_threshold,
    gather_bins,
    make_constraint,
    make_empty_split,
    quantize_bounds,
    quantize_min_leaf_weight,
)
from gpuforest.backends.cpu.forest.state import HISTOGRAM_COPIES, Bag, ForestInputs, LargeNodeScratch, Split
from gpuforest.backends.cpu.intrinsics import bit_length, count_set_bits
from gpuforest.backends.cpu.jit import Pointer, float32, float64, inline_function, int64, uint16
from gpuforest.backends.cpu.splitting import (
    COUNTS,
    HISTOGRAM_STRIDE,
    NO_GAIN,
    SUMS,
    VECTOR_WIDTH,
    WEIGHTS,
    find_best_threshold,
    flush_histogram,
    get_left_sum,
)
from gpuforest.data.bin_edges import MISSING_BIN_16

_BIN_LANES = 32
"""uint16 bins in a vector."""
_ROWS_PER_COPIED_BIN = 3
_ROWS_PER_FLUSH = CHUNK_ROWS // 2
"""If the targets are adjacent floats, their center rounds to one of them, which doubles the maximum increment."""


@inline_function
def _gather_with_range(values: Pointer, stride: int, rows: Pointer, n_rows: int, out: Pointer) -> tuple[float, float]:
    """Copy the values of `rows`, and return their minimum and maximum."""
    for row in range(n_rows):
        out[row] = values[rows[row] * stride]
    # The last vector overlaps the one before it, which avoids a scalar remainder loop.
    low = high = simd.load(out + (n_rows - VECTOR_WIDTH), VECTOR_WIDTH)
    for i in range(0, n_rows - VECTOR_WIDTH, VECTOR_WIDTH):
        vector = simd.load(out + i, VECTOR_WIDTH)
        low, high = simd.where(vector < low, vector, low), simd.where(vector > high, vector, high)
    return simd.reduce_min(low), simd.reduce_max(high)


@inline_function
def _gather_targets(inputs: ForestInputs, scratch: LargeNodeScratch, rows: Pointer, n_rows: int) -> float:
    """Fill `targets` and `target_centers`. Return half the maximum range of any output."""
    half_range = 0.0
    for output in range(inputs.n_outputs):
        targets = scratch.targets + output * scratch.stride
        low, high = _gather_with_range(inputs.targets + output, inputs.n_outputs, rows, n_rows, targets)
        scratch.target_centers[output] = (high + low) / 2
        half_range = max(half_range, (high - low) / 2)
    return half_range


@inline_function
def _assign_class_channels(inputs: ForestInputs, scratch: LargeNodeScratch, rows: Pointer, n_rows: int) -> int:
    """Assign a channel to each class that is present in the node. Return the number of channels."""
    for label in range(inputs.n_outputs):
        scratch.class_histogram_offsets[label] = 0
    for i in range(n_rows):
        scratch.row_histogram_offsets[i] = inputs.labels[rows[i]]
        scratch.class_histogram_offsets[scratch.row_histogram_offsets[i]] = 1
    n_channels = 0
    for label in range(inputs.n_outputs):
        is_present = scratch.class_histogram_offsets[label]
        scratch.class_histogram_offsets[label] = n_channels * HISTOGRAM_STRIDE
        n_channels += is_present
    for i in range(n_rows):
        scratch.row_histogram_offsets[i] = scratch.class_histogram_offsets[scratch.row_histogram_offsets[i]]
    return n_channels


@inline_function
def _pack_increments(
    inputs: ForestInputs, scratch: LargeNodeScratch, n_rows: int, max_weight: float, half_range: float
) -> None:
    """Quantize each row's weight and weighted target, and pack them into `scratch.increments`."""
    for output in range(1 if inputs.has_labels else inputs.n_outputs):
        offset = output * scratch.stride
        for i in range(0, n_rows, VECTOR_WIDTH):
            weight = simd.rint(
                simd.astype(simd.load(scratch.weights + i, VECTOR_WIDTH), np.float64) * (WEIGHT_UNIT / max_weight)
            )
            weighted_target = weight = simd.where(weight > 1, weight, 1)
            if not inputs.has_labels:
                centered = simd.load(scratch.targets + offset + i, VECTOR_WIDTH) - scratch.target_centers[output]
                weighted_target = simd.rint(centered * (TARGET_UNIT / half_range) * weight)
            packed_weight_count = simd.astype(simd.astype(weight, np.int32) << COUNT_BITS | 1, np.int64)
            simd.store(
                scratch.increments + offset + i,
                simd.astype(simd.astype(weighted_target, np.int32), np.int64) << 32 | packed_weight_count,
            )


@inline_function
def _find_bin_range(bins: Pointer, n_rows: int) -> tuple[int, int, bool]:
    """Return the minimum and maximum non-missing bin, and whether the feature varies, counting missing as a value."""
    low = high_with_missing = simd.load(bins + (n_rows - _BIN_LANES), _BIN_LANES)
    high_plus_one = low + 1  # MISSING_BIN_16 wraps around to 0.
    for i in range(0, n_rows - _BIN_LANES, _BIN_LANES):
        vector = simd.load(bins + i, _BIN_LANES)
        low = simd.where(vector < low, vector, low)
        high_with_missing = simd.where(vector > high_with_missing, vector, high_with_missing)
        high_plus_one = simd.where(vector + 1 > high_plus_one, vector + 1, high_plus_one)
    min_bin = int64(simd.reduce_min(low))
    return min_bin, int64(simd.reduce_max(high_plus_one)) - 1, simd.pack_mask(high_with_missing != min_bin) != 0


@inline_function
def _accumulate_histogram(
    histogram_bins: Pointer, increments: Pointer, n_rows: int, n_histogram_bins: int, histogram: Pointer
) -> None:
    """Add to `histogram`, which is 0 and is followed by `HISTOGRAM_COPIES - 1` others that are.

    An addition must wait for the previous one to the same bin. So two bins are summed in vectors, and many rows take
    turns among the copies.
    """
    n_done = 0
    if n_histogram_bins <= 2:
        n_done = n_rows // VECTOR_WIDTH * VECTOR_WIDTH
        total = sum_0 = sum_1 = simd.full(0, np.int64, VECTOR_WIDTH)
        for i in range(0, n_done, VECTOR_WIDTH):
            bins, increment = simd.load(histogram_bins + i, VECTOR_WIDTH), simd.load(increments + i, VECTOR_WIDTH)
            total += increment
            sum_0 = simd.where(bins == 0, sum_0 + increment, sum_0)
            sum_1 = simd.where(bins == 1, sum_1 + increment, sum_1)
        bin_0, bin_1, missing = simd.reduce_sum(sum_0), simd.reduce_sum(sum_1), simd.reduce_sum(total - sum_0 - sum_1)
        histogram[0], histogram[1], histogram[2] = bin_0, bin_1, missing
    elif n_rows > _ROWS_PER_COPIED_BIN * (n_histogram_bins + VECTOR_WIDTH):
        n_done = n_rows // HISTOGRAM_COPIES * HISTOGRAM_COPIES
        for i in range(0, n_done, HISTOGRAM_COPIES):
            for copy in range(HISTOGRAM_COPIES):
                histogram[copy * HISTOGRAM_STRIDE + histogram_bins[i + copy]] += increments[i + copy]
        for i in range(0, n_histogram_bins + 1, VECTOR_WIDTH):
            total = simd.load(histogram + i, VECTOR_WIDTH)
            for copy in range(1, HISTOGRAM_COPIES):
                total += simd.load(histogram + (copy * HISTOGRAM_STRIDE + i), VECTOR_WIDTH)
                simd.store(histogram + (copy * HISTOGRAM_STRIDE + i), simd.full(0, np.int64, VECTOR_WIDTH))
            simd.store(histogram + i, total)
    for row in range(n_done, n_rows):
        histogram[histogram_bins[row]] += increments[row]


@inline_function
def _build_cumulative_histogram(
    inputs: ForestInputs,
    scratch: LargeNodeScratch,
    bins: Pointer,
    n_rows: int,
    n_channels: int,
    origin: int,
    shift: int,
    n_histogram_bins: int,
) -> None:
    """Bin `b` maps to histogram bin `(b - origin) >> shift`; or, for a random threshold, to `b > origin`."""
    histogram_bins = scratch.histogram_bins
    for start in range(0, n_rows, _ROWS_PER_FLUSH):
        size = min(_ROWS_PER_FLUSH, n_rows - start)
        for i in range(0, size, _BIN_LANES):
            vector = simd.load(bins + start + i, _BIN_LANES)
            mapped = (vector - origin) >> shift
            if inputs.random_thresholds:
                mapped = simd.where(vector > origin, simd.full(1, np.uint16, _BIN_LANES), 0)
            simd.store(histogram_bins + i, simd.where(vector == MISSING_BIN_16, n_histogram_bins, mapped))
        if inputs.has_labels:
            for row in range(size):
                scratch.histograms[scratch.row_histogram_offsets[start + row] + histogram_bins[row]] += (
                    scratch.increments[start + row]
                )
        for channel in range(n_channels):
            histogram = scratch.histograms + (channel * HISTOGRAM_STRIDE if inputs.has_labels else 0)
            if not inputs.has_labels:
                increments = scratch.increments + channel * scratch.stride + start
                _accumulate_histogram(histogram_bins, increments, size, n_histogram_bins, histogram)
            sums = scratch.cumulative_histogram + (SUMS + channel) * HISTOGRAM_STRIDE
            flush_histogram(
                simd.arange(VECTOR_WIDTH),
                histogram,
                n_histogram_bins + 1,
                scratch.cumulative_histogram,
                sums,
                HISTOGRAM_STRIDE,
                start + channel > 0,
                start > 0,
                (channel == 0) | (inputs.has_labels != 0),  # Classes partition the rows, but each output has them all.
            )


@inline_function
def _build_sparse_histogram(
    sparse: SparseState, inputs: ForestInputs, n_entries: int, n_channels: int, origin: int, shift: int, n_bins: int
) -> None:
    """As `_build_cumulative_histogram`, after `find_entry_range` and `gather_increments`."""
    entries = sparse.entries
    _build_cumulative_histogram(inputs, entries, entries.bins, n_entries, n_channels, origin, shift, n_bins)
    default_bin = int64(entries.bins[n_entries])
    histogram_bin = int64(default_bin > origin) if inputs.random_thresholds else (default_bin - origin) >> shift
    add_default_rows(sparse, n_bins if default_bin == MISSING_BIN_16 else histogram_bin, n_bins, n_channels)


@inline_function
def partition_rows(
    rows: Pointer, n_rows: int, bins: Pointer, threshold: int, missing_left: int, right_rows: Pointer
) -> int:
    """Stably partition `rows` in place, and return the size of the left child."""
    n_left, n_vectorized = 0, n_rows // VECTOR_WIDTH * VECTOR_WIDTH if simd.HAS_COMPRESS else 0
    for start in range(0, n_vectorized, VECTOR_WIDTH):
        vector, keys = simd.load(rows + start, VECTOR_WIDTH), simd.load(bins + start, VECTOR_WIDTH) + missing_left
        simd.store(rows + n_left, simd.compress(keys <= threshold + missing_left, vector))
        simd.store(right_rows + (start - n_left), simd.compress(keys > threshold + missing_left, vector))
        n_left += count_set_bits(simd.pack_mask(keys <= threshold + missing_left))
    for i in range(n_vectorized, n_rows):
        row = rows[i]
        rows[n_left] = right_rows[i - n_left] = row  # Writing to both sides avoids a branch.
        n_left += uint16(bins[i] + missing_left) <= threshold + missing_left
    for i in range(n_rows - n_left):
        rows[n_left + i] = right_rows[i]
    return n_left


@inline_function
def _find_adjacent_bins(bins: Pointer, n_rows: int, threshold: int) -> tuple[int, int]:
    """Return the maximum bin that is at most `threshold`, and the minimum bin above it."""
    below, above = simd.full(0, np.uint16, _BIN_LANES), simd.full(MISSING_BIN_16, np.uint16, _BIN_LANES)
    for i in range(0, n_rows, _BIN_LANES):
        vector = simd.load(bins + min(i, n_rows - _BIN_LANES), _BIN_LANES)
        below = simd.where((vector <= threshold) & (vector > below), vector, below)
        above = simd.where((vector > threshold) & (vector < above), vector, above)
    return simd.reduce_max(below), simd.reduce_min(above)


@inline_function
def split_large_node(
    sparse: SparseState | None,
    inputs: ForestInputs,
    bag: Bag,
    scratch: LargeNodeScratch,
    rows: Pointer,
    n_rows: int,
    stop: int,
    seed: int,
    bounds: Pointer,
) -> Split:
    """Find the best split of `rows`, which end at index `stop` of the tree's row list, and partition them by it."""
    if inputs.has_labels:
        n_channels, half_range = _assign_class_channels(inputs, scratch, rows, n_rows), float(TARGET_UNIT)
    else:
        n_channels, half_range = inputs.n_outputs, _gather_targets(inputs, scratch, rows, n_rows)
    if half_range < MIN_RANGE or (inputs.has_labels and n_channels == 1):
        return make_empty_split()
    max_weight = float64(_gather_with_range(bag.weights, 1, rows, n_rows, scratch.weights)[1])
    _pack_increments(inputs, scratch, n_rows, max_weight, half_range)

    histogram_bits = bit_length((COARSE_HISTOGRAM_BINS if n_rows <= MAX_COARSE_ROWS else HISTOGRAM_BINS) - 1)
    lanes = simd.arange(VECTOR_WIDTH)
    weights = scratch.cumulative_histogram + WEIGHTS * HISTOGRAM_STRIDE
    counts = scratch.cumulative_histogram + COUNTS * HISTOGRAM_STRIDE
    bins, best_bins = scratch.bins, scratch.best_bins
    best_gain, best_feature, threshold, best_missing_left, left_weight, weight = NO_GAIN, -1, 0, 0, 0.0, 0.0
    best_score, has_missing, target_sums, center = NO_GAIN, False, (0.0, 0.0), scratch.target_centers[0]
    quantized_bounds = quantize_bounds(inputs, bounds, center, half_range)
    if sparse is not None:
        sum_of_squares = open_node(sparse, inputs, scratch, rows, n_rows, n_channels)
    permutation, position, n_candidates = draw_feature_order(sparse, inputs, seed, rows, n_rows)
    n_remaining_features = inputs.max_features
    for _ in range(n_candidates):
        if not n_remaining_features:
            break
        feature = permutation[position]
        position = position + 1 if position + 1 < n_candidates else 0
        if stop <= bag.constant_until[feature]:
            continue
        if sparse is None:
            gather_bins(inputs, bag, feature, rows, n_rows, bins)
            low, high, varies = _find_bin_range(bins, n_rows)
        else:
            n_entries = find_entries(sparse, feature, rows, n_rows)
            low, high, varies = find_entry_range(sparse, inputs, bag, feature, n_entries)
        if not varies:
            bag.constant_until[feature] = stop
            continue
        n_remaining_features -= 1
        shift = max(0, bit_length(high - low) - histogram_bits)
        n_histogram_bins = n_thresholds = ((high - low) >> shift) + 1
        if inputs.random_thresholds:
            low, shift, n_histogram_bins, n_thresholds = draw_threshold(seed, feature, low, high), 0, 2, 1
        constraint = make_constraint(inputs, feature, quantized_bounds)
        factor = float32(inputs.monotonic_gain_factor if constraint.sign else 1)
        min_gain = max(best_score / factor, NO_GAIN)
        if sparse is None:
            _build_cumulative_histogram(inputs, scratch, bins, n_rows, n_channels, low, shift, n_histogram_bins)
        elif can_exceed_gain(sparse, n_entries, sum_of_squares, min_gain):
            gather_increments(sparse, inputs, scratch, n_entries)
            _build_sparse_histogram(sparse, inputs, n_entries, n_channels, low, shift, n_histogram_bins)
        else:
            continue
        gain, last_left_bin, missing_left = find_best_threshold(
            lanes,
            weights,
            scratch.cumulative_histogram,
            HISTOGRAM_STRIDE,
            n_channels,
            n_histogram_bins,
            n_thresholds,
            inputs.min_samples_leaf,
            min_gain,
            0.0,
            constraint,
            quantize_min_leaf_weight(bag, max_weight),
        )
        if last_left_bin >= 0:
            best_gain, best_score, best_feature, best_missing_left = gain, gain * factor, feature, missing_left
            threshold = min(low + ((last_left_bin + 1) << shift) - 1, high)
            left_weight = get_left_sum(weights, last_left_bin, n_histogram_bins, missing_left)
            weight = weights[n_histogram_bins]
            has_missing = counts[n_histogram_bins] > counts[n_histogram_bins - 1]
            sums = scratch.cumulative_histogram + SUMS * HISTOGRAM_STRIDE
            target_sums = get_left_sum(sums, last_left_bin, n_histogram_bins, missing_left), sums[n_histogram_bins]
            bins, best_bins = best_bins, bins
    if sparse is not None:
        close_node(sparse, inputs, bag, best_feature, rows, n_rows, best_bins)
    if best_feature < 0:
        return make_empty_split()

    max_left_bin, min_right_bin = _find_adjacent_bins(best_bins, n_rows, threshold)
    constraint = make_constraint(inputs, best_feature, quantized_bounds)
    return Split(
        best_feature,
        finalize_threshold(max_left_bin, min_right_bin, threshold, inputs.random_thresholds),
        best_missing_left if has_missing else int64(2 * left_weight > weight),
        partition_rows(rows, n_rows, best_bins, threshold, best_missing_left, scratch.right_rows),
        float32(left_weight) / float32(weight),
        dequantize_gain(best_gain, weight, max_weight, half_range),
        compute_target_separator(constraint, target_sums, (left_weight, weight), center, half_range),
    )

"""Finds the best split of a leaf from its cumulative histograms."""

import numpy as np

from gpuforest.backends.constants import LEVEL_PRIOR_ROWS, LEVEL_SET_WORDS, MISSING_BIN_8, WEIGHT_UNIT
from gpuforest.backends.cpu import simd
from gpuforest.backends.cpu.boosting.state import (
    FEATURE,
    GAIN,
    HIGH,
    LEFT_COUNT,
    LEFT_FRACTION,
    LEVEL_SET,
    LOW,
    MISSING_LEFT,
    PENALTY,
    RIGHT_COUNT,
    SEPARATOR,
    THRESHOLD,
    WEIGHT,
    Dataset,
    ThreadState,
    TreeInputs,
)
from gpuforest.backends.cpu.intrinsics import count_set_bits
from gpuforest.backends.cpu.jit import Pointer, float32, inline_function, int64
from gpuforest.backends.cpu.random import scale_to_range
from gpuforest.backends.cpu.simd import Vector
from gpuforest.backends.cpu.splitting import (
    COUNTS,
    HISTOGRAM_STRIDE,
    SUMS,
    VECTOR_WIDTH,
    WEIGHTS,
    MonotonicConstraint,
    compute_separator,
    find_best_threshold,
    get_left_sum,
)
from gpuforest.data.bin_edges import MISSING_BIN_16


@inline_function
def _get_bin_sum(prefix_sums: Pointer, bin_index: int) -> float:
    return prefix_sums[bin_index] - (prefix_sums[bin_index - 1] if bin_index else 0.0)


@inline_function
def _load_bin_sums(prefix_sums: Pointer, first_bin: int, n_bins: int) -> Vector:
    bins = simd.arange(VECTOR_WIDTH) + first_bin
    previous = simd.load_masked(prefix_sums + (first_bin - 1), (bins > 0) & (bins < n_bins))
    return simd.load_masked(prefix_sums + first_bin, bins < n_bins) - previous


@inline_function
def get_weight_statistic(has_hessian: int) -> int:
    """Return the statistic that serves as weights. With constant hessians it is `COUNTS`, and `WEIGHTS` is unused."""
    return WEIGHTS if has_hessian else COUNTS


@inline_function
def has_rows_to_split(counts: Pointer, n_bins: int, default_bin: int, min_samples_leaf: int) -> bool:
    """A necessary condition for a valid split: the child without the default bin also needs `min_samples_leaf`."""
    return counts[n_bins] >= min_samples_leaf + max(min_samples_leaf, _get_bin_sum(counts, default_bin))


@inline_function
def _rank_key(keys: Pointer, n_keys: int, position: int) -> int:
    """Return the index of `keys[position]` after a stable sort. The keys are padded with infinity."""
    key, rank = keys[position], 0
    middle = position & -VECTOR_WIDTH
    for i in range(0, middle, VECTOR_WIDTH):
        rank += count_set_bits(simd.pack_mask(simd.load(keys + i, VECTOR_WIDTH) <= key))
    for i in range(middle, n_keys, VECTOR_WIDTH):
        rank += count_set_bits(simd.pack_mask(simd.load(keys + i, VECTOR_WIDTH) < key))
    ties = simd.pack_mask(simd.load(keys + middle, VECTOR_WIDTH) == key)
    return rank + count_set_bits(ties & (1 << position - middle) - 1)


@inline_function
def _order_levels(
    cumulative: Pointer,
    stride: int,
    has_hessian: int,
    n_levels: int,
    min_samples_leaf: int,
    keys: Pointer,
    level_bins: Pointer,
) -> None:
    """Fill `level_bins` by sorting the levels by their shrunken mean gradient. Rare levels count as missing."""
    weights = cumulative + get_weight_statistic(has_hessian) * stride
    counts = cumulative + COUNTS * stride
    sums = cumulative + SUMS * stride
    prior = LEVEL_PRIOR_ROWS * (weights[n_levels] / counts[n_levels])
    mean = sums[n_levels] / weights[n_levels]
    min_count, n_keys = min(LEVEL_PRIOR_ROWS, min_samples_leaf), 0
    for i in range(0, n_levels, VECTOR_WIDTH):
        level_weights = _load_bin_sums(weights, i, n_levels)
        level_keys = (_load_bin_sums(sums, i, n_levels) - mean * level_weights) / (level_weights + prior)
        simd.store(keys + i, simd.where(_load_bin_sums(counts, i, n_levels) >= min_count, level_keys, np.inf))
    for level in range(n_levels):  # Keep the keys of the frequent levels, and store their positions.
        key = keys[n_keys] = keys[level]
        level_bins[level] = n_keys if key < np.inf else MISSING_BIN_16
        n_keys += key < np.inf
    simd.store(keys + n_keys, simd.full(np.inf, np.float64, VECTOR_WIDTH))
    for level in range(n_levels):
        if level_bins[level] != MISSING_BIN_16:
            level_bins[level] = _rank_key(keys, n_keys, int64(level_bins[level]))


@inline_function
def _sort_histogram_by_level(
    cumulative: Pointer, stride: int, has_hessian: int, n_levels: int, level_bins: Pointer, out: Pointer
) -> None:
    """Copy a categorical feature's cumulative histogram in the order of `level_bins`, with `HISTOGRAM_STRIDE`."""
    for statistic in range(get_weight_statistic(has_hessian), SUMS + 1):
        source, destination = cumulative + statistic * stride, out + statistic * HISTOGRAM_STRIDE
        for i in range(0, n_levels, VECTOR_WIDTH):
            simd.store(destination + i, simd.full(0, np.float64, VECTOR_WIDTH))
        previous = total = 0.0
        for level in range(n_levels):
            destination[min(level_bins[level], n_levels)], previous = source[level] - previous, source[level]
        for bin_index in range(n_levels):
            destination[bin_index] = total = total + destination[bin_index]
        destination[n_levels] = source[n_levels]


@inline_function
def _evaluate_feature(
    dataset: Dataset, inputs: TreeInputs, cumulative: Pointer, stride: int, feature: int, best: Pointer
) -> None:
    """Overwrite the candidate `best` if `feature` has a higher gain. `_reduce_candidates` completes the gain."""
    has_hessian, l2_weight = inputs.has_hessian, inputs.l2_weight
    weights, counts = cumulative + get_weight_statistic(has_hessian) * stride, cumulative + COUNTS * stride
    lanes, n_bins = simd.arange(dataset.vector_width), dataset.n_bins[feature]
    constraint = MonotonicConstraint(-int64(dataset.monotonic_signs[feature]), float32(best[LOW]), float32(best[HIGH]))
    gain, last_left_bin, missing_left = find_best_threshold(
        lanes,
        weights,
        cumulative,
        stride,
        1,
        n_bins,
        n_bins,
        dataset.min_samples_leaf,
        best[GAIN],
        l2_weight,
        constraint,
    )
    if last_left_bin < 0:
        return
    min_right_bin = last_left_bin + 1
    while min_right_bin < n_bins and counts[min_right_bin] == counts[last_left_bin]:
        min_right_bin += 1
    left_weight = get_left_sum(weights, last_left_bin, n_bins, missing_left)
    has_missing = counts[n_bins] > counts[n_bins - 1]
    best[GAIN], best[FEATURE] = gain, feature
    best[THRESHOLD] = (last_left_bin + min_right_bin - 1) >> 1 if min_right_bin < n_bins else MISSING_BIN_8 - 1
    best[MISSING_LEFT] = missing_left if has_missing else 2 * left_weight > weights[n_bins]
    best[LEFT_FRACTION] = float32(left_weight) / float32(weights[n_bins])
    best[LEFT_COUNT] = get_left_sum(counts, last_left_bin, n_bins, missing_left)
    best[RIGHT_COUNT], gradient_sum = counts[n_bins] - best[LEFT_COUNT], cumulative[SUMS * stride + n_bins]
    best[WEIGHT] = (weights[n_bins] + 2 * l2_weight) * (1 if has_hessian else WEIGHT_UNIT)
    best[PENALTY] = gradient_sum * gradient_sum * l2_weight / (weights[n_bins] + l2_weight)
    if constraint.sign:
        left_sum = get_left_sum(cumulative + SUMS * stride, last_left_bin, n_bins, missing_left)
        child_weights = left_weight + l2_weight, weights[n_bins] - left_weight + l2_weight
        best[SEPARATOR] = compute_separator(constraint, left_sum, gradient_sum - left_sum, *child_weights)


@inline_function
def _store_level_set(level_bins: Pointer, n_levels: int, best: Pointer) -> None:
    """Replace the candidate's threshold on `level_bins` with the set of levels that go right."""
    for word in range(LEVEL_SET_WORDS):
        best[LEVEL_SET + word] = 0
    for level in range(n_levels):
        goes_right = (
            not best[MISSING_LEFT] if level_bins[level] == MISSING_BIN_16 else level_bins[level] > best[THRESHOLD]
        )
        best[LEVEL_SET + (level >> 5)] += int64(goes_right) << (level & 31)
    best[THRESHOLD] = 0


@inline_function
def evaluate_histogram(
    dataset: Dataset,
    thread_state: ThreadState,
    inputs: TreeInputs,
    feature: int,
    cumulative: Pointer,
    stride: int,
    best: Pointer,
) -> None:
    """As `_evaluate_feature`, for a feature that may have levels."""
    n_levels, level_bins = dataset.level_starts[feature + 1] - dataset.level_starts[feature], thread_state.level_bins
    if n_levels:
        has_hessian, keys = inputs.has_hessian, thread_state.level_keys
        _order_levels(cumulative, stride, has_hessian, n_levels, dataset.min_samples_leaf, keys, level_bins)
        _sort_histogram_by_level(cumulative, stride, has_hessian, n_levels, level_bins, thread_state.sorted_histogram)
        cumulative, stride = thread_state.sorted_histogram, HISTOGRAM_STRIDE
    previous_gain = best[GAIN]
    _evaluate_feature(dataset, inputs, cumulative, stride, feature, best)
    if n_levels and best[GAIN] > previous_gain:
        _store_level_set(level_bins, n_levels, best)


@inline_function
def is_feature_drawn(inputs: TreeInputs, seed: int, feature: int) -> bool:
    if inputs.n_node_features == inputs.n_tree_features:
        return True
    offset = inputs.feature_ranks[feature] - scale_to_range(seed, inputs.n_tree_features)
    return offset + inputs.n_tree_features * (offset < 0) < inputs.n_node_features

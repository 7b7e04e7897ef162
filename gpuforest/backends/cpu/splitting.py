"""Finds the best split threshold from a histogram, for forests and for boosting.

A histogram bin is one int64, `target_sum << 32 | weight << COUNT_BITS | row_count`, so a row costs one addition.
After at most `CHUNK_ROWS` rows, the histogram is flushed into a *cumulative histogram* of float64 prefix sums, which
stay exact. A cumulative histogram is a 2-D array, indexed by statistic and bin: `WEIGHTS`, `COUNTS`, then the target
sums of each output from `SUMS` on. Missing values are in bin `n_bins`, after the feature's last bin.

`lanes` is `simd.arange` of the vector width. The stride between statistics must be a multiple of that width.
"""

from typing import NamedTuple

import numpy as np

from gpuforest.backends.constants import CHUNK_ROWS, COUNT_BITS, HISTOGRAM_BINS
from gpuforest.backends.cpu import simd
from gpuforest.backends.cpu.jit import Pointer, float32, inline_function
from gpuforest.backends.cpu.simd import Vector

VECTOR_WIDTH = 16
"""Histogram bins in the widest vector."""
HISTOGRAM_STRIDE = HISTOGRAM_BINS + VECTOR_WIDTH
"""The maximum number of histogram bins of a feature, including the missing-value bin and padding."""
WEIGHTS, COUNTS, SUMS = 0, 1, 2
NO_GAIN = float32(-1)
BOUND_FACTOR, BOUND_PER_SQUARED_SUM = 1.002, 1e-9
"""With these margins, an upper bound on a gain also covers its rounding errors in float32."""


@inline_function
def compute_gain(left_sum: Vector, right_sum: Vector, left_weight: Vector, right_weight: Vector) -> Vector:
    """Return one output's decrease in squared error, times the node's weight. All arguments are float32.

    This form is symmetric in left and right, and avoids the cancellation of large sums of squares.
    """
    difference = left_sum * right_weight - right_sum * left_weight
    return difference * (1 / (left_weight * right_weight)) * difference


class MonotonicConstraint(NamedTuple):
    """Restricts the splits of one node on one feature, for a single output. A child's *value* is its clipped mean."""

    sign: int
    """The sign that the right child's value minus the left child's must have; 0 if the feature is unconstrained."""
    low: float
    high: float
    """float32, in the units of the means: the node's bounds, which its ancestors' separators set."""


@inline_function
def is_constraint_active(constraint: MonotonicConstraint) -> bool:
    return (constraint.sign != 0) | (constraint.low > -np.inf) | (constraint.high < np.inf)


@inline_function
def compute_node_value(constraint: MonotonicConstraint, target_sum: float, weight: float) -> float:
    return min(max(float32(target_sum) / float32(weight), constraint.low), constraint.high)


@inline_function
def compute_separator(
    constraint: MonotonicConstraint, left_sum: float, right_sum: float, left_weight: float, right_weight: float
) -> float:
    """Return the midpoint of the children's values, which becomes a bound of both."""
    left_value = compute_node_value(constraint, left_sum, left_weight)
    return (left_value + compute_node_value(constraint, right_sum, right_weight)) * float32(0.5)


@inline_function
def divide_bounds(sign: int, low: float, high: float, separator: float) -> tuple[tuple[float, float], ...]:
    """Return the bounds of the left and of the right child."""
    left = separator if sign < 0 else low, separator if sign > 0 else high
    return left, (separator if sign > 0 else low, separator if sign < 0 else high)


@inline_function
def _evaluate_child(constraint: MonotonicConstraint, node_value: float, mean: Vector) -> tuple[Vector, Vector]:
    """Return the child's value, and the decrease in its mean squared error from `node_value` to that."""
    value = simd.where(mean > constraint.low, mean, constraint.low)
    value = simd.where(value < constraint.high, value, constraint.high)
    return value, (value - node_value) * ((mean - node_value) + (mean - value))


@inline_function
def compute_constrained_gain(
    constraint: MonotonicConstraint,
    node_value: float,
    left_sum: Vector,
    right_sum: Vector,
    left_weight: Vector,
    right_weight: Vector,
) -> Vector:
    """As `compute_gain`, with values in place of means. It is `NO_GAIN` if they are equal or in the wrong order.

    It exceeds `compute_gain` only by rounding, so upper bounds on that apply.
    """
    inverse = 1 / (left_weight * right_weight)
    left_value, left_decrease = _evaluate_child(constraint, node_value, left_sum * right_weight * inverse)
    right_value, right_decrease = _evaluate_child(constraint, node_value, right_sum * left_weight * inverse)
    gain = (left_decrease * left_weight + right_decrease * right_weight) * (left_weight + right_weight)
    step = right_value - left_value
    return simd.where(step * constraint.sign > 0 if constraint.sign else step != 0, gain, NO_GAIN)


@inline_function
def store_or_accumulate(destination: Pointer, values: Vector, accumulate: bool) -> None:
    widened = simd.astype(values, np.float64)
    simd.store(destination, widened + simd.load(destination, values) if accumulate else widened)


@inline_function
def flush_histogram(
    lanes: Vector,
    histogram: Pointer,
    n_bins: int,
    weights_and_counts: Pointer,
    sums: Pointer,
    stride: int,
    accumulate_weights_and_counts: bool,
    accumulate_sums: bool,
    has_weights_and_counts: bool = True,
) -> None:
    """Write or add the prefix sums of `histogram` to the statistics of a cumulative histogram, and clear it."""
    packed_weight_count = target_sum = simd.full(0, np.int32, lanes)
    for i in range(0, n_bins, simd.count_lanes(lanes)):
        packed = simd.load(histogram + i, lanes)
        simd.store(histogram + i, simd.full(0, np.int64, lanes))
        target_sum = simd.broadcast_last_lane(target_sum) + simd.cumsum(simd.astype(packed >> 32, np.int32))
        store_or_accumulate(sums + i, target_sum, accumulate_sums)
        if not has_weights_and_counts:
            continue
        packed_weight_count = simd.broadcast_last_lane(packed_weight_count) + simd.cumsum(simd.astype(packed, np.int32))
        weight = simd.astype(simd.astype(packed_weight_count, np.uint32) >> COUNT_BITS, np.int32)
        store_or_accumulate(weights_and_counts + WEIGHTS * stride + i, weight, accumulate_weights_and_counts)
        store_or_accumulate(
            weights_and_counts + COUNTS * stride + i, packed_weight_count & CHUNK_ROWS, accumulate_weights_and_counts
        )


@inline_function
def _load_child_sums(
    lanes: Vector, prefix_sums: Pointer, first_bin: int, n_bins: int, missing_left: int
) -> tuple[Vector, Vector]:
    """Return one statistic's left and right sums for the thresholds `first_bin`, `first_bin + 1`, and so on."""
    left = simd.load(prefix_sums + first_bin, lanes)
    if missing_left:
        left += prefix_sums[n_bins] - prefix_sums[n_bins - 1]
    return left, prefix_sums[n_bins] - left


@inline_function
def find_best_threshold(
    lanes: Vector,
    weights: Pointer,
    cumulative: Pointer,
    stride: int,
    n_outputs: int,
    n_bins: int,
    n_thresholds: int,
    min_samples_leaf: int,
    min_gain: float,
    l2_weight: float,
    constraint: MonotonicConstraint,
    min_leaf_weight: float = 0.0,
) -> tuple[float, int, int]:
    """Return the maximum gain, the last bin of the left child, and `missing_left`. Ties go to the first threshold.

    The bin is -1 if no gain exceeds `min_gain`. `weights` is the `WEIGHTS` statistic of `cumulative`, or a statistic
    that is proportional to it. `l2_weight` is added to the weight of each child.
    """
    counts = cumulative + COUNTS * stride
    best_gain, best_bin, best_missing_left = float32(min_gain), -1, 0
    is_constrained, node_value = is_constraint_active(constraint), float32(0)
    if is_constrained:
        node_value = compute_node_value(constraint, cumulative[SUMS * stride + n_bins], weights[n_bins] + 2 * l2_weight)
    for missing_left in range(1 + (counts[n_bins] > counts[n_bins - 1])):
        lane_gains, lane_bins = simd.full(NO_GAIN, np.float32, lanes), simd.full(0, np.int32, lanes)
        for i in range(0, n_thresholds, simd.count_lanes(lanes)):
            left, right = _load_child_sums(lanes, weights, i, n_bins, missing_left)
            if l2_weight:
                left, right = left + l2_weight, right + l2_weight
            left_weight, right_weight = simd.astype(left, np.float32), simd.astype(right, np.float32)
            gain = simd.full(0, np.float32, lanes)
            for output in range(n_outputs):
                left, right = _load_child_sums(lanes, cumulative + (SUMS + output) * stride, i, n_bins, missing_left)
                sums = simd.astype(left, np.float32), simd.astype(right, np.float32)
                if is_constrained:
                    gain = compute_constrained_gain(constraint, node_value, *sums, left_weight, right_weight)
                else:
                    gain += compute_gain(*sums, left_weight, right_weight)
            # No mask outlives this branch: AVX2 would pack it into bytes.
            if min_samples_leaf > 1 or missing_left or l2_weight:
                left, right = _load_child_sums(lanes, counts, i, n_bins, missing_left)
                if missing_left:
                    left = simd.where(simd.load(counts + i, lanes) > 0, left, 0)
                gain = simd.where(
                    simd.astype(simd.where(left < right, left, right), np.int32) >= min_samples_leaf, gain, NO_GAIN
                )
            if min_leaf_weight:
                left, right = _load_child_sums(lanes, weights, i, n_bins, missing_left)
                gain = simd.where(simd.where(left < right, left, right) >= min_leaf_weight, gain, NO_GAIN)
            bins = lanes + i
            is_better = (bins < n_thresholds) & (left_weight > 0) & (right_weight > 0) & (gain > lane_gains)
            lane_gains, lane_bins = simd.where(is_better, gain, lane_gains), simd.where(is_better, bins, lane_bins)
        max_gain = simd.reduce_max(lane_gains)
        if max_gain > best_gain:
            best_gain, best_missing_left = max_gain, missing_left
            best_bin = simd.reduce_min(simd.where(lane_gains == max_gain, lane_bins, HISTOGRAM_STRIDE))
    return best_gain, best_bin, best_missing_left


@inline_function
def get_left_sum(prefix_sums: Pointer, last_left_bin: int, n_bins: int, missing_left: int) -> float:
    """Return the left child's sum of one statistic of a cumulative histogram."""
    return prefix_sums[last_left_bin] + missing_left * (prefix_sums[n_bins] - prefix_sums[n_bins - 1])

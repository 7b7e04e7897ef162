"""Splits a node of any size for a regression with many outputs, with one output in each vector lane.

A row's *key* is its histogram bin, or in a node of at most `MAX_EXACT_ROWS` rows its rank. The rows of each key form
a linked list, and the search adds those lists to the left child in order. It finds the same splits as `large_nodes`
and `small_nodes`, which scan all bins once for each output.
"""

from typing import NamedTuple

import numpy as np

from gpuforest.backends.constants import (
    COARSE_HISTOGRAM_BINS,
    HISTOGRAM_BINS,
    MAX_COARSE_ROWS,
    MAX_EXACT_ROWS,
    MIN_RANGE,
    TARGET_UNIT,
)
from gpuforest.backends.cpu import simd
from gpuforest.backends.cpu.forest.large_nodes import partition_rows
from gpuforest.backends.cpu.forest.sampling import draw_feature_order, draw_threshold
from gpuforest.backends.cpu.forest.splits import (
    dequantize_gain,
    finalize_threshold,
    find_bin_range,
    gather_bins,
    make_empty_split,
    quantize_min_leaf_weight,
    quantize_weight,
)
from gpuforest.backends.cpu.forest.state import VECTOR_PADDING, Bag, ForestInputs, Split
from gpuforest.backends.cpu.intrinsics import bit_length, count_set_bits
from gpuforest.backends.cpu.jit import Pointer, float32, float64, inline_function, int64
from gpuforest.backends.cpu.splitting import NO_GAIN, compute_gain
from gpuforest.backends.protocol import ForestJob
from gpuforest.data.bin_edges import MISSING_BIN_16
from gpuforest.utils.arrays import allocate_aligned

_MIN_OUTPUTS = 16
_N_LANES, _N_TARGET_LANES = 16, 8
_MISSING_KEY = HISTOGRAM_BINS
_ERROR_PER_OUTPUT = 2.0**-22
"""Bounds the relative difference between two float32 sums of the same gains in different orders."""


class ManyOutputScratch(NamedTuple):
    """Per-row arrays are in the order of the node's rows. Per-output arrays have `stride` entries, padded with 0."""

    stride: int
    weights: Pointer
    weighted_targets: Pointer
    """(rows, stride). Both are quantized."""
    target_centers: Pointer
    node_sums: Pointer
    left_sums: Pointer
    gains: Pointer
    bins: Pointer
    first_rows: Pointer
    """By key: the head of its list, or -1."""
    next_rows: Pointer

    @classmethod
    def allocate(cls, job: ForestJob, inputs: ForestInputs) -> "ManyOutputScratch | None":
        """Return None if the job takes the other searches. Compiled code contains only those that it takes."""
        if job.has_labels or job.n_outputs < _MIN_OUTPUTS or not isinstance(job.X_binned, np.ndarray):
            return None
        stride, n_rows = -(-job.n_outputs // _N_LANES) * _N_LANES, inputs.n_rows + VECTOR_PADDING
        centers, node_sums, left_sums = allocate_aligned((3, stride), np.float64)
        return cls(
            stride,
            weights=np.empty(n_rows, np.int32),
            weighted_targets=allocate_aligned((n_rows, stride), np.int32),
            target_centers=centers,
            node_sums=node_sums,
            left_sums=left_sums,
            gains=allocate_aligned((stride,), np.float32),
            bins=np.zeros(n_rows, np.uint16),
            first_rows=np.empty(_MISSING_KEY + 1, np.int32),
            next_rows=np.empty(n_rows, np.int32),
        )


class _Totals(NamedTuple):
    """Of a node or of its left child."""

    n_rows: int
    weight: int


@inline_function
def _compute_target_centers(inputs: ForestInputs, scratch: ManyOutputScratch, rows: Pointer, n_rows: int) -> float:
    """Fill `target_centers`, and return half the maximum range of any output."""
    half_ranges = simd.full(0, np.float64, _N_TARGET_LANES)
    for block in range(0, inputs.n_outputs, _N_TARGET_LANES):
        start = min(block, inputs.n_outputs - _N_TARGET_LANES)  # The last vector overlaps the one before it.
        low, high = simd.full(np.inf, np.float64, _N_TARGET_LANES), simd.full(-np.inf, np.float64, _N_TARGET_LANES)
        for i in range(n_rows):
            targets = simd.load(inputs.targets + (rows[i] * inputs.n_outputs + start), _N_TARGET_LANES)
            low, high = simd.where(targets < low, targets, low), simd.where(targets > high, targets, high)
        simd.store(scratch.target_centers + start, (high + low) / 2)
        half_ranges = simd.where((high - low) / 2 > half_ranges, (high - low) / 2, half_ranges)
    return simd.reduce_max(half_ranges)


@inline_function
def _add_row(scratch: ManyOutputScratch, position: int, sums: Pointer) -> None:
    for start in range(0, scratch.stride, _N_LANES):
        targets = simd.load(scratch.weighted_targets + (position * scratch.stride + start), _N_LANES)
        simd.store(sums + start, simd.load(sums + start, _N_LANES) + simd.astype(targets, np.float64))


@inline_function
def _clear_sums(scratch: ManyOutputScratch, sums: Pointer) -> None:
    for start in range(0, scratch.stride, _N_LANES):
        simd.store(sums + start, simd.full(0, np.float64, _N_LANES))


@inline_function
def _quantize_node(
    inputs: ForestInputs, bag: Bag, scratch: ManyOutputScratch, rows: Pointer, n_rows: int, half_range: float
) -> tuple[float, _Totals]:
    """Fill `weights`, `weighted_targets` and `node_sums`. Return the maximum weight, and the node's totals."""
    max_weight, total_weight = 0.0, 0
    for i in range(n_rows):
        max_weight = max(max_weight, float64(bag.weights[rows[i]]))
    _clear_sums(scratch, scratch.node_sums)
    for i in range(n_rows):
        weight = scratch.weights[i] = int64(quantize_weight(bag.weights[rows[i]], max_weight))
        total_weight += weight
        for block in range(0, inputs.n_outputs, _N_TARGET_LANES):
            start = min(block, inputs.n_outputs - _N_TARGET_LANES)
            targets = simd.load(inputs.targets + (rows[i] * inputs.n_outputs + start), _N_TARGET_LANES)
            centered = targets - simd.load(scratch.target_centers + start, _N_TARGET_LANES)
            products = simd.astype(simd.rint(centered * (TARGET_UNIT / half_range) * weight), np.int32)
            simd.store(scratch.weighted_targets + (i * scratch.stride + start), products)
    for i in range(n_rows):
        _add_row(scratch, i, scratch.node_sums)
    return max_weight, _Totals(n_rows, total_weight)


@inline_function
def _link_rows(scratch: ManyOutputScratch, n_rows: int, low: int, high: int, random_threshold: int) -> int:
    """Fill `first_rows` and `next_rows`. Return the number of keys that may be the last of the left child."""
    histogram_bits = bit_length((COARSE_HISTOGRAM_BINS if n_rows <= MAX_COARSE_ROWS else HISTOGRAM_BINS) - 1)
    shift = max(0, bit_length(high - low) - histogram_bits)
    n_keys = 1 if random_threshold >= 0 else n_rows if n_rows <= MAX_EXACT_ROWS else ((high - low) >> shift) + 1
    for key in range(n_keys):
        scratch.first_rows[key] = -1
    scratch.first_rows[_MISSING_KEY], first_bins = -1, simd.load(scratch.bins, MAX_EXACT_ROWS)
    for i in range(n_rows):
        bin_index = int64(scratch.bins[i])
        if bin_index == MISSING_BIN_16:
            key = _MISSING_KEY
        elif random_threshold >= 0:
            key = int64(bin_index > random_threshold)
        elif n_rows <= MAX_EXACT_ROWS:
            key = count_set_bits(simd.pack_mask(first_bins < bin_index) & (1 << n_rows) - 1)
        else:
            key = (bin_index - low) >> shift
        scratch.next_rows[i], scratch.first_rows[key] = scratch.first_rows[key], i
    return n_keys


@inline_function
def _move_rows_left(scratch: ManyOutputScratch, key: int, left: _Totals) -> tuple[_Totals, int]:
    """Add the rows of `key` to `left_sums`. Return the new totals, and the maximum bin of those rows."""
    (n_rows, weight), position, max_bin = left, scratch.first_rows[key], 0
    while position >= 0:
        _add_row(scratch, position, scratch.left_sums)
        n_rows, weight, max_bin = n_rows + 1, weight + scratch.weights[position], max(max_bin, scratch.bins[position])
        position = scratch.next_rows[position]
    return _Totals(n_rows, weight), max_bin


@inline_function
def _compute_total_gain(scratch: ManyOutputScratch, left_weight: int, right_weight: int, min_gain: float) -> float:
    """Return the sum of the outputs' gains in the order of the outputs, or `NO_GAIN` if it is below `min_gain`."""
    weights = simd.full(left_weight, np.float32, _N_LANES), simd.full(right_weight, np.float32, _N_LANES)
    lane_gains = simd.full(0, np.float32, _N_LANES)
    for start in range(0, scratch.stride, _N_LANES):
        left = simd.load(scratch.left_sums + start, _N_LANES)
        right = simd.load(scratch.node_sums + start, _N_LANES) - left
        gains = compute_gain(simd.astype(left, np.float32), simd.astype(right, np.float32), *weights)
        simd.store(scratch.gains + start, gains)
        lane_gains += gains
    if simd.reduce_sum(lane_gains) * (1 + _ERROR_PER_OUTPUT * scratch.stride) < min_gain:
        return NO_GAIN
    gain = float32(0)
    for output in range(scratch.stride):
        gain += scratch.gains[output]
    return gain


@inline_function
def _find_best_key(
    inputs: ForestInputs,
    scratch: ManyOutputScratch,
    n_keys: int,
    missing_left: int,
    node: _Totals,
    min_leaf_weight: float,
    min_gain: float,
) -> tuple[float, int, int]:
    """Return the maximum gain, and the left child's maximum bin and weight; `min_gain` if no gain exceeds that."""
    best, left = (min_gain, 0, 0), _Totals(0, 0)
    _clear_sums(scratch, scratch.left_sums)
    if missing_left:
        left = _move_rows_left(scratch, _MISSING_KEY, left)[0]
    for key in range(n_keys):
        if scratch.first_rows[key] < 0:
            continue
        left, max_left_bin = _move_rows_left(scratch, key, left)
        right = _Totals(node.n_rows - left.n_rows, node.weight - left.weight)
        if (
            min(left.n_rows, right.n_rows) >= inputs.min_samples_leaf
            and min(left.weight, right.weight) >= min_leaf_weight
        ):
            gain = _compute_total_gain(scratch, left.weight, right.weight, best[0])
            if gain > best[0]:
                best = gain, max_left_bin, left.weight
    return best


@inline_function
def split_node(
    inputs: ForestInputs, bag: Bag, scratch: ManyOutputScratch, rows: Pointer, n_rows: int, stop: int, seed: int
) -> Split:
    """As `split_large_node`."""
    half_range = _compute_target_centers(inputs, scratch, rows, n_rows)
    if half_range < MIN_RANGE:
        return make_empty_split()
    max_weight, node = _quantize_node(inputs, bag, scratch, rows, n_rows, half_range)
    min_leaf_weight, bins = quantize_min_leaf_weight(bag, max_weight), scratch.bins
    best_gain, max_left_bin, left_weight = NO_GAIN, 0, 0
    best_feature, best_missing_left, best_has_missing, threshold = -1, 0, False, 0
    permutation, first, n_candidates = draw_feature_order(None, inputs, seed, rows, n_rows)
    n_remaining_features = 1 if n_rows == 2 else inputs.max_features
    for position in range(first, first + n_candidates):
        feature = permutation[position - n_candidates * (position >= n_candidates)]
        if stop <= bag.constant_until[feature]:
            continue
        gather_bins(inputs, bag, feature, rows, n_rows, bins)
        low, high, has_missing = find_bin_range(bins, 1, n_rows)
        if low >= high + has_missing:
            bag.constant_until[feature] = stop
            continue
        random_threshold = draw_threshold(seed, feature, low, high) if inputs.random_thresholds else -1
        n_keys = _link_rows(scratch, n_rows, low, high, random_threshold)
        for missing_left in range(1 + has_missing):
            best = _find_best_key(inputs, scratch, n_keys, missing_left, node, min_leaf_weight, best_gain)
            if best[0] > best_gain:
                (best_gain, max_left_bin, left_weight), threshold = best, random_threshold
                best_feature, best_missing_left, best_has_missing = feature, missing_left, has_missing
        n_remaining_features -= 1
        if not n_remaining_features:
            break
    if best_feature < 0:
        return make_empty_split()

    gather_bins(inputs, bag, best_feature, rows, n_rows, bins)
    min_right_bin = MISSING_BIN_16
    for i in range(n_rows):
        min_right_bin = min(min_right_bin, bins[i] if bins[i] > max_left_bin else MISSING_BIN_16)
    return Split(
        best_feature,
        finalize_threshold(max_left_bin, min_right_bin, threshold, inputs.random_thresholds),
        best_missing_left if best_has_missing else int64(2 * left_weight > node.weight),
        partition_rows(rows, n_rows, bins, max_left_bin, best_missing_left, scratch.next_rows),
        float32(left_weight) / float32(node.weight),
        dequantize_gain(best_gain, float64(node.weight), max_weight, half_range),
        0.0,
    )

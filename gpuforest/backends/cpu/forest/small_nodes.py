"""Splits a node of at most `MAX_EXACT_ROWS` rows, evaluating every row's bin as a threshold.

The node's features are gathered in *groups* of `GROUP_SIZE`. A vector holds several thresholds of each feature of a
group, and each lane sums the rows whose bin is at most its threshold. That is quadratic, but branch-free.
"""

from typing import NamedTuple

import numpy as np

from gpuforest.backends.constants import CHUNK_ROWS, COUNT_BITS, MAX_EXACT_ROWS, MIN_RANGE, TARGET_UNIT
from gpuforest.backends.cpu import simd
from gpuforest.backends.cpu.forest.sampling import draw_feature_order, draw_threshold
from gpuforest.backends.cpu.forest.sparse import SparseState, list_subtree_positions
from gpuforest.backends.cpu.forest.splits import (
    compute_target_separator,
    dequantize_gain,
    finalize_threshold,
    find_bin_range,
    make_constraint,
    make_empty_split,
    map_level,
    quantize_bounds,
    quantize_min_leaf_weight,
    quantize_weight,
)
from gpuforest.backends.cpu.forest.state import GROUP_SIZE, Bag, ForestInputs, SmallNodeScratch, Split
from gpuforest.backends.cpu.intrinsics import count_set_bits, disable_unrolling
from gpuforest.backends.cpu.jit import Pointer, float32, float64, inline_function, int64, uint16
from gpuforest.backends.cpu.simd import Vector
from gpuforest.backends.cpu.splitting import (
    NO_GAIN,
    VECTOR_WIDTH,
    MonotonicConstraint,
    compute_constrained_gain,
    compute_gain,
    compute_node_value,
    is_constraint_active,
)
from gpuforest.data.bin_edges import MISSING_BIN_16

_THRESHOLD_SHIFT, _MISSING_LEFT_SHIFT, _MEMBER_SHIFT = 6, 22, 23
"""A split's *code* packs the size of its left child and these fields. The lowest code wins a tie."""
_MAX_INT64 = 2**63 - 1


class _Node(NamedTuple):
    n_rows: int
    n_channels: int
    packed_weight_count: int
    min_leaf_weight: float
    column_indices: Pointer
    """By row: its index in the result of `_get_column`."""


@inline_function
def _sort_by_class(inputs: ForestInputs, scratch: SmallNodeScratch, rows: Pointer, n_rows: int) -> int:
    """Fill `class_order` and `channel_stops`. Return the number of channels."""
    for i in range(n_rows):
        disable_unrolling()
        scratch.labels[i] = inputs.labels[rows[i]]
    labels, n_channels = simd.load(scratch.labels, MAX_EXACT_ROWS), 0
    for i in range(n_rows):
        disable_unrolling()
        n_lower = count_set_bits(simd.pack_mask(labels < scratch.labels[i]) & (1 << n_rows) - 1)
        scratch.class_order[n_lower + count_set_bits(simd.pack_mask(labels == scratch.labels[i]) & (1 << i) - 1)] = i
    for i in range(1, n_rows):
        disable_unrolling()
        scratch.channel_stops[n_channels] = i
        n_channels += scratch.labels[scratch.class_order[i]] != scratch.labels[scratch.class_order[i - 1]]
    scratch.channel_stops[n_channels] = n_rows
    return n_channels + 1


@inline_function
def _load_rows(
    inputs: ForestInputs, bag: Bag, scratch: SmallNodeScratch, rows: Pointer, n_rows: int
) -> tuple[float, float]:
    """Fill `rows` and `target_centers`. Return the maximum weight, and half the maximum range of any output."""
    max_weight = half_range = 0.0
    for output in range(1 if inputs.has_labels else inputs.n_outputs):
        low, high = np.inf, -np.inf
        for i in range(n_rows):
            disable_unrolling()
            row = scratch.rows[i] = rows[i]
            target = 0.0 if inputs.has_labels else inputs.targets[row * inputs.n_outputs + output]
            low, high = low if low < target else target, high if high > target else target
            max_weight = max_weight if max_weight > bag.weights[row] else float64(bag.weights[row])
        scratch.target_centers[output] = (high + low) / 2
        half_range = max(half_range, (high - low) / 2)
    return max_weight, float(TARGET_UNIT) if inputs.has_labels else half_range


@inline_function
def _quantize_node(
    inputs: ForestInputs, bag: Bag, scratch: SmallNodeScratch, n_rows: int, max_weight: float, half_range: float
) -> int:
    """Fill `packed_weight_counts` and `weighted_targets`. Return the node's packed weight and count."""
    rows, packed_weight_count = scratch.rows, 0
    for i in range(n_rows):
        disable_unrolling()
        weight = quantize_weight(bag.weights[rows[i]], max_weight)
        scratch.packed_weight_counts[i] = int64(weight) << COUNT_BITS | 1
        packed_weight_count += scratch.packed_weight_counts[i]
        if inputs.has_labels:
            scratch.weighted_targets[i] = weight
        for output in range(0 if inputs.has_labels else inputs.n_outputs):
            centered = inputs.targets[rows[i] * inputs.n_outputs + output] - scratch.target_centers[output]
            scratch.weighted_targets[output * MAX_EXACT_ROWS + i] = np.rint(
                centered * (TARGET_UNIT / half_range) * weight
            )
    return packed_weight_count


@inline_function
def _get_column(sparse: SparseState | None, inputs: ForestInputs, feature: int) -> Pointer:
    if sparse is None:
        return inputs.X_binned + feature * inputs.n_rows
    return sparse.subtree_bins + feature * MAX_EXACT_ROWS


@inline_function
def _gather_group(
    sparse: SparseState | None, inputs: ForestInputs, bag: Bag, node: _Node, features: Pointer, size: int, bins: Pointer
) -> None:
    """As `gather_bins`, for `size` features. The last fills the rest of the group."""
    first, second = _get_column(sparse, inputs, features[0]), _get_column(sparse, inputs, features[min(1, size - 1)])
    third = _get_column(sparse, inputs, features[min(2, size - 1)])
    fourth = _get_column(sparse, inputs, features[size - 1])
    for i in range(node.n_rows):
        disable_unrolling()
        index, out = node.column_indices[i], bins + GROUP_SIZE * i
        out[0], out[1], out[2], out[3] = first[index], second[index], third[index], fourth[index]
    for member in range(size if inputs.level_starts[inputs.n_features] else 0):
        disable_unrolling()
        first_level = inputs.level_starts[features[member]]
        n_levels = inputs.level_starts[features[member] + 1] - first_level
        for i in range(member, GROUP_SIZE * node.n_rows if n_levels else 0, GROUP_SIZE):
            disable_unrolling()
            bins[i] = bag.level_bins[first_level + bins[i]] if bins[i] < n_levels else MISSING_BIN_16


@inline_function
def _inspect_group(bins: Pointer, n_rows: int) -> tuple[int, bool]:
    """Return a bit for each feature that varies, counting missing as a value, and whether some value is missing."""
    differs = is_missing = 0
    for i in range(0, GROUP_SIZE * n_rows, VECTOR_WIDTH):
        disable_unrolling()
        vector, is_row = simd.load(bins + i, VECTOR_WIDTH), simd.arange(VECTOR_WIDTH) < GROUP_SIZE * n_rows - i
        differs |= simd.pack_mask(is_row & (vector != _load_row_bins(bins, 0)))
        is_missing |= simd.pack_mask(is_row & (vector == MISSING_BIN_16))
    differs |= differs >> 2 * GROUP_SIZE
    return differs | differs >> GROUP_SIZE, is_missing != 0


@inline_function
def _draw_thresholds(scratch: SmallNodeScratch, n_rows: int, features: Pointer, size: int, seed: int) -> None:
    for member in range(size):
        disable_unrolling()
        low, high = find_bin_range(scratch.bins + member, GROUP_SIZE, n_rows)[:2]
        scratch.thresholds[member] = draw_threshold(seed, features[member], low, high)


@inline_function
def _load_row_bins(bins: Pointer, index: int) -> Vector:
    return simd.tile(simd.load(bins + GROUP_SIZE * index, GROUP_SIZE), VECTOR_WIDTH)


@inline_function
def _evaluate_thresholds(
    inputs: ForestInputs,
    scratch: SmallNodeScratch,
    node: _Node,
    bins: Pointer,
    thresholds: Vector,
    constraint: MonotonicConstraint,
) -> tuple[Vector, Vector]:
    """Return each lane's gain, or `NO_GAIN` if it would violate a limit or the constraint; and its left row count."""
    left_packed = left_sum = total = simd.full(0, np.int32, VECTOR_WIDTH)
    for i in range(node.n_rows):
        disable_unrolling()
        goes_left = thresholds >= _load_row_bins(bins, i)
        left_packed = simd.where(goes_left, left_packed + scratch.packed_weight_counts[i], left_packed)
        left_sum = simd.where(goes_left, left_sum + scratch.weighted_targets[i], left_sum)
        total += scratch.weighted_targets[i]
    right_packed = node.packed_weight_count - left_packed
    left_weight = simd.astype(left_packed >> COUNT_BITS, np.float32)
    right_weight = simd.astype(right_packed >> COUNT_BITS, np.float32)
    gains, start = simd.full(0, np.float32, VECTOR_WIDTH), 0
    for channel in range(node.n_channels):
        if channel or inputs.has_labels:  # The loop above has already summed the first regression output.
            left_sum = total = simd.full(0, np.int32, VECTOR_WIDTH)
            stop = int64(scratch.channel_stops[channel]) if inputs.has_labels else node.n_rows
            for position in range(start, stop):
                disable_unrolling()
                i = int64(scratch.class_order[position]) if inputs.has_labels else position
                target = scratch.weighted_targets[i if inputs.has_labels else channel * MAX_EXACT_ROWS + i]
                left_sum = simd.where(thresholds >= _load_row_bins(bins, i), left_sum + target, left_sum)
                total += target
            start = stop if inputs.has_labels else 0
        sums = simd.astype(left_sum, np.float32), simd.astype(total - left_sum, np.float32)
        if is_constraint_active(constraint):
            node_value = compute_node_value(constraint, simd.reduce_max(total), node.packed_weight_count >> COUNT_BITS)
            gains = compute_constrained_gain(constraint, node_value, *sums, left_weight, right_weight)
        else:
            gains += compute_gain(*sums, left_weight, right_weight)
    if node.min_leaf_weight:
        smaller_weight = simd.where(left_weight < right_weight, left_weight, right_weight)
        gains = simd.where(smaller_weight >= node.min_leaf_weight, gains, NO_GAIN)
    is_valid = (left_packed & CHUNK_ROWS >= inputs.min_samples_leaf) & (
        right_packed & CHUNK_ROWS >= inputs.min_samples_leaf
    )
    return simd.where(is_valid, gains, NO_GAIN), left_packed & CHUNK_ROWS


@inline_function
def _evaluate_group(
    inputs: ForestInputs,
    scratch: SmallNodeScratch,
    node: _Node,
    size: int,
    has_missing: bool,
    constraint: MonotonicConstraint,
) -> tuple[Vector, Vector]:
    """Return each lane's maximum gain, and its code. Missing bins may become -1."""
    bins, lanes = scratch.bins, simd.arange(VECTOR_WIDTH)
    members, n_thresholds = lanes & GROUP_SIZE - 1, GROUP_SIZE * (1 if inputs.random_thresholds else node.n_rows)
    all_thresholds = scratch.thresholds if inputs.random_thresholds else bins
    if size == 1 and not inputs.random_thresholds and node.n_rows > GROUP_SIZE:  # Give the feature all lanes.
        members, n_thresholds, all_thresholds = members & 0, node.n_rows, scratch.thresholds
        for i in range(node.n_rows):
            disable_unrolling()
            all_thresholds[i] = bins[GROUP_SIZE * i]
            simd.store(bins + GROUP_SIZE * i, simd.full(all_thresholds[i], np.int32, GROUP_SIZE))
    best_gains, best_codes = simd.full(NO_GAIN, np.float32, VECTOR_WIDTH), members
    for missing_left in range(1 + has_missing):
        for i in range(0, missing_left * GROUP_SIZE * node.n_rows, VECTOR_WIDTH):
            disable_unrolling()
            vector = simd.load(bins + i, VECTOR_WIDTH)
            simd.store(bins + i, simd.where(vector == MISSING_BIN_16, -1, vector))
        for i in range(0, n_thresholds, VECTOR_WIDTH):
            disable_unrolling()
            thresholds = simd.load(all_thresholds + i, VECTOR_WIDTH)
            gains, left_counts = _evaluate_thresholds(inputs, scratch, node, bins, thresholds, constraint)
            gains = simd.where((members < size) & (lanes < n_thresholds - i) & (thresholds >= 0), gains, NO_GAIN)
            codes = members << _MEMBER_SHIFT | missing_left << _MISSING_LEFT_SHIFT | thresholds << _THRESHOLD_SHIFT
            codes |= left_counts
            is_better = (gains > best_gains) | (gains == best_gains) & (codes < best_codes)
            best_gains, best_codes = simd.where(is_better, gains, best_gains), simd.where(is_better, codes, best_codes)
    return best_gains, best_codes


@inline_function
def _is_candidate(sparse: SparseState | None, bag: Bag, feature: int, stop: int) -> bool:
    if sparse is None:
        return stop > bag.constant_until[feature]
    return (stop > bag.constant_until[feature]) & (sparse.loaded_subtrees[feature] == sparse.n_subtrees[0])


@inline_function
def _find_best_split(
    sparse: SparseState | None,
    inputs: ForestInputs,
    bag: Bag,
    scratch: SmallNodeScratch,
    node: _Node,
    stop: int,
    seed: int,
    quantized_bounds: tuple[float, float],
) -> tuple[float, int, int]:
    """Return the maximum gain, its feature and its code."""
    best_gains = simd.full(NO_GAIN, np.float32, VECTOR_WIDTH)
    best_codes = simd.full(0, np.int64, VECTOR_WIDTH)
    permutation, position, n_candidates = draw_feature_order(sparse, inputs, seed, scratch.rows, node.n_rows)
    # Without constraints, all splits of two rows have the same gain.
    n_remaining_features = 1 if node.n_rows == 2 and not inputs.is_monotonic else inputs.max_features
    start, last_position = 0, position + n_candidates
    while n_remaining_features:
        features, size = scratch.features + start, 0
        max_size = 1 if inputs.is_monotonic else min(GROUP_SIZE, n_remaining_features)
        while size < max_size and position < last_position:
            feature = features[size] = permutation[position - n_candidates * (position >= n_candidates)]
            size, position = size + _is_candidate(sparse, bag, feature, stop), position + 1
        if not size:
            break
        _gather_group(sparse, inputs, bag, node, features, size, scratch.bins)
        varying, has_missing = _inspect_group(scratch.bins, node.n_rows)
        varying &= (1 << size) - 1
        n_remaining_features -= size
        if varying + 1 != 1 << size:
            for member in range(size):
                disable_unrolling()
                bag.constant_until[features[member]] = stop * (~varying >> member & 1)
            n_remaining_features += size - count_set_bits(varying)
            if not varying:
                continue
        if inputs.random_thresholds:
            _draw_thresholds(scratch, node.n_rows, features, size, seed)
        constraint = make_constraint(inputs, features[0], quantized_bounds)
        gains, codes = _evaluate_group(inputs, scratch, node, size, has_missing, constraint)
        is_better, codes = gains > best_gains, simd.astype(codes, np.int64) + (start << _MEMBER_SHIFT)
        best_gains, best_codes = simd.where(is_better, gains, best_gains), simd.where(is_better, codes, best_codes)
        start += size
    gain = simd.reduce_max(best_gains)
    code = simd.reduce_min(simd.where(best_gains == gain, best_codes, _MAX_INT64))
    return gain, int64(scratch.features[code >> _MEMBER_SHIFT]), code


@inline_function
def split_small_node(
    sparse: SparseState | None,
    inputs: ForestInputs,
    bag: Bag,
    scratch: SmallNodeScratch,
    rows: Pointer,
    n_rows: int,
    stop: int,
    seed: int,
    bounds: Pointer,
) -> Split:
    """As `split_large_node`."""
    n_channels = _sort_by_class(inputs, scratch, rows, n_rows) if inputs.has_labels else inputs.n_outputs
    max_weight, half_range = _load_rows(inputs, bag, scratch, rows, n_rows)
    if half_range < MIN_RANGE or (inputs.has_labels and n_channels == 1):
        return make_empty_split()
    packed_weight_count = _quantize_node(inputs, bag, scratch, n_rows, max_weight, half_range)
    column_indices = scratch.rows if sparse is None else list_subtree_positions(sparse, rows, n_rows)
    node = _Node(n_rows, n_channels, packed_weight_count, quantize_min_leaf_weight(bag, max_weight), column_indices)
    center = scratch.target_centers[0]
    quantized_bounds = quantize_bounds(inputs, bounds, center, half_range)
    gain, feature, code = _find_best_split(sparse, inputs, bag, scratch, node, stop, seed, quantized_bounds)
    if gain <= NO_GAIN:
        return make_empty_split()

    column, missing_left = _get_column(sparse, inputs, feature), code >> _MISSING_LEFT_SHIFT & 1
    threshold, n_left = code >> _THRESHOLD_SHIFT & MISSING_BIN_16, code & (1 << _THRESHOLD_SHIFT) - 1
    left_packed = left_sum = total = has_missing = 0
    min_right_bin = MISSING_BIN_16
    for i in range(n_rows):
        disable_unrolling()
        bin_index, n_moved_left = map_level(inputs, bag, feature, column[column_indices[i]]), left_packed & CHUNK_ROWS
        left_mask = -int64(uint16(bin_index + missing_left) <= threshold + missing_left)  # Masks avoid branches.
        rows[n_moved_left + (n_left + i - 2 * n_moved_left & ~left_mask)] = scratch.rows[i]
        left_packed += scratch.packed_weight_counts[i] & left_mask
        left_sum, total = left_sum + (scratch.weighted_targets[i] & left_mask), total + scratch.weighted_targets[i]
        min_right_bin = min(min_right_bin, bin_index | MISSING_BIN_16 & left_mask)
        has_missing |= bin_index == MISSING_BIN_16
    left_weight, weight = left_packed >> COUNT_BITS, packed_weight_count >> COUNT_BITS
    constraint = make_constraint(inputs, feature, quantized_bounds)
    return Split(
        feature,
        finalize_threshold(threshold, min_right_bin, threshold, inputs.random_thresholds),
        missing_left if has_missing else int64(2 * left_weight > weight),
        n_left,
        float32(left_weight) / float32(weight),
        dequantize_gain(gain, float64(weight), max_weight, half_range),
        compute_target_separator(constraint, (left_sum, total), (left_weight, weight), center, half_range),
    )

"""Grows trees best-first. Every thread of a group runs the same code.

For each split, a thread evaluates its own features, and then all threads synchronize at a barrier. With few rows, the
thread also builds the histograms of those features. With many, each thread first builds partial histograms of all
features on its own rows.
"""

import numpy as np

from gpuforest.backends.constants import (
    LEAF_SUM_UNIT,
    LEVEL_SET_WORDS,
    MAX_L2_WEIGHT,
    MIN_RANGE,
    MISSING_BIN_8,
    TARGET_UNIT,
    WEIGHT_UNIT,
)
from gpuforest.backends.cpu import simd
from gpuforest.backends.cpu.boosting.column_scan import ColumnScan, scan_columns
from gpuforest.backends.cpu.boosting.histograms import (
    apply_split_and_build_histograms,
    get_cumulative_stride,
    pack_increment,
    prepare_split_column,
)
from gpuforest.backends.cpu.boosting.leaf_sums import ACCUMULATORS_PER_LEAF, accumulate_by_leaf, clear_leaf_sums
from gpuforest.backends.cpu.boosting.row_lists import MAX_LISTED_FRACTION, NO_LIST, partition_row_list
from gpuforest.backends.cpu.boosting.splitting import (
    evaluate_histogram,
    get_weight_statistic,
    has_rows_to_split,
    is_feature_drawn,
)
from gpuforest.backends.cpu.boosting.state import (
    BLOCK_ROWS,
    CANDIDATE_SIZE,
    FEATURE,
    GAIN,
    HIGH,
    LEFT_COUNT,
    LEFT_FRACTION,
    LOW,
    MISSING_LEFT,
    PENALTY,
    RIGHT_COUNT,
    SEPARATOR,
    THREAD_STRIDE,
    THRESHOLD,
    WEIGHT,
    AppliedSplit,
    Dataset,
    SharedState,
    ThreadState,
    TreeBatch,
    TreeInputs,
    TreeSplits,
)
from gpuforest.backends.cpu.intrinsics import count_set_bits, prefetch
from gpuforest.backends.cpu.jit import Pointer, inline_function, int32, int64, uint64
from gpuforest.backends.cpu.random import derive_child_seed
from gpuforest.backends.cpu.splitting import COUNTS, VECTOR_WIDTH, divide_bounds
from gpuforest.backends.cpu.threads import SHORT_SPIN, wait_at_spin_barrier

_MAX_VALUES_PER_PASS = 50_000
"""Cumulative histograms of this size stay in the cache until they have been evaluated."""


@inline_function
def _wait_at_barrier(shared: SharedState) -> bool:
    return wait_at_spin_barrier(shared.arrival_count, shared.n_threads, shared.cancel_flag, SHORT_SPIN)


@inline_function
def reduce_max_abs(shared: SharedState, thread_state: ThreadState, values: Pointer) -> float:
    """Return the maximum absolute value over the training rows of all threads, and at least `MIN_RANGE`."""
    lane_maxima, max_abs = simd.full(MIN_RANGE, np.float64, VECTOR_WIDTH), MIN_RANGE
    vector_stop = thread_state.start + (thread_state.training_stop - thread_state.start) // VECTOR_WIDTH * VECTOR_WIDTH
    for row in range(thread_state.start, vector_stop, VECTOR_WIDTH):
        vector = simd.load(values + row, VECTOR_WIDTH)
        vector = simd.where(vector < 0, 0 - vector, vector)
        lane_maxima = simd.where(vector > lane_maxima, vector, lane_maxima)
    for row in range(vector_stop, thread_state.training_stop):
        max_abs = max(max_abs, abs(values[row]))
    shared.messages[thread_state.thread_index * THREAD_STRIDE] = max(max_abs, simd.reduce_max(lane_maxima))
    _wait_at_barrier(shared)
    for thread in range(shared.n_threads):
        max_abs = max(max_abs, shared.messages[thread * THREAD_STRIDE])
    _wait_at_barrier(shared)
    return max_abs


@inline_function
def _slice_features(inputs: TreeInputs, start: int, stop: int, l2_weight: float) -> TreeInputs:
    """Compiled code has no `_replace`."""
    gradient, hessian, has_hessian, features, _, ranks, n_tree_features, n_node_features, seed, _ = inputs
    return TreeInputs(
        gradient,
        hessian,
        has_hessian,
        features + start,
        stop - start,
        ranks,
        n_tree_features,
        n_node_features,
        seed,
        l2_weight,
    )


@inline_function
def _evaluate_children(
    dataset: Dataset,
    shared: SharedState,
    thread_state: ThreadState,
    inputs: TreeInputs,
    split: AppliedSplit,
    message: Pointer,
) -> None:
    """Write the best split of the smaller child, then that of the larger child, to `message`.

    The smaller child's histograms are first summed over threads. The larger child's are its parent's minus those.
    """
    leaf_stride, is_root = dataset.cumulative_starts[dataset.n_features], split.new_leaf == 0
    smaller = shared.cumulative_histograms + thread_state.cumulative_indices[split.smaller_leaf] * leaf_stride
    larger = shared.cumulative_histograms + thread_state.cumulative_indices[split.larger_leaf] * leaf_stride
    width = dataset.vector_width
    for j in range(inputs.n_features):
        feature = inputs.features[j]
        start, stop = dataset.cumulative_starts[feature], dataset.cumulative_starts[feature + 1]
        feature_stride, n_bins = get_cumulative_stride(dataset, feature), dataset.n_bins[feature]
        for i in range(start + get_weight_statistic(inputs.has_hessian) * feature_stride, stop, width):
            if shared.is_row_parallel:
                total = simd.load(shared.partial_histograms + i, width)
                for thread in range(1, shared.n_threads):
                    total += simd.load(shared.partial_histograms + thread * leaf_stride + i, width)
                simd.store(smaller + i, total)
            if not is_root:
                for line in range(0, width, 8):  # The parent's histograms have left the cache.
                    prefetch(larger + (i + line + stop - start))
                simd.store(larger + i, simd.load(larger + i, width) - simd.load(smaller + i, width))
        default_bin = int64(dataset.default_bins[feature])
        for is_larger in range(2 - is_root):
            cumulative = (larger if is_larger else smaller) + start
            if not is_feature_drawn(
                inputs, thread_state.seeds[split.larger_leaf if is_larger else split.smaller_leaf], feature
            ):
                continue
            if not has_rows_to_split(
                cumulative + COUNTS * feature_stride, n_bins, default_bin, dataset.min_samples_leaf
            ):
                continue
            best = message + is_larger * CANDIDATE_SIZE
            evaluate_histogram(dataset, thread_state, inputs, feature, cumulative, feature_stride, best)


@inline_function
def _apply_split_and_evaluate(
    scan: ColumnScan | None,
    dataset: Dataset,
    shared: SharedState,
    thread_state: ThreadState,
    inputs: TreeInputs,
    split: AppliedSplit,
    message: Pointer,
) -> None:
    """With no features, this only applies the split. That is idempotent, so each pass over features repeats it."""
    leaf_stride = dataset.cumulative_starts[dataset.n_features]
    start = inputs.n_features * thread_state.thread_index // shared.n_threads
    stop = inputs.n_features * (thread_state.thread_index + 1) // shared.n_threads
    if scan is not None:
        no_features, own_features = (
            _slice_features(inputs, 0, 0, 0.0),
            _slice_features(inputs, start, stop, inputs.l2_weight),
        )
        apply_split_and_build_histograms(dataset, shared, thread_state, no_features, split, shared.partial_histograms)
        if stop > start:
            scan_columns(scan, dataset, shared, thread_state, own_features, split, message)
        return
    is_single_pass = shared.is_row_parallel or dataset.sparse_rows.is_sparse
    n_passes = 1 if is_single_pass else 1 + (stop - start) * leaf_stride // (dataset.n_features * _MAX_VALUES_PER_PASS)
    for i in range(n_passes):
        pass_start, pass_stop = start + (stop - start) * i // n_passes, start + (stop - start) * (i + 1) // n_passes
        to_evaluate = to_build = _slice_features(inputs, pass_start, pass_stop, inputs.l2_weight)
        out = shared.cumulative_histograms + thread_state.cumulative_indices[split.smaller_leaf] * leaf_stride
        if shared.is_row_parallel:
            to_build = _slice_features(inputs, 0, inputs.n_features, inputs.l2_weight)
            out = shared.partial_histograms + thread_state.thread_index * leaf_stride
        apply_split_and_build_histograms(dataset, shared, thread_state, to_build, split, out)
        if shared.is_row_parallel and inputs.n_features and not _wait_at_barrier(shared):
            return
        _evaluate_children(dataset, shared, thread_state, to_evaluate, split, message)


@inline_function
def _reduce_candidates(messages: Pointer, n_threads: int, best: Pointer) -> None:
    """Copy the best of the threads' candidate splits to `best`, and complete its gain."""
    for thread in range(n_threads):
        candidate = messages + thread * THREAD_STRIDE
        if candidate[GAIN] > best[GAIN]:
            for field in range(CANDIDATE_SIZE):
                best[field] = candidate[field]
    if best[GAIN]:
        best[GAIN] = max(0.0, (best[GAIN] - best[PENALTY]) / best[WEIGHT])


@inline_function
def _grow_tree(
    dataset: Dataset,
    shared: SharedState,
    thread_state: ThreadState,
    scan: ColumnScan | None,
    inputs: TreeInputs,
    out: TreeSplits,
    gradient_sums: Pointer,
    hessian_sums: Pointer,
) -> tuple[float, float]:
    """Return the gradient and the hessian that map to `LEAF_SUM_UNIT` in this thread's leaf sums."""
    gradient, hessian, increments = inputs.gradient, inputs.hessian, shared.increments
    max_abs_gradient = reduce_max_abs(shared, thread_state, gradient)
    max_hessian = reduce_max_abs(shared, thread_state, hessian) if inputs.has_hessian else 1.0
    gradient_scale, hessian_scale = WEIGHT_UNIT * TARGET_UNIT / max_abs_gradient, WEIGHT_UNIT / max_hessian
    l2_weight = np.rint(min(dataset.l2_regularization * hessian_scale, MAX_L2_WEIGHT))
    l2_weight /= 1 if inputs.has_hessian else WEIGHT_UNIT
    for row in range(thread_state.start, thread_state.training_stop):
        weight = max(1, int32(np.rint(hessian[row] * hessian_scale))) if inputs.has_hessian else 0
        increments[row] = pack_increment(
            int64(int32(np.rint(gradient[row] * gradient_scale))), weight, inputs.has_hessian
        )
    for block in range(thread_state.start // BLOCK_ROWS, thread_state.stop // BLOCK_ROWS):
        hessian_sums[0] += 0 if inputs.has_hessian else count_set_bits(shared.sampled[block]) * LEAF_SUM_UNIT
    for row in range(thread_state.routed_start, thread_state.routed_stop):
        thread_state.leaf_indices[row] = 0
    _wait_at_barrier(shared)

    # The root is treated as the smaller child of a split that moves no row.
    candidates, depths = thread_state.candidates, thread_state.depths
    cumulative_indices = thread_state.cumulative_indices
    column, threshold, missing_left, larger_count = thread_state.mapped_column, MISSING_BIN_8, 0, np.inf
    leaf = smaller = larger = depths[0] = cumulative_indices[0] = n_evaluations = 0
    left_bounds = right_bounds = -np.inf, np.inf
    thread_state.row_lists.starts[0], thread_state.row_lists.n_entries[0], leaf_count = NO_LIST, 0, np.inf
    seeds, max_listed_count = thread_state.seeds, 0.0
    seeds[0] = derive_child_seed(uint64(inputs.seed), 0)
    for new_leaf in range(dataset.max_leaves):
        is_within_limits = depths[leaf] < dataset.max_depth and new_leaf + 1 < dataset.max_leaves
        can_split = is_within_limits and larger_count >= 2 * dataset.min_samples_leaf
        candidates[smaller * CANDIDATE_SIZE + GAIN] = candidates[larger * CANDIDATE_SIZE + GAIN] = 0.0
        cumulative_indices[larger] = cumulative_indices[leaf]
        cumulative_indices[smaller] = new_leaf
        messages = shared.messages + n_evaluations % 2 * shared.n_threads * THREAD_STRIDE
        message = messages + thread_state.thread_index * THREAD_STRIDE
        message[GAIN] = message[CANDIDATE_SIZE + GAIN] = 0.0
        for is_larger in range(2):
            best = message + is_larger * CANDIDATE_SIZE
            best[LOW], best[HIGH] = left_bounds if (larger if is_larger else smaller) == leaf else right_bounds
        split = AppliedSplit(column, threshold, missing_left, leaf, new_leaf, smaller, larger)
        partition_row_list(thread_state, split, leaf_count < max_listed_count)
        to_evaluate = _slice_features(inputs, 0, inputs.n_features if can_split else 0, l2_weight)
        _apply_split_and_evaluate(scan, dataset, shared, thread_state, to_evaluate, split, message)
        if can_split:
            if not _wait_at_barrier(shared):
                break
            n_evaluations += 1
            for is_larger in range(1 + (new_leaf > 0)):
                best = candidates + (larger if is_larger else smaller) * CANDIDATE_SIZE
                _reduce_candidates(messages + is_larger * CANDIDATE_SIZE, shared.n_threads, best)

        for other in range(new_leaf + 1):
            if other == 0 or candidates[other * CANDIDATE_SIZE + GAIN] > candidates[leaf * CANDIDATE_SIZE + GAIN]:
                leaf = other
        best = candidates + leaf * CANDIDATE_SIZE
        if best[GAIN] == 0 or new_leaf + 1 == dataset.max_leaves:
            break
        feature, threshold, missing_left = int(best[FEATURE]), int(best[THRESHOLD]), int(best[MISSING_LEFT])
        column = prepare_split_column(dataset, thread_state, best)
        if thread_state.thread_index == 0:
            for index in range(
                4 * LEVEL_SET_WORDS * (dataset.level_starts[feature + 1] > dataset.level_starts[feature])
            ):
                out.level_sets[4 * LEVEL_SET_WORDS * new_leaf + index] = thread_state.level_set[index]
            out.leaf[new_leaf], out.feature[new_leaf] = leaf, feature
            out.threshold[new_leaf], out.missing_left[new_leaf] = threshold, missing_left
            out.left_fraction[new_leaf] = best[LEFT_FRACTION]
            out.gain[new_leaf] = best[GAIN] / gradient_scale / gradient_scale * hessian_scale
            if not inputs.has_hessian:  # The hessian sums are the row counts, which the histograms already give.
                hessian_sums[(new_leaf + 1) * ACCUMULATORS_PER_LEAF] += int(best[RIGHT_COUNT]) * LEAF_SUM_UNIT
                hessian_sums[leaf * ACCUMULATORS_PER_LEAF] -= int(best[RIGHT_COUNT]) * LEAF_SUM_UNIT
        seeds[leaf], seeds[new_leaf + 1] = derive_child_seed(seeds[leaf], 0), derive_child_seed(seeds[leaf], 1)
        sign = -int64(dataset.monotonic_signs[feature])
        left_bounds, right_bounds = divide_bounds(sign, best[LOW], best[HIGH], best[SEPARATOR])
        depths[leaf] = depths[new_leaf + 1] = depths[leaf] + 1
        smaller, larger = (leaf, new_leaf + 1) if best[LEFT_COUNT] < best[RIGHT_COUNT] else (new_leaf + 1, leaf)
        larger_count, leaf_count = max(best[LEFT_COUNT], best[RIGHT_COUNT]), best[LEFT_COUNT] + best[RIGHT_COUNT]
        max_listed_count = max(max_listed_count, MAX_LISTED_FRACTION * leaf_count)  # The root's count sets it.

    accumulate_by_leaf(
        thread_state, thread_state.leaf_indices, shared.sampled, gradient, max_abs_gradient, gradient_sums
    )
    if inputs.has_hessian:
        accumulate_by_leaf(thread_state, thread_state.leaf_indices, shared.sampled, hessian, max_hessian, hessian_sums)
    return max_abs_gradient, max_hessian


@inline_function
def _select_inputs(dataset: Dataset, inputs: TreeInputs, tree: int) -> TreeInputs:
    gradient, hessian, has_hessian, features, n_features, ranks, n_tree_features, n_node_features, seed, _ = inputs
    first_row = tree * dataset.n_training_rows
    return TreeInputs(
        gradient + first_row,
        hessian + first_row,
        has_hessian,
        features + tree * n_features,
        n_features,
        ranks + tree * dataset.n_features,
        n_tree_features,
        n_node_features,
        seed,
        0.0,
    )


@inline_function
def _select_splits(dataset: Dataset, splits: TreeSplits, tree: int) -> TreeSplits:
    first = tree * (dataset.max_leaves - 1)
    return TreeSplits(
        splits.leaf + first,
        splits.feature + first,
        splits.threshold + first,
        splits.missing_left + first,
        splits.left_fraction + first,
        splits.gain + first,
        splits.level_sets + first * 4 * LEVEL_SET_WORDS,
    )


@inline_function
def grow_tree_of_batch(
    dataset: Dataset,
    shared: SharedState,
    thread_state: ThreadState,
    scan: ColumnScan | None,
    batch: TreeBatch,
    inputs: TreeInputs,
    out: TreeSplits,
    tree: int,
) -> None:
    """The arrays of `inputs` and `out` have a leading axis of trees."""
    for block in range(thread_state.start // BLOCK_ROWS, thread_state.stop // BLOCK_ROWS):
        shared.sampled[block] = batch.sampled[tree * dataset.n_padded_rows // BLOCK_ROWS + block]
    gradient_sums = clear_leaf_sums(batch, dataset.max_leaves, thread_state.thread_index, tree)
    hessian_sums = gradient_sums + dataset.max_leaves * ACCUMULATORS_PER_LEAF
    tree_inputs, splits = _select_inputs(dataset, inputs, tree), _select_splits(dataset, out, tree)
    batch.max_abs[2 * tree], batch.max_abs[2 * tree + 1] = _grow_tree(
        dataset, shared, thread_state, scan, tree_inputs, splits, gradient_sums, hessian_sums
    )
    for row in range(thread_state.start, thread_state.stop):
        batch.leaf_indices[tree * dataset.n_padded_rows + row] = thread_state.leaf_indices[row]
    _wait_at_barrier(shared)

"""Evaluates splits without keeping histograms, for a sparse table whose histograms would be larger than itself.

Of the two children of a numeric split, one holds only rows that have an entry: those at one end of the column, if
that is sorted by bin. So one pass over the entries bounds each feature's gain, for both new leaves at once. Only a
feature whose bound reaches the best gain so far needs a histogram.

Most splits take a few rows from one large leaf. The bounds of the features that those rows lack then barely change.
"""

from typing import NamedTuple

import numpy as np

from gpuforest.backends.constants import MISSING_BIN_8, WEIGHT_UNIT
from gpuforest.backends.cpu import simd
from gpuforest.backends.cpu.boosting.histograms import unpack_increment
from gpuforest.backends.cpu.boosting.splitting import evaluate_histogram, is_feature_drawn
from gpuforest.backends.cpu.boosting.state import (
    CANDIDATE_SIZE,
    GAIN,
    AppliedSplit,
    Dataset,
    SharedState,
    ThreadState,
    TreeInputs,
)
from gpuforest.backends.cpu.intrinsics import prefetch
from gpuforest.backends.cpu.jit import Pointer, inline_function, int64
from gpuforest.backends.cpu.simd import Vector
from gpuforest.backends.cpu.splitting import (
    BOUND_FACTOR,
    BOUND_PER_SQUARED_SUM,
    COUNTS,
    HISTOGRAM_STRIDE,
    SUMS,
    WEIGHTS,
)
from gpuforest.data.sparse_bins import SparseLines

_N_STATISTICS = SUMS + 1
_PREFETCH_DISTANCE = 48


class ColumnScan(NamedTuple):
    """One thread's state. Pairs of values are for the smaller and the larger leaf."""

    upper_starts: Pointer
    """By feature: its first entry above the default bin; -1 if it has levels or missing values, and so no bound."""
    row_terms: Pointer
    """By row: a pair of gradients less their leaf's mean, then a pair of weights. All are 0 outside the leaf."""
    totals: Pointer
    """A pair for each statistic of a cumulative histogram."""
    penalty_terms: Pointer
    """A pair, like the gradients of a row with gradient 0 whose weight is the L2 penalty."""
    bounds: Pointer
    cumulative_histogram: Pointer
    cached_leaf: Pointer
    """The index and the mean of the last larger leaf."""
    cached_roots: Pointer
    """By feature, for that leaf: a bound on `abs(gradients) / sqrt(weights)` in `_bound_gains`; inf if unknown."""

    @classmethod
    def allocate(cls, upper_starts: np.ndarray, n_rows: int) -> "ColumnScan":
        histogram = np.zeros((_N_STATISTICS, HISTOGRAM_STRIDE))
        return cls(
            upper_starts,
            np.zeros((n_rows, 4)),
            np.zeros((_N_STATISTICS, 2)),
            np.zeros(2),
            np.zeros(2),
            histogram,
            np.zeros(2),
            np.zeros(len(upper_starts)),
        )


def sort_columns_by_bin(columns: SparseLines) -> SparseLines:
    """The bins are bytes. The rows of the result are padded for prefetching."""
    features = np.repeat(np.arange(len(columns.starts) - 1), np.diff(columns.starts))
    keys = np.sort((features << 8 | columns.bins) << 32 | columns.indices)
    return SparseLines(
        columns.starts, np.pad(keys.astype(np.int32), (0, _PREFETCH_DISTANCE)), (keys >> 32).astype(np.uint8)
    )


def find_upper_starts(columns: SparseLines, default_bins: np.ndarray, is_categorical: np.ndarray) -> np.ndarray:
    sizes = np.diff(columns.starts)
    features = np.repeat(np.arange(len(sizes)), sizes)
    starts = columns.starts[:-1] + np.bincount(features[columns.bins < default_bins[features]], minlength=len(sizes))
    starts[is_categorical] = starts[features[columns.bins == MISSING_BIN_8]] = -1
    return starts


@inline_function
def _fill_row_terms(
    scan: ColumnScan, shared: SharedState, leaf_indices: Pointer, n_rows: int, inputs: TreeInputs, split: AppliedSplit
) -> None:
    for side in range(2):
        leaf, terms = split.larger_leaf if side else split.smaller_leaf, scan.row_terms + side
        gradient_sum = weight_sum = row_count = 0
        for row in range(n_rows):
            is_member = int64(leaf_indices[row] == leaf) & shared.sampled[row >> 6] >> (row & 63)
            gradient, weight = unpack_increment(shared.increments[row], inputs.has_hessian)
            terms[4 * row], terms[4 * row + 2] = is_member * gradient, is_member * weight
            gradient_sum += is_member * gradient
            weight_sum += is_member * weight
            row_count += is_member
        totals, mean = scan.totals + side, gradient_sum / (weight_sum + 2 * inputs.l2_weight)
        totals[2 * WEIGHTS], totals[2 * COUNTS], totals[2 * SUMS] = weight_sum, row_count, gradient_sum
        scan.penalty_terms[side] = -mean * inputs.l2_weight
        for row in range(n_rows):
            terms[4 * row] -= mean * terms[4 * row + 2]


@inline_function
def _bound_gains(
    scan: ColumnScan, l2_weight: float, min_rows: int, rows: Pointer, start: int, stop: int, step: int, bounds: Vector
) -> Vector:
    """Raise `bounds` to the gain, over the squared weight of the leaf, of separating each prefix of the entries.

    Every weight is at least 1, so a prefix of less weight than `min_rows` is too small for a child.
    """
    gradients, weights = simd.load(scan.penalty_terms, 2), simd.full(l2_weight, np.float64, 2)
    leaf_weights = simd.load(scan.totals + 2 * WEIGHTS, 2) + 2 * l2_weight
    for entry in range(start, stop, step):
        prefetch(scan.row_terms + 4 * rows[entry + _PREFETCH_DISTANCE])
        gradients += simd.load(scan.row_terms + 4 * rows[entry], 2)
        weights += simd.load(scan.row_terms + (4 * rows[entry] + 2), 2)
        gains = gradients * gradients / (weights * (leaf_weights - weights))
        gains = simd.where(weights > l2_weight + (min_rows - 0.5), gains, -np.inf)
        bounds = simd.where(gains > bounds, gains, bounds)
    return bounds


@inline_function
def _update_cache(
    scan: ColumnScan, dataset: Dataset, leaf_indices: Pointer, l2_weight: float, split: AppliedSplit
) -> float:
    """Forget the bounds that do not carry over to the larger leaf. Return by how much its mean has changed."""
    if split.new_leaf == 0 or scan.cached_leaf[0] != split.leaf:
        for feature in range(dataset.n_features):
            scan.cached_roots[feature] = np.inf
    else:
        for row in range(dataset.n_training_rows):
            if leaf_indices[row] == split.smaller_leaf:
                for entry in range(dataset.sparse_rows.row_starts[row], dataset.sparse_rows.row_starts[row + 1]):
                    scan.cached_roots[dataset.sparse_rows.entries[entry] // dataset.histogram_stride] = np.inf
    previous_mean, mean = (
        scan.cached_leaf[1],
        scan.totals[2 * SUMS + 1] / (scan.totals[2 * WEIGHTS + 1] + 2 * l2_weight),
    )
    scan.cached_leaf[0], scan.cached_leaf[1] = split.larger_leaf, mean
    return 0.0 if split.new_leaf == 0 else abs(mean - previous_mean)


@inline_function
def _build_histogram(
    scan: ColumnScan, dataset: Dataset, shared: SharedState, has_hessian: int, feature: int, side: int
) -> None:
    columns, n_bins, histogram = dataset.sparse_columns, int64(dataset.n_bins[feature]), scan.cumulative_histogram
    for statistic in range(_N_STATISTICS):
        for bin_index in range(n_bins + 1):
            histogram[statistic * HISTOGRAM_STRIDE + bin_index] = 0.0
        histogram[statistic * HISTOGRAM_STRIDE + dataset.default_bins[feature]] = scan.totals[2 * statistic + side]
    for entry in range(columns.starts[feature], columns.starts[feature + 1]):
        if scan.row_terms[4 * columns.indices[entry] + 2 + side]:
            gradient, weight = unpack_increment(shared.increments[columns.indices[entry]], has_hessian)
            for statistic, amount in ((WEIGHTS, weight), (COUNTS, int64(1)), (SUMS, gradient)):
                histogram[statistic * HISTOGRAM_STRIDE + min(columns.bins[entry], n_bins)] += amount
                histogram[statistic * HISTOGRAM_STRIDE + dataset.default_bins[feature]] -= amount
    for statistic in range(_N_STATISTICS):
        total = 0.0
        for index in range(statistic * HISTOGRAM_STRIDE, statistic * HISTOGRAM_STRIDE + n_bins + 1):
            histogram[index] = total = total + histogram[index]


@inline_function
def scan_columns(
    scan: ColumnScan,
    dataset: Dataset,
    shared: SharedState,
    thread_state: ThreadState,
    inputs: TreeInputs,
    split: AppliedSplit,
    message: Pointer,
) -> None:
    """Write the best split of the smaller child, then that of the larger child, to `message`."""
    columns, is_root, min_rows = dataset.sparse_columns, split.new_leaf == 0, dataset.min_samples_leaf
    _fill_row_terms(scan, shared, thread_state.leaf_indices, dataset.n_training_rows, inputs, split)
    leaf_weights, leaf_sums = (
        simd.load(scan.totals + 2 * WEIGHTS, 2) + 2 * inputs.l2_weight,
        simd.load(scan.totals + 2 * SUMS, 2),
    )
    scales, margins = leaf_weights * leaf_weights * BOUND_FACTOR, leaf_sums * leaf_sums * BOUND_PER_SQUARED_SUM
    drift = _update_cache(scan, dataset, thread_state.leaf_indices, inputs.l2_weight, split)
    larger_weight = scan.totals[2 * WEIGHTS + 1] + 2 * inputs.l2_weight
    larger_scale, larger_margin = (
        BOUND_FACTOR * larger_weight**2,
        BOUND_PER_SQUARED_SUM * scan.totals[2 * SUMS + 1] ** 2,
    )
    for j in range(inputs.n_features):
        feature = inputs.features[j]
        start, middle, stop = columns.starts[feature], scan.upper_starts[feature], columns.starts[feature + 1]
        bounds = simd.full(np.inf if middle < 0 else -np.inf, np.float64, 2)
        if middle >= 0:
            max_weight = (stop - start) * (WEIGHT_UNIT if inputs.has_hessian else 1) + inputs.l2_weight
            root = scan.cached_roots[feature] = scan.cached_roots[feature] + drift * np.sqrt(max_weight)
            threshold = max(0.0, message[CANDIDATE_SIZE + GAIN] - larger_margin) * (larger_weight - max_weight)
            if (root * root * larger_scale < threshold) | (stop - start < min_rows):
                continue
            bounds = _bound_gains(scan, inputs.l2_weight, min_rows, columns.indices, start, middle, 1, bounds)
            bounds = _bound_gains(scan, inputs.l2_weight, min_rows, columns.indices, stop - 1, middle - 1, -1, bounds)
        simd.store(scan.bounds, bounds)
        scan.cached_roots[feature] = np.sqrt(max(0.0, scan.bounds[1]) * larger_weight)
        simd.store(scan.bounds, bounds * scales + margins)
        for side in range(2 - is_root):
            best, is_splittable = (
                message + side * CANDIDATE_SIZE,
                scan.totals[2 * COUNTS + side] >= 2 * min_rows,
            )
            seed = thread_state.seeds[split.larger_leaf if side else split.smaller_leaf]
            if scan.bounds[side] > best[GAIN] and is_splittable and is_feature_drawn(inputs, seed, feature):
                _build_histogram(scan, dataset, shared, inputs.has_hessian, feature, side)
                histogram, stride = scan.cumulative_histogram, HISTOGRAM_STRIDE
                evaluate_histogram(dataset, thread_state, inputs, feature, histogram, stride, best)

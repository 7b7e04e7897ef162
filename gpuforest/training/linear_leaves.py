"""Fits a ridge regression in each leaf of a forest.

A leaf is too narrow to estimate its own slopes through noise. So regressions are fitted from the root down, each
to the residuals of the one above it, which shrinks a leaf's slopes towards those of its ancestors instead of to 0.

A split groups rows of similar target, which flattens the slopes in its leaves. So the trees are grown on the
residuals of one linear fit to all rows.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gpuforest.backends.protocol import Backend
from gpuforest.data.bin_edges import MISSING_BIN_16
from gpuforest.data.bootstrap import Bags, cap_weights
from gpuforest.data.sparse_bins import take_features
from gpuforest.inference.batch import Batch
from gpuforest.models.linear_leaves import LinearLeaves, round_down_to_power_of_two, standardize_features
from gpuforest.trees.breadth_first import iterate_depths
from gpuforest.trees.layout import LeafRows, Trees
from gpuforest.utils.arrays import Array, get_namespace, round_significand, to_host

MAX_NUMERIC_COLUMNS = 512
_PENALTY = 2.0
"""The ridge penalty in units of rows, for standardized features, when no variance has been explained yet."""
_AGREED_BITS = 10
"""Sums that shape the trees are rounded to this many bits, since devices differ in their last bits."""
_NODE_SIZE_RATIO = 6
"""The ratio between the sizes of the nodes in which successive regressions are fitted."""


def compute_min_leaf_rows(n_numeric_columns: int) -> int:
    """Return the smallest leaf that has enough rows for a regression."""
    if n_numeric_columns > MAX_NUMERIC_COLUMNS:
        raise ValueError(
            f"leaf_model='linear' allows at most {MAX_NUMERIC_COLUMNS} numeric columns; X has {n_numeric_columns:,}."
        )
    return 5 + n_numeric_columns


def _solve_ridge(inputs: Array, targets: Array, weights: Array, penalty: Array) -> Array:
    """Solve a batch of regressions on (problems, rows, ...). Return (problems, 1 + features, outputs)."""
    xp, fractions = get_namespace(inputs), (weights / weights.sum(axis=1, keepdims=True))[:, None, :]
    input_means, target_means = fractions @ inputs, fractions @ targets
    centered = inputs - input_means
    weighted = (centered * weights[:, :, None]).transpose(0, 2, 1)
    gram = weighted @ centered + penalty * xp.eye(inputs.shape[2])
    slopes = xp.linalg.solve(gram, weighted @ (targets - target_means))
    return xp.concatenate([target_means - input_means @ slopes, slopes], axis=1)


def _solve_ridge_by_segment(inputs: Array, targets: Array, weights: Array, stops: np.ndarray, penalty: Array) -> Array:
    """Solve one regression for each segment of rows. Segments of similar length are padded and solved together."""
    xp, sizes = get_namespace(inputs), np.diff(stops, prepend=0)
    coefficients = xp.empty((len(stops), 1 + inputs.shape[1], targets.shape[1]))
    size_classes = np.ceil(np.log2(sizes))
    for size_class in np.unique(size_classes):
        segments = np.flatnonzero(size_classes == size_class)
        offsets = np.arange(sizes[segments].max())
        rows = xp.asarray(np.maximum(stops[segments, None] - 1 - offsets, 0))
        padded_weights = weights[rows] * xp.asarray(offsets < sizes[segments, None])
        coefficients[xp.asarray(segments)] = _solve_ridge(inputs[rows], targets[rows], padded_weights, penalty)
    return coefficients


def _compute_root_penalty(n_rows: int, n_features: int) -> float:
    return 1e-6 + n_features * (n_features / n_rows) ** 2


def _fit_tree_coefficients(
    inputs: Array, targets: Array, weights: Array, stops: np.ndarray, split_sizes: np.ndarray
) -> np.ndarray:
    """The arrays hold the tree's bag, leaf by leaf. Return (leaves, outputs * (1 + features))."""
    xp, (n_rows, n_features) = get_namespace(inputs), inputs.shape
    variance, leaf_sizes = targets.var(axis=0), np.diff(stops, prepend=0)
    coefficients, residuals = xp.zeros((len(stops), 1 + n_features, targets.shape[1])), targets
    size_limits, penalty = [0], _compute_root_penalty(n_rows, n_features)
    while size_limits[0] < n_rows:
        size_limits.insert(0, max(size_limits[0], n_rows // len(stops)) * _NODE_SIZE_RATIO)
    for size_limit in size_limits:
        ends_segment = split_sizes > size_limit
        ends_segment[-1] = True
        leaf_segments: np.ndarray = np.cumsum(ends_segment) - ends_segment
        update = _solve_ridge_by_segment(inputs, residuals, weights, stops[ends_segment], penalty)
        coefficients += update[xp.asarray(leaf_segments)]
        row_updates = update[xp.asarray(np.repeat(leaf_segments, leaf_sizes))]
        residuals = residuals - row_updates[:, 0] - xp.einsum("rf,rfo->ro", inputs, row_updates[:, 1:])
        penalty = 1e-6 + _PENALTY * (residuals.var(axis=0) / xp.where(variance > 0, variance, 1.0)).mean()
    return to_host(coefficients).transpose(0, 2, 1).reshape(len(stops), -1)


def _count_split_rows(trees: Trees, leaf_rows: LeafRows) -> np.ndarray:
    """Return the number of rows that each split partitions."""
    bounds = np.append(0, leaf_rows.stops + np.repeat(leaf_rows.offsets[:-1], np.diff(trees.offsets)))
    sizes = np.zeros(len(leaf_rows.stops), np.int64)
    for _, child, first, last in iterate_depths(trees):
        sizes[child[first < last] // 2] = (bounds[last + 1] - bounds[first])[first < last]
    return sizes


class DesignMatrix(NamedTuple):
    """The numeric training columns. The first three fields are as in `LinearLeaves`."""

    features: np.ndarray
    centers: np.ndarray
    scales: np.ndarray
    inputs: Array
    """(rows, features), standardized."""

    @classmethod
    def from_batch(cls, batch: Batch) -> "DesignMatrix":
        xp, edges, features = batch.backend.xp, batch.edges, np.flatnonzero(~batch.edges.categorical)
        low, high = (np.where(np.isfinite(bound), bound, 0)[features] for bound in (edges.low, edges.high))
        n_present = xp.maximum((take_features(batch.X_binned, features) != MISSING_BIN_16).sum(axis=1), 1)
        # In these units every value is below 2, so that no sum or square leaves the range of float64.
        units = round_down_to_power_of_two(np.maximum(np.abs(low), np.abs(high)))
        offsets = to_host(standardize_features(batch, features, low, units).sum(axis=0) / n_present)
        centers = low / units + round_significand(offsets, _AGREED_BITS, high / units - low / units)
        centers = np.clip(centers, low / units, high / units) * units
        std = to_host(xp.sqrt((standardize_features(batch, features, centers, units) ** 2).sum(axis=0) / n_present))
        scales = np.minimum(round_significand(std, _AGREED_BITS), 2 - 2.0**-_AGREED_BITS) * units
        scales = np.where(scales > 0, scales, 1.0)
        return cls(
            features, centers, scales, xp.ascontiguousarray(standardize_features(batch, features, centers, scales))
        )

    def detrend_targets(self, targets: Array, weights: Array) -> tuple[Array, np.ndarray]:
        """Return the targets minus their linear trend, and the trend's slopes, (features, outputs)."""
        xp, penalty = get_namespace(self.inputs), _compute_root_penalty(*self.inputs.shape)
        coefficients = _solve_ridge(self.inputs[None], targets[None], cap_weights(weights)[None], penalty)
        target_range = to_host(targets.max(axis=0) - targets.min(axis=0))
        slopes = round_significand(to_host(coefficients)[0, 1:], _AGREED_BITS, target_range) * (target_range > 0)
        for feature, slope in enumerate(slopes):  # The summation order of a matrix product depends on the device.
            targets = targets - self.inputs[:, feature, None] * xp.asarray(slope)
        return targets, slopes


def fit_linear_leaves(
    backend: Backend, design: DesignMatrix, targets: np.ndarray, bags: Bags, trees: Trees, leaf_rows: LeafRows
) -> LinearLeaves:
    device_targets = backend.asarray(targets)
    split_sizes = np.split(_count_split_rows(trees, leaf_rows), trees.offsets[1:-1])

    def fit_tree(tree: int) -> tuple[np.ndarray, np.ndarray]:
        rows, stops = leaf_rows.get_tree_rows(tree, trees)
        device_rows, weights = backend.asarray(rows), bags.get_tree_weights(tree, rows)
        starts = np.append(0, stops[:-1])
        sums = np.add.reduceat(weights[:, None] * targets[rows], starts)
        means = sums / np.add.reduceat(weights, starts)[:, None]
        return means, _fit_tree_coefficients(
            design.inputs[device_rows], device_targets[device_rows], backend.asarray(weights), stops, split_sizes[tree]
        )

    means, coefficients = map(np.concatenate, zip(*backend.map(fit_tree, range(len(trees))), strict=True))
    return LinearLeaves(
        replace(trees, values=means),
        replace(trees, values=coefficients),
        design.features,
        design.centers,
        design.scales,
    )

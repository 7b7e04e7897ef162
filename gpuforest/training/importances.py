"""Scores the splits of a forest on out-of-bag rows.

The gain of a split on its training rows, `left * right / total * difference**2`, is positive even for noise, and
larger for a feature with more thresholds. With the square replaced by the product of the in-bag and the out-of-bag
difference between the two sides, its expectation is 0 for noise (Li and others, 2019; Zhou and Hooker, 2021).
"""

import numpy as np

from gpuforest.data.bootstrap import Bags, cap_weights
from gpuforest.inference.batch import Batch
from gpuforest.training.forest import compute_target_scales
from gpuforest.trees.layout import NodeFields, Trees
from gpuforest.uncertainty.outliers import find_inlier_range
from gpuforest.utils.arrays import Array, get_namespace, to_host

_MIN_TREES, _MAX_TREES = 8, 32
_MAX_CHUNK_ROWS = 1 << 18
"""Of trees times rows."""
_MIN_NODE_ROWS, _MIN_NODE_FRACTION = 16, 1 / 256
"""Smaller nodes would add more noise than signal."""
_TRAINING_GAIN_PENALTY = 0.05
"""Subtracting this fraction of the training gain keeps the score of noise below 0, despite its sampling error."""
_MAX_OUTPUTS = 4
"""More are projected onto this many random directions, which preserves the expected products."""


def compute_oob_gains(batch: Batch, targets: Array, bags: Bags, trees: Trees, training_gains: np.ndarray) -> np.ndarray:
    """Return each feature's gain per tree. Without out-of-bag rows, the mean of `training_gains` over trees."""
    n_trees = min(len(trees), int(np.clip(len(trees) // 8, _MIN_TREES, _MAX_TREES)))
    if bags.counts[:n_trees].all():
        return training_gains.mean(axis=0)
    weights = cap_weights(bags.weights)
    columns = [weights, *(weights * column for column in _project_targets(targets, trees.n_outputs).T)]
    gains, chunk_size = np.zeros(batch.n_features), max(1, _MAX_CHUNK_ROWS // batch.n_rows)

    def score_chunk(start: int) -> np.ndarray:
        stop = min(start + chunk_size, n_trees)
        return _score_splits(batch, columns, bags.select(start, stop), trees.select(start, stop))

    gains = sum(batch.backend.map(score_chunk, range(0, n_trees, chunk_size)), gains)
    return np.maximum(gains, 0) / n_trees


def _project_targets(targets: Array, n_outputs: int) -> Array:
    """Return at most `_MAX_OUTPUTS` columns, in the units of the grower's gain. `targets` is as in `ForestJob`."""
    xp, directions = get_namespace(targets), np.eye(n_outputs)
    if n_outputs > _MAX_OUTPUTS:
        directions = np.random.default_rng(0).normal(size=(n_outputs, _MAX_OUTPUTS))
        directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    if targets.ndim == 1:
        return xp.asarray(directions)[targets]
    scales, inliers = compute_target_scales(targets), xp.clip(targets, *xp.asarray(find_inlier_range(targets)))
    return (inliers - inliers[0]) @ xp.asarray(directions if scales is None else directions / scales[:, None])


def _list_splits(trees: Trees, min_fraction: float) -> np.ndarray:
    """Return the feature, first leaf, first right leaf and end of each split of `min_fraction` of the weight."""
    roots, first, stop = 2 * trees.offsets[:-1], trees.offsets[:-1], trees.offsets[1:]
    state, splits = np.array([roots, roots, first, stop]), []
    fractions = np.ones(len(trees))
    while (is_scored := (state[3] - state[2] > 1) & (fractions >= min_fraction)).any():
        (roots, node_indices, first, stop), fractions = state[:, is_scored], fractions[is_scored]
        nodes = NodeFields.unpack(trees.nodes[node_indices])
        children = roots + nodes.child
        middle, left = children // 2 + 1, fractions * trees.left_fractions[children // 2]
        splits.append([nodes.feature, first, middle, stop])
        state = np.hstack([[roots, children, first, middle], [roots, children + 1, middle, stop]])
        fractions = np.concatenate([left, fractions - left])
    return np.hstack([np.empty((4, 0), np.int64), *splits])


def _score_splits(batch: Batch, columns: list[Array], bags: Bags, trees: Trees) -> np.ndarray:
    """`columns` holds the weights, and then each weighted output."""
    xp = batch.backend.xp
    features, *bounds = _list_splits(trees, np.clip(_MIN_NODE_ROWS / batch.n_rows, _MIN_NODE_FRACTION, 1 / 8))
    # Leaves are numbered from left to right, so the sum over a subtree is a difference of cumulative sums.
    keys = batch.backend.predict_leaf_indices(trees, batch.X_binned) + xp.asarray(trees.offsets[:-1, None] + 1)
    keys += xp.asarray((bags.counts == 0) * (trees.n_leaves + 1)).take(bags.blocks, axis=1)
    device_bounds = xp.asarray(np.array(bounds))

    def sum_sides(column: Array) -> Array:
        """Return (in bag or out of bag, left or right, splits)."""
        sums = xp.bincount(keys.ravel(), xp.broadcast_to(column, keys.shape).ravel(), 2 * trees.n_leaves + 2)
        return xp.diff(sums.cumsum().reshape(2, -1)[:, device_bounds], axis=1)

    side_weights = sum_sides(columns[0])
    is_scored = (side_weights > 1e-6).all(axis=(0, 1))
    side_weights = xp.where(is_scored, side_weights, 1.0)
    differences = (xp.diff(sum_sides(column) / side_weights, axis=1)[:, 0] for column in columns[1:])
    left, right = side_weights.sum(axis=0)
    products = sum(in_bag * (out_of_bag - _TRAINING_GAIN_PENALTY * in_bag) for in_bag, out_of_bag in differences)
    gains = is_scored * left * right / (left + right) * products
    return np.bincount(features, to_host(gains), batch.n_features)

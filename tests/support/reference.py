"""Naive growers that define, bit for bit, the trees that the backends must grow."""

import numpy as np
from scipy import sparse

from gpuforest.backends.constants import (
    COARSE_HISTOGRAM_BINS,
    HISTOGRAM_BINS,
    LEAF_SUM_UNIT,
    LEVEL_PRIOR_ROWS,
    MAX_COARSE_ROWS,
    MAX_EXACT_ROWS,
    MAX_L2_WEIGHT,
    MIN_RANGE,
    MISSING_BIN_8,
    SUM_LANES,
    TARGET_UNIT,
    WEIGHT_UNIT,
)
from gpuforest.backends.protocol import GrownForest
from gpuforest.data.bin_edges import MISSING_BIN_16
from gpuforest.trees.layout import LeafRows, NodeFields, Trees
from gpuforest.utils import hashing

f32 = np.float32


def draw_uint64(seed, index):
    return int(hashing.draw_uint64(np.array([seed], np.uint64), np.array([index], np.uint64))[0])


def scale_to_range(bits32, stop):
    return bits32 * stop >> 32


def compute_gain(weighted_targets, weights, goes_left, l2_weight=0):
    """Return the decrease in squared error times the node's weight. `weighted_targets` is (rows, outputs)."""
    left_weight, right_weight = f32(weights[goes_left].sum() + l2_weight), f32(weights[~goes_left].sum() + l2_weight)
    reciprocal, gain = f32(1) / (left_weight * right_weight), f32(0)
    for column in weighted_targets.T:
        difference = f32(column[goes_left].sum()) * right_weight - f32(column[~goes_left].sum()) * left_weight
        gain += difference * reciprocal * difference
    return gain


def compute_constrained_gain(weighted_targets, weights, goes_left, l2_weight, sign, bounds):
    """Return `compute_gain` with the means clipped to `bounds`, or -1 if that is invalid; and the separator."""
    if sign == 0 and np.isinf(bounds).all():
        return compute_gain(weighted_targets, weights, goes_left, l2_weight), 0
    sums = f32([weighted_targets[goes_left].sum(), weighted_targets[~goes_left].sum()])
    child_weights = f32([weights[goes_left].sum() + l2_weight, weights[~goes_left].sum() + l2_weight])
    means = sums * child_weights[::-1] * (f32(1) / child_weights.prod())
    values = means.clip(*bounds)
    node_value = (f32(weighted_targets.sum()) / f32(weights.sum() + 2 * l2_weight)).clip(*bounds)
    decreases = (values - node_value) * ((means - node_value) + (means - values)) * child_weights
    is_valid = values[0] != values[1] and sign * (values[1] - values[0]) >= 0
    return decreases.sum() * child_weights.sum() if is_valid else -1, (sums / child_weights).clip(*bounds).mean()


def divide_bounds(bounds, sign, separator):
    """Return the bounds of the left and of the right child."""
    return [(bounds[0], separator), (separator, bounds[1])][::sign] if sign else [bounds, bounds]


def iterate_candidates(bins, is_missing, thresholds, min_samples_leaf):
    """Yield `(threshold, missing_left, goes_left)` in tie-breaking order: the first maximum gain is chosen."""
    for missing_left in (False, True)[: 1 + is_missing.any()]:
        for threshold in thresholds:
            goes_left = np.where(is_missing, missing_left, bins <= threshold)
            if min_samples_leaf <= goes_left.sum() <= len(bins) - min_samples_leaf:
                yield threshold, missing_left, goes_left


def finalize_split(bins, is_missing, goes_left, missing_left, weights, max_threshold):
    """Return the `threshold`, `missing_left` and `left_fraction` that the tree stores."""
    left_bins, right_bins = bins[goes_left & ~is_missing], bins[~goes_left & ~is_missing]
    threshold = (left_bins.max() + right_bins.min() - 1) // 2 if len(right_bins) else max_threshold
    if not is_missing.any():
        missing_left = weights[goes_left].sum() > weights[~goes_left].sum()
    return threshold, missing_left, f32(weights[goes_left].sum()) / f32(weights.sum())


def quantize_weights(weights, max_weight):
    return np.maximum(1, np.rint(weights * (WEIGHT_UNIT / max_weight))).astype(np.int64)


def list_forest_thresholds(present_bins, n_rows, params, seed, feature):
    low, high = int(present_bins.min()), int(present_bins.max())
    if params.random_thresholds:
        return [low + scale_to_range(draw_uint64(seed, 3 + feature) >> 32, high - low)]
    if n_rows <= MAX_EXACT_ROWS:
        n_histogram_bins = MISSING_BIN_16
    else:
        n_histogram_bins = COARSE_HISTOGRAM_BINS if n_rows <= MAX_COARSE_ROWS else HISTOGRAM_BINS
    shift = next(shift for shift in range(17) if (high - low) >> shift < n_histogram_bins)
    return low + (np.unique((present_bins - low) >> shift) + 1 << shift) - 1


def quantize_bounds(bounds, center, half_range):
    """A bound that no target of the node exceeds becomes infinite."""
    with np.errstate(over="ignore"):
        low, high = ((np.array(bounds) - center) * (TARGET_UNIT / half_range)).clip(-2 * TARGET_UNIT, 2 * TARGET_UNIT)
    return f32([low if low > -TARGET_UNIT else -np.inf, high if high < TARGET_UNIT else np.inf])


def find_forest_split(job, X_binned, targets, weights, seed, bounds):
    """Return the best split of one node, or None."""
    half_range = (targets.max(0) - targets.min(0)).max() / 2
    if half_range < MIN_RANGE:
        return None
    quantized_weights = quantize_weights(weights, weights.max())
    if job.targets.ndim == 1:
        target_step, weighted_targets = 1.0, quantized_weights[:, None] * targets.astype(np.int64)
    else:
        target_step = half_range / TARGET_UNIT
        scaled = (targets - (targets.max(0) + targets.min(0)) / 2) * (TARGET_UNIT / half_range)
        weighted_targets = np.rint(scaled * quantized_weights[:, None]).astype(np.int64)
    permutation = job.feature_permutations[scale_to_range(seed >> 32, len(job.feature_permutations))]
    order = np.roll(permutation, -scale_to_range(seed & 0xFFFFFFFF, len(permutation)))
    best_score, best_split, center = -1, None, (targets[:, 0].max() + targets[:, 0].min()) / 2
    quantized_bounds = quantize_bounds(bounds, center, half_range)
    min_weight = 0 if job.min_leaf_weights is None else job.min_leaf_weights[0] * (WEIGHT_UNIT / weights.max())
    for feature in [int(f) for f in order if np.ptp(X_binned[f]) > 0][: job.params.max_features]:
        bins, is_missing = X_binned[feature], X_binned[feature] == MISSING_BIN_16
        thresholds = list_forest_thresholds(bins[~is_missing], len(bins), job.params, seed, feature)
        candidates = iterate_candidates(bins, is_missing, thresholds, job.params.min_samples_leaf)
        for candidate_threshold, missing_left, goes_left in candidates:
            sign = 0 if job.params.monotonic_signs is None else int(job.params.monotonic_signs[feature])
            gain, separator = compute_constrained_gain(
                weighted_targets, quantized_weights, goes_left, 0, sign, quantized_bounds
            )
            is_scaled = sign and gain > 0 and len(bins) > MAX_EXACT_ROWS
            score = gain * f32(job.params.monotonic_gain_factor) if is_scaled else gain
            if (
                score > best_score
                and min(quantized_weights[side].sum() for side in (goes_left, ~goes_left)) >= min_weight
            ):
                child_bounds = divide_bounds(bounds, sign, np.clip(center + float(separator) * target_step, *bounds))
                threshold, missing_left, left_fraction = finalize_split(
                    bins, is_missing, goes_left, missing_left, quantized_weights, MISSING_BIN_16 - 1
                )
                if job.params.random_thresholds and threshold < MISSING_BIN_16 - 1:
                    threshold = candidate_threshold
                error_decrease = float(gain) / quantized_weights.sum() * (weights.max() / WEIGHT_UNIT) * target_step**2
                best_score, best_split = (
                    score,
                    (feature, threshold, missing_left, left_fraction, error_decrease, goes_left, child_bounds),
                )
    return best_split


def sum_by_lanes(terms):
    return sum(sum(terms[lane::SUM_LANES]) for lane in range(min(SUM_LANES, len(terms))))


def grow_tree(job):
    """Grow the tree of a job that has one bag."""
    bags, root_seed = job.bags, int(job.bags.seeds[0])
    X_binned = job.X_binned.astype(np.int64)
    for feature, level_bins in enumerate(np.split(job.level_bins[0], job.level_starts[1:-1])):
        if len(level_bins):
            X_binned[feature] = np.append(level_bins, MISSING_BIN_16)[np.minimum(X_binned[feature], len(level_bins))]
    targets = np.eye(job.n_outputs)[job.targets] if job.targets.ndim == 1 else job.targets
    weights = f32(bags.counts[0, bags.blocks] * np.maximum(1, bags.weights)).astype(float)
    uniforms = np.array([draw_uint64(root_seed ^ (2**64 - 1), row) >> 11 for row in range(len(weights))]) / 2**53
    leaves, leaf_bounds, nodes, left_fractions, gains = [], [], {}, {}, np.zeros(len(X_binned))

    def grow_node(rows, depth, seed, bounds):
        """Return the node's fields, or None for a leaf."""
        split = None
        if len(rows) >= job.params.min_samples_split and depth < job.params.max_depth:
            split = find_forest_split(job, X_binned[:, rows], targets[rows], weights[rows], seed, bounds)
        if split is None:
            leaf_bounds.append(bounds)
            return leaves.append(rows)
        feature, threshold, missing_left, left_fraction, error_decrease, goes_left, child_bounds = split
        left_node = grow_node(rows[goes_left], depth + 1, draw_uint64(seed, 1), child_bounds[0])
        child = 2 * len(leaves) - 1
        right_node = grow_node(rows[~goes_left], depth + 1, draw_uint64(seed, 2), child_bounds[1])
        nodes[child], nodes[child + 1] = left_node, right_node
        left_fractions[child // 2] = left_fraction
        gains[feature] += error_decrease
        return threshold, missing_left, feature, child

    def compute_leaf_value(rows):
        origin = targets[rows[0]] if job.targets.ndim == 2 else 0
        return origin + sum_by_lanes(weights[rows, None] * (targets[rows] - origin)) / sum_by_lanes(weights[rows])

    is_kept = (weights > 0) & (uniforms < np.minimum(bags.weights, 1) * job.params.sample_fraction)
    nodes[0] = grow_node(np.flatnonzero(is_kept), 0, root_seed, (-np.inf, np.inf))
    values = [compute_leaf_value(rows).clip(*bounds) for rows, bounds in zip(leaves, leaf_bounds, strict=True)]
    fields = [nodes.get(index) or (MISSING_BIN_16, 0, 0, index) for index in range(2 * len(leaves))]
    trees = Trees(
        np.array([0, len(leaves)]),
        NodeFields(*np.array(fields, np.int64).T).pack(),
        (sparse.csr_array if job.has_labels else np.array)(np.array(values)),
        f32([left_fractions.get(split, 0) for split in range(len(leaves))]),
        job.level_starts,
        job.level_bins,
    )
    stops = np.cumsum([len(rows) for rows in leaves], dtype=np.int32)
    leaf_rows = LeafRows(np.array([0, stops[-1]], np.int64), np.concatenate(leaves).astype(np.int32), stops)
    return GrownForest(trees, leaf_rows, gains[None])


def grow_forest(job):
    return GrownForest.join([grow_tree(job.select(tree, tree + 1)) for tree in range(len(job.bags))])


def compute_max_abs(values):
    """`values` has all training rows, sampled or not."""
    return max(np.abs(values).max(), MIN_RANGE)


def sum_by_leaf(values, leaf_indices, sampled, max_leaves):
    scale = LEAF_SUM_UNIT / compute_max_abs(values)
    quantized, leaf_indices = np.rint(values * scale).astype(np.int64), leaf_indices[: len(values)]
    return np.array([quantized[sampled & (leaf_indices == leaf)].sum() for leaf in range(max_leaves)]) / scale


def order_levels(levels, n_levels, gradient, weights, min_samples_leaf):
    """Return each level's bin: sort levels by shrunken mean gradient, then by index. Rare levels count as missing."""
    prior, mean = LEVEL_PRIOR_ROWS * (weights.sum() / len(weights)), gradient.sum() / weights.sum()

    def compute_key(level):
        weight = weights[levels == level].sum()
        return (gradient[levels == level].sum() - mean * weight) / (weight + prior)

    frequent = [
        level for level in range(n_levels) if (levels == level).sum() >= min(LEVEL_PRIOR_ROWS, min_samples_leaf)
    ]
    level_bins = np.full(MISSING_BIN_8 + 1, MISSING_BIN_8)
    level_bins[sorted(frequent, key=compute_key)] = range(len(frequent))
    return level_bins


def draw_node_features(sample, tree, n_features, seed):
    if sample is None:
        return range(n_features)
    ranks, first = sample.ranks[tree], scale_to_range(seed & 0xFFFFFFFF, sample.n_tree_features)
    is_drawn = (ranks < sample.n_tree_features) & ((ranks - first) % sample.n_tree_features < sample.n_node_features)
    return np.flatnonzero(is_drawn)


def grow_boosted_tree(X_binned, level_starts, params, gradient, hessian, sampled, feature_sample, tree):
    """Return the splits as rows of `BoostedSplits`, the bits of their level sets, and every row's leaf index."""
    bins, rows = np.minimum(X_binned, MISSING_BIN_8).astype(np.int64), np.flatnonzero(sampled)
    scale, hessian_scale = WEIGHT_UNIT * TARGET_UNIT / compute_max_abs(gradient), WEIGHT_UNIT / compute_max_abs(hessian)
    all_gradients = np.rint(gradient * scale).astype(np.int64)
    all_weights = quantize_weights(hessian, compute_max_abs(hessian))
    l2_weight, n_levels = round(min(params.l2_regularization * hessian_scale, MAX_L2_WEIGHT)), np.diff(level_starts)

    signs = np.zeros(len(bins), int) if params.monotonic_signs is None else -params.monotonic_signs

    def find_best_split(leaf):
        """Return the gain, the fields of the split, whether each bin goes right, and the separator."""
        leaf_rows = rows[leaf_indices[rows] == leaf]
        gradients, weights = all_gradients[leaf_rows], all_weights[leaf_rows]
        best = 0, None, None, None
        features = draw_node_features(feature_sample, tree, len(bins), seeds[leaf])
        for feature in features if depths[leaf] < params.max_depth else ():
            order = np.arange(MISSING_BIN_8 + 1)
            if n_levels[feature]:
                order = order_levels(
                    bins[feature, leaf_rows], n_levels[feature], gradients, weights, params.min_samples_leaf
                )
            column = order[bins[feature, leaf_rows]]
            is_missing = column == MISSING_BIN_8
            candidates = iterate_candidates(column, is_missing, np.unique(column[~is_missing]), params.min_samples_leaf)
            for _, missing_left, goes_left in candidates:
                gain, separator = compute_constrained_gain(
                    gradients[:, None], weights, goes_left, l2_weight, int(signs[feature]), bounds[leaf]
                )
                if gain > best[0]:
                    threshold, *fields = finalize_split(
                        column, is_missing, goes_left, missing_left, weights, MISSING_BIN_8 - 1
                    )
                    goes_right = np.where(order == MISSING_BIN_8, not fields[0], order > threshold)
                    best = gain, (leaf, feature, 0 if n_levels[feature] else threshold, *fields), goes_right, separator
        total, weight = float(gradients.sum()), float(weights.sum())
        penalty = total * total * l2_weight / (weight + l2_weight)
        return (float(best[0]) - penalty) / (weight + 2 * l2_weight), *best[1:]

    leaf_indices, depths, splits, level_sets = np.zeros(bins.shape[1], np.int64), [0], [], []
    seeds = [draw_uint64(feature_sample.seed if feature_sample else 0, 1)]
    bounds = [f32([-np.inf, np.inf])]
    while len(depths) < params.max_leaves:
        gain, split, goes_right, separator = max(map(find_best_split, range(len(depths))), key=lambda result: result[0])
        if gain <= 0:
            break
        leaf, feature = split[:2]
        leaf_indices[(leaf_indices == leaf) & goes_right[bins[feature]]] = len(depths)
        bounds[leaf], right_bounds = divide_bounds(bounds[leaf], signs[feature], separator)
        bounds.append(right_bounds)
        depths[leaf] += 1
        depths.append(depths[leaf])
        seeds.append(draw_uint64(seeds[leaf], 2))
        seeds[leaf] = draw_uint64(seeds[leaf], 1)
        splits.append((*split, gain / scale / scale * hessian_scale))
        level_sets.append(goes_right & (np.arange(MISSING_BIN_8 + 1) < n_levels[feature]))
    return splits, level_sets, leaf_indices

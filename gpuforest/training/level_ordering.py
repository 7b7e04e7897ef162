"""Orders the levels of categorical columns for each tree, so that the tree can split them like numbers.

A tree orders levels by their mean target in its own bag. An order taken from all rows would leak targets
into the out-of-bag errors.

Sums over rows run on the backend. They add integers, exactly, so every device finds the same order.
"""

from dataclasses import replace

import numpy as np
from scipy import sparse

from gpuforest.data.bin_edges import MISSING_BIN_16
from gpuforest.data.bootstrap import Bags, cap_weights
from gpuforest.data.sparse_bins import take_features
from gpuforest.inference.batch import Batch
from gpuforest.utils.arrays import Array, get_namespace, round_significand, to_host

_MAX_LEVELS_WITH_SINGLETONS = 32
"""In a column with more levels, a level with one row is treated as missing, like an unseen level."""
_MIN_F_STATISTIC = 2
"""Below this F statistic the level means are mostly noise, and ordering by them would overfit."""
_MIN_DENSE_PAIRS = 1 << 14
_INDEX_MASK = 0xFFFF
_SUM_BITS = 46
"""The magnitudes of a quantized column sum to this many bits, so that float64 holds any bag's sum exactly."""


def quantize_column(values: Array) -> Array:
    """Round `values` to multiples of a power of two whose sums are exact."""
    xp = get_namespace(values)
    total = round_significand(to_host(abs(values).sum()), 8)
    unit = float(np.ldexp(1.0, max(np.frexp(total)[1] - _SUM_BITS, -1000)))
    return xp.rint(values / unit) * unit


class _LevelSums:
    """Sums arrays by row over the pairs of a block and a level of one column."""

    def __init__(self, bins: Array, n_levels: int, bags: Bags) -> None:
        self._xp = xp = get_namespace(bins)
        self._levels = xp.minimum(bins, n_levels).astype(np.int32)  # The last stands for a missing value.
        self._shape = bags.counts.shape[1], n_levels + 1
        counts = to_host(xp.bincount(self._levels, minlength=n_levels + 1))[:-1]
        self.used_levels = np.flatnonzero(counts > (n_levels > _MAX_LEVELS_WITH_SINGLETONS))
        self.n_rows = int(counts[self.used_levels].sum())
        self._is_dense = self._shape[0] * self._shape[1] <= max(len(bins), _MIN_DENSE_PAIRS)
        self._pairs = (
            bags.blocks * self._shape[1] + self._levels
            if self._is_dense
            else (to_host(bags.blocks), to_host(self._levels))
        )

    def sum_by_level(self, values: Array) -> np.ndarray:
        return to_host(self._xp.bincount(self._levels, values, self._shape[1]))[self.used_levels]

    def sum_by_bag(self, values: Array, counts: np.ndarray) -> np.ndarray:
        """Return (bags, used levels)."""
        if self._is_dense:
            sums = to_host(self._xp.bincount(self._pairs, values, self._shape[0] * self._shape[1])).reshape(self._shape)
        else:  # Most pairs have no row.
            sums = sparse.coo_array((to_host(values), self._pairs), self._shape)
        return (counts @ sums)[:, self.used_levels]


def estimate_prior_weight(weights: np.ndarray, sums: np.ndarray, sum_of_squares: float, n_rows: int) -> float:
    """Return the weight that shrinks each level towards the overall mean; infinite if levels are uninformative."""
    weights, sums = weights[weights > 0], sums[weights > 0]
    if not 1 < len(weights) < n_rows:
        return np.inf
    means = sums / weights
    between_variance = (weights * (means - sums.sum() / weights.sum()) ** 2).sum() / (len(weights) - 1)
    within_variance = max(sum_of_squares - (sums * means).sum(), 0) / (n_rows - len(weights))
    if between_variance <= _MIN_F_STATISTIC * within_variance:
        return np.inf
    return float(weights.mean() * within_variance / (between_variance - within_variance))


def order_levels(batch: Batch, targets: Array, n_outputs: int, bags: Bags, rng: np.random.Generator) -> np.ndarray:
    """Return uint16 (trees, levels of all columns): each tree's bins. Tree `t` orders by output `t % n_outputs`."""
    all_levels, asarray = batch.edges.n_levels, batch.backend.asarray
    features = np.flatnonzero(all_levels)
    if not len(features):
        return np.empty((len(bags), 0), np.uint16)
    bags, targets = replace(bags, blocks=asarray(bags.blocks), weights=asarray(bags.weights)), asarray(targets)
    weights = quantize_column(cap_weights(bags.weights))
    by_feature = zip(take_features(batch.X_binned, features), all_levels[features].tolist(), strict=True)
    columns = [_LevelSums(bins, n_levels, bags) for bins, n_levels in by_feature]
    bag_weights = [column.sum_by_bag(weights, bags.counts) for column in columns]
    level_weights = [column.sum_by_level(weights) for column in columns]
    all_keys = [
        rng.random((len(bags), all_levels[f]))[:, column.used_levels]
        for f, column in zip(features, columns, strict=True)
    ]
    for output in range(min(n_outputs, len(bags))):
        target = (targets == output).astype(np.float64) if targets.ndim == 1 else targets[:, output]
        target, trees = target - target[0], slice(output, None, n_outputs)
        products, squares = quantize_column(weights * target), quantize_column(weights * target * target)
        total = float(squares.sum())
        for column, keys, by_bag, by_level in zip(columns, all_keys, bag_weights, level_weights, strict=True):
            sum_of_squares = total if column.n_rows == len(squares) else column.sum_by_level(squares).sum()
            prior = estimate_prior_weight(by_level, column.sum_by_level(products), sum_of_squares, column.n_rows)
            if prior < np.inf:
                sums, tree_weights = column.sum_by_bag(products, bags.counts[trees]), by_bag[trees]
                mean = sums.sum(axis=1, keepdims=True) / np.maximum(tree_weights.sum(axis=1, keepdims=True), 1e-300)
                keys[trees] = (sums - tree_weights * mean) / np.maximum(tree_weights + prior, 1e-300)
    used_levels = [column.used_levels for column in columns]
    return np.hstack(list(map(_rank_levels, used_levels, all_keys, bag_weights, all_levels[features])))


def _rank_levels(levels: np.ndarray, keys: np.ndarray, weights: np.ndarray, n_levels: int) -> np.ndarray:
    """A level that a bag lacks is missing in that tree."""
    # An index in the lowest bits of each key breaks ties, at a fraction of the cost of a stable sort.
    bits = np.where(weights > 0, keys, np.finfo(np.float64).max).view(np.int64) & ~_INDEX_MASK | np.arange(len(levels))
    order, ranks = np.sort(bits.view(np.float64), axis=1).view(np.int64) & _INDEX_MASK, np.empty(keys.shape, np.uint16)
    np.put_along_axis(ranks, order, np.arange(len(levels), dtype=np.uint16), axis=1)
    level_bins = np.full((len(keys), n_levels), MISSING_BIN_16, np.uint16)
    level_bins[:, levels] = np.where(weights > 0, ranks, MISSING_BIN_16)
    return level_bins

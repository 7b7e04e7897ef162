"""Weighted quantiles of many groups at once."""

import numpy as np

from gpuforest.utils.arrays import Array, get_namespace

_MIN_NARROWED_GROUP_SIZE, _MAX_BUCKETS, _N_RANGE_SAMPLES = 64, 1024, 256


def compute_group_quantiles(
    values: Array, groups: Array, weights: Array, shape: tuple[int, ...], level: Array
) -> Array:
    """Return each group's quantile; the midpoint where it is not unique, and 0 for a group without weight.

    The first three arguments are vectors, with int64 `weights`. `groups` are flat indices into `shape`, which is that
    of the result, and with which `level` broadcasts.
    """
    xp, n_groups = get_namespace(values), int(np.prod(shape))
    if xp is np and len(values) >= _MIN_NARROWED_GROUP_SIZE * n_groups:
        values, groups, weights = _merge_distant_values(values, groups, weights, shape, level)
    order = xp.argsort(values)
    order = order[xp.argsort(groups[order], kind="stable")]
    cumulative = xp.cumsum(weights[order])
    stops = xp.searchsorted(groups[order], xp.arange(n_groups).astype(groups.dtype), side="right")
    end = xp.where(stops > 0, cumulative[stops - 1], 0)
    start, end = xp.concatenate([xp.zeros(1, np.int64), end[:-1]]).reshape(shape), end.reshape(shape)
    position = start + _locate_quantile(end - start, level)
    low, high = (xp.searchsorted(cumulative, position + step) for step in (0, 1))
    low, high = (values[order[xp.minimum(index, len(order) - 1)]] for index in (low, high))
    return xp.where(end > start, xp.where(end - start > 1, (low + high) / 2, high), 0.0)


def _locate_quantile(total_weights: Array, level: Array) -> Array:
    """The quantile lies between the values at which the cumulative weight reaches this, and this plus 1."""
    xp = get_namespace(total_weights)
    return xp.clip(xp.rint(total_weights * level).astype(np.int64), 1, total_weights - 1)


def _merge_distant_values(
    values: np.ndarray, groups: np.ndarray, weights: np.ndarray, shape: tuple[int, ...], level: Array
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return far fewer values with the same quantiles, since a histogram costs the host a tenth of a sort.

    In each group, the buckets below and above the quantile's become two extreme values.
    """
    n_groups = int(np.prod(shape))
    n_buckets = min(len(values) // n_groups // 8, _MAX_BUCKETS)
    sample = np.sort(values[:: max(1, len(values) // _N_RANGE_SAMPLES)])
    low, high = sample[len(sample) // 64], sample[-1 - len(sample) // 64]
    extremes = values.min(), values.max()
    if not (1e-300 < high - low < np.inf and np.isfinite(extremes).all()):
        return values, groups, weights
    positions = values.clip(low, high)
    positions -= low
    positions *= (n_buckets - 1) / (high - low)
    keys = np.multiply(groups, n_buckets, dtype=np.intp)
    keys += positions.astype(np.int32)
    histogram = np.zeros((*shape, n_buckets), np.int64)
    np.add.at(histogram.ravel(), keys, weights)
    cumulative = histogram.cumsum(axis=-1)
    position = _locate_quantile(cumulative[..., -1], level)[..., None]
    is_below, is_above = cumulative < position, cumulative - histogram > position
    kept = np.flatnonzero((~(is_below | is_above)).take(keys))
    outer_weights = [(histogram * is_outside).sum(axis=-1).ravel() for is_outside in (is_below, is_above)]
    return (
        np.concatenate([values[kept], np.repeat(extremes, n_groups)]),
        np.concatenate([groups[kept], np.tile(np.arange(n_groups), 2).astype(groups.dtype)]),
        np.concatenate([weights[kept], *outer_weights]),
    )

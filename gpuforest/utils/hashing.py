"""Stateless random numbers, so that a draw does not depend on the device or on the order of work."""

import numpy as np
from scipy import sparse

from gpuforest.utils.arrays import Array, fuse_elementwise, get_namespace

_GOLDEN_GAMMA = np.uint64(0x9E3779B97F4A7C15)


def draw_uint64(seed: Array, index: Array) -> Array:
    """Return output `index` of SplitMix64 started at `seed`. The arguments and the result are uint64."""
    state = seed + index * _GOLDEN_GAMMA
    state = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    state = (state ^ (state >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return state ^ (state >> np.uint64(31))


def hash_rows(values: Array) -> Array:
    """Return a uint64 hash of each row of a real matrix, whatever its dtype and device. It may be a SciPy matrix."""
    indices = np.arange(1, values.shape[1] + 1, dtype=np.uint64)
    multipliers = draw_uint64(np.uint64(0), indices) | np.uint64(1)
    if not sparse.issparse(values):
        return _hash_cells(values, get_namespace(values).asarray(multipliers)).sum(axis=1)
    values = values.tocsr()
    sums = np.append(np.uint64(0), _hash_cells(values.data, multipliers[values.indices]).cumsum())
    return np.diff(sums[values.indptr])


def _hash_cells(values: Array, multipliers: Array) -> Array:
    """The hash of 0 is 0."""
    xp = get_namespace(values)
    canonical = xp.add(values, 0.0, dtype=np.float64)  # -0.0 becomes 0.0.
    xp.fmin(canonical, np.inf, out=canonical)  # Every NaN becomes infinity, which no table holds.
    return fuse_elementwise(_mix_bits, xp)(canonical.view(np.uint64), multipliers)


def _mix_bits(bits: Array, multipliers: Array) -> Array:
    mixed = (bits ^ (bits >> np.uint64(32))) * multipliers
    return mixed ^ (mixed >> np.uint64(29))

"""Finds the few gross outliers of a target, such as a 9999 that stands for a missing value."""

import numpy as np

from gpuforest.utils.arrays import Array, sort_rows, to_host

_MAX_OUTLIERS = 5
_ROWS_PER_OUTLIER = 50
"""These two limit the number of outliers on each side."""
_MIN_GAP_RATIO = 2
"""A gap of this many times the range of the other values separates the outliers from them."""


def find_inlier_range(targets: Array) -> np.ndarray:
    """Return the lowest and highest value of each column that is not an outlier, (2, targets), on the host."""
    n_candidates = min(_MAX_OUTLIERS, len(targets) // _ROWS_PER_OUTLIER)
    ordered = sort_rows(targets.T)
    lows, highs = to_host(ordered[:, : n_candidates + 1]).T, to_host(ordered[:, -n_candidates - 1 :]).T[::-1]
    low, high = lows[0], highs[0]
    for rank in range(1, n_candidates + 1):
        has_spread = lows[-1] < highs[-1]
        is_low_gap = lows[rank] - lows[rank - 1] > _MIN_GAP_RATIO * (highs[-1] - lows[rank])
        is_high_gap = highs[rank - 1] - highs[rank] > _MIN_GAP_RATIO * (highs[rank] - lows[-1])
        low = np.where(has_spread & is_low_gap, lows[rank], low)
        high = np.where(has_spread & is_high_gap, highs[rank], high)
    return np.array([low, high])

"""The finite-sample correction of conformal prediction, and the sample size that it depends on."""

import math
import numbers
from dataclasses import dataclass

import numpy as np
from scipy import special

from gpuforest.errors import NotCalibratedError

_TOLERANCE = 1e-9
_CORRELATION_CONFIDENCE = 0.9
"""Of the upper bound on the correlation within groups."""


def estimate_effective_size(scores: np.ndarray, weights: np.ndarray, group_ids: np.ndarray | None) -> int:
    """Return the number of independent, equally weighted rows that would estimate a quantile of `scores` as well."""
    weights = weights / weights.max()
    row_squares = weights @ weights
    if group_ids is None:
        return round(weights.sum() ** 2 / row_squares)
    _, group_ids, sizes = np.unique(group_ids, return_inverse=True, return_counts=True)
    group_weights = np.bincount(group_ids, weights)
    correlation = _bound_correlation(scores, group_ids, sizes) if 1 < len(sizes) < len(scores) else 1
    size = weights.sum() ** 2 / ((1 - correlation) * row_squares + correlation * (group_weights @ group_weights))
    mean_weights = group_weights / sizes
    return round(max(size, mean_weights.sum() ** 2 / (mean_weights @ mean_weights)))  # At least one for each group.


def _bound_correlation(scores: np.ndarray, group_ids: np.ndarray, sizes: np.ndarray) -> float:
    """Return an upper confidence bound on the intraclass correlation of misses, by analysis of variance.

    Misses are too rare to estimate it from. They are extreme ranks, so use the ranks and their magnitudes.
    """
    n_rows, n_groups, max_ratio = len(scores), len(sizes), 0.0
    _, inverse, counts = np.unique(scores, return_inverse=True, return_counts=True)
    ranks = (np.cumsum(counts) - counts / 2 - n_rows / 2)[inverse]
    for values in (ranks, np.abs(ranks)):
        means = np.bincount(group_ids, values) / sizes
        between = sizes @ (means - values.mean()) ** 2 / (n_groups - 1)
        within = ((values - means[group_ids]) ** 2).sum() / (n_rows - n_groups)
        if within == 0:
            return 1.0
        max_ratio = max(max_ratio, between / within)
    ratio = max_ratio / special.fdtri(n_groups - 1, n_rows - n_groups, 1 - _CORRELATION_CONFIDENCE)
    mean_size = (n_rows - sizes @ sizes / n_rows) / (n_groups - 1)
    return max(ratio - 1, 0) / (max(ratio - 1, 0) + mean_size)


def _compute_rank(coverage: float, effective_size: int | np.ndarray) -> np.ndarray:
    return np.ceil((effective_size + 1) * float(coverage) - _TOLERANCE)


def check_coverage(coverage: float, effective_size: int) -> None:
    """Raise if `coverage` is invalid, or if `effective_size` rows cannot attain it."""
    if not isinstance(coverage, numbers.Real) or not 0 < coverage < 1:
        raise ValueError(f"coverage must be a number in (0, 1), such as 0.9; got {coverage!r}.")
    if _compute_rank(coverage, effective_size) > effective_size:
        required_size = math.ceil(float(coverage) / (1 - float(coverage)) - _TOLERANCE * 1000)
        max_coverage = math.floor((1 - 1 / (effective_size + 1)) * 1e6) / 1e6
        raise NotCalibratedError(
            f"coverage={coverage} requires at least {required_size:,} independent rows or groups, but the model's "
            f"calibration has {effective_size:,}, which support coverage <= {max_coverage:g}."
        )


@dataclass(frozen=True, eq=False)
class ConformalScores:
    """The weighted empirical distribution of some held-out nonconformity scores."""

    values: np.ndarray
    """float64 (rows,), ascending."""
    cdf: np.ndarray
    """float64 (rows,): the fraction of the total weight up to and including each value."""
    effective_size: int

    @classmethod
    def from_sample(cls, values: np.ndarray, weights: np.ndarray, group_ids: np.ndarray | None) -> "ConformalScores":
        if not len(values):
            return cls(np.empty(0), np.empty(0), 0)
        order = np.argsort(values)
        cumulative_weights = np.cumsum(weights[order])
        effective_size = estimate_effective_size(values, weights, group_ids)
        return cls(values[order], cumulative_weights / cumulative_weights[-1], effective_size)


def find_upper_bounds(values: np.ndarray, cdf: np.ndarray, sizes: np.ndarray, probability: float) -> np.ndarray:
    """Return, for each sample, a value that a new score does not exceed with at least `probability`, or infinity.

    `values` and `cdf` join the fields of some `ConformalScores`, with `i` added to the `cdf` of sample `i`.
    """
    ranks = np.maximum(_compute_rank(probability, sizes), 1)
    indices = cdf.searchsorted(np.arange(len(sizes)) + ranks / np.maximum(sizes, 1) - _TOLERANCE)
    return np.where(ranks <= sizes, values.take(indices, mode="clip"), np.inf)

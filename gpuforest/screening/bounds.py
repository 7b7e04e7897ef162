"""Bounds on the targets, and the probability that a candidate is within them."""

import numbers
from typing import Any, NamedTuple

import numpy as np

from gpuforest.estimators import validation
from gpuforest.screening.acquisition import MAX_Z_SCORE, MIN_STD
from gpuforest.screening.surrogates import Estimate
from gpuforest.utils.arrays import Array, get_namespace

_MIN_PROBABILITY = 1e-12
"""A smaller difference between two values of a CDF is rounding error."""
_LOG_TAIL_WEIGHT = -50.0


class Bounds(NamedTuple):
    """Closed intervals. The arrays are float64 (targets,), and infinite where there is no bound."""

    low: np.ndarray
    high: np.ndarray

    @classmethod
    def from_intervals(cls, intervals: dict[int, tuple[float, float]], n_targets: int) -> "Bounds":
        return cls(*np.array([intervals.get(target, (-np.inf, np.inf)) for target in range(n_targets)]).T)

    @property
    def targets(self) -> list[int]:
        """Those that have a bound."""
        return np.flatnonzero(np.isfinite(self.low) | np.isfinite(self.high)).tolist()

    def find_feasible_rows(self, y: np.ndarray) -> np.ndarray:
        """Return a mask of the rows of (rows, targets) that are known to be within all bounds."""
        return np.logical_and.reduce(((self.low <= y) & (y <= self.high))[:, self.targets], axis=1)

    def compute_log_probability(self, estimate: Estimate) -> Array | None:
        """Return (rows,), or None if there is no bound. The errors of different targets count as independent.

        The first two values of `estimate.cdf` must be `low` and `high`.
        """
        if not self.targets:
            return None
        xp, total = get_namespace(estimate.mean), 0.0
        for target in self.targets:
            mean, low, high = estimate.mean[:, target], float(self.low[target]), float(self.high[target])
            with np.errstate(over="ignore"):
                z = xp.minimum(
                    xp.abs(mean - mean.clip(low, high)) / xp.maximum(estimate.std[:, target], MIN_STD), MAX_Z_SCORE
                )
            probability = estimate.cdf[:, target, 1] - estimate.cdf[:, target, 0]
            # The distribution has finite support. Beyond it, a normal tail still ranks candidates by their distance.
            total = total + xp.where(
                probability > _MIN_PROBABILITY, xp.log(xp.maximum(probability, MIN_STD)), _LOG_TAIL_WEIGHT - z * z / 2
            )
        return total


def read_interval(name: str, interval: Any) -> tuple[float, float]:
    """Validate the argument `name`, a pair in which None stands for no bound."""
    pair = list(interval) if validation.SEQUENCE.allows(interval) else []
    if len(pair) == 2 and all(bound is None or isinstance(bound, numbers.Real) for bound in pair):
        low, high = -np.inf if pair[0] is None else float(pair[0]), np.inf if pair[1] is None else float(pair[1])
        if low <= high and np.isfinite([low, high]).any():
            return low, high
    raise ValueError(
        f"{name} must be a pair (low, high) of numbers with low <= high, of which one may be None; got {interval!r}."
    )

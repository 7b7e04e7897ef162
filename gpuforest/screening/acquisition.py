"""Acquisition functions: the score of a candidate for one target, from its prediction and error bars."""

import math
from dataclasses import dataclass

import numpy as np

from gpuforest.utils.arrays import Array, get_namespace, get_special_namespace

ACQUISITION_NAMES = ("expected_improvement", "upper_bound", "probability_of_improvement", "mean")

MIN_STD = 1e-300
MAX_Z_SCORE = 1e150
"""Its square is still finite."""


@dataclass(frozen=True)
class Acquisition:
    """Candidates are ranked by *keys*, which have the order of the scores but stay distinct where those round to 0."""

    name: str
    sign: int
    """1 to maximize the target, and -1 to minimize it."""
    best: float
    worst: float
    """The value that "mean" and "upper_bound" assign to a result that violates a constraint."""
    beta: float

    @property
    def has_log_keys(self) -> bool:
        """Whether a key is the logarithm of the score, and not the score."""
        return self.name.endswith("improvement")

    def compute_keys(self, mean: Array, std: Array | None, log_feasibility: Array | None) -> Array:
        """The arguments are (candidates,). `log_feasibility` is None without constraints."""
        xp, mean = get_namespace(mean), self.sign * mean
        if self.has_log_keys:
            keys = self._compute_log_improvement(mean - self.sign * self.best, xp.maximum(std, MIN_STD))
            return keys if log_feasibility is None else keys + log_feasibility
        keys = mean if std is None or self.name == "mean" else mean + self.beta * std
        if log_feasibility is None:
            return keys
        worst = self.sign * self.worst
        return xp.minimum(keys, worst + xp.exp(log_feasibility) * (keys - worst))

    def _compute_log_improvement(self, gain: Array, std: Array) -> Array:
        xp = get_namespace(gain)
        with np.errstate(divide="ignore", over="ignore"):
            z = (gain / std).clip(-MAX_Z_SCORE, MAX_Z_SCORE)
            if self.name == "expected_improvement":
                return xp.logaddexp(xp.log(xp.maximum(gain, 0)), xp.log(std) + compute_log_normal_excess(xp.abs(z)))
        # The second term orders the candidates whose probability rounds to 1.
        keys = get_special_namespace(z).log_ndtr(z) + MIN_STD * z
        return xp.where((gain == 0) & (std == MIN_STD), -np.inf, keys)


def compute_log_normal_excess(z: Array) -> Array:
    """Return `log E[max(Z - z, 0)]` for a standard normal `Z` and `z >= 0`.

    That is `log(pdf(z) - z * sf(z))`, whose terms underflow beyond `z = 38`, so `pdf(z)` is factored out.
    """
    xp = get_namespace(z)
    mills_ratio = math.sqrt(math.pi / 2) * get_special_namespace(z).erfcx(z / math.sqrt(2))
    # The difference cancels for large `z`, where its lower bound becomes exact.
    factor = xp.maximum(1 - z * mills_ratio, 1 / (z * z + 3))
    return xp.log(factor) - (z * z + math.log(2 * math.pi)) / 2

"""Shrinks class probabilities towards the class prior. It is linear, so SHAP values still sum to the result."""

from dataclasses import dataclass

import numpy as np

from gpuforest.utils.arrays import Array, get_namespace

_MAX_WEIGHT = 0.999
"""Even on noise the probabilities keep their order."""
_N_BISECTIONS = 20


@dataclass(frozen=True, eq=False)
class Shrinkage:
    weight: float
    """Of the prior."""
    prior: np.ndarray
    """float64 (classes,), positive."""
    n_rows: int
    """That estimated the prior."""

    @classmethod
    def from_probabilities(
        cls, probabilities: np.ndarray, class_indices: np.ndarray, weights: np.ndarray, prior: np.ndarray, n_rows: int
    ) -> "Shrinkage":
        """Minimize the log loss of the held-out `probabilities` of the true classes. It is convex in the weight."""
        low, high, differences = 1 / (n_rows + 1), _MAX_WEIGHT, prior[class_indices] - probabilities
        for _ in range(_N_BISECTIONS if len(weights) else 0):
            middle = (low + high) / 2
            is_too_low = weights @ (differences / (probabilities + middle * differences)) > 0
            low, high = (middle, high) if is_too_low else (low, middle)
        return cls(low, prior, n_rows)

    def shrink_probabilities(self, probabilities: Array) -> Array:
        return (1 - self.weight) * probabilities + get_namespace(probabilities).asarray(self.weight * self.prior)

    def shrink_std(self, std: Array) -> Array:
        """The prior has a sampling error too, so that no standard deviation is 0."""
        prior_std = np.sqrt(self.prior * (1 - self.prior) / self.n_rows)
        return (1 - self.weight) * std + get_namespace(std).asarray(self.weight * prior_std)

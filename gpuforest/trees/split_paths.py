"""What the SHAP kernels read about the path to each split, and the formula that they evaluate.

A Shapley value is the integral over `t` in [0, 1] of a feature's marginal contribution, when each other feature is
known with probability `t`. For a tree, the integrand is a polynomial, so Gauss-Legendre quadrature is exact.

Take a split with left fraction `f`. Its *cover* `c` is the product of the fractions at the splits above it on the same
feature. A row is *active* at the split if it follows the path at all of those, and the feature is not marginalized.

    shift       = 1 - f if the row is active and goes left, -f if it is active and goes right, otherwise 0
    g           = t + (1 - t) * c
    left weight = f + shift * t / g, and the right weight is 1 minus that
    probability = the product of the weights on the path to the split
    mean        = the weighted mean of the means of the two children; for a leaf, its value

The split adds `shift * c / g**2 * probability * (left mean - right mean)` to its feature's integrand. Weights and
probabilities stay in [0, 1], so no depth makes this unstable.
"""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True, eq=False)
class SplitPaths:
    """The arrays by split are indexed as `Trees.left_fractions` is."""

    covers: np.ndarray
    """float64, by split."""
    previous_branches: np.ndarray
    """int32, by split: `2 * depth + is_right` of the last branch above it on the same feature, or -1."""
    max_depth: int
    """The most splits on any path."""
    n_points: int
    """The number of quadrature points that makes every tree's integral exact."""
    expected_values: np.ndarray
    """float64 (trees, outputs): the mean of each tree's leaves, weighted by the fractions."""

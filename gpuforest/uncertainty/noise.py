"""`std_obs`: the standard deviation of a new observation around the prediction."""

from dataclasses import dataclass

import numpy as np

from gpuforest.utils.arrays import Array

_N_ITERATIONS = 60
_MIN_CONSTANT = 1e-6
"""As a fraction of the mean squared error. Rows that are fitted exactly would drive the constant term to 0."""


@dataclass(frozen=True)
class NoiseModel:
    """`std_obs**2 = constant + variance_coefficient * member_variance + scale_coefficient * error_scale**2`.

    `member_variance` is the variance between members, and `error_scale` is the absolute error that a small
    forest predicts.
    """

    constant: float
    variance_coefficient: float
    scale_coefficient: float

    def predict_variance(self, member_variance: Array, error_scale: Array) -> Array:
        member_term = self.variance_coefficient * member_variance
        return self.constant + member_term + self.scale_coefficient * error_scale * error_scale


def fit_noise_model(
    errors: np.ndarray, member_variance: np.ndarray, error_scale: np.ndarray, weights: np.ndarray
) -> NoiseModel:
    """Maximize the Gaussian likelihood. The multiplicative updates are monotonic, and keep each term positive."""
    weights = weights / weights.sum()
    mean_squared_error = weights @ errors**2
    if mean_squared_error == 0:
        return NoiseModel(0.0, 1.0, 0.0)
    terms = np.stack([np.ones(len(errors)), member_variance, error_scale * error_scale])
    term_means = terms @ weights
    terms[term_means == 0], term_means[term_means == 0] = 1, np.inf
    terms /= (terms @ weights)[:, None]
    weighted_terms, coefficients = terms * weights, np.where(term_means < np.inf, 1 / 3, 0)
    error_terms = weighted_terms * (errors**2 / mean_squared_error)
    for _ in range(_N_ITERATIONS):
        precision = 1 / (coefficients @ terms)
        coefficients *= np.sqrt(error_terms @ (precision * precision) / (weighted_terms @ precision))
        coefficients[0] = max(coefficients[0], _MIN_CONSTANT)
    return NoiseModel(*(coefficients * mean_squared_error / term_means).tolist())

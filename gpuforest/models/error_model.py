"""The distribution of a regressor's errors, given a row and the moments of its members."""

from collections.abc import Callable
from dataclasses import astuple, dataclass
from types import ModuleType
from typing import NamedTuple

import numpy as np

from gpuforest.inference import traversal
from gpuforest.inference.batch import Batch
from gpuforest.models.ensemble import EnsembleMoments
from gpuforest.models.missing_values import RareMissingValues
from gpuforest.models.novelty import Widening
from gpuforest.trees.layout import Trees
from gpuforest.uncertainty.distribution import PredictiveDistribution
from gpuforest.uncertainty.noise import NoiseModel
from gpuforest.utils.arrays import Array, get_namespace
from gpuforest.utils.caching import cache_weakly


class ErrorMoments(NamedTuple):
    """The arrays are (rows, targets)."""

    center: Array
    """The members' mean, plus the predicted error."""
    spread: Array
    """The standard deviation around `center`."""
    std_obs: Array
    """The standard deviation around the members' mean."""
    is_uncalibrated: Array | None
    """Whether most of the variance is from missing values or extrapolation, which calibration has hardly seen.
    None if nowhere."""

    @classmethod
    def from_variances(
        cls, mean: Array, shift: Array | None, variance: Array, missing_value_variance: Array | None
    ) -> "ErrorMoments":
        xp, is_uncalibrated = get_namespace(mean), None
        if missing_value_variance is not None:
            is_uncalibrated, variance = missing_value_variance > variance, variance + missing_value_variance
        spread = xp.sqrt(variance)
        if shift is None:
            return cls(mean, spread, spread, is_uncalibrated)
        return cls(mean + shift, spread, xp.sqrt(variance + shift * shift), is_uncalibrated)


@dataclass(frozen=True, eq=False)
class ErrorModel:
    """The lists hold one item for each target."""

    trees: Trees
    """A small forest that predicts the absolute error. A second stage, if there is one, predicts the signed error."""
    n_stages: int
    noise_models: list[NoiseModel]
    rare_missing_values: RareMissingValues | None
    distributions: list[PredictiveDistribution]
    correlation: np.ndarray
    """(targets, targets)"""
    mean_variances: np.ndarray | None = None
    """float64 (targets,): the variance of the held-out predictions over rows. None without novelty."""

    @cache_weakly
    def _stack_noise_models(self, _backend_name: str, xp: ModuleType) -> NoiseModel:
        """Return a model whose coefficients are arrays by target, on the backend."""
        return NoiseModel(*map(xp.asarray, zip(*map(astuple, self.noise_models), strict=True)))

    def predict_moments(self, batch: Batch, moments: EnsembleMoments, widening: Widening | None) -> ErrorMoments:
        xp = batch.backend.xp
        (scale, *shifts), _, scale_variance = traversal.predict_mean_variance(self.trees, batch, self.n_stages)
        noise = self._stack_noise_models(batch.backend.name, xp)
        variance, missing = noise.predict_variance(moments.variance, scale), None
        if self.rare_missing_values:
            missing = self.rare_missing_values.predict_variance(batch)
        if batch.has_unseen_missing:  # Averaging over branches removes these variances, so add them back.
            missing = xp.zeros(variance.shape) if missing is None else missing
            missing += xp.maximum(noise.variance_coefficient, 1) * moments.missing_value_variance
            missing += noise.scale_coefficient * scale_variance
        if widening:
            variance, missing = widening.widen_variances(variance, missing, self.mean_variances)
        return ErrorMoments.from_variances(moments.mean, shifts[0] if shifts else None, variance, missing)

    def map_distributions(
        self, errors: ErrorMoments, evaluate: Callable[[PredictiveDistribution, Array, Array, int], Array]
    ) -> Array:
        """Stack `evaluate(distribution, center, spread, target)`, which is (rows, any), as (rows, targets, any)."""
        xp, results = get_namespace(errors.center), []
        for target, distribution in enumerate(self.distributions):
            arguments = errors.center[:, target], errors.spread[:, target], target
            result = evaluate(distribution, *arguments)
            if errors.is_uncalibrated is not None:
                normal_result = evaluate(distribution.get_normal(), *arguments)
                result = xp.where(errors.is_uncalibrated[:, target, None], normal_result, result)
            results.append(result)
        return results[0][:, None] if len(results) == 1 else xp.stack(results, axis=1)

    def compute_covariance(self, moments: EnsembleMoments, members: Array, std_obs: Array) -> Array:
        """Return (rows, targets, targets), from `members` of shape (members, rows, targets).

        The members' term of `std_obs**2` has the members' correlation, and the remainder has `correlation`.
        """
        xp = get_namespace(members)
        coefficients = xp.asarray([noise.variance_coefficient for noise in self.noise_models])
        centered = ((members - moments.mean) * xp.sqrt(coefficients / (len(members) - 1))).transpose(1, 0, 2)
        residual_std = xp.sqrt(xp.maximum(std_obs * std_obs - coefficients * moments.variance, 0))
        residual_covariance = residual_std[:, :, None] * xp.asarray(self.correlation) * residual_std[:, None, :]
        return centered.transpose(0, 2, 1) @ centered + residual_covariance

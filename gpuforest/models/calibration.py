"""A regressor's calibrated standard deviations and predictive distribution."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from gpuforest.inference.batch import Batch
from gpuforest.models.ensemble import EnsembleMoments
from gpuforest.models.error_model import ErrorModel, ErrorMoments
from gpuforest.models.known_settings import KnownSettings
from gpuforest.models.novelty import NoveltyModel
from gpuforest.uncertainty.conformal import check_coverage
from gpuforest.uncertainty.distribution import HeldOutCoverage
from gpuforest.uncertainty.pooled import PooledRatio
from gpuforest.utils.arrays import Array


@dataclass(frozen=True, eq=False)
class Calibration:
    error_models: list[ErrorModel]
    """One for new rows; then, if the training rows have replicates, one for the rows of `known_settings`."""
    known_settings: KnownSettings | None
    pooled_ratios: list[PooledRatio]
    """One for each target."""
    novelty: NoveltyModel | None = None
    """It widens the errors of new rows."""

    def _map_error_models(
        self, batch: Batch, moments: EnsembleMoments, compute: Callable[[ErrorModel, ErrorMoments], tuple[Array, ...]]
    ) -> tuple[Array, ...]:
        """Return, for each row, the results of `compute` under the error model that applies to it."""
        widenings = [self.novelty.predict_widening(batch) if self.novelty else None, None]
        results = [
            compute(model, model.predict_moments(batch, moments, widening))
            for model, widening in zip(self.error_models, widenings, strict=False)
        ]
        if self.known_settings is None:
            return results[0]
        is_known = self.known_settings.match_rows(batch)
        return tuple(
            batch.backend.xp.where(is_known.reshape(-1, *[1] * (new.ndim - 1)), known, new)
            for new, known in zip(*results, strict=True)
        )

    def predict_std_obs(self, batch: Batch, moments: EnsembleMoments) -> Array:
        return self._map_error_models(batch, moments, lambda _, errors: (errors.std_obs,))[0]

    def predict_std_mean(self, batch: Batch, moments: EnsembleMoments) -> Array:
        stds = [ratio.predict_std_mean(moments.variance[:, target]) for target, ratio in enumerate(self.pooled_ratios)]
        return batch.backend.xp.stack(stds, axis=1)

    def predict_quantiles(self, batch: Batch, moments: EnsembleMoments, levels: np.ndarray) -> tuple[Array, ...]:
        """Return `std_obs`, and the quantiles as (rows, targets, levels)."""

        def compute(model: ErrorModel, errors: ErrorMoments) -> tuple[Array, Array]:
            return errors.std_obs, model.map_distributions(
                errors, lambda distribution, center, spread, _: distribution.predict_quantiles(center, spread, levels)
            )

        return self._map_error_models(batch, moments, compute)

    def predict_cdf(self, batch: Batch, moments: EnsembleMoments, values: Array) -> tuple[Array, ...]:
        """Return `std_obs`, and the CDF as (rows, targets, values). `values` is (1 or rows, targets, values)."""

        def compute(model: ErrorModel, errors: ErrorMoments) -> tuple[Array, Array]:
            return errors.std_obs, model.map_distributions(
                errors, lambda table, center, spread, target: table.predict_cdf(center, spread, values[:, target])
            )

        return self._map_error_models(batch, moments, compute)

    def predict_covariance(self, batch: Batch, moments: EnsembleMoments, members: Array) -> Array:
        def compute(model: ErrorModel, errors: ErrorMoments) -> tuple[Array]:
            return (model.compute_covariance(moments, members, errors.std_obs),)

        return self._map_error_models(batch, moments, compute)[0]

    def get_interval_levels(self, coverage: float) -> np.ndarray:
        """Return the levels of a central interval. Raise if `coverage` is invalid, or unattainable for some target."""
        sizes = (min(each.effective_size for each in model.distributions) for model in self.error_models)
        check_coverage(coverage, max(sizes))
        return np.array([1 - float(coverage), 1 + float(coverage)]) / 2

    def get_held_out_coverages(self, target: int) -> list[HeldOutCoverage]:
        return [model.distributions[target].held_out for model in self.error_models]

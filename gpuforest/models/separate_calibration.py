"""The calibration of targets that have different training rows."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from gpuforest.errors import NotCalibratedError
from gpuforest.inference.batch import Batch
from gpuforest.models.bagged import MIN_CALIBRATION_GROUPS
from gpuforest.models.calibration import Calibration
from gpuforest.models.ensemble import EnsembleMoments
from gpuforest.uncertainty.distribution import HeldOutCoverage
from gpuforest.utils.arrays import Array


@dataclass(frozen=True, eq=False)
class SeparateCalibration:
    """It has the methods of `Calibration`."""

    parts: list[Calibration]
    """One for each target."""
    correlation: np.ndarray
    """float64 (targets, targets), of the standardized errors. NaN for two targets that share too few rows."""

    def _iterate_targets(self, moments: EnsembleMoments) -> Iterator[tuple[Calibration, EnsembleMoments]]:
        for target, part in enumerate(self.parts):
            yield part, EnsembleMoments(*(field[:, target : target + 1] for field in moments))

    def predict_std_obs(self, batch: Batch, moments: EnsembleMoments) -> Array:
        stds = [part.predict_std_obs(batch, column) for part, column in self._iterate_targets(moments)]
        return batch.backend.xp.concatenate(stds, axis=1)

    def predict_std_mean(self, batch: Batch, moments: EnsembleMoments) -> Array:
        stds = [part.predict_std_mean(batch, column) for part, column in self._iterate_targets(moments)]
        return batch.backend.xp.concatenate(stds, axis=1)

    def predict_quantiles(self, batch: Batch, moments: EnsembleMoments, levels: np.ndarray) -> tuple[Array, ...]:
        results = [part.predict_quantiles(batch, column, levels) for part, column in self._iterate_targets(moments)]
        return tuple(batch.backend.xp.concatenate(arrays, axis=1) for arrays in zip(*results, strict=True))

    def predict_cdf(self, batch: Batch, moments: EnsembleMoments, values: Array) -> tuple[Array, ...]:
        results = [
            part.predict_cdf(batch, column, values[:, target : target + 1])
            for target, (part, column) in enumerate(self._iterate_targets(moments))
        ]
        return tuple(batch.backend.xp.concatenate(arrays, axis=1) for arrays in zip(*results, strict=True))

    def predict_covariance(self, batch: Batch, moments: EnsembleMoments, members: Array) -> Array:
        """`members` is not used, since separate trees vary almost independently even where the errors do not."""
        if np.isnan(self.correlation).any():
            first, second = np.argwhere(np.isnan(self.correlation))[0]
            raise NotCalibratedError(
                f"predict_covariance requires at least {MIN_CALIBRATION_GROUPS} out-of-bag samples for each pair of "
                f"targets; fewer have both y[{first}] and y[{second}]."
            )
        std_obs = self.predict_std_obs(batch, moments)
        return std_obs[:, :, None] * batch.backend.asarray(self.correlation) * std_obs[:, None, :]

    def get_interval_levels(self, coverage: float) -> np.ndarray:
        for target, part in enumerate(self.parts):
            try:
                levels = part.get_interval_levels(coverage)
            except NotCalibratedError as error:
                raise NotCalibratedError(f"For y[{target}], {error}") from None
        return levels

    def get_held_out_coverages(self, target: int) -> list[HeldOutCoverage]:
        return self.parts[target].get_held_out_coverages(0)

"""A fitted bagged regressor: a regression forest or a `BaggingRegressor`."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.metrics import r2_score

from gpuforest.inference.batch import Batch
from gpuforest.inference.context import InferenceContext
from gpuforest.models.bagged import BaggedModel
from gpuforest.models.calibration import Calibration
from gpuforest.models.distribution import DistributionModel
from gpuforest.models.ensemble import EnsembleMoments
from gpuforest.models.novelty import NoveltyModel
from gpuforest.models.prediction import Prediction
from gpuforest.models.separate_calibration import SeparateCalibration
from gpuforest.uncertainty.outliers import find_inlier_range
from gpuforest.utils.arrays import Array
from gpuforest.utils.caching import cache_weakly


@dataclass(frozen=True, eq=False)
class RegressionModel(BaggedModel, DistributionModel):
    """The members, `targets` and `oob_mean` all exclude `offset`.

    The methods that take an `InferenceContext` implement those of `UncertaintyMixin`, which documents them.
    """

    offset: np.ndarray
    """float64 (targets,)"""
    targets: np.ndarray
    """float64 (training rows, targets)"""
    y_is_1d: bool
    calibration: Calibration | SeparateCalibration | None
    oob_std: np.ndarray | None
    """float64 (training rows, targets): the out-of-bag `std_obs`. None if `calibration` is."""

    def require_calibration(self) -> Calibration | SeparateCalibration:
        if self.calibration is None:
            raise self.make_calibration_error()
        return self.calibration

    def get_novelty_models(self) -> list[NoveltyModel]:
        parts = self.calibration.parts if isinstance(self.calibration, SeparateCalibration) else [self.calibration]
        return [part.novelty for part in parts if part and part.novelty]

    def get_parts(self) -> list["RegressionModel"]:
        """Return the models that hold the trees: this one, unless each target has its own."""
        return [self]

    def locate_target(self, target: int) -> tuple["RegressionModel", int]:
        """Return the part that predicts `target`, and the index of that target in it."""
        return self, target

    @cache_weakly
    def get_inlier_range(self) -> np.ndarray:
        return find_inlier_range(self.targets)

    def compute_std_mean(self, batch: Batch, moments: EnsembleMoments) -> Array:
        """Return the pooled jackknife estimate; without calibration, the standard deviation between members."""
        return self.calibration.predict_std_mean(batch, moments) if self.calibration else moments.variance**0.5

    def _compute_pointwise_std_mean(self, batch: Batch, members: Array) -> Array:
        xp = batch.backend.xp
        jackknife = self.get_jackknife(batch.backend.name, xp)
        variances = [jackknife.variance(members[:, :, target].T) for target in range(members.shape[2])]
        return xp.sqrt(xp.stack(variances, axis=1))

    def predict_mean(self, context: InferenceContext, X: Any) -> Array:
        def compute(batch: Batch) -> Array:
            return self.restore_targets(self.ensemble.predict_moments(batch).mean)

        return context.predict_array(self.encoder, X, compute, self.ensemble.estimate_cost())

    def predict_members(self, context: InferenceContext, X: Any) -> Array:
        def compute(batch: Batch) -> Array:
            members = self.transform_outputs(self.ensemble.predict_members(batch)).transpose(1, 0, 2)
            return batch.backend.xp.ascontiguousarray(members[:, :, 0] if self.y_is_1d else members)

        return context.predict_array(self.encoder, X, compute, self.ensemble.estimate_cost(return_members=True))

    def predict_batch(self, batch: Batch, levels: np.ndarray | None, is_pointwise: bool = False) -> Prediction:
        """`levels` are those of the interval."""
        moments, members = self.ensemble.predict(batch, is_pointwise)
        if is_pointwise:
            std_mean = self._compute_pointwise_std_mean(batch, members)
        else:
            std_mean = self.compute_std_mean(batch, moments)
        std_obs = interval = None
        if levels is not None:
            std_obs, bounds = self.require_calibration().predict_quantiles(batch, moments, levels)
            std_obs, interval = self.squeeze_targets(std_obs), self._restore_quantiles(bounds)
        elif self.calibration:
            std_obs = self.squeeze_targets(self.calibration.predict_std_obs(batch, moments))
        mean, std_mean, bias = map(self.squeeze_targets, (self.transform_outputs(moments.mean), std_mean, moments.bias))
        return Prediction(mean, std_obs, std_mean, batch.out_of_range, bias, interval, self.compute_novelty(batch))

    def predict_uncertainty(
        self, context: InferenceContext, X: Any, is_pointwise: bool, coverage: float | None
    ) -> Prediction:
        if self.bootstrap and not is_pointwise:
            self.require_calibration()
        levels = None if coverage is None else self.require_calibration().get_interval_levels(coverage)

        def compute(batch: Batch) -> tuple[Array, ...]:
            arrays = vars(self.predict_batch(batch, levels, is_pointwise)).values()
            return tuple(array for array in arrays if array is not None)

        mean, *others = context.predict_arrays(self.encoder, X, compute, self.estimate_cost(is_pointwise))
        std_obs = others.pop(0) if self.calibration else None
        novelty = others.pop() if self.get_novelty_models() else None
        std_mean, out_of_range, bias, interval = [*others, None][:4]
        return Prediction(mean, std_obs, std_mean, out_of_range, bias, interval, novelty)

    def predict_covariance(self, context: InferenceContext, X: Any) -> Array:
        calibration = self.require_calibration()

        def compute(batch: Batch) -> Array:
            return calibration.predict_covariance(batch, *self.ensemble.predict(batch, return_members=True))

        cost = self.estimate_cost(return_members=True).add_bytes(24 * self.ensemble.n_outputs**2)
        return context.predict_array(self.encoder, X, compute, cost)

    def predict_gradient(self, context: InferenceContext, X: Any) -> Array:
        members = self.ensemble.base_members
        if members is None:
            raise ValueError("predict_gradient requires leaf_model='linear'; got leaf_model='mean'.")

        def compute(batch: Batch) -> Array:
            return self.squeeze_targets(members.predict_gradient(batch))

        return context.predict_array(self.encoder, X, compute, self.ensemble.estimate_cost())

    def compute_oob_r2(self) -> float:
        rows = self.require_oob_rows()
        return float(r2_score(self.targets[rows], self.oob_mean[rows], sample_weight=self.bags.weights[rows]))

    def compute_oob_rmse(self) -> np.ndarray:
        """Return the weighted root mean squared error of each target."""
        rows = self.require_oob_rows()
        return np.sqrt(np.average((self.targets - self.oob_mean)[rows] ** 2, axis=0, weights=self.bags.weights[rows]))

    def compute_oob_coverage(self, coverage: float) -> float:
        calibration = self.require_calibration()
        calibration.get_interval_levels(coverage)
        by_target = map(calibration.get_held_out_coverages, range(self.ensemble.n_outputs))
        return float(np.mean([min(each.compute_coverage(coverage) for each in held_out) for held_out in by_target]))

"""The error bars of a boosted or imported model that `calibrate` has seen held-out rows for."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from gpuforest.errors import NotCalibratedError
from gpuforest.inference import traversal
from gpuforest.inference.batch import Batch, RowCost
from gpuforest.inference.context import InferenceContext
from gpuforest.inference.encoder import Encoder
from gpuforest.models.boosting import BoostingModel
from gpuforest.models.calibration import Calibration
from gpuforest.models.distribution import DistributionModel
from gpuforest.models.ensemble import EnsembleMoments
from gpuforest.models.prediction import Prediction
from gpuforest.uncertainty.conformal import check_coverage
from gpuforest.uncertainty.label_sets import LabelScores
from gpuforest.utils.arrays import Array


class ScoreEnsemble(NamedTuple):
    """The `MomentPredictor` of a regressor, for batches that `model.encoder` binned."""

    model: BoostingModel

    @property
    def n_outputs(self) -> int:
        return self.model.response.n_targets

    def estimate_cost(self) -> RowCost:
        return self.model.boosted.estimate_cost()

    def predict_moments(self, batch: Batch, out_of_bag: tuple[Array, Array] | None = None) -> EnsembleMoments:
        """The rows are held out of every tree, so `out_of_bag` is ignored. Summed trees have no variance."""
        boosted, zeros = self.model.boosted, batch.backend.xp.zeros((batch.n_rows, self.n_outputs))
        if boosted.is_averaged:
            means, variance, _ = traversal.predict_mean_variance(boosted.trees, batch)
            raw_scores = means[0].T
        else:
            raw_scores, variance = self.model.predict_raw_scores(batch), zeros
        return EnsembleMoments(self.model.response.to_targets(raw_scores).reshape(zeros.shape), variance, zeros, zeros)


@dataclass(frozen=True, eq=False)
class CalibratedRegressor(DistributionModel):
    """A view of a `BoostingModel`, which is not saved."""

    encoder: Encoder
    ensemble: ScoreEnsemble
    offset: np.ndarray
    y_is_1d: bool
    calibration: Calibration

    @classmethod
    def from_model(cls, model: BoostingModel) -> "CalibratedRegressor":
        if not isinstance(model.calibration, Calibration):
            raise _make_calibration_error()
        offset, y_is_1d = np.zeros(model.response.n_targets), model.response.target_offsets is None
        return cls(model.encoder, ScoreEnsemble(model), offset, y_is_1d, model.calibration)

    def require_calibration(self) -> Calibration:
        return self.calibration

    def estimate_cost(self) -> RowCost:
        n_bytes, n_traversals = self.ensemble.estimate_cost()
        return RowCost(
            n_bytes + 10 * len(self.encoder.edges.low), n_traversals + len(self.calibration.error_models[0].trees)
        )

    def predict_batch(self, batch: Batch, levels: np.ndarray | None) -> Prediction:
        """`levels` are those of the interval."""
        moments, interval = self.ensemble.predict_moments(batch), None
        if levels is None:
            std_obs = self.calibration.predict_std_obs(batch, moments)
        else:
            std_obs, bounds = self.calibration.predict_quantiles(batch, moments, levels)
            interval = self.squeeze_targets(bounds)
        mean, std_obs, bias = map(self.squeeze_targets, (moments.mean, std_obs, moments.bias))
        return Prediction(mean, std_obs, None, batch.out_of_range, bias, interval)

    def predict_uncertainty(self, context: InferenceContext, X: Any, coverage: float | None) -> Prediction:
        levels = None if coverage is None else self.calibration.get_interval_levels(coverage)

        def compute(batch: Batch) -> tuple[Array, ...]:
            return tuple(array for array in vars(self.predict_batch(batch, levels)).values() if array is not None)

        mean, std_obs, *others = context.predict_arrays(self.encoder, X, compute, self.estimate_cost())
        return Prediction(mean, std_obs, None, *others)


def predict_set(
    model: BoostingModel, context: InferenceContext, X: Any, coverage: float, class_conditional: bool
) -> Array:
    if not isinstance(model.calibration, LabelScores):
        raise _make_calibration_error()
    check_coverage(coverage, model.calibration.overall.effective_size)
    thresholds = model.calibration.get_thresholds(coverage, class_conditional)

    def compute(batch: Batch) -> Array:
        probabilities = model.response.to_probabilities(model.predict_raw_scores(batch))
        is_most_probable = probabilities == probabilities.max(axis=1, keepdims=True)
        return is_most_probable | (probabilities >= batch.backend.asarray(thresholds))

    return context.predict_array(model.encoder, X, compute, model.boosted.estimate_cost())


def _make_calibration_error() -> NotCalibratedError:
    return NotCalibratedError(
        "A boosted or imported model has error bars only after calibrate(X, y), on samples that it was not trained on."
    )

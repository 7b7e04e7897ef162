"""The predictions that need only a regressor's moments and its calibration, whether or not it is bagged."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from gpuforest.inference.batch import Batch, RowCost
from gpuforest.inference.context import InferenceContext
from gpuforest.inference.encoder import Encoder
from gpuforest.inference.inputs import open_input
from gpuforest.models.calibration import Calibration
from gpuforest.models.ensemble import MomentPredictor
from gpuforest.models.separate_calibration import SeparateCalibration
from gpuforest.utils.arrays import Array, get_namespace

_BYTES_PER_POINT = 48
"""The temporary arrays of one quantile, or of one value of the CDF."""


class DistributionModel(ABC):
    """The methods that take an `InferenceContext` implement those of `DistributionMixin`, which documents them."""

    encoder: Encoder
    ensemble: MomentPredictor
    offset: np.ndarray
    y_is_1d: bool

    @abstractmethod
    def require_calibration(self) -> Calibration | SeparateCalibration: ...

    @abstractmethod
    def estimate_cost(self) -> RowCost:
        """Return the cost of one row's error bars."""

    def squeeze_targets(self, values: Array) -> Array:
        """Drop axis 1, the targets, if `y` had no such axis."""
        return values[:, 0] if self.y_is_1d else values

    def transform_outputs(self, values: Array) -> Array:
        """Convert the last axis from the outputs of the members to targets, by adding `offset`."""
        return values + get_namespace(values).asarray(self.offset) if self.offset.any() else values

    def restore_targets(self, values: Array) -> Array:
        """Convert (rows, targets) to the origin and shape of `y`."""
        return self.squeeze_targets(self.transform_outputs(values))

    def _restore_quantiles(self, quantiles: Array) -> Array:
        """Convert (rows, targets, levels) to the origin and shape of `y`."""
        if self.offset.any():
            quantiles += get_namespace(quantiles).asarray(self.offset[:, None])
        return self.squeeze_targets(quantiles)

    def predict_mean_std(self, context: InferenceContext, X: Any) -> tuple[Array, ...]:
        calibration = self.require_calibration()

        def compute(batch: Batch) -> tuple[Array, Array]:
            moments = self.ensemble.predict_moments(batch)
            return self.restore_targets(moments.mean), self.squeeze_targets(calibration.predict_std_obs(batch, moments))

        return context.predict_arrays(self.encoder, X, compute, self.estimate_cost())

    def _estimate_distribution_cost(self, n_points: int) -> RowCost:
        return self.estimate_cost().add_bytes(_BYTES_PER_POINT * self.ensemble.n_outputs * n_points)

    def predict_quantiles(self, context: InferenceContext, X: Any, levels: np.ndarray) -> Array:
        calibration = self.require_calibration()

        def compute(batch: Batch) -> Array:
            _, quantiles = calibration.predict_quantiles(batch, self.ensemble.predict_moments(batch), levels)
            return self._restore_quantiles(quantiles)

        return context.predict_array(self.encoder, X, compute, self._estimate_distribution_cost(len(levels)))

    def predict_interval(self, context: InferenceContext, X: Any, coverage: float) -> Array:
        return self.predict_quantiles(context, X, self.require_calibration().get_interval_levels(coverage))

    def predict_cdf(self, context: InferenceContext, X: Any, values: np.ndarray) -> Array:
        """`values` is (1 or rows, 1 or targets, values)."""
        calibration, table = self.require_calibration(), open_input(X)
        if len(values) not in (1, table.shape[0]) or values.shape[1] not in (1, self.ensemble.n_outputs):
            raise ValueError(
                f"values must have one row for each of the {table.shape[0]} rows of X, and one entry for each of the "
                f"{self.ensemble.n_outputs} target(s), or be one list for all; got {len(values)} and {values.shape[1]}."
            )

        def compute(batch: Batch, rows: slice) -> tuple[Array]:
            tile_values = batch.backend.asarray((values if len(values) == 1 else values[rows]) - self.offset[:, None])
            _, probabilities = calibration.predict_cdf(batch, self.ensemble.predict_moments(batch), tile_values)
            return (self.squeeze_targets(probabilities),)

        cost = self._estimate_distribution_cost(values.shape[2])
        return context.map_tiles(self.encoder, table, compute, cost, "Predicting")[0]

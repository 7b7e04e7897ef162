"""A fitted regression forest whose training rows lack some of their targets."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from gpuforest.inference.batch import Batch
from gpuforest.inference.context import InferenceContext
from gpuforest.models.regression import RegressionModel
from gpuforest.models.separate_calibration import SeparateCalibration
from gpuforest.models.separate_ensemble import SeparateEnsemble
from gpuforest.trees.layout import LeafRows
from gpuforest.utils.arrays import Array, get_namespace
from gpuforest.utils.caching import cache_weakly


@dataclass(frozen=True, eq=False)
class SeparateTargetsModel(RegressionModel):
    """Each target has its own forest, on the rows that have it. The forests share `encoder` and `bags`.

    `targets`, `oob_mean` and `oob_std` are NaN where a row lacks a target. `leaf_rows` and `max_features` are None.
    """

    ensemble: SeparateEnsemble
    calibration: SeparateCalibration | None
    target_leaf_rows: list[LeafRows]
    """They index the rows that have the target."""
    target_max_features: np.ndarray
    """int64 (targets,)"""

    @property
    def is_forest(self) -> bool:
        return True

    @cache_weakly
    def get_parts(self) -> list[RegressionModel]:
        return [self._extract_target(target) for target in range(self.ensemble.n_outputs)]

    def locate_target(self, target: int) -> tuple[RegressionModel, int]:
        return self.get_parts()[target], 0

    def _extract_target(self, target: int) -> RegressionModel:
        """Return the model of one target, in which the rows that lack it count as rows of weight 0."""
        is_observed, column = ~np.isnan(self.targets[:, target]), slice(target, target + 1)
        return RegressionModel(
            encoder=self.encoder,
            ensemble=self.ensemble.parts[target],
            bags=self.bags.restrict_to_rows(np.flatnonzero(is_observed)),
            bootstrap=self.bootstrap,
            nonzero_weight_mask=self.scatter_to_input_rows(is_observed, False),
            row_labels=self.row_labels,
            gains=None,
            leaf_rows=self.target_leaf_rows[target],
            max_features=int(self.target_max_features[target]),
            oob_mean=self.oob_mean[is_observed, column],
            offset=self.offset[column],
            targets=self.targets[is_observed, column],
            y_is_1d=True,
            calibration=None if self.calibration is None else self.calibration.parts[target],
            oob_std=None if self.oob_std is None else self.oob_std[is_observed, column],
        )

    def get_inlier_range(self) -> np.ndarray:
        return np.hstack([part.get_inlier_range() for part in self.get_parts()])

    def _compute_pointwise_std_mean(self, batch: Batch, members: Array) -> Array:
        stds = [
            part._compute_pointwise_std_mean(batch, members[:, :, i : i + 1]) for i, part in enumerate(self.get_parts())
        ]
        return batch.backend.xp.concatenate(stds, axis=1)

    def predict_gradient(self, context: InferenceContext, X: Any) -> Array:
        gradients = [part.predict_gradient(context, X) for part in self.get_parts()]
        return get_namespace(gradients[0]).stack(gradients, axis=1)

    def compute_oob_r2(self) -> float:
        return float(np.mean([part.compute_oob_r2() for part in self.get_parts()]))

    def compute_oob_rmse(self) -> np.ndarray:
        return np.concatenate([part.compute_oob_rmse() for part in self.get_parts()])

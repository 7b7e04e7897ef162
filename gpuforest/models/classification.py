"""A fitted classification forest."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from gpuforest.data.classes import Classes
from gpuforest.inference.batch import Batch
from gpuforest.inference.context import InferenceContext
from gpuforest.models.bagged import BaggedModel
from gpuforest.models.class_calibration import ClassCalibration
from gpuforest.models.novelty import NoveltyModel
from gpuforest.models.probabilities import compute_probabilities, expand_probabilities
from gpuforest.uncertainty.shrinkage import Shrinkage
from gpuforest.utils.arrays import Array


@dataclass(frozen=True, eq=False)
class ClassificationModel(BaggedModel):
    """With two classes the trees have one output, the probability of class 1. Otherwise each class is an output.

    The methods that take an `InferenceContext` implement those of `RandomForestClassifier`, which documents them.
    """

    classes: Classes
    class_indices: np.ndarray
    """int32 (training rows,)"""
    oob_accuracy: float
    shrinkage: Shrinkage | None
    """None for hard voting, and in a model from format 1."""
    calibration: ClassCalibration | None

    def require_calibration(self) -> ClassCalibration:
        if self.calibration is None:
            raise self.make_calibration_error()
        return self.calibration

    def get_novelty_models(self) -> list[NoveltyModel]:
        return [self.calibration.novelty] if self.calibration and self.calibration.novelty else []

    def transform_outputs(self, outputs: Array) -> Array:
        """Convert the last axis from the outputs of the trees to probabilities in the order of `classes_`."""
        return self.classes.sort_by_label(compute_probabilities(outputs, len(self.classes), self.shrinkage))

    def _compute_probabilities(self, batch: Batch) -> Array:
        return self.transform_outputs(self.ensemble.predict_moments(batch).mean)

    def predict_labels(self, context: InferenceContext, X: Any) -> Array:
        def compute(batch: Batch) -> Array:
            mean = self.ensemble.predict_moments(batch).mean
            return compute_probabilities(mean, len(self.classes), self.shrinkage).argmax(axis=1)

        class_indices = context.predict_array(self.encoder, X, compute, self.ensemble.estimate_cost())
        return self.classes.decode_indices(class_indices)

    def predict_proba(self, context: InferenceContext, X: Any) -> Array:
        return context.predict_array(self.encoder, X, self._compute_probabilities, self.ensemble.estimate_cost())

    def predict_proba_std(self, context: InferenceContext, X: Any) -> tuple[Array, ...]:
        ratio = self.require_calibration().pooled_ratio

        def compute(batch: Batch) -> tuple[Array, Array]:
            moments = self.ensemble.predict_moments(batch)
            std = ratio.predict_std_mean(moments.variance)
            std = batch.backend.xp.concatenate([std, std], axis=1) if len(self.classes) == 2 else std
            std = self.shrinkage.shrink_std(std) if self.shrinkage else std
            return self.transform_outputs(moments.mean), self.classes.sort_by_label(std)

        return context.predict_arrays(self.encoder, X, compute, self.ensemble.estimate_cost())

    def predict_set(self, context: InferenceContext, X: Any, coverage: float, class_conditional: bool) -> Array:
        calibration = self.require_calibration()
        calibration.check_coverage(coverage)

        def compute(batch: Batch) -> Array:
            moments = self.ensemble.predict_moments(batch)
            votes = expand_probabilities(moments.mean, len(self.classes))
            is_in_set = calibration.predict_set(
                batch, votes, moments.missing_value_variance, coverage, class_conditional
            )
            probabilities = self.shrinkage.shrink_probabilities(votes) if self.shrinkage else votes
            return self.classes.sort_by_label(is_in_set | (probabilities == probabilities.max(axis=1, keepdims=True)))

        return context.predict_array(self.encoder, X, compute, self.ensemble.estimate_cost())

    def predict_members(self, context: InferenceContext, X: Any) -> Array:
        def compute(batch: Batch) -> Array:
            return self.transform_outputs(self.ensemble.predict_members(batch).transpose(1, 0, 2))

        return context.predict_array(self.encoder, X, compute, self.ensemble.estimate_cost(return_members=True))

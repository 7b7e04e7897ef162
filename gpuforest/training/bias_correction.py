"""Adds a forest on the same bags that predicts the members' signed out-of-bag error."""

from dataclasses import dataclass, replace

import numpy as np

from gpuforest.backends.protocol import ProgressCallback
from gpuforest.data.bootstrap import Bags, cap_weights
from gpuforest.inference.training_data import BinnedDataset
from gpuforest.models.ensemble import Ensemble
from gpuforest.training.bagged_dataset import BaggingConfig
from gpuforest.training.error_model import fit_step_sizes
from gpuforest.training.forest import grow_forest
from gpuforest.training.regression import MemberTrainer, TrainedMembers
from gpuforest.trees.layout import Trees
from gpuforest.utils.arrays import Array
from gpuforest.utils.progress import ignore_progress


@dataclass(frozen=True)
class BiasCorrectingTrainer:
    trainer: MemberTrainer

    @property
    def is_shift_equivariant(self) -> bool:
        return self.trainer.is_shift_equivariant

    def train_members(
        self,
        dataset: BinnedDataset,
        targets: Array,
        bags: Bags,
        rng: np.random.Generator,
        report_progress: ProgressCallback,
    ) -> TrainedMembers:
        members, xp = self.trainer.train_members(dataset, targets, bags, rng, report_progress), dataset.backend.xp
        errors = xp.nan_to_num(targets - members.ensemble.predict_out_of_bag(dataset, bags)[0])

        def grow_trees(bags: Bags, report_progress: ProgressCallback = ignore_progress) -> Trees:
            return grow_forest(dataset.batch, errors, bags, members.forest_params, rng, report_progress).trees

        def add_correction(ensemble: Ensemble, trees: Trees) -> Ensemble:
            return ensemble.add_stage(replace(trees, values=trees.values * steps))

        trees = grow_trees(bags, report_progress)
        predicted = xp.nan_to_num(Ensemble.from_trees(trees).predict_out_of_bag(dataset, bags)[0])
        steps = fit_step_sizes(errors, predicted, cap_weights(bags.weights))
        if not steps.any():
            return members
        return members._replace(
            ensemble=add_correction(members.ensemble, trees),
            retrain=lambda bags: add_correction(members.retrain(bags), grow_trees(bags)),
            correction_steps=steps,
        )


def add_bias_correction(trainer: MemberTrainer, config: BaggingConfig) -> tuple[MemberTrainer, BaggingConfig]:
    """For `bias_correction=True`."""
    if not config.bootstrap:
        raise ValueError("bias_correction=True requires bootstrap=True, for out-of-bag errors; got bootstrap=False.")
    return BiasCorrectingTrainer(trainer), config._replace(n_stages=2)

"""Trains a bagged regressor around members of any type."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np

from gpuforest.backends.protocol import Backend, ForestParams, ProgressCallback
from gpuforest.data.bootstrap import Bags
from gpuforest.data.targets import find_exact_offset, read_targets
from gpuforest.inference.training_data import BinnedDataset, TrainingData
from gpuforest.models.ensemble import Ensemble
from gpuforest.models.regression import RegressionModel
from gpuforest.training.bagged_dataset import BaggedDataset, BaggingConfig
from gpuforest.training.calibration import calibrate_regressor
from gpuforest.training.novelty import NoveltyTrainer
from gpuforest.trees.layout import LeafRows
from gpuforest.utils.arrays import Array, to_host
from gpuforest.utils.progress import track_progress


class TrainedMembers(NamedTuple):
    ensemble: Ensemble
    gains: np.ndarray | None
    """As in `BaggedModel`."""
    forest_params: ForestParams
    """For the trees of the bias correction."""
    retrain: Callable[[Bags], Ensemble]
    """Trains members on other bags, with the parameters that tuning chose for these."""
    leaf_rows: LeafRows | None = None
    correction_steps: np.ndarray | None = None
    """The step size of the bias correction for each target, if there is one."""


class MemberTrainer(Protocol):
    """Trains the members of a bagged model."""

    @property
    def is_shift_equivariant(self) -> bool:
        """Whether adding a constant to the targets adds it to the predictions, so that an offset may be removed."""

    def train_members(
        self,
        dataset: BinnedDataset,
        targets: Array,
        bags: Bags,
        rng: np.random.Generator,
        report_progress: ProgressCallback,
    ) -> TrainedMembers:
        """Train one member for each bag. `targets` is as in `ForestJob`. Arrays by row are on the backend."""


def train_regression_model(
    backend: Backend,
    data: TrainingData,
    config: BaggingConfig,
    trainer: MemberTrainer,
    rng: np.random.Generator,
) -> RegressionModel:
    """Train the members, and calibrate on their out-of-bag errors."""
    with data.remap_error_rows(), track_progress("Fitting", config.n_steps, config.verbose) as report_progress:
        targets = backend.asarray(read_targets(data.y))
        offset = find_exact_offset(targets) if trainer.is_shift_equivariant else np.zeros(targets.shape[1])
        targets -= backend.asarray(offset)
        bagged = BaggedDataset.from_data(backend, data, targets, config, rng)
        return train_on_bags(bagged, targets, offset, data, config, trainer, rng, report_progress)


def train_on_bags(
    bagged: BaggedDataset,
    targets: Array,
    offset: np.ndarray,
    data: TrainingData,
    config: BaggingConfig,
    trainer: MemberTrainer,
    rng: np.random.Generator,
    report_progress: ProgressCallback,
) -> RegressionModel:
    """`targets` is on the backend, and excludes `offset`."""
    members = trainer.train_members(bagged.dataset, targets, bagged.bags, rng, report_progress)
    correction_steps = np.zeros(targets.shape[1]) if members.correction_steps is None else members.correction_steps
    oob_moments = members.ensemble.predict_out_of_bag(bagged.dataset, bagged.bags)
    calibration = oob_std = None
    if bagged.can_calibrate():
        novelty_trainer = NoveltyTrainer(members.ensemble, members.gains) if config.novelty else None
        calibration, oob_std = calibrate_regressor(
            members.ensemble, members.retrain, bagged, targets, oob_moments, correction_steps, novelty_trainer, rng
        )
    return RegressionModel(
        encoder=bagged.dataset.encoder,
        ensemble=members.ensemble,
        bags=bagged.bags.to_host(),
        bootstrap=config.bootstrap,
        nonzero_weight_mask=data.nonzero_weight_mask,
        gains=members.gains,
        leaf_rows=members.leaf_rows,
        max_features=members.forest_params.max_features if members.leaf_rows else None,
        oob_mean=to_host(oob_moments[0]),
        offset=offset,
        targets=to_host(targets),
        y_is_1d=data.y.ndim == 1,
        calibration=calibration,
        oob_std=None if oob_std is None else to_host(oob_std),
    )

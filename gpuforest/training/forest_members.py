"""The members of a forest. Each class implements `MemberTrainer`."""

from dataclasses import dataclass

import numpy as np

from gpuforest.backends.protocol import ForestParams, GrownForest, ProgressCallback
from gpuforest.data.bootstrap import Bags
from gpuforest.inference.training_data import BinnedDataset
from gpuforest.models.bagged import BaggedModel
from gpuforest.models.ensemble import Ensemble
from gpuforest.models.linear_leaves import LinearLeaves
from gpuforest.training.class_leaves import finish_leaves
from gpuforest.training.forest import compute_target_scales, grow_forest
from gpuforest.training.forest_config import ForestConfig, count_rows
from gpuforest.training.forest_warm_start import prepend_trees
from gpuforest.training.importances import compute_oob_gains
from gpuforest.training.linear_leaves import DesignMatrix, compute_min_leaf_rows, fit_linear_leaves
from gpuforest.training.regression import TrainedMembers
from gpuforest.training.slope_correction import correct_slopes
from gpuforest.utils.arrays import Array, to_host
from gpuforest.utils.progress import ignore_progress


def _grow_missing_trees(
    previous: BaggedModel | None,
    dataset: BinnedDataset,
    targets: Array,
    bags: Bags,
    params: ForestParams,
    rng: np.random.Generator,
    report_progress: ProgressCallback,
) -> GrownForest:
    """Return one tree for each bag. In a warm start, the first are those of `previous`."""
    n_kept = 0 if previous is None else len(previous.bags)
    report_progress(n_kept)
    grown = grow_forest(dataset.batch, targets, bags.select(n_kept, len(bags)), params, rng, report_progress)
    return grown if previous is None else prepend_trees(previous, grown)


@dataclass(frozen=True)
class TreeTrainer:
    """Trees with the mean target in each leaf."""

    config: ForestConfig
    previous: BaggedModel | None = None
    is_shift_equivariant = True

    def train_members(
        self,
        dataset: BinnedDataset,
        targets: Array,
        bags: Bags,
        rng: np.random.Generator,
        report_progress: ProgressCallback,
    ) -> TrainedMembers:
        params = self.config.resolve_params(dataset, targets, bags, rng)
        trees, leaf_rows, gains = _grow_missing_trees(
            self.previous, dataset, targets, bags, params, rng, report_progress
        )

        def retrain(bags: Bags) -> Ensemble:
            return Ensemble.from_trees(grow_forest(dataset.batch, targets, bags, params, rng).trees)

        gains = compute_oob_gains(dataset.batch, targets, bags, trees, gains)
        return TrainedMembers(Ensemble.from_trees(trees), gains, params, retrain, leaf_rows)


@dataclass(frozen=True)
class ClassTreeTrainer:
    """Trees with class probabilities or a vote in each leaf."""

    config: ForestConfig
    n_classes: int
    voting: str
    previous: BaggedModel | None = None
    is_shift_equivariant = False

    def train_members(
        self,
        dataset: BinnedDataset,
        targets: Array,
        bags: Bags,
        rng: np.random.Generator,
        report_progress: ProgressCallback,
    ) -> TrainedMembers:
        def finish(ensemble: Ensemble) -> Ensemble:
            return Ensemble.from_trees(finish_leaves(ensemble.get_tree_stages()[0], self.n_classes, self.voting))

        members = TreeTrainer(self.config, self.previous).train_members(dataset, targets, bags, rng, report_progress)
        return members._replace(ensemble=finish(members.ensemble), retrain=lambda bags: finish(members.retrain(bags)))


@dataclass(frozen=True)
class LinearTreeTrainer:
    """Trees with a ridge regression in each leaf."""

    config: ForestConfig
    previous: BaggedModel | None = None
    is_shift_equivariant = True

    def train_members(
        self,
        dataset: BinnedDataset,
        targets: Array,
        bags: Bags,
        rng: np.random.Generator,
        report_progress: ProgressCallback,
    ) -> TrainedMembers:
        min_leaf_rows = compute_min_leaf_rows(int((~dataset.encoder.edges.categorical).sum()))
        min_samples_leaf = count_rows(self.config.min_samples_leaf, len(targets))
        config = self.config._replace(min_samples_leaf=max(min_samples_leaf, min_leaf_rows))
        design = DesignMatrix.from_batch(dataset.batch)
        residuals, slopes = design.detrend_targets(targets, bags.weights)
        params = config.resolve_params(dataset, residuals, bags, rng)

        def train(
            bags: Bags, previous: BaggedModel | None = None, report_progress: ProgressCallback = ignore_progress
        ) -> tuple[LinearLeaves, GrownForest]:
            grown = _grow_missing_trees(previous, dataset, residuals, bags, params, rng, report_progress)
            return fit_linear_leaves(dataset.backend, design, to_host(targets), bags.to_host(), *grown[:2]), grown

        def make_ensemble(leaves: LinearLeaves) -> Ensemble:
            return Ensemble(len(leaves.trees), targets.shape[1], leaves, None)

        leaves, (trees, leaf_rows, gains) = train(bags, self.previous, report_progress)
        ensemble = make_ensemble(correct_slopes(leaves, dataset, rng))
        gains, scales = (
            compute_oob_gains(dataset.batch, residuals, bags, trees, gains),
            compute_target_scales(residuals),
        )
        # The variance that the linear trend explains counts as gain too.
        gains[design.features] += len(targets) * ((slopes / (1 if scales is None else scales)) ** 2).sum(axis=1)
        correction_params = params._replace(min_samples_leaf=min_samples_leaf)
        return TrainedMembers(ensemble, gains, correction_params, lambda bags: make_ensemble(train(bags)[0]), leaf_rows)

"""Trains the members of an auto ensemble: three families on the same bags, weighted by their out-of-bag errors."""

import itertools
import math
from dataclasses import dataclass

import numpy as np

from gpuforest.backends.constants import MISSING_BIN_8
from gpuforest.backends.protocol import ProgressCallback
from gpuforest.data.bootstrap import Bags, cap_weights
from gpuforest.inference.training_data import BinnedDataset
from gpuforest.losses import LogLoss, SquaredError
from gpuforest.models.ensemble import Ensemble
from gpuforest.models.probabilities import select_probabilities
from gpuforest.models.stack import StackedMembers
from gpuforest.training.bagging import BoostedMemberTrainer
from gpuforest.training.bias_correction import BiasCorrectingTrainer
from gpuforest.training.boosting_model import BoostingConfig
from gpuforest.training.forest_config import ForestConfig
from gpuforest.training.forest_members import ClassTreeTrainer, TreeTrainer
from gpuforest.training.linear_members import RidgeProblem
from gpuforest.training.regression import MemberTrainer, TrainedMembers
from gpuforest.uncertainty.outliers import find_inlier_range
from gpuforest.utils.arrays import Array, sample_indices, to_host

_MAX_ROUNDS, _MAX_STEP_DIVISOR = 200, 3
_MAX_BOOSTED_CLASSES = 64
"""Boosting grows a tree for each class in each round."""
_MAX_SCORED_VALUES = 1 << 14
_WEIGHT_STEPS = 20
"""Weights are multiples of its reciprocal, so a family that adds little gets exactly 0."""


@dataclass(frozen=True)
class StackTrainer:
    n_classes: int
    """0 for a regression."""
    is_shift_equivariant = True

    def _make_forest_trainer(self, n_features: int) -> MemberTrainer:
        config = ForestConfig(max(16, 2 * math.isqrt(n_features)), 1, None, "random")
        if self.n_classes:
            return ClassTreeTrainer(config, self.n_classes, "soft")
        return BiasCorrectingTrainer(TreeTrainer(config))

    def _make_boosting_trainer(self, n_rows: int, n_features: int, n_projections: int) -> MemberTrainer:
        """The mean of the members removes the noise of large steps and of few features at each node."""
        config = BoostingConfig(
            n_estimators=int(_MAX_ROUNDS * min(1, 3 / (self.n_classes or 1)) ** 0.5),
            learning_rate=0.2,
            max_leaf_nodes=int(np.clip(n_rows**0.5 / 2, 6, 64)),
            min_samples_leaf=1,
            max_depth=None,
            subsample=1.0,
            colsample=min(1.0, 32 / n_features + 0.05),
            max_features=0.2,
            l2_regularization=5.0,
            max_bins=MISSING_BIN_8,
            early_stopping=True,
            validation_fraction=0.1,
            n_iter_no_change=20,
            categorical_features=None,
            verbose=False,
        )
        return BoostedMemberTrainer(
            config, LogLoss() if self.n_classes else SquaredError(), self.n_classes, _MAX_STEP_DIVISOR, n_projections
        )

    def train_members(
        self,
        dataset: BinnedDataset,
        targets: Array,
        bags: Bags,
        rng: np.random.Generator,
        report_progress: ProgressCallback,
    ) -> TrainedMembers:
        (n_features, n_rows), arguments = dataset.batch.X_binned.shape, (dataset, targets, bags, rng, report_progress)
        forest = self._make_forest_trainer(n_features).train_members(*arguments)
        assert forest.gains is not None
        ridge, n_outputs = (
            RidgeProblem.from_dataset(dataset, targets, self.n_classes, forest.gains, bags, rng),
            forest.ensemble.n_outputs,
        )

        def train_linear(bags: Bags) -> Ensemble:
            return Ensemble(len(bags), n_outputs, ridge.fit_members(dataset.backend, bags), None)

        families = {"forest": forest.ensemble, "linear": train_linear(bags)}
        retrainers = {"forest": forest.retrain, "linear": train_linear}
        if self.n_classes <= _MAX_BOOSTED_CLASSES:
            n_projections = n_features - len(dataset.encoder.schema)
            boosting = self._make_boosting_trainer(n_rows, n_features, n_projections).train_members(*arguments)
            families["boosting"], retrainers["boosting"] = boosting.ensemble, boosting.retrain
        weights = self._choose_weights(list(families.values()), dataset, targets, bags, rng)
        names = list(itertools.compress(families, weights))

        def stack(ensembles: list[Ensemble]) -> Ensemble:
            return Ensemble(
                ensembles[0].n_members, n_outputs, StackedMembers(names, ensembles, weights[weights > 0]), None
            )

        return TrainedMembers(
            stack([families[name] for name in names]),
            forest.gains,
            forest.forest_params,
            lambda bags: stack([retrainers[name](bags) for name in names]),
        )

    def _choose_weights(
        self, families: list[Ensemble], dataset: BinnedDataset, targets: Array, bags: Bags, rng: np.random.Generator
    ) -> np.ndarray:
        """Search a grid of convex weights for the lowest out-of-bag squared error or log loss."""
        backend, rows = dataset.backend, np.flatnonzero(to_host(bags.count_oob_members()) >= 2)
        if not len(rows):
            return np.eye(len(families))[0]
        rows = rows[sample_indices(rng, len(rows), max(256, _MAX_SCORED_VALUES // families[0].n_outputs))]
        sample, bags, y = dataset.take(rows), bags.take(backend.asarray(rows)), to_host(targets[backend.asarray(rows)])
        out_of_bag = backend.asarray(bags.counts), bags.blocks
        moments = [family.predict_moments(sample, out_of_bag) for family in families]
        means, variances = (np.array([to_host(each[field]) for each in moments]) for field in range(2))
        row_weights, steps = to_host(cap_weights(bags.weights)), range(_WEIGHT_STEPS + 1)
        grid = (
            np.array([w for w in itertools.product(steps, repeat=len(families)) if sum(w) == _WEIGHT_STEPS])
            / _WEIGHT_STEPS
        )
        if self.n_classes:
            probabilities = select_probabilities(means, y.ravel().astype(int), self.n_classes)
            return grid[(np.log(grid @ probabilities + 1 / len(targets)) @ row_weights).argmax()]
        low, high = find_inlier_range(targets)
        row_weights, scales = row_weights * ((low <= y) & (y <= high)).all(axis=1), np.where(high > low, high - low, 1)
        errors = ((means - y) / scales * np.sqrt(row_weights)[:, None]).reshape(len(families), -1)
        # Only a third of the members are out of bag. Their extra variance would penalize the forest most.
        extra = (variances / scales / scales).sum(axis=2) @ (
            row_weights * (1 / to_host(bags.count_oob_members()) - 1 / len(bags))
        )
        covariance = errors @ errors.T - np.diag(extra)
        return grid[((grid @ covariance) * grid).sum(axis=1).argmin()]

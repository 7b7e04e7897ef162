"""The members of a `BaggingRegressor`. Both classes implement `MemberTrainer`."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import clone

from gpuforest.backends.protocol import ForestParams, ProgressCallback
from gpuforest.data.bootstrap import Bags
from gpuforest.data.sparse_bins import map_feature_bins
from gpuforest.inference.batch import Batch
from gpuforest.inference.training_data import BinnedDataset
from gpuforest.losses import Loss
from gpuforest.models.boosting import Response
from gpuforest.models.ensemble import BaseMembers, Ensemble
from gpuforest.models.members import BoostedMembers, SklearnMembers, read_sklearn_input
from gpuforest.objectives import SoftmaxObjective
from gpuforest.training.boosting import BoostingDataset, BoostingParams, BoostingResult, run_boosting
from gpuforest.training.boosting_model import BoostingConfig
from gpuforest.training.boosting_targets import RegressionTargetEncoder
from gpuforest.training.forest import NO_DEPTH_LIMIT
from gpuforest.training.level_codes import find_crowded_features
from gpuforest.training.monotonic import read_monotonic_signs
from gpuforest.training.regression import TrainedMembers
from gpuforest.trees.layout import Trees
from gpuforest.trees.level_sets import join_boosted_trees
from gpuforest.uncertainty.outliers import find_inlier_range
from gpuforest.utils.arrays import Array, compute_offsets, sample_indices, to_host
from gpuforest.utils.progress import ignore_progress

_N_TUNING_MEMBERS = 5
_ROUND_MULTIPLIER = 1.5
"""The mean of many members benefits from more rounds than a single member does."""
_N_PERMUTED_MEMBERS, _MAX_PERMUTED_ROWS, _PERMUTED_CELLS = 16, 512, 1 << 22


@dataclass(frozen=True)
class BoostedMemberTrainer:
    """Boosted models that share one binned table. Early stopping runs once, on the out-of-bag rows of a few bags."""

    config: BoostingConfig
    loss: Loss
    n_classes: int = 0
    """From 3 on, the softmax objective replaces `loss`."""
    max_step_divisor: float = 1
    """If early stopping leaves rounds unused, divide the learning rate by up to this, and use them."""
    n_optional_features: int = 0
    """The last features are used only if they lower the loss of early stopping."""

    @property
    def is_shift_equivariant(self) -> bool:
        return self.loss.follows_shift

    def _encode_targets(self, batch: Batch, targets: np.ndarray) -> BoostingDataset:
        if targets.ndim == 1:
            return BoostingDataset(batch, targets[None], None, len(targets), SoftmaxObjective(self.n_classes))
        response = Response(self.loss.link)  # Without an offset, since the bagged model has subtracted it.
        encoded = [RegressionTargetEncoder([self.loss]).encode_target(column, "y", response) for column in targets.T]
        return BoostingDataset(batch, np.array([each.y for each in encoded]), None, len(targets), encoded[0].objective)

    def train_members(
        self,
        dataset: BinnedDataset,
        targets: Array,
        bags: Bags,
        rng: np.random.Generator,
        report_progress: ProgressCallback,
    ) -> TrainedMembers:
        targets, bags = to_host(targets), bags.to_host()
        all_rows = self._encode_targets(dataset.batch, targets)
        n_targets, n_outputs = len(all_rows.y), self.n_classes if targets.ndim == 1 else targets.shape[1]
        targets = targets.reshape(len(targets), -1)
        tuning_members = np.flatnonzero((bags.counts == 0).any(axis=1))[:_N_TUNING_MEMBERS]
        early_stopping = self.config.uses_early_stopping(len(targets), has_validation_data=False)
        early_stopping &= len(tuning_members) > 0
        signs = read_monotonic_signs(self.config.monotonic_cst, dataset.encoder.schema)
        params = self.config.resolve_params(len(targets), early_stopping, [], signs)
        if early_stopping:
            # One outlier would stop every member after its first round.
            low, high = (-np.inf, np.inf) if self.n_classes else find_inlier_range(targets)
            tuning_bags = replace(bags, weights=bags.weights * ((low <= targets) & (targets <= high)).all(axis=1))
            candidates = [all_rows]
            if self.n_optional_features:
                candidates.append(
                    all_rows._replace(batch=_clear_last_features(dataset.batch, self.n_optional_features))
                )
            tunings = [
                _boost_members(each, tuning_bags, tuning_members, params, ignore_progress) for each in candidates
            ]
            all_rows, tuning = min(zip(candidates, tunings, strict=True), key=lambda pair: _sum_best_losses(pair[1]))
            best_rounds = np.concatenate([result.n_kept_rounds for result in tuning]).reshape(-1, n_targets)
            n_rounds = min(params.n_rounds, int(np.median(best_rounds, axis=0).max() * _ROUND_MULTIPLIER))
            divisor = min(self.max_step_divisor, params.n_rounds / n_rounds)
            params = params._replace(
                n_rounds=int(n_rounds * divisor),
                learning_rate=params.learning_rate / divisor,
                early_stopping_rounds=None,
            )

        def train(bags: Bags, report_progress: ProgressCallback) -> tuple[BoostedMembers, list[BoostingResult]]:
            results = _boost_members(all_rows, bags, np.arange(len(bags)), params, report_progress)
            return BoostedMembers(
                _interleave_rounds(results, params.n_rounds), len(bags), n_outputs, all_rows.objective.link
            ), results

        members, results = train(bags, report_progress)
        variances = np.where(targets.var(axis=0) > 0, targets.var(axis=0), 1)
        gains = (
            np.concatenate([result.excess_gains for result in results]).reshape(len(bags), n_targets, -1).sum(axis=0)
        )
        return _assemble_members(
            members, lambda bags: train(bags, ignore_progress)[0], gains.T @ (1 / variances), dataset, bags, signs
        )


def _clear_last_features(batch: Batch, n_features: int) -> Batch:
    """No tree splits a constant, so the trees still apply to the whole batch."""
    tables = dict.fromkeys(range(batch.n_features - n_features, batch.n_features), np.zeros(1 << 16, np.uint16))
    return batch._replace(X_binned=map_feature_bins(batch.X_binned, tables))


def _sum_best_losses(results: list[BoostingResult]) -> float:
    """In logarithms, so that the units of the targets do not matter."""
    return sum(np.log(result.validation_loss.min(axis=0) + 1e-300).sum() for result in results)


def _boost_members(
    all_rows: BoostingDataset,
    bags: Bags,
    members: np.ndarray,
    params: BoostingParams,
    report_progress: ProgressCallback,
) -> list[BoostingResult]:
    """Boost one run for each member and each row of `all_rows.y`, in batches. Early stopping is out of bag."""
    batch, backend, n_targets = all_rows.batch, all_rows.batch.backend, len(all_rows.y)

    def boost_batch(runs: np.ndarray) -> BoostingResult:
        run_members, run_targets = members[runs // n_targets], runs % n_targets
        weights = np.array([bags.get_sample_weights(member) for member in run_members])
        rows = training_rows = np.flatnonzero(weights.any(axis=0))
        oob_weights, weights = np.where(weights > 0, 0, bags.weights), weights[:, rows]
        if params.early_stopping_rounds:
            validation_rows = np.flatnonzero(oob_weights.any(axis=0))
            rows, weights = np.append(rows, validation_rows), np.hstack([weights, oob_weights[:, validation_rows]])
        y = all_rows.y[run_targets if n_targets > 1 else slice(None)].take(rows, axis=1)
        dataset = BoostingDataset(batch.take(backend.asarray(rows)), y, weights, len(training_rows), all_rows.objective)
        result = run_boosting(dataset, params._replace(seeds=bags.seeds[run_members].tolist()), ignore_progress)
        report_progress(int(np.count_nonzero(run_targets == 0)))
        assert result is not None
        return result

    runs = np.arange(len(members) * n_targets)
    batch_size = backend.choose_boosting_batch_size(batch.n_rows, batch.n_features, params.tree_params.max_leaves)
    # Softmax normalizes over a whole batch. Codes that runs shared would leak targets into the out-of-bag errors.
    if all_rows.objective.link == "softmax" or len(find_crowded_features(batch)):
        batch_size = 1
    return backend.map(boost_batch, np.array_split(runs, -(-len(runs) // batch_size)))


def _interleave_rounds(results: list[BoostingResult], n_rounds: int) -> Trees:
    """Order the trees by round, and within a round by run."""
    offsets = compute_offsets([len(result.trees) for result in results])
    order = np.hstack([np.arange(start, stop).reshape(n_rounds, -1) for start, stop in itertools.pairwise(offsets)])
    return join_boosted_trees([result.trees for result in results]).take(order.ravel())


@dataclass(frozen=True)
class SklearnMemberTrainer:
    """Clones of a scikit-learn regressor. They train sequentially, since it may be multithreaded or not thread-safe."""

    estimator: Any
    is_shift_equivariant = False

    def train_members(
        self,
        dataset: BinnedDataset,
        targets: Array,
        bags: Bags,
        rng: np.random.Generator,
        report_progress: ProgressCallback,
    ) -> TrainedMembers:
        X: Any = dataset.table.input_array
        if not sparse.issparse(X) or dataset.encoder.edges.categorical.any():
            X = read_sklearn_input(dataset.batch)
        targets, bags = to_host(targets), bags.to_host()
        y = targets[:, 0] if targets.shape[1] == 1 else targets

        def train(bags: Bags, report_progress: ProgressCallback = ignore_progress) -> SklearnMembers:
            estimators = []
            for member in range(len(bags)):
                estimator, weights = clone(self.estimator), bags.get_sample_weights(member)
                seed = int(bags.seeds[member] >> 33)
                estimator.set_params(**{name: seed for name in estimator.get_params() if name.endswith("random_state")})
                rows = np.flatnonzero(weights)
                estimators.append(estimator.fit(X[rows], y[rows], sample_weight=weights[rows]))
                report_progress(1)
            return SklearnMembers(estimators, targets.shape[1])

        members, gains = train(bags, report_progress), None
        if hasattr(members.estimators[0], "feature_importances_"):
            gains = _compute_permutation_gains(members, dataset, targets, bags, rng)
        signs = read_monotonic_signs(getattr(self.estimator, "monotonic_cst", None), dataset.encoder.schema)
        return _assemble_members(members, train, gains, dataset, bags, signs)


def _compute_permutation_gains(
    members: SklearnMembers, dataset: BinnedDataset, targets: np.ndarray, bags: Bags, rng: np.random.Generator
) -> np.ndarray:
    """Return how much permuting each feature raises the out-of-bag error. The members' own importances favor noise."""
    n_features, variances = dataset.batch.n_features, np.where(targets.var(axis=0) > 0, targets.var(axis=0), 1)
    if bags.counts.all():
        return np.sum([estimator.feature_importances_ for estimator in members.estimators], axis=0, dtype=float)
    gains, max_rows = np.zeros(n_features), int(np.clip(_PERMUTED_CELLS // n_features**2, 16, _MAX_PERMUTED_ROWS))
    for member in np.flatnonzero(~bags.counts.all(axis=1))[:_N_PERMUTED_MEMBERS]:
        rows = np.flatnonzero(bags.counts[member, bags.blocks] == 0)
        if len(rows := rows[sample_indices(rng, len(rows), max_rows)]) == 0:
            continue
        X, estimator = read_sklearn_input(dataset.take(rows)), members.estimators[member]
        features = np.flatnonzero(estimator.feature_importances_)
        copies = np.tile(X, (len(features) + 1, 1, 1))
        copies[np.arange(1, len(copies)), :, features] = X[rng.permutation(len(X))].T[features]
        predicted = estimator.predict(copies.reshape(-1, n_features)).reshape(len(copies), len(rows), -1)
        errors = ((predicted - targets[rows]) ** 2 / variances).sum(axis=2) @ bags.weights[rows]
        gains[features] += errors[1:] - errors[0]
    return np.maximum(gains, 0)


def _assemble_members(
    members: BoostedMembers | SklearnMembers,
    retrain: Callable[[Bags], BaseMembers],
    gains: np.ndarray | None,
    dataset: BinnedDataset,
    bags: Bags,
    monotonic_signs: np.ndarray | None,
) -> TrainedMembers:
    """The bias correction uses fully grown trees that draw two thirds of the features."""
    correction_params = ForestParams(
        -(-2 * dataset.batch.n_features // 3), 1, NO_DEPTH_LIMIT, False, monotonic_signs=monotonic_signs
    )
    return TrainedMembers(
        Ensemble(len(bags), members.n_outputs, members, None),
        gains,
        correction_params,
        lambda bags: Ensemble(len(bags), members.n_outputs, retrain(bags.to_host()), None),
    )

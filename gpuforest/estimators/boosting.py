"""The base class of the boosted regressor and classifier."""

from abc import abstractmethod
from typing import Any, ClassVar, Self

import numpy as np

from gpuforest.backends import choose_backend
from gpuforest.backends.constants import MISSING_BIN_8
from gpuforest.backends.workload import estimate_boosting_round
from gpuforest.estimators import validation
from gpuforest.estimators.base import Estimator, make_context, validate_parameters
from gpuforest.estimators.export_mixin import ExportMixin
from gpuforest.estimators.validation import require_integer, require_one_of, resolve_index
from gpuforest.inference.training_data import TrainingData
from gpuforest.inspection.partial_dependence import compute_score_dependence
from gpuforest.inspection.tree_view import Tree, extract_boosted_tree
from gpuforest.models.boosting import BoostingModel
from gpuforest.training.boosting_model import BoostingConfig, train_boosting_model
from gpuforest.training.boosting_targets import TargetEncoder
from gpuforest.utils.arrays import Array

_AUTO = require_one_of("auto")


class GradientBoosting(ExportMixin, Estimator[BoostingModel]):
    _legacy_parameters: ClassVar = {"max_features": 1.0, "l2_regularization": 0.0}
    _constraints: ClassVar = Estimator._constraints | {
        "n_estimators": require_integer(1, 1_000_000) | validation.NONE,
        "learning_rate": validation.POSITIVE | _AUTO,
        "max_leaf_nodes": require_integer(2, 65_536) | _AUTO,
        "min_samples_leaf": require_integer(1) | _AUTO,
        "max_depth": require_integer(1) | validation.NONE,
        "subsample": validation.FRACTION | _AUTO,
        "colsample": validation.FRACTION,
        "max_features": validation.FRACTION | _AUTO,
        "l2_regularization": validation.NON_NEGATIVE | _AUTO,
        "monotonic_cst": validation.MONOTONIC_CST,
        "max_bins": require_integer(2, MISSING_BIN_8),
        "early_stopping": _AUTO | validation.BOOLEAN,
        "validation_fraction": validation.PROBABILITY,
        "n_iter_no_change": require_integer(1) | _AUTO,
        "warm_start": validation.BOOLEAN,
    }

    def __init__(
        self,
        *,
        n_estimators: int | None = None,
        learning_rate: float | str = "auto",
        max_leaf_nodes: int | str = "auto",
        min_samples_leaf: int | str = "auto",
        max_depth: int | None = None,
        subsample: float | str = "auto",
        colsample: float = 1.0,
        max_features: float | str = "auto",
        l2_regularization: float | str = "auto",
        monotonic_cst: Any = None,
        max_bins: int = 255,
        early_stopping: str | bool = "auto",
        validation_fraction: float = 0.1,
        n_iter_no_change: int | str = "auto",
        warm_start: bool = False,
        categorical_features: Any = "from_dtype",
        device: str = "auto",
        n_jobs: int | None = None,
        random_state: Any = None,
        verbose: bool | None = None,
    ) -> None:
        self.n_estimators = n_estimators
        self.learning_rate = learning_rate
        self.max_leaf_nodes = max_leaf_nodes
        self.min_samples_leaf = min_samples_leaf
        self.max_depth = max_depth
        self.subsample = subsample
        self.colsample = colsample
        self.max_features = max_features
        self.l2_regularization = l2_regularization
        self.monotonic_cst = monotonic_cst
        self.max_bins = max_bins
        self.early_stopping = early_stopping
        self.validation_fraction = validation_fraction
        self.n_iter_no_change = n_iter_no_change
        self.warm_start = warm_start
        self.categorical_features = categorical_features
        self.device = device
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose

    @abstractmethod
    def _make_target_encoder(self) -> TargetEncoder: ...

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        groups: Any = None,
        offset: Any = None,
        X_val: Any = None,
        y_val: Any = None,
        sample_weight_val: Any = None,
        offset_val: Any = None,
    ) -> Self:
        """Run the rounds of boosting.

        Parameters
        ----------
        X : array-like, sparse matrix or dataframe of shape (n_samples, n_features)
            The training samples, on the host or on a GPU. Missing values, text and dates are allowed.
        y : array-like of shape (n_samples,) or (n_samples, n_targets)
            The targets of a regressor, or the labels of a classifier.
        sample_weight : array-like of shape (n_samples,), default=None
            Non-negative weights. Samples of weight 0 are dropped.
        groups : array-like of shape (n_samples,), default=None
            Early stopping holds out all samples with the same value together. If None, it does so for copies of a
            sample, and for a few replicates with the same features.
        offset : array-like of shape (n_samples,), default=None
            For a regressor, a known term of each sample's score; the trees learn the rest. For the "poisson",
            "gamma" and "tweedie" losses, it is the logarithm of the exposure. `predict` takes one too.
        X_val : array-like, sparse matrix or dataframe of shape (n_validation_samples, n_features), default=None
            Validation samples for early stopping. If None, early stopping holds out `validation_fraction` of `X`.
        y_val : array-like of shape (n_validation_samples,) or (n_validation_samples, n_targets), default=None
            The targets or labels of `X_val`.
        sample_weight_val : array-like of shape (n_validation_samples,), default=None
            The weights of `X_val`.
        offset_val : array-like of shape (n_validation_samples,), default=None
            The offsets of `X_val`. Required if `offset` and `X_val` are both given.

        Returns
        -------
        self
            The fitted estimator.
        """
        validate_parameters(self)
        if (X_val is None) != (y_val is None) or (X_val is None and sample_weight_val is not None):
            raise ValueError("X_val and y_val must be given together, and sample_weight_val requires both.")
        if (offset_val is not None) != (offset is not None and X_val is not None):
            raise ValueError("offset_val must be given if offset and X_val both are, and only then.")
        previous = self._model if self.warm_start else None
        seed = previous.seed if previous else int(self._make_rng().integers(2**63))
        data = TrainingData.from_inputs(X, y, sample_weight, groups, offset)
        validation_data = (
            None if X_val is None else TrainingData.from_inputs(X_val, y_val, sample_weight_val, offset=offset_val)
        )
        config, target_encoder = make_boosting_config(self), self._make_target_encoder()
        backend = choose_backend(self.device, self.n_jobs, estimate_boosting_round(data.table, n_trees=1))
        with backend.activate():
            model = train_boosting_model(
                backend, data, validation_data, config, target_encoder, seed, previous, type(self).__name__
            )
        self._model = model
        return self

    def partial_dependence(self, features: Any, values: Any) -> Array:
        """Compute the mean score at given values of some features, over the training distribution of the rest.

        A regressor's score is its prediction, or the logarithm of that for the Poisson, gamma and Tweedie losses.
        A classifier's score is its `decision_function`.

        Parameters
        ----------
        features : str, int or list of str or int
            The features to vary, by name or by index.
        values : array-like of shape (n_points,) or (n_points, len(features))
            The values of those features at each point.

        Returns
        -------
        ndarray of shape (n_points,) or (n_points, n_scores)
            The mean score at each point. There is one for each target or quantile, or for each of 3 or more classes.
        """
        return compute_score_dependence(self.model_, make_context(self), features, values)

    def tree(self, index: int) -> Tree:
        """Return one tree.

        Parameters
        ----------
        index : int
            Index of the tree. Trees are ordered by round, with one for each score in a round. A negative index
            counts from the end.

        Returns
        -------
        Tree
            The tree, with real thresholds. Print it to read its rules. The leaves of the first round include the
            initial score.
        """
        return extract_boosted_tree(self.model_, resolve_index("index", index, len(self.model_.boosted.trees)))

    @property
    def n_estimators_(self) -> int:
        """The number of rounds in the model."""
        return self.model_.boosted.n_rounds

    @property
    def variable_relevance_(self) -> np.ndarray:
        """The total gain of each feature's splits, scaled so that the largest is 100."""
        gains = self.model_.boosted.gains
        return gains / (gains.max() or 1) * 100

    @property
    def train_loss_(self) -> np.ndarray:
        """The mean training loss after each round."""
        return self.model_.boosted.train_loss.copy()

    @property
    def validation_loss_(self) -> np.ndarray:
        """The mean validation loss after each round; empty without validation samples."""
        return self.model_.boosted.validation_loss.copy()


def make_boosting_config(estimator: GradientBoosting) -> BoostingConfig:
    """Collect the parameters that training needs. The fields of `BoostingConfig` have the parameters' names."""
    return BoostingConfig(*(getattr(estimator, name) for name in BoostingConfig._fields))

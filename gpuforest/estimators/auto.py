"""The auto ensembles."""

from typing import Any, ClassVar

import numpy as np

from gpuforest.backends.constants import MISSING_BIN_8
from gpuforest.backends.protocol import Backend
from gpuforest.backends.workload import Workload, estimate_boosting_round
from gpuforest.estimators import validation
from gpuforest.estimators.bagged import BaggedEstimator, BaggedModelT
from gpuforest.estimators.probability_mixin import ProbabilityMixin
from gpuforest.estimators.uncertainty_mixin import UncertaintyMixin
from gpuforest.estimators.validation import require_integer
from gpuforest.inference.training_data import TrainingData
from gpuforest.models.classification import ClassificationModel
from gpuforest.models.regression import RegressionModel
from gpuforest.models.stack import FAMILIES, StackedMembers
from gpuforest.training.bagged_dataset import BaggingConfig
from gpuforest.training.classification import train_classification_model
from gpuforest.training.projection import ProjectingTrainer
from gpuforest.training.regression import MemberTrainer, train_regression_model
from gpuforest.training.stacking import StackTrainer

_OOB_FRACTION = 0.25
"""A bootstrap sample would leave out 37% of the rows, which costs accuracy. Fewer than this make `std_mean` noisy."""


class AutoEnsemble(BaggedEstimator[BaggedModelT]):
    _constraints: ClassVar = BaggedEstimator._constraints | {
        "n_estimators": BaggedEstimator._constraints["n_estimators"] | validation.NONE,
        "n_projections": require_integer(0),
    }
    bootstrap = True

    def __init__(
        self,
        n_estimators: int | None = None,
        *,
        n_projections: int = 3,
        n_blocks: int | None = 64,
        novelty: bool = True,
        categorical_features: Any = "from_dtype",
        device: str = "auto",
        n_jobs: int | None = None,
        random_state: Any = None,
        verbose: bool | None = None,
    ) -> None:
        self.n_estimators: Any = n_estimators
        self.n_projections = n_projections
        self.n_blocks = n_blocks
        self.novelty = novelty
        self.categorical_features = categorical_features
        self.device = device
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose

    def _count_members(self, data: TrainingData) -> int:
        return self.n_estimators or (64 if len(data.y) <= 2000 else 32)

    def _estimate_fit(self, data: TrainingData) -> Workload:
        return estimate_boosting_round(data.table, self._count_members(data))

    def _make_trainer(self, n_classes: int) -> MemberTrainer:
        return ProjectingTrainer(StackTrainer(n_classes), self.n_projections)

    @property
    def weights_(self) -> dict[str, float]:
        """The weight of each family of models."""
        members = self.model_.ensemble.base_members
        assert isinstance(members, StackedMembers)
        return dict.fromkeys(FAMILIES, 0.0) | dict(zip(members.names, members.weights.tolist(), strict=True))


class AutoEnsembleRegressor(UncertaintyMixin, AutoEnsemble[RegressionModel]):
    """The most accurate regressor here, with no tuning, and with calibrated error bars.

    Each member is a weighted mean of a randomized tree with bias correction, a boosted model and a ridge regression,
    all fitted to the same three quarters of the samples. Out-of-bag errors decide the weights.

    Parameters
    ----------
    n_estimators : int or None, default=None
        Number of members. None means 64 for up to 2,000 samples, and 32 for more. Error bars require at least 32.
    n_projections : int, default=3
        Number of oblique features to learn and add: the directions in which the target changes most.
    n_blocks : int or None, default=64
        Number of random row blocks that the bootstrap resamples. If None, rows are resampled individually.
    novelty : bool, default=True
        Whether to widen the error bars with the distance from the training data, which `predict_novelty` grades.
    categorical_features : "from_dtype", None or array-like of str, int or bool, default="from_dtype"
        Columns to treat as categorical, by name, by index or as a mask. Text and category columns always are.
    device : {"auto", "cpu", "cuda", "cuda:N"}, default="auto"
        Where to train and predict. "auto" uses any CUDA device, except for small input. It may be changed after `fit`.
    n_jobs : int or None, default=None
        Number of CPU threads. None means all cores.
    random_state : int, numpy.random.Generator, numpy.random.RandomState or None, default=None
        Seed for all random draws. The result does not depend on `n_jobs`.
    verbose : bool or None, default=None
        Whether to show a progress bar. If None, it is shown for long calls on a terminal.

    Attributes
    ----------
    weights_ : dict of str to float
        The weight of each family: "forest", "boosting" and "linear".
    oob_prediction_ : ndarray of shape (n_samples,) or (n_samples, n_targets)
        Out-of-bag prediction of each training sample; NaN if it has none.
    oob_std_ : ndarray of shape (n_samples,) or (n_samples, n_targets)
        The `std_obs` of `oob_prediction_`.
    oob_score_ : float
        Weighted R² of `oob_prediction_`.
    y_train_ : ndarray of shape (n_samples,) or (n_samples, n_targets)
        The training targets; NaN for a sample of weight 0.
    blocks_ : ndarray of shape (n_samples,)
        Bootstrap block of each training sample; -1 for a sample of weight 0.
    feature_importances_ : ndarray of shape (n_features,)
        Each feature's fraction of the decrease in error, without the part that fits noise.
    n_features_in_ : int
        Number of features seen during `fit`.
    feature_names_in_ : ndarray of shape (n_features,)
        Names of the features seen during `fit`. Defined only if `X` had column names.
    schema_ : Schema
        Names, kinds and levels of the training columns.
    device_ : str
        The device on which the model predicts: "cpu" or "cuda:N".
    model_ : object
        The immutable record that holds all fitted state. Its fields are not a stable API.

    See Also
    --------
    RandomForestRegressor : Faster, and can explain a prediction by its training samples.

    Examples
    --------
    >>> from sklearn.datasets import make_regression
    >>> from gpuforest import AutoEnsembleRegressor
    >>> X, y = make_regression(300, n_features=3, noise=2, random_state=0)
    >>> model = AutoEnsembleRegressor(random_state=0).fit(X, y)
    >>> max(model.weights_, key=model.weights_.get)
    'linear'
    >>> model.predict_interval(X[:2], 0.9).shape
    (2, 2)
    """

    _stored_name = "AutoEnsembleRegressor"

    def _train_model(
        self, backend: Backend, data: TrainingData, config: BaggingConfig, rng: np.random.Generator
    ) -> RegressionModel:
        config = config._replace(max_bins=MISSING_BIN_8, n_stages=3, oob_fraction=_OOB_FRACTION)
        return train_regression_model(backend, data, config, self._make_trainer(0), rng)


class AutoEnsembleClassifier(ProbabilityMixin, AutoEnsemble[ClassificationModel]):
    """The most accurate classifier here, with no tuning, and with calibrated label sets.

    Each member is a weighted mean of the probabilities of a randomized tree, a boosted model and a linear model, all
    fitted to the same three quarters of the samples. The out-of-bag log loss decides the weights.

    Parameters
    ----------
    n_estimators : int or None, default=None
        Number of members. None means 64 for up to 2,000 samples, and 32 for more. Error bars require at least 32.
    n_projections : int, default=3
        Number of oblique features to learn and add: the directions in which the target changes most.
    n_blocks : int or None, default=64
        Number of random row blocks that the bootstrap resamples. If None, rows are resampled individually.
    novelty : bool, default=True
        Whether to keep a sample of the training features, for `predict_novelty`.
    categorical_features : "from_dtype", None or array-like of str, int or bool, default="from_dtype"
        Columns to treat as categorical, by name, by index or as a mask. Text and category columns always are.
    device : {"auto", "cpu", "cuda", "cuda:N"}, default="auto"
        Where to train and predict. "auto" uses any CUDA device, except for small input. It may be changed after `fit`.
    n_jobs : int or None, default=None
        Number of CPU threads. None means all cores.
    random_state : int, numpy.random.Generator, numpy.random.RandomState or None, default=None
        Seed for all random draws. The result does not depend on `n_jobs`.
    verbose : bool or None, default=None
        Whether to show a progress bar. If None, it is shown for long calls on a terminal.

    Attributes
    ----------
    weights_ : dict of str to float
        The weight of each family: "forest", "boosting" and "linear".
    classes_ : ndarray of shape (n_classes,)
        The class labels, sorted.
    oob_decision_function_ : ndarray of shape (n_samples, n_classes)
        Out-of-bag probabilities of each training sample; NaN if it has none.
    oob_score_ : float
        Weighted out-of-bag accuracy.
    blocks_ : ndarray of shape (n_samples,)
        Bootstrap block of each training sample; -1 for a sample of weight 0.
    feature_importances_ : ndarray of shape (n_features,)
        Each feature's fraction of the decrease in error, without the part that fits noise.
    n_features_in_ : int
        Number of features seen during `fit`.
    feature_names_in_ : ndarray of shape (n_features,)
        Names of the features seen during `fit`. Defined only if `X` had column names.
    schema_ : Schema
        Names, kinds and levels of the training columns.
    device_ : str
        The device on which the model predicts: "cpu" or "cuda:N".
    model_ : object
        The immutable record that holds all fitted state. Its fields are not a stable API.

    See Also
    --------
    RandomForestClassifier : Faster, and can explain a prediction by its training samples.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from gpuforest import AutoEnsembleClassifier
    >>> X, y = load_iris(return_X_y=True)
    >>> model = AutoEnsembleClassifier(random_state=0).fit(X, y)
    >>> model.predict_set(X[:1], 0.9).tolist()
    [[True, False, False]]
    """

    _stored_name = "AutoEnsembleClassifier"

    def _train_model(
        self, backend: Backend, data: TrainingData, config: BaggingConfig, rng: np.random.Generator
    ) -> ClassificationModel:
        config = config._replace(max_bins=MISSING_BIN_8, n_stages=2, oob_fraction=_OOB_FRACTION)
        return train_classification_model(
            backend, data, config, lambda classes: self._make_trainer(len(classes)), "soft", None, rng
        )

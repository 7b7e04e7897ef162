"""Bagging around any regressor."""

from typing import Any, ClassVar

import numpy as np
from sklearn.base import is_regressor
from sklearn.utils import Tags, get_tags
from sklearn.utils.validation import has_fit_parameter

from gpuforest.backends.protocol import Backend
from gpuforest.backends.workload import Workload, estimate_boosting_round
from gpuforest.estimators import validation
from gpuforest.estimators.bagged import BaggedEstimator
from gpuforest.estimators.boosting import make_boosting_config
from gpuforest.estimators.boosting_regressor import GradientBoostingRegressor, resolve_losses
from gpuforest.estimators.uncertainty_mixin import UncertaintyMixin
from gpuforest.estimators.validation import Constraint
from gpuforest.inference.training_data import TrainingData
from gpuforest.models.regression import RegressionModel
from gpuforest.training.bagged_dataset import BaggingConfig
from gpuforest.training.bagging import BoostedMemberTrainer, SklearnMemberTrainer
from gpuforest.training.bias_correction import add_bias_correction
from gpuforest.training.boosting_defaults import FIXED_DEFAULTS
from gpuforest.training.regression import MemberTrainer, train_regression_model


def _is_weighted_regressor(value: Any) -> bool:
    is_estimator = hasattr(value, "fit") and not isinstance(value, type)
    return is_estimator and is_regressor(value) and has_fit_parameter(value, "sample_weight")


class BaggingRegressor(UncertaintyMixin, BaggedEstimator[RegressionModel]):
    """The forest's bootstrap, error bars and bias correction, around any regressor.

    Parameters
    ----------
    estimator : regressor or None, default=None
        A scikit-learn regressor whose `fit` takes `sample_weight`. None means `GradientBoostingRegressor()`.
        Only that class trains on a GPU and supports `save`; any other runs on the host, and must be pickled.
    n_estimators : int, default=128
        Number of members. Error bars require at least 32.
    bootstrap : bool, default=True
        Whether each member trains on a bootstrap sample. If False, there are no out-of-bag samples to calibrate on.
    n_blocks : int or None, default=64
        Number of random row blocks that the bootstrap resamples. If None, rows are resampled individually.
    bias_correction : bool, default=False
        Whether to add a forest that is fitted to the out-of-bag errors. Requires `bootstrap=True`.
    novelty : bool, default=False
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
    RandomForestRegressor : The same error bars around trees.

    Examples
    --------
    >>> from sklearn.datasets import make_regression
    >>> from sklearn.linear_model import Ridge
    >>> from gpuforest import BaggingRegressor
    >>> X, y = make_regression(500, n_features=3, noise=2, random_state=0)
    >>> model = BaggingRegressor(Ridge(), 32, random_state=0).fit(X, y)
    >>> mean, std_obs = model.predict(X, return_std=True)
    >>> round(std_obs.mean())
    2
    """

    _stored_name = "BaggingRegressor"
    _constraints: ClassVar = BaggedEstimator._constraints | {
        "bias_correction": validation.BOOLEAN,
        "estimator": validation.NONE | Constraint(_is_weighted_regressor, "a regressor whose fit takes sample_weight"),
    }

    def __init__(
        self,
        estimator: Any = None,
        n_estimators: int = 128,
        *,
        bootstrap: bool = True,
        n_blocks: int | None = 64,
        bias_correction: bool = False,
        novelty: bool = False,
        categorical_features: Any = "from_dtype",
        device: str = "auto",
        n_jobs: int | None = None,
        random_state: Any = None,
        verbose: bool | None = None,
    ) -> None:
        self.estimator = estimator
        self.n_estimators = n_estimators
        self.bootstrap = bootstrap
        self.n_blocks = n_blocks
        self.bias_correction = bias_correction
        self.novelty = novelty
        self.categorical_features = categorical_features
        self.device = device
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose

    def __sklearn_tags__(self) -> Tags:
        base = self._get_base_estimator()
        tags, base_tags = super().__sklearn_tags__(), get_tags(base)
        tags.input_tags.allow_nan, tags.input_tags.sparse = base_tags.input_tags.allow_nan, base_tags.input_tags.sparse
        tags.target_tags.multi_output = base_tags.target_tags.multi_output
        return tags

    def _get_base_estimator(self) -> Any:
        return GradientBoostingRegressor() if self.estimator is None else self.estimator

    def _estimate_fit(self, data: TrainingData) -> Workload:
        if isinstance(self._get_base_estimator(), GradientBoostingRegressor):
            return estimate_boosting_round(data.table, self.n_estimators)
        return super()._estimate_fit(data)  # The calibration grows forests.

    def _train_model(
        self, backend: Backend, data: TrainingData, config: BaggingConfig, rng: np.random.Generator
    ) -> RegressionModel:
        base = self._get_base_estimator()
        trainer: MemberTrainer
        if isinstance(base, GradientBoostingRegressor):
            trainer = _make_boosted_trainer(base)
            config = config._replace(max_bins=base.max_bins)
            if isinstance(self.categorical_features, str):
                config = config._replace(categorical_features=base.categorical_features)
        else:
            trainer = SklearnMemberTrainer(base)
        if self.bias_correction:
            trainer, config = add_bias_correction(trainer, config)
        return train_regression_model(backend, data, config, trainer, rng)


def _make_boosted_trainer(base: GradientBoostingRegressor) -> BoostedMemberTrainer:
    losses = resolve_losses(base)
    if np.ndim(base.quantile):
        raise ValueError(
            f"The quantile of a bagged estimator must be None or one number; got {base.quantile!r}. "
            "Use predict_interval for intervals."
        )
    # The mean of the members already removes the noise that smaller steps and subsampling would.
    return BoostedMemberTrainer(make_boosting_config(base).fill_defaults(FIXED_DEFAULTS), losses[0])

"""The regression forest."""

from typing import Any, ClassVar

import numpy as np

from gpuforest.backends.protocol import Backend
from gpuforest.data.targets import has_missing_targets
from gpuforest.estimators import validation
from gpuforest.estimators.base import make_context
from gpuforest.estimators.forest import Forest
from gpuforest.estimators.uncertainty_mixin import UncertaintyMixin
from gpuforest.estimators.validation import require_one_of, resolve_target
from gpuforest.inference.training_data import TrainingData
from gpuforest.inspection.influence import TargetOutput
from gpuforest.inspection.partial_dependence import compute_regression_dependence
from gpuforest.models.regression import RegressionModel
from gpuforest.training.bagged_dataset import BaggingConfig
from gpuforest.training.bias_correction import add_bias_correction
from gpuforest.training.forest_members import LinearTreeTrainer, TreeTrainer
from gpuforest.training.projection import ProjectingTrainer
from gpuforest.training.regression import MemberTrainer, train_regression_model
from gpuforest.training.separate_targets import train_separate_targets
from gpuforest.utils.arrays import Array


class RandomForestRegressor(UncertaintyMixin, Forest[RegressionModel]):
    """A random forest whose predictions have calibrated error bars.

    One `random_state` gives the same trees on every device. Results are CuPy arrays if `X` is on a GPU, and NumPy
    arrays otherwise.

    With several targets, `y` may have NaN. Each target then has its own trees, which are grown and calibrated on the
    samples that have it.

    Parameters
    ----------
    n_estimators : int, default=256
        Number of trees. Error bars require at least 32.
    criterion : {"squared_error", "friedman_mse"}, default="squared_error"
        The impurity that splits decrease. Both names mean squared error.
    max_features : {"oob", "sqrt", "log2"}, int, float or None, default="oob"
        Number of features drawn at each node: a count, a fraction, a function of the number of features, or None
        for all. "oob" chooses a third, two thirds or all of them, by out-of-bag error.
    min_samples_leaf : int or float, default=1
        Minimum number of distinct training samples in a leaf. A float is a fraction of all training samples.
    max_depth : int or None, default=None
        Maximum depth of a tree. None means no limit.
    min_samples_split : int or float, default=2
        Minimum number of distinct training samples in a node that splits. A float is a fraction, likewise.
    min_weight_fraction_leaf : float, default=0.0
        Minimum fraction of a tree's total sample weight in a leaf, up to 0.5.
    max_leaf_nodes : int or None, default=None
        Maximum number of leaves in a tree, whose splits are then chosen best-first. None means no limit.
    min_impurity_decrease : float, default=0.0
        A node splits only if that lowers the mean squared error of the whole tree by at least this.
    ccp_alpha : float, default=0.0
        The cost of a leaf in minimal cost-complexity pruning, in the same units. 0 disables that pruning.
    monotonic_cst : array-like of shape (n_features,), dict or None, default=None
        1 for a feature with which the prediction must not decrease, -1 if it must not increase, and
        0 for no constraint. A dictionary gives these by column name or index. Requires one target,
        `leaf_model="mean"` and `n_projections=0`.
    splitter : {"best", "random"}, default="best"
        Whether to search for the best threshold of each drawn feature, or to draw one at random, as extremely
        randomized trees do.
    bootstrap : bool, default=True
        Whether each member trains on a bootstrap sample. If False, there are no out-of-bag samples to calibrate on.
    n_blocks : int or None, default=64
        Number of random row blocks that the bootstrap resamples. If None, rows are resampled individually.
    max_samples : int, float or None, default=None
        Each tree keeps as many distinct samples of its bag as this many draws with replacement would give. A float
        is a fraction of the training samples, and None means 1.0. Requires `bootstrap=True`.
    oob_score : bool or callable, default=False
        A function of `y_true` and `y_pred` that computes `oob_score_` in place of R². True and False both
        leave the default, which needs no extra time. Any value but False requires `bootstrap=True`.
    warm_start : bool, default=False
        Whether `fit` adds trees to the existing forest, up to `n_estimators` in total. It requires the same data.
    bias_correction : bool, default=False
        Whether to add a forest that is fitted to the out-of-bag errors. Requires `bootstrap=True`.
    leaf_model : {"mean", "linear"}, default="mean"
        Whether a leaf holds the mean target, or a ridge regression, which extrapolates and has a gradient.
    n_projections : int, default=0
        Number of oblique features to learn and add: the directions in which the target changes most.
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
        Out-of-bag prediction of each training sample; NaN if it has none, or lacks that target.
    oob_std_ : ndarray of shape (n_samples,) or (n_samples, n_targets)
        The `std_obs` of `oob_prediction_`.
    oob_score_ : float
        Weighted R² of `oob_prediction_`.
    y_train_ : ndarray of shape (n_samples,) or (n_samples, n_targets)
        The training targets; NaN for a missing target, or a sample of weight 0.
    blocks_ : ndarray of shape (n_samples,)
        Bootstrap block of each training sample; -1 for a sample of weight 0.
    max_features_ : int or ndarray of shape (n_targets,)
        Number of features drawn at each node; for each target, if `y` had NaN.
    feature_importances_ : ndarray of shape (n_features,)
        Each feature's fraction of the decrease in error, without the part that fits noise.
    n_outputs_ : int
        Number of targets.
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
    BaggingRegressor : The same error bars around any regressor.

    Examples
    --------
    >>> from sklearn.datasets import make_friedman1
    >>> from gpuforest import RandomForestRegressor, metrics
    >>> X, y = make_friedman1(2000, noise=1, random_state=0)
    >>> forest = RandomForestRegressor(64, random_state=0).fit(X[:1000], y[:1000])
    >>> mean, std_obs = forest.predict(X[1000:], return_std=True)
    >>> interval = forest.predict_interval(X[1000:], coverage=0.9)
    >>> round(metrics.coverage(y[1000:], interval), 1)
    0.9

    A sample may lack some of its targets:

    >>> import numpy as np
    >>> Y = np.column_stack([y, np.where(X[:, 9] < 0.2, -y, np.nan)])
    >>> RandomForestRegressor(32, random_state=0).fit(X[:500], Y[:500]).predict_interval(X[:3]).shape
    (3, 2, 2)
    """

    _stored_name = "RandomForestRegressor"
    _constraints: ClassVar = Forest._constraints | {
        "criterion": require_one_of("squared_error", "friedman_mse"),
        "bias_correction": validation.BOOLEAN,
        "leaf_model": require_one_of("mean", "linear"),
    }

    def __init__(
        self,
        n_estimators: int = 256,
        *,
        criterion: str = "squared_error",
        max_features: str | float | None = "oob",
        min_samples_leaf: float = 1,
        max_depth: int | None = None,
        min_samples_split: float = 2,
        min_weight_fraction_leaf: float = 0.0,
        max_leaf_nodes: int | None = None,
        min_impurity_decrease: float = 0.0,
        ccp_alpha: float = 0.0,
        monotonic_cst: Any = None,
        splitter: str = "best",
        bootstrap: bool = True,
        n_blocks: int | None = 64,
        max_samples: float | None = None,
        oob_score: Any = False,
        warm_start: bool = False,
        bias_correction: bool = False,
        leaf_model: str = "mean",
        n_projections: int = 0,
        novelty: bool = False,
        categorical_features: Any = "from_dtype",
        device: str = "auto",
        n_jobs: int | None = None,
        random_state: Any = None,
        verbose: bool | None = None,
    ) -> None:
        self.n_estimators = n_estimators
        self.criterion = criterion
        self.max_features = max_features
        self.min_samples_leaf = min_samples_leaf
        self.max_depth = max_depth
        self.min_samples_split = min_samples_split
        self.min_weight_fraction_leaf = min_weight_fraction_leaf
        self.max_leaf_nodes = max_leaf_nodes
        self.min_impurity_decrease = min_impurity_decrease
        self.ccp_alpha = ccp_alpha
        self.monotonic_cst = monotonic_cst
        self.splitter = splitter
        self.bootstrap = bootstrap
        self.n_blocks = n_blocks
        self.max_samples = max_samples
        self.oob_score = oob_score
        self.warm_start = warm_start
        self.bias_correction = bias_correction
        self.leaf_model = leaf_model
        self.n_projections = n_projections
        self.novelty = novelty
        self.categorical_features = categorical_features
        self.device = device
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose

    def _train_forest(
        self, backend: Backend, data: TrainingData, config: BaggingConfig, rng: np.random.Generator
    ) -> RegressionModel:
        forest_config = self._make_forest_config()
        if self.leaf_model == "linear" and self.n_projections:
            raise ValueError(f"leaf_model='linear' requires n_projections=0; got {self.n_projections}.")
        if self.leaf_model == "linear" and self._has_monotonic_constraints():
            raise ValueError("monotonic_cst requires leaf_model='mean'; got leaf_model='linear'.")
        trainer_class = LinearTreeTrainer if self.leaf_model == "linear" else TreeTrainer
        trainer: MemberTrainer = trainer_class(forest_config, config.previous)
        if self.bias_correction:
            trainer, config = add_bias_correction(trainer, config)
        train = train_separate_targets if has_missing_targets(data.y) else train_regression_model
        return train(backend, data, config, ProjectingTrainer(trainer, self.n_projections, config.previous), rng)

    def _get_oob_results(self, model: RegressionModel) -> tuple[np.ndarray, np.ndarray]:
        rows = model.require_oob_rows()
        return model.restore_targets(model.targets[rows]), model.restore_targets(model.oob_mean[rows])

    @property
    def n_outputs_(self) -> int:
        """The number of targets."""
        return self.model_.ensemble.n_outputs

    def _select_output(self, target: Any) -> TargetOutput:
        return TargetOutput.from_model(self.model_, resolve_target(target, self.model_.ensemble.n_outputs))

    def partial_dependence(self, features: Any, values: Any) -> Array:
        """Compute the mean prediction at given values of some features, over the training distribution of the rest.

        This requires `leaf_model="mean"`.

        Parameters
        ----------
        features : str, int or list of str or int
            The features to vary, by name or by index.
        values : array-like of shape (n_points,) or (n_points, len(features))
            The values of those features at each point.

        Returns
        -------
        ndarray of shape (n_points,) or (n_points, n_targets)
            The mean prediction at each point.
        """
        return compute_regression_dependence(self.model_, make_context(self), features, values)

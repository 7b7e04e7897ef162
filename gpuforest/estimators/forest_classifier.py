"""The classification forest."""

from typing import Any, ClassVar

import numpy as np
from sklearn.utils.validation import check_is_fitted

from gpuforest.backends.protocol import Backend
from gpuforest.data.classes import Classes
from gpuforest.estimators import validation
from gpuforest.estimators.base import make_context
from gpuforest.estimators.forest import Forest
from gpuforest.estimators.probability_mixin import ProbabilityMixin
from gpuforest.estimators.validation import require_one_of
from gpuforest.inference.training_data import TrainingData
from gpuforest.inspection.influence import ProbabilityOutput
from gpuforest.inspection.partial_dependence import compute_probability_dependence
from gpuforest.models.classification import ClassificationModel
from gpuforest.training.bagged_dataset import BaggingConfig
from gpuforest.training.classification import train_classification_model
from gpuforest.training.forest_members import ClassTreeTrainer
from gpuforest.training.projection import ProjectingTrainer
from gpuforest.training.regression import MemberTrainer
from gpuforest.trees.leaf_values import to_dense
from gpuforest.utils.arrays import Array


class RandomForestClassifier(ProbabilityMixin, Forest[ClassificationModel]):
    """A random forest that predicts probabilities with error bars, and conformal sets of labels.

    One `random_state` gives the same trees on every device. Results are CuPy arrays if `X` is on a GPU, and NumPy
    arrays otherwise.

    Parameters
    ----------
    n_estimators : int, default=256
        Number of trees. Error bars and label sets require at least 32.
    criterion : {"gini"}, default="gini"
        The impurity that splits decrease.
    max_features : {"oob", "sqrt", "log2"}, int, float or None, default="sqrt"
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
        A node splits only if that lowers the Gini impurity of the whole tree by at least this.
    ccp_alpha : float, default=0.0
        The cost of a leaf in minimal cost-complexity pruning, in the same units. 0 disables that pruning.
    monotonic_cst : array-like of shape (n_features,), dict or None, default=None
        1 for a feature with which the probability of `classes_[1]` must not decrease, -1 if it must not increase, and
        0 for no constraint. A dictionary gives these by column name or index. Requires two classes
        and `n_projections=0`.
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
        A function of `y_true` and `y_pred` that computes `oob_score_` in place of accuracy. True and False both
        leave the default, which needs no extra time. Any value but False requires `bootstrap=True`.
    warm_start : bool, default=False
        Whether `fit` adds trees to the existing forest, up to `n_estimators` in total. It requires the same data.
    voting : {"soft", "hard"}, default="soft"
        "soft" averages the class probabilities of the leaves, and shrinks them towards the class prior as far as
        that lowers the out-of-bag log loss. "hard" gives the fraction of the trees' votes, as Lolo does.
    class_weight : {"balanced", "balanced_subsample"}, dict or None, default=None
        Weights by label, which multiply `sample_weight`. "balanced" gives every class the same total weight.
        "balanced_subsample" is the same, so it balances each bag only on average.
    n_projections : int, default=0
        Number of oblique features to learn and add: the directions in which the target changes most.
    novelty : bool, default=False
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
    classes_ : ndarray of shape (n_classes,)
        The class labels, sorted.
    oob_decision_function_ : ndarray of shape (n_samples, n_classes)
        Out-of-bag probabilities of each training sample; NaN if it has none.
    oob_score_ : float
        Weighted out-of-bag accuracy.
    blocks_ : ndarray of shape (n_samples,)
        Bootstrap block of each training sample; -1 for a sample of weight 0.
    max_features_ : int
        Number of features drawn at each node.
    feature_importances_ : ndarray of shape (n_features,)
        Each feature's fraction of the decrease in error, without the part that fits noise.
    n_classes_ : int
        Number of classes.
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

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from gpuforest import RandomForestClassifier
    >>> X, y = load_iris(return_X_y=True)
    >>> forest = RandomForestClassifier(64, random_state=0).fit(X, y)
    >>> forest.predict(X[:1]).tolist()
    [0]
    >>> forest.predict_set(X[:1], coverage=0.9).tolist()
    [[True, False, False]]
    """

    _stored_name = "RandomForestClassifier"
    _constraints: ClassVar = Forest._constraints | {
        "criterion": require_one_of("gini"),
        "voting": require_one_of("soft", "hard"),
        "class_weight": validation.CLASS_WEIGHT | require_one_of("balanced_subsample"),
    }

    def __init__(
        self,
        n_estimators: int = 256,
        *,
        criterion: str = "gini",
        max_features: str | float | None = "sqrt",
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
        voting: str = "soft",
        class_weight: Any = None,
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
        self.voting = voting
        self.class_weight = class_weight
        self.n_projections = n_projections
        self.novelty = novelty
        self.categorical_features = categorical_features
        self.device = device
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose

    def _train_forest(
        self, backend: Backend, data: TrainingData, config: BaggingConfig, rng: np.random.Generator
    ) -> ClassificationModel:
        def make_trainer(classes: Classes) -> MemberTrainer:
            forest_config = self._make_forest_config()._replace(classes=classes)
            trainer = ClassTreeTrainer(forest_config, len(classes), self.voting, config.previous)
            return ProjectingTrainer(trainer, self.n_projections, config.previous)

        return train_classification_model(backend, data, config, make_trainer, self.voting, self.class_weight, rng)

    def _get_oob_results(self, model: ClassificationModel) -> tuple[np.ndarray, np.ndarray]:
        rows = model.require_oob_rows()
        predicted = model.transform_outputs(to_dense(model.oob_mean[rows])).argmax(axis=1)
        return model.classes.labels[model.class_indices[rows]], model.classes.sorted_labels[predicted]

    @property
    def n_classes_(self) -> int:
        """The number of classes."""
        return len(self.model_.classes)

    @property
    def n_outputs_(self) -> int:
        """The number of targets, which is always 1."""
        check_is_fitted(self)
        return 1

    def _select_output(self, target: Any) -> ProbabilityOutput:
        model = self.model_
        if target is None:
            return ProbabilityOutput(model, None)
        return ProbabilityOutput(model, int(model.classes.encode_labels(np.array([target], object), "target")[0]))

    def partial_dependence(self, features: Any, values: Any) -> Array:
        """Compute the mean probabilities at given values of some features, over the training distribution of the rest.

        Parameters
        ----------
        features : str, int or list of str or int
            The features to vary, by name or by index.
        values : array-like of shape (n_points,) or (n_points, len(features))
            The values of those features at each point.

        Returns
        -------
        ndarray of shape (n_points, n_classes)
            The mean probabilities at each point, in the order of `classes_`.
        """
        return compute_probability_dependence(self.model_, make_context(self), features, values)

"""Gradient boosting for classification."""

from collections.abc import Iterator
from typing import Any, ClassVar

from gpuforest.estimators.base import make_context
from gpuforest.estimators.boosting import GradientBoosting
from gpuforest.estimators.score_mixins import ScoreClassifierMixin
from gpuforest.estimators.validation import CLASS_WEIGHT, require_one_of
from gpuforest.training.boosting_targets import ClassTargetEncoder
from gpuforest.utils.arrays import Array


class GradientBoostingClassifier(ScoreClassifierMixin, GradientBoosting):
    """Gradient boosting for classification, with best-first trees.

    Each round grows one tree for two classes, and one tree for each class otherwise. Results are CuPy arrays if
    `X` is on a GPU, and NumPy arrays otherwise.

    Parameters left at "auto" depend on the number of samples if early stopping chooses the number of rounds, that is,
    with `n_estimators=None`. Otherwise, and from 100,000 samples on, they have the fixed values given below.

    Parameters
    ----------
    loss : {"log_loss"}, default="log_loss"
        The loss to minimize.
    class_weight : "balanced", dict or None, default=None
        Factors for the weights of the training and validation samples, by label. "balanced" gives every class the
        same total weight. The probabilities then describe the weighted data.
    n_estimators : int or None, default=None
        Maximum number of rounds. If None, it is 2,000 with early stopping and 200 without.
    learning_rate : float or "auto", default="auto"
        Factor by which each leaf's step is multiplied. The fixed value is 0.1.
    max_leaf_nodes : int or "auto", default="auto"
        Maximum number of leaves in a tree. The fixed value is 31.
    min_samples_leaf : int or "auto", default="auto"
        Minimum number of training samples in a leaf. The fixed value is 5.
    max_depth : int or None, default=None
        Maximum depth of a tree. None means no limit.
    subsample : float or "auto", default="auto"
        Fraction of the samples that each round draws, without replacement. The fixed value is 1.
    colsample : float, default=1.0
        Fraction of the features that each round draws, without replacement.
    max_features : float or "auto", default="auto"
        Fraction of the round's features that each node draws. The fixed value is 1.
    l2_regularization : float or "auto", default="auto"
        Is added to each node's sum of hessians, with weights scaled to a mean of 1. It shrinks small leaves.
        The fixed value is 0.
    monotonic_cst : array-like of shape (n_features,), dict or None, default=None
        1 for a feature with which the probability of `classes_[1]` must not decrease, -1 if it must not increase, and
        0 for no constraint. A dictionary gives these by column name or index. Requires two classes.
    max_bins : int, default=255
        Maximum number of bins of a numeric feature, from 2 to 255.
    early_stopping : "auto" or bool, default="auto"
        Whether to stop when the validation loss no longer improves, and keep the best round. "auto" does so if
        `X_val` is given, or if `n_estimators` is None and there are at least 50 samples.
    validation_fraction : float, default=0.1
        Fraction of the samples that early stopping holds out if `X_val` is not given.
    n_iter_no_change : int or "auto", default="auto"
        Number of rounds without a lower validation loss after which training stops. The fixed value is 30.
    warm_start : bool, default=False
        Whether `fit` adds rounds to the existing model, up to `n_estimators` in total.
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
    n_estimators_ : int
        Number of rounds in the model.
    train_loss_ : ndarray of shape (n_estimators_,)
        Mean training loss after each round.
    validation_loss_ : ndarray of shape (n_estimators_,) or (0,)
        Mean validation loss after each round; empty without validation samples.
    variable_relevance_ : ndarray of shape (n_features,)
        Total gain of each feature's splits, scaled so that the largest is 100.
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

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from gpuforest import GradientBoostingClassifier
    >>> X, y = load_iris(return_X_y=True)
    >>> model = GradientBoostingClassifier(n_estimators=50).fit(X, y)
    >>> model.predict_proba(X[:1]).round(1).tolist()
    [[1.0, 0.0, 0.0]]
    """

    _stored_name = "GradientBoostingClassifier"
    _constraints: ClassVar = GradientBoosting._constraints | {
        "loss": require_one_of("log_loss"),
        "class_weight": CLASS_WEIGHT,
    }

    def __init__(
        self,
        loss: str = "log_loss",
        *,
        class_weight: Any = None,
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
        self.loss = loss
        self.class_weight = class_weight
        super().__init__(
            n_estimators=n_estimators,
            learning_rate=learning_rate,
            max_leaf_nodes=max_leaf_nodes,
            min_samples_leaf=min_samples_leaf,
            max_depth=max_depth,
            subsample=subsample,
            colsample=colsample,
            max_features=max_features,
            l2_regularization=l2_regularization,
            monotonic_cst=monotonic_cst,
            max_bins=max_bins,
            early_stopping=early_stopping,
            validation_fraction=validation_fraction,
            n_iter_no_change=n_iter_no_change,
            warm_start=warm_start,
            categorical_features=categorical_features,
            device=device,
            n_jobs=n_jobs,
            random_state=random_state,
            verbose=verbose,
        )

    def _make_target_encoder(self) -> ClassTargetEncoder:
        return ClassTargetEncoder(self.class_weight)

    def staged_predict_proba(self, X: Any) -> Iterator[Array]:
        """Predict the probabilities after each round.

        Parameters
        ----------
        X : array-like, sparse matrix or dataframe of shape (n_samples, n_features)
            The input samples.

        Returns
        -------
        iterator of ndarray
            For each round, the result of `predict_proba` from the rounds up to that one.
        """
        return self.model_.predict_staged(make_context(self), X, self.model_.response.to_probabilities)

    def staged_predict(self, X: Any) -> Iterator[Array]:
        """Predict the labels after each round.

        Parameters
        ----------
        X : array-like, sparse matrix or dataframe of shape (n_samples, n_features)
            The input samples.

        Returns
        -------
        iterator of ndarray
            For each round, the result of `predict` from the rounds up to that one.
        """
        response = self.model_.response
        stages = self.model_.predict_staged(make_context(self), X, response.to_class_indices)
        return map(response.require_classes().decode_indices, stages)

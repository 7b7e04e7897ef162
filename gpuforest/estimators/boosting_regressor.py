"""Gradient boosting for regression."""

from collections.abc import Iterator
from typing import Any, ClassVar

import numpy as np
from sklearn.utils import Tags

from gpuforest import losses
from gpuforest.estimators import validation
from gpuforest.estimators.base import make_context
from gpuforest.estimators.boosting import GradientBoosting
from gpuforest.estimators.score_mixins import ScoreRegressorMixin
from gpuforest.estimators.validation import Constraint, require_instance, require_one_of
from gpuforest.training.boosting_targets import RegressionTargetEncoder
from gpuforest.utils.arrays import Array

_PARAMETERLESS_LOSSES: dict[str, losses.Loss] = {
    "squared_error": losses.SquaredError(),
    "absolute_error": losses.AbsoluteError(),
    "relative_error": losses.RelativeError(),
    "poisson": losses.Poisson(),
    "gamma": losses.Gamma(),
}
_QUANTILE_LIST = Constraint(
    lambda value: validation.SEQUENCE.allows(value) and len(value) and all(map(validation.PROBABILITY.allows, value)),
    "a list of numbers in (0, 1)",
)
_TWEEDIE_POWER = Constraint(lambda value: validation.POSITIVE.allows(value) and 1 < value < 2, "a number in (1, 2)")


class GradientBoostingRegressor(ScoreRegressorMixin, GradientBoosting):
    """Gradient boosting for regression, with best-first trees.

    With several targets, each has its own trees and its own best round. Results are CuPy arrays if `X` is on a GPU,
    and NumPy arrays otherwise.

    Parameters left at "auto" depend on the number of samples if early stopping chooses the number of rounds, that is,
    with `n_estimators=None`. Otherwise, and from 100,000 samples on, they have the fixed values given below.

    Parameters
    ----------
    loss : str or gpuforest.losses.Loss, default="auto"
        "squared_error", "absolute_error", "relative_error", "huber", "poisson", "gamma", "tweedie", "quantile", or
        a custom loss. "auto" means "quantile" if `quantile` is given, and "squared_error" otherwise.
    quantile : float, list of float or None, default=None
        For the "quantile" loss, the level to fit (0.5 if None), or a list of levels, whose predictions never
        cross. For "huber", the fraction of the errors that are in the quadratic region (0.9 if None).
    tweedie_variance_power : float, default=1.5
        For the "tweedie" loss, the variance is proportional to the mean to this power, which is in (1, 2).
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
        1 for a feature with which the prediction must not decrease, -1 if it must not increase, and
        0 for no constraint. A dictionary gives these by column name or index.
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

    See Also
    --------
    BaggingRegressor : Adds calibrated error bars to this estimator.

    Examples
    --------
    >>> from sklearn.datasets import make_friedman1
    >>> from gpuforest import GradientBoostingRegressor
    >>> X, y = make_friedman1(2000, noise=1, random_state=0)
    >>> model = GradientBoostingRegressor(random_state=0).fit(X[:1000], y[:1000])
    >>> round(model.score(X[1000:], y[1000:]), 1)
    0.9
    >>> GradientBoostingRegressor(quantile=[0.05, 0.95], n_estimators=20).fit(X, y).predict(X[:3]).shape
    (3, 2)
    """

    _stored_name = "GradientBoostingRegressor"
    _constraints: ClassVar = GradientBoosting._constraints | {
        "loss": require_one_of("auto", *_PARAMETERLESS_LOSSES, "huber", "tweedie", "quantile")
        | require_instance(losses.Loss, "a gpuforest.losses.Loss"),
        "quantile": validation.NONE | validation.PROBABILITY | _QUANTILE_LIST,
        "tweedie_variance_power": _TWEEDIE_POWER,
    }

    def __init__(
        self,
        loss: str | losses.Loss = "auto",
        *,
        quantile: Any = None,
        tweedie_variance_power: float = 1.5,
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
        self.quantile = quantile
        self.tweedie_variance_power = tweedie_variance_power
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

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = np.ndim(self.quantile) == 0
        return tags

    def _make_target_encoder(self) -> RegressionTargetEncoder:
        quantiles = [float(level) for level in self.quantile] if np.ndim(self.quantile) else None
        return RegressionTargetEncoder(resolve_losses(self), quantiles)

    def staged_predict(self, X: Any, *, offset: Any = None) -> Iterator[Array]:
        """Predict after each round.

        Parameters
        ----------
        X : array-like, sparse matrix or dataframe of shape (n_samples, n_features)
            The input samples.
        offset : array-like of shape (n_samples,), default=None
            Is added to the scores, as in `fit`. None means 0, which is an exposure of 1.

        Returns
        -------
        iterator of ndarray
            For each round, the result of `predict` from the rounds up to that one.
        """
        return self.model_.predict_staged(make_context(self), X, self.model_.response.to_targets, offset)


def resolve_losses(estimator: GradientBoostingRegressor) -> list[losses.Loss]:
    """Return the loss of each score."""
    loss, quantile = estimator.loss, estimator.quantile
    if loss == "quantile" or (loss == "auto" and quantile is not None):
        return [losses.Quantile(float(level)) for level in np.atleast_1d(0.5 if quantile is None else quantile)]
    if loss == "huber" and np.ndim(quantile) == 0:
        return [losses.Huber(float(quantile or 0.9))]
    if quantile is not None:
        raise ValueError(f"quantile={quantile!r} is incompatible with loss={loss!r}. Use loss='quantile'.")
    if loss == "tweedie":
        return [losses.Tweedie(float(estimator.tweedie_variance_power))]
    if isinstance(loss, losses.Loss):
        return [loss]
    return [_PARAMETERLESS_LOSSES["squared_error" if loss == "auto" else loss]]

"""The prediction methods of every estimator whose fitted record is a `BoostingModel`: boosted or imported."""

from typing import TYPE_CHECKING, Any, Self

import numpy as np

from gpuforest.estimators import validation
from gpuforest.estimators.base import make_context
from gpuforest.estimators.distribution_mixin import DistributionMixin
from gpuforest.estimators.scoring import ClassifierMixin
from gpuforest.inference.training_data import TrainingData
from gpuforest.models.boosting import BoostingModel
from gpuforest.models.prediction import Prediction
from gpuforest.models.split_calibration import CalibratedRegressor, predict_set
from gpuforest.training.split_calibration import calibrate_model
from gpuforest.utils.arrays import Array


class _CalibrationMixin:
    _model: BoostingModel | None

    if TYPE_CHECKING:

        @property
        def model_(self) -> BoostingModel: ...

    def calibrate(self, X: Any, y: Any, sample_weight: Any = None, *, groups: Any = None) -> Self:
        """Add conformal error bars, from samples that the model was not trained on.

        A regressor then has a predictive distribution whose width adapts to each sample, and a classifier has label
        sets. The results of `predict` and `predict_proba` do not change. Another call replaces the calibration, and
        adding rounds with `fit` discards it.

        Parameters
        ----------
        X : array-like, sparse matrix or dataframe of shape (n_samples, n_features)
            Held-out samples, drawn as the future ones will be. Training samples would make the error bars too narrow.
        y : array-like of shape (n_samples,) or (n_samples, n_targets)
            Their targets or labels.
        sample_weight : array-like of shape (n_samples,), default=None
            Non-negative weights. The coverage then holds for the weighted samples.
        groups : array-like of shape (n_samples,), default=None
            Samples with the same value have dependent errors, and so count as fewer observations.

        Returns
        -------
        self
            The calibrated estimator.

        Examples
        --------
        >>> from sklearn.datasets import make_friedman1
        >>> from gpuforest import GradientBoostingRegressor
        >>> X, y = make_friedman1(600, noise=1, random_state=0)
        >>> model = GradientBoostingRegressor(n_estimators=50).fit(X[:400], y[:400]).calibrate(X[400:], y[400:])
        >>> model.predict_interval(X[:3]).shape
        (3, 2)
        """
        model, context = self.model_, make_context(self)  # type: ignore[arg-type]
        if y is None:
            raise ValueError("calibrate requires the targets or labels of X; got y=None.")
        data = TrainingData.from_inputs(X, y, sample_weight, groups)
        backend = context.choose_backend(data.table, model.boosted.estimate_cost())
        with backend.activate():
            self._model = calibrate_model(backend, model, data, context.estimator_name)
        return self


class ScoreRegressorMixin(_CalibrationMixin, DistributionMixin):
    def _get_distribution_model(self) -> CalibratedRegressor:
        return CalibratedRegressor.from_model(self.model_)

    def predict(self, X: Any, return_std: bool = False, *, offset: Any = None) -> Array | tuple[Array, Array]:
        """Predict the target, or its quantiles.

        Parameters
        ----------
        X : array-like, sparse matrix or dataframe of shape (n_samples, n_features)
            The input samples.
        return_std : bool, default=False
            Whether to also return `std_obs`. This requires `calibrate`, and no `offset`.
        offset : array-like of shape (n_samples,), default=None
            Is added to the scores, as in `fit`. None means 0, which is an exposure of 1.

        Returns
        -------
        mean : ndarray of shape (n_samples,), (n_samples, n_targets) or (n_samples, n_quantiles)
            The predictions. They have two dimensions for several targets, or if `quantile` is a list.
        std_obs : ndarray of shape (n_samples,) or (n_samples, n_targets)
            Standard deviation of a new observation around `mean`. Returned only if `return_std=True`.
        """
        if not return_std:
            return self.model_.predict(make_context(self), X, self.model_.response.to_targets, offset)
        if offset is not None:
            raise ValueError("return_std=True requires offset=None, since calibrate takes no offsets.")
        return self._get_distribution_model().predict_mean_std(make_context(self), X)

    def predict_uncertainty(self, X: Any, *, coverage: float | None = None) -> Prediction:
        """Predict the mean, `std_obs` and optionally an interval, in one traversal.

        Parameters
        ----------
        X : array-like, sparse matrix or dataframe of shape (n_samples, n_features)
            The input samples.
        coverage : float, default=None
            If given, also compute the interval that `predict_interval` returns for this coverage.

        Returns
        -------
        Prediction
            The predictions and their error bars. `std_mean` is None, since only a bagged model can estimate it.

        Raises
        ------
        NotCalibratedError
            If `calibrate` has not been called, or had too few samples for `coverage`.
        """
        return self._get_distribution_model().predict_uncertainty(make_context(self), X, coverage)


class ScoreClassifierMixin(_CalibrationMixin, ClassifierMixin):
    @property
    def classes_(self) -> np.ndarray:
        """The class labels, sorted."""
        return self.model_.response.require_classes().sorted_labels

    def decision_function(self, X: Any) -> Array:
        """Predict the scores before the logistic function or softmax.

        Parameters
        ----------
        X : array-like, sparse matrix or dataframe of shape (n_samples, n_features)
            The input samples.

        Returns
        -------
        ndarray of shape (n_samples,) or (n_samples, n_classes)
            For two classes, the log-odds of `classes_[1]`. Otherwise, the scores in the order of `classes_`.
        """
        return self.model_.predict(make_context(self), X, self.model_.response.to_scores)

    def predict_proba(self, X: Any) -> Array:
        """Predict the probability of each class.

        Parameters
        ----------
        X : array-like, sparse matrix or dataframe of shape (n_samples, n_features)
            The input samples.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            The probabilities, in the order of `classes_`.
        """
        return self.model_.predict(make_context(self), X, self.model_.response.to_probabilities)

    def predict(self, X: Any) -> Array:
        """Predict the most probable label.

        Parameters
        ----------
        X : array-like, sparse matrix or dataframe of shape (n_samples, n_features)
            The input samples.

        Returns
        -------
        ndarray of shape (n_samples,)
            The labels.
        """
        response = self.model_.response
        class_indices = self.model_.predict(make_context(self), X, response.to_class_indices)
        return response.require_classes().decode_indices(class_indices)

    def predict_set(self, X: Any, coverage: float = 0.9, class_conditional: bool = True) -> Array:
        """Predict conformal sets of labels.

        Parameters
        ----------
        X : array-like, sparse matrix or dataframe of shape (n_samples, n_features)
            The input samples.
        coverage : float, default=0.9
            The probability that the true label is in its set.
        class_conditional : bool, default=True
            Whether `coverage` holds for each class, and not only on average. A class of which `calibrate` had too
            few samples is then in every set.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            A boolean mask of `classes_`. It always includes the most probable label.

        Raises
        ------
        NotCalibratedError
            If `calibrate` has not been called, or had too few samples for `coverage`.
        """
        validation.BOOLEAN.check("class_conditional", class_conditional)
        return predict_set(self.model_, make_context(self), X, coverage, class_conditional)

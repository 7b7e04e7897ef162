"""scikit-learn's mixins, with a `score` that also takes GPU arrays."""

from typing import Any

import numpy as np
from sklearn import base
from sklearn.metrics import accuracy_score, r2_score

from gpuforest.data.targets import has_missing_targets, read_targets
from gpuforest.inference.inputs import read_row_array
from gpuforest.utils.arrays import Array, get_namespace, to_host


def _compute_score(metric: Any, predictions: Array, y: Any, sample_weight: Any) -> float:
    n_rows = len(predictions)
    weights = None if sample_weight is None else read_row_array(sample_weight, "sample_weight", n_rows)
    return float(metric(read_row_array(y, "y", n_rows), to_host(predictions), sample_weight=weights))


def _compute_r2(y: np.ndarray, predictions: np.ndarray, sample_weight: np.ndarray | None) -> float:
    if y.shape != predictions.shape or not has_missing_targets(y):
        return r2_score(y, predictions, sample_weight=sample_weight)
    targets, scores = read_targets(y, allow_missing=True), []
    for target, is_observed in enumerate(~np.isnan(targets.T)):
        if is_observed.sum() < 2:
            raise ValueError(f"score requires at least 2 values of each target; y[{target}] has {is_observed.sum()}.")
        weights = None if sample_weight is None else sample_weight[is_observed]
        scores.append(r2_score(targets[is_observed, target], predictions[is_observed, target], sample_weight=weights))
    return float(np.mean(scores))


class RegressorMixin(base.RegressorMixin):
    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the coefficient of determination of the predictions. Any argument may be on a GPU.

        Parameters
        ----------
        X : array-like, sparse matrix or dataframe of shape (n_samples, n_features)
            The samples to predict.
        y : array-like of shape (n_samples,) or (n_samples, n_targets)
            Their true targets. With several, each is scored on the samples where it is not NaN.
        sample_weight : array-like of shape (n_samples,), default=None
            The weight of each sample in the score.

        Returns
        -------
        float
            R2, averaged over the targets.
        """
        return _compute_score(_compute_r2, self.predict(X), y, sample_weight)


class ClassifierMixin(base.ClassifierMixin):
    def predict_log_proba(self, X: Any) -> Array:
        """Predict the natural logarithm of the probability of each class.

        Parameters
        ----------
        X : array-like, sparse matrix or dataframe of shape (n_samples, n_features)
            The input samples.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            The logarithms, in the order of `classes_`; `-inf` for a probability of 0.
        """
        probabilities = self.predict_proba(X)
        with np.errstate(divide="ignore"):
            return get_namespace(probabilities).log(probabilities)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the accuracy of the predictions. Any argument may be on a GPU.

        Parameters
        ----------
        X : array-like, sparse matrix or dataframe of shape (n_samples, n_features)
            The samples to predict.
        y : array-like of shape (n_samples,)
            Their true labels.
        sample_weight : array-like of shape (n_samples,), default=None
            The weight of each sample in the score.

        Returns
        -------
        float
            The weighted fraction of samples whose label is predicted.
        """
        return _compute_score(accuracy_score, self.predict(X), y, sample_weight)

"""Predictions with error bars, for any estimator whose fitted record is a `RegressionModel`."""

from typing import TYPE_CHECKING, Any

import numpy as np
from sklearn.utils import Tags

from gpuforest.estimators.base import make_context
from gpuforest.estimators.distribution_mixin import DistributionMixin
from gpuforest.estimators.validation import (
    require_one_of,
    warn_if_too_few_members,
)
from gpuforest.models.prediction import Prediction
from gpuforest.models.regression import RegressionModel
from gpuforest.utils.arrays import Array

_METHOD = require_one_of("pooled", "pointwise")


class UncertaintyMixin(DistributionMixin):
    """Results are CuPy arrays if `X` is on a GPU, and NumPy arrays otherwise."""

    if TYPE_CHECKING:

        @property
        def model_(self) -> RegressionModel: ...

    def _get_distribution_model(self) -> RegressionModel:
        return self.model_

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def predict(self, X: Any, return_std: bool = False) -> Array | tuple[Array, Array]:
        """Predict the mean of the members.

        Parameters
        ----------
        X : array-like, sparse matrix or dataframe of shape (n_samples, n_features)
            The input samples.
        return_std : bool, default=False
            Whether to also return `std_obs`.

        Returns
        -------
        mean : ndarray of shape (n_samples,) or (n_samples, n_targets)
            The predictions.
        std_obs : ndarray of shape (n_samples,) or (n_samples, n_targets)
            Standard deviation of a new observation around `mean`. Returned only if `return_std=True`.
        """
        if return_std:
            return self.model_.predict_mean_std(make_context(self), X)
        return self.model_.predict_mean(make_context(self), X)

    def predict_members(self, X: Any) -> Array:
        """Predict with each member separately.

        Parameters
        ----------
        X : array-like, sparse matrix or dataframe of shape (n_samples, n_features)
            The input samples.

        Returns
        -------
        ndarray of shape (n_samples, n_estimators) or (n_samples, n_estimators, n_targets)
            The prediction of each member, including any bias correction.
        """
        return self.model_.predict_members(make_context(self), X)

    def predict_uncertainty(self, X: Any, method: str = "pooled", coverage: float | None = None) -> Prediction:
        """Predict the mean, both standard deviations and optionally an interval, in one traversal.

        Parameters
        ----------
        X : array-like, sparse matrix or dataframe of shape (n_samples, n_features)
            The input samples.
        method : {"pooled", "pointwise"}, default="pooled"
            How to estimate `std_mean`. "pooled" multiplies the variance between members by a ratio that the
            jackknife estimated during `fit`. "pointwise" computes Lolo's jackknife for each sample.
        coverage : float, default=None
            If given, also compute the interval that `predict_interval` returns for this coverage.

        Returns
        -------
        Prediction
            The predictions and their error bars.

        Raises
        ------
        NotCalibratedError
            If the model has too few members or out-of-bag samples.
        """
        _METHOD.check("method", method)
        model = self.model_
        is_pointwise = method == "pointwise" and model.bootstrap
        if is_pointwise:
            warn_if_too_few_members(model.bags, stacklevel=2)
        return model.predict_uncertainty(make_context(self), X, is_pointwise, coverage)

    def predict_covariance(self, X: Any) -> Array:
        """Predict the covariance between the targets of a new observation.

        Parameters
        ----------
        X : array-like, sparse matrix or dataframe of shape (n_samples, n_features)
            The input samples.

        Returns
        -------
        ndarray of shape (n_samples, n_targets, n_targets)
            The covariance matrices, with `std_obs**2` on the diagonal.
        """
        return self.model_.predict_covariance(make_context(self), X)

    def predict_gradient(self, X: Any) -> Array:
        """Predict the gradient with respect to the features.

        A forest requires `leaf_model="linear"`. Bagging requires a base estimator that is linear or has a
        `predict_gradient` method.

        Parameters
        ----------
        X : array-like, sparse matrix or dataframe of shape (n_samples, n_features)
            The input samples.

        Returns
        -------
        ndarray of shape (n_samples, n_features) or (n_samples, n_targets, n_features)
            The mean of the members' gradients.
        """
        return self.model_.predict_gradient(make_context(self), X)

    def oob_coverage(self, coverage: float = 0.9) -> float:
        """Return the weighted fraction of the training targets that are inside their out-of-bag intervals.

        A sample's interval comes from a table that was estimated without it. The levels were calibrated on these
        samples, so this is near `coverage` by construction, and higher for a discrete target. If the samples have
        replicates, it is the lower of the coverages at new settings and at repeated ones.

        Parameters
        ----------
        coverage : float, default=0.9
            The nominal coverage of the intervals.

        Returns
        -------
        float
            The fraction, averaged over targets.
        """
        return self.model_.compute_oob_coverage(coverage)

    @property
    def y_train_(self) -> np.ndarray:
        """The training targets; NaN for a missing target, or a sample of weight 0."""
        model = self.model_
        return model.scatter_to_input_rows(model.restore_targets(model.targets))

    @property
    def oob_prediction_(self) -> np.ndarray:
        """The out-of-bag prediction of each training sample; NaN if it has none, or lacks that target."""
        model = self.model_
        model.require_oob_rows()
        return model.scatter_to_input_rows(model.restore_targets(model.oob_mean))

    @property
    def oob_std_(self) -> np.ndarray:
        """The `std_obs` of `oob_prediction_`."""
        model = self.model_
        model.require_calibration()
        return model.scatter_to_input_rows(model.squeeze_targets(model.oob_std))

    @property
    def oob_score_(self) -> float:
        """The weighted R² of `oob_prediction_`, unless a forest's `oob_score` is a function."""
        score = self.model_.custom_oob_score
        return self.model_.compute_oob_r2() if score is None else score

"""The predictive distribution, for any regressor that can be calibrated."""

from abc import abstractmethod
from typing import Any

import numpy as np

from gpuforest.estimators.base import make_context
from gpuforest.estimators.scoring import RegressorMixin
from gpuforest.estimators.validation import read_quantile_levels, read_real_array
from gpuforest.models.distribution import DistributionModel
from gpuforest.utils.arrays import Array


class DistributionMixin(RegressorMixin):
    @abstractmethod
    def _get_distribution_model(self) -> DistributionModel: ...

    def predict_interval(self, X: Any, coverage: float = 0.9) -> Array:
        """Predict conformal intervals for new observations: central quantiles of the predictive distribution.

        Parameters
        ----------
        X : array-like, sparse matrix or dataframe of shape (n_samples, n_features)
            The input samples.
        coverage : float, default=0.9
            The probability that a new observation is inside its interval.

        Returns
        -------
        ndarray of shape (n_samples, 2) or (n_samples, n_targets, 2)
            The lower and upper bounds.

        Raises
        ------
        NotCalibratedError
            If the model is not calibrated, or had too few held-out samples for `coverage`.
        """
        return self._get_distribution_model().predict_interval(make_context(self), X, coverage)

    def predict_quantiles(self, X: Any, quantiles: Any) -> Array:
        """Predict quantiles of the calibrated distribution of a new observation. They never cross.

        Parameters
        ----------
        X : array-like, sparse matrix or dataframe of shape (n_samples, n_features)
            The input samples.
        quantiles : float or array-like of shape (n_quantiles,)
            The levels, in (0, 1) and in any order. Those within `1 / n_training_samples` of 0 or 1 are extrapolated.

        Returns
        -------
        ndarray of shape (n_samples, n_quantiles) or (n_samples, n_targets, n_quantiles)
            The quantiles.

        Raises
        ------
        NotCalibratedError
            If a bagged model has too few members or out-of-bag samples, or another has not had `calibrate` called.

        Examples
        --------
        >>> from sklearn.datasets import make_friedman1
        >>> from gpuforest import RandomForestRegressor
        >>> X, y = make_friedman1(200, noise=1, random_state=0)
        >>> RandomForestRegressor(32).fit(X, y).predict_quantiles(X[:5], [0.1, 0.5, 0.9]).shape
        (5, 3)
        """
        return self._get_distribution_model().predict_quantiles(make_context(self), X, read_quantile_levels(quantiles))

    def predict_cdf(self, X: Any, values: Any) -> Array:
        """Predict the probability that a new observation is at most each of some values.

        It inverts `predict_quantiles`.

        Parameters
        ----------
        X : array-like, sparse matrix or dataframe of shape (n_samples, n_features)
            The input samples.
        values : float or array-like of shape (n_values,), (n_samples, n_values) or (n_samples, n_targets, n_values)
            Values of the target: the same for all samples, or a row for each.

        Returns
        -------
        ndarray of shape (n_samples, n_values) or (n_samples, n_targets, n_values)
            The probabilities.

        Raises
        ------
        NotCalibratedError
            If a bagged model has too few members or out-of-bag samples, or another has not had `calibrate` called.

        Examples
        --------
        >>> from sklearn.datasets import make_friedman1
        >>> from gpuforest import RandomForestRegressor
        >>> X, y = make_friedman1(200, noise=1, random_state=0)
        >>> RandomForestRegressor(32).fit(X, y).predict_cdf(X[:1], [-100, 100]).round(3).tolist()
        [[0.0, 1.0]]
        """
        array = read_real_array(values, "values", max_ndim=3)
        return self._get_distribution_model().predict_cdf(
            make_context(self), X, array[:, None] if array.ndim == 2 else np.array(array, ndmin=3)
        )

"""Metrics for error bars, and scorers for `cross_validate`.

Every metric takes host or device arrays, and averages over samples and, if there are several, targets.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpuforest.backends import as_native_array
from gpuforest.estimators.validation import read_quantile_levels
from gpuforest.utils.arrays import Array, to_host

__all__ = [
    "coverage",
    "crps",
    "gaussian_nll",
    "interval_score",
    "scorers",
    "standard_confidence",
    "standard_error",
    "uncertainty_correlation",
]

_N_SCORER_LEVELS = 50


def _read_arrays(**arrays: Array) -> list[np.ndarray]:
    results = [to_host(as_native_array(array)).astype(np.float64) for array in arrays.values()]
    results = [array[:, 0] if array.shape[1:] == (1,) else array for array in results]
    if len({array.shape for array in results}) > 1 or results[0].size == 0:
        shapes = ", ".join(f"{name} {array.shape}" for name, array in zip(arrays, results, strict=True))
        raise ValueError(f"The arrays must be non-empty and have equal shapes; got {shapes}.")
    for name, array in zip(arrays, results, strict=True):
        if np.isnan(array).any():
            raise ValueError(f"{name} must not contain NaN.")
    return results


def _read_bounds(y: Array, interval: Array) -> list[np.ndarray]:
    interval = as_native_array(interval)
    if interval.shape[-1:] != (2,):
        raise ValueError(f"interval must have a lower and an upper bound in its last axis; got shape {interval.shape}.")
    return _read_arrays(y=y, lower=interval[..., 0], upper=interval[..., 1])


def _read_errors(y: Array, mean: Array, std: Array) -> tuple[np.ndarray, np.ndarray]:
    y, mean, std = _read_arrays(y=y, mean=mean, std=std)
    if (std < 0).any():
        raise ValueError(f"std must be non-negative; got {std.min():g}.")
    return np.abs(y - mean), std


def _compute_z_scores(errors: np.ndarray, std: np.ndarray) -> np.ndarray:
    return np.divide(errors, std, out=np.where(errors > 0, np.inf, 0.0), where=std > 0)


def coverage(y: Array, interval: Array) -> float:
    """Compute the fraction of targets that are inside their intervals, bounds included.

    Parameters
    ----------
    y : array-like of shape (n_samples,) or (n_samples, n_targets)
        The true targets.
    interval : array-like of shape (n_samples, 2) or (n_samples, n_targets, 2)
        The lower and upper bounds.

    Returns
    -------
    float
        The fraction.

    Examples
    --------
    >>> from gpuforest import metrics
    >>> metrics.coverage([1, 5], [[0, 1], [0, 2]])
    0.5
    """
    y, lower, upper = _read_bounds(y, interval)
    return float(np.mean((lower <= y) & (y <= upper)))


def interval_score(y: Array, interval: Array, coverage: float = 0.9) -> float:
    """Compute the mean interval score: the width, plus `2 / (1 - coverage)` times the distance of a miss.

    Parameters
    ----------
    y : array-like of shape (n_samples,) or (n_samples, n_targets)
        The true targets.
    interval : array-like of shape (n_samples, 2) or (n_samples, n_targets, 2)
        The lower and upper bounds.
    coverage : float, default=0.9
        The nominal coverage of the intervals.

    Returns
    -------
    float
        The score. Lower is better.

    Examples
    --------
    >>> from gpuforest import metrics
    >>> metrics.interval_score([1, 5], [[0, 1], [0, 2]], coverage=0.5)
    7.5
    """
    if not 0 < coverage < 1:
        raise ValueError(f"coverage must be a number in (0, 1); got {coverage!r}.")
    y, lower, upper = _read_bounds(y, interval)
    misses = np.maximum(lower - y, 0) + np.maximum(y - upper, 0)
    return float(np.mean(upper - lower + 2 / (1 - coverage) * misses))


def crps(y: Array, predicted: Array, quantiles: Any = None) -> float:
    """Compute the mean continuous ranked probability score of predicted quantiles.

    It is twice the pinball loss, integrated over the levels: each quantile stands for the levels nearest to its own.
    It has the unit of `y`, and is the absolute error if all quantiles are equal and the levels are symmetric.

    Parameters
    ----------
    y : array-like of shape (n_samples,) or (n_samples, n_targets)
        The true targets.
    predicted : array-like of shape (n_samples, n_quantiles) or (n_samples, n_targets, n_quantiles)
        The predicted quantiles, as `predict_quantiles` returns them.
    quantiles : array-like of shape (n_quantiles,), default=None
        Their levels. None means `(arange(n_quantiles) + 0.5) / n_quantiles`.

    Returns
    -------
    float
        The score. Lower is better.

    Examples
    --------
    >>> from gpuforest import metrics
    >>> metrics.crps([1], [[0, 2]], quantiles=[0.25, 0.75])
    0.5
    """
    predicted = to_host(as_native_array(predicted))
    n_levels = predicted.shape[-1] if predicted.ndim > 1 else 0
    levels = _space_levels(n_levels) if quantiles is None else read_quantile_levels(quantiles)
    if not 0 < n_levels == len(levels):
        raise ValueError(
            f"predicted must have one entry for each of the quantiles in its last axis; got shape {predicted.shape} "
            f"and {len(levels)} level(s)."
        )
    order = np.argsort(levels)
    widths = np.diff(np.concatenate([[0], (levels[order[1:]] + levels[order[:-1]]) / 2, [1]]))
    total = 0.0
    for index, width in zip(order, widths, strict=True):
        errors = np.subtract(*_read_arrays(y=y, predicted=predicted[..., index]))
        total += 2 * width * np.mean(errors * (levels[index] - (errors < 0)))
    return float(total)


def _space_levels(n_levels: int) -> np.ndarray:
    return (np.arange(n_levels) + 0.5) / n_levels


def gaussian_nll(y: Array, mean: Array, std: Array) -> float:
    """Compute the mean negative log-likelihood of the targets under normal distributions.

    Parameters
    ----------
    y : array-like of shape (n_samples,) or (n_samples, n_targets)
        The true targets.
    mean : array-like of the same shape as `y`
        The predictions.
    std : array-like of the same shape as `y`
        The predicted standard deviations.

    Returns
    -------
    float
        The negative log-likelihood. Lower is better.

    Examples
    --------
    >>> from gpuforest import metrics
    >>> round(metrics.gaussian_nll([0], mean=[0], std=[1]), 3)
    0.919
    """
    errors, std = _read_errors(y, mean, std)
    if not std.all():
        raise ValueError("std must be positive for a Gaussian likelihood; got 0.")
    return float(np.mean(np.log(2 * np.pi) / 2 + np.log(std) + (errors / std) ** 2 / 2))


def standard_confidence(y: Array, mean: Array, std: Array) -> float:
    """Compute the fraction of errors that are within one standard deviation.

    Parameters
    ----------
    y : array-like of shape (n_samples,) or (n_samples, n_targets)
        The true targets.
    mean : array-like of the same shape as `y`
        The predictions.
    std : array-like of the same shape as `y`
        The predicted standard deviations.

    Returns
    -------
    float
        The fraction. It is 0.68 for calibrated normal errors.

    Examples
    --------
    >>> from gpuforest import metrics
    >>> metrics.standard_confidence([0.5, 3], mean=[0, 0], std=[1, 1])
    0.5
    """
    errors, std = _read_errors(y, mean, std)
    return float(np.mean(errors <= std))


def standard_error(y: Array, mean: Array, std: Array) -> float:
    """Compute the root mean square of the errors divided by their standard deviations.

    Parameters
    ----------
    y : array-like of shape (n_samples,) or (n_samples, n_targets)
        The true targets.
    mean : array-like of the same shape as `y`
        The predictions.
    std : array-like of the same shape as `y`
        The predicted standard deviations.

    Returns
    -------
    float
        The root mean square. It is 1 for calibrated errors.

    Examples
    --------
    >>> from gpuforest import metrics
    >>> metrics.standard_error([2, -4], mean=[0, 0], std=[1, 2])
    2.0
    """
    return float(np.sqrt(np.mean(_compute_z_scores(*_read_errors(y, mean, std)) ** 2)))


def uncertainty_correlation(y: Array, mean: Array, std: Array) -> float:
    """Compute the correlation of the absolute errors with `std`, relative to that of calibrated normal errors.

    Parameters
    ----------
    y : array-like of shape (n_samples,) or (n_samples, n_targets)
        The true targets.
    mean : array-like of the same shape as `y`
        The predictions.
    std : array-like of the same shape as `y`
        The predicted standard deviations.

    Returns
    -------
    float
        About 1 if `std` distinguishes large errors from small ones as well as it claims to, and 0 if not at all.

    Examples
    --------
    >>> import numpy as np
    >>> from gpuforest import metrics
    >>> rng = np.random.default_rng(0)
    >>> std = rng.uniform(1, 5, 10_000)
    >>> round(metrics.uncertainty_correlation(rng.normal(0, std), np.zeros(10_000), std), 1)
    1.0
    """
    errors, std = (array.reshape(len(array), -1) for array in _read_errors(y, mean, std))
    covariance = np.mean((errors - errors.mean(axis=0)) * (std - std.mean(axis=0)), axis=0)
    # For |error| = std * |normal|: the mean of |normal| is sqrt(2 / pi), and its mean square is 1.
    ideal_std = np.sqrt(np.mean(std**2, axis=0) - 2 / np.pi * std.mean(axis=0) ** 2)
    divisor = errors.std(axis=0) * np.sqrt(2 / np.pi) * std.var(axis=0)
    return float(np.mean(covariance * ideal_std / np.where(divisor > 0, divisor, np.inf)))


def _unwrap_estimator(model: Any, X: Any) -> tuple[Any, Any]:
    """Return the estimator inside pipelines and searches, which do not forward `predict_interval`, and its input."""
    model = getattr(model, "best_estimator_", model)
    if not hasattr(model, "steps"):
        return model, X
    return _unwrap_estimator(model[-1], model[:-1].transform(X) if len(model) > 1 else X)


@dataclass(frozen=True)
class _Scorer:
    metric: Callable[..., float]
    sign: int = 1
    level: float | None = None
    """The nominal coverage, if the metric scores intervals."""

    def __call__(self, model: Any, X: Any, y: Array) -> float:
        model, X = _unwrap_estimator(model, X)
        if self.metric is crps:
            return self.sign * crps(y, model.predict_quantiles(X, _space_levels(_N_SCORER_LEVELS)))
        if self.level is None:
            return self.sign * self.metric(y, *model.predict(X, return_std=True))
        options = (self.level,) if self.metric is interval_score else ()
        return self.sign * self.metric(y, model.predict_interval(X, self.level), *options)


def scorers(level: float = 0.9) -> dict[str, Callable[[Any, Any, Array], float]]:
    """Return every metric as a scorer, for `cross_validate(scoring=...)`.

    Parameters
    ----------
    level : float, default=0.9
        The nominal coverage of the intervals that are scored.

    Returns
    -------
    dict of str to callable
        The scorers. Those whose name starts with `neg_` are negated, so that greater is better.

    Examples
    --------
    >>> from sklearn.datasets import make_friedman1
    >>> from sklearn.model_selection import cross_validate
    >>> from gpuforest import RandomForestRegressor, metrics
    >>> X, y = make_friedman1(600, noise=1, random_state=0)
    >>> results = cross_validate(RandomForestRegressor(64, random_state=0), X, y, scoring=metrics.scorers(0.9), cv=3)
    >>> float(results["test_coverage"].mean().round(1))
    0.9
    """
    return {
        "coverage": _Scorer(coverage, level=level),
        "neg_interval_score": _Scorer(interval_score, -1, level),
        "neg_crps": _Scorer(crps, -1),
        "neg_gaussian_nll": _Scorer(gaussian_nll, -1),
        "standard_confidence": _Scorer(standard_confidence),
        "standard_error": _Scorer(standard_error),
        "uncertainty_correlation": _Scorer(uncertainty_correlation),
    }

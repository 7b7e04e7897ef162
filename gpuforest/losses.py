"""Losses for gradient boosting, as array code for both NumPy and CuPy."""

import functools
import math
import operator
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from gpuforest.errors import CellError
from gpuforest.utils.arrays import Array, get_namespace
from gpuforest.utils.quantiles import compute_group_quantiles

__all__ = [
    "AbsoluteError",
    "Gamma",
    "Huber",
    "Leaves",
    "LogLoss",
    "Loss",
    "Poisson",
    "Quantile",
    "RelativeError",
    "SquaredError",
    "Tweedie",
]

_WEIGHT_UNIT = 2.0**35
_HESSIAN_DAMPING = 0.1
_MIN_DELTA_ROWS = 1 << 15
"""A regular sample of at least this many rows sets the threshold of the Huber loss."""
_MAX_LOG_STEP = 10.0
"""The optimal score of a leaf with one class is infinite."""
_DAMPING_EVENTS = 3


@dataclass(frozen=True)
class Leaves:
    """The leaves of one tree, as `Loss.line_search` receives them.

    Its methods reduce arrays by sample to arrays by leaf, over the sampled rows and with the sample weights. They
    neither loop over leaves nor synchronize with the device, and give identical results on every backend. For the
    built-in losses, every array has a further leading axis of trees.

    Attributes
    ----------
    n_leaves : int
        Maximum number of leaves. Some may be empty.
    of_row : ndarray of shape (n_samples,)
        The leaf of each training sample.
    weights : ndarray of shape (n_samples,) or None
        The sample weights.
    sampled : ndarray of shape (n_samples,) or None
        Mask of the samples in this round; None for all.
    sum_by_leaf : callable
        Sums an array over the sampled rows of each leaf, without weights.
    gradient_sums : ndarray of shape (n_leaves,) or None
        The weighted sum of the gradients in each leaf.
    curvature_sums : ndarray of shape (n_leaves,) or None
        The weighted sum of the hessians in each leaf; the sum of the weights if the loss has no hessian.

    Examples
    --------
    >>> import numpy as np
    >>> from gpuforest.losses import Leaves
    >>> leaves, values = Leaves.single(3, weights=None), np.array([1.0, 2.0, 9.0])
    >>> leaves.mean(values).tolist(), leaves.quantile(values, 0.5).tolist()
    ([4.0], [2.0])
    """

    n_leaves: int
    of_row: Array
    weights: Array | None
    sampled: Array | None
    sum_by_leaf: Callable[..., Array]
    gradient_sums: Array = None
    curvature_sums: Array = None

    @classmethod
    def single(cls, n_rows: int | tuple[int, int], weights: Array | None, xp: object = np) -> "Leaves":
        """Create one leaf that holds every sample.

        Parameters
        ----------
        n_rows : int or tuple of int
            Number of samples, or the shape (n_trees, n_samples).
        weights : ndarray of shape (n_rows,) or None
            The sample weights.
        xp : module, default=numpy
            NumPy or CuPy.

        Returns
        -------
        Leaves
            The leaf, without gradient or hessian sums.
        """
        zeros = xp.zeros(n_rows, np.uint8)  # type: ignore[attr-defined]
        return cls(1, zeros, weights, None, lambda values: values.sum(axis=-1, keepdims=True))

    @functools.cached_property
    def _flat_leaf_indices(self) -> Array:
        """`of_row`, counted across the trees of a leading axis."""
        if self.of_row.size == self.of_row.shape[-1]:
            return self.of_row
        size = len(self.of_row) * self.n_leaves
        return (
            self.of_row + get_namespace(self.of_row).arange(0, size, self.n_leaves, np.min_scalar_type(size))[:, None]
        )

    def sum(self, values: Array) -> Array:
        """Compute the weighted sum in each leaf.

        Parameters
        ----------
        values : ndarray of shape (n_samples,)
            A value for each training sample.

        Returns
        -------
        ndarray of shape (n_leaves,)
            The sums.
        """
        return self.sum_by_leaf(values if self.weights is None else values * self.weights)

    def mean(self, values: Array, weights: Array | None = None) -> Array:
        """Compute the weighted mean in each leaf.

        Parameters
        ----------
        values : ndarray of shape (n_samples,)
            A value for each training sample.
        weights : ndarray of shape (n_samples,), default=None
            Factors that multiply the sample weights.

        Returns
        -------
        ndarray of shape (n_leaves,)
            The means; 0 for an empty leaf.
        """
        if weights is None:
            return _divide_by_leaf(self.sum(values), self.sum(get_namespace(values).ones(values.shape)))
        return _divide_by_leaf(self.sum(values * weights), self.sum(weights))

    def newton_step(self) -> Array:
        """Compute the Newton step of each leaf.

        Returns
        -------
        ndarray of shape (n_leaves,)
            `-gradient_sums / curvature_sums`; 0 for an empty leaf.
        """
        return _divide_by_leaf(-self.gradient_sums, self.curvature_sums)

    def quantile(self, values: Array, level: float, weights: Array | None = None) -> Array:
        """Compute a weighted quantile in each leaf.

        Parameters
        ----------
        values : ndarray of shape (n_samples,)
            A value for each training sample.
        level : float
            The level of the quantile, from 0 to 1.
        weights : ndarray of shape (n_samples,), default=None
            Factors that multiply the sample weights.

        Returns
        -------
        ndarray of shape (n_leaves,)
            The quantiles; the midpoint where one is not unique, and 0 for an empty leaf.
        """
        xp, unit = get_namespace(values), min(_WEIGHT_UNIT, 2.0**62 / values.size)
        factors = [factor for factor in (self.weights, self.sampled, weights) if factor is not None]
        if factors:
            row_weights = functools.reduce(operator.mul, factors, xp.ones(values.shape))
            row_weights *= unit / row_weights.max(axis=-1, keepdims=True)
            integer_weights = xp.ceil(row_weights).astype(np.int64).ravel()
        else:
            integer_weights = xp.full(values.size, math.ceil(unit), np.int64)
        shape = *values.shape[:-1], self.n_leaves
        return compute_group_quantiles(values.ravel(), self._flat_leaf_indices.ravel(), integer_weights, shape, level)


def _divide_by_leaf(numerator: Array, denominator: Array) -> Array:
    """Return 0 for an empty leaf."""
    return numerator / get_namespace(denominator).where(denominator > 0, denominator, np.inf)


class Loss(ABC):
    """The base class of losses. A custom loss implements `value`, `gradient` and `line_search`.

    Arrays are float64, and are CuPy arrays when training on a GPU.

    Attributes
    ----------
    link : {"identity", "exp", "logistic"}
        The function that converts a score to a prediction.
    follows_shift : bool
        Whether adding a constant to both `y` and `score` leaves the loss unchanged.

    Examples
    --------
    >>> from gpuforest import GradientBoostingRegressor
    >>> from gpuforest.losses import Loss
    >>> class HalfSquaredError(Loss):
    ...     def value(self, y, score):
    ...         return (score - y) ** 2 / 2
    ...     def gradient(self, y, score):
    ...         return score - y
    ...     def line_search(self, y, score, leaves):
    ...         return leaves.mean(y - score)
    >>> GradientBoostingRegressor(HalfSquaredError()).fit([[0], [0]], [1, 3]).predict([[0]]).tolist()
    [2.0]
    """

    link = "identity"
    follows_shift = False

    @abstractmethod
    def value(self, y: Array, score: Array) -> Array:
        """Compute the loss of each sample.

        Parameters
        ----------
        y : ndarray of shape (n_samples,)
            The targets.
        score : ndarray of shape (n_samples,)
            The current scores.

        Returns
        -------
        ndarray of shape (n_samples,)
            The losses.
        """

    @abstractmethod
    def gradient(self, y: Array, score: Array) -> Array:
        """Compute the derivative of each sample's loss with respect to its score.

        Parameters
        ----------
        y : ndarray of shape (n_samples,)
            The targets.
        score : ndarray of shape (n_samples,)
            The current scores.

        Returns
        -------
        ndarray of shape (n_samples,)
            The gradients.
        """

    @abstractmethod
    def line_search(self, y: Array, score: Array, leaves: Leaves) -> Array:
        """Compute, for each leaf, the change in score that minimizes the loss of its samples.

        Parameters
        ----------
        y : ndarray of shape (n_samples,)
            The targets.
        score : ndarray of shape (n_samples,)
            The current scores.
        leaves : Leaves
            The leaves of the new tree.

        Returns
        -------
        ndarray of shape (n_leaves,)
            The steps, before the learning rate is applied.
        """

    def evaluate(self, y: Array, score: Array) -> tuple[Array, Array, Array | None]:
        """Compute the loss and its derivatives together. Override this to share work, or to provide a hessian.

        Parameters
        ----------
        y : ndarray of shape (n_samples,)
            The targets.
        score : ndarray of shape (n_samples,)
            The current scores.

        Returns
        -------
        value : ndarray of shape (n_samples,)
            The losses.
        gradient : ndarray of shape (n_samples,)
            The gradients.
        hessian : ndarray of shape (n_samples,) or None
            The second derivatives, if split search should use them.
        """
        return self.value(y, score), self.gradient(y, score), None

    def _evaluate_for_splits(self, y: Array, score: Array) -> tuple[Array, Array, Array | None]:
        """As `evaluate`, with the values that the split search fits in place of the gradient."""
        return self.evaluate(y, score)

    def best_constant(self, y: np.ndarray, weights: np.ndarray | None) -> float:
        """Compute the constant score that minimizes the loss.

        Parameters
        ----------
        y : ndarray of shape (n_samples,)
            The targets, on the host.
        weights : ndarray of shape (n_samples,) or None
            The sample weights.

        Returns
        -------
        float
            The initial score.
        """
        return float(self.line_search(y, np.zeros(len(y)), Leaves.single(len(y), weights))[0])

    def _compute_round_step(self, y: Array, score: Array, leaves: Leaves) -> Array:
        """As `line_search`, but a built-in loss may approximate it."""
        return self.line_search(y, score, leaves)

    def _compute_intercept(self, y: np.ndarray, weights: np.ndarray | None, offsets: np.ndarray) -> float:
        """As `best_constant`, for a constant that is added to `offsets`. It is as exact as one line search."""
        if self.follows_shift:
            return self.best_constant(y - offsets, weights)
        start = self.best_constant(y, weights) - float(np.average(offsets, weights=weights))
        loss, leaves = self.adapted(y, start + offsets, weights), Leaves.single(len(y), weights)
        _, gradients, hessians = loss.evaluate(y, start + offsets)
        hessian_sums = leaves.sum(np.ones(len(y)) if hessians is None else hessians)
        leaves = replace(leaves, gradient_sums=leaves.sum(gradients), curvature_sums=hessian_sums)
        return start + float(loss.line_search(y, start + offsets, leaves)[0])

    def adapted(self, y: Array, score: Array, weights: Array | None) -> "Loss":
        """Return the loss for the next round. Override this if its parameters depend on the residuals.

        Parameters
        ----------
        y : ndarray of shape (n_samples,)
            The targets.
        score : ndarray of shape (n_samples,)
            The current scores.
        weights : ndarray of shape (n_samples,) or None
            The sample weights.

        Returns
        -------
        Loss
            By default, this loss.
        """
        return self

    def check_targets(self, y: np.ndarray) -> None:  # noqa: B027
        """Raise `CellError` for a target that is outside the domain of the loss.

        Parameters
        ----------
        y : ndarray of shape (n_samples,)
            The targets, on the host.
        """


class SquaredError(Loss):
    """The loss `(score - y)**2`, which the mean minimizes.

    Examples
    --------
    >>> import numpy as np
    >>> from gpuforest.losses import SquaredError
    >>> SquaredError().value(np.array([1.0]), np.array([4.0])).round(3).tolist()
    [9.0]
    """

    follows_shift = True

    def value(self, y: Array, score: Array) -> Array:
        return (score - y) ** 2

    def gradient(self, y: Array, score: Array) -> Array:
        return 2 * (score - y)

    def evaluate(self, y: Array, score: Array) -> tuple[Array, Array, None]:
        errors = score - y
        return errors * errors, errors + errors, None

    def line_search(self, y: Array, score: Array, leaves: Leaves) -> Array:
        return leaves.mean(y - score) if leaves.gradient_sums is None else leaves.newton_step() / 2


@dataclass(frozen=True)
class Quantile(Loss):
    """The pinball loss, which a quantile minimizes.

    Parameters
    ----------
    level : float
        The level of the quantile, in (0, 1).

    Examples
    --------
    >>> import numpy as np
    >>> from gpuforest.losses import Quantile
    >>> Quantile(0.9).value(np.array([1.0, -1.0]), np.array([0.0, 0.0])).round(3).tolist()
    [0.9, 0.1]
    """

    level: float
    follows_shift = True

    def value(self, y: Array, score: Array) -> Array:
        return self.evaluate(y, score)[0]

    def gradient(self, y: Array, score: Array) -> Array:
        return self.evaluate(y, score)[1]

    def evaluate(self, y: Array, score: Array) -> tuple[Array, Array, None]:
        xp, errors = get_namespace(y), score - y
        gradient = xp.clip(xp.sign(errors), -self.level, 1 - self.level)
        return gradient * errors, gradient, None

    def line_search(self, y: Array, score: Array, leaves: Leaves) -> Array:
        return leaves.quantile(y - score, self.level)


class AbsoluteError(Loss):
    """The loss `abs(score - y)`, which the median minimizes.

    Examples
    --------
    >>> import numpy as np
    >>> from gpuforest.losses import AbsoluteError
    >>> AbsoluteError().value(np.array([1.0]), np.array([4.0])).round(3).tolist()
    [3.0]
    """

    follows_shift = True

    def value(self, y: Array, score: Array) -> Array:
        return get_namespace(y).abs(score - y)

    def gradient(self, y: Array, score: Array) -> Array:
        return get_namespace(y).sign(score - y)

    def line_search(self, y: Array, score: Array, leaves: Leaves) -> Array:
        return leaves.quantile(y - score, 0.5)


class RelativeError(Loss):
    """The loss `abs((score - y) / y)`, for nonzero targets.

    Examples
    --------
    >>> import numpy as np
    >>> from gpuforest.losses import RelativeError
    >>> RelativeError().value(np.array([2.0]), np.array([3.0])).round(3).tolist()
    [0.5]
    """

    def value(self, y: Array, score: Array) -> Array:
        return get_namespace(y).abs((score - y) / y)

    def gradient(self, y: Array, score: Array) -> Array:
        xp = get_namespace(y)
        return xp.sign(score - y) / xp.abs(y)

    def _evaluate_for_splits(self, y: Array, score: Array) -> tuple[Array, Array, None]:
        """The gradient is largest for the smallest targets, so trees that fit it would never split the large ones."""
        xp = get_namespace(y)
        errors = (score - y) / xp.abs(y)
        return xp.abs(errors), xp.clip(errors, -1.0, 1.0), None

    def line_search(self, y: Array, score: Array, leaves: Leaves) -> Array:
        return leaves.quantile(y - score, 0.5, 1 / abs(y))

    def check_targets(self, y: np.ndarray) -> None:
        if not y.all():
            raise CellError("y", int(np.argmin(y != 0)), "found 0, but the relative error requires nonzero targets.")


@dataclass(frozen=True)
class Huber(Loss):
    """A loss that is quadratic for absolute errors up to `delta`, and linear beyond.

    Parameters
    ----------
    level : float, default=0.9
        Before each round, `delta` is set to this quantile of the absolute errors.
    delta : float, default=1.0
        The current threshold.

    Examples
    --------
    >>> import numpy as np
    >>> from gpuforest.losses import Huber
    >>> Huber(delta=1.0).value(np.array([1.0, 3.0]), np.array([0.0, 0.0])).round(3).tolist()
    [0.5, 2.5]
    """

    level: float = 0.9
    delta: Array = 1.0
    follows_shift = True

    def value(self, y: Array, score: Array) -> Array:
        return self.evaluate(y, score)[0]

    def gradient(self, y: Array, score: Array) -> Array:
        return self.evaluate(y, score)[1]

    def evaluate(self, y: Array, score: Array) -> tuple[Array, Array, None]:
        errors = score - y
        clipped = get_namespace(y).clip(errors, -self.delta, self.delta)
        return clipped * (errors - clipped / 2), clipped, None

    def line_search(self, y: Array, score: Array, leaves: Leaves) -> Array:
        xp, errors = get_namespace(y), y - score
        step = leaves.quantile(errors, 0.5)
        for _ in range(4):  # Reweighted means, which converge quickly from the median.
            residuals = errors - step.ravel()[leaves._flat_leaf_indices]
            step = step + leaves.mean(residuals, self.delta / xp.maximum(abs(residuals), self.delta))
        return step

    def _compute_round_step(self, y: Array, score: Array, leaves: Leaves) -> Array:
        """One reweighted mean. It never raises the loss, and later rounds refine it."""
        weights = self.delta / get_namespace(y).maximum(abs(y - score), self.delta)
        return _divide_by_leaf(-leaves.gradient_sums, leaves.sum(weights))

    def best_constant(self, y: np.ndarray, weights: np.ndarray | None) -> float:
        median = np.full(len(y), AbsoluteError().best_constant(y, weights))
        return Loss.best_constant(self.adapted(y, median, weights), y, weights)

    def adapted(self, y: Array, score: Array, weights: Array | None) -> "Huber":
        step = max(1, y.shape[-1] // _MIN_DELTA_ROWS) if weights is None else 1
        xp, absolute_errors = get_namespace(y), abs(y[..., ::step] - score[..., ::step])
        delta = Leaves.single(absolute_errors.shape, weights, xp).quantile(absolute_errors, self.level)
        max_errors = (absolute_errors if weights is None else absolute_errors * (weights > 0)).max(
            axis=-1, keepdims=True
        )
        # Where nearly every row is fitted exactly, a delta of 0 would stop all learning.
        return replace(self, delta=xp.where(delta > 0, delta, xp.maximum(max_errors, 1e-290)))


class _Deviance(Loss):
    """Half the deviance of a distribution whose variance is proportional to `mean**power`. The score is `log(mean)`."""

    link = "exp"
    power: Array
    damping: Array

    def line_search(self, y: Array, score: Array, leaves: Leaves) -> Array:
        xp = get_namespace(y)
        # Newton steps preserve the total. The exact steps are concave in the counts, so a fraction of them lowers it.
        step = _divide_by_leaf(-leaves.gradient_sums, leaves.curvature_sums + self.damping)
        return xp.minimum(step, xp.log1p(xp.maximum(step, 0.0)) + 1)

    def best_constant(self, y: np.ndarray, weights: np.ndarray | None) -> float:
        return float(np.log(np.average(y, weights=weights)))

    def _compute_intercept(self, y: np.ndarray, weights: np.ndarray | None, offsets: np.ndarray) -> float:
        factors = np.exp((2 - self.power) * offsets)
        return self.best_constant(y * np.exp(-offsets), factors if weights is None else factors * weights)

    def check_targets(self, y: np.ndarray) -> None:
        name = type(self).__name__
        if (y < 0).any():
            raise CellError("y", int(np.argmax(y < 0)), f"found a negative value, but the {name} loss requires y >= 0.")
        if not y.any():
            raise ValueError(f"The {name} loss requires a positive value in y; every target is 0.")


@dataclass(frozen=True)
class Poisson(_Deviance):
    """Half the Poisson deviance, for non-negative targets. The score is the logarithm of the mean.

    Parameters
    ----------
    damping : float, default=0.0
        A count that is added to both the observed and the expected count of each leaf. If it is 0, training sets it
        to three times the smallest positive target.

    Examples
    --------
    >>> import numpy as np
    >>> from gpuforest.losses import Poisson
    >>> Poisson().value(np.array([1.0, 0.0]), np.array([0.0, 0.0])).round(3).tolist()
    [0.0, 1.0]
    """

    damping: Array = 0.0
    power = 1

    def value(self, y: Array, score: Array) -> Array:
        xp = get_namespace(y)
        return xp.exp(score) - y + y * (xp.log(xp.where(y > 0, y, 1.0)) - score)

    def gradient(self, y: Array, score: Array) -> Array:
        return get_namespace(y).exp(score) - y

    def evaluate(self, y: Array, score: Array) -> tuple[Array, Array, Array]:
        mean = get_namespace(y).exp(score)
        return self.value(y, score), mean - y, mean

    def adapted(self, y: Array, score: Array, weights: Array | None) -> "Poisson":
        if not np.isscalar(self.damping) or self.damping:
            return self
        is_event = (y > 0) if weights is None else (y > 0) & (weights > 0)
        unit = get_namespace(y).where(is_event, y, y.max()).min(axis=-1, keepdims=True)
        return replace(self, damping=_DAMPING_EVENTS * unit)


class Gamma(_Deviance):
    """Half the gamma deviance, for positive targets. The score is the logarithm of the mean.

    Training uses the expected hessian, 1, since the observed one vanishes for a target near 0.

    Examples
    --------
    >>> import numpy as np
    >>> from gpuforest.losses import Gamma
    >>> Gamma().value(np.array([1.0, 2.0]), np.array([0.0, 0.0])).round(3).tolist()
    [0.0, 0.307]
    """

    power, damping = 2, 0.0

    def value(self, y: Array, score: Array) -> Array:
        return self.evaluate(y, score)[0]

    def gradient(self, y: Array, score: Array) -> Array:
        return self.evaluate(y, score)[1]

    def evaluate(self, y: Array, score: Array) -> tuple[Array, Array, None]:
        xp = get_namespace(y)
        log_ratio = xp.log(y) - score
        ratio = xp.exp(log_ratio)
        return ratio - 1 - log_ratio, 1 - ratio, None

    def check_targets(self, y: np.ndarray) -> None:
        if (y <= 0).any():
            row = int(np.argmax(y <= 0))
            raise CellError("y", row, f"found {y[row]:g}, but the gamma loss requires y > 0. loss='tweedie' allows 0.")


@dataclass(frozen=True)
class Tweedie(_Deviance):
    """Half the Tweedie deviance, for non-negative targets with exact zeros. The score is the logarithm of the mean.

    Training uses the expected hessian, `mean**(2 - power)`.

    Parameters
    ----------
    power : float, default=1.5
        The variance is proportional to `mean**power`. In (1, 2): between the Poisson and the gamma distribution.
    damping : float, default=0.0
        Is added to the sum of hessians of each leaf. If it is 0, training sets it to the sum over as many samples
        as have three positive targets on average.

    Examples
    --------
    >>> import numpy as np
    >>> from gpuforest.losses import Tweedie
    >>> Tweedie(1.5).value(np.array([4.0, 0.0]), np.array([0.0, 0.0])).round(3).tolist()
    [2.0, 2.0]
    """

    power: Array = 1.5
    damping: Array = 0.0

    def value(self, y: Array, score: Array) -> Array:
        return self.evaluate(y, score)[0]

    def gradient(self, y: Array, score: Array) -> Array:
        return self.evaluate(y, score)[1]

    def evaluate(self, y: Array, score: Array) -> tuple[Array, Array, Array]:
        xp, low, high = get_namespace(y), 1 - self.power, 2 - self.power
        observed, expected = y * xp.exp(low * score), xp.exp(high * score)
        saturated = y * xp.exp(low * xp.log(xp.where(y > 0, y, 1.0)))
        return (saturated / high - observed) / low + expected / high, expected - observed, expected

    def adapted(self, y: Array, score: Array, weights: Array | None) -> "Tweedie":
        if not np.isscalar(self.damping) or self.damping:
            return self
        xp, all_rows = get_namespace(y), Leaves.single(score.shape, weights, get_namespace(y))
        mean_hessian = all_rows.mean(xp.exp((2 - self.power) * score))
        damping = _DAMPING_EVENTS * _divide_by_leaf(mean_hessian, all_rows.mean((y > 0) * 1.0))
        # As an array, `power` keeps the arithmetic on it in float64 in a fused kernel.
        return replace(self, power=xp.full(damping.shape, self.power), damping=damping)

    def check_targets(self, y: np.ndarray) -> None:
        if not 1 < self.power < 2:
            raise ValueError(f"The power of the Tweedie loss must be in (1, 2); got {self.power!r}.")
        super().check_targets(y)


class LogLoss(Loss):
    """The binary cross-entropy, for targets of 0 and 1. The score is the log-odds of 1.

    Examples
    --------
    >>> import numpy as np
    >>> from gpuforest.losses import LogLoss
    >>> LogLoss().value(np.array([1.0]), np.array([0.0])).round(3).tolist()
    [0.693]
    """

    link = "logistic"

    def value(self, y: Array, score: Array) -> Array:
        return self.evaluate(y, score)[0]

    def gradient(self, y: Array, score: Array) -> Array:
        return self.evaluate(y, score)[1]

    def evaluate(self, y: Array, score: Array) -> tuple[Array, Array, Array]:
        xp = get_namespace(y)
        bounded = xp.clip(score, -700, 700)
        total = 1 + xp.exp(bounded)
        complement = 1 / total
        probability = 1 - complement
        return xp.log(total) - y * bounded, probability - y, probability * complement

    def line_search(self, y: Array, score: Array, leaves: Leaves) -> Array:
        return compute_damped_newton_step(leaves)

    def best_constant(self, y: np.ndarray, weights: np.ndarray | None) -> float:
        prior = np.clip(np.average(y, weights=weights), 1e-15, 1 - 1e-15)
        return float(np.log(prior / (1 - prior)))


def logistic(score: Array) -> Array:
    xp = get_namespace(score)
    return 1 / (1 + xp.exp(xp.minimum(-score, 700)))


def compute_damped_newton_step(leaves: Leaves) -> Array:
    """The hessian vanishes in a leaf whose probabilities are near 0 or 1, where a full step would overfit."""
    step = -leaves.gradient_sums / (leaves.curvature_sums + _HESSIAN_DAMPING)
    return get_namespace(step).clip(step, -_MAX_LOG_STEP, _MAX_LOG_STEP)

"""The jackknife for any bagged ensemble, as Lolo computes it.

It averages the infinitesimal jackknife and the jackknife after bootstrap, minus their Monte Carlo bias
(Wager, Hastie and Efron, JMLR 15, 2014). docs/uncertainty.md gives the formulas.

A *unit* is what the bootstrap resamples: a training row, or a block of rows. Results are CuPy arrays if `members`
is on a GPU, and NumPy arrays otherwise.
"""

import math
from collections.abc import Callable, Iterator
from functools import cached_property
from types import ModuleType

import numpy as np

from gpuforest.backends import as_native_array
from gpuforest.utils.arrays import Array, fuse_elementwise, get_namespace, to_host

__all__ = ["Jackknife", "importance_scores", "influence_scores", "scores", "variance"]

_HOST_TILE_CELLS, _DEVICE_TILE_CELLS = 1 << 22, 1 << 25
"""The maximum size of a temporary array of shape (samples, units) or (bags, units)."""


class Jackknife:
    """The jackknife for fixed bootstrap counts, which caches the work that is the same for every batch of samples.

    Its methods do not validate their arguments, which must be arrays of the module `xp`.

    Parameters
    ----------
    counts : ndarray of shape (n_bags, n_units)
        The number of times that each bag drew each unit.
    xp : module, default=numpy
        NumPy or CuPy.
    with_replacement : bool, default=True
        Whether the bags are bootstrap samples. If False, the counts are 0 or 1, and the variance is that of the
        jackknife after bootstrap, which the infinitesimal jackknife then equals.

    Attributes
    ----------
    n_bags : int
        Number of bags.
    n_units : int
        Number of units.

    Examples
    --------
    >>> import numpy as np
    >>> from gpuforest import jackknife
    >>> rng = np.random.default_rng(0)
    >>> counts, y = rng.poisson(1, (2000, 50)), rng.normal(size=50)
    >>> members = (counts @ y / counts.sum(axis=1))[None]  # Each member predicts the mean of its bag.
    >>> jackknife.Jackknife(counts).variance(members).shape
    (1,)
    """

    def __init__(self, counts: Array, xp: ModuleType = np, with_replacement: bool = True) -> None:
        self.xp, self.counts = xp, to_host(counts) if xp is np else xp.asarray(counts)
        self.n_bags, self.n_units = counts.shape
        self.with_replacement = with_replacement
        self._shrink = (self.n_units - 1) / self.n_units

    def _iterate_tiles(self, length: int, width: int) -> Iterator[slice]:
        step = max(1, (_HOST_TILE_CELLS if self.xp is np else _DEVICE_TILE_CELLS) // width)
        return (slice(start, start + step) for start in range(0, length, step))

    def _compute_matrices(self, units: slice) -> tuple[Array, Array, Array]:
        """Return `NibIJ` and `NibJ`, both (bags, units), and a mask of the units that are out of some bag."""
        counts = self.counts[:, units].astype(np.float64)
        out_of_bag = counts == 0
        n_out = out_of_bag.sum(axis=0)
        after_bootstrap = (out_of_bag / self.xp.maximum(n_out, 1) - 1 / self.n_bags) * (n_out > 0)
        return (counts - counts.mean(axis=0)) / self.n_bags, after_bootstrap, n_out > 0

    def _compute_coefficients(self, units: slice) -> tuple[Array, Array, Array]:
        """Return `first, second, noise`: a score is `(d @ first)**2 + (d @ second)**2 - noise * sum(d**2)`."""
        infinitesimal, after_bootstrap, is_ever_out = self._compute_matrices(units)
        second = after_bootstrap * (self._shrink / 2) ** 0.5
        if not self.with_replacement:
            return second, second, (after_bootstrap**2).sum(axis=0) * (self._shrink / self.n_bags)
        noise = self.xp.where(is_ever_out, math.e / 2, 1.0) * (self._shrink / self.n_bags**2)
        return infinitesimal * self.xp.where(is_ever_out, 0.5**0.5, 1.0), second, noise

    @cached_property
    def _coefficients(self) -> tuple[Array, Array, Array]:
        return self._compute_coefficients(slice(None))

    @cached_property
    def gram(self) -> tuple[Array, Array]:
        """The matrix `G` and the scalar `noise`, such that the scores sum to `d @ G @ d - noise * sum(d**2)`."""
        gram, noise = self.xp.zeros((self.n_bags, self.n_bags)), self.xp.zeros(())
        for units in self._iterate_tiles(self.n_units, self.n_bags):
            first, second, unit_noise = self._compute_coefficients(units)
            gram += first @ first.T + second @ second.T
            noise += unit_noise.sum()
        return gram, noise

    def _center_members(self, members: Array) -> tuple[Array, Array]:
        """Return `d`, in float64 so that a large mean loses no precision, and each sample's `sum(d**2)`."""
        offsets = members.astype(np.float64, copy=False) - members[:, :1]  # Equal members give exactly 0.
        offsets -= offsets.mean(axis=1, keepdims=True)
        return offsets, self.xp.einsum("pb,pb->p", offsets, offsets)

    def _compute_scores(self, centered: Array, squares: Array, out: Array = None) -> Array:
        first, second, noise = self._coefficients
        scores = self.xp.matmul(centered, first, out=out)
        fuse_elementwise(_combine_products, self.xp)(scores, centered @ second, squares[:, None], noise)
        return scores

    def _fill_tiles(self, members: Array, fill: Callable[[Array, Array, Array, slice], object]) -> Array:
        result = self.xp.empty((len(members), self.n_units))
        for samples in self._iterate_tiles(len(members), max(self.n_units, self.n_bags)):
            fill(*self._center_members(members[samples]), result[samples], samples)
        return result

    def scores(self, members: Array) -> Array:
        """Compute each unit's contribution to the variance.

        Parameters
        ----------
        members : ndarray of shape (n_samples, n_bags)
            The prediction of each bag's member.

        Returns
        -------
        ndarray of shape (n_samples, n_units)
            The contributions. Monte Carlo noise can make one negative.
        """
        return self._fill_tiles(members, lambda centered, squares, out, _: self._compute_scores(centered, squares, out))

    def importance_scores(self, members: Array) -> Array:
        """Compute the importance of each unit to each prediction.

        Parameters
        ----------
        members : ndarray of shape (n_samples, n_bags)
            The prediction of each bag's member.

        Returns
        -------
        ndarray of shape (n_samples, n_units)
            The square roots of the scores, each raised to at least the magnitude of the sample's lowest score.
        """

        def fill(centered: Array, squares: Array, out: Array, _: slice) -> None:
            scores = self._compute_scores(centered, squares, out)
            self.xp.sqrt(self.xp.maximum(scores, self.xp.abs(scores.min(axis=1, keepdims=True))), out=out)

        return self._fill_tiles(members, fill)

    def influence_scores(self, members: Array, actuals: Array) -> Array:
        """Compute how far each unit moves each prediction towards its true target.

        Parameters
        ----------
        members : ndarray of shape (n_samples, n_bags)
            The prediction of each bag's member.
        actuals : ndarray of shape (n_samples,)
            The true targets.

        Returns
        -------
        ndarray of shape (n_samples, n_units)
            The influences, positive where a unit reduces the error. With `with_replacement=False`, the magnitude
            is the distance between the mean of all members and the mean of those without the unit.
        """
        infinitesimal, after_bootstrap, _ = self._compute_matrices(slice(None))
        matrix, noise_factor = (infinitesimal + after_bootstrap) / 2, math.e / 2 / self.n_bags
        if not self.with_replacement:
            matrix, noise_factor = -after_bootstrap, 0
        signs = self.xp.sign((actuals[:, None] - members).mean(axis=1))

        def fill(centered: Array, squares: Array, out: Array, samples: slice) -> None:
            noise = noise_factor * self.xp.sqrt(squares)
            self.xp.multiply(centered @ matrix - noise[:, None], signs[samples, None], out=out)

        return self._fill_tiles(members, fill)

    def _sum_scores(self, centered: Array, squares: Array) -> Array:
        """Sum the scores over units, by whichever matrix product is smaller."""
        if 2 * self.n_units < self.n_bags:
            return self._compute_scores(centered, squares).sum(axis=1)
        gram, noise = self.gram
        return ((centered @ gram) * centered).sum(axis=1) - noise * squares

    def evaluate_gram(self, centered: Array) -> Array:
        """Compute the sum of the scores, without the correction for Monte Carlo bias.

        Parameters
        ----------
        centered : ndarray of shape (n_samples, n_bags)
            The prediction of each bag's member, minus their mean.

        Returns
        -------
        ndarray of shape (n_samples,)
            `d @ G @ d` for each row `d`, where `G` is as in `gram`.
        """
        return self._sum_scores(centered, self.xp.zeros(len(centered)))

    def variance(self, members: Array) -> Array:
        """Estimate the variance of the ensemble's mean prediction over training sets.

        Parameters
        ----------
        members : ndarray of shape (n_samples, n_bags)
            The prediction of each bag's member.

        Returns
        -------
        ndarray of shape (n_samples,)
            The variances.
        """
        xp, result = self.xp, self.xp.empty(len(members))
        for samples in self._iterate_tiles(len(members), self.n_bags):
            centered, squares = self._center_members(members[samples])
            totals = self._sum_scores(centered, squares)
            # Where the sum is not positive, one unit's score replaces it.
            nonpositive = xp.flatnonzero((totals <= 0) & (squares > 0))
            for part in self._iterate_tiles(len(nonpositive), self.n_units):
                scores = self._compute_scores(centered[nonpositive[part]], squares[nonpositive[part]])
                largest = scores.max(axis=1)
                totals[nonpositive[part]] = xp.where(largest > 0, largest, -scores.min(axis=1))
            result[samples] = totals
        return result


def _combine_products(first: Array, second: Array, squares: Array, noise: Array) -> None:
    """Convert `first` to scores, in place."""
    first *= first
    first += second * second
    first -= squares * noise


def _read_inputs(counts: Array, members: Array) -> tuple[Jackknife, Array]:
    counts, members = as_native_array(counts), as_native_array(members)
    if counts.ndim != 2 or members.ndim != 2 or members.shape[1] != counts.shape[0] or counts.size == 0:
        raise ValueError(
            "counts must have shape (n_bags, n_units) and members (n_samples, n_bags); "
            f"got {counts.shape} and {members.shape}."
        )
    if not (counts >= 0).all():
        raise ValueError(f"counts must be non-negative; got {counts.min()}.")
    return Jackknife(counts, get_namespace(members)), members


def variance(counts: Array, members: Array) -> Array:
    """Estimate the variance of the ensemble's mean prediction over training sets.

    Parameters
    ----------
    counts : array-like of shape (n_bags, n_units)
        The number of times that each bag drew each unit.
    members : array-like of shape (n_samples, n_bags)
        The prediction of each bag's member.

    Returns
    -------
    ndarray of shape (n_samples,)
        The variances.

    Examples
    --------
    >>> import numpy as np
    >>> from gpuforest import jackknife
    >>> rng = np.random.default_rng(0)
    >>> counts, y = rng.poisson(1, (2000, 50)), rng.normal(size=50)
    >>> members = (counts @ y / counts.sum(axis=1))[None]  # Each member predicts the mean of its bag.
    >>> float(jackknife.variance(counts, members)[0].round(2)), float((y.var() / 50).round(2))
    (0.02, 0.02)
    """
    jackknife, members = _read_inputs(counts, members)
    return jackknife.variance(members)


def scores(counts: Array, members: Array) -> Array:
    """Compute each unit's contribution to the variance.

    Parameters
    ----------
    counts : array-like of shape (n_bags, n_units)
        The number of times that each bag drew each unit.
    members : array-like of shape (n_samples, n_bags)
        The prediction of each bag's member.

    Returns
    -------
    ndarray of shape (n_samples, n_units)
        The contributions. Monte Carlo noise can make one negative.

    Examples
    --------
    >>> import numpy as np
    >>> from gpuforest import jackknife
    >>> rng = np.random.default_rng(0)
    >>> counts, y = rng.poisson(1, (2000, 50)), rng.normal(size=50)
    >>> members = (counts @ y / counts.sum(axis=1))[None]  # Each member predicts the mean of its bag.
    >>> bool(np.isclose(jackknife.scores(counts, members).sum(), jackknife.variance(counts, members)[0]))
    True
    """
    jackknife, members = _read_inputs(counts, members)
    return jackknife.scores(members)


def importance_scores(counts: Array, members: Array) -> Array:
    """Compute the importance of each unit to each prediction.

    Parameters
    ----------
    counts : array-like of shape (n_bags, n_units)
        The number of times that each bag drew each unit.
    members : array-like of shape (n_samples, n_bags)
        The prediction of each bag's member.

    Returns
    -------
    ndarray of shape (n_samples, n_units)
        The square roots of the scores, each raised to at least the magnitude of the sample's lowest score.

    Examples
    --------
    >>> import numpy as np
    >>> from gpuforest import jackknife
    >>> rng = np.random.default_rng(0)
    >>> counts, y = rng.poisson(1, (2000, 50)), rng.normal(size=50)
    >>> members = (counts @ y / counts.sum(axis=1))[None]  # Each member predicts the mean of its bag.
    >>> jackknife.importance_scores(counts, members).shape
    (1, 50)
    """
    jackknife, members = _read_inputs(counts, members)
    return jackknife.importance_scores(members)


def influence_scores(counts: Array, members: Array, actuals: Array) -> Array:
    """Compute how far each unit moves each prediction towards its true target.

    Parameters
    ----------
    counts : array-like of shape (n_bags, n_units)
        The number of times that each bag drew each unit.
    members : array-like of shape (n_samples, n_bags)
        The prediction of each bag's member.
    actuals : array-like of shape (n_samples,)
        The true targets.

    Returns
    -------
    ndarray of shape (n_samples, n_units)
        The influences, positive where a unit reduces the error.

    Examples
    --------
    >>> import numpy as np
    >>> from gpuforest import jackknife
    >>> rng = np.random.default_rng(0)
    >>> counts, y = rng.poisson(1, (2000, 50)), rng.normal(size=50)
    >>> members = (counts @ y / counts.sum(axis=1))[None]  # Each member predicts the mean of its bag.
    >>> jackknife.influence_scores(counts, members, actuals=[0.5]).shape
    (1, 50)
    """
    jackknife, members = _read_inputs(counts, members)
    actuals = as_native_array(actuals)
    if actuals.shape != members.shape[:1]:
        raise ValueError(f"actuals must have shape ({len(members)},), one for each sample; got {actuals.shape}.")
    return jackknife.influence_scores(
        members, to_host(actuals) if jackknife.xp is np else jackknife.xp.asarray(actuals)
    )

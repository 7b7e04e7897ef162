"""The predictive distribution of one target, as a function of a predicted mean and standard deviation."""

from dataclasses import dataclass, replace
from types import ModuleType
from typing import NamedTuple

import numpy as np
from scipy import special

from gpuforest.uncertainty.atoms import Atoms
from gpuforest.utils.arrays import Array, get_namespace
from gpuforest.utils.caching import cache_weakly

_MIN_STD = 1e-300
_NORMAL_THRESHOLDS = np.linspace(-7, 7, 281)


class _Lookup(NamedTuple):
    """The arrays of a distribution on one device."""

    mean_edges: Array
    std_edges: Array
    thresholds: Array
    cdf: Array
    stacked_cdf: Array
    """`cdf[cell] + 2 * cell`, flattened. It ascends, so that one interpolation inverts every cell."""
    stacked_thresholds: Array
    atoms: Atoms


@dataclass(frozen=True, eq=False)
class HeldOutCoverage:
    """How the intervals cover calibration rows that their table was not estimated from. Arrays are float32 (rows,)."""

    min_coverages: np.ndarray
    """The lowest nominal coverage whose interval contains the row's target."""
    weights: np.ndarray
    means: np.ndarray
    """float64: each row's predicted mean."""

    def compute_coverage(self, coverage: float) -> float:
        return float(np.average(self.min_coverages <= coverage, weights=self.weights.astype(np.float64)))


@dataclass(frozen=True, eq=False)
class PredictiveDistribution:
    """A table of the CDF of the score `(y - mean) / std`, for each cell of a grid over `mean` and `std`.

    `fit_distribution` estimates it. The methods take `mean` and `std` as (rows,) on any device.
    """

    mean_edges: np.ndarray
    std_edges: np.ndarray
    """float64, ascending: the boundaries between cells."""
    thresholds: np.ndarray
    """float64 (knots,), ascending scores. A repeated threshold is a jump of the CDF."""
    cdf: np.ndarray
    """float64 (cells, knots), from 0 to 1, and linear between the knots."""
    atoms: np.ndarray
    """float64 (3, atoms + 1): the fields of `Atoms`."""
    effective_size: int
    """The number of independent rows or groups that calibrated it."""
    held_out: HeldOutCoverage

    @cache_weakly
    def get_normal(self) -> "PredictiveDistribution":
        """Return the distribution with the same atoms, and normal scores."""
        cdf = special.ndtr(_NORMAL_THRESHOLDS)
        cdf[[0, -1]] = 0, 1
        return replace(
            self, mean_edges=np.empty(0), std_edges=np.empty(0), thresholds=_NORMAL_THRESHOLDS, cdf=cdf[None]
        )

    @cache_weakly
    def _get_lookup(self, xp: ModuleType, _device_id: int | None) -> _Lookup:
        stacked = (self.cdf + 2 * np.arange(len(self.cdf))[:, None]).ravel(), np.tile(self.thresholds, len(self.cdf))
        arrays = map(xp.asarray, (self.mean_edges, self.std_edges, self.thresholds, self.cdf, *stacked))
        return _Lookup(*arrays, Atoms(*xp.asarray(self.atoms)))  # type: ignore[call-arg]

    def _locate_rows(self, mean: Array, std: Array) -> tuple[_Lookup, Array]:
        xp = get_namespace(mean)
        lookup = self._get_lookup(xp, None if xp is np else mean.device.id)
        return lookup, find_cells(lookup.mean_edges, lookup.std_edges, mean, std)

    def predict_quantiles(self, mean: Array, std: Array, levels: np.ndarray) -> Array:
        """Return (rows, levels). `levels` are in (0, 1), in any order."""
        xp, (lookup, cells) = get_namespace(mean), self._locate_rows(mean, std)
        is_by_cell = len(cells) > len(self.cdf)
        keys = 2 * (xp.arange(len(self.cdf)) if is_by_cell else cells)[:, None] + xp.asarray(levels)
        scores = xp.interp(keys, lookup.stacked_cdf, lookup.stacked_thresholds)
        quantiles = (scores.take(cells, axis=0) if is_by_cell else scores) * std[:, None]
        quantiles += mean[:, None]
        return lookup.atoms.snap_quantiles(quantiles)

    def predict_cdf(self, mean: Array, std: Array, values: Array) -> Array:
        """Return the probability of at most each of `values`, which is (1, values) or (rows, values)."""
        lookup, cells = self._locate_rows(mean, std)
        scores = standardize_errors(lookup.atoms.invert_snapping(values) - mean[:, None], std[:, None])
        return interpolate_cdf(lookup.cdf, cells[:, None], locate_scores(lookup.thresholds, scores))


def standardize_errors(errors: Array, std: Array) -> Array:
    """Where `std` is 0, an error of 0 has the score 0."""
    with np.errstate(over="ignore"):
        return errors / get_namespace(std).maximum(std, _MIN_STD)


def find_cells(mean_edges: Array, std_edges: Array, mean: Array, std: Array) -> Array:
    xp = get_namespace(mean)
    mean_bins = xp.searchsorted(mean_edges, xp.ascontiguousarray(mean))
    return mean_bins * (len(std_edges) + 1) + xp.searchsorted(std_edges, xp.ascontiguousarray(std))


def locate_scores(thresholds: Array, scores: Array) -> Array:
    """Return each score's fractional index among `thresholds`; among equal thresholds, the last."""
    xp = get_namespace(scores)
    positions = xp.interp(scores, thresholds, xp.arange(len(thresholds), dtype=np.float64))
    return xp.fmin(positions, len(thresholds) - 1)  # The slope across a subnormal gap overflows.


def interpolate_cdf(cdf: Array, cells: Array, positions: Array) -> Array:
    """Evaluate rows `cells` of `cdf` at the fractional indices `positions`."""
    knots = get_namespace(positions).minimum(positions.astype(np.int64), cdf.shape[1] - 2)
    indices = cells * cdf.shape[1] + knots
    below = cdf.take(indices)
    return below + (positions - knots) * (cdf.take(indices + 1) - below)

"""Estimates a `PredictiveDistribution` from held-out predictions.

1. Count the scores of each cell of the grid, between thresholds at the quantiles of all scores.
2. Smooth the counts over neighboring cells, and shrink them towards those of all rows.
3. Calibrate: evaluate each row under the table of the other folds, and map those levels to their conformal ranks.
"""

import math

import numpy as np

from gpuforest.data.bootstrap import cap_weights
from gpuforest.uncertainty.atoms import Atoms
from gpuforest.uncertainty.conformal import estimate_effective_size
from gpuforest.uncertainty.distribution import (
    HeldOutCoverage,
    PredictiveDistribution,
    find_cells,
    interpolate_cdf,
    locate_scores,
    standardize_errors,
)
from gpuforest.utils.arrays import Array, sample_to_host

MAX_DISTRIBUTION_ROWS = 1 << 16
_N_FOLDS = 8
_MAX_KNOTS = 96
_MAX_MEAN_BINS, _MAX_STD_BINS = 31, 11
_MEAN_BANDWIDTH, _STD_BANDWIDTH = 1.25, 1.5
"""As fractions of the rows, times `effective_size ** (1 / 3)`."""
_PRIOR_ROWS = 5
_STRATUM_ROWS, _MAX_STRATA = 400, 8
"""The levels are calibrated separately in ranges of the mean that have about this many effective rows."""
_TAIL_DECAY = np.log(4) * np.arange(1, 11)
"""Beyond the extreme scores the tails are exponential, with knots where the log probability has fallen by this."""


def fit_distribution(
    mean: Array, std: Array, y: Array, weights: Array, group_ids: Array | None, rng: np.random.Generator
) -> PredictiveDistribution:
    """The arrays are (rows,), on any device. No row's own `y` may have influenced its `mean` or `std`."""
    mean, std, y, weights, group_ids = sample_to_host(rng, MAX_DISTRIBUTION_ROWS, mean, std, y, weights, group_ids)
    scores, weights = standardize_errors(y - mean, std), cap_weights(weights)
    effective_size = estimate_effective_size(scores, weights, group_ids)
    weights = weights / weights.max()
    weights *= effective_size / weights.sum()

    scale = effective_size ** (-1 / 3)
    mean_edges, mean_kernel = _make_axis(mean, _MEAN_BANDWIDTH * scale, _MAX_MEAN_BINS)
    std_edges, std_kernel = _make_axis(std, _STD_BANDWIDTH * scale, _MAX_STD_BINS)
    thresholds, positions = _place_thresholds(scores)
    units = np.arange(len(y)) if group_ids is None else np.unique(group_ids, return_inverse=True)[1]
    folds = (rng.permutation(units.max() + 1) % _N_FOLDS)[units]
    cells = find_cells(mean_edges, std_edges, mean, std)
    fold_cells = folds * len(mean_kernel) * len(std_kernel) + cells
    cdf, fold_cdf = _estimate_tables(fold_cells, positions, weights, mean_kernel, std_kernel, len(thresholds))

    # A row on an atom spans a range of levels.
    atoms = Atoms.from_targets(y, group_ids)
    level_ranges, rows = (
        np.tile(interpolate_cdf(fold_cdf, fold_cells, positions), (2, 1)),
        np.flatnonzero(atoms.contains(y)),
    )
    errors = np.array([atoms.invert_snapping(y[rows], is_strict) for is_strict in (True, False)]) - mean[rows]
    atom_positions = locate_scores(thresholds, standardize_errors(errors, std[rows]))
    level_ranges[:, rows] = interpolate_cdf(fold_cdf, fold_cells[rows], atom_positions)

    cell_strata = np.repeat(_assign_strata(np.bincount(cells // len(std_kernel), weights)), len(std_kernel))
    _calibrate_levels(cdf, level_ranges, weights, cell_strata, cell_strata[cells], rng)
    min_coverages = np.maximum(2 * level_ranges[0] - 1, 1 - 2 * level_ranges[1]).clip(0, 1)
    held_out = HeldOutCoverage(min_coverages.astype(np.float32), weights.astype(np.float32), mean.copy())
    thresholds, cdf = _append_tails(thresholds, cdf)
    return PredictiveDistribution(mean_edges, std_edges, thresholds, cdf, np.array(atoms), effective_size, held_out)


def _make_axis(values: np.ndarray, bandwidth: float, max_bins: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the edges of bins with about equal counts, and the Gaussian kernel between those bins."""
    ordered, n_rows = np.sort(values), len(values)
    n_bins = min(math.ceil(2 / bandwidth) | 1, max_bins)  # Odd, so that `-values` gives the mirrored edges.
    # An edge lies in a gap that rounding cannot explain, so that every device finds the same cell.
    gaps = np.flatnonzero(np.diff(ordered) > 1e-9 * np.abs(ordered[1:] + ordered[:-1])) + 1
    if len(gaps):
        targets = n_rows / 2 + (np.arange(1, n_bins) / n_bins - 0.5) * n_rows * (1 - 1e-9)
        gaps = np.unique(gaps[np.searchsorted((gaps[1:] + gaps[:-1]) / 2, targets)])
    bounds = np.concatenate([[0], gaps, [n_rows]])
    ranks = (bounds[1:] + bounds[:-1] - 1) / 2
    medians = ordered[np.floor(ranks).astype(np.int64)] / 2 + ordered[np.ceil(ranks).astype(np.int64)] / 2
    # Distance is half rank and half value, so that a gap between two clusters separates them.
    coordinates = (ranks / n_rows + (medians - medians[0]) / (np.ptp(medians) or 1)) / 2
    kernel = np.exp(-0.5 * ((coordinates[:, None] - coordinates) / bandwidth) ** 2)
    return ordered[gaps - 1] / 2 + ordered[gaps] / 2, kernel


def _place_thresholds(scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return quantiles of `scores` that are denser in the tails, and each score's fractional index among them."""
    n_rows, order = len(scores), np.argsort(scores)
    fractions = np.linspace(0, 1, max(min(n_rows, _MAX_KNOTS), 2))
    odds = fractions ** max(1, math.log(n_rows) / math.log(len(fractions)))  # The outermost knots are one row apart.
    ranks = odds / (odds + odds[::-1]) * (n_rows - 1)
    positions = np.empty(n_rows)
    positions[order] = np.interp(np.arange(n_rows), ranks, np.arange(len(ranks)))
    return np.interp(ranks, np.arange(n_rows), scores[order]), positions


def _estimate_tables(
    fold_cells: np.ndarray,
    positions: np.ndarray,
    weights: np.ndarray,
    mean_kernel: np.ndarray,
    std_kernel: np.ndarray,
    n_knots: int,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the CDF from all rows, (cells, knots), and those without each fold, (folds * cells, knots)."""
    shape = _N_FOLDS, len(mean_kernel), len(std_kernel), n_knots
    # A score that is on a knot counts half on each side of it.
    knots = [np.clip(np.ceil(positions + shift).astype(np.int64), 1, n_knots - 1) for shift in (-1e-6, 1e-6)]
    counts = np.bincount((fold_cells * n_knots + knots).ravel(), np.tile(weights / 2, 2), math.prod(shape))
    counts = counts.reshape(shape).cumsum(axis=-1)
    prior = counts.sum(axis=(0, 1, 2))
    prior *= _PRIOR_ROWS / prior[-1]
    smoothed = (mean_kernel @ (std_kernel @ counts).reshape(*shape[:2], -1)).reshape(_N_FOLDS, -1, n_knots)
    total = smoothed.sum(axis=0) + prior
    without_fold = np.subtract(total, smoothed, out=smoothed).reshape(-1, n_knots)
    without_fold /= without_fold[:, -1:].copy()  # In place, since the array is large.
    return total / total[:, -1:], without_fold


def _assign_strata(bin_weights: np.ndarray) -> np.ndarray:
    """Group consecutive bins of the mean into strata of about equal weight."""
    total = bin_weights.sum()
    n_strata = np.clip(round(total) // _STRATUM_ROWS, 1, _MAX_STRATA)
    return np.minimum((np.cumsum(bin_weights) - bin_weights / 2) * n_strata // total, n_strata - 1)


def _calibrate_levels(
    cdf: np.ndarray,
    level_ranges: np.ndarray,
    weights: np.ndarray,
    cell_strata: np.ndarray,
    row_strata: np.ndarray,
    rng: np.random.Generator,
) -> None:
    """Map the levels in `cdf` and `level_ranges`, in place, to their `rank / (rows + 1)` among the rows' levels."""
    low, high = level_ranges
    levels = low + rng.random(len(low)) * (high - low)  # If the table is right, these are uniform.
    order = np.argsort(levels)
    for stratum in np.unique(cell_strata):
        rows, cells = order[row_strata[order] == stratum], cell_strata == stratum
        pooled = rows if 2 * weights[rows].sum() >= _STRATUM_ROWS else order
        ranks = (np.cumsum(weights[pooled]) - weights[pooled] / 2 + 0.5) / (weights[pooled].sum() + 1)
        cdf[cells] = np.interp(cdf[cells], levels[pooled], ranks)
        level_ranges[:, rows] = np.interp(level_ranges[:, rows], levels[pooled], ranks)


def _append_tails(thresholds: np.ndarray, cdf: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Extend each tail at the rate at which the probability falls from the median to the extreme score."""
    masses = np.array([cdf[:, 0], 1 - cdf[:, -1]])
    distances = np.abs(thresholds[[0, -1]] - np.median(thresholds))
    lower_steps, upper_steps = np.outer(distances / np.maximum(np.log(0.5 / masses.min(axis=1)), 1), _TAIL_DECAY)
    lower_cdf, upper_sf = masses[:, :, None] * np.exp(-_TAIL_DECAY)
    cdf = np.hstack([lower_cdf[:, ::-1], cdf, 1 - upper_sf])
    cdf[:, [0, -1]] = 0, 1
    thresholds = np.concatenate([thresholds[0] - lower_steps[::-1], thresholds, thresholds[-1] + upper_steps])
    return np.maximum.accumulate(thresholds), np.maximum.accumulate(cdf, axis=1)  # Against rounding.

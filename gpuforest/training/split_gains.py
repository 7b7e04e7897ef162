"""Totals the gains of boosted trees by feature, with and without the part that noise would explain.

Boosting may have no held-out rows. But on noise, the gain of one fixed split is the noise level times a chi-square
with one degree of freedom, so the best of `n` splits gains about `2 * log(n)` times that level.
"""

import numpy as np

from gpuforest.data.bin_edges import BinEdges
from gpuforest.objectives import Objective

ROUNDS_PER_NOISE_LEVEL = 4
_MAX_INDEPENDENT_THRESHOLDS = 32
"""Neighboring thresholds of a feature give nearly the same split."""
_MIN_UNEXPLAINED = 0.05
_GAIN_PER_LEVEL = 2 / np.pi
"""Of the best division of many normal means into two sets."""


def sum_gains(
    features: np.ndarray, gains: np.ndarray, noise_levels: np.ndarray, row_counts: np.ndarray, edges: BinEdges
) -> tuple[np.ndarray, np.ndarray]:
    """Return the gains and their excess over noise, each (runs, features). The first arguments are (trees, splits).

    `noise_levels` has a column for each tree of a round, and a row for every `ROUNDS_PER_NOISE_LEVEL` rounds.
    `row_counts` has an entry for each run.
    """
    n_features, n_trees, n_runs = len(edges.low), noise_levels.shape[1], len(row_counts)
    rounds, trees = np.divmod(np.arange(len(gains))[:, None], n_trees)
    runs, (earlier, offsets) = trees * n_runs // n_trees, np.divmod(rounds, ROUNDS_PER_NOISE_LEVEL)
    later, fractions = np.minimum(earlier + 1, len(noise_levels) - 1), offsets / ROUNDS_PER_NOISE_LEVEL
    totals = noise_levels[earlier, trees] ** (1 - fractions) * noise_levels[later, trees] ** fractions
    # What a tree's larger splits explain is not noise.
    order = np.argsort(-gains, axis=1)
    gains, features = np.take_along_axis(gains, order, axis=1), np.take_along_axis(features, order, axis=1)
    unexplained = np.maximum(totals - gains.cumsum(axis=1) / row_counts[runs], _MIN_UNEXPLAINED * totals)
    n_candidates = np.minimum(np.diff(edges.starts) + edges.n_levels, _MAX_INDEPENDENT_THRESHOLDS).sum()
    noise_gains = 2 * np.log(max(n_candidates, 1)) + _GAIN_PER_LEVEL * edges.n_levels

    def sum_by_run(values: np.ndarray) -> np.ndarray:
        return np.bincount((runs * n_features + features).ravel(), values.ravel(), n_runs * n_features).reshape(
            n_runs, -1
        )

    return sum_by_run(gains), sum_by_run(np.maximum(gains - unexplained * noise_gains[features], 0))


def weigh_target_gains(y: np.ndarray, objective: Objective) -> np.ndarray:
    """Return factors that remove each target's unit from its gains: 1 over the noise level of a constant model."""
    scores = np.array([objective.compute_initial_scores(target, None, None) for target in y]) + np.zeros(y.shape)
    _, gradients, *hessians = objective.adapt_to_scores(y, scores, None).evaluate(y, scores, None, None)
    squares = np.mean(gradients**2, axis=1)
    return (hessians[0].mean(axis=1) if hessians else 1) / np.where(squares > 1e-300, squares, np.inf)

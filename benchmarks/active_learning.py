"""Simulated campaigns with batches of 10: `python -m benchmarks.active_learning [N_SEEDS]`."""

import sys

import numpy as np
import pandas as pd
from joblib import Parallel, delayed

import gpuforest
from benchmarks.datasets import load_dataset

N_INITIAL_ROWS, BATCH_SIZE, N_BATCHES = 50, 10, 8
STRATEGIES = ("random", "plain", "diverse")


def make_bandgap_problem():
    """The result is the number of distinct rows that were found among the 1% with the widest gap."""
    X, y = load_dataset("bandgap")
    is_top = y >= np.quantile(y, 0.99)
    return X.to_numpy(), y, {}, lambda rows: is_top[np.setdiff1d(rows[N_INITIAL_ROWS:], rows[:N_INITIAL_ROWS])].sum()


def compute_hypervolume(results, reference):
    """Both columns of `results` are minimized."""
    first, second = np.minimum(results[np.argsort(results[:, 0])], reference).T
    return np.diff(first, append=reference[0]) @ (reference[1] - np.minimum.accumulate(second))


def make_two_objective_problem():
    """DTLZ2 in 6 dimensions, on rows of which a fifth are copies. The result is a fraction of their hypervolume."""
    X = np.random.default_rng(0).random((16_000, 6))
    X = np.vstack([X, X[:4000]])
    radii, angles = 1 + ((X[:, 1:] - 0.5) ** 2).sum(axis=1), X[:, 0] * np.pi / 2
    y, reference = np.column_stack([radii * np.cos(angles), radii * np.sin(angles)]), np.array([1.1, 1.1])
    total = compute_hypervolume(y, reference)
    return X, y, {"objectives": {0: "min", 1: "min"}}, lambda rows: compute_hypervolume(y[rows], reference) / total


def run_campaign(X, y, goal, strategy, seed):
    """Return the measured rows, and the number of them that copy another of their batch."""
    order, n_copies = np.random.default_rng(seed).permutation(len(X)), 0
    rows = order[:N_INITIAL_ROWS]
    for _ in range(N_BATCHES):
        batch = order[len(rows) : len(rows) + BATCH_SIZE]
        if strategy != "random":
            model = gpuforest.RandomForestRegressor(128, n_jobs=1, random_state=seed).fit(X[rows], y[rows])
            options = goal | {"diverse": strategy == "diverse", "exclude": X[rows]}
            batch = gpuforest.screen(model, X, BATCH_SIZE, **options).rows
        n_copies += len(batch) - len(np.unique(X[batch], axis=0))
        rows = np.append(rows, batch)
    return rows, n_copies


def evaluate_problem(problem, n_seeds):
    X, y, goal, evaluate = problem
    table = {}
    for strategy in STRATEGIES:
        campaigns = Parallel(-1)(delayed(run_campaign)(X, y, goal, strategy, seed) for seed in range(n_seeds))
        results = pd.Series([evaluate(rows) for rows, _ in campaigns])
        table[strategy] = f"{results.mean():.3f} ± {results.sem():.3f}"
        table[f"{strategy}: copies"] = sum(n_copies for _, n_copies in campaigns)
    return table


if __name__ == "__main__":
    n_seeds = int(sys.argv[1]) if sys.argv[1:] else 20
    problems = {"bandgap: top-1% rows": make_bandgap_problem(), "DTLZ2: hypervolume": make_two_objective_problem()}
    print(pd.DataFrame({name: evaluate_problem(each, n_seeds) for name, each in problems.items()}).T.to_markdown())

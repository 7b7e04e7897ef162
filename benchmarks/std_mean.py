"""Compares `std_mean` with the true variation over independent training sets. Run `python -m benchmarks.std_mean`."""

import argparse
import itertools
from functools import partial

import numpy as np
import pandas as pd
from sklearn.datasets import make_friedman1

from gpuforest import AutoEnsembleRegressor, RandomForestRegressor

MODELS = {
    "forest": RandomForestRegressor,
    "bias correction": partial(RandomForestRegressor, bias_correction=True),
    "auto": AutoEnsembleRegressor,
}


def make_friedman(n_rows, seed):
    return make_friedman1(n_rows, 10, noise=1, random_state=seed)


def make_heteroscedastic(n_rows, seed):
    rng = np.random.default_rng(seed)
    X = rng.random((n_rows, 3))
    return X, 5 * X[:, 0] + (0.1 + 2 * X[:, 1]) * rng.normal(size=n_rows)


def make_smooth_surface(n_rows, seed):
    rng = np.random.default_rng(seed)
    X = rng.random((n_rows, 2))
    return X, np.sin(4 * X[:, 0]) * np.cos(5 * X[:, 1]) + 0.05 * rng.normal(size=n_rows)


def evaluate_std_mean(make_data, n_rows, model):
    queries, n_repeats = make_data(1000, 10**6)[0], 24 if n_rows < 100_000 else 8
    estimators = (MODELS[model](random_state=seed) for seed in range(n_repeats))
    predictions = [
        each.fit(*make_data(n_rows, seed)).predict_uncertainty(queries) for seed, each in enumerate(estimators)
    ]
    means, stds = (
        np.array([prediction.mean for prediction in predictions]),
        np.array([prediction.std_mean for prediction in predictions]),
    )
    # Each fit contributes to the average that it is compared with, so correct for the shrunken distance.
    distances = np.abs(means - means.mean(axis=0)) / np.sqrt(1 - 1 / n_repeats)
    return {
        "problem": make_data.__name__.removeprefix("make_"),
        "rows": n_rows,
        "model": model,
        "variance / truth": np.mean(stds**2) / means.var(axis=0, ddof=1).mean(),
        "within 1.96 std_mean": np.mean(distances <= 1.96 * stds),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--small", action="store_true", help="skip the cases of 20,000 rows or more")
    problems = (make_friedman, make_heteroscedastic, make_smooth_surface)
    cases = list(itertools.product(problems, (200, 2000), MODELS))
    if not parser.parse_args().small:
        cases += [(make_friedman, 20_000, model) for model in MODELS] + [(make_friedman, 200_000, "forest")]
    print(pd.DataFrame([evaluate_std_mean(*case) for case in cases]).to_markdown(index=False, floatfmt=".2f"))

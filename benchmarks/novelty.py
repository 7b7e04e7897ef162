"""Error bars with and without `novelty=True`, on the regression sets. Prints Markdown tables.

Run `python -m benchmarks.novelty`. It holds out each of five k-means clusters, and each of five random folds.
"""

import argparse

import numpy as np
import pandas as pd
from sklearn.cluster import KMeans
from sklearn.datasets import make_friedman1
from sklearn.preprocessing import scale

import gpuforest
from benchmarks import datasets
from benchmarks.timing import add_n_jobs_option, time_after_warm_up
from gpuforest import metrics

N_FOLDS = 5


def evaluate_folds(X, y, folds, **parameters):
    """Return the held-out 90% intervals and novelty of all rows."""
    intervals, novelty = np.empty((len(y), 2)), np.full(len(y), np.nan)
    for fold in range(N_FOLDS):
        is_test = folds == fold
        forest = gpuforest.RandomForestRegressor(random_state=fold, **parameters).fit(X[~is_test], y[~is_test])
        prediction = forest.predict_uncertainty(X[is_test], coverage=0.9)
        intervals[is_test], novelty[is_test] = prediction.interval, prediction.novelty
    return intervals, novelty


def evaluate_dataset(name, max_rows, **parameters):
    X, y = datasets.load_dataset(name)
    rows = np.random.default_rng(0).permutation(len(y))[:max_rows]
    X, y = X.iloc[rows], y[rows]
    clusters = KMeans(N_FOLDS, random_state=0).fit_predict(np.nan_to_num(scale(datasets.encode_one_hot(X))))
    (plain, _), (widened, _), (random_plain, _), (random_widened, novelty) = (
        evaluate_folds(X, y, folds, novelty=is_on, **parameters)
        for folds in (clusters, np.arange(len(y)) % N_FOLDS)
        for is_on in (False, True)
    )
    return {
        "clusters: coverage without": metrics.coverage(y, plain),
        "clusters: coverage with": metrics.coverage(y, widened),
        "clusters: score ratio": metrics.interval_score(y, widened) / metrics.interval_score(y, plain),
        "random: coverage with": metrics.coverage(y, random_widened),
        "random: score ratio": metrics.interval_score(y, random_widened) / metrics.interval_score(y, random_plain),
        "random: novelty > 0.95": np.mean(novelty > 0.95),
    }


def time_prediction(n_training_rows, n_features, n_trees, n_jobs):
    X, y = make_friedman1(n_training_rows + 50_000, n_features=n_features, noise=1, random_state=0)
    row = {"training rows": n_training_rows, "features": n_features, "trees": n_trees}
    for label, novelty in {"without, s": False, "with, s": True}.items():
        forest = gpuforest.RandomForestRegressor(n_trees, novelty=novelty, n_jobs=n_jobs, random_state=0)
        forest.fit(X[:n_training_rows], y[:n_training_rows])
        row[label] = time_after_warm_up(forest.predict_uncertainty, X[n_training_rows:], n_jobs)
    return row | {"ratio": row["with, s"] / row["without, s"]}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sets", nargs="*", default=datasets.REGRESSION)
    parser.add_argument("--max-rows", type=int, default=5000, help="Of each data set.")
    parser.add_argument("--trees", type=int, default=256)
    add_n_jobs_option(parser)
    options = parser.parse_args()
    parameters = {"n_estimators": options.trees, "n_jobs": options.n_jobs}
    results = pd.DataFrame({name: evaluate_dataset(name, options.max_rows, **parameters) for name in options.sets}).T
    results.loc["mean"] = results.mean()
    print(results.to_markdown(floatfmt=".3f"), end="\n\n")
    cases = [(500, 10, 256), (5000, 10, 256), (5000, 50, 256), (5000, 10, 32), (5000, 50, 32)]
    timings = pd.DataFrame([time_prediction(*case, options.n_jobs) for case in cases])
    print(timings.to_markdown(index=False, floatfmt=[".0f"] * 3 + [".3g"] * 3))

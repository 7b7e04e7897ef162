"""Accuracy, intervals and quantiles on ten regression sets, compared with the peers. Prints Markdown tables.

Run `python -m benchmarks.intervals`. The peers' results are cached in build/, since they are slow to compute.
"""

import argparse
import itertools
import math

import joblib
import numpy as np
import pandas as pd
from sklearn.ensemble import RandomForestRegressor as SklearnForest

import gpuforest
from benchmarks import datasets
from gpuforest import metrics

NGBOOST_NLL = dict(zip(datasets.WITH_PUBLISHED_SPLITS, (3.04, 0.60, 0.20, 0.91, 2.79, -0.49, 2.81), strict=True))
"""Matsubara, "Wasserstein Gradient Boosting", table 1."""
GPUFOREST_METHODS = {
    "default": gpuforest.RandomForestRegressor,
    "bias corrected": lambda **params: gpuforest.RandomForestRegressor(bias_correction=True, **params),
    "bagged boosting": gpuforest.BaggingRegressor,
}
SPLIT_FRACTIONS = {"lolopy": 0.1, "bagged boosting": 0.2}
"""These methods are slow, so they run only this fraction of the splits."""
LEVELS = (np.arange(50) + 0.5) / 50
"""For the CRPS. They include the bounds of the central 90% and 50% intervals."""
BOUND_INDICES = {0.9: [2, 47], 0.5: [12, 37]}
TOO_LARGE_FOR_LOLO = ("protein", "california")
"""Its time and memory are proportional to the product of training rows and test rows."""


def predict_with_sklearn(X, y, X_test, seed):
    """The default forest, with out-of-bag conformal intervals scaled by the standard deviation across trees."""
    forest = SklearnForest(n_jobs=-1, random_state=seed).fit(X, y)
    members = np.array([tree.predict(X) for tree in forest.estimators_])
    for tree, rows in enumerate(forest.estimators_samples_):
        members[tree, rows] = np.nan
    epsilon = 1e-3 * y.std()
    scores = np.sort(np.abs(y - np.nanmean(members, axis=0)) / (np.nanstd(members, axis=0) + epsilon))
    members = np.array([tree.predict(X_test) for tree in forest.estimators_])
    mean, half_width = members.mean(axis=0), scores[math.ceil(0.9 * (len(y) + 1)) - 1] * (members.std(axis=0) + epsilon)
    return mean, np.stack([mean - half_width, mean + half_width], axis=1)


def predict_with_quantile_forest(X, y, X_test, seed):
    from quantile_forest import RandomForestQuantileRegressor

    forest = RandomForestQuantileRegressor(n_jobs=-1, random_state=seed).fit(X, y)
    return forest.predict(X_test, quantiles="mean"), forest.predict(X_test, quantiles=LEVELS.tolist())


def predict_with_lolo(X, y, X_test, seed):
    from lolopy.learners import RandomForestRegressor

    forest = RandomForestRegressor(num_trees=100)
    forest.fit(X, y.astype(float), random_seed=seed)
    mean, std = forest.predict(X_test, return_std=True)
    return mean, mean[:, None] + 1.6449 * std[:, None] * [-1, 1]


PEER_METHODS = {
    "scikit-learn": predict_with_sklearn,
    "quantile-forest": predict_with_quantile_forest,
    "lolopy": predict_with_lolo,
}


def evaluate_split(name, method, split):
    X, y = datasets.load_dataset(name)
    train, test = list(datasets.iterate_random_splits(name, len(y)))[split]
    nll = np.nan
    if method in PEER_METHODS:
        X = datasets.encode_one_hot(X)
        X = np.where(np.isnan(X), np.nanmedian(X[train], axis=0), X)
        mean, quantiles = PEER_METHODS[method](X[train], y[train], X[test], split)
    else:
        model = GPUFOREST_METHODS[method](random_state=split).fit(X.iloc[train], y[train])
        mean, std = model.predict(X.iloc[test], return_std=True)
        quantiles, nll = model.predict_quantiles(X.iloc[test], LEVELS), metrics.gaussian_nll(y[test], mean, std)
    has_all_levels = quantiles.shape[1] == len(LEVELS)  # Otherwise they are the bounds of a 90% interval.
    interval = quantiles[:, BOUND_INDICES[0.9]] if has_all_levels else quantiles
    return {
        "rmse": np.sqrt(np.mean((mean - y[test]) ** 2)),
        "coverage": metrics.coverage(y[test], interval),
        "score": metrics.interval_score(y[test], interval),
        "crps": metrics.crps(y[test], quantiles, LEVELS) if has_all_levels else np.nan,
        "nll": nll,
    } | (measure_quartile_coverages(y[test], mean, quantiles) if has_all_levels else {})


def measure_quartile_coverages(y, mean, quantiles):
    quartiles = np.array_split(np.argsort(mean, kind="stable"), 4)
    return {
        f"{coverage:.0%} in quartile {quartile}": metrics.coverage(y[rows], quantiles[rows][:, indices])
        for coverage, indices in BOUND_INDICES.items()
        for quartile, rows in enumerate(quartiles)
    }


def evaluate_methods(methods, max_splits):
    evaluate_cached = joblib.Memory("build/peer-results", verbose=0).cache(evaluate_split)
    rows = []
    for name, method in itertools.product(datasets.REGRESSION, methods):
        if method == "lolopy" and name in TOO_LARGE_FOR_LOLO:
            continue
        n_splits = math.ceil(len(list(datasets.iterate_random_splits(name, 1))) * SPLIT_FRACTIONS.get(method, 1))
        for split in range(min(n_splits, max_splits)):
            result = (evaluate_cached if method in PEER_METHODS else evaluate_split)(name, method, split)
            rows.append({"set": name, "method": method, "split": split, **result})
    return pd.DataFrame(rows).set_index(["method", "set", "split"]).sort_index()


def compute_ratio(results, metric, method, baseline):
    """Return `method / baseline` for each data set, over the splits that both ran."""
    pairs = pd.concat([results[metric][method], results[metric][baseline]], axis=1).dropna().groupby("set").mean()
    return pairs.iloc[:, 0] / pairs.iloc[:, 1]


def print_report(results, method, peers):
    means = results.loc[method].groupby("set").mean()
    ratios = {"RMSE / scikit-learn": compute_ratio(results, "rmse", method, "scikit-learn")}
    if method == "bagged boosting" and "default" in results.index:
        ratios["RMSE / default"] = compute_ratio(results, "rmse", method, "default")
    ratios |= {f"score / {peer}": compute_ratio(results, "score", method, peer) for peer in peers}
    ratios["CRPS / quantile-forest"] = compute_ratio(results, "crps", method, "quantile-forest")
    worst = {f"worst quartile, {c:.0%}": means.filter(like=f"{c:.0%} in").min(axis=1) for c in BOUND_INDICES}
    table = pd.DataFrame(
        {"coverage": means["coverage"], **worst, **ratios, "NLL": means["nll"], "NGBoost NLL": NGBOOST_NLL}
    )
    table = table.loc[list(datasets.REGRESSION)]
    table.loc["geometric mean"] = np.exp(np.log(table[list(ratios)]).mean())
    print(f"\n{method}\n\n{table.astype(object).where(table.notna(), None).to_markdown(floatfmt='.3f')}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ours", nargs="*", default=list(GPUFOREST_METHODS), choices=GPUFOREST_METHODS)
    parser.add_argument("--peers", nargs="*", default=list(PEER_METHODS), choices=PEER_METHODS)
    parser.add_argument("--splits", type=int, default=20)
    options = parser.parse_args()
    results = evaluate_methods(options.peers + options.ours, options.splits)
    for method in options.ours:
        print_report(results, method, options.peers)

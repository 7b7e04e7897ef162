"""The auto ensembles and default boosting beside CatBoost and LightGBM: `python -m benchmarks.auto [NAME...]`."""

import sys
import time

import catboost
import lightgbm
import numpy as np
import pandas as pd
from quantile_forest import RandomForestQuantileRegressor

import gpuforest
from benchmarks.datasets import REGRESSION, encode_one_hot, load_dataset

SMALLER_REGRESSION = ("hitters", "auto", "cps1988", "house_prices", "permeability", "process_yield", "car_prices")
CLASSIFICATION = ("adult", "attrition", "alzheimer", "lending", "telco_churn", "spam")
_MAX_ROWS = 8000


def iterate_splits(n_rows):
    """Yield the rows of 75/25 splits: four for a small table, and one for a large one."""
    for seed in range(int(np.clip(4000 // n_rows, 1, 4))):
        rows = np.random.default_rng(100 + seed).permutation(n_rows)[:_MAX_ROWS]
        yield rows[len(rows) // 4 :], rows[: len(rows) // 4]


def make_estimators(X, is_classifier):
    """Return each estimator with the table in the form that it takes."""
    text, kind = list(X.select_dtypes(exclude="number")), "Classifier" if is_classifier else "Regressor"
    peer = getattr(catboost, f"CatBoost{kind}")(cat_features=text, verbose=0, allow_writing_files=False)
    categories = X.astype(dict.fromkeys(text, "category")).set_axis(range(X.shape[1]), axis=1)
    return {
        "CatBoost": (peer, X.fillna(dict.fromkeys(text, "missing"))),
        "auto": (getattr(gpuforest, f"AutoEnsemble{kind}")(random_state=0), X),
        "boosting": (getattr(gpuforest, f"GradientBoosting{kind}")(random_state=0), X),
        "LightGBM": (getattr(lightgbm, f"LGBM{kind}")(verbose=-1), categories),
    }


def compute_interval_score(y, intervals):
    lower, upper = intervals.T
    return np.mean(upper - lower + 20 * (np.maximum(lower - y, 0) + np.maximum(y - upper, 0)))


def evaluate_split(X, y, train, test, is_classifier):
    results, estimators = {}, make_estimators(X, is_classifier)
    for name, (estimator, table) in estimators.items():
        start = time.perf_counter()
        estimator.fit(table.iloc[train], y[train])
        results[f"{name} seconds"] = time.perf_counter() - start
        if is_classifier:
            results[name] = -np.log(estimator.predict_proba(table.iloc[test])[np.arange(len(test)), y[test]]).mean()
        else:
            results[name] = np.sqrt(np.mean((estimator.predict(table.iloc[test]) - y[test]) ** 2))
    if not is_classifier:
        intervals, encoded = estimators["auto"][0].predict_interval(X.iloc[test], 0.9), encode_one_hot(X)
        encoded = np.where(np.isnan(encoded), np.nanmedian(encoded[train], axis=0), encoded)
        peer = RandomForestQuantileRegressor(n_jobs=-1, random_state=0).fit(encoded[train], y[train])
        results["coverage"] = np.mean((intervals[:, 0] <= y[test]) & (y[test] <= intervals[:, 1]))
        results["score"] = compute_interval_score(y[test], intervals)
        results["peer score"] = compute_interval_score(y[test], peer.predict(encoded[test], quantiles=[0.05, 0.95]))
    return results


def evaluate_dataset(name):
    (X, y), is_classifier = load_dataset(name), name not in REGRESSION + SMALLER_REGRESSION
    y = np.unique(y, return_inverse=True)[1] if is_classifier else y
    means = pd.DataFrame([evaluate_split(X, y, *split, is_classifier) for split in iterate_splits(len(y))]).mean()
    row = {name: means[name] / means["CatBoost"] for name in ("auto", "boosting", "LightGBM")}
    row["auto's fit time"] = means["auto seconds"] / means["CatBoost seconds"]
    if not is_classifier:
        row |= {"coverage": means["coverage"], "score / quantile-forest": means["score"] / means["peer score"]}
    print(name, row, file=sys.stderr)
    return row


if __name__ == "__main__":
    gpuforest.AutoEnsembleRegressor().fit(*load_dataset("house_prices"))  # Compiles the kernels.
    for names in [sys.argv[1:]] if sys.argv[1:] else [REGRESSION + SMALLER_REGRESSION, CLASSIFICATION]:
        table = pd.DataFrame({name: evaluate_dataset(name) for name in names}).T
        table.loc["**Geometric mean**"], table.loc["**Median**"] = np.exp(np.log(table).mean()), table.median()
        print(table.to_markdown(floatfmt=".3f"), end="\n\n")

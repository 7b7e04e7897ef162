"""The cost of `monotonic_cst` in fit time and in error, beside scikit-learn. Prints a Markdown table.

Run `python -m benchmarks.monotonic`. Friedman #1 increases with its columns 3 and 4, which are constrained.
"""

import argparse

import pandas as pd
from sklearn import ensemble
from sklearn.datasets import make_friedman1
from sklearn.metrics import root_mean_squared_error

import gpuforest
from benchmarks.timing import add_n_jobs_option, choose_clock

CONSTRAINTS = [0, 0, 0, 1, 1, 0, 0, 0, 0, 0]


def make_estimators(n_jobs):
    forest = {"n_estimators": 32, "max_features": 0.6, "n_jobs": n_jobs, "random_state": 0}
    return {
        ("forest", "gpuforest"): gpuforest.RandomForestRegressor(**forest),
        ("forest", "scikit-learn"): ensemble.RandomForestRegressor(**forest),
        ("boosting", "gpuforest"): gpuforest.GradientBoostingRegressor(n_estimators=100, n_jobs=n_jobs),
        ("boosting", "scikit-learn"): ensemble.HistGradientBoostingRegressor(min_samples_leaf=5, early_stopping=False),
    }


def measure_estimator(estimator, n_rows, n_repeats, clock):
    """Constrained and unconstrained fits alternate, so that a drift in the machine's speed affects both."""
    X, y = make_friedman1(n_rows, noise=1, random_state=0)
    X_test, y_test = make_friedman1(5000, noise=1, random_state=1)
    seconds, errors = {"free": [], "constrained": []}, {}
    for _ in range(n_repeats):
        for name, constraints in {"free": None, "constrained": CONSTRAINTS}.items():
            start = clock()
            estimator.set_params(monotonic_cst=constraints).fit(X, y)
            seconds[name].append(clock() - start)
            errors[f"{name} RMSE"] = root_mean_squared_error(y_test, estimator.predict(X_test))
    free, constrained = map(min, seconds.values())
    return {"free, s": free, "constrained, s": constrained, "ratio": constrained / free} | errors


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[2000, 50_000])
    add_n_jobs_option(parser)
    arguments = parser.parse_args()
    clock, rows = choose_clock(arguments.n_jobs), []
    for n_rows in arguments.rows:
        for (model, library), estimator in make_estimators(arguments.n_jobs).items():
            n_repeats = 5 if library == "gpuforest" else 1
            row = {"rows": n_rows, "model": model, "library": library}
            rows.append(row | measure_estimator(estimator, n_rows, n_repeats, clock))
    print(pd.DataFrame(rows).to_markdown(index=False, floatfmt=".3f"))


if __name__ == "__main__":
    main()

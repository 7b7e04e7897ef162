"""Prediction with imported models, beside the libraries that trained them: `python -m benchmarks.imported`."""

import argparse
import timeit
from functools import partial

import lightgbm
import numpy as np
import pandas as pd
import xgboost
from sklearn import ensemble
from sklearn.base import is_classifier
from threadpoolctl import threadpool_limits

import gpuforest
from benchmarks.synthetic import make_dataset
from benchmarks.timing import add_n_jobs_option, choose_clock

_LIGHTGBM = {"verbose": -1}
CASES = {
    "XGBoost, default": (xgboost.XGBRegressor(), {}),
    "XGBoost, 1,000 trees": (xgboost.XGBRegressor(n_estimators=1000, learning_rate=0.05), {"n_rows": 3000}),
    "XGBoost, depth 10": (xgboost.XGBRegressor(max_depth=10, learning_rate=0.1), {}),
    "XGBoost, 5 classes, missing values": (
        xgboost.XGBClassifier(n_estimators=40),
        {"n_classes": 5, "kind": "30% missing"},
    ),
    "XGBoost, categories": (xgboost.XGBRegressor(enable_categorical=True), {"kind": "categorical"}),
    "XGBoost, sparse": (xgboost.XGBRegressor(), {"kind": "sparse", "n_columns": 500, "n_test_rows": 20_000}),
    "LightGBM, default": (lightgbm.LGBMRegressor(**_LIGHTGBM), {}),
    "LightGBM, 2 classes, 127 leaves": (lightgbm.LGBMClassifier(num_leaves=127, **_LIGHTGBM), {"n_classes": 2}),
    "LightGBM, categories": (lightgbm.LGBMRegressor(**_LIGHTGBM), {"kind": "categorical"}),
    "scikit-learn, forest": (ensemble.RandomForestRegressor(max_features=0.25), {"n_rows": 5000}),
    "scikit-learn, forest, 5 classes": (ensemble.RandomForestClassifier(), {"n_rows": 5000, "n_classes": 5}),
    "scikit-learn, extra trees": (ensemble.ExtraTreesRegressor(max_features=0.25), {"n_rows": 20_000}),
    "scikit-learn, boosting": (ensemble.GradientBoostingRegressor(), {"n_rows": 2000}),
    "scikit-learn, histogram boosting": (ensemble.HistGradientBoostingRegressor(), {}),
}


def compare_prediction(source, data, n_jobs):
    if "n_jobs" in source.get_params():
        source.set_params(n_jobs=n_jobs)
    source.set_params(random_state=0).fit(data.X, data.y)
    imported = gpuforest.import_model(source).set_params(device="cpu", n_jobs=n_jobs, verbose=False)
    method = "predict_proba" if is_classifier(source) else "predict"
    calls = [partial(getattr(model, method), data.X_test) for model in (source, imported)]
    expected, actual = (call() for call in calls)
    source_time, imported_time = (
        min(timeit.repeat(call, timer=choose_clock(n_jobs), number=1, repeat=2)) for call in calls
    )
    return {
        "Rows": len(expected),
        "Library, ms": 1000 * source_time,
        "gpuforest, ms": 1000 * imported_time,
        "Speedup": source_time / imported_time,
        "Largest difference": f"{np.abs(actual - expected).max():.0e}",
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    add_n_jobs_option(parser)
    parser.add_argument("-k", default="", help="Run only the cases whose names contain this.")
    arguments, rows = parser.parse_args(), {}
    with threadpool_limits(arguments.n_jobs if arguments.n_jobs > 0 else None):
        for name, (source, shape) in CASES.items():
            if arguments.k in name:
                data = make_dataset(**{"n_rows": 10_000, "n_columns": 20, "n_test_rows": 50_000} | shape)
                rows[name] = compare_prediction(source, data, arguments.n_jobs)
    table = pd.DataFrame.from_dict(rows, orient="index")
    print(table.round(1).to_markdown(disable_numparse=True))
    print(f"\nSpeedup: geometric mean {np.exp(np.log(table.Speedup).mean()):.1f}, lowest {table.Speedup.min():.1f}")


if __name__ == "__main__":
    main()

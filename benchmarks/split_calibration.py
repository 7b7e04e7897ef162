"""90% intervals from `calibrate` on 1,000 rows, beside MAPIE: `python -m benchmarks.split_calibration [NAME...]`."""

import sys

import lightgbm
import numpy as np
import pandas as pd
import xgboost
from mapie.regression import SplitConformalRegressor
from sklearn.ensemble import RandomForestRegressor

import gpuforest
from benchmarks.datasets import encode_one_hot, load_dataset
from gpuforest import metrics

DATASETS = ("power", "kin8nm", "protein", "california", "tower", "cps1988")
SOURCES = {
    "XGBoost": xgboost.XGBRegressor(),
    "LightGBM": lightgbm.LGBMRegressor(verbose=-1),
    "Forest": RandomForestRegressor(50, max_features=0.33, n_jobs=-1),
}
_N_CALIBRATION_ROWS, _MAX_TRAINING_ROWS, _MAX_HELD_OUT_ROWS, _N_SPLITS = 1000, 3000, 5000, 5


def compare_intervals(source, X, y, rng):
    """Train once, and yield the results of each division of the other rows into calibration and test rows."""
    train, held_out = np.split(rng.permutation(len(y)), [min(len(y) // 3, _MAX_TRAINING_ROWS)])
    imported = gpuforest.import_model(source.set_params(random_state=0).fit(X[train], y[train]))
    for _ in range(_N_SPLITS):
        calibration, test = np.split(rng.permutation(held_out)[:_MAX_HELD_OUT_ROWS], [_N_CALIBRATION_ROWS])
        peer = SplitConformalRegressor(source, confidence_level=0.9).conformalize(X[calibration], y[calibration])
        interval = imported.calibrate(X[calibration], y[calibration]).predict_interval(X[test])
        peer_interval = peer.predict_interval(X[test])[1][:, :, 0]
        yield {
            "Coverage": metrics.coverage(y[test], interval),
            "MAPIE's coverage": metrics.coverage(y[test], peer_interval),
            "Interval score over MAPIE's": metrics.interval_score(y[test], interval)
            / metrics.interval_score(y[test], peer_interval),
        }


def main(names):
    rows = {}
    for name in names:
        X, y = load_dataset(name)
        for library, source in SOURCES.items():
            splits = compare_intervals(source, encode_one_hot(X), y, np.random.default_rng(0))
            rows[f"{name}, {library}"] = pd.DataFrame(splits).mean()
    table = pd.DataFrame(rows).T
    table.loc["Geometric mean"] = np.exp(np.log(table).mean())
    print(table.to_markdown(floatfmt=".3f"))


if __name__ == "__main__":
    main(sys.argv[1:] or DATASETS)

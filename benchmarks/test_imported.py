"""Times prediction with imported models, and SHAP values. `imported.py` and `contributions.py` have more cases."""

import functools

import lightgbm
import pytest
import shap
import xgboost

import gpuforest
from benchmarks import synthetic
from benchmarks.report import GPUFOREST

X, y, X_test, _, _ = synthetic.make_friedman(10_000)
SOURCES = {"XGBoost": xgboost.XGBRegressor(), "LightGBM": lightgbm.LGBMRegressor(verbose=-1)}
TABLE = "imported models and SHAP values"


@functools.cache
def fit_source(name):
    return SOURCES[name].fit(X, y)


def time_after_warm_up(time_call, label, library, function, rows):
    function(rows[:32])
    time_call(TABLE, f"{label}, {len(rows):,} rows", library, functools.partial(function, rows))


@pytest.mark.parametrize(("name", "library"), [(name, each) for name in SOURCES for each in (GPUFOREST, name)])
def test_imported_prediction(time_call, name, library):
    model = gpuforest.import_model(fit_source(name)) if library == GPUFOREST else fit_source(name)
    time_after_warm_up(time_call, f"`predict`, {name}'s model", library, model.predict, X_test)


@pytest.mark.parametrize("library", [GPUFOREST, "XGBoost"])
def test_imported_contributions(time_call, library):
    source = fit_source("XGBoost")
    explain = {
        GPUFOREST: gpuforest.import_model(source).predict_contributions,
        "XGBoost": lambda rows: source.get_booster().predict(xgboost.DMatrix(rows), pred_contribs=True),
    }[library]
    time_after_warm_up(time_call, "SHAP values, XGBoost's model", library, explain, X_test[:1000])


@pytest.mark.parametrize("library", [GPUFOREST, "shap"])
def test_forest_contributions(time_call, library):
    forest = gpuforest.RandomForestRegressor(random_state=0).fit(X[:500], y[:500])
    explain = forest.predict_contributions if library == GPUFOREST else shap.TreeExplainer(forest.to_shap()).shap_values
    time_after_warm_up(time_call, "SHAP values, default forest on 500 samples", library, explain, X_test[:64])

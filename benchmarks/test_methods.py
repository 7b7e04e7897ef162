"""Times the methods and estimators outside the grid, each against an equivalent peer where one exists."""

import functools
import warnings

import numpy as np
import pytest
from sklearn import ensemble, inspection
from sklearn.linear_model import Ridge

import gpuforest
from benchmarks import synthetic
from gpuforest import GradientBoostingRegressor, RandomForestRegressor

GPUFOREST = "gpuforest"
FOREST_PARAMS = {"n_estimators": 256, "max_features": 6, "n_jobs": -1, "random_state": 0}
X, y, X_test, y_test, _ = synthetic.make_friedman(10_000, 10_000)
Y, LABELS = np.c_[y, y * X[:, 5], X[:, 6]], np.digitize(y, [12, 17])


def make_forest(**overrides):
    return RandomForestRegressor(**FOREST_PARAMS | overrides)


def make_sklearn_forest(**overrides):
    return ensemble.RandomForestRegressor(**FOREST_PARAMS | overrides)


def make_quantile_forest():
    from quantile_forest import RandomForestQuantileRegressor

    return RandomForestQuantileRegressor(**FOREST_PARAMS)


def make_boosting(**overrides):
    return GradientBoostingRegressor(n_estimators=100, min_samples_leaf=20, **overrides)


def make_lightgbm(**overrides):
    from lightgbm import LGBMRegressor

    return LGBMRegressor(verbose=-1, **overrides)


def make_sklearn_bagging(base_estimator):
    return ensemble.BaggingRegressor(base_estimator, 32, n_jobs=-1)


def make_catboost():
    from catboost import CatBoostRegressor

    return CatBoostRegressor(verbose=0, allow_writing_files=False)


def predict_forestci_variance(forest):
    from forestci import random_forest_error

    return random_forest_error(forest, X.shape, X_test, calibrate=False)


def sum_staged_predictions(model):
    return sum(model.staged_predict(X_test))


def predict_pointwise(model):
    with warnings.catch_warnings(action="ignore"):
        return model.predict_uncertainty(X_test, "pointwise")


@functools.lru_cache(3)
def get_fitted_model(make_model):
    return make_model().fit(X, y)


FIT_CASES = {
    "200 rows, defaults, then predict 1,000": {
        GPUFOREST: lambda: RandomForestRegressor().fit(X[:200], y[:200]).predict_uncertainty(X_test[:1000]),
        "scikit-learn": lambda: ensemble.RandomForestRegressor().fit(X[:200], y[:200]).predict(X_test[:1000]),
    },
    "defaults": {
        GPUFOREST: lambda: RandomForestRegressor().fit(X, y),
        "scikit-learn": lambda: ensemble.RandomForestRegressor(n_jobs=-1).fit(X, y),
    },
    "auto ensemble, 5,000 rows": {
        GPUFOREST: lambda: gpuforest.AutoEnsembleRegressor(random_state=0).fit(X[:5000], y[:5000]),
        "CatBoost": lambda: make_catboost().fit(X[:5000], y[:5000]),
    },
    "bias correction": {GPUFOREST: lambda: make_forest(bias_correction=True).fit(X, y)},
    "linear leaves": {GPUFOREST: lambda: make_forest(leaf_model="linear").fit(X, y)},
    "three targets": {
        GPUFOREST: lambda: make_forest().fit(X, Y),
        "scikit-learn": lambda: make_sklearn_forest().fit(X, Y),
    },
    "random thresholds": {
        GPUFOREST: lambda: make_forest(splitter="random").fit(X, y),
        "scikit-learn": lambda: ensemble.ExtraTreesRegressor(bootstrap=True, **FOREST_PARAMS).fit(X, y),
    },
    **{
        f"boosting, {loss}": {
            GPUFOREST: lambda loss=loss: make_boosting(loss=loss).fit(X, abs(y)),
            "LightGBM": lambda objective=objective: make_lightgbm(objective=objective).fit(X, abs(y)),
        }
        for loss, objective in [("absolute_error", "l1"), ("huber", "huber"), ("poisson", "poisson")]
    },
    "32 bags of boosting": {
        GPUFOREST: lambda: gpuforest.BaggingRegressor(make_boosting(), 32).fit(X, y),
        "LightGBM": lambda: make_sklearn_bagging(make_lightgbm(n_jobs=1)).fit(X, y),
    },
    "32 bags of ridge": {
        GPUFOREST: lambda: gpuforest.BaggingRegressor(Ridge(), 32).fit(X, y),
        "scikit-learn": lambda: make_sklearn_bagging(Ridge()).fit(X, y),
    },
}
METHOD_CASES = {
    "`predict_interval`": {
        GPUFOREST: (make_forest, lambda model: model.predict_interval(X_test)),
        "quantile-forest": (make_quantile_forest, lambda model: model.predict(X_test, quantiles=[0.05, 0.95])),
    },
    "pointwise jackknife": {
        GPUFOREST: (make_forest, predict_pointwise),
        "forestci": (make_sklearn_forest, predict_forestci_variance),
    },
    "pointwise, `n_blocks=None`": {
        GPUFOREST: (functools.partial(make_forest, n_blocks=None), predict_pointwise),
        "forestci": (make_sklearn_forest, predict_forestci_variance),
    },
    "`predict_members`": {
        GPUFOREST: (make_forest, lambda model: model.predict_members(X_test)),
        "scikit-learn": (make_sklearn_forest, lambda model: [tree.predict(X_test) for tree in model.estimators_]),
    },
    "`training_weights`, 1,000 rows": {
        GPUFOREST: (make_forest, lambda model: model.training_weights(X_test[:1000])),
        "quantile-forest": (make_quantile_forest, lambda model: model.proximity_counts(X_test[:1000])),
    },
    "`partial_dependence`, 100 points": {
        GPUFOREST: (make_forest, lambda model: model.partial_dependence(0, np.linspace(0, 1, 100))),
        "scikit-learn": (make_sklearn_forest, lambda model: inspection.partial_dependence(model, X, [0])),
    },
    "`influence_scores`": {GPUFOREST: (make_forest, lambda model: model.influence_scores(X_test, y_test))},
    "`predict_covariance`": {GPUFOREST: (make_forest, lambda model: model.predict_covariance(X_test))},
    "`predict_gradient`": {
        GPUFOREST: (functools.partial(make_forest, leaf_model="linear"), lambda model: model.predict_gradient(X_test))
    },
    "`staged_predict`": {
        GPUFOREST: (make_boosting, sum_staged_predictions),
        "scikit-learn": (
            functools.partial(ensemble.HistGradientBoostingRegressor, early_stopping=False),
            sum_staged_predictions,
        ),
    },
}


def list_cases(calls):
    return [(label, library) for label, libraries in calls.items() for library in libraries]


@pytest.mark.parametrize(("label", "library"), list_cases(FIT_CASES))
def test_fit(time_call, label, library):
    if library == GPUFOREST:
        FIT_CASES[label][GPUFOREST]()  # Warm-up, which compiles the kernels if they are not cached.
    time_call("other fits", label, library, FIT_CASES[label][library])


@pytest.mark.parametrize(("label", "library"), list_cases(METHOD_CASES))
def test_method(time_call, label, library):
    make_model, call = METHOD_CASES[label][library]
    if library == GPUFOREST:
        call(get_fitted_model(make_model))
    time_call("other methods", label, library, functools.partial(call, get_fitted_model(make_model)))


def test_label_sets(time_call):
    model = gpuforest.RandomForestClassifier(**FOREST_PARAMS).fit(X, LABELS)
    time_call("other methods", "`predict_set`", GPUFOREST, lambda: model.predict_set(X_test))


@pytest.mark.parametrize("library", [GPUFOREST, "scikit-learn"])
def test_fingerprints(time_call, library):
    packed, targets = synthetic.make_fingerprints(21_000, seed=0)
    parameters = {"n_estimators": 100, "max_features": 0.1}
    if library == GPUFOREST:
        model, rows = make_forest(**parameters), gpuforest.PackedBits(packed)
    else:
        model, rows = make_sklearn_forest(**parameters), np.unpackbits(packed, axis=1).astype(np.float32)
    model.fit(rows[:1000], targets[:1000]).predict(rows[:1000])
    time_call("other methods", "`predict`, 2,048-bit fingerprints", library, lambda: model.predict(rows[1000:]))

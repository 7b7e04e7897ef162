"""Small data sets, a small estimator of each kind, and helpers that compare all of an estimator's predictions."""

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import is_classifier

import gpuforest
from gpuforest.utils.arrays import to_host

KINDS = {
    "forest": lambda: gpuforest.RandomForestRegressor(32, n_blocks=16),
    "corrected forest": lambda: gpuforest.RandomForestRegressor(32, n_blocks=16, bias_correction=True),
    "linear forest": lambda: gpuforest.RandomForestRegressor(32, n_blocks=16, leaf_model="linear"),
    "forest classifier": lambda: gpuforest.RandomForestClassifier(32, n_blocks=16),
    "boosting": lambda: gpuforest.GradientBoostingRegressor(n_estimators=10, max_leaf_nodes=6, learning_rate=0.4),
    "boosting classifier": lambda: gpuforest.GradientBoostingClassifier(n_estimators=4, max_leaf_nodes=4),
    "bagged boosting": lambda: gpuforest.BaggingRegressor(
        gpuforest.GradientBoostingRegressor(n_estimators=2, max_leaf_nodes=3, learning_rate=0.8), 32, n_blocks=16
    ),
}
REGRESSORS = [kind for kind in KINDS if "classifier" not in kind]


def make_regression_data(n_rows=300):
    rng = np.random.default_rng(0)
    X = rng.random((n_rows, 3))
    return X, 5 * X[:, 0] + 0.3 * rng.normal(size=n_rows), rng.random((100, 3))


def make_estimator(kind, device="cpu", **parameters):
    return KINDS[kind]().set_params(device=device, random_state=0, **parameters)


def fit_estimator(kind, X, y, device="cpu", sample_weight=None, **parameters):
    """A classifier gets three classes in place of `y`."""
    model = make_estimator(kind, device, **parameters)
    return model.fit(X, np.digitize(y, [1.5, 3.5]) if is_classifier(model) else y, sample_weight=sample_weight)


def collect_predictions(model, X):
    """Return, on the host, the result of every method that has one row for each row of `X`."""
    result = {"predict": model.predict(X)}
    if hasattr(model, "predict_covariance"):
        fields = vars(model.predict_uncertainty(X, coverage=0.8))
        result |= {name: values for name, values in fields.items() if values is not None}
        result["pointwise"] = model.predict_uncertainty(X, method="pointwise").std_mean
        result["quantiles"], result["cdf"] = model.predict_quantiles(X, [0.7, 0.2]), model.predict_cdf(X, [1, 3])
        result["covariance"] = model.predict_covariance(X)
    if is_classifier(model) and hasattr(model, "predict_members"):
        result["set"], result["class std"] = model.predict_set(X, 0.8), model.predict_proba(X, return_std=True)[1]
    if getattr(model, "leaf_model", None) == "linear":
        result["gradient"] = model.predict_gradient(X)
    for method in ("predict_proba", "predict_members", "decision_function", "training_weights"):
        if hasattr(model, method):
            result[method] = getattr(model, method)(X)
    return {name: value.toarray() if sparse.issparse(value) else to_host(value) for name, value in result.items()}


def assert_same_predictions(actual, expected, tolerance=1e-9):
    assert actual.keys() == expected.keys()
    for name, value in expected.items():
        if value.dtype.kind == "f":
            assert_allclose(actual[name], value, rtol=tolerance, atol=tolerance, err_msg=name)
        else:
            assert_array_equal(actual[name], value, err_msg=name)


def compute_r2(model, X, y):
    return 1 - np.mean((model.predict(X) - y) ** 2) / np.var(y)


def make_mixed_data(n_rows):
    """Column 2 is categorical, and there are missing values."""
    X, y, X_test = make_regression_data(n_rows)
    X[:, 2], X_test[:, 2] = np.round(X[:, 2] * 3), np.round(X_test[:, 2] * 4)
    X[::9, 1] = X_test[0, 0] = X_test[1, 1] = np.nan
    return X, y + X[:, 2] % 2, X_test[:6]


def fit_small_estimator(kind):
    return fit_estimator(kind, *make_mixed_data(24)[:2], categorical_features=[2])

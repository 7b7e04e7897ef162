"""The predictive distribution of the bagged regressors."""

import copy

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import make_friedman1

import gpuforest
from gpuforest import RandomForestRegressor, metrics
from tests.support.models import assert_same_predictions, collect_predictions, fit_estimator, make_regression_data

TARGETS = {
    "skewed": lambda X, rng: 5 * X[:, 0] + rng.exponential(size=len(X)),
    "zero in a region": lambda X, rng: np.where(X[:, 0] > 0.55, 5 + rng.normal(size=len(X)), 0),
    "often zero": lambda X, rng: (rng.random(len(X)) < X[:, 0]) * rng.exponential(3 * X[:, 1]),
    "discrete": lambda X, rng: np.round(3 * X[:, 0] + 0.3 * rng.normal(size=len(X))),
}


@pytest.fixture(scope="module")
def cases():
    rng, result = np.random.default_rng(0), {}
    for name, make_target in TARGETS.items():
        X = rng.random((8000, 3))
        y = make_target(X, rng)
        result[name] = RandomForestRegressor(device="cpu", random_state=0).fit(X[:2000], y[:2000]), X[2000:], y[2000:]
    return result


@pytest.mark.parametrize("name", TARGETS)
@pytest.mark.parametrize(("coverage", "minimum"), [(0.5, 0.42), (0.9, 0.84)])
def test_intervals_cover_in_each_quartile_and_as_out_of_bag(cases, name, coverage, minimum):
    model, X, y = cases[name]
    prediction = model.predict_uncertainty(X, coverage=coverage)
    for rows in np.array_split(np.argsort(prediction.mean), 4):
        assert metrics.coverage(y[rows], prediction.interval[rows]) >= minimum
    assert model.oob_coverage(coverage) == pytest.approx(metrics.coverage(y, prediction.interval), abs=0.04)


@pytest.mark.parametrize("coverage", [0.5, 0.9])
def test_intervals_cover_the_nonzero_rows_of_a_mostly_zero_target(cases, coverage):
    model, X, y = cases["zero in a region"]
    interval = model.predict_interval(X, coverage)
    assert metrics.coverage(y[y != 0], interval[y != 0]) == pytest.approx(coverage, abs=0.05)
    assert not interval[X[:, 0] < 0.5].any()


def test_quantiles_of_a_discrete_target_are_its_values(cases):
    model, X, y = cases["discrete"]
    assert np.isin(model.predict_quantiles(X, np.linspace(0.01, 0.99, 9)), model.y_train_).all()
    assert_allclose(
        model.predict_cdf(X, [0, 1, 1.5, 2]).mean(axis=0), np.mean(y[:, None] <= [0, 1, 1, 2], axis=0), atol=0.02
    )


@pytest.mark.parametrize("name", TARGETS)
def test_quantiles_cdf_and_intervals_agree(cases, name, device):
    model, X, _ = cases[name]
    model, X, levels = (
        copy.copy(model).set_params(device=device),
        X[:20].copy(),
        np.array([0.01, 0.25, 0.5, 0.75, 0.99]),
    )
    X[0, 0] = np.nan
    quantiles = model.predict_quantiles(X, levels)
    assert (np.diff(quantiles) >= 0).all()
    assert_array_equal(model.predict_interval(X, 0.5), quantiles[:, [1, 3]])
    assert_array_equal(model.predict_uncertainty(X, coverage=0.5).interval, quantiles[:, [1, 3]])
    assert (model.predict_cdf(X, quantiles + 1e-9) >= levels - 1e-9).all()
    assert (model.predict_cdf(X, quantiles - 1e-9) <= levels + 1e-9).all()
    assert_array_equal(model.predict_cdf(X, [-np.inf, np.inf]), [[0, 1]] * 20)


def test_distribution_is_centered_on_the_predictable_error():
    X, y = make_friedman1(3000, noise=0.3, random_state=0)
    model, X, y = RandomForestRegressor(random_state=0).fit(X[:1000], y[:1000]), X[1000:], y[1000:]
    mean, std = model.predict(X, return_std=True)
    assert np.std(model.predict_quantiles(X, 0.5)[:, 0] - y) < 0.85 * np.std(mean - y)
    assert 0.85 < metrics.standard_error(y, mean, std) < 1.1


def test_each_target_has_its_own_distribution():
    X, y, X_test = make_regression_data()
    model = fit_estimator("forest", X, np.c_[y, 1000 - 10 * y])
    quantiles = model.predict_quantiles(X_test, [0.1, 0.5, 0.9])
    assert_allclose(quantiles[:, 1], 1000 - 10 * quantiles[:, 0, ::-1], rtol=0.01)
    assert_allclose(model.predict_cdf(X_test, quantiles), np.broadcast_to([0.1, 0.5, 0.9], (100, 2, 3)))
    assert_array_equal(model.predict_cdf(X_test, 500), [[[1], [0]]] * 100)


def test_discrete_target_is_calibrated_alike_on_each_device(device):
    X = make_regression_data(80)[0]
    y = np.round(2 * X[:, 0])
    assert_same_predictions(
        collect_predictions(fit_estimator("forest", X, y, device), X[:9]),
        collect_predictions(fit_estimator("forest", X, y), X[:9]),
        1e-6,
    )


@pytest.mark.parametrize(
    ("method", "argument", "message"),
    [
        *[("predict_quantiles", value, "quantiles must") for value in (0, [0.5, 1], 90, "0.5", [np.nan], [], [[0.5]])],
        *[("predict_cdf", value, "values must") for value in (np.nan, ["a"], np.zeros((2, 1)), np.zeros((3, 2, 1)))],
    ],
)
def test_invalid_levels_and_values_raise(forest, method, argument, message):
    with pytest.raises(ValueError, match=message):
        getattr(forest, method)(np.zeros((3, 3)), argument)


@pytest.mark.parametrize("kind", ["forest", "bagged boosting"])
def test_one_extreme_target_spoils_neither_the_error_bars_nor_the_shortlist(kind):
    X, y = make_friedman1(1700, 5, noise=1, random_state=0)
    base = gpuforest.GradientBoostingRegressor(max_leaf_nodes=6, learning_rate=0.5)
    estimator = RandomForestRegressor() if kind == "forest" else gpuforest.BaggingRegressor(base, 32)
    results = []
    for first_target in (y[0], 9999):
        model = estimator.set_params(random_state=0).fit(X[:500], np.r_[first_target, y[1:500]])
        results.append(
            [y[500:][gpuforest.screen(model, X[500:], 20).rows].mean(), np.median(model.predict(X, True)[1])]
        )
    assert results[1][0] > 0.95 * results[0][0]
    assert metrics.coverage(y[500:], model.predict_interval(X[500:])) > 0.87
    if kind == "forest":  # Boosting spreads the outlier over every prediction.
        assert results[1][1] < 1.2 * results[0][1]

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import make_friedman1
from sklearn.linear_model import LinearRegression, PoissonRegressor
from sklearn.neighbors import KNeighborsRegressor
from sklearn.tree import ExtraTreeRegressor

from gpuforest import BaggingRegressor, GradientBoostingRegressor, RandomForestRegressor, metrics
from tests.support.models import compute_r2, make_regression_data


def test_bagged_least_squares_matches_the_analytic_variance():
    X, y, X_test = make_regression_data(1000)
    model = BaggingRegressor(LinearRegression(), 256, random_state=0).fit(X, y)
    design, queries = np.c_[X, np.ones(1000)], np.c_[X_test, np.ones(100)]
    expected_variance = 0.09 * np.einsum("ij,jk,ik->i", queries, np.linalg.inv(design.T @ design), queries)
    result = model.predict_uncertainty(X_test)
    assert 0.6 < np.mean(result.std_mean**2) / expected_variance.mean() < 1.5
    assert_allclose(result.std_obs, 0.3, rtol=0.2)
    assert_allclose(model.predict_gradient(X_test), np.tile([5, 0, 0], (100, 1)), atol=0.15)


def test_bias_correction_improves_an_underfitting_base_estimator():
    X, y = make_friedman1(2000, 5, random_state=0)
    plain, corrected = (
        BaggingRegressor(LinearRegression(), 64, bias_correction=is_enabled, random_state=0)
        for is_enabled in (False, True)
    )
    assert compute_r2(corrected.fit(X[:1000], y[:1000]), X[1000:], y[1000:]) > 0.92
    assert compute_r2(plain.fit(X[:1000], y[:1000]), X[1000:], y[1000:]) < 0.8


def test_bagged_boosting_is_more_accurate_than_a_forest_and_covers():
    X, y = make_friedman1(4000, noise=1, random_state=0)
    bagged, forest = (
        kind(n_estimators=32, random_state=0).fit(X[:600], y[:600])
        for kind in (BaggingRegressor, RandomForestRegressor)
    )
    assert compute_r2(bagged, X[600:], y[600:]) > compute_r2(forest, X[600:], y[600:])
    assert metrics.coverage(y[600:], bagged.predict_interval(X[600:])) > 0.87


def test_bagged_boosting_applies_its_link_to_each_target():
    X, _, X_test = make_regression_data()
    model = BaggingRegressor(GradientBoostingRegressor("poisson", n_estimators=40), 8, random_state=0)
    result = model.fit(X, np.exp(2 * X[:, :2])).predict(X_test)
    assert_allclose(result, np.exp(2 * X_test[:, :2]), rtol=0.2)


def test_random_state_seeds_the_base_estimator():
    X, y, X_test = make_regression_data()
    first, second = (BaggingRegressor(ExtraTreeRegressor(), 4, random_state=0).fit(X, y) for _ in range(2))
    assert_array_equal(first.predict_members(X_test), second.predict_members(X_test))


def test_unsupported_base_estimators_raise():
    X, y, X_test = make_regression_data()
    with pytest.raises(ValueError, match="sample_weight"):
        BaggingRegressor(KNeighborsRegressor()).fit(X, y)
    for estimator in (ExtraTreeRegressor(), PoissonRegressor(), GradientBoostingRegressor(n_estimators=2)):
        with pytest.raises(ValueError, match="no gradient"):
            BaggingRegressor(estimator, 2).fit(X, y + 2).predict_gradient(X_test)

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.datasets import make_friedman1

import gpuforest
from tests.support.models import collect_predictions, fit_estimator, make_regression_data

SLOPES = np.array([3, -200, 0.5])


def test_linear_leaves_recover_a_plane_and_extrapolate(device):
    X, _, X_test = make_regression_data(100)
    model = fit_estimator("linear forest", X, X @ SLOPES + 7, device, max_features=None)
    assert_allclose(model.predict_gradient(X_test[:9]), np.tile(SLOPES, (9, 1)), rtol=0.01)
    assert_allclose(model.predict(X_test[:9] + 5), (X_test[:9] + 5) @ SLOPES + 7, rtol=0.01)


def test_slopes_and_importances_are_robust_to_noise():
    X, y, X_test = make_regression_data(1000)
    model = fit_estimator("linear forest", X, y)
    assert_allclose(model.predict_gradient(X_test).mean(0), [5, 0, 0], atol=0.15)
    assert model.feature_importances_[0] > 0.95


def test_linear_leaves_follow_a_curve():
    X, _, X_test = make_regression_data(3000)
    model = fit_estimator("linear forest", X, np.c_[np.sin(6 * X[:, 0]), X[:, 1] ** 2])
    gradient = model.predict_gradient(X_test)
    assert np.corrcoef(gradient[:, 0, 0], np.cos(6 * X_test[:, 0]))[0, 1] > 0.95
    assert np.mean(np.abs(gradient[:, 1, 1] - 2 * X_test[:, 1])) < 0.2


def test_gradients_are_not_flattened():
    X, y = make_friedman1(10_000, noise=1, random_state=0)
    gradient, true_slopes = fit_estimator("linear forest", X, y).predict_gradient(X[:2000]), 40 * (X[:2000, 2] - 0.5)
    assert 0.8 < np.polyfit(true_slopes, gradient[:, 2], 1)[0] < 1.1
    assert np.abs(gradient[:, 5:]).mean() < 0.5


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("scale", [1.7e308, 1e200, 1e-200, 1e-310, 1e-322])
def test_extreme_features_give_finite_results_and_a_file_that_loads(device, scale, tmp_path):
    X, y, _ = make_regression_data(60)
    X = (2 * X - 1) * [scale, 1, 0] + [0, 0, scale]
    fit_estimator("linear forest", X, y, device).save(tmp_path / "model")
    model = gpuforest.load(tmp_path / "model").set_params(device=device)
    assert model.score(X, y) > 0.9
    for name, values in collect_predictions(model, np.r_[X[:3], [[-1.7e308] * 3]]).items():
        assert np.isfinite(values).all(), name


def test_constant_leaves_have_no_gradient():
    with pytest.raises(ValueError, match="leaf_model"):
        fit_estimator("forest", *make_regression_data()[:2]).predict_gradient(make_regression_data()[2])

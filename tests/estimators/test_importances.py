import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.tree import DecisionTreeRegressor

import gpuforest
from tests.support.models import fit_estimator, make_regression_data

ESTIMATORS = {
    "forest": gpuforest.RandomForestRegressor(),
    "linear forest": gpuforest.RandomForestRegressor(32, leaf_model="linear"),
    "two classes": gpuforest.RandomForestClassifier(),
    "six classes": gpuforest.RandomForestClassifier(),
    "boosting": gpuforest.GradientBoostingRegressor(),
    "long boosting": gpuforest.GradientBoostingRegressor(n_estimators=300),
    "boosting, two classes": gpuforest.GradientBoostingClassifier(n_estimators=100),
    "bagged boosting": gpuforest.BaggingRegressor(n_estimators=8),
    "bagged trees": gpuforest.BaggingRegressor(DecisionTreeRegressor(), 32),
}


@pytest.mark.parametrize("name", ESTIMATORS)
def test_binary_signal_outranks_continuous_noise(name):
    rng = np.random.default_rng(0)
    X = np.c_[rng.integers(0, 2, 1000), rng.random(1000)]
    y = X[:, 0] + rng.normal(size=1000)
    y = np.digitize(y, [0.5] if "two" in name else np.arange(-1, 4) / 2) if "classes" in name else y
    assert ESTIMATORS[name].set_params(random_state=0).fit(X, y).feature_importances_[0] >= 0.85


def test_importances_are_the_fractions_of_the_explained_variance_despite_an_outlier():
    rng = np.random.default_rng(0)
    X = np.c_[rng.normal(size=(4000, 3)), rng.integers(0, 100, 4000)]
    y = 2 * X[:, 0] + X[:, 1] + rng.normal(size=4000)
    for first_target in (y[0], 1e4):
        model = gpuforest.RandomForestRegressor(64, max_features=None, categorical_features=[3], random_state=0)
        assert_allclose(model.fit(X, np.r_[first_target, y[1:]]).feature_importances_, [0.8, 0.2, 0, 0], atol=0.04)


@pytest.mark.parametrize("kind", ["forest", "forest classifier", "boosting", "bagged boosting"])
def test_importances_are_the_same_on_each_device(kind, device):
    X, y, _ = make_regression_data(80)
    expected = fit_estimator(kind, X, y + 3 * X[:, 1]).feature_importances_
    assert_allclose(fit_estimator(kind, X, y + 3 * X[:, 1], device).feature_importances_, expected, atol=1e-9)

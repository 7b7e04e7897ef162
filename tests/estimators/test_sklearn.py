import numpy as np
from sklearn.inspection import permutation_importance
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV, GroupKFold, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import gpuforest
from gpuforest import (
    RandomForestRegressor,
    metrics,
)

ESTIMATORS = [
    gpuforest.AutoEnsembleRegressor(3),
    gpuforest.AutoEnsembleClassifier(3),
    gpuforest.RandomForestRegressor(32),
    gpuforest.RandomForestRegressor(32, leaf_model="linear", bias_correction=True),
    gpuforest.RandomForestClassifier(32),
    gpuforest.GradientBoostingRegressor(n_estimators=30),
    gpuforest.GradientBoostingClassifier(n_estimators=30),
    gpuforest.BaggingRegressor(gpuforest.GradientBoostingRegressor(n_estimators=15), 4),
    gpuforest.BaggingRegressor(Ridge(), 4),
]


def get_expected_failures(_):
    reason = "Bootstraps and leaf sizes count rows, so a weight of 2 is not a repeated row."
    return {f"check_sample_weight_equivalence_on_{kind}_data": reason for kind in ("dense", "sparse")}


@parametrize_with_checks(ESTIMATORS, expected_failed_checks=get_expected_failures)
def test_scikit_learn_conventions(estimator, check):
    check(estimator)


def test_grid_search_over_a_pipeline_forwards_return_std(data):
    X, y, X_test = data
    pipeline = make_pipeline(StandardScaler(), RandomForestRegressor(32, random_state=0))
    search = GridSearchCV(pipeline, {"randomforestregressor__max_depth": [1, None]}, cv=2).fit(X, y)
    assert search.best_params_ == {"randomforestregressor__max_depth": None}
    assert 0.2 < search.best_estimator_.predict(X_test, return_std=True)[1].mean() < 0.5


def test_cross_validate_passes_groups_to_the_forest():
    rng, sites = np.random.default_rng(0), np.repeat(np.arange(100), 5)
    X = rng.random((100, 2))[sites] + 1e-6 * rng.random((500, 2))
    y = rng.normal(size=100)[sites] + 0.01 * rng.normal(size=500)

    def coverage(**params):
        forest = RandomForestRegressor(64, random_state=0)
        result = cross_validate(forest, X, y, groups=sites, cv=GroupKFold(3), scoring=metrics.scorers(), params=params)
        return result["test_coverage"].mean()

    assert coverage(groups=sites) > 0.8 > 0.5 > coverage()


def test_permutation_importance_orders_the_features(forest, data):
    result = permutation_importance(forest, *data[:2], n_repeats=2, random_state=0).importances_mean
    assert result[0] > result[1] > result[2]

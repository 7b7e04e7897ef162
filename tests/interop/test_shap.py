import numpy as np
import pytest
import shap
from numpy.testing import assert_allclose

from gpuforest import (
    GradientBoostingClassifier,
    RandomForestClassifier,
    RandomForestRegressor,
)
from tests.support.additive_models import make_labels


@pytest.mark.parametrize(
    ("model", "classes", "columns"),
    [
        (RandomForestClassifier(8), 2, slice(None)),
        (RandomForestClassifier(8), 3, slice(None)),
        (GradientBoostingClassifier(n_estimators=8), 2, 1),
    ],
)
def test_shap_explains_probabilities_against_a_background(data, model, classes, columns):
    X, y, X_test = data[0], make_labels(data[1], classes), data[2][:20]
    exported = model.set_params(random_state=0).fit(X, y).to_shap()
    explained = shap.TreeExplainer(exported, X[:20], model_output="probability")(X_test)
    assert_allclose(
        explained.values.sum(axis=1) + explained.base_values, model.predict_proba(X_test)[:, columns], atol=1e-5
    )


def test_shap_values_sum_to_the_prediction_with_more_nodes_than_16_bits_count():
    rng = np.random.default_rng(0)
    X, y = rng.random((60_000, 3)), rng.normal(size=60_000)
    model, X_test = RandomForestRegressor(1, random_state=0).fit(X, y), rng.random((30, 3))
    assert len(model.tree(0).left) > 2**16
    explained = shap.TreeExplainer(model.to_shap(), X[:20])(X_test)
    assert_allclose(explained.values.sum(axis=1) + explained.base_values, model.predict(X_test), atol=1e-4)


def test_dividing_trees_changes_no_shap_value(data, monkeypatch):
    model, X_test = RandomForestRegressor(2, random_state=0).fit(*data[:2]), data[2][:20]
    whole = model.to_shap()
    monkeypatch.setattr("gpuforest.interop.shap._MAX_NODES", 101)
    divided = model.to_shap()
    assert max(len(tree["values"]) for tree in divided["trees"]) <= 101 < len(whole["trees"][0]["values"])
    for background in (None, data[0][:20]):
        actual, expected = (shap.TreeExplainer(trees, background).shap_values(X_test) for trees in (divided, whole))
        assert_allclose(actual, expected, atol=1e-5)


def test_columns_that_float32_cannot_separate_get_a_warning(data):
    X, y, _ = data
    with pytest.warns(UserWarning, match=r"float32.* columns 1\. "):
        RandomForestRegressor(2).fit(X + np.array([0, 1.7e9, 0]), y).to_shap()


def test_shap_expected_value_is_the_training_mean(data):
    X, y, _ = data
    model = RandomForestRegressor(2, bootstrap=False, max_depth=4).fit(X, y**2)
    assert_allclose(shap.TreeExplainer(model.to_shap()).expected_value, np.mean(y**2), rtol=1e-6)


def test_categories_raise(data):
    with pytest.raises(ValueError, match=r"cannot express the category column 2\. Use predict_contributions"):
        RandomForestRegressor(2, categorical_features=[2]).fit(*data[:2]).to_shap()

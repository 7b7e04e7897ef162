import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.utils.class_weight import compute_sample_weight

import gpuforest
from gpuforest import GradientBoostingClassifier

X = np.random.default_rng(0).random((300, 3))
y = np.array(["z", "a", "m"])[np.digitize(X[:, 0] + 0.2 * np.random.default_rng(1).normal(size=300), [0.7, 0.95])]


def make_classifier(**parameters):
    return GradientBoostingClassifier(n_estimators=3, max_leaf_nodes=4, random_state=0, **parameters)


@pytest.mark.parametrize("class_weight", ["balanced", {"m": 8, "z": 0.5}])
def test_class_weight_equals_sample_weights_in_training_and_validation(class_weight, device, tmp_path):
    weights, rows = compute_sample_weight(class_weight, y), slice(None, None, 4)
    expected = make_classifier().fit(X, y, weights, X_val=X[rows], y_val=y[rows], sample_weight_val=weights[rows])
    model = make_classifier(class_weight=class_weight, device=device).fit(X, y, X_val=X[rows], y_val=y[rows])
    model.save(tmp_path / "model")
    model = gpuforest.load(tmp_path / "model")
    assert model.class_weight == class_weight
    assert_allclose(model.predict_proba(X), expected.predict_proba(X))
    assert_allclose(model.validation_loss_, expected.validation_loss_)


def test_balanced_classes_have_equal_priors_under_sample_weights():
    model = make_classifier(class_weight="balanced").fit(0 * X, y, 1 + X[:, 0])
    assert_allclose(model.predict_proba(X[:1]), 1 / 3, rtol=1e-4)


def test_class_of_weight_zero_is_listed_and_never_predicted():
    model = make_classifier(class_weight={"z": 0}, early_stopping=True, warm_start=True).fit(X, y)
    model.set_params(n_estimators=5).fit(X, y)
    assert model.classes_.tolist() == ["a", "m", "z"]
    assert model.predict_proba(X)[:, 2].max() < 1e-9


@pytest.mark.parametrize(
    ("class_weight", "message"),
    [("equal", "class_weight must be None, or"), ({"a": -1}, "non-negative"), ({"a": 0}, "every sample of y_val")],
)
def test_invalid_class_weight_is_reported(class_weight, message):
    with pytest.raises(ValueError, match=message):
        make_classifier(class_weight=class_weight).fit(X, y, X_val=X[:1], y_val=["a"])

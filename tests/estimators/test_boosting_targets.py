"""Boosting with several targets."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import gpuforest
from gpuforest import GradientBoostingRegressor
from gpuforest.errors import ModelFileError

rng = np.random.default_rng(0)
X = rng.random((300, 3))
Y = np.c_[np.exp(2 * X[:, 0]), 1024 * np.exp(2 * X[:, 1]), 5 + rng.random(300)].astype(np.float32).astype(float)


def make_boosting(loss="auto", **parameters):
    defaults = {"n_estimators": 4, "max_leaf_nodes": 4, "learning_rate": 0.5, "random_state": 0}
    return GradientBoostingRegressor(loss, **defaults | parameters)


def fit_separately(model, **arguments):
    return np.column_stack([model.fit(X, y, **arguments).predict(X) for y in Y.T])


@pytest.mark.parametrize("loss", ["squared_error", "huber", "relative_error", "poisson", "tweedie"])
@pytest.mark.parametrize("arguments", [{}, {"sample_weight": X[:, 2], "offset": X[:, 1]}], ids=["plain", "weighted"])
def test_targets_equal_separate_models_on_each_device_and_from_a_file(loss, arguments, device, tmp_path):
    expected = fit_separately(make_boosting(loss, subsample=0.8, device="cpu"), **arguments)
    make_boosting(loss, subsample=0.8, device=device).fit(X, Y, **arguments).save(tmp_path / "model")
    model = gpuforest.load(tmp_path / "model").set_params(device=device)
    assert_allclose(model.predict(X), expected)
    assert_allclose(list(model.staged_predict(X))[-1], expected)


def test_each_target_keeps_its_own_best_round():
    model = make_boosting(n_estimators=None, n_iter_no_change=5)
    expected = fit_separately(model)
    n_noise_rounds = model.n_estimators_
    assert_allclose(model.fit(X, Y).predict(X), expected)
    assert model.n_estimators_ > n_noise_rounds + 5


def test_loss_curves_describe_the_kept_rounds_after_a_warm_start():
    model = make_boosting(n_estimators=8, warm_start=True)
    for n_estimators in (8, 16):
        model.set_params(n_estimators=n_estimators).fit(X[:200], Y[:200], X_val=X[200:], y_val=Y[200:])
    errors = (model.predict(X) - Y) ** 2
    assert model.n_estimators_ > 8
    assert_allclose(
        [model.train_loss_[-1], model.validation_loss_[-1]], [errors[:200].mean(), errors[200:].mean()], 1e-9
    )


def test_quantile_is_calibrated_for_each_target():
    model = make_boosting(quantile=0.8, early_stopping=True)
    assert_allclose(model.fit(X, Y).predict(X), fit_separately(model))


def test_importances_do_not_depend_on_the_units():
    assert_allclose(make_boosting().fit(X, Y).feature_importances_, [0.5, 0.5, 0], atol=0.05)


def test_trees_and_partial_dependence_include_each_offset():
    model = make_boosting(n_estimators=1).fit(X, Y)
    assert_allclose(model.partial_dependence([0, 1, 2], X[:5]), model.predict(X[:5]))
    for target, predicted in enumerate(model.predict(X).T):
        assert np.isclose(model.tree(target).value, predicted.max()).any()


def test_mismatched_targets_are_reported(tmp_path):
    with pytest.raises(ValueError, match="one target if quantile is a list"):
        make_boosting(quantile=[0.1, 0.9]).fit(X, Y)
    with pytest.raises(ValueError, match="y_val must have the model's 3 target"):
        make_boosting().fit(X, Y, X_val=X, y_val=Y[:, 0])
    model = make_boosting(warm_start=True).fit(X, Y)
    with pytest.raises(ValueError, match="y must have the model's 3 target"):
        model.fit(X, Y[:, :2])
    object.__setattr__(model.model_.response, "target_offsets", np.zeros(2))
    model.save(tmp_path / "model")
    with pytest.raises(ModelFileError, match="offsets of the targets"):
        gpuforest.load(tmp_path / "model")

"""The auto ensembles, and the projections that they share with the forests."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.datasets import make_friedman1

import gpuforest
from gpuforest import AutoEnsembleClassifier, AutoEnsembleRegressor, RandomForestClassifier, RandomForestRegressor
from gpuforest.trees.layout import NodeFields


def make_oblique(n_rows, n_features=6, seed=0):
    """The target is a step function of one direction, which no feature is aligned with."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, n_features))
    return X, np.sign(np.sin(X[:, :4] @ [1, -1, 1, 0.5])) + 0.1 * rng.normal(size=n_rows)


def compute_rmse(model, X, y):
    return np.sqrt(np.mean((model.predict(X) - y) ** 2))


def compute_coverage(model, X, y):
    low, high = model.predict_interval(X, 0.9).T
    return np.mean((low <= y) & (y <= high))


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(400, 3)), columns=[*"abc"]).assign(site=rng.choice([*"xyz"], 400))
    y = X.a + np.sin(2 * X.b) + (X.site == "y") + 0.2 * rng.normal(size=400)
    return X.assign(c=X.c.mask(rng.random(400) < 0.2)), y.to_numpy()


@pytest.fixture(scope="module")
def regressor(table):
    return AutoEnsembleRegressor(32, device="cpu", random_state=0).fit(table[0][:200], table[1][:200])


def test_projections_find_an_oblique_direction():
    (X, y), test = make_oblique(1500), make_oblique(1000, seed=1)
    plain, projected = (
        RandomForestRegressor(32, n_projections=k, device="cpu", random_state=0).fit(X, y) for k in (0, 2)
    )
    assert compute_rmse(projected, *test) < 0.75 * compute_rmse(plain, *test)
    assert projected.feature_importances_[:4].sum() > 0.9
    assert "projection 0" in str(projected.tree(0))
    assert_allclose(projected.training_weights(test[0][:20]) @ y, projected.predict(test[0][:20]))
    with pytest.raises(ValueError, match="n_projections=0"):
        projected.partial_dependence(0, [0.0])


@pytest.mark.parametrize("forest", [RandomForestRegressor, RandomForestClassifier])
def test_projected_forest_is_the_same_on_each_device_and_after_loading(device, forest, tmp_path):
    X, y = make_oblique(120, 4)
    y, queries = np.digitize(y, [-1, 1]), np.where(np.eye(30, 4), np.nan, X[:30])
    expected, model = (forest(8, n_projections=2, device=each, random_state=0).fit(X, y) for each in ("cpu", device))
    model.save(tmp_path / "model")
    assert model.model_.ensemble.projection.directions.shape == (4, 2)
    for actual in (model, gpuforest.load(tmp_path / "model")):
        assert_allclose(actual.predict_members(queries), expected.predict_members(queries), atol=1e-6)


@pytest.mark.parametrize("shape", [(300, 10), (100, 300)])
@pytest.mark.parametrize("estimator", [AutoEnsembleRegressor(32), RandomForestRegressor(64, n_projections=8)])
def test_intervals_cover_on_pure_noise(estimator, shape):
    rng = np.random.default_rng(0)
    estimator.set_params(device="cpu", random_state=0)
    coverages = [
        compute_coverage(
            estimator.fit(rng.normal(size=shape), rng.normal(size=shape[0])),
            rng.normal(size=(1000, shape[1])),
            rng.normal(size=1000),
        )
        for _ in range(4)
    ]
    assert 0.86 < np.mean(coverages) < 0.95


def test_weights_follow_the_data(regressor):
    X = np.random.default_rng(0).normal(size=(300, 4))
    linear, steps = (
        AutoEnsembleRegressor(32, device="cpu", random_state=0).fit(X, y)
        for y in (X.sum(axis=1), 1.0 * (X > 0).all(axis=1))
    )
    assert linear.weights_["linear"] > 0.9
    assert steps.weights_["linear"] < 0.3
    assert sum(regressor.weights_.values()) == pytest.approx(1)


def test_regressor_beats_the_forest_and_is_calibrated(table, regressor):
    X, y = table
    forest = RandomForestRegressor(device="cpu", random_state=0).fit(X[:200], y[:200])
    assert compute_rmse(regressor, X[200:], y[200:]) < 0.85 * compute_rmse(forest, X[200:], y[200:])
    assert compute_coverage(regressor, X[200:], y[200:]) > 0.85
    assert compute_coverage(regressor, X[200:].assign(a=np.nan), y[200:]) > 0.8
    assert_allclose(regressor.predict_members(X).mean(axis=1), regressor.predict(X))
    assert regressor.feature_importances_[2] < 0.1


def test_predictions_are_bounded_outside_the_training_range(table, regressor):
    far, edge = (table[0].assign(a=value) for value in (1e12, table[0].a[:200].max()))
    assert_allclose(regressor.predict(far), regressor.predict(edge))


def test_saving_pickling_and_screening(table, regressor, tmp_path):
    X = table[0]
    regressor.save(tmp_path / "model")
    for copy in (gpuforest.load(tmp_path / "model"), pickle.loads(pickle.dumps(regressor))):
        assert_array_equal(copy.predict_interval(X), regressor.predict_interval(X))
        assert copy.weights_ == regressor.weights_
    assert table[1][gpuforest.screen(regressor, X, 5).rows].min() > np.quantile(table[1], 0.8)


@pytest.mark.parametrize("n_classes", [2, 4])
def test_classifier_beats_the_forest_and_survives_saving(table, n_classes, tmp_path):
    X, y = table[0], pd.qcut(table[1], n_classes, labels=False)
    auto, forest = (
        cls(32, device="cpu", random_state=0).fit(X[:200], y[:200])
        for cls in (AutoEnsembleClassifier, RandomForestClassifier)
    )
    auto_loss, forest_loss = (
        -np.log(model.predict_proba(X)[np.arange(400), y][200:]).mean() for model in (auto, forest)
    )
    assert auto_loss < forest_loss
    assert auto.predict_set(X, 0.9)[np.arange(400), y][200:].mean() > 0.85
    auto.save(tmp_path / "model")
    assert_array_equal(gpuforest.load(tmp_path / "model").predict_proba(X), auto.predict_proba(X))


@pytest.mark.cuda
@pytest.mark.parametrize("n_classes", [0, 3])
def test_devices_agree(cupy, n_classes, monkeypatch):
    monkeypatch.setattr("gpuforest.training.stacking._MAX_ROUNDS", 3)
    X, y = make_oblique(60, 4)
    cls, y = (AutoEnsembleClassifier, np.digitize(y, [-1, 1])) if n_classes else (AutoEnsembleRegressor, y)
    on_device, on_cpu = (cls(6, device=device, random_state=0).fit(X, y) for device in ("cuda", "cpu"))
    X[0, 0] = np.nan
    assert_allclose(on_device.predict_members(cupy.asarray(X)).get(), on_cpu.predict_members(X), atol=1e-6)


def test_sparse_input_weights_groups_and_several_targets():
    rng = np.random.default_rng(0)
    X = sparse.random_array((200, 30), density=0.08, random_state=rng, format="csr")
    y, arguments = X @ rng.normal(size=(30, 2)), {"sample_weight": rng.random(200), "groups": np.arange(200) // 2}
    on_sparse, on_dense = (
        AutoEnsembleRegressor(8, device="cpu", random_state=0).fit(table, y, **arguments) for table in (X, X.toarray())
    )
    assert_allclose(on_sparse.predict(X), on_dense.predict(X.toarray()), atol=1e-9)
    assert on_sparse.score(X, y) > 0.9


def test_every_block_is_out_of_a_quarter_of_the_bags_also_after_saving(tmp_path):
    X, y = make_friedman1(150, 5, noise=1, random_state=0)
    model = AutoEnsembleRegressor(32, device="cpu", random_state=0).fit(X, y)
    counts = model.bootstrap_counts()
    assert counts.max() == 1
    assert set(counts.sum(axis=0)) == {24}
    model.save(tmp_path / "model")
    assert not gpuforest.load(tmp_path / "model").model_.bags.with_replacement


@pytest.mark.parametrize("is_oblique", [False, True])
def test_boosting_uses_the_projections_only_where_they_help(is_oblique, monkeypatch):
    X = np.random.default_rng(0).normal(size=(400, 4))
    y = np.sin(X.sum(axis=1)) if is_oblique else (X > 0) @ [1.0, 2, 3, 4]
    monkeypatch.setattr("gpuforest.training.stacking.StackTrainer._choose_weights", lambda *_: np.array([0, 0, 1.0]))
    model = AutoEnsembleRegressor(8, device="cpu", random_state=0).fit(X, y)
    (boosting,) = model.model_.ensemble.base_members.families
    assert (NodeFields.unpack(boosting.base_members.trees.nodes).feature.max() >= 4) == is_oblique

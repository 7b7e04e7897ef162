"""Predictions never violate `monotonic_cst`, even where the data does."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sklearn.datasets import make_friedman1

import gpuforest
from gpuforest import (
    BaggingRegressor,
    GradientBoostingClassifier,
    GradientBoostingRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
)

SIGNS = [1, -1, 0, 0]


def make_data(n_rows=400, seed=0):
    """The target oscillates in the constrained columns. Columns 0 and 2 have missing values."""
    rng = np.random.default_rng(seed)
    X = rng.random((n_rows, 4))
    y = 3 + X[:, 0] - X[:, 1] + np.sin(12 * X[:, 0]) * X[:, 2] + np.cos(9 * X[:, 1]) * X[:, 3] + rng.random(n_rows)
    X[:, [0, 2]] = np.where(rng.random((n_rows, 2)) < 0.08, np.nan, X[:, [0, 2]])
    return X, y


def compute_steps(predict):
    """Return (constrained columns, rows, grid, outputs): the changes of `predict` along a grid, times the sign."""
    rows, grid, steps = make_data(40, seed=1)[0], np.linspace(-0.1, 1.1, 50), []
    rows[::3, 3] = np.nan  # Training had no missing value in this column.
    for feature in np.flatnonzero(SIGNS):
        X = rows.repeat(len(grid), axis=0)
        X[:, feature] = np.tile(grid, len(rows))
        steps.append(SIGNS[feature] * np.diff(predict(X).reshape(len(rows), len(grid), -1), axis=1))
    return np.array(steps)


def assert_monotonic(predict):
    steps = compute_steps(predict)
    assert steps.min() > -1e-12
    assert (steps.max(axis=(1, 2, 3)) > 1e-3).all()


def test_an_unconstrained_model_violates_the_constraints():
    assert compute_steps(GradientBoostingRegressor(n_estimators=20).fit(*make_data()).predict).min() < -0.1


@pytest.mark.parametrize(
    "loss", ["squared_error", "absolute_error", "relative_error", "huber", "poisson", "gamma", "tweedie", "quantile"]
)
def test_boosting_is_monotonic_under_every_loss(loss, device):
    X, y = make_data()
    options = {"subsample": 0.7, "max_features": 0.5, "l2_regularization": 1.0, "learning_rate": 0.5}
    model = GradientBoostingRegressor(loss, n_estimators=6, monotonic_cst=SIGNS, device=device, **options)
    model.set_params(random_state=0).fit(X, y, sample_weight=1 + X[:, 3])
    assert_monotonic(model.set_params(device="cpu").predict)


def test_calibrated_quantiles_are_monotonic():
    model = GradientBoostingRegressor(quantile=[0.1, 0.5, 0.9], n_estimators=30, early_stopping=True, random_state=0)
    assert_monotonic(model.set_params(monotonic_cst=SIGNS).fit(*make_data()).predict)


def test_each_boosted_target_is_monotonic():
    X, y = make_data()
    assert_monotonic(GradientBoostingRegressor(n_estimators=20, monotonic_cst=SIGNS).fit(X, np.c_[y, -y]).predict)


@pytest.mark.parametrize("estimator_class", [GradientBoostingClassifier, RandomForestClassifier])
@pytest.mark.parametrize("first_label", ["high", "below"])
def test_the_probability_of_the_second_class_is_monotonic(estimator_class, first_label):
    X, y = make_data()
    labels = np.where(y > np.median(y), "high", "below")
    labels[0] = first_label
    model = estimator_class(n_estimators=32, monotonic_cst=SIGNS, random_state=0).fit(X, labels)
    assert_monotonic(lambda X: model.predict_proba(X)[:, 1])


def test_a_warm_start_keeps_constraints_and_adds_none(tmp_path):
    model = GradientBoostingRegressor(n_estimators=5, monotonic_cst={0: 1, 1: -1}, warm_start=True)
    model.fit(*make_data()).save(tmp_path / "model")
    model = gpuforest.load(tmp_path / "model").set_params(n_estimators=15).fit(*make_data(seed=2))
    assert_monotonic(model.predict)
    with pytest.raises(ValueError, match="got a new one for column 2"):
        model.set_params(n_estimators=20, monotonic_cst=[1, 0, 1, 0]).fit(*make_data())


@pytest.mark.parametrize("bias_correction", [False, True])
def test_bagged_boosting_is_monotonic(bias_correction):
    base = GradientBoostingRegressor("absolute_error", n_estimators=5, monotonic_cst=SIGNS)
    model = BaggingRegressor(base, 8, bias_correction=bias_correction, random_state=0).fit(*make_data())
    assert model.model_.ensemble.n_tree_stages == bias_correction
    assert_monotonic(model.predict)
    assert_monotonic(model.predict_members)


@pytest.mark.parametrize(
    "parameters",
    [
        {},
        {"splitter": "random"},
        {"max_leaf_nodes": 20, "max_samples": 0.5},
        {"bias_correction": True, "max_depth": 2, "n_estimators": 24},
    ],
    ids=str,
)
def test_every_tree_of_a_forest_is_monotonic(parameters, device):
    X, y = make_data()
    forest = RandomForestRegressor(4, max_features=3, monotonic_cst=SIGNS, device=device, random_state=0)
    forest.set_params(**parameters).fit(X, y, sample_weight=1 + X[:, 3]).set_params(device="cpu")
    assert forest.model_.ensemble.n_tree_stages == 1 + forest.bias_correction
    assert_monotonic(forest.predict)
    assert_monotonic(forest.predict_members)


def test_a_constrained_forest_keeps_the_effects_of_other_features():
    X, y = make_friedman1(6000, noise=1, random_state=0)  # It increases with columns 3 and 4.
    errors = []
    for constraints in (None, {3: 1, 4: 1}):
        forest = RandomForestRegressor(16, max_features=7, monotonic_cst=constraints, random_state=0)
        errors.append(np.std(forest.fit(X[:4000], y[:4000]).predict(X[4000:]) - y[4000:]))
    assert errors[1] < 1.3 * errors[0]


def test_a_forest_constrains_several_targets_only_with_separate_trees():
    X, y = make_data()
    forest, Y = RandomForestRegressor(8, monotonic_cst=SIGNS, random_state=0), np.c_[y, y**2]
    with pytest.raises(ValueError, match="requires a single target"):
        forest.fit(X, Y)
    Y[0, 0] = np.nan
    assert_monotonic(forest.fit(X, Y).predict)


@pytest.mark.parametrize("estimator_class", [GradientBoostingRegressor, RandomForestRegressor])
def test_a_dictionary_by_name_equals_a_list(estimator_class):
    X, y = make_data()
    table = pd.DataFrame(X, columns=list("abcd"))
    predictions = [
        estimator_class(n_estimators=4, monotonic_cst=constraints, random_state=0).fit(table, y).predict(table)
        for constraints in (np.array(SIGNS), {"b": -1, "a": 1}, pd.Series(SIGNS), pd.Series(SIGNS, table.columns))
    ]
    assert_array_equal(predictions[1:], [predictions[0]] * 3)


@pytest.mark.parametrize("estimator_class", [GradientBoostingClassifier, RandomForestClassifier])
@pytest.mark.parametrize(
    ("monotonic_cst", "message"),
    [
        ([1], "one value for each of the 2 columns"),
        ([2, 0], "-1, 0 or 1"),
        ("increasing", "-1, 0 or 1"),
        ({"age": 1}, "column names of X, or indices below 2; got 'age'"),
        (pd.Series({"color": 0, "size": 1}), "its index differs from the columns of X"),
        ({"color": 1}, "must be 0 for column 'color'"),
        ([1, 0], "at most 2 classes; got 3"),
    ],
)
def test_invalid_constraints_raise(estimator_class, monotonic_cst, message):
    table = pd.DataFrame({"size": np.arange(30.0), "color": ["red", "blue"] * 15})
    with pytest.raises(ValueError, match=message):
        estimator_class(n_estimators=2, monotonic_cst=monotonic_cst).fit(table, np.arange(30) % 3)

"""The forests' parameters and attributes that scikit-learn's forests also have."""

import pickle
from dataclasses import astuple

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import ensemble
from sklearn.metrics import f1_score, mean_absolute_error

import gpuforest
from gpuforest import RandomForestClassifier, RandomForestRegressor, metrics

ONE_FULL_TREE = {"n_estimators": 1, "bootstrap": False, "max_features": None, "random_state": 0}
LIMITS = [
    {"min_samples_split": 40},
    {"min_samples_split": 0.2},
    {"min_samples_leaf": 0.05},
    {"min_weight_fraction_leaf": 0.061},
    {"max_leaf_nodes": 7},
    {"max_leaf_nodes": 7, "max_depth": 3, "min_impurity_decrease": 0.02},
    {"min_impurity_decrease": 0.012},
    {"ccp_alpha": 0.012},
]


def make_data(n_rows=300, seed=0):
    """With 30 values in a column, histograms evaluate every threshold, as scikit-learn does."""
    rng = np.random.default_rng(seed)
    X = rng.integers(0, 30, (n_rows, 4)) / 30
    return X, 2 * X[:, 0] + np.sin(6 * X[:, 1]) * X[:, 2] + 0.2 * rng.normal(size=n_rows)


def make_labels(y, n_classes):
    return np.array(list("cab"))[np.argsort(np.argsort(y)) * n_classes // len(y)]


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (RandomForestRegressor, ensemble.RandomForestRegressor),
        (RandomForestClassifier, ensemble.RandomForestClassifier),
    ],
)
def test_every_default_of_scikit_learn_is_accepted(ours, theirs):
    X, y = make_data()
    parameters = theirs(4).get_params()
    assert ours(**parameters).fit(X, y > 1).get_params().items() >= parameters.items()


@pytest.mark.parametrize("limits", LIMITS, ids=str)
def test_a_regression_tree_equals_that_of_scikit_learn(limits):
    X, y = make_data()
    ours = RandomForestRegressor(**ONE_FULL_TREE, **limits).fit(X, y)
    theirs = ensemble.RandomForestRegressor(**ONE_FULL_TREE, **limits).fit(X, y)
    assert_allclose(ours.predict(X), theirs.predict(X))
    assert_allclose(ours.feature_importances_, theirs.feature_importances_, atol=1e-3)


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("limits", LIMITS[3:], ids=str)
def test_a_classification_tree_equals_that_of_scikit_learn(limits, n_classes):
    X, y = make_data()
    labels = make_labels(y, n_classes)
    ours = RandomForestClassifier(**ONE_FULL_TREE, **limits).fit(X, labels)
    theirs = ensemble.RandomForestClassifier(**ONE_FULL_TREE, **limits).fit(X, labels)
    assert_allclose(ours.training_weights(X) @ (labels[:, None] == ours.classes_), theirs.predict_proba(X), atol=1e-12)
    assert_allclose(ours.predict_proba(X), theirs.predict_proba(X), atol=0.02)


def test_pruning_keeps_the_weights_and_the_model_file_valid(device, tmp_path, monkeypatch):
    monkeypatch.setattr("gpuforest.training.forest._UNPRUNED_ROWS", 0)
    monkeypatch.setattr("gpuforest.training.forest._MIN_UNPRUNED_TREES", 3)
    monkeypatch.setattr("gpuforest.training.forest._ROWS_PER_PRUNING_TASK", 200)
    X, y = make_data(100)
    Y = np.c_[y, 50 * X[:, 3]]
    forest = RandomForestRegressor(5, max_features=2, max_leaf_nodes=9, device=device, random_state=0)
    forest.fit(X, Y, sample_weight=1 + 5 * X[:, 0]).save(tmp_path / "model")
    forest = gpuforest.load(tmp_path / "model").set_params(device="cpu")
    assert [(forest.tree(index).left < 0).sum() for index in range(5)] == [9] * 5
    assert_allclose(forest.training_weights(X) @ Y, forest.predict(X))


def test_pruning_without_effect_changes_no_array():
    X, y = make_data()
    forests = [RandomForestRegressor(4, max_leaf_nodes=limit, random_state=0).fit(X, y) for limit in (None, 1000)]
    arrays = [astuple(forest.model_.ensemble.trees) + astuple(forest.model_.leaf_rows) for forest in forests]
    for full, pruned in zip(*arrays, strict=True):
        assert_array_equal(pruned, full, strict=True)


def test_a_large_ccp_alpha_leaves_only_the_roots():
    X, y = make_data()
    assert not RandomForestRegressor(3, ccp_alpha=100.0).fit(X, y).apply(X).any()


def test_min_weight_fraction_leaf_counts_sample_weights():
    X, y = make_data(2000)
    weights = np.where(X[:, 0] < 0.5, 1.0, 9.0)
    leaves = RandomForestRegressor(**ONE_FULL_TREE, min_weight_fraction_leaf=0.05).fit(X, y, weights).apply(X)[:, 0]
    fractions = np.bincount(np.unique(leaves, return_inverse=True)[1], weights) / weights.sum()
    assert 0.045 < fractions.min() < 0.06


@pytest.mark.parametrize(("max_samples", "expected"), [(0.1, 190), (1000, 787), (1.0, 1264)])
def test_max_samples_gives_as_many_distinct_rows_as_draws_would(max_samples, expected):
    X, y = make_data(2000)
    forest = RandomForestRegressor(64, max_samples=max_samples, max_depth=1, random_state=0).fit(X, y)
    assert len(forest.model_.leaf_rows.rows) / 64 == pytest.approx(expected, rel=0.05)


def test_one_sample_for_each_tree_leaves_no_tree_empty(device):
    X, y = make_data(40)
    forest = RandomForestRegressor(8, max_samples=1, device=device, random_state=0).fit(X, y, 0.1 + X[:, 0])
    assert np.diff(forest.model_.leaf_rows.offsets).min() >= 1


@pytest.mark.parametrize(
    "parameters", [{"max_samples": 0.1}, {"max_leaf_nodes": 6}, {"monotonic_cst": [1, 1, 0, 0]}], ids=str
)
def test_intervals_still_cover(parameters):
    forest = RandomForestRegressor(256, max_features=2, random_state=0, **parameters).fit(*make_data(1500))
    X, y = make_data(3000, seed=1)
    assert 0.87 < metrics.coverage(y, forest.predict_interval(X, 0.9)) < 0.94


def test_std_mean_under_max_samples_matches_the_spread_over_training_sets():
    X_test, forest = make_data(200, seed=99)[0], RandomForestRegressor(128, max_features=2, max_samples=0.2)
    predictions = [
        forest.set_params(random_state=seed).fit(*make_data(600, seed)).predict_uncertainty(X_test)
        for seed in range(12)
    ]
    actual = np.var([prediction.mean for prediction in predictions], axis=0, ddof=1).mean()
    assert 0.8 < np.sqrt(np.mean([prediction.std_mean**2 for prediction in predictions]) / actual) < 1.25


def test_oob_score_may_be_a_function(tmp_path):
    X, y = make_data()
    forest = RandomForestRegressor(32, oob_score=mean_absolute_error, random_state=0).fit(X, y + 1000)
    assert forest.oob_score_ == pytest.approx(np.abs(forest.oob_prediction_ - 1000 - y).mean())
    forest.save(tmp_path / "model")
    assert gpuforest.load(tmp_path / "model").oob_score_ == forest.oob_score_

    labels = (y < 0.3).astype(int)
    classifier = RandomForestClassifier(32, oob_score=f1_score, random_state=0).fit(X, labels)
    assert classifier.oob_score_ == f1_score(labels, classifier.oob_decision_function_.argmax(axis=1))


@pytest.mark.parametrize(
    "parameters", [{}, {"bias_correction": True}, {"leaf_model": "linear"}, {"n_projections": 1}], ids=str
)
def test_a_warm_start_keeps_the_trees_and_calibrates_all(parameters):
    X, y = make_data(800)
    forest = RandomForestRegressor(16, max_features=2, warm_start=True, random_state=0, **parameters).fit(X, y)
    leaves, counts = forest.apply(X), forest.bootstrap_counts()
    forest = pickle.loads(pickle.dumps(forest)).set_params(n_estimators=48).fit(X, y)
    assert_array_equal(forest.apply(X)[:, :16], leaves)
    assert_array_equal(forest.bootstrap_counts()[:16], counts)
    assert len(np.unique(forest.bootstrap_counts(), axis=0)) == 48
    X_test, y_test = make_data(3000, seed=1)
    assert 0.86 < metrics.coverage(y_test, forest.predict_interval(X_test, 0.9)) < 0.94


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("voting", ["soft", "hard"])
def test_a_classifier_continues_from_a_warm_start(n_classes, voting, device):
    X, y = make_data(80)
    labels = make_labels(y, n_classes)
    forest = RandomForestClassifier(3, max_depth=3, voting=voting, warm_start=True, device=device, random_state=0)
    before = forest.fit(X, labels).predict_members(X).argmax(axis=2)
    members = forest.set_params(n_estimators=5).fit(X, labels).predict_members(X)
    assert members.shape == (80, 5, n_classes)
    assert (members.argmax(axis=2)[:, :3] == before).mean() > 0.95  # The shrinkage is fitted again.


def test_a_warm_start_requires_the_same_data_and_more_trees():
    X, y = make_data()
    forest = RandomForestRegressor(8, warm_start=True, random_state=0).fit(X, y)
    model = forest.model_
    with pytest.warns(UserWarning, match="adds no tree"):
        forest.fit(X, y)
    with pytest.raises(ValueError, match="at least the 8 trees"):
        forest.set_params(n_estimators=7).fit(X, y)
    forest.set_params(n_estimators=9)
    changes = {"X": X[::-1], "y": -y, "sample_weight": 1 + X[:, 0], "groups": np.arange(300) // 3}
    for name, value in changes.items():
        with pytest.raises(ValueError, match=f"{name} must be the same as in the first fit"):
            forest.fit(**{"X": X, "y": y, name: value})
    with pytest.raises(ValueError, match="got a new one for column 1"):
        forest.set_params(monotonic_cst={1: 1}).fit(X, y)
    assert forest.model_ is model


def test_apply_indexes_the_nodes_of_each_tree(device):
    X, y = make_data(60)
    forest = RandomForestRegressor(3, max_features=2, random_state=0).fit(X, y).set_params(device=device)
    values = [forest.tree(index).value[nodes, 0] for index, nodes in enumerate(forest.apply(X).T)]
    assert_allclose(np.transpose(values), forest.predict_members(X))


def test_a_classifier_has_the_attributes_of_scikit_learn():
    X, y = make_data()
    forest = RandomForestClassifier(8, voting="hard", class_weight="balanced_subsample").fit(X, make_labels(y, 3))
    assert (forest.n_classes_, forest.n_outputs_) == (3, 1)
    assert_allclose(np.exp(forest.predict_log_proba(X)), forest.predict_proba(X))
    assert RandomForestRegressor(2).fit(X, np.c_[y, y]).n_outputs_ == 2


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"criterion": "poisson"}, "criterion must be 'squared_error' or 'friedman_mse'"),
        ({"min_samples_split": 1}, "min_samples_split must be"),
        ({"min_weight_fraction_leaf": 0.6}, "min_weight_fraction_leaf must be"),
        ({"max_samples": 301}, "at most the 300 training samples"),
        ({"max_samples": 0.5, "bootstrap": False}, "max_samples=0.5 requires bootstrap=True"),
        ({"oob_score": True, "bootstrap": False}, "oob_score=True requires bootstrap=True"),
        ({"monotonic_cst": {0: 1}, "n_projections": 1}, "requires n_projections=0"),
        ({"monotonic_cst": {0: 1}, "leaf_model": "linear"}, "requires leaf_model='mean'"),
    ],
)
def test_invalid_parameters_raise(parameters, message):
    with pytest.raises(ValueError, match=message):
        RandomForestRegressor(2, **parameters).fit(*make_data())

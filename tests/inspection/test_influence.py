"""The influence of training rows on a forest's predictions."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gpuforest
from gpuforest import RandomForestRegressor, jackknife
from gpuforest.models import training_weights
from tests.support.models import fit_estimator, make_estimator, make_regression_data


@pytest.mark.parametrize("min_samples_leaf", [1, 9])
def test_training_weights_reproduce_the_prediction(device, min_samples_leaf):
    X, y, X_test = make_regression_data()
    X[:, 2], X_test[:, 2] = np.round(X[:, 2] * 5), np.round(X_test[:, 2] * 6)
    X[::4, 1] = X_test[::3, 0] = X_test[::5, 1] = np.nan
    weights = np.random.default_rng(0).choice([0, 0.2, 1, 7], 300)
    model = fit_estimator(
        "forest", X, y, sample_weight=weights, min_samples_leaf=min_samples_leaf, categorical_features=[2]
    )
    result = model.set_params(device=device).training_weights(X_test[:20])
    assert_allclose(result.sum(axis=1), 1)
    assert_allclose(result @ y, model.predict(X_test[:20]))
    assert not result[:, weights == 0].nnz


def test_explanations_are_the_largest_effects(monkeypatch):
    X, y, X_test = make_regression_data()
    model = fit_estimator("forest", X, y, sample_weight=np.r_[0, 0, np.ones(298)])
    weights = model.training_weights(X_test).toarray()
    effects = weights * (y - model.predict(X_test)[:, None])
    monkeypatch.setattr(training_weights, "_MAX_TILE_ENTRIES", 100)
    result = model.explain(X_test, k=3)
    assert_allclose(np.abs(result.effects), -np.sort(-np.abs(effects))[:, :3], atol=1e-12)
    assert_allclose(result.weights, np.take_along_axis(weights, result.rows, 1))
    assert_allclose(model.importance_scores(X_test).toarray(), np.abs(effects), atol=1e-12)
    assert_allclose(model.influence_scores(X_test, np.full(100, -99)).toarray(), -effects, atol=1e-12)
    assert (model.explain(X_test, k=200).rows[:, -1] == -1).all()
    assert model.explain(X_test[:0]).rows.shape == (0, 10)


def test_mislabelled_row_is_found():
    X, y, _ = make_regression_data()
    y[17] += 20
    model = fit_estimator("forest", X, y)
    assert model.explain(X[17:18] + 1e-4).rows[0, 0] == 17
    assert model.influence_scores(X[17:18] + 1e-4, [y[17] - 20]).toarray().argmin() == 17


def test_classifier_explains_a_probability():
    X, y, X_test = make_regression_data()
    labels = np.take(["b", "c", "a"], np.digitize(y, [1.5, 3.5]))
    model = make_estimator("forest classifier").fit(X, labels)
    weights = model.training_weights(X_test).toarray()
    votes = weights @ (labels == "c")
    assert np.corrcoef(votes, model.predict_proba(X_test)[:, 2])[0, 1] == pytest.approx(1)  # The shrinkage is linear.
    expected = weights * ((labels == "c") - votes[:, None])
    assert_allclose(model.influence_scores(X_test, ["c"] * 100).toarray(), expected, atol=1e-12)
    assert_allclose(model.importance_scores(X_test, target="c").toarray(), np.abs(expected), atol=1e-12)


def test_several_targets_require_the_target_argument():
    X, y, X_test = make_regression_data()
    model = fit_estimator("forest", X, np.c_[y, -2 * y])
    assert_allclose(model.explain(X_test, target=1).effects, -2 * model.explain(X_test, target=0).effects)
    with pytest.raises(ValueError, match="target must be"):
        model.explain(X_test)


def test_pointwise_scores_match_the_jackknife_and_require_single_rows(device):
    X, y, X_test = make_regression_data(40)
    model = RandomForestRegressor(50, n_blocks=None, device="cpu", random_state=0).fit(X, y).set_params(device=device)
    counts, members = model.bootstrap_counts(), model.predict_members(X_test[:9])
    assert_array_equal(model.blocks_, np.arange(40))
    assert_allclose(model.importance_scores(X_test[:9], "pointwise"), jackknife.importance_scores(counts, members))
    assert_allclose(
        model.influence_scores(X_test[:9], y[:9], "pointwise"), jackknife.influence_scores(counts, members, y[:9])
    )
    with pytest.raises(ValueError, match="n_blocks=None"):
        fit_estimator("forest", X, y).importance_scores(X_test, "pointwise")


@pytest.mark.parametrize(
    "index",
    [
        pd.RangeIndex(4),
        pd.Index([7, 3, 9, 1]),
        pd.Index(["a", 5, "c", "d"]),
        pd.date_range("2020-01-01", periods=4, unit="ns"),
    ],
)
def test_explain_gives_the_labels_of_a_frame(index, tmp_path):
    table = pd.DataFrame({"x": [0, 1, 2, 3]}, index)
    forest = gpuforest.RandomForestRegressor(4, bootstrap=False).fit(table, [0, 1, 2, 3], sample_weight=[0, 1, 1, 1])
    forest.save(tmp_path / "model")
    explanation = gpuforest.load(tmp_path / "model").explain(table[1:3], k=2)
    assert explanation.labels.tolist() == [[index[1], None], [index[2], None]]
    assert len(explanation) == 3


def test_explain_gives_labels_if_rows_lack_some_targets():
    table, y = pd.DataFrame({"x": range(10)}, list("abcdefghij")), np.arange(20.0).reshape(10, 2)
    y[0, 0] = np.nan
    forest = gpuforest.RandomForestRegressor(4, bootstrap=False).fit(table, y)
    assert forest.explain(table[1:3], k=1, target=0).labels.tolist() == [["b"], ["c"]]

import copy
import itertools
import math

import numpy as np
import pandas as pd
import pytest
import shap
import xgboost
from hypothesis import given
from hypothesis import strategies as st
from matplotlib import pyplot
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, special
from sklearn.linear_model import Ridge

from gpuforest import (
    AutoEnsembleRegressor,
    BaggingRegressor,
    GradientBoostingRegressor,
    RandomForestRegressor,
    import_model,
)
from gpuforest.backends import choose_backend
from gpuforest.backends.cpu.split_paths import find_split_paths
from gpuforest.data.bin_edges import MISSING_BIN_16
from gpuforest.trees.level_sets import convert_to_level_sets
from tests.backends.cuda.support import grow_forest
from tests.support.additive_models import MODELS, fit_model, make_table, predict_scores
from tests.support.jobs import make_forest_job
from tests.support.source_models import fit_on_numbers, make_frame, make_numbers, make_source, to_classes


@pytest.mark.parametrize("name", MODELS)
def test_contributions_equal_those_of_shap(name):
    model, X = fit_model(name, has_categories=False), make_table(40, 1)[0]
    contributions, expected = model.predict_contributions(X), shap.TreeExplainer(model.to_shap())(X)
    assert_allclose(contributions[:, :-1].squeeze(), expected.values, atol=1e-9)
    assert_allclose(contributions[:, -1].squeeze(), expected.base_values.squeeze(), rtol=1e-12, atol=1e-12)


@pytest.mark.parametrize("name", MODELS)
def test_contributions_sum_to_the_prediction(name, device):
    model, X = fit_model(name), make_table(35, 1)[0]
    X[1, 1] = X[2, 3] = np.nan  # Training had no missing values in these columns.
    X[3, 2] = X[4, 3] = 5  # An unseen level.
    contributions = copy.copy(model).set_params(device=device).predict_contributions(X)
    assert_allclose(contributions.sum(axis=1), predict_scores(model, X), rtol=1e-12, atol=1e-12, strict=True)
    assert not contributions[[1, 2, 4], [1, 3, 3]].any()


def enumerate_shapley_values(backend, trees, X_binned, marginalized):
    """By the definition. Marginalizing over the features outside a coalition gives its value."""
    n_features = len(X_binned)
    values = np.zeros((X_binned.shape[1], n_features, trees.n_outputs))
    for is_known in map(np.array, itertools.product([False, True], repeat=n_features)):
        masked, size = np.where(is_known[:, None], X_binned, MISSING_BIN_16), is_known.sum()
        payoff = backend.marginalize_missing(trees, masked, marginalized | ~is_known)[0].sum(axis=0)
        for feature in range(n_features):
            sign = 1 if is_known[feature] else -1
            values[:, feature] += sign * payoff / (n_features * math.comb(n_features - 1, size - is_known[feature]))
    return values


@given(
    n_features=st.integers(1, 7),
    n_levels=st.sampled_from([0, 11]),
    has_level_sets=st.booleans(),
    n_outputs=st.sampled_from([1, 3]),
    weighted=st.booleans(),
    seed=st.integers(0, 1000),
)
def test_contributions_are_the_shapley_values(n_features, has_level_sets, seed, **options):
    cpu, job = choose_backend("cpu", n_jobs=1), make_forest_job(120, n_features, missing=0.1, seed=seed, **options)
    trees, X_binned = grow_forest(cpu, job).trees, job.X_binned[:, :37].copy()
    trees = convert_to_level_sets(trees) if has_level_sets else trees
    marginalized = np.random.default_rng(seed).random(n_features) < 0.5
    actual = cpu.predict_contributions(trees, find_split_paths(trees), X_binned, marginalized, 1)
    assert_allclose(actual, enumerate_shapley_values(cpu, trees, X_binned, marginalized), atol=1e-12)


def test_a_path_on_many_features_is_exact(device):
    n_features = 120
    X = np.eye(n_features + 1, n_features)
    model = RandomForestRegressor(1, bootstrap=False, max_features=1.0, device="cpu").fit(X, 1 - X.sum(axis=1))
    tree, rows = model.tree(0), np.vstack([X[[0, -1]], np.arange(n_features) % 9 == 0])
    # The tree is one path, to its only nonzero leaf.
    fractions = np.empty(n_features)
    fractions[tree.feature[tree.left >= 0]] = tree.left_share[tree.left >= 0]
    weights, expected = 1 / (n_features * special.comb(n_features - 1, np.arange(n_features))), np.empty(rows.shape)
    for row, feature in np.ndindex(rows.shape):
        follows_path, totals_by_size = 1 - rows[row], np.ones(1)
        for other in np.delete(np.arange(n_features), feature):
            totals_by_size = np.convolve(totals_by_size, [fractions[other], follows_path[other]])
        expected[row, feature] = (follows_path[feature] - fractions[feature]) * totals_by_size @ weights
    assert_allclose(model.set_params(device=device).predict_contributions(rows)[:, :-1], expected, atol=1e-13)


@pytest.mark.parametrize("n_classes", [0, 2, 3])
@pytest.mark.parametrize("family", ["xgboost", "lightgbm", "forest"])
def test_contributions_of_an_imported_model_equal_those_of_shap(family, n_classes):
    source, X = fit_on_numbers(family, n_classes), make_numbers(40, seed=1)[0]
    contributions, expected = import_model(source).predict_contributions(X), shap.TreeExplainer(source)(X)
    assert_allclose(contributions[:, :-1], expected.values, atol=1e-6)
    assert_allclose(contributions[:, -1], expected.base_values, atol=1e-6)


def test_contributions_of_imported_categories_equal_those_of_xgboost(device):
    frame, y = make_frame()
    source = make_source("xgboost", 3, enable_categorical=True).fit(frame, to_classes(y, 3))
    expected = source.get_booster().predict(xgboost.DMatrix(frame[:40], enable_categorical=True), pred_contribs=True)
    contributions = import_model(source).set_params(device=device).predict_contributions(frame[:40])
    assert_allclose(contributions, expected.transpose(0, 2, 1), atol=1e-6)


@pytest.mark.filterwarnings("ignore:With background data")
def test_the_copies_of_an_imported_column_are_one_feature(monkeypatch):
    source, X = fit_on_numbers("forest", 0), make_numbers(40, seed=1)[0]
    expected = import_model(source).predict_contributions(X)
    monkeypatch.setattr("gpuforest.interop.importing.thresholds._MAX_EDGES", 150)
    model = import_model(source)
    assert len(model.model_.encoder.copied_features)
    assert_allclose(model.predict_contributions(X), expected, atol=1e-12)
    assert_allclose(shap.TreeExplainer(model.to_shap()).shap_values(X), expected[:, :-1], atol=1e-9)


def test_contributions_do_not_depend_on_the_batch_or_the_input_format():
    model, X = copy.copy(fit_model("forest", has_categories=False)), make_table(3000, 1)[0]
    expected = model.set_params(n_jobs=1).predict_contributions(X)
    assert_array_equal(model.set_params(n_jobs=2).predict_contributions(X), expected)
    assert_array_equal(model.predict_contributions(sparse.csr_array(X[:50])), expected[:50])
    assert_allclose(model.predict_contributions(X[77:80]), expected[77:80], atol=1e-12)


def test_no_rows_give_an_empty_result(device):
    model = copy.copy(fit_model("three classes")).set_params(device=device)
    assert model.predict_contributions(np.empty((0, 4))).shape == (0, 5, 3)


def test_summary_plot_takes_the_contributions(frame_forest, measurements):
    X = measurements[["dose", "country"]]
    contributions = frame_forest.predict_contributions(X[["country", "dose"]])
    assert pd.Series(contributions[:, 0]).corr(X.dose) > 0.95
    shap.summary_plot(contributions[:, :-1], X, show=False, rng=np.random.default_rng(0))
    assert {label.get_text() for label in pyplot.gca().get_yticklabels()} == {"dose", "country"}
    pyplot.close("all")


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        (RandomForestRegressor(2, leaf_model="linear"), "linear leaves"),
        (RandomForestRegressor(2, n_projections=1), "projections"),
        (GradientBoostingRegressor(n_estimators=2, quantile=[0.1, 0.9]), "several quantiles"),
        (BaggingRegressor(GradientBoostingRegressor(n_estimators=2, loss="poisson"), 2), "after their exp link"),
        (BaggingRegressor(Ridge(), 2), "a base estimator other than"),
        (AutoEnsembleRegressor(2), "an auto ensemble"),
    ],
)
def test_a_model_that_is_not_a_sum_of_trees_raises(data, model, cause):
    X = data[0][:40]
    model.set_params(device="cpu", random_state=0).fit(X, abs(data[1][:40]))
    for method, arguments in {"predict_contributions": [X], "to_shap": [], "to_treelite": [], "to_onnx": []}.items():
        with pytest.raises(ValueError, match=f"{method} requires a sum of trees.*{cause}"):
            getattr(model, method)(*arguments)


def test_a_list_of_one_quantile_raises(data):
    model = GradientBoostingRegressor(n_estimators=2, quantile=[0.9]).fit(*data[:2])
    with pytest.raises(ValueError, match=r"quantile to be a number; got \[0.9\]"):
        model.predict_contributions(data[2])

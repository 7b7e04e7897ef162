"""Regression forests on rows that lack some of their targets."""

import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import shap
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.metrics import r2_score

import gpuforest
from gpuforest import CellError, ModelFileError, NotCalibratedError, plot
from gpuforest.serialization.model_validation import check_regression_model
from tests.support.models import assert_same_predictions, make_estimator


def make_data(n_rows, seed=0):
    """The targets depend on different columns. Their noise has correlation 0.8."""
    rng = np.random.default_rng(seed)
    X, noise = rng.random((n_rows, 3)), rng.multivariate_normal([0, 0], [[1, 0.8], [0.8, 1]], n_rows)
    return X, np.column_stack([5 * X[:, 0] + 0.5 * noise[:, 0], 1000 + 100 * (5 * X[:, 1] + 0.5 * noise[:, 1])])


def erase_targets(Y):
    Y = Y.copy()
    Y[0::4, 0] = Y[1::4, 1] = Y[2::4, 1] = np.nan
    return Y


def fit_forest(X, Y, device="cpu", sample_weight=None, groups=None, **parameters):
    return make_estimator("forest", device, **parameters).fit(X, Y, sample_weight, groups)


def collect_predictions(model, X):
    result = vars(model.predict_uncertainty(X, coverage=0.8)) | {"members": model.predict_members(X)}
    result["pointwise"] = model.predict_uncertainty(X, method="pointwise").std_mean
    result["covariance"], result["weights"] = model.predict_covariance(X), model.training_weights(X, 1).toarray()
    del result["novelty"]
    return result


X, COMPLETE_Y = make_data(240)
Y, QUERIES = erase_targets(COMPLETE_Y), make_data(20, seed=1)[0]
WEIGHTS = np.where(np.arange(240) % 7 == 0, 0, 1 + np.arange(240) % 3)


@pytest.fixture(scope="module")
def model():
    return fit_forest(X, Y, sample_weight=WEIGHTS)


@pytest.mark.parametrize("depends_on_features", [False, True])
def test_each_target_is_covered_and_as_accurate_as_its_own_forest(depends_on_features):
    (X, Y), (X_test, Y_test) = make_data(4000), make_data(2000, seed=1)
    is_observed = np.random.default_rng(2).random(len(X)) < (0.02 + 0.16 * X[:, 1] if depends_on_features else 0.1)
    Y[~is_observed, 1] = np.nan
    model = fit_forest(X, Y, n_estimators=64, n_blocks=64)
    interval = model.predict_interval(X_test)
    assert_allclose(((interval[..., 0] <= Y_test) & (interval[..., 1] >= Y_test)).mean(axis=0), 0.9, atol=0.04)
    for target, rows in enumerate([slice(None), is_observed]):
        separate = fit_forest(X[rows], Y[rows, target], n_estimators=64, n_blocks=64)
        error = np.std(model.predict(X_test)[:, target] - Y_test[:, target])
        assert error < 1.03 * np.std(separate.predict(X_test) - Y_test[:, target])
    covariance = model.predict_covariance(X_test).mean(axis=0)
    expected = np.corrcoef((Y_test - model.predict(X_test)).T)[0, 1]
    assert covariance[0, 1] / np.sqrt(np.diag(covariance).prod()) == pytest.approx(expected, abs=0.08)


def test_attributes_describe_the_rows_that_have_each_target(model):
    is_used = ~np.isnan(Y) & (WEIGHTS > 0)[:, None]
    assert_allclose(model.y_train_, np.where(is_used, Y, np.nan))
    assert_array_equal(np.isfinite(model.oob_prediction_), is_used)
    assert_array_equal(np.isfinite(model.oob_std_), is_used)

    def compute_r2(predictions):
        return np.mean(
            [r2_score(Y[r, i], predictions[r, i], sample_weight=WEIGHTS[r]) for i, r in enumerate(is_used.T)]
        )

    assert model.oob_score_ == pytest.approx(compute_r2(model.oob_prediction_))
    assert model.score(X, Y, WEIGHTS) == pytest.approx(compute_r2(model.predict(X)))
    is_oob = (model.bootstrap_counts()[:, model.blocks_] == 0).T[:, :, None]
    oob_mean = (model.predict_members(X) * is_oob).sum(axis=1) / is_oob.sum(axis=1)
    assert_allclose(model.oob_prediction_[is_used], oob_mean[is_used])
    assert model.oob_coverage() == pytest.approx(0.9, abs=0.04)
    assert_allclose(model.feature_importances_, [0.5, 0.5, 0], atol=0.12)
    assert model.max_features_.shape == (2,)


def test_distribution_methods_agree(model):
    quantiles = model.predict_quantiles(QUERIES, [0.2, 0.7])
    assert_allclose(model.predict_cdf(QUERIES, quantiles), np.broadcast_to([0.2, 0.7], quantiles.shape), atol=1e-6)
    assert model.predict_cdf(QUERIES[:1], [100]).round(3).tolist() == [[[1], [0]]]
    variances = model.predict_covariance(QUERIES).diagonal(axis1=1, axis2=2)
    assert_allclose(variances, model.predict(QUERIES, return_std=True)[1] ** 2)


@pytest.mark.parametrize("target", [0, 1])
def test_inspection_uses_the_rows_that_have_the_target(model, target):
    weights, mean = model.training_weights(QUERIES, target), model.predict(QUERIES)[:, target]
    assert_allclose(weights @ Y[:, target], mean, rtol=1e-6)
    rows, row_weights, effects = model.explain(QUERIES, k=2, target=target)
    assert_allclose(effects, row_weights * (Y[rows, target] - mean[:, None]), atol=1e-4)
    y_true = np.full((20, 2), np.nan)
    y_true[:, target] = 1e6
    influence = model.influence_scores(QUERIES, y_true, target=target).toarray()
    assert_allclose(np.take_along_axis(influence, rows, axis=1), effects)
    with pytest.raises(CellError, match="found NaN"):
        model.influence_scores(QUERIES, y_true, target=1 - target)
    assert model.tree(0, target).feature[0] == target
    curves = model.partial_dependence(target, [0.2, 0.8]) / [1, 100]
    assert_allclose(curves[1] - curves[0], 3 * np.eye(2)[target], atol=0.7)
    shortlist = gpuforest.screen(model, QUERIES, 3, "mean", target=target)
    assert_array_equal(shortlist.rows, np.argsort(-mean)[:3])
    assert len(plot.predicted_against_actual(model, target=target).lines[0].get_xdata()) == np.sum(
        ~np.isnan(model.y_train_[:, target])
    )


def test_trees_and_weights_require_a_target(model):
    for call in (lambda: model.tree(0), lambda: model.training_weights(QUERIES)):
        with pytest.raises(ValueError, match="target must be an integer from 0 to 1"):
            call()


def test_shap_values_sum_to_the_predictions(model):
    explainer = shap.TreeExplainer(model.to_shap())
    assert_allclose(explainer.shap_values(QUERIES).sum(axis=1) + explainer.expected_value, model.predict(QUERIES))


@pytest.mark.filterwarnings("ignore:.*n_estimators")
def test_pointwise_scores_are_zero_for_rows_without_the_target():
    model = fit_forest(X[:40], Y[:40], n_blocks=None, n_estimators=64)
    scores = model.importance_scores(QUERIES, "pointwise", target=1)
    assert_array_equal(scores.any(axis=0), ~np.isnan(Y[:40, 1]))


def test_screening_ignores_an_outlier():
    with_outlier = Y.copy()
    with_outlier[np.nanargmin(Y[:, 1]), 1] = 1e7
    shortlist = gpuforest.screen(fit_forest(X, with_outlier), X, 5, target=1)
    assert (X[shortlist.rows, 1] > 0.7).all()


@pytest.mark.parametrize("parameters", [{}, {"bias_correction": True}, {"leaf_model": "linear"}, {"n_projections": 1}])
def test_options_predict_and_round_trip(parameters, tmp_path):
    # The last column has values only in the rows that lack target 1.
    table = np.column_stack([X, np.where(np.isnan(Y[:, 1]), X[:, 2], np.nan)])
    model, (queries, expected) = fit_forest(table, Y, **parameters), make_data(200, seed=1)
    queries = np.column_stack([queries, queries[:, 2]])
    predictions = collect_predictions(model, queries)
    assert (r2_score(expected, predictions["mean"], multioutput="raw_values") > 0.75).all()
    assert_allclose(predictions["members"].mean(axis=1), predictions["mean"])
    if model.leaf_model == "linear":
        assert_allclose(model.predict_gradient(queries).mean(axis=0)[:, :2] / [[5], [500]], np.eye(2), atol=0.2)
    model.save(tmp_path / "model")
    for loaded in (gpuforest.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        assert_same_predictions(collect_predictions(loaded, queries), predictions, 0)
    assert len(plot.report(model).axes) == (6 if parameters.keys() <= {"bias_correction"} else 4)


def test_bias_is_corrected_only_for_the_targets_that_have_one():
    model = fit_forest(X, erase_targets(np.column_stack([X.sum(axis=1), np.ones(240)])), bias_correction=True)
    pooled, pointwise = (model.predict_uncertainty(QUERIES, method) for method in ("pooled", "pointwise"))
    assert pooled.bias.any(axis=0).tolist() == [True, False]
    assert_allclose([pointwise.mean, pointwise.bias], [pooled.mean, pooled.bias], atol=1e-12)


def test_inconsistent_records_are_rejected(model):
    record = model.model_
    for changes in [
        {"target_leaf_rows": record.target_leaf_rows[::-1]},
        {"targets": np.where(np.isnan(record.targets), np.inf, record.targets)},
        {"calibration": replace(record.calibration, correlation=np.full((2, 2), 2.0))},
        {"ensemble": replace(record.ensemble, parts=record.ensemble.parts[:1])},
    ]:
        with pytest.raises(ModelFileError):
            check_regression_model(replace(record, **changes), is_forest=True)


def test_devices_agree(device):
    arguments = {"sample_weight": 1 + WEIGHTS[:48], "groups": np.arange(48) // 2, "max_features": None, "max_depth": 2}
    actual, expected = (fit_forest(X[:48], Y[:48], name, **arguments) for name in (device, "cpu"))
    assert_same_predictions(collect_predictions(actual, QUERIES[:4]), collect_predictions(expected, QUERIES[:4]), 1e-6)


def test_other_containers_give_the_same_model():
    expected = fit_forest(X, Y).predict(QUERIES)
    for y in (pd.DataFrame(Y).astype("Float64"), np.ma.masked_invalid(Y)):
        assert_array_equal(fit_forest(X, y).predict(QUERIES), expected)
    assert_allclose(fit_forest(sparse.csr_array(X), Y).predict(QUERIES), expected, rtol=0.1, atol=0.5)


def test_targets_without_common_rows_have_no_covariance():
    disjoint = np.where(np.arange(240)[:, None] % 2 == [0, 1], COMPLETE_Y, np.nan)
    model = fit_forest(X, disjoint)
    assert np.isfinite(model.predict_interval(QUERIES)).all()
    with pytest.raises(NotCalibratedError, match=r"both y\[0\] and y\[1\]"):
        model.predict_covariance(QUERIES)


def test_covariance_from_inconsistent_pairs_is_positive_semidefinite():
    noise = np.random.default_rng(0).normal(size=(240, 1))
    pairs = np.tile([[1, 1, np.nan], [np.nan, 1, 1], [1, np.nan, -1]], (80, 1))
    assert np.linalg.eigvalsh(fit_forest(X, noise * pairs).predict_covariance(QUERIES)).min() > -1e-9


def test_every_bag_has_a_row_of_each_target():
    groups = np.where(np.isnan(Y[:, 1]), np.arange(240), -1)
    model = fit_forest(X, Y, groups=groups, n_estimators=16)
    assert model.bootstrap_counts()[:, model.blocks_[0]].all()
    assert_allclose(model.training_weights(QUERIES, 1).sum(axis=1), 1)
    with pytest.raises(ValueError, match=r"y\[1\] must have values in at least 8 out-of-bag samples or groups"):
        fit_forest(X, Y, groups=groups)


def test_invalid_targets_are_rejected():
    with pytest.raises(CellError, match="row 9: every target is NaN"):
        fit_forest(X, np.where(np.arange(240)[:, None] == 9, np.nan, Y), sample_weight=WEIGHTS)
    with pytest.raises(ValueError, match=r"y\[1\] has 7 value"):
        fit_forest(X[:15], Y[:15])
    with pytest.raises(CellError, match="found inf"):
        fit_forest(X, np.where(np.arange(240)[:, None] == 9, np.inf, Y))
    for y in (Y[:, 0], Y[:, :1]):
        with pytest.raises(CellError, match="row 0: found NaN"):
            fit_forest(X, y)
    for estimator in (gpuforest.BaggingRegressor(), gpuforest.AutoEnsembleRegressor()):
        with pytest.raises(CellError, match="Only RandomForestRegressor accepts"):
            estimator.fit(X, Y)
    with pytest.raises(NotCalibratedError, match=r"For y\[1\], coverage=0.9 requires"):
        fit_forest(X[:16], Y[:16]).predict_interval(QUERIES)

"""Imported models against the libraries that trained them."""

import pickle
from dataclasses import replace

import lightgbm
import numpy as np
import pandas as pd
import pytest
import xgboost
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from sklearn import ensemble
from sklearn.exceptions import NotFittedError

import gpuforest
from gpuforest import import_model
from gpuforest.interop.importing import thresholds
from tests.support.source_models import (
    FAMILIES,
    assert_same_predictions,
    fit_on_numbers,
    list_boundary_values,
    make_frame,
    make_numbers,
    make_source,
    to_classes,
    to_treelite,
)

pytestmark = pytest.mark.filterwarnings("ignore:X does not have valid feature names")

CATEGORICAL_FAMILIES = {"xgboost": {"enable_categorical": True}, "lightgbm": {}, "histogram": {}}


def make_boundary_rows(source, seed, has_missing=True):
    """Every boundary value occurs in several rows, among boundary values of the other columns."""
    rng, values = np.random.default_rng(seed), list_boundary_values(source)
    n_rows = 3 * max(map(len, values))
    X = np.column_stack([rng.permutation(np.resize(column, n_rows)) for column in values])
    return np.where(rng.random(X.shape) < 0.1 * has_missing, np.nan, X)


@pytest.mark.parametrize("n_classes", [0, 2, 4])
@pytest.mark.parametrize("family", FAMILIES)
def test_predictions_match_at_and_beside_every_threshold(family, n_classes):
    source = fit_on_numbers(family, n_classes)
    imported, X = import_model(source), make_boundary_rows(source, 0, has_missing=family != "boosting")
    assert_same_predictions(imported, source, X)
    assert_same_predictions(imported, source, X.astype(np.float32))


@settings(max_examples=20)
@given(
    family=st.sampled_from(list(FAMILIES)),
    n_classes=st.sampled_from([0, 2, 3]),
    n_rows=st.integers(12, 80),
    scale=st.sampled_from([1e-20, 1e-3, -1.0, 1e12]),
    seed=st.integers(0, 1000),
)
def test_predictions_match_for_any_table(family, n_classes, n_rows, scale, seed):
    X, y = make_numbers(n_rows, has_missing=family != "boosting", seed=seed)
    source = make_source(family, n_classes).fit(X * scale, to_classes(y, n_classes))
    assert_same_predictions(import_model(source), source, make_boundary_rows(source, seed, family != "boosting"))


@pytest.mark.parametrize(
    ("family", "n_classes", "parameters"),
    [
        ("xgboost", 0, {"objective": "count:poisson"}),
        ("xgboost", 0, {"objective": "reg:logistic"}),
        ("xgboost", 0, {"objective": "binary:logistic"}),
        ("xgboost", 0, {"objective": "reg:quantileerror", "quantile_alpha": np.array([0.1, 0.9])}),
        ("xgboost", 0, {"booster": "dart", "rate_drop": 0.5}),
        ("xgboost", 0, {"tree_method": "exact", "gamma": 0.01}),
        ("xgboost", 0, {"missing": 0}),
        ("xgboost", 0, {"missing": -1.0}),
        ("xgboost", 3, {"num_parallel_tree": 3, "subsample": 0.5}),
        ("xgboost", 3, {"objective": "multi:softmax"}),
        ("xgboost", 3, {"multi_strategy": "multi_output_tree"}),
        ("lightgbm", 0, {"objective": "tweedie"}),
        ("lightgbm", 0, {"objective": "cross_entropy"}),
        ("lightgbm", 0, {"zero_as_missing": True}),
        ("lightgbm", 0, {"use_missing": False}),
        ("lightgbm", 0, {"min_child_samples": 1000}),
        ("lightgbm", 2, {"sigmoid": 0.5}),
        ("lightgbm", 2, {"boosting_type": "rf", "subsample": 0.5, "subsample_freq": 1}),
        ("lightgbm", 3, {"boosting_type": "rf", "subsample": 0.5, "subsample_freq": 1}),
        ("lightgbm", 3, {"objective": "multiclassova"}),
        ("forest", 3, {"min_samples_leaf": 20, "class_weight": "balanced"}),
        ("boosting", 0, {"n_estimators": 200, "n_iter_no_change": 1, "tol": 0.01}),
        ("boosting", 2, {"loss": "exponential"}),
        ("boosting", 2, {"init": "zero"}),
        ("histogram", 0, {"loss": "gamma"}),
    ],
)
def test_objectives_and_parameters(family, n_classes, parameters):
    X, y = make_numbers(has_missing=family != "boosting")
    source = make_source(family, n_classes, **parameters).fit(X, to_classes(1 / (1 + np.exp(2 - y)), n_classes))
    X = np.vstack([X, make_boundary_rows(source, 0, family != "boosting")])
    assert_same_predictions(import_model(source), source, X)


@pytest.mark.parametrize(
    ("family", "parameters"), [("forest", {}), ("xgboost", {}), ("xgboost", {"multi_strategy": "multi_output_tree"})]
)
def test_several_targets(family, parameters):
    X, y = make_numbers()
    source = make_source(family, **parameters).fit(X, np.column_stack([y, 100 - X[:, 2]]))
    assert_same_predictions(import_model(source), source, X)


def test_softmax_of_two_classes():
    X, y = make_numbers()
    booster = xgboost.train({"objective": "multi:softprob", "num_class": 2}, xgboost.DMatrix(X, y > 1), 4)
    np.testing.assert_allclose(import_model(booster).predict_proba(X), booster.inplace_predict(X), rtol=1e-5)


@pytest.mark.parametrize("family", ["forest", "lightgbm", "histogram"])
def test_labels_and_tied_votes(family):
    X, y = make_numbers()
    source = make_source(family, 2).fit(X[:150], np.where(y[:150] > 1, "pass", "fail"))
    assert family != "forest" or (source.predict_proba(X) == 0.5).any()
    assert_same_predictions(import_model(source), source, X)


@pytest.mark.parametrize("family", CATEGORICAL_FAMILIES)
def test_category_columns_match_by_level(family, device):
    (frame, y), (queries, _) = make_frame(), make_frame(100, seed=1)
    source = make_source(family, **CATEGORICAL_FAMILIES[family]).fit(frame, y)
    imported = import_model(source).set_params(device=device)
    assert imported.schema_.kinds == ["number", "category", "category", "category"]
    assert_same_predictions(imported, source, queries)
    as_plain_columns = queries.astype({"metal": object, "size": object, "batch": int}).iloc[:, ::-1]
    assert_same_predictions(imported, source, as_plain_columns, queries)
    unseen = queries.assign(metal=queries.metal.cat.add_categories("Au").fillna("Au"))
    assert_same_predictions(imported, source, unseen, queries)


@pytest.mark.parametrize("family", ["xgboost", "lightgbm"])
def test_arrays_hold_the_codes_of_category_columns(family):
    frame, y = make_frame()
    source = make_source(family, **CATEGORICAL_FAMILIES[family]).fit(frame, y)
    codes = frame.apply(lambda column: column.cat.codes.replace(-1, np.nan) if column.dtype == "category" else column)
    assert_same_predictions(import_model(source), source, codes.to_numpy(), frame)


@pytest.mark.parametrize(
    ("family", "parameters", "fit_parameters"),
    [
        ("xgboost", {"enable_categorical": True, "feature_types": ["q", "c"]}, {}),
        ("xgboost", {"enable_categorical": True, "feature_types": ["q", "c"], "max_cat_to_onehot": 999}, {}),
        ("lightgbm", {}, {"categorical_feature": [1]}),
        ("histogram", {"categorical_features": [1]}, {}),
    ],
)
def test_integer_codes_including_unseen_ones(family, parameters, fit_parameters, device):
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.normal(size=400), rng.choice([0, 1, 2, 3, 5, 8, 13, 300, np.nan], 400)])
    y = X[:, 0] + 3 * np.isin(X[:, 1], [1, 8, 300]) + 3 * np.isnan(X[:, 1])
    source = make_source(family, **parameters).fit(X, y, **fit_parameters)
    queries = np.column_stack([rng.normal(size=60), np.resize([*range(-1, 15), 300, 301, 70_000, np.nan], 60)])
    assert_same_predictions(import_model(source).set_params(device=device), source, queries)


@pytest.mark.parametrize("dtype", ["category", bool])
def test_boolean_levels_match_booleans_and_integers(dtype):
    X, y = make_numbers(has_missing=False)
    frame = pd.DataFrame({"flag": pd.Series(X[:, 0] > 0).astype(dtype), "count": X[:, 2]})
    source = make_source("histogram", categorical_features=["flag"]).fit(frame, y)
    for queries in (frame, frame.astype({"flag": int})):
        assert_same_predictions(import_model(source), source, queries, frame)


def test_lightgbm_levels_are_assigned_among_similar_columns():
    frame, y = make_frame()
    frame = frame.assign(code=frame.batch.cat.codes % 3, plant=pd.Categorical(["A"] * 400), zero=0, flag=1 * (y > 2))
    source = make_source("lightgbm").fit(frame, y, categorical_feature=["metal", "batch", "code"])
    assert_same_predictions(import_model(source), source, frame)
    twins = pd.DataFrame({"size": frame["size"], "count": frame["size"].cat.codes[::-1].to_numpy()})
    source = make_source("lightgbm").fit(twins, y)
    with pytest.warns(UserWarning, match="which feature has the levels 'S'"):
        imported = import_model(source)
    assert_same_predictions(imported, source, twins.assign(size=twins["size"].cat.codes), twins)


def test_levels_that_xgboost_truncates_are_replaced_by_codes():
    frame = pd.DataFrame({"city": pd.Categorical(["Zürich", "Bern", "Genève"] * 10)})
    source = make_source("xgboost", enable_categorical=True).fit(frame, frame.city.cat.codes)
    with pytest.warns(UserWarning, match="not ASCII"):
        imported = import_model(source)
    assert_same_predictions(imported, source, frame.assign(city=frame.city.cat.codes), frame)


def test_category_column_is_an_error_if_the_model_has_only_codes():
    frame, y = make_frame()
    codes = frame[["batch"]].assign(batch=frame.batch.cat.codes)
    imported = import_model(make_source("lightgbm").fit(codes, y, categorical_feature=["batch"]))
    with pytest.raises(gpuforest.CellError, match="held numbers"):
        imported.predict(frame[["batch"]])


@pytest.mark.parametrize("density", [0.05, 0.5])
@pytest.mark.parametrize("family", ["xgboost", "lightgbm", "forest"])
def test_sparse_input(family, density):
    X = sparse.csr_matrix(sparse.random(300, 12, density, random_state=0))
    X.data = (4 * X.data).round() - 2  # With stored zeros, which XGBoost distinguishes from absent entries.
    source = make_source(family).fit(X, X @ np.arange(12) + 5 * np.diff(X.indptr))
    assert_same_predictions(import_model(source), source, X)


def test_more_than_255_thresholds_in_a_column(device):
    x = np.random.default_rng(0).normal(size=(1500, 1))
    source = make_source("lightgbm", max_bin=2000, num_leaves=200, min_data_in_bin=1).fit(x, np.sin(90 * x[:, 0]))
    imported = import_model(source).set_params(device=device)
    assert len(imported.model_.encoder.edges.values) > 255
    assert_same_predictions(imported, source, x[:200])


def test_deep_trees():
    X = np.arange(200.0)[:, None]
    source = ensemble.RandomForestClassifier(2, bootstrap=False).fit(X, np.arange(200) % 2)
    assert source.estimators_[0].get_depth() == 199
    assert_same_predictions(import_model(source), source, X + 0.5)


def test_more_thresholds_than_bins(monkeypatch, tmp_path, device):
    monkeypatch.setattr(thresholds, "_MAX_EDGES", 150)
    source = fit_on_numbers("extra_trees", 0)
    import_model(source).save(tmp_path / "model")
    imported, X = gpuforest.load(tmp_path / "model").set_params(device=device), make_numbers(100, seed=1)[0]
    assert imported.model_.encoder.edges.max_edges <= 150 < 2 * len(imported.model_.encoder.edges.values) / 4
    assert_same_predictions(imported, source, X)
    monkeypatch.setattr(thresholds, "_MAX_EDGES", 20)
    with pytest.raises(ValueError, match=r"one tree has \d+ thresholds on feature 0"):
        import_model(source)


@pytest.mark.slow
def test_more_than_65_535_thresholds_in_a_column():
    rng = np.random.default_rng(0)
    X, queries = rng.normal(size=(2, 30_000, 2))
    source = ensemble.ExtraTreesRegressor(12, random_state=0).fit(X, rng.normal(size=30_000))
    imported = import_model(source)
    assert len(imported.model_.encoder.copied_features) >= 4
    assert_same_predictions(imported, source, queries)


@pytest.mark.parametrize("name", ["model.json", "model.ubj", "model.txt"])
def test_files_keep_names_levels_and_the_best_round(name, tmp_path):
    (frame, y), (validation, y_validation) = make_frame(), make_frame(50, seed=1)
    family, y_validation = "lightgbm" if name.endswith("txt") else "xgboost", 0.3 * y_validation + 0.7 * y.mean()
    fit_parameters = {
        "lightgbm": {"eval_X": validation, "eval_y": y_validation},
        "xgboost": {"eval_set": [(validation, y_validation)], "verbose": False},
    }[family]
    source = make_source(family, n_estimators=50, early_stopping_rounds=3, **CATEGORICAL_FAMILIES[family])
    source.fit(frame, y, **fit_parameters)
    (source.booster_ if family == "lightgbm" else source).save_model(tmp_path / name)
    for model in (source, tmp_path / name, str(tmp_path / name)):
        assert_same_predictions(import_model(model), source, validation.iloc[:, ::-1], validation)


def test_boosters_and_treelite_models():
    X, y = make_numbers()
    source = make_source("xgboost", early_stopping_rounds=2).fit(X, y, eval_set=[(X, -y)], verbose=False)
    expected = source.get_booster().inplace_predict(X)  # Of all rounds.
    for model in (source.get_booster(), to_treelite(source)):
        np.testing.assert_allclose(import_model(model).predict(X), expected, atol=1e-5)
    booster = fit_on_numbers("lightgbm", 2).booster_
    np.testing.assert_allclose(import_model(booster).predict_proba(X)[:, 1], booster.predict(X))


@pytest.mark.parametrize(("family", "n_classes"), [("xgboost", 0), ("lightgbm", 2), ("forest", 4)])
def test_saving_and_pickling(family, n_classes, tmp_path, device):
    source, X = fit_on_numbers(family, n_classes), make_numbers(50)[0]
    import_model(source).save(tmp_path / "model")
    for restored in (gpuforest.load(tmp_path / "model"), pickle.loads(pickle.dumps(import_model(source)))):
        assert_same_predictions(restored.set_params(device=device), source, X)


@pytest.mark.parametrize(
    "fields", [{"copied_features": np.array([0])}, {"coded_features": np.array([0])}, {"missing_ranges": np.zeros(2)}]
)
def test_inconsistent_file_is_rejected(fields, tmp_path):
    imported = import_model(fit_on_numbers("lightgbm", 0))
    imported._model = replace(imported.model_, encoder=replace(imported.model_.encoder, **fields))
    imported.save(tmp_path / "model")
    with pytest.raises(gpuforest.ModelFileError):
        gpuforest.load(tmp_path / "model")


def test_importances_and_left_fractions_come_from_the_source():
    X, y = make_numbers(has_missing=False)
    source = ensemble.RandomForestRegressor(1, random_state=0).fit(X, y)
    imported, tree = import_model(source), source.estimators_[0].tree_
    # Treelite 4 weights a gain by distinct rows, without their bootstrap counts.
    np.testing.assert_allclose(imported.feature_importances_, source.feature_importances_, atol=0.01)
    splits, weights = tree.children_left >= 0, tree.weighted_n_node_samples
    expected = np.sort(weights[tree.children_left[splits]] / weights[splits])
    np.testing.assert_allclose(np.sort(imported.model_.boosted.trees.left_fractions[:-1]), expected, rtol=1e-6)


@pytest.mark.parametrize(
    ("source", "n_targets", "message"),
    [
        (lightgbm.LGBMRegressor(n_estimators=2, linear_tree=True, verbose=-1), 1, "linear_tree=True"),
        (lightgbm.LGBMRegressor(n_estimators=2, reg_sqrt=True, verbose=-1), 1, "'signed_square'"),
        (xgboost.XGBRegressor(n_estimators=2, booster="gblinear"), 1, "gblinear"),
        (xgboost.XGBClassifier(n_estimators=2, objective="binary:logitraw"), 1, "must give probabilities"),
        (xgboost.XGBClassifier(n_estimators=2), 2, "one target; got 2"),
        (ensemble.RandomForestClassifier(2), 2, "one target; got 2"),
    ],
)
def test_unsupported_models_name_the_cause(source, n_targets, message):
    X, y = make_numbers(has_missing=False)
    source.fit(X, np.squeeze(np.tile(y[:, None] > 1, n_targets)).astype(int))
    with pytest.raises(ValueError, match=message):
        import_model(source)


def test_invalid_arguments(tmp_path):
    with pytest.raises(TypeError, match="Got DataFrame"):
        import_model(pd.DataFrame())
    for family in ("xgboost", "lightgbm", "forest"):
        with pytest.raises(NotFittedError):
            import_model(make_source(family))
    for content in (pickle.dumps([]), b'{"a": 1}', b"tree\n", b"{L\0", b""):
        (tmp_path / "model").write_bytes(content)
        with pytest.raises(ValueError, match=r"model (is not a file from|cannot be imported)"):
            import_model(tmp_path / "model")
    with pytest.raises(TypeError, match="cannot be fitted"):
        import_model(fit_on_numbers("forest", 0)).fit([[0]], [0])

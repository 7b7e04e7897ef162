"""Exported models predict the same in Treelite's predictor and in onnxruntime."""

import json

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
import treelite
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import is_classifier

from gpuforest import GradientBoostingRegressor, RandomForestRegressor, import_model
from tests.support.additive_models import MODELS, fit_model, make_table
from tests.support.source_models import fit_on_numbers, make_frame, make_numbers, make_source, to_classes


def run_onnx(model, X):
    exported, options = model.to_onnx(), onnxruntime.SessionOptions()
    onnx.checker.check_model(exported, full_check=True)
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(exported.SerializeToString(), options)
    return dict(zip([output.name for output in session.get_outputs()], session.run(None, {"X": X}), strict=True))


def assert_exports_predict(model, X, expected):
    result = run_onnx(model, X)["probabilities" if is_classifier(model) else "prediction"]
    assert_allclose(result, expected, rtol=1e-12, atol=1e-12, strict=True)
    exported = treelite.Model.deserialize_bytes(model.to_treelite().serialize_bytes())
    postprocessor = exported.get_header_accessor().get_field("postprocessor")
    expected = expected[:, 1] if postprocessor == "sigmoid" and is_classifier(model) else expected
    tolerance = 1e-6 if postprocessor == "softmax" else 1e-12  # Treelite's softmax uses float32.
    assert_allclose(treelite.gtil.predict(exported, X, nthread=1).squeeze(), expected.squeeze(), tolerance, 1e-12)


def make_queries(model):
    """With an unseen level, and values at and beside each edge of column 1."""
    edges = model.model_.encoder.edges.get_feature_edges(1)
    X = make_table(3 * len(edges), 1)[0]
    X[:, 1], X[1::11, 2] = np.concatenate([edges, np.nextafter(edges, -1), np.nextafter(edges, 2)]), 5
    return X


@pytest.mark.parametrize("name", MODELS)
def test_exports_predict_as_the_model_does(name):
    model = fit_model(name)
    X = make_queries(model)
    assert_exports_predict(model, X, model.predict_proba(X) if is_classifier(model) else model.predict(X))


@pytest.mark.parametrize("name", [name for name, (model, _) in MODELS.items() if is_classifier(model)])
def test_onnx_predicts_the_labels(name):
    model = fit_model(name)
    X = make_queries(model)
    assert_array_equal(run_onnx(model, X)["label"], model.predict(X))


def test_an_export_follows_one_branch_where_the_model_averages_both():
    X = np.array([[0.0], [0], [0], [1]])
    model, missing = RandomForestRegressor(1, bootstrap=False).fit(X, [0, 0, 0, 8]), np.array([[np.nan]])
    assert_allclose(model.predict(missing), [2])
    assert_exports_predict(model, missing, np.array([0.0 if model.tree(0).missing_left[0] else 8.0]))


@pytest.mark.parametrize("categorical_features", [None, [0]])
@pytest.mark.parametrize("model", [RandomForestRegressor(3), GradientBoostingRegressor(n_estimators=3)])
def test_a_split_may_separate_only_the_missing_values(model, categorical_features):
    X = np.tile([[1.0], [2.0], [np.nan]], (30, 1))
    model.set_params(categorical_features=categorical_features, random_state=0).fit(X, np.isnan(X[:, 0]) * 1.0)
    assert_exports_predict(model, X + (categorical_features is None) * 1e300, model.predict(X))


def test_the_metadata_gives_the_codes_of_text_levels(measurements):
    frame = measurements[["dose", "country"]].assign(day=pd.date_range("2020-01-01", periods=len(measurements)))
    model = RandomForestRegressor(4, random_state=0).fit(frame, measurements.y)
    columns = json.loads(model.to_onnx().metadata_props[0].value)
    assert json.loads(model.to_treelite().get_header_accessor().get_field("attributes"))["columns"] == columns
    assert [(column["name"], column["kind"]) for column in columns] == list(
        zip(frame, model.schema_.kinds, strict=True)
    )
    numeric = frame.assign(country=frame.country.map(columns[1]["codes"]), day=frame.day.dt.as_unit("us").astype(int))
    assert_exports_predict(model, numeric.to_numpy(float), model.predict(frame))


def test_numeric_levels_that_cannot_be_codes_get_a_warning():
    X = np.tile([[-1.0], [0.5], [0.5]], (10, 1))
    model = RandomForestRegressor(2, categorical_features=[0], random_state=0).fit(X, X[:, 0])
    with pytest.warns(UserWarning, match="levels of columns 0 are numbers"):
        assert_exports_predict(model, np.array([[1.0], [0.0]]), np.array([-1, 0.5]))


def test_treelite_receives_the_training_weights():
    model = RandomForestRegressor(1, bootstrap=False).fit([[0], [0], [0], [1]], [0, 0, 0, 8])
    assert_allclose(model.to_treelite().get_tree_accessor(0).get_field("sum_hess"), [1, 0.75, 0.25])


@pytest.mark.parametrize("n_classes", [0, 2, 3])
@pytest.mark.parametrize("family", ["xgboost", "forest"])
def test_an_imported_model_is_exported(family, n_classes):
    model, X = import_model(fit_on_numbers(family, n_classes)), make_numbers(seed=1)[0]
    assert_exports_predict(model, X, model.predict_proba(X) if n_classes else model.predict(X))


def test_imported_codes_and_one_vs_rest_classes_are_exported():
    X, y = make_table(300, 0)
    source = make_source("lightgbm", 3, objective="multiclassova").fit(X, to_classes(y, 3), categorical_feature=[2, 3])
    X[::5, 2], X[::3, 3], X[1::9, 3] = 5, 2000, np.nan
    assert_exports_predict(import_model(source), X, source.predict_proba(X))


def test_imported_dataframe_categories_are_exported_as_their_codes():
    frame, y = make_frame()
    model = import_model(make_source("xgboost", enable_categorical=True).fit(frame, y))
    codes = frame.select_dtypes("category").apply(lambda column: column.cat.codes).replace(-1, np.nan)
    assert_exports_predict(model, frame.assign(**codes).to_numpy(float), model.predict(frame))


def test_a_number_that_stands_for_missing_raises():
    model = import_model(make_source("xgboost", missing=0.0).fit(*make_numbers(has_missing=False)))
    for export in (model.to_shap, model.to_treelite, model.to_onnx):
        with pytest.raises(ValueError, match="NaN to be the only missing value"):
            export()

"""Data frames, sparse matrices, categories, times and invalid cells."""

import datetime
import decimal
import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.metrics import accuracy_score, r2_score

from gpuforest import CellError, GradientBoostingRegressor, RandomForestRegressor, metrics
from gpuforest.utils.arrays import is_on_device
from tests.support.models import (
    KINDS,
    assert_same_predictions,
    collect_predictions,
    compute_r2,
    fit_estimator,
    make_estimator,
    make_regression_data,
)

each_kind = pytest.mark.parametrize("kind", KINDS)
each_tree_kind = pytest.mark.parametrize("kind", ["forest", "boosting"])
each_library = pytest.mark.parametrize(
    "convert", [lambda make_frame: make_frame, pl.from_pandas, pa.table], ids=["pd", "pl", "pa"]
)


def make_frame(X):
    return pd.DataFrame(X, columns=["a", "b", "c"])


def make_mixed_table(n_rows=200):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {
            "text": rng.choice(["a", "b", "c"], n_rows),
            "category": pd.Categorical(rng.choice(["u", "v", "w"], n_rows)),
            "flag": rng.random(n_rows) < 0.5,
            "count": pd.array(rng.integers(0, 9, n_rows), "Int64"),
            "maybe": pd.array(rng.random(n_rows) < 0.5, "boolean"),
            "when": pd.to_datetime(1.7e9 + rng.integers(0, 10**7, n_rows), unit="s", utc=True),
            "wait": pd.to_timedelta(rng.integers(0, 99, n_rows), unit="m"),
            "size": rng.random(n_rows).astype(np.float32),
        }
    )
    y = (table["text"] == "b") + (table["category"] == "v") + table["flag"] * 1.0 + table["when"].rank(pct=True) * 2
    for offset, name in enumerate(table.columns.drop("flag")):
        table.loc[offset::17, name] = None
    return table, y.to_numpy(float)


@each_kind
def test_columns_are_matched_by_name(kind):
    X, y, X_test = make_regression_data()
    model, X_test = fit_estimator(kind, make_frame(X), y), make_frame(X_test)
    assert_same_predictions(
        collect_predictions(model, X_test.assign(extra=[[]] * len(X_test)).iloc[:, ::-1]),
        collect_predictions(model, X_test.to_numpy()),
    )
    assert list(model.feature_names_in_) == ["a", "b", "c"]
    with pytest.raises(ValueError, match=r"lacks.*'b'"):
        model.predict(X_test.drop(columns="b"))


@each_library
@each_tree_kind
def test_every_library_gives_the_same_model(kind, convert):
    table, y = make_mixed_table()
    model = fit_estimator(kind, convert(table), y)
    assert_same_predictions(
        collect_predictions(model, convert(table)), collect_predictions(fit_estimator(kind, table, y), table)
    )
    assert_same_predictions(collect_predictions(model, convert(table[:0])), collect_predictions(model, table[:0]))
    assert compute_r2(model, table, y) > 0.75


@each_tree_kind
def test_categories_give_the_same_model_on_each_device(device, kind):
    table, y = make_mixed_table(70)
    assert_same_predictions(
        collect_predictions(fit_estimator(kind, table, y, device), table[:9]),
        collect_predictions(fit_estimator(kind, table, y), table[:9]),
        1e-6,
    )


@each_library
@each_tree_kind
def test_levels_are_matched_by_value(kind, convert):
    levels = pd.DataFrame({"x": pd.Categorical(list("abc") * 50)})
    model = fit_estimator(kind, convert(levels), np.tile([1.0, 5, 2], 50))
    result = model.predict(convert(pd.DataFrame({"x": pd.Categorical(["c", "a", "d", None], list("dca"))})))
    assert_allclose(result[:2], [2, 1], atol=0.05)
    assert result[2] == result[3] == pytest.approx(8 / 3, abs=0.2)


@pytest.mark.parametrize("dtype", [np.int64, np.float32, object])
def test_listed_columns_are_categories_whatever_their_type(dtype):
    codes = np.arange(400)[:, None] % 40
    y = np.random.default_rng(0).normal(size=40)[codes[:, 0]]
    model = fit_estimator("forest", codes.astype(dtype), y, categorical_features=[0])
    assert compute_r2(model, codes, y) > 0.99
    assert_array_equal(model.predict(pd.DataFrame({"x": codes[:, 0].astype(str)})), model.predict(codes * 1.0))
    assert list(model.predict_uncertainty([[3], [3.5], [99], [np.nan]]).out_of_range) == [False, True, True, False]


def test_ten_thousand_levels():
    rng = np.random.default_rng(0)
    levels, effects = rng.integers(0, 10_000, 120_000), rng.normal(size=10_000)
    table = pd.DataFrame({"level": pd.Categorical(levels), "noise": rng.random(len(levels))})
    model = fit_estimator("forest", table, effects[levels] + 0.1 * rng.normal(size=len(levels)))
    assert model.oob_score_ > 0.95


@pytest.mark.parametrize("n_ids", [10**9, 1000, 200])
def test_random_ids_preserve_accuracy_and_coverage(n_ids):
    rng = np.random.default_rng(0)
    X, y, _ = make_regression_data(4000)
    table = make_frame(X).assign(id=[f"id{number}" for number in rng.integers(0, n_ids, len(X))])
    plain = RandomForestRegressor(100, random_state=0).fit(X[:2000], y[:2000])
    with_ids = RandomForestRegressor(100, random_state=0, categorical_features=["id"]).fit(table[:2000], y[:2000])
    assert 1 - with_ids.oob_score_ < 1.05 * (1 - plain.oob_score_)
    assert 0.87 < metrics.coverage(y[2000:], with_ids.predict_interval(table[2000:])) < 0.95


def test_times_are_instants_whatever_their_unit_or_zone():
    days = pd.Series(pd.date_range("2020-01-01", periods=200, tz="UTC"))
    model = fit_estimator("forest", pd.DataFrame({"t": days}), np.arange(200.0))
    expected = model.predict_uncertainty(pd.DataFrame({"t": days}))
    for same in (days.dt.tz_convert("Asia/Tokyo").dt.as_unit("ns"), days.dt.as_unit("s"), days.dt.date):
        result = model.predict_uncertainty(pd.DataFrame({"t": same}))
        assert_array_equal(result.mean, expected.mean)
        assert not result.out_of_range.any()
    with pytest.raises(CellError, match="held dates or times"):
        model.predict(pd.DataFrame({"t": [1.0]}))


def test_decimals_times_of_day_and_empty_columns():
    cells = [[decimal.Decimal(i) / 4, datetime.time(i % 24), None] for i in range(100)]
    assert compute_r2(fit_estimator("forest", cells, np.arange(100) % 24.0), cells, np.arange(100) % 24) > 0.99


@pytest.mark.parametrize("cells", [["12.5", "n/a", "1,5"], [12.5, "n/a", 3], ["1,5", "2,5", "7"]])
def test_mostly_numeric_text_is_rejected_unless_categorical(cells):
    table = pd.DataFrame({"dose": cells * 20})
    bad = 1 if "n/a" in cells else 0
    with pytest.raises(CellError, match=rf"'dose', row {bad}: '{cells[bad]}'.*categorical_features"):
        fit_estimator("forest", table, np.arange(60.0))
    assert fit_estimator("forest", table, np.arange(60.0), categorical_features=["dose"]).schema_.kinds == ["category"]


@each_tree_kind
@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda X, y, w: X.__setitem__("b", X["b"].where(X.index < 7, np.inf)), "'b', row 7: found infinity"),
        (lambda X, y, w: X.__setitem__("c", X["c"].astype(object).where(X.index != 7, "oops")), "'c', row 7: 'oops'"),
        (lambda X, y, w: y.put([7, 9], np.nan), "'y', row 7: found NaN"),
        (lambda X, y, w: w.put([7, 9], -1), "'sample_weight', row 7: found -1"),
    ],
)
def test_invalid_cell_is_located_and_the_previous_fit_is_kept(device, kind, corrupt, message):
    X, y, X_test = make_regression_data(50)
    X, weights = make_frame(X), np.r_[0, 0, np.ones(48)]
    model = fit_estimator(kind, X, y)
    before = model.predict(X_test)
    corrupt(X, y, weights)
    with pytest.raises(CellError, match=message):
        model.set_params(device=device).fit(X, y, weights)
    assert_array_equal(model.set_params(device="cpu").predict(X_test), before)


def test_invalid_cell_is_located_at_prediction():
    X, y, _ = make_regression_data()
    model, X_test = fit_estimator("forest", make_frame(X), y), make_frame(np.tile(X, (100, 1)))
    X_test.loc[[20_000, 29_000], "c"] = -np.inf
    with pytest.raises(CellError, match="'c', row 20000: found infinity"):
        model.predict(X_test)
    with pytest.raises(CellError, match="'b', row 1: 'x'"):
        model.predict(X_test[:2].assign(b=["1", "x"]))


@each_tree_kind
@pytest.mark.parametrize("layout", [sparse.csr_matrix, sparse.csc_array, sparse.coo_array])
def test_sparse_input_gives_the_dense_model(kind, layout):
    X = (np.random.default_rng(0).random((2000, 2048)) < 0.02).astype(np.uint8)
    y, options = X[:, :50].sum(1), {"max_features": "sqrt"} if kind == "forest" else {}
    assert_array_equal(
        fit_estimator(kind, layout(X), y, **options).predict(layout(X)), fit_estimator(kind, X, y, **options).predict(X)
    )


@pytest.mark.parametrize("convert", [sparse.csr_array, np.asarray, pd.DataFrame])
def test_no_full_float_copy_is_made(convert):
    X = (np.random.default_rng(0).random((100_000, 400), np.float32) < 0.01).astype(np.uint8)
    model, table = make_estimator("forest", n_estimators=2, max_features=1, max_depth=2, n_jobs=2), convert(X)
    model.fit(X[:99], X[:99, 0])
    tracemalloc.start()
    try:
        model.fit(table, X[:, 0]).predict(table)
        assert tracemalloc.get_traced_memory()[1] < 0.6 * 8 * X.size
    finally:
        tracemalloc.stop()


def test_any_dtype_layout_or_container(tmp_path):
    X = np.random.default_rng(0).integers(0, 100, (200, 3))
    np.save(tmp_path / "X.npy", X)
    expected = fit_estimator("forest", X, X[:, 0]).predict(X)
    others = [X.astype(dtype) for dtype in ("u1", "f2", ">f4", "g", object)]
    others += [np.asfortranarray(X), np.repeat(X, 2, 1)[:, ::2], X.tolist(), np.load(tmp_path / "X.npy", mmap_mode="r")]
    for other in others:
        assert_array_equal(fit_estimator("forest", other, X[:, 0].tolist()).predict(other), expected)


def test_masked_cells_are_missing():
    X, y, X_test = make_regression_data()
    model = fit_estimator("forest", X, y)
    assert_array_equal(
        model.predict(np.ma.masked_greater(X_test, 0.9)), model.predict(np.where(X_test > 0.9, np.nan, X_test))
    )


@pytest.mark.cuda
@each_kind
@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_device_arrays_in_give_device_arrays_out(cupy, kind, device):
    X, y, X_test = make_regression_data(40)
    X[:, 2], X_test[:, 2] = np.round(X[:, 2] * 3), np.round(X_test[:, 2] * 4)
    expected = fit_estimator(kind, X, y, categorical_features=[2])
    model = make_estimator(kind, device, categorical_features=[2])
    model.fit(cupy.asarray(X), cupy.asarray(np.digitize(y, [1.5, 3.5]) if "classifier" in kind else y))
    assert is_on_device(model.predict(cupy.asarray(X_test[:9])))
    assert_same_predictions(
        collect_predictions(model, cupy.asarray(X_test[:9])), collect_predictions(expected, X_test[:9]), 1e-6
    )


@pytest.mark.cuda
@pytest.mark.parametrize("kind", ["forest", "boosting", *(kind for kind in KINDS if "classifier" in kind)])
def test_score_takes_device_arrays(cupy, kind):
    X, y, _ = make_regression_data(40)
    model, weights = fit_estimator(kind, X[:30], y[:30]), np.arange(40.0)
    y = np.digitize(y, [1.5, 3.5]) if "classifier" in kind else y
    expected = (accuracy_score if "classifier" in kind else r2_score)(y, model.predict(X), sample_weight=weights)
    assert model.score(*map(cupy.asarray, (X, y, weights))) == pytest.approx(expected)


def test_rows_outside_the_training_range_are_flagged(device):
    X, y, _ = make_regression_data()
    rows = [X[0], X.min(0), X.max(0), [0.5, 1.5, 0.5], [-1, 0.5, 0.5], [np.nan, 0.5, 0.5]]
    out_of_range = fit_estimator("forest", X, y).set_params(device=device).predict_uncertainty(rows).out_of_range
    assert list(out_of_range) == [False, False, False, True, True, False]


def test_input_beyond_the_limits_is_rejected():
    for shape, message in [((10**8 + 1, 1), "100,000,000"), ((2, 500_001), "500,000")]:
        with pytest.raises(ValueError, match=message):
            RandomForestRegressor().fit(np.broadcast_to(0.0, shape), np.broadcast_to(0.0, shape[0]))
    with pytest.raises(ValueError, match=r"'id' has 65,001 levels"):
        GradientBoostingRegressor().fit(pd.DataFrame({"id": [f"r{i}" for i in range(65_001)] * 2}), np.zeros(130_002))


@each_library
def test_duplicate_or_unsupported_column_is_named_in_the_error(convert):
    with pytest.raises(ValueError, match="more than one column named 'a'"):
        fit_estimator("forest", pd.DataFrame(np.eye(2), columns=["a", "a"]), [0, 1])
    with pytest.raises((TypeError, ValueError), match="'a'"):
        fit_estimator("forest", convert(pd.DataFrame({"a": [[1], [2]]})), [0, 1])

"""Every column type of every library either fits, or raises an error that names the column."""

import sys
from fractions import Fraction
from types import ModuleType

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from gpuforest import CellError, RandomForestRegressor, load

CODES = np.arange(30) % 3
LETTERS = np.array(["a", "b", "c"])[CODES].tolist()
DAYS = pd.to_datetime(CODES, unit="D")

SUPPORTED_COLUMNS = {
    "cut": ("category", lambda: pd.cut(CODES, 3)),
    "qcut": ("category", lambda: pd.qcut(CODES + np.linspace(0, 0.5, 30), 3)),
    "mixed categories": ("category", lambda: pd.Categorical([1, "a", 2.5] * 10)),
    "date categories": ("category", lambda: pd.Categorical(DAYS)),
    "intervals": ("category", lambda: pd.arrays.IntervalArray.from_arrays(CODES, CODES + 1)),
    "periods": ("time", lambda: DAYS.to_period("D")),
    "big-endian float": ("number", lambda: CODES.astype(">f8")),
    "big-endian integer": ("number", lambda: CODES.astype(">i4")),
    "long double": ("number", lambda: CODES.astype(np.longdouble)),
    "float16": ("number", lambda: CODES.astype(np.float16)),
    "sparse": ("number", lambda: pd.arrays.SparseArray(CODES)),
    "bytes": ("category", lambda: np.array(LETTERS, "S").astype(object)),
    "fractions": ("number", lambda: np.array([Fraction(int(code), 3) for code in CODES])),
    "pandas view": ("category", lambda: pd.arrays.ArrowExtensionArray(pa.array(LETTERS, pa.string_view()))),
    "string view": ("category", lambda: pa.array(LETTERS, pa.string_view())),
    "runs": ("number", lambda: pc.run_end_encode(pa.array(CODES))),
    "arrow float16": ("number", lambda: pa.array(CODES.astype(np.float16))),
    "arrow cut": ("category", lambda: pa.array(pd.Series(pd.cut(CODES, 3)))),
    "int128": ("number", lambda: pl.Series(CODES).cast(pl.Int128)),
    "enum": ("category", lambda: pl.Series(LETTERS, dtype=pl.Enum(["c", "b", "a"]))),
    "polars objects": ("category", lambda: pl.Series(LETTERS, dtype=pl.Object)),
}
UNSUPPORTED_COLUMNS = {
    "complex": lambda: CODES * 1j,
    "dictionaries": lambda: np.array([{}] * 30),
    "binary": lambda: pa.array([b"\xff"] * 30),
    "list of views": lambda: pa.array([["a"]] * 30, pa.list_(pa.string_view())),
    "calendar intervals": lambda: pa.array([(1, 1, 1)] * 30, pa.month_day_nano_interval()),
    "categories of lists": lambda: pa.DictionaryArray.from_arrays(CODES, [[1], [2], [3]]),
    "struct": lambda: pl.Series([{"a": 1}] * 30),
}
each_use = pytest.mark.parametrize(
    ("listed", "weights"), [(None, None), (["x"], None), (None, np.arange(30))], ids=["plain", "listed", "zero weight"]
)


def make_table(column):
    table_type = (
        pa.table if isinstance(column, pa.Array) else pl.DataFrame if isinstance(column, pl.Series) else pd.DataFrame
    )
    return table_type({"x": column})


def fit_tree(table, weights=None, listed=None):
    return RandomForestRegressor(1, bootstrap=False, device="cpu", categorical_features=listed).fit(
        table, CODES, weights
    )


@each_use
@pytest.mark.parametrize("name", SUPPORTED_COLUMNS)
def test_supported_column_fits(name, listed, weights):
    kind, make_column = SUPPORTED_COLUMNS[name]
    table = make_table(make_column())
    model = fit_tree(table, weights, listed)
    assert model.schema_.kinds == ["category" if listed else kind]
    assert_allclose(model.predict(table), CODES, atol=1e-12)


@each_use
@pytest.mark.parametrize("name", UNSUPPORTED_COLUMNS)
def test_unsupported_column_is_named(name, listed, weights):
    with pytest.raises(CellError, match="Column 'x'"):
        fit_tree(make_table(UNSUPPORTED_COLUMNS[name]()), weights, listed)


@pytest.mark.parametrize(
    ("dtype", "listed"), [("f2", [0]), (">f8", [0]), ("g", [0]), ("m8[h]", None), (">M8[Y]", None)]
)
def test_arrays_of_rare_dtypes_fit(dtype, listed):
    X = CODES[:, None].astype(dtype)
    model = fit_tree(X, listed=listed)
    assert model.schema_.kinds == ["category" if listed else "time"]
    assert_allclose(model.predict(X), CODES, atol=1e-12)


def test_cudf_frames_and_series_are_copied_explicitly(monkeypatch):
    class DataFrame:
        """Like cuDF's, it has no implicit conversion to a host array."""

        columns = ("x",)

        def to_arrow(self, preserve_index=None):
            return pa.table({"x": pa.array(LETTERS).dictionary_encode()})

    cudf = ModuleType("cudf")
    cudf.DataFrame = DataFrame
    cudf.Series = type("Series", (), {"__module__": "cudf.core.series", "to_pandas": lambda _: pd.Series(CODES)})
    monkeypatch.setitem(sys.modules, "cudf", cudf)
    model = RandomForestRegressor(1, bootstrap=False, device="cpu").fit(DataFrame(), cudf.Series())
    assert_allclose(model.predict(DataFrame()), CODES, atol=1e-12)


def test_time_column_accepts_only_its_training_type(tmp_path):
    tables = {
        "dates": pd.DataFrame({"t": DAYS}),
        "durations": pd.DataFrame({"t": pd.to_timedelta(CODES, "h")}),
        "times of day": pd.DataFrame({"t": pd.to_datetime(CODES, unit="h").time}),
    }
    for time_type, table in tables.items():
        fit_tree(table).save(tmp_path / "model")
        model = load(tmp_path / "model")
        assert_allclose(model.predict(table), CODES, atol=1e-12)
        for other_type in tables.keys() - {time_type}:
            with pytest.raises(CellError, match=f"'t', row 0.* held {time_type} in training"):
                model.predict(tables[other_type])


@pytest.mark.parametrize("names", [["400", "410"], ["0", "1"]])
def test_names_made_of_digits_are_feature_names(names, tmp_path):
    X = np.column_stack([CODES, CODES])
    fit_tree(pd.DataFrame(X, columns=names)).save(tmp_path / "model")
    assert_array_equal(load(tmp_path / "model").feature_names_in_, names)
    assert not hasattr(fit_tree(pd.DataFrame(X)), "feature_names_in_")

"""Reads pandas, Polars and Arrow tables, and arrays of objects, as numeric tiles."""

import warnings
from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pyarrow as pa

from gpuforest.data import columns
from gpuforest.data.cell_errors import map_columns
from gpuforest.data.dates import parse_dates
from gpuforest.data.schema import Kind, Schema
from gpuforest.data.text_content import TextContent, has_repeated_levels
from gpuforest.errors import CellError

_MAX_EAGER_CELLS = 1 << 20
"""A table of up to this size is converted at once, since threads that make short calls to Arrow contend for the GIL."""
_WIDE_INTEGERS = nw.Int128, nw.UInt128
"""Neither NumPy nor Arrow has these."""
_DATE_HINT = "Convert the column to dates, or list it in categorical_features."
_NUMBER_HINT = "Convert the column to numbers, or list it in categorical_features."


class Frame:
    input_array = None
    """As in `Matrix`. Results for a frame are always on the host."""

    def __init__(self, frame: nw.DataFrame, has_names: bool = True) -> None:
        self._frame, self._keys, self._dtypes = frame, frame.columns, frame.schema.dtypes()
        self.shape = frame.shape
        self.names = [str(key) for key in self._keys] if has_names else None
        self.has_text_names = self.names == self._keys

    @classmethod
    def from_native(cls, table: Any) -> "Frame":
        if nw.dependencies.is_cudf_dataframe(table):  # Its columns refuse every implicit copy to the host.
            table = table.to_arrow(preserve_index=False)
        try:
            return cls(nw.from_native(pa.table(table) if isinstance(table, pa.RecordBatch) else table, eager_only=True))
        except nw.exceptions.DuplicateError:
            name = Counter(getattr(table, "column_names", None) or table.columns).most_common(1)[0][0]
            raise ValueError(f"X has more than one column named {name!r}.") from None

    @classmethod
    def from_objects(cls, cells: np.ndarray) -> "Frame":
        arrays = map_columns(lambda index: columns.from_objects(cells[:, index], index), range(cells.shape[1]))
        return cls(_from_columns(arrays, range(len(arrays))), has_names=False)

    def take(self, rows: np.ndarray) -> "Frame":
        try:
            frame = self._frame[rows.tolist()]
        except (pa.ArrowException, ValueError):  # Libraries cannot take rows of views, runs or swapped bytes.
            frame = _from_columns(map_columns(self.get_column, range(self.shape[1])), self._keys)[rows.tolist()]
        return Frame(frame, has_names=self.names is not None)

    def _get_label(self, index: int) -> str | int:
        return self.names[index] if self.names else index

    def _is_numeric(self, index: int) -> bool:
        dtype = self._dtypes[index]
        return dtype.is_float() or (dtype.is_integer() and dtype not in _WIDE_INTEGERS)

    def get_column(self, index: int) -> columns.Column:
        key, label = self._keys[index], self._get_label(index)
        try:
            if self._frame.implementation.is_pandas_like():  # A narwhals series would double the time.
                return columns.normalize(columns.from_pandas(self._frame.to_native()[key], label), label)
            series, dtype = self._frame.get_column(key), self._dtypes[index]
            if isinstance(native := series.to_native(), pa.ChunkedArray):
                column = native
            elif dtype == nw.Object:
                column = columns.from_objects(native.to_numpy(), label)
            else:
                column = (series.cast(nw.Float64) if dtype in _WIDE_INTEGERS else series).to_arrow()
            return columns.normalize(column, label)
        except pa.ArrowException as error:
            raise CellError(label, 0, f"the column's type cannot be converted ({error}).") from None

    def infer_kind(self, index: int) -> Kind:
        if self._is_numeric(index):
            return "number"
        column, label = self.get_column(index), self._get_label(index)
        if (kind := columns.infer_kind(column, label)) != "category":
            return kind
        if not columns.is_text(column) and has_repeated_levels(column):
            return kind
        content = TextContent(column)
        if columns.is_text(column):  # The levels of a category type are labels, whatever they resemble.
            if content.has_dates() and not content.has_few_levels():
                parse_dates(column, label, _DATE_HINT)  # Raises now, together with the errors of other columns.
                return "time"
            if content.has_numbers(skip_missing=False):
                row, cell = columns.find_first_non_number(column)
                raise CellError(label, row, f"{cell!r} is text in a column of mostly numbers. {_NUMBER_HINT}")
            if quantity := content.find_quantity():
                row, cell = quantity
                if not content.has_few_levels():
                    raise CellError(label, row, f"{cell!r} is a number with a unit or a symbol. {_NUMBER_HINT}")
                message = f"Column {label!r} has numbers such as {cell!r}, which count as unordered levels."
                warnings.warn(f"{message} {_NUMBER_HINT}", stacklevel=2)
        return "identifier" if content.has_identifiers() else "category"

    def get_time_type(self, index: int) -> str:
        """For a column of kind "time". If it is text, it holds dates."""
        return columns.get_time_type(self.get_column(index)) or "dates"

    def make_reader(self, schema: Schema, indices: list[int]) -> Callable[[slice], np.ndarray]:
        """Return a function that reads a slice of rows from the columns at `indices`, which `schema` describes."""
        # Integer and float columns are read together, in one call.
        is_numeric = [kind == "number" and self._is_numeric(i) for kind, i in zip(schema.kinds, indices, strict=True)]
        numeric_features = np.flatnonzero(is_numeric)
        keys = [self._keys[indices[feature]] for feature in numeric_features]
        numbers = self._frame if keys == self._keys else self._frame[:, [indices[f] for f in numeric_features]]

        def open_column(feature: int) -> Callable[[slice], np.ndarray | float]:
            kind, label = schema.kinds[feature], schema.get_label(feature)
            if kind == "identifier":
                return lambda _: 0.0  # No tree splits a constant.
            column = self.get_column(indices[feature])
            if kind == "time" and columns.is_text(column):
                column = parse_dates(column, label, "The column held dates or times in training.")
            columns.check_kind(column, kind, schema.time_types[feature] if schema.time_types else "", label)
            if kind != "category":
                return lambda rows: columns.as_numbers(column[rows])
            levels = pa.array(schema.levels[feature], pa.large_string())
            return lambda rows: columns.as_level_indices(column[rows], levels)

        other_features = np.flatnonzero(np.logical_not(is_numeric)).tolist()
        other_columns = dict(zip(other_features, map_columns(open_column, other_features), strict=True))

        def read(rows: slice) -> np.ndarray:
            if not other_columns:
                return _read_floats(numbers, rows)
            tile = np.empty((len(schema), rows.stop - rows.start))
            if keys:
                tile[numeric_features] = _read_floats(numbers, rows).T
            for feature, read_column in other_columns.items():
                tile[feature] = read_column(rows)
            return tile.T

        if other_columns and self.shape[0] * len(schema) <= _MAX_EAGER_CELLS:
            converted = read(slice(0, self.shape[0]))
            return lambda rows: converted[rows]
        return read


def _from_columns(arrays: list[columns.Column], keys: Iterable[object]) -> nw.DataFrame:
    return nw.from_native(pa.table(arrays, [str(key) for key in keys]), eager_only=True)


def _read_floats(numbers: nw.DataFrame, rows: slice) -> np.ndarray:
    if numbers.implementation.is_pandas_like():  # narwhals would inspect every column first.
        return numbers.to_native().iloc[rows].to_numpy(np.float64, na_value=np.nan)
    return numbers[rows].to_numpy().astype(np.float64, copy=False)

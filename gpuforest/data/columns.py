"""Converts text, category, boolean, decimal and time columns through Arrow."""

import numbers
from contextlib import suppress
from decimal import Decimal
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gpuforest.data.cell_errors import CellTypeError
from gpuforest.data.schema import UNSEEN_LEVEL, Kind
from gpuforest.errors import CellError
from gpuforest.utils.arrays import get_portable_dtype

Column: TypeAlias = pa.Array | pa.ChunkedArray

MAX_LEVELS = 65_000
MISSING_MARKERS = ["", "na", "n/a", "#n/a", "<na>", "nan", "nat", "null", "none"]

_NUMBER_PATTERN = r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$"
_BOOLEAN_ALIASES = {"false": "0", "true": "1", "0": "false", "1": "true"}
_NANOSECONDS_PER_UNIT = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}
_VIEW_REPLACEMENTS = {pa.string_view(): pa.large_string(), pa.binary_view(): pa.large_binary()}


def from_objects(cells: np.ndarray, name: str | int) -> Column:
    """Convert an array of objects. If it mixes text and numbers, every cell becomes text."""
    if cells.dtype.kind in "mM":  # Arrow supports only the native byte order, and four units.
        unit = np.datetime_data(cells.dtype)[0]
        return pa.array(cells.astype(f"{cells.dtype.kind}8[{unit if unit in _NANOSECONDS_PER_UNIT else 'us'}]"))
    with suppress(pa.ArrowException, OverflowError, TypeError, UnicodeError):
        column = pa.array(cells, from_pandas=True)
        if not pa.types.is_nested(column.type):
            return column
    values = []
    for row, cell in enumerate(cells):
        is_missing = cell is None or type(cell).__name__ in ("NAType", "NaTType")
        if not is_missing and not isinstance(cell, str | numbers.Real | Decimal | np.bool_):
            raise CellTypeError(name, row, f"argument must be a string or a number, not {type(cell).__name__}.")
        values.append(None if is_missing or cell != cell else cell)
    if not any(isinstance(value, str) for value in values):
        return pa.array(np.array(values, np.float64), from_pandas=True)
    texts = [None if value is None else str(value).encode(errors="backslashreplace") for value in values]
    return pa.array(texts, pa.string())


def from_pandas(series: Any, name: str | int) -> Column:
    dtype = series.dtype
    if dtype.name == "category":
        codes, categories = series.array.codes, dtype.categories
        # `pandas.cut` makes intervals, and the categories may also mix text with numbers, or be tuples.
        if categories.inferred_type in ("interval", "mixed", "mixed-integer"):
            values = pa.array(list(map(str, categories)), pa.string())
        elif categories.dtype.name in ("str", "string"):  # Saves building a series.
            values = pa.array(categories.array)
        else:
            values = from_pandas(categories.to_series(), name)
        indices = pa.array(codes, mask=codes < 0 if codes.min(initial=0) < 0 else None)
        return pa.DictionaryArray.from_arrays(indices, _combine_chunks(values), safe=False)
    if dtype.name.startswith("interval"):
        return from_pandas(series.astype("category"), name)
    if dtype.name.startswith("period"):
        return from_pandas(series.dt.start_time, name)
    if dtype.name.startswith("Sparse"):
        return from_pandas(series.sparse.to_dense(), name)
    if dtype == np.dtype(object):
        return from_objects(series.to_numpy(), name)
    if dtype.kind == "c":
        raise CellError(name, 0, "Complex data not supported.")
    return pa.array(
        series.to_numpy(get_portable_dtype(dtype)) if isinstance(dtype, np.dtype) else series, from_pandas=True
    )


def materialize(column: Column) -> Column:
    """Expand views and runs, whose rows Arrow cannot take or filter."""
    if pa.types.is_run_end_encoded(column.type):
        column = pc.run_end_decode(column)
    return column.cast(_VIEW_REPLACEMENTS[column.type]) if column.type in _VIEW_REPLACEMENTS else column


def normalize(column: Column, name: str | int) -> Column:
    """Convert the rarer types, for which Arrow lacks functions, to common ones. Raise for an unsupported type."""
    column = materialize(column)
    dtype = column.type
    if isinstance(dtype, pa.BaseExtensionType):
        if dtype.extension_name.startswith("pandas."):
            return from_pandas(_as_chunked(column).to_pandas(), name)
        return normalize(_combine_chunks(column).storage, name)
    if pa.types.is_dictionary(dtype) and dtype.value_type not in (pa.string(), pa.large_string()):
        chunks = [_convert_dictionary_to_text(chunk, name) for chunk in _as_chunked(column).chunks]
        return pa.chunked_array(chunks, pa.dictionary(dtype.index_type, pa.large_string()))
    if pa.types.is_float16(dtype):
        return column.cast(pa.float32())
    if dtype in (pa.binary(), pa.large_binary()) or pa.types.is_fixed_size_binary(dtype):
        with suppress(pa.ArrowException):  # HDF5, FITS and ARFF readers give text as bytes.
            return column.cast(pa.large_string())
    infer_kind(column, name)
    return column


def _convert_dictionary_to_text(chunk: pa.DictionaryArray, name: str | int) -> pa.DictionaryArray:
    levels = as_text(normalize(chunk.dictionary, name))
    return pa.DictionaryArray.from_arrays(chunk.indices, _combine_chunks(levels))


def _as_chunked(column: Column) -> pa.ChunkedArray:
    return column if isinstance(column, pa.ChunkedArray) else pa.chunked_array([column])


def _combine_chunks(column: Column) -> pa.Array:
    return column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column


def _unwrap_single_chunk(column: Column) -> Column:
    return column.chunk(0) if isinstance(column, pa.ChunkedArray) and column.num_chunks == 1 else column


def is_text(column: Column) -> bool:
    return column.type in (pa.string(), pa.large_string(), pa.string_view())


def trim_cells(cells: Column) -> Column:
    """Trim whitespace, and replace each marker of a missing number or date with null."""
    cells = pc.utf8_trim_whitespace(cells.cast(pa.large_string()))
    return pc.if_else(pc.is_in(pc.ascii_lower(cells), pa.array(MISSING_MARKERS, cells.type)), None, cells)


def infer_kind(column: Column, name: str | int) -> Kind:
    """Return the kind that the type of `column` implies. Raise for a type that no kind accepts."""
    dtype, types = column.type, pa.types
    if is_text(column) or types.is_dictionary(dtype):
        return "category"
    if get_time_type(column):
        return "time"
    predicates = types.is_integer, types.is_floating, types.is_decimal, types.is_boolean, types.is_null
    if any(predicate(dtype) for predicate in predicates):
        return "number"
    raise CellError(name, 0, f"a column must hold numbers, booleans, text, categories, dates or times; got {dtype}.")


def get_time_type(column: Column) -> str:
    """Return the entry of `Schema.time_types` for `column`."""
    if pa.types.is_timestamp(column.type) or pa.types.is_date(column.type):
        return "dates"
    return "durations" if pa.types.is_duration(column.type) else "times of day" if pa.types.is_time(column.type) else ""


def find_first_non_number(column: Column) -> tuple[int, str]:
    """Return the row and text of the first cell that is not a number, or else of the first that is not null."""
    texts = as_text(column)
    row = pc.index(pc.match_substring_regex(texts, _NUMBER_PATTERN), False).as_py()
    row = row if row >= 0 else pc.index(texts.is_valid(), True).as_py()
    return row, texts[row].as_py()


def check_kind(column: Column, kind: str, time_type: str, name: str | int) -> None:
    """Raise unless `column` is of the `kind` and, if that is known, the `time_type` that it had in training."""
    if column.null_count == len(column):
        return
    is_other_kind = infer_kind(column, name) != kind != "category"
    if is_other_kind or time_type not in ("", get_time_type(column)):
        row, cell = find_first_non_number(column)
        expected = "numbers" if kind == "number" else "dates or times" if is_other_kind else time_type
        raise CellError(name, row, f"{cell!r} has type {column.type}, but the column held {expected} in training.")


def as_text(column: Column) -> Column:
    """Convert to the form in which levels are matched: 1, 1.0 and "1" are the same level."""
    if pa.types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    if pa.types.is_timestamp(column.type):
        column = column.cast(pa.timestamp("us"), safe=False)
    if not pa.types.is_floating(column.type):
        return column.cast(pa.large_string())
    is_integer = pc.and_(pc.equal(pc.floor(column), column), pc.less(pc.abs(column), 2.0**63))
    integers = pc.if_else(is_integer, column, None).cast(pa.int64(), safe=False)
    return pc.coalesce(as_text(integers), pc.if_else(pc.is_nan(column), None, column).cast(pa.large_string()))


def as_numbers(column: Column) -> np.ndarray:
    """Convert to float64, with NaN for null. Times become microseconds since 1970 in UTC, or since midnight."""
    if column.null_count == len(column):
        return np.full(len(column), np.nan)
    if pa.types.is_date(column.type):
        column = column.cast(pa.timestamp("ms"))
    if not pa.types.is_temporal(column.type):
        return np.asarray(column.cast(pa.float64(), safe=False))
    ticks = column.cast(pa.int32() if column.type.bit_width == 32 else pa.int64())
    tick_counts, nanoseconds = np.asarray(ticks.fill_null(0)), _NANOSECONDS_PER_UNIT[column.type.unit]
    # Split before converting, since float64 cannot represent a current date in nanoseconds.
    microseconds = (
        tick_counts // 1000 + tick_counts % 1000 / 1000 if nanoseconds == 1 else tick_counts * (nanoseconds / 1000)
    )
    return np.where(np.asarray(ticks.is_valid()), microseconds, np.nan)


def count_texts(column: Column) -> tuple[pa.Array, np.ndarray]:
    """Return the distinct values other than null, as text and in order of appearance, and their counts."""
    column = _unwrap_single_chunk(column)
    if isinstance(column, pa.DictionaryArray) and pc.count_distinct(column.dictionary).as_py() == len(
        column.dictionary
    ):
        codes, counts = pc.value_counts(column.indices.drop_null()).flatten()
        return as_text(column.dictionary.take(codes)), np.asarray(counts)
    texts, counts = pc.value_counts(as_text(column).drop_null()).flatten()
    return texts, np.asarray(counts)


def find_levels(column: Column, name: str | int) -> list[str]:
    """Return the distinct values as text, most frequent first, with ties in order of appearance."""
    texts, counts = count_texts(column)
    if len(texts) > MAX_LEVELS:
        raise CellError(
            name,
            pc.index(as_text(column), texts[MAX_LEVELS]).as_py(),
            f"{name!r} has {len(texts):,} levels, but at most {MAX_LEVELS:,} are allowed. "
            "Drop it if it identifies rows, or merge its rare levels.",
        )
    return texts.take(np.argsort(-counts, kind="stable")).to_pylist()


def as_level_indices(column: Column, levels: pa.Array) -> np.ndarray:
    """Return each cell's index in `levels` as float64: NaN if it is null, and `UNSEEN_LEVEL` if it is not there."""
    column = _unwrap_single_chunk(column)
    if isinstance(column, pa.DictionaryArray) and len(column.dictionary) < len(column):
        indices_by_code = np.append(as_level_indices(column.dictionary, levels), np.nan)
        codes = column.indices.cast(pa.int64()).fill_null(-1) if column.null_count else column.indices
        return indices_by_code.take(np.asarray(codes))
    texts = as_text(column)
    indices = pc.index_in(texts, levels)
    if len(levels) <= 2:  # Booleans match 0 and 1, as they do in an array.
        aliases = pa.array([_BOOLEAN_ALIASES.get(level, level) for level in levels.to_pylist()], levels.type)
        indices = pc.coalesce(indices, pc.index_in(texts, aliases))
    if not indices.null_count:
        return np.asarray(indices, np.float64)
    return np.where(np.asarray(texts.is_valid()), np.asarray(indices.fill_null(int(UNSEEN_LEVEL))), np.nan)

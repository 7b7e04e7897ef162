"""Arrow columns whose cells hold many features: lists of numbers of one length, or packed bits."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gpuforest.data.bits import unpack_bytes
from gpuforest.data.columns import Column, materialize
from gpuforest.data.packed_bits import BitMatrix
from gpuforest.errors import CellError

_NUMERIC_TYPE_TESTS = pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean
_CONTROL_CHARACTER = r"[\x00-\x08\x0e-\x1f]"
"""Other than whitespace. Packed bits are valid UTF-8 if no byte has its first bit set."""
_N_BITS_KEY = b"gpuforest.n_bits"
"""In a schema's metadata, it marks a table whose only column is packed bits."""


def name_elements(name: str, n_elements: int) -> list[str]:
    return [f"{name}[{index}]" for index in range(n_elements)]


def is_binary(column: Column) -> bool:
    dtype = column.type
    return dtype in (pa.binary(), pa.large_binary(), pa.binary_view()) or pa.types.is_fixed_size_binary(dtype)


def _is_list(column: Column) -> bool:
    return isinstance(column.type, pa.ListType | pa.LargeListType | pa.FixedSizeListType)


def is_vector_column(column: Column) -> bool:
    """Bytes are bits unless they are printable text, as some writers store it."""
    if not is_binary(column):
        return _is_list(column)
    try:
        text = materialize(column).cast(pa.large_string())
    except pa.ArrowInvalid:
        return True
    return bool(pc.any(pc.match_substring_regex(text, _CONTROL_CHARACTER)).as_py())


def count_elements(column: Column) -> int:
    """Return the number of features in the first cell that is not null."""
    cells = materialize(column).drop_null()
    return len(cells[0].as_py()) * (8 if is_binary(column) else 1) if len(cells) else 0


def _check_lengths(lengths: Column, expected: int, name: str, unit: str) -> None:
    if (row := pc.index(pc.not_equal(lengths, expected), True).as_py()) >= 0:
        raise CellError(name, row, f"every cell must have {expected} {unit}; got {lengths[row].as_py()}.")


def _read_bytes(column: Column, name: str, n_bits: int) -> np.ndarray:
    """Return uint8 (rows, bytes)."""
    n_bytes, column = -(-n_bits // 8), materialize(column)
    _check_lengths(pc.binary_length(column).fill_null(0), n_bytes, name, "bytes of packed bits")
    cells = pa.chunked_array(column).cast(pa.binary(n_bytes)).combine_chunks()
    return np.frombuffer(cells.buffers()[1] or b"", np.uint8, len(cells) * n_bytes, cells.offset * n_bytes).reshape(
        -1, n_bytes
    )


def split_elements(column: Column, name: str, n_elements: int) -> list[Column]:
    """Return a column for each element. The elements of a null list are missing."""
    if is_binary(column):
        return list(map(pa.array, unpack_bytes(_read_bytes(column, name, n_elements)).T[:n_elements].copy()))
    if not _is_list(column) or not any(test(column.type.value_type) for test in _NUMERIC_TYPE_TESTS):
        raise CellError(name, 0, f"the column must hold packed bits or lists of numbers; got {column.type}.")
    _check_lengths(pc.list_value_length(column), n_elements, name, "elements")
    flat, elements = pc.list_flatten(column).cast(pa.float64(), safe=False), np.full((n_elements, len(column)), np.nan)
    elements[:, np.asarray(column.is_valid())] = np.asarray(flat).reshape(-1, n_elements).T
    return list(map(pa.array, elements))


def make_bit_table(column: Column, name: str, n_bits: int, has_names: bool) -> pa.Table:
    """Return a table that estimators read as packed bits. With `has_names`, its features are `name_elements`."""
    _read_bytes(column, name, n_bits)  # Raises now, with the name of the column.
    return pa.table([materialize(column)], [name if has_names else ""], metadata={_N_BITS_KEY: str(n_bits)})


def open_bit_table(table: object) -> BitMatrix | None:
    """Return None unless `table` is from `make_bit_table`."""
    if not isinstance(table, pa.Table) or _N_BITS_KEY not in (table.schema.metadata or {}):
        return None
    (name,), n_bits = table.column_names, int(table.schema.metadata[_N_BITS_KEY])
    return BitMatrix(_read_bytes(table[0], name, n_bits), n_bits, name_elements(name, n_bits) if name else None)

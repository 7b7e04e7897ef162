"""Opens and validates the `X` of every estimator.

`frames` and `columns` are imported on first use, so that numeric arrays do not pay for importing Arrow.
"""

import warnings
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, TypeAlias, cast

import numpy as np
from scipy import sparse

from gpuforest.data.cell_errors import map_columns
from gpuforest.data.matrices import Matrix
from gpuforest.data.schema import Schema, find_columns
from gpuforest.data.sparse_matrices import SparseMatrix
from gpuforest.utils.arrays import is_on_device
from gpuforest.utils.text import format_list

if TYPE_CHECKING:
    from gpuforest.data.frames import Frame

Table: TypeAlias = "Matrix | Frame"

MAX_TRAINING_ROWS = 100_000_000
MAX_COLUMNS = 500_000


def open_table(X: Any) -> Table:
    """Wrap `X` without copying it. A GPU array must already be a CuPy array."""
    if hasattr(X, "columns") or hasattr(X, "column_names"):
        from gpuforest.data.frames import Frame
        from gpuforest.data.vector_columns import open_bit_table

        return open_bit_table(X) or Frame.from_native(X)
    if not (sparse.issparse(X) or is_on_device(X)):
        X = _as_array(X)
    if X.ndim != 2:
        raise ValueError(
            f"X must have 2 dimensions; got shape {X.shape}. Reshape your data: "
            "X.reshape(-1, 1) for one feature, or X.reshape(1, -1) for one sample."
        )
    if X.dtype.kind == "c":
        raise ValueError(f"Complex data not supported: X must be real; got dtype {X.dtype}.")
    if X.dtype.kind not in "biuf":
        from gpuforest.data.frames import Frame

        return Frame.from_objects(X)
    return SparseMatrix(X) if sparse.issparse(X) else Matrix(X)


def _as_array(X: Any) -> np.ndarray:
    if np.ma.isMaskedArray(X):
        return np.where(np.ma.getmaskarray(X), np.nan, np.asarray(X))
    array = np.asarray(X)
    # NumPy converts the numbers in a list to text if any cell is text.
    return np.array(X, object) if array.dtype.kind in "SU" else array


def read_row_labels(X: Any) -> np.ndarray | None:
    """Return the index of a pandas frame, with labels other than numbers and times as text. None if it is 0, 1, ..."""
    index = getattr(X, "index", None)
    if not type(index).__module__.startswith("pandas"):
        return None
    labels = np.array(index)
    if labels.dtype.kind in "iu" and np.array_equal(labels, np.arange(len(labels))):
        return None
    if labels.dtype.kind in "biufmM":
        return labels
    return np.array([label if type(label) is int else str(label) for label in labels], object)


def check_training_shape(table: Table) -> None:
    n_rows, n_columns = table.shape
    for count, unit in [(n_rows, "sample"), (n_columns, "feature")]:
        if count == 0:
            raise ValueError(f"X has 0 {unit}(s) (shape={table.shape}) while a minimum of 1 is required.")
    for count, limit, unit in [(n_rows, MAX_TRAINING_ROWS, "rows"), (n_columns, MAX_COLUMNS, "columns")]:
        if count > limit:
            raise ValueError(f"X must have at most {limit:,} {unit} for training; got {count:,}.")


def infer_schema(table: Table, categorical_features: Any) -> Schema:
    """The columns that `categorical_features` lists are categorical, whatever they hold."""
    names, n_columns = table.names, table.shape[1]
    listed: set[int] = set()
    if categorical_features is not None and not isinstance(categorical_features, str):
        listed.update(find_columns(categorical_features, names, n_columns, "categorical_features"))
    if isinstance(table, Matrix) and not listed:  # A sparse matrix may have many more columns than nonzeros.
        return Schema(names, ["number"] * n_columns, [[]] * n_columns, None, names is not None)

    def infer_column(index: int) -> tuple[str, list[str], str]:
        kind = "category" if index in listed else table.infer_kind(index)
        if kind == "category":
            from gpuforest.data.columns import find_levels, normalize

            label = names[index] if names else index
            return kind, find_levels(normalize(table.get_column(index), label), label), ""
        return kind, [], cast("Frame", table).get_time_type(index) if kind == "time" else ""

    kinds, levels, time_types = map(list, zip(*map_columns(infer_column, range(n_columns)), strict=True))
    has_text_names = names is not None and table.has_text_names
    schema = Schema(names, kinds, levels, time_types if "time" in kinds else None, has_text_names)
    if identifiers := [schema.get_label(index) for index, kind in enumerate(kinds) if kind == "identifier"]:
        warnings.warn(describe_identifiers(identifiers, n_columns, "list it in categorical_features"), stacklevel=2)
    return schema


def describe_identifiers(labels: Sequence[str | int], n_columns: int, remedy: str) -> str:
    """Return the note that the columns `labels` are left out. Raise if they are all of the `n_columns`."""
    problem = f"{format_list(labels)}, whose text is distinct in nearly every row, as an ID is"
    if len(labels) == n_columns:
        raise ValueError(f"No feature remains after leaving out {problem}. Add columns that describe the rows.")
    return f"Leaving out {problem}. To use such a column, {remedy}."


def match_columns(table: Table, schema: Schema, estimator_name: str) -> list[int]:
    """Return the index in `table` of each training column: by name if both have names, and otherwise by position."""
    if schema.names is None or table.names is None:
        if table.shape[1] != len(schema):
            raise ValueError(
                f"X has {table.shape[1]} features, but {estimator_name} is expecting {len(schema)} features as input."
            )
        return list(range(len(schema)))
    index_by_name = {name: index for index, name in enumerate(table.names)}
    required = [name for name, kind in zip(schema.names, schema.kinds, strict=True) if kind != "identifier"]
    if missing := [name for name in required if name not in index_by_name]:
        raise ValueError(f"X lacks columns that the model was trained on: {format_list(missing)}.")
    return [index_by_name.get(name, -1) for name in schema.names]  # An identifier is never read.

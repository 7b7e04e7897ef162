"""Reads host and device arrays of numbers as tiles."""

from collections.abc import Callable
from typing import Any

import numpy as np

from gpuforest.data.schema import UNSEEN_LEVEL, Schema
from gpuforest.utils.arrays import Array, get_namespace, get_portable_dtype, to_host


class Matrix:
    names: list[str] | None = None
    has_text_names = True
    """As in `Frame`, if there are names."""

    def __init__(self, values: Array) -> None:
        self.values, self.shape = values, values.shape
        self.input_array = values
        """Results are returned on the device of this array."""

    def take(self, rows: np.ndarray) -> "Matrix":
        return Matrix(self.values[get_namespace(self.values).asarray(rows)])

    def infer_kind(self, _: int) -> str:
        return "number"

    def get_column(self, index: int) -> Any:
        import pyarrow as pa

        values = to_host(self._read_dense(slice(None), slice(index, index + 1))[:, 0])
        return pa.array(values.astype(get_portable_dtype(values.dtype), copy=False), from_pandas=True)

    def _read_dense(self, rows: slice, features: slice) -> Array:
        return self.values[rows, features]

    def make_reader(self, schema: Schema, indices: list[int]) -> Callable[[slice], Array]:
        """As `Frame.make_reader`. `indices` must be consecutive."""
        features = slice(indices[0], indices[-1] + 1)
        if "category" not in schema.kinds:
            return lambda rows: self._read_dense(rows, features)
        levels = {f: _parse_levels(schema.levels[f], self.values.dtype) for f in np.flatnonzero(schema.categorical)}

        def read(rows: slice) -> Array:
            tile = self._read_dense(rows, features).astype(np.float64)
            for feature, values in levels.items():
                tile[:, feature] = _find_level_indices(tile[:, feature], values)
            return tile

        return read


def _parse_levels(levels: list[str], dtype: np.dtype) -> np.ndarray:
    """Return each level as an array of `dtype` would hold it. A non-numeric level is NaN, which matches nothing."""

    def parse_level(level: str) -> float:
        try:
            return float({"false": "0", "true": "1"}.get(level, level))
        except ValueError:
            return np.nan

    return np.array([*map(parse_level, levels), np.nan], dtype if dtype.kind == "f" else np.float64).astype(np.float64)


def _find_level_indices(column: Array, levels: np.ndarray) -> Array:
    xp, order = get_namespace(column), np.argsort(levels)
    sorted_levels = xp.asarray(levels[order])
    index = xp.minimum(xp.searchsorted(sorted_levels, xp.ascontiguousarray(column)), len(levels) - 1)
    return xp.where(
        sorted_levels[index] == column, xp.asarray(order)[index], xp.where(xp.isnan(column), np.nan, UNSEEN_LEVEL)
    )

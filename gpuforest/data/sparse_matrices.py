"""Reads a SciPy sparse matrix: as its nonzeros, or as dense tiles for code that needs those."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any, TypeGuard

import numpy as np
from scipy import sparse

from gpuforest.data.matrices import Matrix
from gpuforest.data.schema import Schema
from gpuforest.utils.arrays import Array

_MAX_SPARSE_DENSITY = 0.1
"""With a larger fraction of nonzeros, dense tiles are faster."""
_MAX_GROUP_CELLS = 1 << 18


class SparseMatrix(Matrix):
    def __init__(self, values: Any) -> None:
        values = sparse.csr_array(values)
        if not values.has_canonical_format:
            values = values.copy()
            values.sum_duplicates()
        super().__init__(values)
        self.density = values.nnz / max(1, values.shape[0] * values.shape[1])

    def take(self, rows: np.ndarray) -> "SparseMatrix":
        return SparseMatrix(self.values[rows])

    @cached_property
    def _csc_values(self) -> sparse.csc_array:
        return self.values.tocsc()

    def _read_dense(self, rows: slice, features: slice) -> Array:
        if features.stop - features.start == self.shape[1]:
            return self.values[rows].toarray()
        return self._csc_values[:, features][rows].toarray()

    def read_nonzeros(self, schema: Schema, rows: slice) -> sparse.csc_array:
        """Return float64 values, with categories as level indices."""
        tile = self.values[rows].tocsc().astype(np.float64, copy=False)
        if "category" not in schema.kinds:
            return tile
        features = np.flatnonzero(schema.categorical)
        categories = Matrix(tile[:, features].toarray().astype(self.values.dtype))
        levels = categories.make_reader(schema.select(features.tolist()), [0, len(features) - 1])(slice(None))
        columns = np.arange(self.shape[1])
        columns[features] = self.shape[1] + np.arange(len(features))
        return sparse.hstack([tile, sparse.csc_array(levels)], format="csc")[:, columns]


def is_sparse(table: object) -> TypeGuard[SparseMatrix]:
    """Return whether `table` should be binned from its nonzeros."""
    return isinstance(table, SparseMatrix) and table.density <= _MAX_SPARSE_DENSITY


def group_columns(values: sparse.csc_array, max_bins: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield some features and an array with one row for each: its nonzeros, and only enough zeros to give its edges.

    Finding the edges caps the count of a common value, so one with a majority need not be repeated further.
    """
    sizes = np.diff(values.indptr)
    min_widths = np.where(sizes < max_bins, sizes + 1, 2 * sizes)
    widths = np.minimum(2 ** np.ceil(np.log2(min_widths)).astype(np.int64), values.shape[0])
    for width in np.unique(widths):
        members = np.flatnonzero(widths == width)
        for features in np.array_split(members, min(len(members), len(members) * width // _MAX_GROUP_CELLS + 1)):
            columns = np.zeros((len(features), width))
            columns[np.arange(width) < sizes[features, None]] = values[:, features].data
            yield features, columns

"""Bins tables for an imported model, under the input conventions of the library that trained it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from gpuforest.backends.protocol import Backend
from gpuforest.data.matrices import Matrix
from gpuforest.data.schema import Schema
from gpuforest.data.sparse_matrices import SparseMatrix, is_sparse
from gpuforest.data.table import Table, match_columns
from gpuforest.inference.batch import Batch, RowCost, TileFunction
from gpuforest.inference.encoder import Encoder
from gpuforest.utils.arrays import Array
from gpuforest.utils.caching import cache_weakly


@dataclass(frozen=True, eq=False)
class ImportedEncoder(Encoder):
    """`edges` and the trees have the features of `schema`, and then the copies."""

    copied_features: np.ndarray
    """int64: the original of each copy. A tree uses at most one of a feature and its copies."""
    coded_features: np.ndarray
    """int64: the categorical features that hold integer codes. The last level stands for every unlisted code."""
    arrays_hold_codes: bool
    """Whether a numeric array holds level indices, and not levels, for the other categorical features."""
    missing_ranges: np.ndarray | None
    """float64 (2, features): a value above the first row, and at most the second, is missing."""
    absent_is_missing: bool
    """Whether an entry that a sparse matrix lacks is missing, and not 0."""

    @property
    def source_features(self) -> np.ndarray:
        """The feature of `schema` that each feature of `edges` reads."""
        return np.concatenate([np.arange(len(self.schema)), self.copied_features])

    @cache_weakly
    def get_input_schema(self, is_array: bool) -> Schema:
        """Return the schema under which a table is read: its codes are numbers."""
        kinds, levels = list(self.schema.kinds), list(self.schema.levels)
        is_all_codes = is_array and self.arrays_hold_codes
        for feature in np.flatnonzero(self.schema.categorical) if is_all_codes else self.coded_features:
            kinds[feature], levels[feature] = "number", []
        return replace(self.schema, kinds=kinds, levels=levels)

    @cache_weakly
    def _get_level_lookups(self) -> list[np.ndarray]:
        """Return, for each of `coded_features`, the level index of each code up to that of the last level."""
        lookups = []
        for feature in self.coded_features:
            codes = np.array(self.schema.levels[feature], np.int64)
            lookups.append(np.full(codes[-1] + 1, len(codes) - 1, np.uint16))
            lookups[-1][codes] = np.arange(len(codes))
        return lookups

    def make_reader(self, table: Table, estimator_name: str = "the model") -> Callable[[slice], Array]:
        schema = self.get_input_schema(isinstance(table, Matrix))
        if schema.names and table.names and not set(schema.names) <= set(table.names):
            # LightGBM replaces the spaces in a name.
            originals = {key: name for name in table.names for key in (name.replace(" ", "_"), name)}
            schema = replace(schema, names=[originals.get(name, name) for name in schema.names])
        return table.make_reader(schema, match_columns(table, schema, estimator_name))

    def map_tiles(
        self, backend: Backend, table: Table, compute: TileFunction, cost: RowCost, *args: Any, **kwargs: Any
    ) -> tuple[Array, ...]:
        cost = cost.add_bytes(12 * len(self.copied_features))
        return super().map_tiles(backend, self._adapt_table(table), compute, cost, *args, **kwargs)

    def bin_table(self, backend: Backend, table: Table, estimator_name: str = "the model") -> Batch:
        return super().bin_table(backend, self._adapt_table(table), estimator_name)

    def _adapt_table(self, table: Table) -> Table:
        """Expand a sparse matrix, unless it can be binned from its nonzeros."""
        needs_dense_tiles = self.missing_ranges is not None or self.edges.categorical.any()
        if not isinstance(table, SparseMatrix) or (is_sparse(table) and not needs_dense_tiles):
            return table
        return _ExpandedMatrix(table.values, np.nan if self.absent_is_missing else 0.0)

    def _bin_nonzeros(self, backend: Backend, values: sparse.csc_array, _: bool = False) -> tuple[Array, Array]:
        return super()._bin_nonzeros(backend, values, self.absent_is_missing)

    def _make_batch(self, backend: Backend, values: Array, first_row: int) -> Batch:
        xp = backend.xp
        if self.missing_ranges is not None:
            low, high = backend.asarray(self.missing_ranges)
            values = xp.where((values > low) & (values <= high), np.nan, values)
        if len(self.coded_features):
            values = values.astype(np.float64)
            for feature, lookup in zip(self.coded_features.tolist(), self._get_level_lookups(), strict=True):
                codes = values[:, feature]
                indices = xp.where((codes >= 0) & (codes < len(lookup)), codes, len(lookup) - 1).astype(np.int64)
                values[:, feature] = xp.where(xp.isfinite(codes), backend.asarray(lookup)[indices], codes)
        if len(self.copied_features):
            features = self.source_features
            values = values[:, features] if sparse.issparse(values) else values.T[backend.asarray(features)].T
        return super()._make_batch(backend, values, first_row)


class _ExpandedMatrix(Matrix):
    """Reads a CSR matrix as dense tiles, with `fill_value` for the entries that it lacks."""

    def __init__(self, values: sparse.csr_array, fill_value: float) -> None:
        super().__init__(values)
        self._fill_value = fill_value

    def _read_dense(self, rows: slice, features: slice) -> np.ndarray:
        entries = self.values[rows].tocoo()
        tile = np.full(entries.shape, self._fill_value)
        tile[entries.coords] = entries.data
        return tile[:, features]

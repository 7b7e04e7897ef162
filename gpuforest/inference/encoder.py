"""Bins tables on a backend: all at once for training, and tile by tile for prediction."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from gpuforest.backends import choose_backend, to_input_device
from gpuforest.backends.protocol import Backend, ProgressCallback
from gpuforest.data.bin_edges import INFINITE, UNSEEN_MISSING, BinEdges, find_bin_edges
from gpuforest.data.bits import unpack_words, view_words
from gpuforest.data.matrices import Matrix
from gpuforest.data.packed_bins import BitBinning
from gpuforest.data.packed_bits import BitMatrix
from gpuforest.data.schema import Schema
from gpuforest.data.sparse_bins import to_dense_bins
from gpuforest.data.sparse_matrices import SparseMatrix, group_columns, is_sparse
from gpuforest.data.table import Table, match_columns
from gpuforest.errors import CellError
from gpuforest.inference.batch import Batch, RowCost, TileFunction
from gpuforest.utils.arrays import Array, to_host
from gpuforest.utils.caching import cache_weakly
from gpuforest.utils.host_memory import require_host_memory
from gpuforest.utils.progress import ignore_progress

_DEFAULT_ESTIMATOR_NAME = "the model"
_FEATURES_PER_TRAVERSAL, _MAX_EXPANDED_FEATURES = 1024, 16_384
"""One traversal of sparse bins costs as much extra time as expanding this many, while a tile holds enough rows."""


@dataclass(frozen=True, eq=False)
class Encoder:
    """Bins tables that have the columns of the training table.

    Methods that take `estimator_name` use it only in error messages.
    """

    schema: Schema
    edges: BinEdges

    @classmethod
    def fit(cls, backend: Backend, table: Table, schema: Schema, max_bins: int) -> "Encoder":
        if is_sparse(table):
            return cls(schema, _find_sparse_edges(table, schema, max_bins))
        n_rows, n_features, columns = table.shape[0], len(schema), match_columns(table, schema, _DEFAULT_ESTIMATOR_NAME)
        if backend.xp is np:
            require_host_memory(2 * n_rows * n_features, "the binned table", "Use fewer rows or columns.")
        if isinstance(table, BitMatrix):
            table, n_rows = table.find_extremes(), 2
        group_size, categorical = backend.choose_column_group_size(n_rows, n_features), schema.categorical

        def find_group_edges(start: int) -> BinEdges:
            features = list(range(start, min(start + group_size, n_features)))
            read = table.make_reader(schema.select(features), [columns[feature] for feature in features])
            group = backend.asarray(read(slice(0, n_rows)))
            return find_bin_edges(group.T, max_bins, categorical[features])

        return cls(schema, BinEdges.join(backend.map(find_group_edges, range(0, n_features, group_size))))

    def make_reader(self, table: Table, estimator_name: str = _DEFAULT_ESTIMATOR_NAME) -> Callable[[slice], Array]:
        """Return a function that reads a slice of rows, with the columns in training order."""
        return table.make_reader(self.schema, match_columns(table, self.schema, estimator_name))

    def _bin_nonzeros(
        self, backend: Backend, values: sparse.csc_array, absent_is_missing: bool = False
    ) -> tuple[Array, Array]:
        """A sparse table is always on the host. Only its nonzeros cross the bus."""
        from gpuforest.backends.cpu.binning import bin_sparse_values  # Imports Numba.

        X_binned, flags = bin_sparse_values(values, self.edges, absent_is_missing)
        return X_binned if backend.has_sparse_bins else to_dense_bins(X_binned, backend.xp), backend.asarray(flags)

    def _make_batch(self, backend: Backend, values: Array, first_row: int) -> Batch:
        """`values` is an array or a CSC matrix."""
        is_dense = not sparse.issparse(values)
        X_binned, flags = backend.bin_values(values, self.edges) if is_dense else self._bin_nonzeros(backend, values)
        max_flags = int(flags.max()) if len(flags) else 0
        if max_flags & INFINITE:
            row = int(to_host(flags & INFINITE).argmax())
            feature = int(np.isinf(to_host(values[row]) if is_dense else values[[row]].toarray()).argmax())
            problem = "found infinity, but a value must be finite, or NaN if it is missing."
            raise CellError(self.schema.get_label(feature), first_row + row, problem)

        def read_values() -> Array:
            return values if is_dense else backend.asarray(values.toarray())

        return Batch(
            backend,
            self.edges,
            X_binned,
            flags,
            max_flags >= UNSEEN_MISSING,
            read_values,
            None if is_dense else values,
            cache={},
        )

    @cache_weakly
    def _get_bit_binning(self, backend_name: str) -> BitBinning | None:
        backend = choose_backend(backend_name)
        zeros_and_ones = backend.asarray(np.repeat([[0.0], [1.0]], len(self.schema), axis=1))
        bins = to_host(self._make_batch(backend, zeros_and_ones, 0).X_binned)
        return BitBinning.from_bins(bins, self.edges, backend.xp) if len(bins) == len(self.schema) else None

    def _make_bit_batch(self, backend: Backend, packed_bytes: Array, first_row: int) -> Batch:
        words = view_words(packed_bytes)

        def read_values() -> Array:
            return unpack_words(words, len(self.schema))

        if (binning := self._get_bit_binning(backend.name)) is None:
            return self._make_batch(backend, self.make_reader(Matrix(read_values()))(slice(None)), first_row)
        X_binned, flags = binning.bin_words(words, len(self.schema))
        return Batch(backend, self.edges, X_binned, flags, False, read_values, words=words, cache={})

    def map_tiles(
        self,
        backend: Backend,
        table: Table,
        compute: TileFunction,
        cost: RowCost,
        report_progress: ProgressCallback = ignore_progress,
        estimator_name: str = _DEFAULT_ESTIMATOR_NAME,
    ) -> tuple[Array, ...]:
        """Call `compute` on binned tiles of `table`. Return its concatenated results, on the device of `table`."""
        n_rows, n_features = table.shape[0], len(self.schema)
        read, row_bytes, n_values = self.make_reader(table, estimator_name), 12 * n_features, n_features

        def bin_tile(values: Array, rows: slice) -> Batch:
            return self._make_batch(backend, values, rows.start)

        if isinstance(table, BitMatrix):
            read, n_values = table.values.__getitem__, table.values.shape[1] // 4
            if self._get_bit_binning(backend.name):
                row_bytes = 4 * n_features  # A model with projections, or with members of other libraries, unpacks.

            def bin_tile(values: Array, rows: slice) -> Batch:
                return self._make_bit_batch(backend, values, rows.start)

        elif is_sparse(table):
            max_features = min(_FEATURES_PER_TRAVERSAL * cost.n_traversals, _MAX_EXPANDED_FEATURES)
            is_expanded = not backend.has_sparse_bins or n_features <= max_features
            n_values = int(table.density * n_features) + 1
            read, row_bytes = _read_no_columns, 40 * n_values + 128 + 4 * n_features * is_expanded

            def bin_tile(values: Array, rows: slice) -> Batch:
                batch = self._make_batch(backend, table.read_nonzeros(self.schema, rows), rows.start)
                return batch._replace(X_binned=to_dense_bins(batch.X_binned)) if is_expanded else batch

        results = backend.map_rows(
            lambda values, rows: compute(bin_tile(values, rows), rows),
            read,
            n_rows,
            bytes_per_row=cost.n_bytes + row_bytes,
            traversals_per_row=cost.n_traversals + n_values,
            report_progress=report_progress,
        )
        return tuple(to_input_device(result, table.input_array) for result in results)

    def bin_table(self, backend: Backend, table: Table, estimator_name: str = _DEFAULT_ESTIMATOR_NAME) -> Batch:
        """Return all rows of `table` as one batch."""
        n_rows = table.shape[0]
        if is_sparse(table):
            match_columns(table, self.schema, estimator_name)
            return self._make_batch(backend, table.read_nonzeros(self.schema, slice(0, n_rows)), 0)
        X_binned = backend.xp.empty((len(self.edges.low), n_rows), np.uint16)
        flags = backend.xp.zeros(n_rows, np.uint8)

        def store_tile(batch: Batch, rows: slice) -> tuple[()]:
            X_binned[:, rows], flags[rows] = to_dense_bins(batch.X_binned), batch.flags
            return ()

        def read_values() -> Array:
            return backend.asarray(self.make_reader(table)(slice(0, n_rows)))

        self.map_tiles(backend, table, store_tile, RowCost(), estimator_name=estimator_name)
        return Batch(backend, self.edges, X_binned, flags, bool((flags & UNSEEN_MISSING).any()), read_values)


def _read_no_columns(rows: slice) -> np.ndarray:
    return np.empty((rows.stop - rows.start, 0), np.uint8)


def _find_sparse_edges(table: SparseMatrix, schema: Schema, max_bins: int) -> BinEdges:
    categorical, values = schema.categorical, table.read_nonzeros(schema, slice(None))
    groups = [
        (features, find_bin_edges(columns, max_bins, categorical[features]))
        for features, columns in group_columns(values, max_bins)
    ]
    features, edges = zip(*groups, strict=True)
    return BinEdges.join(edges).select(np.argsort(np.concatenate(features)))

"""The arguments of `fit`: validated, and then binned on a backend."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gpuforest.backends.protocol import Backend
from gpuforest.data.cell_errors import renumber_error_rows
from gpuforest.data.packed_bits import BitMatrix
from gpuforest.data.table import Table, check_training_shape, infer_schema
from gpuforest.data.targets import factorize, read_target_names, read_weights
from gpuforest.inference.batch import Batch, RowCost, TileFunction
from gpuforest.inference.encoder import Encoder
from gpuforest.inference.inputs import open_input, read_row_array
from gpuforest.utils.arrays import Array
from gpuforest.utils.progress import ignore_progress


@dataclass(frozen=True)
class TrainingData:
    """The arguments of `fit`, without the rows of weight 0."""

    table: Table
    y: np.ndarray
    weights: np.ndarray | None
    groups: np.ndarray | None
    nonzero_weight_mask: np.ndarray
    """bool (input rows,): the rows that the other fields hold."""
    offsets: np.ndarray | None = None
    """For boosting; not yet validated."""
    target_names: list[str] | None = None

    @classmethod
    def from_inputs(
        cls, X: Any, y: Any, sample_weight: Any = None, groups: Any = None, offset: Any = None
    ) -> "TrainingData":
        table = open_input(X)
        check_training_shape(table)
        if y is None:
            raise ValueError("fit requires y to be passed, but the target y is None.")
        n_rows = table.shape[0]
        groups = None if groups is None else read_row_array(groups, "groups", n_rows)
        if groups is not None and groups.ndim != 1:
            raise ValueError(f"groups must have 1 dimension; got shape {groups.shape}.")
        offsets = None if offset is None else read_row_array(offset, "offset", n_rows)
        y, target_names = read_row_array(y, "y", n_rows), read_target_names(y)
        data = cls(table, y, None, groups, np.ones(n_rows, bool), offsets, target_names)
        if sample_weight is None:
            return data
        return data.multiply_weights(read_weights(read_row_array(sample_weight, "sample_weight", n_rows)))

    def multiply_weights(self, factors: np.ndarray) -> "TrainingData":
        """Multiply the weights by `factors`, and drop the rows whose weight becomes 0."""
        weights = factors / factors.max() * (1 if self.weights is None else self.weights)
        if weights.all():
            return replace(self, weights=weights)
        rows, mask = np.flatnonzero(weights), self.nonzero_weight_mask.copy()
        mask[self.nonzero_weight_mask] = weights > 0
        groups, offsets = (None if values is None else values[rows] for values in (self.groups, self.offsets))
        return TrainingData(
            self.table.take(rows), self.y[rows], weights[rows], groups, mask, offsets, self.target_names
        )

    def remap_error_rows(self) -> AbstractContextManager[None]:
        """Convert the row of a `CellError` to an index in the input, which includes the rows of weight 0."""
        return renumber_error_rows(lambda row: np.flatnonzero(self.nonzero_weight_mask)[row])

    def compute_group_ids(self) -> np.ndarray:
        """Return the index of each row's group. Requires `groups`."""
        assert self.groups is not None
        return factorize(self.groups, "groups")[1]


@dataclass(frozen=True)
class BinnedDataset:
    """A training table, with its encoder and all of its rows binned."""

    table: Table
    encoder: Encoder
    batch: Batch

    @classmethod
    def from_table(
        cls,
        backend: Backend,
        table: Table,
        categorical_features: Any,
        max_bins: int,
        target_names: list[str] | None = None,
    ) -> "BinnedDataset":
        schema = replace(infer_schema(table, categorical_features), target_names=target_names)
        if isinstance(table, BitMatrix):  # On the backend, so that any later read of its values unpacks them there.
            table = BitMatrix(backend.asarray(table.values), table.shape[1])
            table = table.to_sparse_if_smaller() if backend.has_sparse_bins else table
        encoder = Encoder.fit(backend, table, schema, max_bins)
        return cls(table, encoder, encoder.bin_table(backend, table))

    @property
    def backend(self) -> Backend:
        return self.batch.backend

    def _take_bins(self, rows: Array, read_values: Callable[[], Array]) -> Batch:
        """Omit `nonzeros`, since taking any rows from those scans the whole table."""
        return self.batch._replace(nonzeros=None).take(rows)._replace(read_values=read_values)

    def take(self, rows: np.ndarray) -> Batch:
        """Return the rows at the host indices `rows`. Only those rows of the table are read again."""

        def read_values() -> Array:
            return self.backend.asarray(self.encoder.make_reader(self.table.take(rows))(slice(0, len(rows))))

        return self._take_bins(self.backend.asarray(rows), read_values)

    def map_tiles(self, compute: TileFunction, cost: RowCost) -> tuple[Array, ...]:
        """As `Encoder.map_tiles`, without binning again. The results stay on the backend."""

        def compute_tile(_: Array, rows: slice) -> tuple[Array, ...]:
            def read_values() -> Array:
                return self.backend.asarray(self.encoder.make_reader(self.table)(rows))

            return compute(self._take_bins(rows, read_values), rows)

        return self.backend.map_rows(
            compute_tile,
            lambda rows: self.batch.flags[rows, None],
            self.batch.n_rows,
            bytes_per_row=cost.n_bytes + 2 * self.batch.bytes_per_row,
            traversals_per_row=cost.n_traversals,
            report_progress=ignore_progress,
        )

"""`Backend` on one CUDA device."""

from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, nullcontext
from types import ModuleType

import cupy
import numpy as np

from gpuforest.backends.cuda import binning, boosting, contributions, forest, neighbors, prediction
from gpuforest.backends.cuda.memory import get_free_bytes
from gpuforest.backends.cuda.streaming import RowStream
from gpuforest.backends.cuda.transfers import Transfers, upload_array
from gpuforest.backends.protocol import BoostingGrower, Item, ProgressCallback, Result, TreeParams
from gpuforest.data.bin_edges import BinEdges
from gpuforest.utils.arrays import Array, get_portable_dtype

_MAX_GROUP_CELLS, _GROUP_BYTES_PER_CELL = 1 << 28, 160


class CudaBackend:
    has_sparse_bins = False
    grow_forest = staticmethod(forest.grow_forest)
    find_nearest_distances = staticmethod(neighbors.find_nearest_distances)
    predict_leaf_indices = staticmethod(prediction.predict_leaf_indices)
    predict_per_tree = staticmethod(prediction.predict_per_tree)
    predict_mean_variance = staticmethod(prediction.predict_mean_variance)
    predict_raw_scores = staticmethod(prediction.predict_raw_scores)
    predict_contributions = staticmethod(contributions.predict_contributions)
    marginalize_missing = staticmethod(prediction.marginalize_missing)
    choose_boosting_batch_size = staticmethod(boosting.choose_batch_size)

    def __init__(self, index: int) -> None:
        self.name = f"cuda:{index}"
        self.xp: ModuleType = cupy
        self._index = index

    def activate(self) -> AbstractContextManager[object]:
        return cupy.cuda.Device(self._index)

    def asarray(self, array: Array) -> Array:
        if isinstance(array, np.ndarray):
            return upload_array(array.astype(get_portable_dtype(array.dtype), copy=False))
        return cupy.asarray(array)

    def map(self, function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
        """One after another, since each task uses the whole device."""
        return [function(item) for item in items]

    def map_rows(
        self,
        compute: Callable[[Array, slice], tuple[Array, ...]],
        read: Callable[[slice], Array],
        n_rows: int,
        *,
        bytes_per_row: int,
        traversals_per_row: int,
        report_progress: ProgressCallback,
    ) -> tuple[Array, ...]:
        with Transfers() as transfers:
            return RowStream(compute, read, n_rows, report_progress, transfers).run(bytes_per_row, traversals_per_row)

    def choose_column_group_size(self, n_rows: int, n_features: int) -> int:
        return max(1, min(_MAX_GROUP_CELLS, get_free_bytes() // _GROUP_BYTES_PER_CELL) // n_rows)

    def bin_values(self, values: Array, edges: BinEdges) -> tuple[Array, Array]:
        return binning.bin_values(self.asarray(values), edges)

    def open_boosting_grower(
        self, X_binned: Array, n_training_rows: int, level_starts: np.ndarray, params: TreeParams, n_trees: int
    ) -> AbstractContextManager[BoostingGrower]:
        return nullcontext(boosting.CudaBoostingGrower(X_binned, n_training_rows, level_starts, params, n_trees))

"""The CPU implementation of `Backend`, which distributes the compiled kernels over threads."""

import threading
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from types import ModuleType

import numpy as np

from gpuforest.backends.cpu import binning, contributions, missing, neighbors, prediction
from gpuforest.backends.cpu.boosting.grower import CpuBoostingGrower
from gpuforest.backends.cpu.forest.grower import grow_trees
from gpuforest.backends.cpu.threads import map_in_threads, single_threaded_blas, split_evenly
from gpuforest.backends.forest_collector import ForestCollector
from gpuforest.backends.protocol import ForestJob, GrownForest, Item, ProgressCallback, Result, TreeParams
from gpuforest.trees.layout import Trees
from gpuforest.utils.arrays import Array, to_host
from gpuforest.utils.threads import count_threads

# A tile is as large as these limits allow, since every tile reloads each tree into the cache.
_TILE_BYTES = 16 << 20
_WIDE_TILE_ROWS, _WIDE_TILE_BYTES = 2048, 48 << 20
_MAX_TRAVERSALS_PER_TILE = 16 << 20
_MIN_TRAVERSALS_PER_THREAD = 30_000

# The cost of growing a tree is estimated as `n_rows * max_features`.
_MAX_COST_PER_TASK = 1 << 21
_MIN_COST_PER_THREAD = 1 << 15
_MAX_VALUES_PER_TASK = 1 << 17
"""Of trees times rows times outputs. The allocator reuses small parts, whereas new memory costs page faults."""

_BOOSTING_BATCH_ROWS, _MAX_BOOSTING_BATCH_SIZE = 1 << 15, 16
_MIN_GROUP_CELLS, _MAX_GROUP_CELLS = 1 << 17, 1 << 22


class CpuBackend:
    name = "cpu"
    has_sparse_bins = True
    xp: ModuleType = np

    asarray = staticmethod(to_host)
    bin_values = staticmethod(binning.bin_values)
    find_nearest_distances = staticmethod(neighbors.find_nearest_distances)
    predict_leaf_indices = staticmethod(prediction.predict_leaf_indices)
    predict_per_tree = staticmethod(prediction.predict_per_tree)
    predict_mean_variance = staticmethod(prediction.predict_mean_variance)
    predict_contributions = staticmethod(contributions.predict_contributions)
    predict_raw_scores = staticmethod(prediction.predict_raw_scores)

    def __init__(self, n_jobs: int | None) -> None:
        self._n_threads = count_threads(n_jobs)
        self._thread_local = threading.local()

    @property
    def n_threads(self) -> int:
        """1 inside a task of `map` or `map_rows`, where nested parallelism would oversubscribe the cores."""
        return 1 if getattr(self._thread_local, "in_task", False) else self._n_threads

    def activate(self) -> AbstractContextManager[object]:
        return single_threaded_blas

    def _mark_as_task(self, function: Callable[[Item], Result]) -> Callable[[Item], Result]:
        def run_task(item: Item) -> Result:
            was_in_task, self._thread_local.in_task = getattr(self._thread_local, "in_task", False), True
            try:
                return function(item)
            finally:
                self._thread_local.in_task = was_in_task

        return run_task

    def map(self, function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
        with single_threaded_blas, map_in_threads(self._mark_as_task(function), list(items), self.n_threads) as results:
            return list(results)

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
        tile_bytes = min(max(_TILE_BYTES, _WIDE_TILE_ROWS * bytes_per_row), _WIDE_TILE_BYTES)
        max_rows = min(tile_bytes // max(1, bytes_per_row), _MAX_TRAVERSALS_PER_TILE // max(1, traversals_per_row))
        tiles = split_evenly(n_rows, max_rows, self.n_threads, _MIN_TRAVERSALS_PER_THREAD // max(1, traversals_per_row))
        if len(tiles) == 1:
            return compute(to_host(read(tiles[0])), tiles[0])
        results: list[np.ndarray] = []
        allocation_lock = threading.Lock()

        def compute_tile(rows: slice) -> None:
            parts = compute(to_host(read(rows)), rows)
            with allocation_lock:  # The first tile to finish determines the shapes and dtypes.
                if not results:
                    results.extend(np.empty((n_rows, *part.shape[1:]), part.dtype) for part in parts)
            for result, part in zip(results, parts, strict=True):
                result[rows] = part

        with single_threaded_blas, map_in_threads(self._mark_as_task(compute_tile), tiles, self.n_threads) as completed:
            for rows, _ in zip(tiles, completed, strict=True):
                report_progress(rows.stop - rows.start)
        return tuple(results)

    def marginalize_missing(self, trees: Trees, X_binned: Array, marginalized: Array) -> tuple[Array, Array]:
        return missing.marginalize_missing(trees, X_binned, marginalized, self.n_threads)

    def choose_column_group_size(self, n_rows: int, n_features: int) -> int:
        """Several, since reading one column of a row-major table also fetches its neighbors."""
        return max(min(_MAX_GROUP_CELLS // n_rows, n_features // 4), _MIN_GROUP_CELLS // n_rows, 1)

    def grow_forest(self, job: ForestJob, report_progress: ProgressCallback) -> GrownForest:
        tree_cost = job.X_binned.shape[1] * job.params.max_features
        n_values = job.X_binned.shape[1] * (1 if job.has_labels else job.n_outputs)
        max_trees = min(_MAX_COST_PER_TASK // tree_cost, _MAX_VALUES_PER_TASK // n_values)
        batches = split_evenly(len(job.bags), max_trees, self.n_threads, _MIN_COST_PER_THREAD // tree_cost)
        cancel_flag = np.zeros(1, np.int64)
        collector = ForestCollector(job)

        def grow_batch(trees: slice) -> dict[str, np.ndarray]:
            return grow_trees(job.select(trees.start, trees.stop), cancel_flag)

        with map_in_threads(
            grow_batch, batches, self.n_threads, cancel_flag if tree_cost > _MAX_COST_PER_TASK else None
        ) as parts:
            for part in parts:
                for name, array in collector.reserve_part(part).items():
                    array[...] = part[name]
                report_progress(len(part["gains"]))
        return collector.finish()

    def choose_boosting_batch_size(self, n_rows: int, n_features: int, max_leaves: int) -> int:
        """A small table's rounds are mostly Python, which a batch shares. Batches run on separate threads."""
        return min(max(_BOOSTING_BATCH_ROWS // n_rows, 1), _MAX_BOOSTING_BATCH_SIZE)

    def open_boosting_grower(
        self, X_binned: np.ndarray, n_training_rows: int, level_starts: np.ndarray, params: TreeParams, n_trees: int
    ) -> CpuBoostingGrower:
        return CpuBoostingGrower(X_binned, n_training_rows, level_starts, params, n_trees, self.n_threads)

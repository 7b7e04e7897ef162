"""The CPU implementation of `BoostingGrower`, which owns the kernel's memory and threads.

The threads form groups. The trees of a batch are divided among the groups, and all threads of a group share each tree.
"""

import time
from collections.abc import Callable
from typing import Any

import numpy as np

from gpuforest.backends.constants import LEAF_SUM_UNIT, LEVEL_SET_WORDS, CompiledLoss
from gpuforest.backends.cpu.boosting.allocation import allocate_group
from gpuforest.backends.cpu.boosting.column_scan import ColumnScan, find_upper_starts
from gpuforest.backends.cpu.boosting.dataset import build_dataset
from gpuforest.backends.cpu.boosting.leaf_sums import ACCUMULATORS_PER_LEAF
from gpuforest.backends.cpu.boosting.losses import LossArrays
from gpuforest.backends.cpu.boosting.monotonic import SUBTREE_SIZE, clip_leaf_values
from gpuforest.backends.cpu.boosting.planning import TreeCost, count_groups, needs_column_scan, plan_group
from gpuforest.backends.cpu.boosting.state import (
    BLOCK_ROWS,
    THREAD_STRIDE,
    TreeBatch,
    TreeInputs,
    TreeSplits,
)
from gpuforest.backends.cpu.boosting.team import (
    ADD_LEAF_VALUES,
    EVALUATE_LOSS,
    GROW,
    SUM_BY_LEAF,
    Task,
    TeamMember,
    ThreadTeam,
)
from gpuforest.backends.cpu.contention import ThreadThrottle
from gpuforest.backends.cpu.threads import raise_if_cancelled, split_evenly
from gpuforest.backends.protocol import FeatureSample, LeafStatistics, Result, TreeParams
from gpuforest.data.sparse_bins import SparseBins
from gpuforest.trees.from_splits import BoostedSplits
from gpuforest.utils.host_memory import require_host_memory

_MAX_CELLS_PER_CALL, _CELLS_PER_LEAF = 1 << 24, 256
"""The kernel returns to Python this often, to receive Ctrl-C."""
_MAX_SPAN_VALUES = 1 << 18
"""With shorter NumPy calls, threads spend most of their time waiting for the GIL."""


def _as_floats(values: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(values, np.float64)


class CpuBoostingGrower:
    def __init__(
        self,
        X_binned: np.ndarray | SparseBins,
        n_training_rows: int,
        level_starts: np.ndarray,
        params: TreeParams,
        n_trees: int,
        n_threads: int,
    ) -> None:
        self._dataset = dataset = build_dataset(X_binned, n_training_rows, level_starts, params)
        self._n_rows, self._n_training_rows = X_binned.shape[1], n_training_rows
        self._leaf_indices = np.zeros((n_trees, dataset.n_padded_rows), np.min_scalar_type(params.max_leaves - 1))
        self._sampled = np.zeros((n_trees, dataset.n_padded_rows // BLOCK_ROWS), np.int64)
        self._all_rows_mask = np.packbits(np.ones(n_training_rows, bool), bitorder="little")
        self._all_features = np.tile(np.arange(dataset.n_features, dtype=np.int32), (n_trees, 1))
        self._group_trees_per_call = max(
            1, _MAX_CELLS_PER_CALL // (dataset.n_features * (self._n_rows + _CELLS_PER_LEAF * params.max_leaves))
        )
        self._tree_splits: list[TreeSplits] = []
        self._upper_starts = None
        if scans_columns := needs_column_scan(dataset):
            is_categorical = np.diff(level_starts) > 0
            self._upper_starts = find_upper_starts(dataset.sparse_columns, dataset.default_bins, is_categorical)
        self._cost = TreeCost.estimate(dataset, scans_columns)
        remedy = "Lower max_leaf_nodes, max_depth or max_bins."
        require_host_memory(self._cost.histogram_bytes, "the histograms of a tree", remedy)
        empty, no_loss = np.empty(0), LossArrays.allocate(CompiledLoss.SOFTMAX, 0, np.empty((0, 0)), None, None)
        inputs = self._describe_trees(empty, None, None)
        self._empty_task = Task(GROW, 0, 0, inputs, self._allocate_splits(), empty, 0, empty, no_loss)
        self._team = self._create_team(n_threads)
        self._max_threads = self._team.n_threads
        self._throttle = ThreadThrottle(self._max_threads)

    def _create_team(self, max_threads: int) -> ThreadTeam:
        """The trees do not depend on the number of threads, so it may change between calls of `grow`."""
        dataset, n_trees = self._dataset, len(self._leaf_indices)
        self._n_groups = count_groups(self._cost, n_trees, max_threads)
        group_size, is_row_parallel = plan_group(self._cost, max_threads // self._n_groups)
        cancel_flag, members = np.zeros(THREAD_STRIDE, np.int64), []
        for group_index in range(self._n_groups):
            shared, states = allocate_group(
                dataset, self._upper_starts is not None, group_size, is_row_parallel, cancel_flag
            )
            members += [TeamMember(group_index, shared, state, self._allocate_scan()) for state in states]
        sums = np.empty((group_size, n_trees, 2, dataset.max_leaves, ACCUMULATORS_PER_LEAF), np.int64)
        self._batch = TreeBatch(n_trees, self._sampled, self._leaf_indices, sums, np.ones((n_trees, 2, 1)))
        return ThreadTeam(dataset, self._batch, members, self._empty_task)

    def _allocate_scan(self) -> ColumnScan | None:
        return None if self._upper_starts is None else ColumnScan.allocate(self._upper_starts, self._n_rows)

    def __enter__(self) -> "CpuBoostingGrower":
        return self

    def __exit__(self, *_: object) -> None:
        self._team.stop_workers()

    def grow(
        self,
        gradients: np.ndarray,
        hessians: np.ndarray | None,
        sampled_rows: np.ndarray | None,
        features: FeatureSample | None,
    ) -> LeafStatistics:
        if self._throttle.n_threads != self._max_threads:
            self._team.stop_workers()
            self._team, self._max_threads = self._create_team(self._throttle.n_threads), self._throttle.n_threads
        masks = self._all_rows_mask if sampled_rows is None else np.packbits(sampled_rows, 1, bitorder="little")
        self._sampled.view(np.uint8)[:, : len(self._all_rows_mask)] = masks
        inputs, splits = self._describe_trees(gradients, hessians, features), self._allocate_splits()
        n_trees, trees_per_call = len(gradients), self._n_groups * self._group_trees_per_call
        for start in range(0, n_trees, trees_per_call):
            raise_if_cancelled()
            stop = min(start + trees_per_call, n_trees)
            self._run_timed_task(
                self._empty_task._replace(first_tree=start, stop_tree=stop, inputs=inputs, splits=splits)
            )
        self._tree_splits.append(splits)
        sums = self._dequantize_sums()
        return LeafStatistics(self._leaf_indices[:, : self._n_rows], sums[:, 0], sums[:, 1])

    def _dequantize_sums(self, trees: slice = slice(None)) -> np.ndarray:
        """Return (trees, 2, leaves)."""
        return self._batch.sums[:, trees].sum(axis=(0, -1)) / (LEAF_SUM_UNIT / self._batch.max_abs[trees])

    def _describe_trees(
        self, gradients: np.ndarray, hessians: np.ndarray | None, sample: FeatureSample | None
    ) -> TreeInputs:
        features = ranks = self._all_features
        counts_and_seed = features.shape[1], features.shape[1], 0
        if sample:
            ranks, counts_and_seed = np.ascontiguousarray(sample.ranks, np.int32), sample[1:]
            features = features[ranks < sample.n_tree_features]
        by_row = _as_floats(gradients), _as_floats(gradients if hessians is None else hessians), hessians is not None
        return TreeInputs(*by_row, features, counts_and_seed[0], ranks, *counts_and_seed, 0.0)

    def _allocate_splits(self) -> TreeSplits:
        shape = len(self._leaf_indices), self._dataset.max_leaves - 1
        return TreeSplits(
            np.full(shape, -1, np.int32),
            np.zeros(shape, np.int32),
            np.zeros(shape, np.int32),
            np.zeros(shape, np.int32),
            np.zeros(shape, np.float32),
            np.zeros(shape),
            np.zeros((*shape, 4 * LEVEL_SET_WORDS if self._dataset.level_starts[-1] else 0), np.uint8),
        )

    def _run_timed_task(self, task: Task) -> None:
        """The calling thread's share of CPU time represents every thread's, since they all wait for each other."""
        wall_start, cpu_start = time.perf_counter(), time.thread_time()
        self._team.run_task(task)
        cpu_seconds = (time.thread_time() - cpu_start) * self._team.n_threads
        self._throttle.record_task(time.perf_counter() - wall_start, cpu_seconds)

    def _describe_row_task(self, operation: int, row_values: np.ndarray, **fields: Any) -> Task:
        assert row_values.flags.c_contiguous
        return self._empty_task._replace(
            operation=operation, row_values=row_values, n_rows=row_values.shape[1], **fields
        )

    def sum_by_leaf(self, values: np.ndarray, first_tree: int = 0) -> np.ndarray:
        stop_tree = first_tree + len(values)
        self._team.run_task(
            self._describe_row_task(SUM_BY_LEAF, _as_floats(values), first_tree=first_tree, stop_tree=stop_tree)
        )
        return self._dequantize_sums(slice(first_tree, stop_tree))[:, 0]

    def clip_leaf_values(self, values: np.ndarray, weights: np.ndarray) -> None:
        max_leaves, signs = self._dataset.max_leaves, self._dataset.monotonic_signs
        subtrees = np.empty((max_leaves, SUBTREE_SIZE))
        for tree, splits in enumerate(zip(*self._tree_splits[-1], strict=True)):
            clip_leaf_values(TreeSplits(*splits), max_leaves, signs, weights[tree], values[tree], subtrees)

    def add_leaf_values(self, scores: np.ndarray, values: np.ndarray) -> None:
        task = self._describe_row_task(ADD_LEAF_VALUES, scores, stop_tree=len(scores), leaf_values=_as_floats(values))
        self._team.run_task(task)

    def bind_loss(
        self,
        kind: CompiledLoss,
        y: np.ndarray,
        scores: np.ndarray,
        weights: np.ndarray | None,
        tree_weights: np.ndarray | None,
    ) -> Callable[[], tuple[np.ndarray, ...]]:
        loss = LossArrays.allocate(kind, len(scores), y, weights, tree_weights)
        task = self._describe_row_task(EVALUATE_LOSS, scores, loss=loss)
        derivatives = [array for array in (loss.gradients, loss.hessians) if array.size]

        def evaluate_loss() -> tuple[np.ndarray, ...]:
            self._team.run_task(task)
            return loss.block_totals.sum(axis=0), *derivatives

        return evaluate_loss

    def map_spans(self, function: Callable[[slice], Result]) -> list[Result]:
        # The spans are independent of the thread count, so floating-point sums over them are too.
        spans = split_evenly(self._n_training_rows, _MAX_SPAN_VALUES // len(self._leaf_indices), 1)
        n_spans, n_threads = len(spans), self._team.n_threads
        if min(n_spans, n_threads) == 1:
            return [function(span) for span in spans]
        results: dict[int, Result] = {}

        def process_spans(member_index: int) -> None:
            for i in range(n_spans * member_index // n_threads, n_spans * (member_index + 1) // n_threads):
                results[i] = function(spans[i])

        self._team.call_on_all_threads(process_spans)
        return [results[i] for i in range(n_spans)]

    def get_splits(self) -> BoostedSplits:
        return BoostedSplits(*map(np.concatenate, zip(*self._tree_splits, strict=True)))

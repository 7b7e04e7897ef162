"""The threads of one boosting run. Between tasks, the workers wait at a barrier in compiled code.

Waking a Python thread for each task would cost as much as growing a tree on ten thousand rows.
"""

import functools
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from gpuforest.backends.cpu.boosting.column_scan import ColumnScan
from gpuforest.backends.cpu.boosting.grow_tree import grow_tree_of_batch, reduce_max_abs
from gpuforest.backends.cpu.boosting.leaf_sums import accumulate_by_leaf, add_leaf_values, clear_leaf_sums
from gpuforest.backends.cpu.boosting.losses import LossArrays, evaluate_loss_block
from gpuforest.backends.cpu.boosting.state import (
    BLOCK_ROWS,
    THREAD_STRIDE,
    Dataset,
    SharedState,
    ThreadState,
    TreeBatch,
    TreeInputs,
    TreeSplits,
)
from gpuforest.backends.cpu.intrinsics import cast_pointer
from gpuforest.backends.cpu.jit import Pointer, kernel
from gpuforest.backends.cpu.threads import LONG_SPIN, SHORT_SPIN, wait_at_spin_barrier

GROW, SUM_BY_LEAF, ADD_LEAF_VALUES, EVALUATE_LOSS, _CALL_PYTHON = range(5)


class Task(NamedTuple):
    """An operation on some trees of a batch. Arrays have a leading axis of trees."""

    operation: int
    first_tree: int
    stop_tree: int
    inputs: TreeInputs
    splits: TreeSplits
    """These two are for `GROW`."""
    row_values: Pointer
    """The values of `SUM_BY_LEAF`, or else the scores, from `first_tree` on."""
    n_rows: int
    leaf_values: Pointer
    loss: LossArrays


class _TeamState(NamedTuple):
    n_threads: int
    arrival_count: Pointer
    current_task: Pointer
    """Memory for one `Task`."""


class TeamMember(NamedTuple):
    """One thread's arguments. The threads with the same `shared` are a *group*, and work on the same trees."""

    group_index: int
    shared: SharedState
    thread_state: ThreadState
    scan: ColumnScan | None


@kernel
def _run_tasks(
    team: _TeamState,
    dataset: Dataset,
    batch: TreeBatch,
    group_index: int,
    shared: SharedState,
    thread_state: ThreadState,
    scan: ColumnScan | None,
    new_task: Task,
) -> bool:
    """The first thread publishes `new_task` and runs it. The others run the published tasks up to `_CALL_PYTHON`.

    Return False if cancelled.
    """
    member_index = group_index * shared.n_threads + thread_state.thread_index
    current_task = cast_pointer(team.current_task, new_task)
    if member_index == 0:
        current_task[0] = new_task
    max_spins = LONG_SPIN if member_index else SHORT_SPIN  # A worker also waits for the Python code of a round.
    while wait_at_spin_barrier(team.arrival_count, team.n_threads, shared.cancel_flag, max_spins):
        task = current_task[0]
        if task.operation == EVALUATE_LOSS:
            n_blocks = (dataset.n_training_rows + BLOCK_ROWS - 1) // BLOCK_ROWS
            blocks = range(n_blocks * member_index // team.n_threads, n_blocks * (member_index + 1) // team.n_threads)
            for run in range(task.loss.n_runs):
                for block in blocks:
                    evaluate_loss_block(task.loss, task.row_values, batch.n_trees, task.n_rows, run, block)
        for tree in range(task.first_tree + group_index, task.stop_tree, team.n_threads // shared.n_threads):
            row_values = task.row_values + (tree - task.first_tree) * task.n_rows
            leaf_indices = batch.leaf_indices + tree * dataset.n_padded_rows
            if task.operation == GROW:
                grow_tree_of_batch(dataset, shared, thread_state, scan, batch, task.inputs, task.splits, tree)
            elif task.operation == SUM_BY_LEAF:
                sums = clear_leaf_sums(batch, dataset.max_leaves, thread_state.thread_index, tree)
                max_abs = batch.max_abs[2 * tree] = reduce_max_abs(shared, thread_state, row_values)
                sampled = batch.sampled + tree * dataset.n_padded_rows // BLOCK_ROWS
                accumulate_by_leaf(thread_state, leaf_indices, sampled, row_values, max_abs, sums)
            else:
                leaf_values, stop = task.leaf_values + tree * dataset.max_leaves, min(thread_state.stop, task.n_rows)
                add_leaf_values(leaf_indices, leaf_values, row_values, thread_state.start, stop)
        is_running = wait_at_spin_barrier(team.arrival_count, team.n_threads, shared.cancel_flag, max_spins)
        if (member_index == 0) | (task.operation == _CALL_PYTHON):
            return is_running
    return False


class ThreadTeam:
    """The calling thread is the first member. All members share one `cancel_flag`."""

    def __init__(self, dataset: Dataset, batch: TreeBatch, members: Sequence[TeamMember], empty_task: Task) -> None:
        """`empty_task` covers no tree, and has the types of every task. All arrays must be C-contiguous."""
        self.n_threads, self._cancel_flag = len(members), members[0].shared.cancel_flag
        n_task_words = sum(len(field) if isinstance(field, tuple) else 1 for field in empty_task)
        team = _TeamState(self.n_threads, np.zeros(THREAD_STRIDE, np.int64), np.empty(n_task_words, np.int64))
        run_tasks = _run_tasks.specialize(team, dataset, batch, *members[0], empty_task)
        self._kernels = [functools.partial(run_tasks, team, dataset, batch, *member) for member in members]
        self._empty_task = empty_task
        self._pool = ThreadPoolExecutor(self.n_threads)
        self._workers: list[Future[None]] = []
        self._function: Callable[[int], None]

    def _serve_tasks(self, member_index: int) -> None:
        try:
            while self._kernels[member_index](self._empty_task):
                self._function(member_index)
        finally:
            self._cancel_flag[0] = 1  # After an exception, the other threads would wait for this one forever.

    def run_task(self, task: Task) -> None:
        self._workers = self._workers or [self._pool.submit(self._serve_tasks, i) for i in range(1, self.n_threads)]
        if not self._kernels[0](task):
            for worker in self._workers:
                worker.result()

    def call_on_all_threads(self, function: Callable[[int], None]) -> None:
        """Call `function` with the index of each member, on that member's thread."""
        self._function = function
        self.run_task(self._empty_task._replace(operation=_CALL_PYTHON))
        function(0)
        self.run_task(self._empty_task)

    def stop_workers(self) -> None:
        self._cancel_flag[0] = 1
        self._pool.shutdown()

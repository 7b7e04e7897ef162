"""Grows a batch of boosted trees in waves. `kernels/boosting.cuh` describes the algorithm."""

from collections.abc import Callable

import cupy
import numpy as np

from gpuforest.backends.constants import CHUNK_ROWS, LEVEL_SET_WORDS, MISSING_BIN_8
from gpuforest.backends.cuda.launch import Program, get_device_limits
from gpuforest.backends.cuda.launch_config import (
    GROUP_FEATURES,
    MAX_GRID_Y,
    PASS_ROWS,
    WARPS_PER_BLOCK,
    check_training_rows,
    count_blocks,
)
from gpuforest.backends.cuda.memory import get_free_bytes, to_device
from gpuforest.backends.protocol import FeatureSample, LeafStatistics, Result, TreeParams
from gpuforest.trees.from_splits import BoostedSplits
from gpuforest.utils.arrays import Array

MAX_SINGLE_BLOCK_ROWS, MAX_SINGLE_BLOCK_FEATURES = 10_000, 32
"""Up to this size, one block grows a whole tree in one launch."""
BLOCKS_PER_MULTIPROCESSOR = 4
"""For larger tables. Each further block would add its own round of global atomics."""
_EXPANSIONS_PER_SPLIT = 3
"""The capacity for speculative expansions. `replay_growth` needs at least 2."""
_MAX_UNCHECKED_WAVES = 12
"""If a tree cannot take more waves than this, the host queues them all and does not wait."""
_MAX_BATCH_ROWS = 1 << 26
"""Of trees times rows: enough to fill a device."""
_SAMPLE_SCALARS = FeatureSample._fields[1:]
_HISTOGRAM_WORDS = 2 * (MISSING_BIN_8 + 1)

program = Program("boosting")


def choose_batch_size(n_rows: int, n_features: int, max_leaves: int) -> int:
    """As many trees as fit in half the free memory, with their histograms and the caller's arrays by row."""
    tree_bytes = 128 * n_rows + _EXPANSIONS_PER_SPLIT * max_leaves * n_features * _HISTOGRAM_WORDS * 8
    return max(1, min(get_free_bytes() // 2 // tree_bytes, _MAX_BATCH_ROWS // n_rows, MAX_GRID_Y))


class CudaBoostingGrower:
    def __init__(
        self, X_binned: Array, n_training_rows: int, level_starts: np.ndarray, params: TreeParams, n_trees: int
    ) -> None:
        check_training_rows(n_training_rows)
        self._n_features, self._n_rows = X_binned.shape
        self._n_training_rows, self._n_levels, self._n_trees = n_training_rows, int(level_starts[-1]), n_trees
        self._n_set_words = LEVEL_SET_WORDS if self._n_levels else 0
        self._n_groups = count_blocks(self._n_features, GROUP_FEATURES)
        self._n_output_leaves, params = params.max_leaves, params.clamp_limits(n_training_rows)
        reachable_leaves = max(2, min(n_training_rows // params.min_samples_leaf, 1 << min(params.max_depth, 31)))
        self._max_leaves = min(params.max_leaves, reachable_leaves)
        self._allocate_state(to_device(X_binned), level_starts, params, reachable_leaves > params.max_leaves)
        self._n_expected_waves = (self._max_leaves - 1).bit_length()
        self._max_blocks = count_blocks(BLOCKS_PER_MULTIPROCESSOR * get_device_limits().n_multiprocessors, n_trees)
        is_small = n_training_rows <= MAX_SINGLE_BLOCK_ROWS and self._n_features <= MAX_SINGLE_BLOCK_FEATURES
        self._uses_single_block = is_small and self._n_rows <= 4 * MAX_SINGLE_BLOCK_ROWS
        program.launch("pack_bins", (count_blocks(n_training_rows), self._n_groups), self._grower)
        self._splits: list[Array] = []
        self._level_sets: list[Array] = []

    def _allocate_state(self, X_binned: Array, level_starts: np.ndarray, params: TreeParams, has_queue: bool) -> None:
        """`has_queue` says whether `max_leaves` can bind. Otherwise every split is made, in any order."""
        n_trees, max_leaves, n_rows = self._n_trees, self._max_leaves, self._n_training_rows

        def allocate(dtype: type | str, size: int) -> Array:
            if isinstance(dtype, str):
                return program.allocate_records(dtype, n_trees * size)
            return cupy.empty((n_trees, size), dtype)

        by_row = {
            "packed_bins": cupy.empty((n_rows, self._n_groups), np.uint64),
            "quantized_rows": allocate("QuantizedRow", n_rows),
            "row_lists": allocate(np.int32, 2 * n_rows),
            "leaf_indices": allocate(np.uint16, self._n_rows),
        }
        slot_words = self._n_features * _HISTOGRAM_WORDS
        affordable_slots = get_free_bytes() // 2 // (8 * slot_words * n_trees)
        max_expansions = (max_leaves - 1) * (_EXPANSIONS_PER_SPLIT if has_queue else 1)
        caches_histograms = max_expansions < affordable_slots
        if not caches_histograms:
            max_expansions = (max_leaves - 1) * _EXPANSIONS_PER_SPLIT
        n_slots = max_expansions + 1 if caches_histograms else min(max(2, affordable_slots), 2 * max_leaves)
        self._max_waves = params.max_depth - 1 if caches_histograms and not has_queue else max_leaves - 2
        self._grower = program.make_struct(
            "Grower",
            **by_row,
            X_binned=X_binned,
            level_starts=to_device(level_starts),
            monotonic_signs=None if params.monotonic_signs is None else to_device(params.monotonic_signs),
            states=program.allocate_records("TreeState", n_trees, zeroed=True),
            nodes=allocate("Node", 1 + 2 * max_expansions),
            histograms=allocate(np.uint64, n_slots * slot_words),
            feature_splits=allocate("FeatureSplit", 2 * max_leaves * self._n_features),
            expanded_nodes=allocate(np.int32, max_leaves),
            partition_chunk_stops=allocate(np.int32, max_leaves),
            histogram_chunk_stops=allocate(np.int32, 2 * max_leaves),
            split_nodes=allocate(np.int32, max_leaves),
            queue=allocate(np.int32, max_leaves),
            branches=allocate("Branch", max_leaves),
            feature_level_sets=allocate(np.uint32, 2 * max_leaves * self._n_features * self._n_set_words),
            node_level_sets=allocate(np.uint32, (1 + 2 * max_expansions) * self._n_set_words),
            leaf_totals=cupy.zeros((n_trees, 2 * max_leaves), np.uint64),
            n_rows=self._n_rows,
            n_training_rows=n_rows,
            n_features=self._n_features,
            n_groups=self._n_groups,
            n_levels=self._n_levels,
            max_leaves=max_leaves,
            max_depth=params.max_depth,
            max_expansions=max_expansions,
            n_slots=n_slots,
            l2_regularization=params.l2_regularization,
            constraints=program.make_struct("SplitConstraints", min_samples_leaf=params.min_samples_leaf),
            caches_histograms=caches_histograms,
        )

    def grow(
        self, gradients: Array, hessians: Array | None, sampled_rows: Array | None, features: FeatureSample | None
    ) -> LeafStatistics:
        gradient_sums, hessian_sums = cupy.empty((2, self._n_trees, self._n_output_leaves))
        self._round = program.make_struct(
            "Round",
            gradients=to_device(gradients),
            hessians=None if hessians is None else to_device(hessians),
            sampled_rows=None if sampled_rows is None else to_device(sampled_rows),
            feature_ranks=features and to_device(features.ranks),
            **{name: getattr(features, name, 0) for name in _SAMPLE_SCALARS},
            gradient_sums=gradient_sums,
            hessian_sums=hessian_sums,
            splits=program.allocate_records("SplitRecord", self._n_trees * (self._max_leaves - 1)),
            level_sets=cupy.empty((self._n_trees, self._max_leaves - 1, 4 * self._n_set_words), np.uint8),
            first_tree=0,
        )
        if self._uses_single_block:
            program.launch("grow_whole_trees", (1, self._n_trees), self._grower, self._round, self._n_output_leaves)
        else:
            self._grow_in_waves()
        self._splits.append(self._round.members["splits"])
        self._level_sets.append(self._round.members["level_sets"])
        return LeafStatistics(self._grower.members["leaf_indices"], gradient_sums, hessian_sums)

    def _bind_phase(self, kernel: str, n_tasks: int, *arguments: int) -> Callable[[], None]:
        """`n_tasks` is the most blocks that the phase could use for one tree."""
        grid = min(n_tasks, self._max_blocks), self._n_trees
        return program.bind(kernel, grid, self._grower, self._round, *arguments)

    def _grow_in_waves(self) -> None:
        n_chunks, max_new_nodes = count_blocks(self._n_training_rows, CHUNK_ROWS), self._max_leaves
        n_warp_tasks = count_blocks(max_new_nodes * self._n_features, WARPS_PER_BLOCK)
        wave = (
            self._bind_phase("partition_wave", n_chunks + n_warp_tasks),
            self._bind_phase("build_wave_histograms", (n_chunks + max_new_nodes) * self._n_groups),
            self._bind_phase("evaluate_wave", n_warp_tasks),
        )
        finish = self._bind_phase("finish_trees", count_blocks(self._n_rows, PASS_ROWS), self._n_output_leaves)
        is_bounded = self._max_waves <= _MAX_UNCHECKED_WAVES
        start = self._bind_phase("find_scales", n_chunks), self._bind_phase("start_trees", n_chunks), *wave[1:]
        for launch in start + wave * (self._max_waves if is_bounded else self._n_expected_waves):
            launch()
        while not is_bounded and not self._check_finished():
            for launch in wave * 2:
                launch()
        finish()

    def _check_finished(self) -> bool:
        """Wait for the device. Successive trees need similar numbers of waves, so remember this one's."""
        states = program.download_records("TreeState", self._grower.members["states"])
        self._n_expected_waves = int(states["n_waves"].max())
        return bool(states["is_finished"].all())

    def sum_by_leaf(self, values: Array, first_tree: int = 0) -> Array:
        sums, sampled_rows = cupy.empty((len(values), self._n_output_leaves)), self._round.members["sampled_rows"]
        inputs = program.make_struct(
            "Round",
            **dict.fromkeys(self._round.members)
            | dict.fromkeys(_SAMPLE_SCALARS, 0)
            | {
                "gradients": to_device(values),
                "sampled_rows": None if sampled_rows is None else sampled_rows[first_tree:],
                "gradient_sums": sums,
                "first_tree": first_tree,
            },
        )
        grid = min(count_blocks(self._n_training_rows, PASS_ROWS), self._max_blocks), len(values)
        program.launch("find_scales", grid, self._grower, inputs)
        program.launch("sum_values_by_leaf", grid, self._grower, inputs, self._n_output_leaves)
        return sums

    def clip_leaf_values(self, values: Array, weights: Array) -> None:
        subtrees = program.allocate_records("SubtreeValues", self._n_trees * self._max_leaves)
        arguments = self._grower, self._round, weights, values, self._n_output_leaves, subtrees
        program.launch("clip_leaf_values", (1, self._n_trees), *arguments)

    def add_leaf_values(self, scores: Array, values: Array) -> None:
        grid = count_blocks(self._n_rows), self._n_trees
        program.launch("add_leaf_values", grid, self._grower, to_device(values), self._n_output_leaves, scores)

    def map_spans(self, function: Callable[[slice], Result]) -> list[Result]:
        return [function(slice(0, self._n_training_rows))]

    def get_splits(self) -> BoostedSplits:
        records = program.download_records("SplitRecord", cupy.concatenate(self._splits))
        records = records.reshape(-1, self._max_leaves - 1)
        padding = [(0, 0), (0, self._n_output_leaves - self._max_leaves)]
        fields = {
            name: np.pad(records[name], padding, constant_values=-(name == "leaf"))
            for name in records.dtype.names or ()
        }
        level_sets = np.pad(cupy.concatenate(self._level_sets).get(), [*padding, (0, 0)])
        return BoostedSplits(**fields, level_sets=level_sets)

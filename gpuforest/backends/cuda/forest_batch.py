"""Grows a batch of trees level by level. The host reads the sizes of the work lists once for each level."""

import functools

import cupy
import numpy as np

from gpuforest.backends.constants import HISTOGRAM_BINS
from gpuforest.backends.cuda.launch import Program, Struct
from gpuforest.backends.cuda.launch_config import BAG_ROWS, MAX_WARP_ROWS, WARPS_PER_BLOCK, count_blocks
from gpuforest.backends.cuda.memory import to_device
from gpuforest.backends.cuda.transfers import upload_array
from gpuforest.backends.protocol import ForestJob
from gpuforest.utils.arrays import Array

SEGMENT_ROWS = 4 * MAX_WARP_ROWS
"""One block takes this many rows of a large node."""
MAX_CLASSES_PER_PASS = 32
"""The histograms of this many classes fit a block's shared memory."""
MAX_SUBTREE_FEATURES = 1 << 14
"""With more features than this, a launch that finished whole subtrees could delay Ctrl-C."""
MIN_GAIN_ENTRIES = 512
"""A tree's gains are replicated until they are about this many, so that atomics on them rarely conflict."""

program = Program("forest")


def upload_job(job: ForestJob) -> Struct:
    """Upload the inputs that all batches share."""
    n_features, n_rows = job.X_binned.shape
    targets = to_device(upload_array(job.targets))
    return program.make_struct(
        "Job",
        bins=to_device(job.X_binned.T),
        targets=targets if targets.ndim == 2 else None,
        labels=targets if targets.ndim == 1 else None,
        blocks=upload_array(job.bags.blocks),
        weights=upload_array(job.bags.weights),
        level_starts=to_device(job.level_starts),
        feature_permutations=to_device(job.feature_permutations),
        monotonic_signs=None if job.params.monotonic_signs is None else to_device(job.params.monotonic_signs),
        sample_fraction=job.params.sample_fraction,
        monotonic_gain_factor=job.params.monotonic_gain_factor,
        n_rows=n_rows,
        n_blocks=job.bags.counts.shape[1],
        n_levels=job.level_bins.shape[1],
        n_features=n_features,
        n_outputs=job.n_outputs,
        n_permutations=len(job.feature_permutations),
        max_features=min(job.params.max_features, n_features),
        max_depth=min(job.params.max_depth, n_rows),
        # With many outputs, longer segments keep the histograms in global memory smaller than the rows.
        segment_rows=SEGMENT_ROWS * min(count_blocks(job.n_outputs, 8), 128),
        constraints=program.make_struct("SplitConstraints", min_samples_leaf=min(job.params.min_samples_leaf, n_rows)),
        min_samples_split=min(max(job.params.min_samples_split, 2 * job.params.min_samples_leaf), n_rows + 1),
        random_thresholds=bool(job.params.random_thresholds),
    )


def estimate_tree_bytes(job: ForestJob) -> int:
    """For a bag of every row, while a tree of the previous batch is still downloading."""
    n_features, n_rows = job.X_binned.shape
    n_values = 8 if job.has_labels else job.n_outputs  # Sorting the samples by class takes as much.
    working = 64 + 4 * n_values + 8 * min(job.params.max_features, n_features)
    working += 16 * (job.params.monotonic_signs is not None)
    finished = 28 + 8 * n_values
    return n_rows * (working + 2 * finished) + 24 * max(n_features, MIN_GAIN_ENTRIES) + 2 * job.level_bins.shape[1]


class BatchGrower:
    def __init__(self, shared: Struct, job: ForestJob) -> None:
        """`job` holds only the batch's trees, and `shared` is from `upload_job`."""
        self._shared, self._job, self._n_trees = shared, job, len(job.bags)
        self._max_features = shared.members["max_features"]
        target_suffix = "_targets" if job.params.monotonic_signs is None else "_monotonic_target"
        self._kernel_suffix = "_classes" if job.has_labels else target_suffix

    def grow(self) -> dict[str, Array]:
        """Return a part for `ForestCollector`. Its large arrays are still on the device."""
        lists = self._draw_bags()
        while any(sizes := program.download_records("WorkListSizes", lists.members["sizes"]).item()):
            lists = self._split_level(lists, *sizes)
        return self._assemble_trees()

    def _draw_bags(self) -> Struct:
        """Allocate the batch's arrays, and return the work lists that hold the roots."""
        job = self._job
        bags = program.make_struct("Bags", counts=to_device(job.bags.counts), seeds=to_device(job.bags.seeds))
        n_chunks = count_blocks(job.X_binned.shape[1], BAG_ROWS)
        chunk_sizes = cupy.empty(self._n_trees * n_chunks, np.int32)
        program.launch("count_bags", (n_chunks, self._n_trees), self._shared, bags, chunk_sizes)
        chunk_stops = cupy.cumsum(chunk_sizes, dtype=np.int32)
        self._bag_offsets = np.insert(chunk_stops[n_chunks - 1 :: n_chunks].get(), 0, 0)
        if not np.diff(self._bag_offsets).all():
            raise ValueError("A tree's bag is empty.")

        self._n_positions, n_features = int(self._bag_offsets[-1]), len(job.X_binned)
        n_gain_copies = max(1, MIN_GAIN_ENTRIES // n_features)
        self._samples, self._next_samples = (program.allocate_records("Sample", self._n_positions) for _ in range(2))
        self._batch = program.make_struct(
            "Batch",
            level_bins=to_device(job.level_bins),
            counts=cupy.empty(self._n_positions, np.uint32),
            sums=cupy.empty((1 if job.has_labels else job.n_outputs, self._n_positions), np.int32),
            splits=program.allocate_records("Split", self._n_positions),
            starts_leaf=cupy.zeros(self._n_positions, bool),
            gains=cupy.zeros((self._n_trees, n_gain_copies, n_features)),
            bounds=None if job.params.monotonic_signs is None else cupy.empty((self._n_positions, 2)),
            min_leaf_weights=None if job.min_leaf_weights is None else to_device(job.min_leaf_weights),
            n_positions=self._n_positions,
            n_gain_copies=n_gain_copies,
        )
        roots = _allocate_work_lists(self._n_trees, self._n_trees, self._n_trees)
        arguments = self._shared, bags, chunk_stops, self._batch, self._samples, roots
        program.launch("fill_bags", (n_chunks, self._n_trees), *arguments)
        return roots

    def _split_level(
        self, lists: Struct, n_large: int, n_medium: int, n_small: int, n_segments: int, n_histogram_slots: int
    ) -> Struct:
        """Return the work lists of the next level."""
        one_depth = len(self._job.X_binned) > MAX_SUBTREE_FEATURES
        n_parents = n_large + n_medium
        children = _allocate_work_lists(2 * n_large, 2 * n_parents, 2 * (n_parents + one_depth * n_small))
        if n_large:
            self._split_large_nodes(lists.members["large"], n_large, n_segments, n_histogram_slots, children)
        if n_medium:
            self._split_medium_nodes(lists.members["medium"], n_medium, children)
        if n_small:
            level = self._describe_level(lists.members["small"], n_small)
            program.launch(
                "finish_subtrees" + self._kernel_suffix,
                count_blocks(n_small, WARPS_PER_BLOCK),
                *level,
                children,
                one_depth,
            )
        self._samples, self._next_samples = self._next_samples, self._samples
        return children

    @functools.cached_property
    def _drawn_bins(self) -> Array:
        return cupy.empty((self._max_features, self._n_positions), np.uint16)

    def _split_large_nodes(self, nodes: Array, n_nodes: int, n_segments: int, n_slots: int, children: Struct) -> None:
        n_outputs, has_labels = self._job.n_outputs, self._job.has_labels
        large = program.make_struct(
            "LargeNodes",
            segments=program.allocate_records("Segment", n_segments),
            statistics=program.allocate_records("NodeStatistics", n_nodes, zeroed=True),
            target_range_keys=None if has_labels else cupy.zeros((n_nodes, n_outputs, 2), np.uint64),
            feature_statistics=program.allocate_records("FeatureStatistics", n_nodes * self._max_features, zeroed=True),
            histograms=cupy.zeros((n_slots, self._max_features, 1 + n_outputs, HISTOGRAM_BINS + 1), np.uint64),
            drawn_bins=self._drawn_bins,
        )
        level, (summaries, splits) = (*self._describe_level(nodes, n_nodes), large), self._allocate_splits(n_nodes)
        sums_size = (min(n_outputs, MAX_CLASSES_PER_PASS) if has_labels else 1) * (HISTOGRAM_BINS + 1)
        n_tasks = n_segments * self._max_features
        program.launch("prepare_large_nodes", n_nodes, *level, splits)
        program.launch("gather_segments", n_segments, *level, splits)
        program.launch("quantize_segments", n_segments, *level, summaries, splits)
        program.launch("search_segments", n_tasks, *level, summaries, splits, sums_size, shared_bytes=4 * sums_size)
        program.launch("count_left_rows", n_segments, *level, splits)
        program.launch("partition_segments", n_segments, *level, summaries, splits, children)

    def _split_medium_nodes(self, nodes: Array, n_nodes: int, children: Struct) -> None:
        arguments = *self._describe_level(nodes, n_nodes), *self._allocate_splits(n_nodes)
        program.launch("prepare_medium_nodes", count_blocks(n_nodes, WARPS_PER_BLOCK), *arguments)
        program.launch(
            "search_medium_nodes" + self._kernel_suffix,
            count_blocks(n_nodes * self._max_features, WARPS_PER_BLOCK),
            *arguments,
        )
        program.launch("partition_medium_nodes", count_blocks(n_nodes, WARPS_PER_BLOCK), *arguments, children)

    def _describe_level(self, nodes: Array, n_nodes: int) -> tuple[Struct, Struct, Struct]:
        """Return the first three arguments of the kernels that split nodes."""
        level = program.make_struct(
            "Level", nodes=nodes, n_nodes=n_nodes, samples=self._samples, next_samples=self._next_samples
        )
        return self._shared, self._batch, level

    def _allocate_splits(self, n_nodes: int) -> tuple[Array, Array]:
        summaries = program.allocate_records("NodeSummary", n_nodes)
        return summaries, program.allocate_records("FeatureSplit", n_nodes * self._max_features)

    def _assemble_trees(self) -> dict[str, Array]:
        leaf_indices = cupy.cumsum(self._batch.members["starts_leaf"], dtype=np.int32)
        bag_offsets = to_device(self._bag_offsets)
        leaf_offsets = cupy.concatenate([leaf_indices[bag_offsets[:-1]], leaf_indices[-1:] + 1])
        bag_sizes, leaf_counts = np.diff(self._bag_offsets), np.diff(leaf_offsets.get())
        n_leaves = int(leaf_counts.sum())
        arrays = {
            "nodes": cupy.empty(2 * n_leaves, np.uint64),
            "values": None if self._job.has_labels else cupy.empty((n_leaves, self._job.n_outputs)),
            "left_fractions": cupy.empty(n_leaves, np.float32),
            "rows": cupy.empty(self._n_positions, np.int32),
            "stops": cupy.empty(n_leaves, np.int32),
        }
        grown = program.make_struct(
            "GrownArrays",
            samples=self._samples,
            bag_offsets=bag_offsets,
            leaf_offsets=leaf_offsets,
            leaf_indices=leaf_indices,
            **arrays,
        )
        by_position = count_blocks(int(bag_sizes.max())), self._n_trees
        program.launch("write_leaves", by_position, grown)
        program.launch("write_splits", by_position, grown, self._batch)
        if self._job.has_labels:
            arrays |= self._compute_class_probabilities(leaf_indices, arrays["rows"], n_leaves)
        else:
            leaves_per_warp = max(1, min(32, 1024 * n_leaves // self._n_positions))
            by_leaf = count_blocks(int(leaf_counts.max()), leaves_per_warp * WARPS_PER_BLOCK), self._n_trees
            program.launch("average_leaves", by_leaf, self._shared, grown, leaves_per_warp)
        if self._job.params.monotonic_signs is not None:
            program.launch("clip_leaves", count_blocks(self._n_positions), grown, self._batch)
        gains = self._batch.members["gains"].sum(axis=1)
        return arrays | {"bag_sizes": bag_sizes, "leaf_counts": leaf_counts, "gains": gains}

    def _compute_class_probabilities(self, leaf_indices: Array, rows: Array, n_leaves: int) -> dict[str, Array]:
        """The weights are float32 and at least 1, so their sums are exact in any order."""
        n_classes, weights = self._job.n_outputs, self._samples.view(np.float32)[:, 1].astype(np.float64)
        keys = leaf_indices.astype(np.int64) * n_classes + self._shared.members["labels"][rows]
        keys, entry_indices = cupy.unique(keys, return_inverse=True)
        leaves, class_weights = keys // n_classes, cupy.bincount(entry_indices, weights)
        return {
            "value_counts": cupy.bincount(leaves, minlength=n_leaves).astype(np.int32),
            "value_outputs": (keys % n_classes).astype(np.int32),
            "values": class_weights / cupy.bincount(leaves, class_weights)[leaves],
        }


def _allocate_work_lists(n_large: int, n_medium: int, n_small: int) -> Struct:
    """Return empty lists with these capacities."""
    return program.make_struct(
        "WorkLists",
        large=program.allocate_records("Node", n_large),
        medium=program.allocate_records("Node", n_medium),
        small=program.allocate_records("Node", n_small),
        sizes=program.allocate_records("WorkListSizes", 1, zeroed=True),
    )

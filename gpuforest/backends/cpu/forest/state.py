"""The inputs, outputs and scratch memory of the forest kernel.

A node's rows are a range `start:stop` of its tree's row list. Nodes are processed from left to right, so a `stop`
also identifies a subtree. A *channel* is one target sum of the split search: an output of a regression, or a class
that is present in the node.
"""

from typing import NamedTuple

import numpy as np

from gpuforest.backends.constants import CHUNK_ROWS, MAX_EXACT_ROWS
from gpuforest.backends.cpu.jit import Constant, Pointer
from gpuforest.backends.cpu.splitting import HISTOGRAM_STRIDE, SUMS
from gpuforest.backends.protocol import ForestJob
from gpuforest.utils.arrays import allocate_aligned

GROUP_SIZE = 4
"""A small node evaluates this many features in one vector."""
HISTOGRAM_COPIES = 4
VECTOR_PADDING = 64
"""Vectorized loops access fewer than this many elements past the end of their data."""


class ForestInputs(NamedTuple):
    """The fields of `ForestJob` that all trees share, for compiled code."""

    X_binned: Pointer
    """Empty for a sparse table."""
    n_rows: int
    n_features: int
    targets: Pointer
    labels: Pointer
    has_labels: int
    n_outputs: int
    level_starts: Pointer
    feature_permutations: Pointer
    n_permutations: int
    max_features: int
    min_samples_leaf: int
    max_depth: int
    random_thresholds: int
    min_samples_split: int
    """At least twice `min_samples_leaf`."""
    sample_fraction: float
    is_monotonic: int
    """A `Constant`. If false, `monotonic_signs` and `Bag.bounds` are empty."""
    monotonic_signs: Pointer
    monotonic_gain_factor: float

    @classmethod
    def from_job(cls, job: ForestJob) -> "ForestInputs":
        has_labels, params = job.has_labels, job.params
        return cls(
            job.X_binned if isinstance(job.X_binned, np.ndarray) else np.empty(0, np.uint16),
            job.X_binned.shape[1],
            job.X_binned.shape[0],
            np.empty(0) if has_labels else job.targets,
            job.targets if has_labels else np.empty(0, np.int32),
            Constant(has_labels),
            Constant(1) if job.n_outputs == 1 else job.n_outputs,  # The common case compiles without output loops.
            job.level_starts,
            job.feature_permutations,
            len(job.feature_permutations),
            params.max_features,
            params.min_samples_leaf,
            params.max_depth,
            params.random_thresholds,
            max(params.min_samples_split, 2 * params.min_samples_leaf),
            float(params.sample_fraction),
            Constant(params.monotonic_signs is not None),
            np.empty(0, np.int32) if params.monotonic_signs is None else params.monotonic_signs,
            params.monotonic_gain_factor,
        )


class Bag(NamedTuple):
    """One tree's view of the training data."""

    weights: Pointer
    """float32, by training row."""
    level_bins: Pointer
    constant_until: Pointer
    """By feature: the feature is constant in every remaining node whose `stop` is at most this."""
    bounds: Pointer
    """float64 (rows, 2): the bounds on the value of the current node or leaf whose rows start at each index."""
    min_leaf_weights: Pointer
    """Starts at this tree's."""


class Split(NamedTuple):
    feature: int
    """-1 if the node is a leaf."""
    threshold: int
    missing_left: int
    n_left_rows: int
    left_fraction: float
    gain: float
    separator: float
    """In the units of the target. Only a split on a feature with a monotonic constraint has one."""


class LargeNodeScratch(NamedTuple):
    """For nodes of more than `MAX_EXACT_ROWS` rows. Per-row arrays are in the order of the node's rows."""

    stride: int
    """Between outputs in `targets` and `increments`."""
    weights: Pointer
    targets: Pointer
    increments: Pointer
    """By output and row: the packed value that the row adds to a histogram bin."""
    row_histogram_offsets: Pointer
    """By row: the offset in `histograms` of the row's class."""
    class_histogram_offsets: Pointer
    target_centers: Pointer
    bins: Pointer
    best_bins: Pointer
    """`bins` of the best feature so far."""
    histogram_bins: Pointer
    """By row of the current chunk."""
    histograms: Pointer
    """One for each class. Regression outputs share `HISTOGRAM_COPIES`."""
    cumulative_histogram: Pointer
    right_rows: Pointer

    @classmethod
    def allocate(cls, inputs: ForestInputs) -> "LargeNodeScratch":
        stride, n_outputs = inputs.n_rows + VECTOR_PADDING, inputs.n_outputs
        n_targets = 1 if inputs.has_labels else n_outputs
        return cls(
            stride,
            weights=np.empty(stride, np.float32),
            targets=np.empty((n_targets, stride)),
            increments=np.empty((n_targets, stride), np.int64),
            row_histogram_offsets=np.empty(stride, np.int32),
            class_histogram_offsets=np.empty(n_outputs, np.int32),
            target_centers=np.zeros(n_outputs),
            bins=np.empty(stride, np.uint16),
            best_bins=np.empty(stride, np.uint16),
            histogram_bins=np.empty(CHUNK_ROWS + VECTOR_PADDING, np.uint16),
            histograms=allocate_aligned(
                (n_outputs if inputs.has_labels else HISTOGRAM_COPIES, HISTOGRAM_STRIDE), np.int64
            ),
            cumulative_histogram=allocate_aligned((SUMS + n_outputs, HISTOGRAM_STRIDE), np.float64),
            right_rows=np.empty(stride, np.int32),
        )


class SmallNodeScratch(NamedTuple):
    """For nodes of up to `MAX_EXACT_ROWS` rows. Per-row arrays are in the order of the node's rows."""

    rows: Pointer
    labels: Pointer
    class_order: Pointer
    """The indices that sort `labels`."""
    channel_stops: Pointer
    """By channel: where its class ends in `class_order`."""
    packed_weight_counts: Pointer
    """By row: `weight << COUNT_BITS | 1`."""
    weighted_targets: Pointer
    """By output and row, quantized."""
    target_centers: Pointer
    features: Pointer
    """Those that the node has drawn."""
    bins: Pointer
    """(rows, GROUP_SIZE): the current group."""
    thresholds: Pointer
    """The group's random thresholds, or the bins of its only feature."""

    @classmethod
    def allocate(cls, inputs: ForestInputs) -> "SmallNodeScratch":
        return cls(
            rows=np.empty(MAX_EXACT_ROWS, np.int32),
            labels=np.zeros(MAX_EXACT_ROWS, np.int32),
            class_order=np.empty(MAX_EXACT_ROWS, np.int32),
            channel_stops=np.empty(MAX_EXACT_ROWS, np.int32),
            packed_weight_counts=np.empty(MAX_EXACT_ROWS, np.int32),
            weighted_targets=np.empty((inputs.n_outputs, MAX_EXACT_ROWS), np.int32),
            target_centers=np.zeros(inputs.n_outputs),
            features=np.zeros(inputs.n_features + GROUP_SIZE, np.int32),
            bins=allocate_aligned((MAX_EXACT_ROWS, GROUP_SIZE), np.int32),
            thresholds=np.zeros(MAX_EXACT_ROWS, np.int32),
        )


class SplitStack(NamedTuple):
    """The splits whose right subtree has yet to grow. The first three fields describe the right child."""

    stop: Pointer
    depth: Pointer
    seed: Pointer
    condition: Pointer
    """The split's packed node, without the child index."""
    left_fraction: Pointer
    node_index: Pointer
    """-1 for a left child, whose index is unknown until its parent's left subtree is complete."""
    packed_left_child: Pointer

    @classmethod
    def allocate(cls, inputs: ForestInputs) -> "SplitStack":
        dtypes = (np.int64, np.int64, np.uint64, np.uint64, np.float32, np.int64, np.uint64)
        return cls(*(np.empty(min(inputs.n_rows, inputs.max_depth) + 1, dtype) for dtype in dtypes))


class OutputArrays(NamedTuple):
    """The arrays that `ForestCollector` describes, or one tree's part of them."""

    nodes: Pointer
    values: Pointer
    value_counts: Pointer
    value_outputs: Pointer
    left_fractions: Pointer
    rows: Pointer
    stops: Pointer
    gains: Pointer

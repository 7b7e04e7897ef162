"""The shared and per-thread state of the boosting kernel."""

from typing import NamedTuple

from gpuforest.backends.constants import LEVEL_SET_WORDS
from gpuforest.backends.cpu.jit import Pointer
from gpuforest.data.sparse_bins import SparseLines

BLOCK_ROWS = 64
"""Rows in a vector of bytes. Per-row arrays are padded to a multiple of this."""
THREAD_STRIDE = 48
"""The number of 8-byte values between the data of two threads, which prevents false sharing."""

# The float64 fields of a candidate split.
GAIN, FEATURE, THRESHOLD, MISSING_LEFT, LEFT_FRACTION, LEFT_COUNT, RIGHT_COUNT, WEIGHT, PENALTY = range(9)
LOW, HIGH, SEPARATOR, LEVEL_SET = range(9, 13)
"""`LOW` and `HIGH` are inputs of the search: the leaf's bounds, as in `MonotonicConstraint`."""
CANDIDATE_SIZE = LEVEL_SET + LEVEL_SET_WORDS


class SparseRows(NamedTuple):
    """The histogram bins that differ from their feature's default bin, in CSR format."""

    is_sparse: int
    """If false, `row_starts` and `entries` are empty."""
    row_starts: Pointer
    entries: Pointer
    """int32: `feature * histogram_stride + histogram_bin`."""


class Bundles(NamedTuple):
    """Runs of consecutive features that share a byte in each row."""

    n_bundles: int
    starts: Pointer
    """(bundles + 1,): each bundle's features."""
    feature_bundles: Pointer
    radices: Pointer
    place_values: Pointer
    """These three are by feature. A bundle's last feature has the place value 1."""
    bins: Pointer
    """uint8 (training rows, bundles): sums of place value times bin, with missing values as `n_bins[feature]`."""


class Dataset(NamedTuple):
    """The binned data and the tree limits, which are the same for every tree."""

    n_features: int
    n_training_rows: int
    n_padded_rows: int
    is_dense: int
    """If so, `sparse_columns` is empty. Otherwise `columns` is."""
    columns: Pointer
    """uint8 (features, padded rows), with missing values as `MISSING_BIN_8`."""
    sparse_columns: SparseLines
    """With bins as in `columns`, and the entries of a column sorted by bin."""
    bundles: Bundles
    """With `sparse_rows`, each has one feature, and there are no `bins`."""
    sparse_rows: SparseRows
    default_bins: Pointer
    """By feature: the histogram bin of the rows without an entry, which is the most frequent if one dominates."""
    n_bins: Pointer
    """By feature, excluding the missing-value bin."""
    vector_width: int
    """A `Constant`: histogram bins in a vector."""
    histogram_stride: int
    """A `Constant`: the stride between bundles in `ThreadState.histograms`."""
    cumulative_starts: Pointer
    """(features + 1,): each feature's part of a leaf's cumulative histograms."""
    level_starts: Pointer
    max_leaves: int
    min_samples_leaf: int
    max_depth: int
    l2_regularization: float
    monotonic_signs: Pointer
    """As in `TreeParams`, but never None. The mean gradients have the opposite order."""


class SharedState(NamedTuple):
    """The state of a group of threads that grow a tree together."""

    n_threads: int
    is_row_parallel: int
    """If true, each thread builds histograms of all features on its rows; otherwise of its features on all rows."""
    arrival_count: Pointer
    cancel_flag: Pointer
    sampled: Pointer
    """int64 by block: a bit for each row, which is 0 past the training rows."""
    increments: Pointer
    """By training row: the packed value that the row adds to a histogram bin."""
    cumulative_histograms: Pointer
    """One set for each leaf."""
    partial_histograms: Pointer
    """If `is_row_parallel`: each thread's cumulative histograms of the newest leaf, before they are summed."""
    messages: Pointer
    """`THREAD_STRIDE` values from each thread to all others, double-buffered."""


class RowLists(NamedTuple):
    """The routed rows of some leaves."""

    rows: Pointer
    n_entries: Pointer
    starts: Pointer
    stops: Pointer
    """These two give each leaf's segment of `rows`."""
    right_rows: Pointer
    """Scratch memory for a partition."""


class ThreadState(NamedTuple):
    thread_index: int
    """Within its group."""
    start: int
    stop: int
    """The thread's rows, in whole blocks."""
    training_stop: int
    routed_start: int
    routed_stop: int
    """The rows that the thread applies splits to: its own if `is_row_parallel`, and otherwise all."""
    leaf_indices: Pointer
    row_lists: RowLists
    mapped_column: Pointer
    """The column of the current split, if it is sparse or has levels."""
    histograms: Pointer
    """One for each bundle."""
    sampled_bundles: Pointer
    extracted_histogram: Pointer
    """One feature's marginal of a bundle's histogram."""
    pending_rows: Pointer
    """The rows that are to be added to `histograms`."""
    quantized_block: Pointer
    sorted_histogram: Pointer
    """A categorical feature's cumulative histogram, in the order of `level_bins`."""
    level_keys: Pointer
    level_bins: Pointer
    level_set: Pointer
    # By leaf. Every thread maintains an identical copy, which avoids a barrier.
    candidates: Pointer
    depths: Pointer
    seeds: Pointer
    cumulative_indices: Pointer
    """The leaf's index in `SharedState.cumulative_histograms`."""


class TreeBatch(NamedTuple):
    """The arrays that each batch of trees reuses."""

    n_trees: int
    sampled: Pointer
    """(trees, blocks), as in `SharedState`."""
    leaf_indices: Pointer
    """(trees, padded rows)"""
    sums: Pointer
    """int64 (threads of a group, trees, 2, leaves, accumulators): of the gradient and of the hessian."""
    max_abs: Pointer
    """(trees, 2): the values that map to `LEAF_SUM_UNIT` in `sums`."""


class TreeInputs(NamedTuple):
    """The data that one tree is fitted to."""

    gradient: Pointer
    hessian: Pointer
    has_hessian: int
    """If false, every hessian is 1."""
    features: Pointer
    n_features: int
    feature_ranks: Pointer
    n_tree_features: int
    n_node_features: int
    seed: int
    """These four are as in `FeatureSample`."""
    l2_weight: float
    """`l2_regularization` in the units of `get_weight_statistic`. The kernel computes it."""


class AppliedSplit(NamedTuple):
    """A split of `leaf`. The rows that go right move to `new_leaf`."""

    column: Pointer
    threshold: int
    missing_left: int
    leaf: int
    new_leaf: int
    smaller_leaf: int
    larger_leaf: int
    """`leaf` and `new_leaf`, ordered by row count."""


class TreeSplits(NamedTuple):
    """One tree's part of `BoostedSplits`."""

    leaf: Pointer
    feature: Pointer
    threshold: Pointer
    missing_left: Pointer
    left_fraction: Pointer
    gain: Pointer
    level_sets: Pointer

"""The steps of the split search that visit only the entries of `SparseBins`. They give the same trees."""

from typing import NamedTuple

import numpy as np

from gpuforest.backends.constants import COUNT_BITS, MAX_EXACT_ROWS, WEIGHT_UNIT
from gpuforest.backends.cpu import simd
from gpuforest.backends.cpu.forest.splits import map_level
from gpuforest.backends.cpu.forest.state import Bag, ForestInputs, LargeNodeScratch
from gpuforest.backends.cpu.intrinsics import count_set_bits, count_trailing_zeros, disable_unrolling
from gpuforest.backends.cpu.jit import Pointer, float64, inline_function, int64
from gpuforest.backends.cpu.sparse_search import find_entry
from gpuforest.backends.cpu.splitting import (
    BOUND_FACTOR,
    BOUND_PER_SQUARED_SUM,
    COUNTS,
    HISTOGRAM_STRIDE,
    SUMS,
    VECTOR_WIDTH,
    WEIGHTS,
)
from gpuforest.backends.protocol import ForestJob
from gpuforest.data.bin_edges import MISSING_BIN_16
from gpuforest.data.sparse_bins import SparseBins, SparseLines

_ENTRIES_PER_SEARCH = 16
"""Scanning this many entries of a column takes as long as searching one row."""
_ENTRIES_PER_FEATURE = 3
"""Marking the features of this many entries takes as long as finding that one feature is constant."""


class SparseState(NamedTuple):
    """The table, and the scratch memory for it."""

    rows: SparseLines
    columns: SparseLines
    default_bins: Pointer
    feature_ranks: Pointer
    """The inverse of each of `feature_permutations`."""
    marked_ranks: Pointer
    """A bit for each feature, in the order in which the node draws them."""
    candidates: Pointer
    positions: Pointer
    """By training row: its index among the rows of the current large node, or -1."""
    entry_positions: Pointer
    entries: LargeNodeScratch
    """Its arrays by row hold only the rows that have an entry in the current feature."""
    totals: Pointer
    """The node's total of each statistic of a cumulative histogram."""
    squared_errors: Pointer
    """By position: the row's quantized, weighted squared distance from the node's mean."""
    subtree_bins: Pointer
    """(features, MAX_EXACT_ROWS): a dense copy of the rows of the current subtree of small nodes."""
    subtree_positions: Pointer
    """By training row: its index in `subtree_bins`."""
    loaded_subtrees: Pointer
    """By feature: the value of `n_subtrees` when it was last copied. Only features that have entries are copied."""
    n_subtrees: Pointer
    """One counter."""

    @classmethod
    def allocate(cls, job: ForestJob, inputs: ForestInputs, large: LargeNodeScratch) -> "SparseState | None":
        """Return None for a dense table. Compiled code then omits the branches that test for that."""
        table, permutations = job.X_binned, job.feature_permutations
        if not isinstance(table, SparseBins):
            return None
        ranks = np.empty_like(permutations)
        np.put_along_axis(ranks, permutations, np.arange(inputs.n_features, dtype=ranks.dtype), axis=1)
        by_row = {name: np.empty_like(getattr(large, name)) for name in ("increments", "row_histogram_offsets", "bins")}
        return cls(
            table.rows,
            table.columns,
            table.default_bins,
            ranks,
            marked_ranks=np.zeros(inputs.n_features // 64 + 1, np.int64),
            candidates=np.empty(inputs.n_features, np.int32),
            positions=np.full(inputs.n_rows, -1, np.int32),
            entry_positions=np.empty(large.stride, np.int32),
            entries=large._replace(**by_row),
            totals=np.empty(SUMS + inputs.n_outputs, np.int64),
            squared_errors=np.empty(large.stride),
            subtree_bins=np.empty((inputs.n_features, MAX_EXACT_ROWS), np.uint16),
            subtree_positions=np.empty(inputs.n_rows, np.uint8),
            loaded_subtrees=np.zeros(inputs.n_features, np.int64),
            n_subtrees=np.zeros(1, np.int64),
        )


@inline_function
def list_candidates(
    sparse: SparseState, inputs: ForestInputs, permutation_start: int, first: int, rows: Pointer, n_rows: int
) -> tuple[Pointer, int, int]:
    """As `draw_feature_order`. If that is faster, it lists only the features in which `rows` have entries."""
    n_features, permutation = inputs.n_features, inputs.feature_permutations + permutation_start
    n_entries = max(1, n_rows * sparse.rows.starts[inputs.n_rows] // inputs.n_rows)
    if n_entries > _ENTRIES_PER_FEATURE * min(n_features, inputs.max_features * n_features // n_entries):
        return permutation, first, n_features
    for i in range(n_rows):
        for entry in range(sparse.rows.starts[rows[i]], sparse.rows.starts[rows[i] + 1]):
            rank = sparse.feature_ranks[permutation_start + sparse.rows.indices[entry]] - first
            rank += n_features * (rank < 0)
            sparse.marked_ranks[rank >> 6] |= 1 << (rank & 63)
    n_candidates = 0
    for word in range(n_features // 64 + 1):
        while sparse.marked_ranks[word]:
            index = first + 64 * word + count_trailing_zeros(sparse.marked_ranks[word])
            sparse.marked_ranks[word] &= sparse.marked_ranks[word] - 1
            sparse.candidates[n_candidates] = permutation[index - n_features * (index >= n_features)]
            n_candidates += 1
    return sparse.candidates, 0, n_candidates


@inline_function
def load_subtree(sparse: SparseState, rows: Pointer, n_rows: int) -> None:
    """Fill `subtree_bins` for every feature in which `rows` have an entry."""
    sparse.n_subtrees[0] += 1
    for position in range(n_rows):
        row = rows[position]
        sparse.subtree_positions[row] = position
        for entry in range(sparse.rows.starts[row], sparse.rows.starts[row + 1]):
            feature = sparse.rows.indices[entry]
            column = sparse.subtree_bins + feature * MAX_EXACT_ROWS
            if sparse.loaded_subtrees[feature] != sparse.n_subtrees[0]:
                sparse.loaded_subtrees[feature] = sparse.n_subtrees[0]
                simd.store(column, simd.full(sparse.default_bins[feature], np.uint16, MAX_EXACT_ROWS))
            column[position] = sparse.rows.bins[entry]


@inline_function
def list_subtree_positions(sparse: SparseState, rows: Pointer, n_rows: int) -> Pointer:
    for i in range(n_rows):
        sparse.entry_positions[i] = sparse.subtree_positions[rows[i]]
    return sparse.entry_positions


@inline_function
def _get_weight(scratch: LargeNodeScratch, position: int) -> int:
    return (scratch.increments[position] & 0xFFFFFFFF) >> COUNT_BITS


@inline_function
def open_node(
    sparse: SparseState, inputs: ForestInputs, scratch: LargeNodeScratch, rows: Pointer, n_rows: int, n_channels: int
) -> float:
    """Fill `positions`, `totals` and `squared_errors`. Return the sum of the squares of the target sums."""
    sums, weight = sparse.totals + SUMS, 0
    for channel in range(n_channels):
        sums[channel] = 0
    for i in range(n_rows):
        sparse.positions[rows[i]], sparse.squared_errors[i] = i, 0.0
        weight += _get_weight(scratch, i)
        if inputs.has_labels:
            sums[scratch.row_histogram_offsets[i] // HISTOGRAM_STRIDE] += scratch.increments[i] >> 32
    sparse.totals[WEIGHTS], sparse.totals[COUNTS] = weight, n_rows
    for output in range(0 if inputs.has_labels else n_channels):
        increments, total = scratch.increments + output * scratch.stride, 0
        for i in range(n_rows):
            total += increments[i] >> 32
        sums[output], mean = total, total / weight
        for i in range(n_rows):
            sparse.squared_errors[i] += ((increments[i] >> 32) - mean * _get_weight(scratch, i)) ** 2 / _get_weight(
                scratch, i
            )
    sum_of_squares = 0.0
    for channel in range(n_channels):
        sum_of_squares += float64(sums[channel]) ** 2
    for i in range(n_rows if inputs.has_labels else 0):
        probability = sums[scratch.row_histogram_offsets[i] // HISTOGRAM_STRIDE] / weight
        sparse.squared_errors[i] = _get_weight(scratch, i) * (1 - 2 * probability + sum_of_squares / weight / weight)
    return sum_of_squares


@inline_function
def find_entries(sparse: SparseState, feature: int, rows: Pointer, n_rows: int) -> int:
    """List the node's entries of `feature` in `entry_positions` and `entries.bins`. Return their count."""
    start, stop, n_entries = sparse.columns.starts[feature], sparse.columns.starts[feature + 1], 0
    if stop - start <= _ENTRIES_PER_SEARCH * n_rows:
        while simd.HAS_COMPRESS and start + VECTOR_WIDTH <= stop:
            positions = simd.gather(sparse.positions, sparse.columns.indices + start, VECTOR_WIDTH)
            bins = simd.astype(simd.load(sparse.columns.bins + start, VECTOR_WIDTH), np.int32)
            simd.store(sparse.entry_positions + n_entries, simd.compress(positions >= 0, positions))
            simd.store(sparse.entries.bins + n_entries, simd.astype(simd.compress(positions >= 0, bins), np.uint16))
            start, n_entries = start + VECTOR_WIDTH, n_entries + count_set_bits(simd.pack_mask(positions >= 0))
        for entry in range(start, stop):
            disable_unrolling()
            position = sparse.positions[sparse.columns.indices[entry]]
            sparse.entry_positions[n_entries], sparse.entries.bins[n_entries] = position, sparse.columns.bins[entry]
            n_entries += position >= 0
        return n_entries
    for position in range(n_rows):
        entry = find_entry(sparse.rows, rows[position], feature)
        sparse.entry_positions[n_entries], sparse.entries.bins[n_entries] = position, sparse.rows.bins[max(entry, 0)]
        n_entries += entry >= 0
    return n_entries


@inline_function
def find_entry_range(
    sparse: SparseState, inputs: ForestInputs, bag: Bag, feature: int, n_entries: int
) -> tuple[int, int, bool]:
    """Map the levels of `entries.bins`, and append the default bin. Return their range, as `_find_bin_range` does."""
    bins, low, high, has_missing = sparse.entries.bins, MISSING_BIN_16, -1, False
    bins[n_entries] = sparse.default_bins[feature]
    for i in range(n_entries + (n_entries < sparse.totals[COUNTS])):
        disable_unrolling()
        bin_index = bins[i] = map_level(inputs, bag, feature, bins[i])
        low, high = min(low, bin_index), max(high, -1 if bin_index == MISSING_BIN_16 else bin_index)
        has_missing |= bin_index == MISSING_BIN_16
    return low, high, low < high or (low == high and has_missing)


@inline_function
def can_exceed_gain(sparse: SparseState, n_entries: int, sum_of_squares: float, gain: float) -> bool:
    """One child of any split holds only entries, so by Cauchy-Schwarz their squared errors bound its gain."""
    squared_error, weight = 0.0, float64(sparse.totals[WEIGHTS])
    for i in range(n_entries):
        disable_unrolling()
        squared_error += sparse.squared_errors[sparse.entry_positions[i]]
    min_other_weight = weight - n_entries * WEIGHT_UNIT
    threshold = gain - BOUND_PER_SQUARED_SUM * sum_of_squares
    return min_other_weight <= 0 or BOUND_FACTOR * squared_error * weight * weight >= threshold * min_other_weight


@inline_function
def gather_increments(sparse: SparseState, inputs: ForestInputs, scratch: LargeNodeScratch, n_entries: int) -> None:
    entries = sparse.entries
    for i in range(n_entries):
        disable_unrolling()
        position = sparse.entry_positions[i]
        if inputs.has_labels:
            entries.row_histogram_offsets[i] = scratch.row_histogram_offsets[position]
        for output in range(1 if inputs.has_labels else inputs.n_outputs):
            entries.increments[output * entries.stride + i] = scratch.increments[output * scratch.stride + position]


@inline_function
def add_default_rows(sparse: SparseState, histogram_bin: int, n_histogram_bins: int, n_channels: int) -> None:
    """Add the rows without an entry to the cumulative histogram, in `histogram_bin`."""
    for statistic in range(SUMS + n_channels):
        prefix_sums = sparse.entries.cumulative_histogram + statistic * HISTOGRAM_STRIDE
        remainder = simd.full(sparse.totals[statistic] - prefix_sums[n_histogram_bins], np.float64, VECTOR_WIDTH)
        for i in range(0, n_histogram_bins + 1, VECTOR_WIDTH):
            increments = simd.where(simd.arange(VECTOR_WIDTH) + i >= histogram_bin, remainder, 0)
            simd.store(prefix_sums + i, simd.load(prefix_sums + i, VECTOR_WIDTH) + increments)


@inline_function
def close_node(
    sparse: SparseState, inputs: ForestInputs, bag: Bag, feature: int, rows: Pointer, n_rows: int, bins: Pointer
) -> None:
    """Write every row's bin of `feature`, unless that is -1, and reset `positions`."""
    if feature >= 0:
        default_bin = map_level(inputs, bag, feature, sparse.default_bins[feature])
        for i in range(n_rows):
            bins[i] = default_bin
        for i in range(find_entries(sparse, feature, rows, n_rows)):
            bins[sparse.entry_positions[i]] = map_level(inputs, bag, feature, int64(sparse.entries.bins[i]))
    for i in range(n_rows):
        sparse.positions[rows[i]] = -1

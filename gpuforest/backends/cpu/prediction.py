"""A forest's predictions for a tile of rows. The `Backend` protocol documents the public functions."""

from typing import NamedTuple

import numpy as np

from gpuforest.backends.cpu.forest_view import Forest, bind_forest, read_leaf_value
from gpuforest.backends.cpu.intrinsics import prefetch
from gpuforest.backends.cpu.jit import Constant, Pointer, inline_function, int64, kernel
from gpuforest.backends.cpu.traversal import Tile, traverse_all_trees, traverse_tree
from gpuforest.backends.protocol import Moments
from gpuforest.trees.layout import Trees
from gpuforest.utils.caching import cache_weakly

_MAX_FEW_ROWS = 16
"""Up to this many rows traverse all trees together."""
_MIN_MANY_OUTPUTS = 8
"""With this many outputs, a tile's sums exceed the cache, so each row adds all of its members in turn."""
_PREFETCH_DISTANCE, _VALUES_PER_CACHE_LINE = 4, 8


def _has_few_rows(X_binned: np.ndarray) -> bool:
    return isinstance(X_binned, np.ndarray) and X_binned.shape[1] <= _MAX_FEW_ROWS


def predict_leaf_indices(trees: Trees, X_binned: np.ndarray) -> np.ndarray:
    if _has_few_rows(X_binned):
        return traverse_all_trees(trees, X_binned)
    leaf_indices = np.empty((len(trees), X_binned.shape[1]), np.int32)
    _predict_leaf_indices(Forest.from_trees(trees), Tile.from_bins(trees, X_binned), leaf_indices)
    return leaf_indices


def predict_raw_scores(trees: Trees, X_binned: np.ndarray, n_scores: int, has_byte_bins: bool = True) -> np.ndarray:
    scores = np.zeros((n_scores, X_binned.shape[1]))
    tile = Tile.from_bins(trees, X_binned, has_byte_bins)
    _accumulate_scores(Forest.from_trees(trees), tile, np.empty(tile.n_rows, np.int32), n_scores, scores)
    return scores


@kernel
def _accumulate_scores(forest: Forest, tile: Tile, leaf_indices: Pointer, n_scores: int, scores: Pointer) -> None:
    for tree in range(forest.n_trees):
        traverse_tree(forest, tree, tile, tile.n_rows, leaf_indices)
        values, tree_scores = forest.values + forest.offsets[tree], scores + tree % n_scores * tile.n_rows
        for row in range(tile.n_rows):
            tree_scores[row] += values[leaf_indices[row]]


def predict_per_tree(trees: Trees, X_binned: np.ndarray) -> np.ndarray:
    predictions = np.empty((len(trees), X_binned.shape[1], trees.n_outputs))
    _gather_leaf_values(Forest.from_trees(trees), predict_leaf_indices(trees, X_binned), X_binned.shape[1], predictions)
    return predictions


@kernel
def _gather_leaf_values(forest: Forest, leaf_indices: Pointer, n_rows: int, out: Pointer) -> None:
    for tree in range(forest.n_trees):
        for i in range(tree * n_rows, (tree + 1) * n_rows):
            read_leaf_value(forest, forest.offsets[tree] + leaf_indices[i], out + i * forest.n_outputs)


@kernel
def _predict_leaf_indices(forest: Forest, tile: Tile, out: Pointer) -> None:
    for tree in range(forest.n_trees):
        traverse_tree(forest, tree, tile, tile.n_rows, out + tree * tile.n_rows)


class _MomentSums(NamedTuple):
    """Sums of deviations from each row's first member. The shift avoids cancellation when the mean is large.

    Sparse values are probabilities, so their origin is 0.
    """

    n_stages: int
    n_rows: int
    origins: Pointer
    """(stages, rows, outputs): the first member's prediction."""
    deviations: Pointer
    """(stages, rows, outputs). They become the means."""
    member_deviations: Pointer
    """(outputs,): the current member's deviation, summed over the stages so far."""
    squared_deviations: Pointer
    """(rows, outputs). They become the variances."""
    leaf_classes: Pointer


@cache_weakly
def _find_pure_leaf_classes(trees: Trees) -> np.ndarray:
    """Return each leaf's class if its sparse value is one-hot, and otherwise -1. It saves two cache misses."""
    if isinstance(trees.values, np.ndarray):
        return np.empty(0, np.int16)
    starts = trees.values.indptr
    first_classes, first_values = trees.values.indices[starts[:-1]], trees.values.data[starts[:-1]]
    is_pure = (np.diff(starts) == 1) & (first_values == 1) & (first_classes < 2**15)
    return np.where(is_pure, first_classes, -1).astype(np.int16)


def predict_mean_variance(
    trees: Trees, X_binned: np.ndarray, n_stages: int = 1, out_of_bag: tuple[np.ndarray, np.ndarray] | None = None
) -> Moments:
    n_rows = X_binned.shape[1]
    shape = n_stages, n_rows, trees.n_outputs
    buffers = np.zeros(shape), np.zeros(shape), np.empty(shape[2]), np.zeros(shape[1:])
    sums = _MomentSums(Constant(n_stages), n_rows, *buffers, _find_pure_leaf_classes(trees))
    if not out_of_bag and (_has_few_rows(X_binned) or trees.n_outputs >= _MIN_MANY_OUTPUTS):
        bind_forest(trees, _compute_moments_by_row)(predict_leaf_indices(trees, X_binned), sums)
    else:
        counts, blocks = out_of_bag or (np.empty((0, 0), np.uint8), np.empty(0, np.int32))
        tile, scratch = Tile.from_bins(trees, X_binned), np.zeros((n_stages + 1, n_rows), np.int32)
        forest = Forest.from_trees(trees)
        _compute_moments_by_member(forest, tile, counts, counts.shape[1], blocks, scratch[0], scratch[1:], sums)
    return Moments(sums.deviations, sums.squared_deviations)


@inline_function
def _accumulate_leaf(forest: Forest, leaf: int, sums: _MomentSums, row: int, stage: int, is_first: bool) -> None:
    """A row's leaves must be added member by member, and within a member stage by stage."""
    n_outputs = forest.n_outputs
    row_offset, stage_offset = row * n_outputs, (stage * sums.n_rows + row) * n_outputs
    if forest.has_sparse_values:
        if sums.leaf_classes[leaf] >= 0:
            sums.deviations[row_offset + sums.leaf_classes[leaf]] += 1.0
            sums.squared_deviations[row_offset + sums.leaf_classes[leaf]] += 1.0
            return
        for i in range(forest.value_starts[leaf], forest.value_starts[leaf + 1]):
            sums.deviations[row_offset + forest.value_outputs[i]] += forest.values[i]
            sums.squared_deviations[row_offset + forest.value_outputs[i]] += forest.values[i] * forest.values[i]
        return
    if is_first:
        read_leaf_value(forest, leaf, sums.origins + stage_offset)
    for output in range(n_outputs):
        deviation = forest.values[leaf * n_outputs + output] - sums.origins[stage_offset + output]
        sums.deviations[stage_offset + output] += deviation
        if stage:
            deviation += sums.member_deviations[output]
        if stage == sums.n_stages - 1:
            sums.squared_deviations[row_offset + output] += deviation * deviation
        else:
            sums.member_deviations[output] = deviation


@inline_function
def _convert_sums_to_moments(sums: _MomentSums, n_outputs: int, row: int, n_members: int) -> None:
    """Without members, the moments are NaN."""
    for element in range(row * n_outputs, (row + 1) * n_outputs):
        total = 0.0
        for stage in range(sums.n_stages):
            index = stage * sums.n_rows * n_outputs + element
            total += sums.deviations[index]
            sums.deviations[index] = sums.origins[index] + sums.deviations[index] / n_members
        squares = sums.squared_deviations[element] - total * total / n_members
        sums.squared_deviations[element] = (0.0 if squares < 0 else squares) / max(n_members - 1, 1)


@inline_function
def _prefetch_leaf_value(forest: Forest, leaf: int) -> None:
    for output in range(0, forest.n_outputs, _VALUES_PER_CACHE_LINE):
        prefetch(forest.values + (leaf * forest.n_outputs + output))


@kernel
def _compute_moments_by_row(forest: Forest, leaf_indices: Pointer, sums: _MomentSums) -> None:
    n_rows, n_members = sums.n_rows, forest.n_trees // sums.n_stages
    for row in range(n_rows):
        for member in range(n_members):
            for stage in range(sums.n_stages):
                tree = stage * n_members + member
                if forest.n_outputs > 1 and not forest.has_sparse_values:
                    later = min(tree + _PREFETCH_DISTANCE, forest.n_trees - 1)
                    _prefetch_leaf_value(forest, forest.offsets[later] + leaf_indices[later * n_rows + row])
                leaf = forest.offsets[tree] + leaf_indices[tree * n_rows + row]
                _accumulate_leaf(forest, leaf, sums, row, stage, member == 0)
        _convert_sums_to_moments(sums, forest.n_outputs, row, n_members)


@kernel
def _compute_moments_by_member(
    forest: Forest,
    tile: Tile,
    counts: Pointer,
    n_blocks: int,
    blocks: Pointer,
    member_counts: Pointer,
    leaf_indices: Pointer,
    sums: _MomentSums,
) -> None:
    """If `n_blocks` is not 0, each member predicts only its out-of-bag rows, and `member_counts` counts those."""
    n_rows, n_members = tile.n_rows, forest.n_trees // sums.n_stages
    for member in range(n_members):
        if n_blocks:
            n_rows = 0
            for row in range(tile.n_rows):
                tile.rows[n_rows] = row
                n_rows += counts[member * n_blocks + blocks[row]] == 0
        for stage in range(sums.n_stages):
            traverse_tree(forest, stage * n_members + member, tile, n_rows, leaf_indices + stage * tile.n_rows)
        if member and not n_blocks:  # The fast path: no row indirection, and the origins are already set.
            for row in range(n_rows):
                _accumulate_member(forest, member, n_members, leaf_indices, sums, row, False)
            continue
        for i in range(n_rows):
            row = int64(tile.rows[i])
            _accumulate_member(forest, member, n_members, leaf_indices, sums, row, member_counts[row] == 0)
            member_counts[row] += 1
    for row in range(tile.n_rows):
        _convert_sums_to_moments(sums, forest.n_outputs, row, member_counts[row] if n_blocks else n_members)


@inline_function
def _accumulate_member(
    forest: Forest, member: int, n_members: int, leaf_indices: Pointer, sums: _MomentSums, row: int, is_first: bool
) -> None:
    """`leaf_indices` is (stages, rows)."""
    for stage in range(sums.n_stages):
        leaf = forest.offsets[stage * n_members + member] + leaf_indices[stage * sums.n_rows + row]
        _accumulate_leaf(forest, leaf, sums, row, stage, is_first)

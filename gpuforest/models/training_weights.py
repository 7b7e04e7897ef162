"""A forest's prediction as a weighted mean of its training targets."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import sparse

from gpuforest.inference import traversal
from gpuforest.inference.batch import RowCost
from gpuforest.inference.context import InferenceContext
from gpuforest.inference.inputs import open_input
from gpuforest.models.bagged import BaggedModel
from gpuforest.utils.caching import cache_weakly

_MAX_TILE_ENTRIES = 1 << 21


def get_entry_rows(matrix: sparse.csr_array) -> np.ndarray:
    """Return the row of each stored entry."""
    return np.repeat(np.arange(matrix.shape[0]), np.diff(matrix.indptr))


@cache_weakly
def _get_leaf_row_weights(model: BaggedModel) -> sparse.csr_array:
    """Return (leaves, training rows): each row's fraction of the weight in each leaf."""
    trees, leaf_rows = model.get_forest_trees(), model.leaf_rows
    assert leaf_rows is not None, "only a forest has leaf rows"
    index_type = np.int32 if len(leaf_rows.rows) < 2**31 else np.int64
    starts, fractions = np.zeros(trees.offsets[-1] + 1, index_type), np.empty(len(leaf_rows.rows))
    for tree in range(len(trees)):
        rows, stops = leaf_rows.get_tree_rows(tree, trees)
        weights, sizes = model.bags.get_tree_weights(tree, rows), np.diff(stops, prepend=0)
        first = leaf_rows.offsets[tree]
        fractions[first : first + len(rows)] = weights / np.repeat(np.add.reduceat(weights, stops - sizes), sizes)
        starts[trees.offsets[tree] + 1 : trees.offsets[tree + 1] + 1] = stops + first
    return sparse.csr_array((fractions, leaf_rows.rows, starts), shape=(len(starts) - 1, len(model.bags.blocks)))


def iterate_weight_tiles(
    model: BaggedModel, context: InferenceContext, X: Any
) -> Iterator[tuple[slice, sparse.csr_array]]:
    """Yield consecutive rows of `X` with their weights, (rows, training rows), in tiles of bounded size."""
    trees, row_weights = model.get_forest_trees(), _get_leaf_row_weights(model)
    table = open_input(X)
    backend = context.choose_backend(table, RowCost(n_traversals=len(trees)))
    with backend.activate():
        batch = model.encoder.bin_table(backend, table, context.estimator_name)
        chunk_size = max(1, _MAX_TILE_ENTRIES // len(trees))
        for start in range(0, max(batch.n_rows, 1), chunk_size):
            leaf_weights = traversal.predict_leaf_weights(
                trees, model.ensemble.extend_batch(batch.take(slice(start, start + chunk_size)))
            )
            leaf_sizes = row_weights.indptr[leaf_weights.indices + 1] - row_weights.indptr[leaf_weights.indices]
            max_entries = np.minimum(np.bincount(get_entry_rows(leaf_weights), leaf_sizes), row_weights.shape[1])
            boundaries = np.flatnonzero(np.diff(np.cumsum(max_entries) // _MAX_TILE_ENTRIES)) + 1
            for first, last in zip([0, *boundaries], [*boundaries, leaf_weights.shape[0]], strict=True):
                yield slice(start + first, start + last), leaf_weights[first:last] @ row_weights


def join_tiles(model: BaggedModel, tiles: list[sparse.csr_array]) -> sparse.csr_array:
    """Stack tiles of (rows, training rows) into one matrix of (rows, input rows)."""
    joined = sparse.vstack(tiles, format="csr")
    columns, shape = model.get_input_row_indices()[joined.indices], (joined.shape[0], len(model.nonzero_weight_mask))
    return sparse.csr_array((joined.data, columns, joined.indptr), shape).sorted_indices()


def predict_training_weights(model: BaggedModel, context: InferenceContext, X: Any) -> sparse.csr_array:
    """Return (rows, input rows). Each row sums to 1."""
    return join_tiles(model, [weights for _, weights in iterate_weight_tiles(model, context, X)])

"""Checks the arrays of a loaded model. Compiled code does not check bounds, so every index is checked here."""

from typing import Any, get_args

import numpy as np
from scipy import sparse

from gpuforest.data.bin_edges import MAX_BINS, MISSING_BIN_16, BinEdges
from gpuforest.data.schema import Kind, Schema
from gpuforest.errors import ModelFileError
from gpuforest.trees.breadth_first import iterate_depths
from gpuforest.trees.layout import CHILD_SHIFT, FEATURE_MASK, FEATURE_SHIFT, LeafRows, Trees

_MAX_CHUNK_NODES = 1 << 16


def require(condition: Any, subject: str) -> None:
    if not condition:
        raise ModelFileError(f"invalid {subject}")


def require_array(array: Any, dtype: type, shape: tuple[int | None, ...], subject: str) -> None:
    """None in `shape` allows any length."""
    require(isinstance(array, np.ndarray) and array.dtype == dtype and array.ndim == len(shape), subject)
    require(all(expected in (None, length) for expected, length in zip(shape, array.shape, strict=True)), subject)


def require_finite(array: Any, shape: tuple[int | None, ...], subject: str, minimum: float = -np.inf) -> None:
    """Require a float64 array of finite values of at least `minimum`."""
    require_array(array, np.float64, shape, subject)
    require((np.isfinite(array) & (array >= minimum)).all(), subject)


def require_count(value: Any, subject: str, minimum: int = 1) -> None:
    require(type(value) is int and value >= minimum, subject)


def require_indices(indices: np.ndarray, limit: int, subject: str) -> None:
    require(indices.size == 0 or 0 <= indices.min() <= indices.max() < limit, subject)


def require_matrix(matrix: Any, shape: tuple[int | None, int], allows_sparse: bool, subject: str) -> np.ndarray:
    """Return the stored values of a float64 matrix."""
    if not (allows_sparse and isinstance(matrix, sparse.csr_array)):
        require_array(matrix, np.float64, shape, subject)
        return matrix
    require(matrix.ndim == 2 and shape[0] in (None, matrix.shape[0]) and shape[1] == matrix.shape[1], subject)
    require_array(matrix.data, np.float64, matrix.indices.shape, subject)
    require_indices(matrix.indices, shape[1], subject)
    check_offsets(matrix.indptr.astype(np.int64), matrix.shape[0], len(matrix.data), 1, shape[1], subject)
    return matrix.data


def check_offsets(offsets: Any, n_segments: int | None, end: int, min_size: int, max_size: int, subject: str) -> None:
    require_array(offsets, np.int64, (None if n_segments is None else n_segments + 1,), subject)
    require(len(offsets) > 1 and offsets[0] == 0 and offsets[-1] == end, subject)
    require_indices(offsets, end + 1, subject)
    require(min_size <= np.diff(offsets).min() and np.diff(offsets).max() <= max_size, subject)


def check_columns(schema: Schema, edges: BinEdges) -> None:
    n_features = len(schema.kinds)
    require(n_features and set(schema.kinds) <= set(get_args(Kind)), "column kinds")
    time_types = schema.time_types or [""] * n_features
    require(len(time_types) == n_features and all(isinstance(text, str) for text in time_types), "time types")
    require(schema.names is None or len(schema.names) == n_features, "column names")
    texts = [*(schema.names or ()), *(level for levels in schema.levels for level in levels)]
    require(len(schema.levels) == n_features and all(isinstance(text, str) for text in texts), "names or levels")
    names = schema.target_names
    require(names is None or (isinstance(names, list) and all(isinstance(name, str) for name in names)), "target names")
    require_array(edges.values, np.float64, (None,), "edges")
    check_offsets(edges.starts, n_features, len(edges.values), 0, MAX_BINS - 1, "edge offsets")
    for array, dtype in [
        (edges.low, float),
        (edges.high, float),
        (edges.complete, bool),
        (edges.categorical, bool),
    ]:
        require_array(array, dtype, (n_features,), "column ranges")
    require(np.array_equal(edges.categorical, schema.categorical), "categorical columns")
    n_levels = [len(levels) for levels in schema.levels]
    require(np.array_equal(edges.n_levels, n_levels) and (edges.low[edges.categorical] >= 0).all(), "levels")


def check_trees(trees: Trees, edges: BinEdges, n_outputs: int, allows_sparse: bool = False) -> None:
    n_features = len(edges.low)
    values = require_matrix(trees.values, (None, n_outputs), allows_sparse, "leaf values")
    n_leaves = trees.n_leaves
    require(n_outputs > 0 and np.isfinite(values).all(), "leaf values")
    check_offsets(trees.offsets, None, n_leaves, 1, 1 << (63 - CHILD_SHIFT), "tree offsets")
    require_array(trees.nodes, np.uint64, (2 * n_leaves,), "nodes")
    require_array(trees.left_fractions, np.float32, (n_leaves,), "left fractions")
    require(0 <= trees.left_fractions.min() <= trees.left_fractions.max() <= 1, "left fractions")
    require_array(trees.level_bins, np.uint16, (len(trees), None), "level bins")
    n_levels = trees.level_bins.shape[1] if trees.level_sets is None else trees.level_starts[-1]
    check_offsets(trees.level_starts, n_features, n_levels, 0, MAX_BINS, "level offsets")
    if trees.level_sets is not None:
        require_array(trees.level_sets, np.uint8, (n_leaves, -(-np.diff(trees.level_starts).max() // 8)), "level sets")
        require(n_levels and not trees.level_bins.size, "level sets")
    require((np.diff(trees.level_starts) <= edges.n_levels).all(), "level offsets")
    chunk_size = max(1, _MAX_CHUNK_NODES * len(trees) // len(trees.nodes))
    for start in range(0, len(trees), chunk_size):
        _check_nodes(trees.select(start, min(start + chunk_size, len(trees))), n_features)


def _check_nodes(trees: Trees, n_features: int) -> None:
    """Traverse every tree from its root, and check that each split lies between the leaves below it."""
    require((trees.nodes >> FEATURE_SHIFT & FEATURE_MASK).max() < n_features, "feature of a split")
    for node_indices, child, first, last in iterate_depths(trees):
        nodes, split = trees.nodes[node_indices], child >> 1
        is_valid_leaf = (child == node_indices) & (nodes & (1 << CHILD_SHIFT) - 1 == MISSING_BIN_16)
        is_valid_split = (
            (nodes & MISSING_BIN_16 != MISSING_BIN_16) & (child & 1 == 1) & (first <= split) & (split < last)
        )
        require(np.where(first == last, is_valid_leaf, is_valid_split).all(), "tree shape")


def check_leaf_rows(leaf_rows: LeafRows, trees: Trees, n_rows: int) -> None:
    require_array(leaf_rows.rows, np.int32, (None,), "leaf rows")
    require_indices(leaf_rows.rows, n_rows, "leaf rows")
    check_offsets(leaf_rows.offsets, len(trees), len(leaf_rows.rows), 1, n_rows, "bag offsets")
    stops = leaf_rows.stops
    require_array(stops, np.int32, (trees.n_leaves,), "leaf sizes")
    is_increasing = stops[1:] > stops[:-1]
    is_increasing[trees.offsets[1:-1] - 1] = True
    ends_with_bag = np.array_equal(stops[trees.offsets[1:] - 1], np.diff(leaf_rows.offsets))
    require(stops.min() > 0 and is_increasing.all() and ends_with_bag, "leaf sizes")

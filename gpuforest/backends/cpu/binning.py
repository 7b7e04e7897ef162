"""Maps feature values to bin indices.

A binary search over all of a feature's bin edges would cost as much as traversing a tree. The feature's range is
therefore divided into equal-width buckets, and a lookup table gives the edge at which each bucket's search starts.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy import sparse

from gpuforest.backends.cpu import simd
from gpuforest.backends.cpu.intrinsics import count_set_bits, prefetch
from gpuforest.backends.cpu.jit import Pointer, inline_function, int64, kernel
from gpuforest.backends.cpu.simd import Vector
from gpuforest.data.bin_edges import INFINITE, MISSING_BIN_16, OUT_OF_RANGE, UNSEEN_MISSING, BinEdges
from gpuforest.data.sparse_bins import SparseBins
from gpuforest.utils.caching import cache_weakly

_BATCH_SIZE = 128
"""Binary searches that are interleaved, so that their cache misses overlap."""
_N_LANES = 32
_FLOAT64_MAX = float(np.finfo(np.float64).max)
_N_STAGED_FEATURES = 8
"""Features that are read together, since they share a cache line."""
_MAX_CACHED_EDGES = 1 << 15
_MAX_CHUNK_ROWS = 1 << 16
_EDGES_PER_CHUNK_BATCH, _MAX_CHUNK_BATCHES = 16, 8
_BUCKETS_PER_EDGE = 2
_WINDOW_EDGES = 8
"""A binary search ends with one vector comparison of this many edges."""
_MAX_LINEAR_SEARCH_EDGES = 24
"""Up to this many edges, a vectorized linear search is faster than a binary search."""


class _EdgeIndex(NamedTuple):
    """`BinEdges` and their search lookup tables, for compiled code."""

    n_features: int
    starts: Pointer
    edges: Pointer
    lows: Pointer
    highs: Pointer
    complete: Pointer
    categorical: Pointer
    lookup_tables: Pointer
    """uint16, by feature and bucket: the first edge to search."""
    bucket_scales: Pointer
    """By feature: buckets per unit of value."""
    max_bucket_sizes: Pointer
    """By feature: the maximum number of edges in a bucket."""


def _allocate_results(shape: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    """Return bins of `shape`, and flags for its last axis. A vector of padding follows each in memory."""
    size = math.prod(shape)
    return np.empty(size + _N_LANES, np.uint16)[:size].reshape(shape), np.zeros(shape[-1] + _N_LANES, np.uint8)[
        : shape[-1]
    ]


@cache_weakly
def _build_edge_index(edges: BinEdges) -> _EdgeIndex:
    n_features = len(edges.low)
    index = _EdgeIndex(
        n_features,
        edges.starts,
        edges.values,
        edges.low,
        edges.high,
        edges.complete.view(np.uint8),
        edges.categorical.view(np.uint8),
        np.zeros(_BUCKETS_PER_EDGE * len(edges.values) + n_features, np.uint16),
        np.zeros(n_features),
        np.zeros(n_features, np.int64),
    )
    _fill_lookup_tables(index)
    return index


def bin_values(values: np.ndarray, edges: BinEdges) -> tuple[np.ndarray, np.ndarray]:
    n_rows, n_features = values.shape
    is_column_major = abs(values.strides[0]) < abs(values.strides[1])
    values = np.ascontiguousarray(values.T if is_column_major else values, np.float64)
    row_stride, column_stride = (1, n_rows) if is_column_major else (n_features, 1)
    X_binned, flags = _allocate_results((n_features, n_rows))
    # A chunk's rows should stay in the cache, but each chunk reads all edges again.
    n_batches = min(1 + len(edges.values) // (n_features * _EDGES_PER_CHUNK_BATCH), _MAX_CHUNK_BATCHES)
    chunk_rows = max(
        1, min(n_rows, _BATCH_SIZE * n_batches if len(edges.values) <= _MAX_CACHED_EDGES else _MAX_CHUNK_ROWS)
    )
    staged = np.empty((_N_STAGED_FEATURES, chunk_rows + _N_LANES))
    _bin_values(
        values,
        n_rows,
        row_stride,
        column_stride,
        _build_edge_index(edges),
        chunk_rows,
        staged,
        np.empty(_BATCH_SIZE, np.int32),
        X_binned,
        flags,
    )
    return X_binned, flags


def _bin_entries(values: np.ndarray, starts: np.ndarray, edges: BinEdges) -> tuple[np.ndarray, np.ndarray]:
    """Return the bin and the flags of each entry of a CSC matrix."""
    bins, flags = _allocate_results(values.shape)
    padded = np.concatenate([values, np.zeros(_N_LANES)])
    _bin_columns(
        padded, starts.astype(np.int64), _build_edge_index(edges), np.empty(_BATCH_SIZE, np.int32), bins, flags
    )
    return bins, flags


@cache_weakly
def _bin_absent_entries(edges: BinEdges, is_missing: bool) -> tuple[np.ndarray, np.ndarray]:
    return _bin_entries(np.full(len(edges.low), np.nan if is_missing else 0.0), np.arange(len(edges.low) + 1), edges)


def bin_sparse_values(
    values: sparse.csc_array, edges: BinEdges, absent_is_missing: bool = False
) -> tuple[SparseBins, np.ndarray]:
    """As `bin_values`. An entry that `values` lacks is 0, unless `absent_is_missing`."""
    (default_bins, default_flags), sizes = _bin_absent_entries(edges, absent_is_missing), np.diff(values.indptr)
    bins, entry_flags = _bin_entries(values.data, values.indptr, edges)
    flags, flagged = np.zeros(values.shape[0], np.uint8), np.flatnonzero(entry_flags)
    np.bitwise_or.at(flags, values.indices[flagged], entry_flags[flagged])
    for flag in (OUT_OF_RANGE, UNSEEN_MISSING):  # A row has these if it lacks an entry where 0 has them.
        is_flagged = default_flags & flag != 0
        n_entries = np.bincount(values.indices[np.repeat(is_flagged, sizes)], minlength=len(flags))
        flags[n_entries < np.count_nonzero(is_flagged)] |= flag
    differences = sparse.csc_array((bins ^ np.repeat(default_bins, sizes), values.indices, values.indptr), values.shape)
    differences = differences.tocsr()
    differences.eliminate_zeros()
    return SparseBins(differences, default_bins), flags


@inline_function
def _get_feature_edges(index: _EdgeIndex, feature: int) -> tuple[Pointer, int, Pointer]:
    """Return a feature's edges, their count, and their lookup table."""
    first_edge = index.starts[feature]
    lookup_table = index.lookup_tables + (_BUCKETS_PER_EDGE * first_edge + feature)
    return index.edges + first_edge, index.starts[feature + 1] - first_edge, lookup_table


@inline_function
def _compute_buckets(index: _EdgeIndex, feature: int, values: Vector) -> Vector:
    """The bucket is non-decreasing in the value, and 0 for NaN."""
    edges, n_edges, _ = _get_feature_edges(index, feature)
    scaled, last = (values - (edges[0] if n_edges else 0.0)) * index.bucket_scales[feature], _BUCKETS_PER_EDGE * n_edges
    return simd.astype(simd.where(scaled > 0, simd.where(scaled < last, scaled, last), 0), np.int32)


@kernel
def _fill_lookup_tables(index: _EdgeIndex) -> None:
    for feature in range(index.n_features):
        edges, n_edges, lookup_table = _get_feature_edges(index, feature)
        if n_edges > 1:
            index.bucket_scales[feature] = _BUCKETS_PER_EDGE * n_edges / (edges[n_edges - 1] - edges[0])
        max_bucket_size = n_below = 0
        for edge in range(n_edges):
            bucket = simd.reduce_min(_compute_buckets(index, feature, simd.full(edges[edge], np.float64, 1)))
            lookup_table[bucket] += 1
            max_bucket_size = max(max_bucket_size, lookup_table[bucket])
        for bucket in range(_BUCKETS_PER_EDGE * n_edges + 1):
            n_below, lookup_table[bucket] = n_below + lookup_table[bucket], min(n_below, n_edges - max_bucket_size)
        index.max_bucket_sizes[feature] = max_bucket_size


@inline_function
def _search_edges(index: _EdgeIndex, feature: int, column: Pointer, n_rows: int, out: Pointer) -> None:
    """Write the number of edges below each value."""
    edges, n_edges, lookup_table = _get_feature_edges(index, feature)
    n_candidates = index.max_bucket_sizes[feature] + 1
    for i in range(0, n_rows, _N_LANES):
        simd.store(out + i, _compute_buckets(index, feature, simd.load(column + i, _N_LANES)))
    if n_candidates <= _WINDOW_EDGES + 1:
        for row in range(n_rows):
            out[row] = _search_window(edges, n_edges, int64(lookup_table[out[row]]), column[row])
        return
    for row in range(n_rows):
        out[row] = lookup_table[out[row]]
    while n_candidates > _WINDOW_EDGES + 1:
        half = n_candidates >> 1
        for row in range(n_rows):
            out[row] += half * (edges[out[row] + half - 1] < column[row])
        n_candidates -= half
    for row in range(n_rows):
        out[row] = _search_window(edges, n_edges, int64(out[row]), column[row])


@inline_function
def _search_window(edges: Pointer, n_edges: int, first_edge: int, value: float) -> int:
    first_edge = min(first_edge, n_edges - _WINDOW_EDGES)
    return first_edge + count_set_bits(simd.pack_mask(simd.load(edges + first_edge, _WINDOW_EDGES) < value))


@inline_function
def _bin_batch(
    index: _EdgeIndex, feature: int, column: Pointer, n_rows: int, scratch: Pointer, out: Pointer, flags: Pointer
) -> None:
    (edges, n_edges, _), low, high = _get_feature_edges(index, feature), index.lows[feature], index.highs[feature]
    if n_edges > _MAX_LINEAR_SEARCH_EDGES:
        _search_edges(index, feature, column, n_rows, scratch)
    for i in range(0, n_rows, _N_LANES):
        values, is_row = simd.load(column + i, _N_LANES), simd.arange(_N_LANES) < n_rows - i
        is_ordinary = (values >= max(low, -_FLOAT64_MAX)) & (values <= min(high, _FLOAT64_MAX))
        if n_edges > _MAX_LINEAR_SEARCH_EDGES:
            bins = simd.astype(simd.load(scratch + i, _N_LANES), np.uint16)
        elif index.categorical[feature]:
            bins = simd.astype(simd.astype(simd.where(is_ordinary, values, 0), np.int32), np.uint16)
        else:
            counts = simd.full(0, np.int64, _N_LANES)
            for edge in range(n_edges):
                counts = simd.where(values > edges[edge], counts + 1, counts)
            bins = simd.astype(counts, np.uint16)
        if simd.pack_mask(is_ordinary) != (1 << _N_LANES) - 1:
            is_present = is_ordinary if index.categorical[feature] else values == values
            bins, zeros = simd.where(is_present, bins, MISSING_BIN_16), simd.full(0, np.uint8, _N_LANES)
            new_flags = simd.where(is_present, zeros, UNSEEN_MISSING * index.complete[feature])
            new_flags |= simd.where((values < low) | (values > high), OUT_OF_RANGE, zeros)
            new_flags |= simd.where((values == np.inf) | (values == -np.inf), INFINITE, zeros)
            simd.store(flags + i, simd.load(flags + i, _N_LANES) | simd.where(is_row, new_flags, 0))
        simd.store(out + i, bins if i + _N_LANES <= n_rows else simd.where(is_row, bins, simd.load(out + i, _N_LANES)))


@inline_function
def _bin_column(
    index: _EdgeIndex, feature: int, column: Pointer, n_rows: int, scratch: Pointer, bins: Pointer, flags: Pointer
) -> None:
    edges, n_edges, lookup_table = _get_feature_edges(index, feature)
    if index.starts[index.n_features] > _MAX_CACHED_EDGES and n_edges <= 8 * n_rows:
        for edge in range(0, n_edges, 8):  # A sequential prefetch of each cache line costs less than a miss.
            prefetch(edges + edge)
            prefetch(lookup_table + _BUCKETS_PER_EDGE * edge)
    for start in range(0, n_rows, _BATCH_SIZE):
        _bin_batch(
            index, feature, column + start, min(_BATCH_SIZE, n_rows - start), scratch, bins + start, flags + start
        )


@inline_function
def _transpose_rows(source: Pointer, row_stride: int, out: Pointer, column_stride: int) -> None:
    """Transpose 4 x 4 values."""
    first, third = simd.interleave(simd.load(source, 4), simd.load(source + 2 * row_stride, 4))
    second, fourth = simd.interleave(simd.load(source + row_stride, 4), simd.load(source + 3 * row_stride, 4))
    columns = simd.interleave(first, second) + simd.interleave(third, fourth)
    for column in range(4):
        simd.store(out + column * column_stride, columns[column])


@inline_function
def _stage_columns(
    source: Pointer, n_rows: int, n_columns: int, row_stride: int, column_stride: int, out: Pointer, out_stride: int
) -> None:
    n_transposed = n_rows & -4 if column_stride == 1 and n_columns == _N_STAGED_FEATURES else 0
    for row in range(0, n_transposed, 4):
        for i in range(4):
            prefetch(source + ((row + i) * row_stride + 2 * _N_STAGED_FEATURES))
        for column in range(0, _N_STAGED_FEATURES, 4):
            _transpose_rows(
                source + (row * row_stride + column), row_stride, out + (column * out_stride + row), out_stride
            )
    for column in range(n_columns):
        for row in range(n_transposed, n_rows):
            out[column * out_stride + row] = source[row * row_stride + column * column_stride]


@kernel
def _bin_values(
    values: Pointer,
    n_rows: int,
    row_stride: int,
    column_stride: int,
    index: _EdgeIndex,
    chunk_rows: int,
    staged: Pointer,
    scratch: Pointer,
    X_binned: Pointer,
    flags: Pointer,
) -> None:
    staged_stride = chunk_rows + _N_LANES
    for start in range(0, n_rows, chunk_rows):
        size = min(chunk_rows, n_rows - start)
        for first_feature in range(0, index.n_features, _N_STAGED_FEATURES):
            n_staged = min(_N_STAGED_FEATURES, index.n_features - first_feature)
            source = values + (start * row_stride + first_feature * column_stride)
            _stage_columns(source, size, n_staged, row_stride, column_stride, staged, staged_stride)
            for j in range(n_staged):
                bins = X_binned + ((first_feature + j) * n_rows + start)
                _bin_column(index, first_feature + j, staged + j * staged_stride, size, scratch, bins, flags + start)


@kernel
def _bin_columns(
    values: Pointer, starts: Pointer, index: _EdgeIndex, scratch: Pointer, bins: Pointer, flags: Pointer
) -> None:
    for feature in range(index.n_features):
        start = starts[feature]
        _bin_column(index, feature, values + start, starts[feature + 1] - start, scratch, bins + start, flags + start)

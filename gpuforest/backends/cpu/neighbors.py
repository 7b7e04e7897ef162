"""Exhaustive nearest-neighbor search. Each query is one vector lane, which keeps its nearest distances sorted."""

from typing import NamedTuple

import numpy as np

from gpuforest.backends.constants import N_NEIGHBORS
from gpuforest.backends.cpu import simd
from gpuforest.backends.cpu.jit import Pointer, inline_function, kernel
from gpuforest.data.points import Queries, References
from gpuforest.utils.caching import cache_weakly

_N_LANES = 64


class _Blocks(NamedTuple):
    """The arrays of `Queries`, as (blocks, columns, lanes)."""

    n_points: int
    coordinates: Pointer
    words: Pointer
    groups: Pointer


class _Rows(NamedTuple):
    """The arrays of `References`, as (references, columns)."""

    n_points: int
    coordinates: Pointer
    words: Pointer
    sizes: Pointer
    groups: Pointer


class _Metric(NamedTuple):
    n_coordinates: int
    n_words: int
    caps: Pointer
    bit_weight: float


@cache_weakly
def _transpose_references(references: References) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    return references.coordinates.T.copy(), references.words.T.copy(), references.count_bits()


def _split_blocks(columns: np.ndarray) -> np.ndarray:
    n_blocks = -(-columns.shape[1] // _N_LANES)
    padded = np.zeros((len(columns), n_blocks * _N_LANES), columns.dtype)
    padded[:, : columns.shape[1]] = columns
    return np.ascontiguousarray(padded.reshape(len(columns), n_blocks, _N_LANES).transpose(1, 0, 2))


def find_nearest_distances(queries: Queries, references: References) -> np.ndarray:
    query_groups, groups = queries.groups or (np.ones(len(queries), np.int32), np.zeros(len(references), np.int32))
    blocks = [_split_blocks(array) for array in (queries.coordinates, queries.words, query_groups[None])]
    nearest = np.empty((N_NEIGHBORS, len(blocks[0]) * _N_LANES), np.float32)
    _search_blocks(
        _Blocks(nearest.shape[1], *blocks),
        _Rows(len(references), *_transpose_references(references), groups),
        _Metric(len(references.caps), len(references.words), references.caps, references.bit_weight),
        nearest,
    )
    return nearest[:, : len(queries)]


@inline_function
def _count_common_bits(block_words: Pointer, words: Pointer, n_words: int) -> simd.Vector:
    counts = simd.full(0, np.uint32, _N_LANES)
    for word in range(n_words):
        counts += simd.bitwise_count(simd.load(block_words + word * _N_LANES, _N_LANES) & words[word])
    return counts


@inline_function
def _sort_pair(first: simd.Vector, second: simd.Vector) -> tuple[simd.Vector, simd.Vector]:
    return simd.where(first < second, first, second), simd.where(first > second, first, second)


@kernel
def _search_blocks(queries: _Blocks, references: _Rows, metric: _Metric, nearest: Pointer) -> None:
    n_coordinates, n_words = metric.n_coordinates, metric.n_words
    for start in range(0, queries.n_points, _N_LANES):
        coordinates, words = queries.coordinates + start * n_coordinates, queries.words + start * n_words
        groups, query_sizes = simd.load(queries.groups + start, _N_LANES), simd.full(0, np.uint32, _N_LANES)
        for word in range(n_words):
            query_sizes += simd.bitwise_count(simd.load(words + word * _N_LANES, _N_LANES))
        for rank in range(N_NEIGHBORS):
            simd.store(nearest + rank * queries.n_points + start, simd.full(np.inf, np.float32, _N_LANES))
        for reference in range(references.n_points):
            distances = simd.full(0, np.float32, _N_LANES)
            for i in range(n_coordinates):
                origin = references.coordinates[reference * n_coordinates + i]
                differences = simd.load(coordinates + i * _N_LANES, _N_LANES) - origin
                squares = differences * differences
                distances += simd.where(squares < metric.caps[i], squares, metric.caps[i])
            if n_words:
                n_common = _count_common_bits(words, references.words + reference * n_words, n_words)
                n_either = query_sizes + references.sizes[reference] - n_common
                tanimoto = simd.astype(n_either - n_common, np.float32) / simd.astype(
                    simd.where(n_either > 0, n_either, 1), np.float32
                )
                distances += tanimoto * tanimoto * metric.bit_weight
            distances = simd.where(groups == references.groups[reference], np.inf, distances)
            for rank in range(N_NEIGHBORS):
                kept = nearest + rank * queries.n_points + start
                nearer, distances = _sort_pair(simd.load(kept, _N_LANES), distances)
                simd.store(kept, nearer)

"""The bins of a sparse table, stored only where they differ from the bin of 0."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from gpuforest.data.bits import take_bits
from gpuforest.data.packed_bins import PackedBins
from gpuforest.utils.arrays import Array, get_namespace


class SparseLines(NamedTuple):
    """The rows or the columns of `SparseBins`. Line `i` owns the entries `starts[i]:starts[i + 1]`."""

    starts: np.ndarray
    """int64"""
    indices: np.ndarray
    """int32, ascending within a line: an entry's feature in a row, or its row in a column."""
    bins: np.ndarray
    """uint16"""


@dataclass(frozen=True, eq=False)
class SparseBins:
    """An `X_binned` on the host."""

    differences: sparse.csr_array
    """uint16 (rows, features), canonical and without zeros: each bin XOR its default."""
    default_bins: np.ndarray
    """uint16 (features,)"""

    @property
    def shape(self) -> tuple[int, int]:
        return self.differences.shape[::-1]

    @property
    def nbytes(self) -> int:
        return self.differences.data.nbytes + self.differences.indices.nbytes + self.differences.indptr.nbytes

    @cached_property
    def rows(self) -> SparseLines:
        return _decode_lines(self.differences, self.default_bins[self.differences.indices])

    @cached_property
    def columns(self) -> SparseLines:
        by_column = self.differences.tocsc()
        return _decode_lines(by_column, np.repeat(self.default_bins, np.diff(by_column.indptr)))


def _decode_lines(differences: Any, default_bins: np.ndarray) -> SparseLines:
    starts, indices = differences.indptr.astype(np.int64), differences.indices.astype(np.int32, copy=False)
    return SparseLines(starts, indices, differences.data ^ default_bins)


def to_dense_bins(X_binned: Array, xp: ModuleType = np) -> Array:
    """Expand `SparseBins` to an array of `xp`, and `PackedBins` on their device. An array is returned unchanged."""
    if isinstance(X_binned, PackedBins):
        return X_binned.unpack()
    if not isinstance(X_binned, SparseBins):
        return X_binned
    (starts, features, bins), n_rows = X_binned.rows, X_binned.shape[1]
    dense = xp.empty(X_binned.shape, np.uint16)
    dense[:] = xp.asarray(X_binned.default_bins)[:, None]
    dense[xp.asarray(features), xp.asarray(np.repeat(np.arange(n_rows), np.diff(starts)))] = xp.asarray(bins)
    return dense


def take_rows(X_binned: Array, rows: Array) -> Array:
    """`rows` is a slice, or indices on the device of `X_binned`."""
    if isinstance(X_binned, PackedBins):
        return PackedBins(X_binned.words[rows], X_binned.n_features)
    if isinstance(X_binned, SparseBins):
        return SparseBins(X_binned.differences[rows], X_binned.default_bins)
    return get_namespace(X_binned).ascontiguousarray(X_binned[:, rows])


def take_features(X_binned: Array, features: np.ndarray) -> Array:
    """Return an array of shape (len(features), rows)."""
    if isinstance(X_binned, PackedBins):
        return get_namespace(X_binned.words).ascontiguousarray(take_bits(X_binned.words, features).T, np.uint16)
    if isinstance(X_binned, SparseBins):
        return to_dense_bins(SparseBins(X_binned.differences[:, features], X_binned.default_bins[features]))
    return X_binned[get_namespace(X_binned).asarray(features)]


def map_feature_bins(X_binned: Array, tables: dict[int, np.ndarray]) -> Array:
    """Return a copy in which bin `b` of each feature in `tables` is `tables[feature][b]`."""
    if not isinstance(X_binned, SparseBins):
        result = X_binned.copy()
        for feature, table in tables.items():
            result[feature] = get_namespace(result).asarray(table)[X_binned[feature]]
        return result
    differences, default_bins = X_binned.differences.copy(), X_binned.default_bins.copy()
    for feature, table in tables.items():
        entries, default_bin = differences.indices == feature, X_binned.default_bins[feature]
        differences.data[entries] = table[differences.data[entries] ^ default_bin] ^ table[default_bin]
        default_bins[feature] = table[default_bin]
    differences.eliminate_zeros()
    return SparseBins(differences, default_bins)


def join_rows(parts: Sequence[Array]) -> Array:
    """The parts have the same bin edges. The result has the form of the first."""
    first = parts[0]
    if not isinstance(first, SparseBins):
        return get_namespace(first).concatenate([to_dense_bins(part) for part in parts], axis=1)
    differences = [
        part.differences if isinstance(part, SparseBins) else sparse.csr_array(part.T ^ first.default_bins)
        for part in parts
    ]
    return SparseBins(sparse.vstack(differences, format="csr"), first.default_bins)


def append_features(X_binned: Array, bins: Array) -> Array:
    """`bins` is an array of shape (features, rows)."""
    if not isinstance(X_binned, SparseBins):
        return get_namespace(bins).concatenate([to_dense_bins(X_binned), bins])
    differences = sparse.hstack([X_binned.differences, sparse.csr_array(bins.T)], format="csr")
    return SparseBins(differences, np.pad(X_binned.default_bins, (0, len(bins))))

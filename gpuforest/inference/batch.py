"""Binned rows on a backend, and the cost of predicting them."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple, TypeAlias

import numpy as np
from scipy import sparse

from gpuforest.backends.protocol import Backend
from gpuforest.data.bin_edges import MISSING_BIN_16, OUT_OF_RANGE, UNSEEN_MISSING, BinEdges
from gpuforest.data.bits import fold_nonzeros, fold_words, hash_bits, pack_words, take_bits, unpack_words
from gpuforest.data.sparse_bins import take_features, take_rows
from gpuforest.utils.arrays import Array, to_host
from gpuforest.utils.hashing import hash_rows


class RowCost(NamedTuple):
    """The estimated cost of one row, from which `Backend.map_rows` chooses the size of a tile."""

    n_bytes: int = 0
    n_traversals: int = 0

    def add_bytes(self, n_bytes: int) -> "RowCost":
        return self._replace(n_bytes=self.n_bytes + n_bytes)


class Batch(NamedTuple):
    """Binned rows on a backend."""

    backend: Backend
    edges: BinEdges
    X_binned: Array
    flags: Array
    """uint8 (rows,), as `Backend.bin_values` returns them."""
    has_unseen_missing: bool
    """Whether some row has the `UNSEEN_MISSING` flag, so that traversal must marginalize over branches."""
    read_values: Callable[[], Array]
    """Returns the unbinned (rows, features), with categories as level indices."""
    nonzeros: sparse.csc_array | None = None
    """The same values on the host, if the rows were binned from a sparse table."""
    words: Array | None = None
    """The same values as in `data.bits`, on the backend, if the rows were binned from packed bits."""
    cache: dict[object, Array] | None = None
    """Arrays by row that several steps of one prediction share."""

    @property
    def n_rows(self) -> int:
        return self.X_binned.shape[1]

    @property
    def n_features(self) -> int:
        return self.X_binned.shape[0]

    @property
    def bytes_per_row(self) -> int:
        return self.X_binned.nbytes // max(1, self.n_rows)

    @property
    def out_of_range(self) -> Array:
        return self.flags & OUT_OF_RANGE != 0

    def find_out_of_range_values(self) -> Array:
        """Return bool (rows, features): the causes of `out_of_range`."""
        values, xp = self.read_values(), self.backend.xp
        return (values < xp.asarray(self.edges.low)) | (values > xp.asarray(self.edges.high))

    def find_unseen_missing_rows(self) -> Array:
        return self.backend.xp.flatnonzero(self.flags & UNSEEN_MISSING)

    def take(self, rows: Array) -> "Batch":
        """`rows` is a slice, or indices on the backend."""
        X_binned, words = take_rows(self.X_binned, rows), None if self.words is None else self.words[rows]

        nonzeros = None if self.nonzeros is None else self.nonzeros[rows if isinstance(rows, slice) else to_host(rows)]

        def read_values() -> Array:
            if nonzeros is not None:
                return self.backend.asarray(nonzeros.toarray())
            return self.read_values()[rows] if words is None else unpack_words(words, self.n_features)

        return Batch(
            self.backend, self.edges, X_binned, self.flags[rows], self.has_unseen_missing, read_values, nonzeros, words
        )

    def marginalize_features(self, features: np.ndarray) -> "Batch":
        """Return the same rows, with missing values of `features` treated as if training had had none."""
        complete, is_missing = self.edges.complete.copy(), take_features(self.X_binned, features) == MISSING_BIN_16
        complete[features] = True
        flags = self.flags | is_missing.any(axis=0).astype(np.uint8) * np.uint8(UNSEEN_MISSING)
        return self._replace(edges=replace(self.edges, complete=complete), flags=flags, has_unseen_missing=True)

    def read_features(self, features: np.ndarray) -> Array:
        """Return the unbinned (rows, len(features))."""
        if self.words is not None:
            return take_bits(self.words, features)
        if self.nonzeros is not None:
            return self.backend.asarray(self.nonzeros[:, features].toarray())
        return self.read_values()[:, self.backend.xp.asarray(features)]

    def fold_bits(self, mask: np.ndarray, n_words: int) -> Array:
        """Return (rows, n_words): whether each feature is positive, for the features in the words of `mask`."""
        if self.nonzeros is not None:
            return self.backend.asarray(fold_nonzeros(self.nonzeros, mask, n_words))
        words = pack_words(self.read_values() > 0) if self.words is None else self.words
        return fold_words(words & self.backend.xp.asarray(mask), n_words)

    def hash_rows(self) -> Array:
        """Return the uint64 hash of each row's unbinned values."""
        if self.words is not None:
            return hash_bits(self.words, self.n_features)
        return self.backend.asarray(hash_rows(self.read_values() if self.nonzeros is None else self.nonzeros))


TileFunction: TypeAlias = Callable[[Batch, slice], tuple[Array, ...]]
"""Takes a tile and its rows in the table. Returns arrays with one entry for each row along axis 0."""

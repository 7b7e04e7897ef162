"""Rows of binary features with eight to a byte: the public wrapper, and the table that reads it."""

import operator
from typing import Any, NoReturn

import numpy as np
from scipy import sparse

from gpuforest.data.bits import unpack_bytes
from gpuforest.data.matrices import Matrix
from gpuforest.data.sparse_matrices import SparseMatrix, is_sparse
from gpuforest.utils.arrays import Array, is_on_device, to_host

_MAX_DENSITY_ROWS = 256


class PackedBits:
    """Binary features, such as molecular fingerprints, with eight to a byte.

    Every method that takes `X` accepts it, and gives the results that it gives for the unpacked 0s and 1s. Indexing
    selects rows, so cross-validation works too.

    Parameters
    ----------
    array : array of uint8 of shape (n_samples, n_bytes)
        The rows, as `numpy.packbits(X, axis=1)` returns them, on the host or on a GPU. It is not copied. For
        `gpuforest.dask`, it is a Dask array.
    n_features : int, default=None
        Number of bits in a row, which excludes the padding of the last byte. None means `8 * n_bytes`.

    Attributes
    ----------
    shape : tuple of int
        `(n_samples, n_features)`.

    Examples
    --------
    >>> import numpy as np
    >>> from gpuforest import PackedBits, RandomForestRegressor
    >>> X = np.random.default_rng(0).random((200, 167)) < 0.1
    >>> bits = PackedBits(np.packbits(X, axis=1), n_features=167)
    >>> forest = RandomForestRegressor(32, random_state=0).fit(bits, X[:, :5].sum(axis=1))
    >>> np.array_equal(forest.predict(bits[:10]), forest.predict(X[:10]))
    True
    """

    def __init__(self, array: Any, n_features: int | None = None) -> None:
        self.array = array if is_on_device(array) or hasattr(array, "__dask_graph__") else np.asarray(array)
        shape, dtype = tuple(self.array.shape), self.array.dtype
        if len(shape) != 2 or not str(dtype).endswith("uint8"):  # PyTorch prefixes the name.
            raise ValueError(
                "array must be uint8 with 2 dimensions, as numpy.packbits(X, axis=1) returns it; "
                f"got {dtype} with shape {shape}."
            )
        self.n_features = 8 * shape[1] if n_features is None else operator.index(n_features)
        if not max(0, 8 * shape[1] - 7) <= self.n_features <= 8 * shape[1]:
            raise ValueError(
                f"n_features must be from {8 * shape[1] - 7} to {8 * shape[1]} for rows of {shape[1]} bytes; "
                f"got {n_features}."
            )
        self.shape = shape[0], self.n_features

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: Any) -> "PackedBits":
        if isinstance(rows, tuple) and any(index is not Ellipsis for index in rows[1:]):
            raise IndexError(f"PackedBits selects only rows; got the index {rows!r}.")
        return PackedBits(self.array[rows].reshape(-1, self.array.shape[1]), self.n_features)

    def __array__(self, *_: Any, **__: Any) -> NoReturn:
        raise TypeError("PackedBits does not expand implicitly. Use numpy.unpackbits(X.array, 1, X.n_features).")

    def __repr__(self) -> str:
        return f"PackedBits(shape={self.shape})"


class BitMatrix(Matrix):
    """`values` holds the packed bytes."""

    def __init__(self, values: Array, n_features: int, names: list[str] | None = None) -> None:
        super().__init__(values)
        self.shape, self.names = (len(values), n_features), names

    def take(self, rows: np.ndarray) -> "BitMatrix":
        return BitMatrix(super().take(rows).values, self.shape[1], self.names)

    def _read_dense(self, rows: slice, features: slice) -> Array:
        start, stop, _ = features.indices(self.shape[1])
        return unpack_bytes(self.values[rows, start // 8 : -(-stop // 8)])[:, start % 8 : start % 8 + stop - start]

    def find_extremes(self) -> Matrix:
        """Return two rows on the host: the minimum and the maximum of each feature. They give its bin edges."""
        planes = (self.values & np.uint8(128 >> bit) for bit in range(8))
        extremes = np.array([[to_host(plane.min(axis=0)), to_host(plane.max(axis=0))] for plane in planes])
        return Matrix(extremes.transpose(1, 2, 0).reshape(2, -1)[:, : self.shape[1]] > 0)

    def to_sparse_if_smaller(self) -> Matrix:
        """Return the set bits as a sparse table, if they are few enough for sparse bins. Requires host memory."""
        step = max(1, len(self.values) // _MAX_DENSITY_ROWS)
        return self._list_set_bits(slice(None)) if is_sparse(self._list_set_bits(slice(None, None, step))) else self

    def _list_set_bits(self, rows: slice) -> SparseMatrix:
        values = self.values[rows]
        byte_rows, byte_columns = np.nonzero(values)
        entries, bits = np.nonzero(unpack_bytes(values[byte_rows, byte_columns, None]))
        indices = byte_rows.astype(np.int32)[entries], (8 * byte_columns[entries] + bits).astype(np.int32)
        matrix = sparse.csr_array((np.ones(len(entries), np.uint8), indices), (len(values), 8 * values.shape[1]))
        return SparseMatrix(matrix[:, : self.shape[1]])

"""The values of leaves, (leaves, outputs): a float64 array, or a CSR array of class probabilities.

Most leaves of a classifier hold one class, so the size of a dense array would grow with the number of classes.
"""

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np
from scipy import sparse

from gpuforest.utils.arrays import compute_offsets

LeafValues: TypeAlias = np.ndarray | sparse.csr_array

_MIN_CELLS_PER_NONZERO = 2.5
"""With fewer zeros than this, a dense array is about as small, and faster to predict from."""


def build_sparse_values(sizes: np.ndarray, outputs: np.ndarray, values: np.ndarray, n_outputs: int) -> sparse.csr_array:
    """`sizes` counts each leaf's entries of `outputs`, which ascend within a leaf, and of `values`."""
    starts = compute_offsets(sizes).astype(np.int32 if len(values) < 2**31 else np.int64)
    return sparse.csr_array((values, outputs, starts), shape=(len(sizes), n_outputs))


def to_dense(values: LeafValues) -> np.ndarray:
    return values if isinstance(values, np.ndarray) else values.toarray()


def choose_storage(values: LeafValues) -> LeafValues:
    """Return class probabilities in the form that suits their density."""
    n_nonzeros = np.count_nonzero(values) if isinstance(values, np.ndarray) else values.nnz
    is_sparse = _MIN_CELLS_PER_NONZERO * n_nonzeros <= values.shape[0] * values.shape[1]
    if not is_sparse:
        return to_dense(values)
    return values if sparse.issparse(values) else sparse.csr_array(values)


def join_values(parts: Sequence[LeafValues]) -> LeafValues:
    return sparse.vstack(parts, format="csr") if sparse.issparse(parts[0]) else np.concatenate(parts)

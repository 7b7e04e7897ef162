"""A host array that is assembled from parts, without holding the parts and their concatenation at the same time."""

import numpy as np
from numpy.typing import DTypeLike

OVERALLOCATION_FACTOR = 1.1
"""Capacity relative to the extrapolated final length. Pages that are never written use no physical memory."""


class GrowableArray:
    """An array that grows along axis 0.

    Each addition states the fraction of the final array that is complete once it is included. The capacity is
    extrapolated from that fraction, so the buffer is rarely allocated more than once.
    """

    def __init__(self, row_shape: tuple[int, ...], dtype: DTypeLike) -> None:
        self._buffer = np.empty((0, *row_shape), dtype)
        self._n_rows = 0

    def reserve_rows(self, n_rows: int, fraction_done: float) -> np.ndarray:
        """Add `n_rows` uninitialized rows, and return a writable view of them.

        `fraction_done` is in (0, 1]. The view must not be used after the next call of any method.
        """
        start, stop = self._n_rows, self._n_rows + n_rows
        if stop > len(self._buffer):
            capacity = stop if fraction_done == 1 else int(stop / fraction_done * OVERALLOCATION_FACTOR)
            buffer = np.empty((capacity, *self._buffer.shape[1:]), self._buffer.dtype)
            buffer[:start] = self._buffer[:start]
            self._buffer = buffer
        self._n_rows = stop
        return self._buffer[start:stop]

    def finish(self) -> np.ndarray:
        """Release the unused capacity in place, and return the array. No rows may be added afterwards."""
        self._buffer.resize((self._n_rows, *self._buffer.shape[1:]), refcheck=False)
        return self._buffer

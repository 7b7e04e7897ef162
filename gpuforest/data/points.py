"""Rows as points of the space in which novelty measures distances."""

from dataclasses import dataclass

import numpy as np

from gpuforest.utils.arrays import Array


@dataclass(frozen=True, eq=False)
class References:
    """The training rows that queries are compared with.

    The squared distance to a query is the float32 sum of `min(difference**2, cap)` over the coordinates, in order,
    plus `bit_weight` times the squared Tanimoto distance of the bits.
    """

    coordinates: np.ndarray
    """float32 (coordinates, references)"""
    words: np.ndarray
    """uint32 (words, references): packed bits."""
    caps: np.ndarray
    """float32 (coordinates,)"""
    bit_weight: float

    def __len__(self) -> int:
        return self.coordinates.shape[1]

    def count_bits(self) -> np.ndarray:
        """Return uint32 (references,): the number of set bits."""
        return np.unpackbits(self.words.T.copy().view(np.uint8), axis=1).sum(axis=1, dtype=np.uint32)


@dataclass(frozen=True, eq=False)
class Queries:
    """The arrays are C-contiguous, on a backend, and typed as in `References`."""

    coordinates: Array
    words: Array
    groups: tuple[Array, Array] | None = None
    """int32, by query and by reference. A query ignores the references of its own group."""

    def __len__(self) -> int:
        return self.coordinates.shape[1]

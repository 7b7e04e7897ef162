"""The bins of packed bits, which stay packed."""

from dataclasses import dataclass
from types import ModuleType
from typing import NamedTuple

import numpy as np

from gpuforest.data.bin_edges import OUT_OF_RANGE, BinEdges
from gpuforest.data.bits import pack_words, unpack_words
from gpuforest.utils.arrays import Array, fuse_elementwise, get_namespace


@dataclass(frozen=True, eq=False)
class PackedBins:
    """An `X_binned` whose bins are all 0 or 1, on either backend."""

    words: Array
    """uint32 (rows, words), C-contiguous. Feature `f` is bit `f % 32 ^ 7` of word `f // 32`."""
    n_features: int

    @property
    def shape(self) -> tuple[int, int]:
        return self.n_features, len(self.words)

    @property
    def nbytes(self) -> int:
        return self.words.nbytes

    def unpack(self) -> Array:
        """Return uint16 (features, rows)."""
        bits = unpack_words(self.words, self.n_features)
        return get_namespace(bits).ascontiguousarray(bits.T, np.uint16)


class BitBinning(NamedTuple):
    """Bins packed bits. Each field is the words of a mask of the features."""

    has_edge: Array
    """A 1 has bin 1."""
    is_zero_out_of_range: Array
    is_one_out_of_range: Array

    @classmethod
    def from_bins(cls, bins: np.ndarray, edges: BinEdges, xp: ModuleType) -> "BitBinning | None":
        """`bins` is (features, 2): those of 0 and 1. Return None unless they fit a bit, as after training on bits."""
        if edges.categorical.any() or (bins > [0, 1]).any():
            return None
        is_out_of_range = [(value < edges.low) | (value > edges.high) for value in (0, 1)]
        return cls(*xp.asarray(pack_words(np.stack([bins[:, 1] == 1, *is_out_of_range]))))

    def bin_words(self, words: Array, n_features: int) -> tuple[PackedBins, Array]:
        """As `Backend.bin_values`."""
        select_bits = fuse_elementwise(_select_bits, get_namespace(words))
        is_out_of_range = select_bits(words, self.is_zero_out_of_range, self.is_one_out_of_range).max(axis=1) > 0
        return PackedBins(words & self.has_edge, n_features), is_out_of_range.astype(np.uint8) * np.uint8(OUT_OF_RANGE)


def _select_bits(words: Array, if_clear: Array, if_set: Array) -> Array:
    return if_clear ^ (words & (if_clear ^ if_set))

"""Rows of bits as uint32 words: the bytes of `numpy.packbits`, padded with zeros, in little-endian groups of four."""

import functools

import numpy as np
from scipy import sparse

from gpuforest.utils.arrays import Array, get_namespace
from gpuforest.utils.hashing import hash_rows

_HASHED_BYTES = 32
"""Of each row at a time, which bounds the temporary arrays."""


def count_words(n_bits: int) -> int:
    return -(-n_bits // 32)


def _pad_columns(array: Array, n_columns: int) -> Array:
    """Return a C-contiguous array."""
    xp = get_namespace(array)
    if array.shape[1] == n_columns:
        return xp.ascontiguousarray(array)
    padded = xp.zeros((len(array), n_columns), array.dtype)
    padded[:, : array.shape[1]] = array
    return padded


def pack_words(mask: Array) -> Array:
    """Convert bool (rows, bits) to (rows, words)."""
    n_words = count_words(mask.shape[1])
    packed = get_namespace(mask).packbits(_pad_columns(mask, 32 * n_words))  # CuPy has no `axis` parameter.
    return packed.view(np.uint32).reshape(len(mask), n_words)


def view_words(packed_bytes: Array) -> Array:
    """Convert uint8 (rows, bytes) to (rows, words), without a copy where the layout allows."""
    xp, n_words = get_namespace(packed_bytes), count_words(8 * packed_bytes.shape[1])
    flat = _pad_columns(packed_bytes, 4 * n_words).ravel()
    if xp is not np and flat.data.ptr % 4:  # A device cannot load a misaligned word.
        flat = flat.copy()
    return flat.view(np.uint32).reshape(len(packed_bytes), n_words)


def unpack_bytes(packed_bytes: Array) -> Array:
    """Convert uint8 (rows, bytes) to (rows, bits)."""
    n_rows, n_bytes = packed_bytes.shape
    return get_namespace(packed_bytes).unpackbits(packed_bytes).reshape(n_rows, 8 * n_bytes)


def unpack_words(words: Array, n_features: int) -> Array:
    """Return uint8 (rows, n_features)."""
    return unpack_bytes(words.view(np.uint8))[:, :n_features]


def take_bits(words: Array, features: np.ndarray) -> Array:
    """Return uint8 (rows, len(features))."""
    xp = get_namespace(words)
    return words.view(np.uint8)[:, xp.asarray(features // 8)] >> xp.asarray((features % 8 ^ 7).astype(np.uint8)) & 1


def hash_bits(words: Array, n_features: int) -> Array:
    """Return `hash_rows` of the unpacked rows. It is a sum over features, so each byte looks up its terms."""
    xp, packed_bytes = get_namespace(words), words.view(np.uint8)
    terms, hashes = xp.asarray(_tabulate_byte_hashes(n_features)), xp.zeros(len(words), np.uint64)
    for start in range(0, len(terms), _HASHED_BYTES):
        stop = min(start + _HASHED_BYTES, len(terms))
        hashes += terms.take(packed_bytes[:, start:stop] + 256 * xp.arange(start, stop)).sum(axis=1)
    return hashes


@functools.lru_cache(4)
def _tabulate_byte_hashes(n_features: int) -> np.ndarray:
    """Return uint64 (bytes, 256)."""
    by_feature = hash_rows(sparse.identity(n_features, format="csr"))
    return (
        np.pad(by_feature, (0, -n_features % 8)).reshape(-1, 8)
        @ unpack_bytes(np.arange(256, dtype=np.uint8)[:, None]).T
    )


def fold_words(words: Array, n_words: int) -> Array:
    """Return (rows, n_words), in which word `w` is the union of words `w`, `w + n_words` and so on."""
    folded = words[:, :n_words].copy()
    for start in range(n_words, words.shape[1], n_words):
        folded[:, : words.shape[1] - start] |= words[:, start : start + n_words]
    return folded


def fold_nonzeros(values: sparse.csc_array, mask: np.ndarray, n_words: int) -> np.ndarray:
    """Return `fold_words(pack_words(values > 0) & mask, n_words)`, in time proportional to the nonzeros."""
    entries, folded = values.tocoo(), np.zeros((values.shape[0], n_words), np.uint32)
    words, bits = entries.col // 32, (entries.data > 0).astype(np.uint32) << (entries.col % 32 ^ 7).astype(np.uint32)
    np.bitwise_or.at(folded, (entries.row, words % n_words), bits & mask[words])
    return folded

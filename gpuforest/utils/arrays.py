"""Helpers for code that runs on both host and device arrays."""

import functools
import importlib
import math
import sys
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any, TypeAlias

import numpy as np

Array: TypeAlias = Any
"""A NumPy or a CuPy array. `np.ndarray` in an annotation always means host memory."""

_CACHE_LINE_BYTES = 64
_DLPACK_CUDA_DEVICES = (2, 13)  # kDLCUDA, kDLCUDAManaged
_MIN_RADIX_SORT_LENGTH = 1 << 18


def is_on_device(array: object) -> bool:
    if hasattr(array, "__cuda_array_interface__"):
        return True
    return hasattr(array, "__dlpack_device__") and array.__dlpack_device__()[0] in _DLPACK_CUDA_DEVICES


def get_namespace(array: Array) -> ModuleType:
    """Return the module, NumPy or CuPy, whose functions take `array`."""
    return np if isinstance(array, np.ndarray | np.generic) else sys.modules["cupy"]


def get_special_namespace(array: Array) -> ModuleType:
    """Return `scipy.special`, or its CuPy counterpart if `array` is on a device."""
    return importlib.import_module("scipy.special" if get_namespace(array) is np else "cupyx.scipy.special")


def to_host(array: Array) -> np.ndarray:
    return array if isinstance(array, np.ndarray | np.generic) else array.get()  # type: ignore[return-value]


def get_portable_dtype(dtype: np.dtype) -> np.dtype:
    """Arrow and CuPy support neither non-native byte orders nor long doubles."""
    return np.dtype(np.float64) if dtype.kind == "f" and dtype.itemsize > 8 else dtype.newbyteorder("=")


def compute_offsets(sizes: Sequence[int] | np.ndarray) -> np.ndarray:
    """Return the start of each of some consecutive segments, followed by the end of the last."""
    offsets = np.zeros(len(sizes) + 1, np.int64)
    np.cumsum(sizes, out=offsets[1:])
    return offsets


@functools.cache
def fuse_elementwise(function: Callable[..., Any], xp: ModuleType) -> Callable[..., Any]:
    """Return an elementwise `function` as a single kernel on a device, and unchanged on the host."""
    return function if xp is np else xp.fuse(function)


def sort_rows(array: Array) -> Array:
    """Return a sorted C-contiguous copy of each row of a 2-dimensional array, with NaN last."""
    xp, result = get_namespace(array), array.copy("C")
    if xp is not np and result.dtype.kind == "f":
        xp.copyto(result, np.nan, where=result != result)  # A radix sort puts a NaN with a sign bit first.
    # CuPy sorts along an axis by merging, and a single row by radix, which is several times faster.
    for rows in result if result.shape[1] >= _MIN_RADIX_SORT_LENGTH else [result]:
        rows.sort()
    return result


def find_order_statistics(array: Array, ranks: np.ndarray) -> Array:
    """Return `sort_rows(array)[i, ranks[i]]` for each row `i`. `ranks` may have one entry for all rows."""
    xp = get_namespace(array)
    ordered = np.partition(array, np.unique(ranks), axis=1) if xp is np else sort_rows(array)
    return ordered[xp.arange(len(array)), xp.asarray(ranks)]


def sample_indices(rng: np.random.Generator, n_rows: int, max_rows: int) -> np.ndarray:
    """Return at most `max_rows` distinct indices below `n_rows`, ascending."""
    return np.arange(n_rows) if n_rows <= max_rows else np.sort(rng.choice(n_rows, max_rows, False, shuffle=False))


def sample_to_host(rng: np.random.Generator, max_rows: int, *arrays: Array | None) -> list[Any]:
    """Return the same sample of at most `max_rows` rows of each array, on the host. None stays None."""
    first: Array = arrays[0]
    rows: Array = slice(None)
    if len(first) > max_rows:
        rows = get_namespace(first).asarray(sample_indices(rng, len(first), max_rows))
    return [None if array is None else to_host(array[rows]) for array in arrays]


def round_significand(values: np.ndarray, n_bits: int, magnitude: np.ndarray | None = None) -> np.ndarray:
    """Keep `n_bits` bits below `magnitude`, so that devices agree although their sums differ in the last bits."""
    exponent = np.frexp(values if magnitude is None else magnitude)[1] - n_bits
    return np.ldexp(np.rint(np.ldexp(values, -exponent)), exponent)


def allocate_aligned(shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    """Return zeros on the host that start at a cache line, since a vector that spans two takes two accesses."""
    n_bytes = math.prod(shape) * np.dtype(dtype).itemsize
    buffer = np.zeros(n_bytes + _CACHE_LINE_BYTES, np.uint8)
    return buffer[-buffer.ctypes.data % _CACHE_LINE_BYTES :][:n_bytes].view(dtype).reshape(shape)

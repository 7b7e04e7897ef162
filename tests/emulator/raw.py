"""CuPy's `RawModule`, with the launch limits of a device."""

import ctypes
import itertools
import math
import threading

import numpy as np

from tests.emulator import compiler
from tests.emulator.arrays import ndarray
from tests.emulator.device import MAX_SHARED_BYTES, emulator

GRID_LIMITS = (2**31 - 1, 65535, 65535)

_launch_lock = threading.Lock()
_seeds = itertools.count(1)


class KernelFault(RuntimeError):
    pass


class _Launch(ctypes.Structure):
    _fields_ = (
        ("arguments", ctypes.POINTER(ctypes.c_void_p)),
        ("grid", ctypes.c_uint * 3),
        ("threads", ctypes.c_uint),
        ("shared_bytes", ctypes.c_uint),
        ("seed", ctypes.c_uint),
    )


class RawModule:
    def __init__(self, code, *, options=()):
        self._library = ctypes.CDLL(str(compiler.build_library(code)))

    def get_function(self, name):
        return RawKernel(self._library, name)


class RawKernel:
    def __init__(self, library, name):
        self.name, self.max_dynamic_shared_size_bytes = name, 48 << 10
        self._run, sizes = library[f"run_{name}"], library[f"sizes_of_{name}"]
        self._run.restype, sizes.restype = ctypes.c_char_p, ctypes.POINTER(ctypes.c_int)
        self._sizes = list(itertools.takewhile(bool, sizes()))

    def __call__(self, grid, block, args, *, shared_mem=0):
        grid, (threads,) = (*grid, 1, 1)[:3], block
        fits = all(0 < size <= limit for size, limit in zip(grid, GRID_LIMITS, strict=True))
        fits &= shared_mem <= self.max_dynamic_shared_size_bytes <= MAX_SHARED_BYTES
        if not fits or threads not in range(32, 1025, 32):
            raise KernelFault(f"{self.name}: cannot launch {grid} x {block} with {shared_mem} shared bytes")
        values = [_pack_argument(argument) for argument in args]
        if (sizes := [value.nbytes for value in values]) != self._sizes:
            raise KernelFault(f"{self.name} takes arguments of {self._sizes} bytes, not {sizes}")
        addresses = (ctypes.c_void_p * len(values))(*(value.ctypes.data for value in values))
        with _launch_lock:
            emulator.launches[self.name] += 1
            emulator.max_blocks[self.name] = max(emulator.max_blocks[self.name], math.prod(grid))
            fault = self._run(ctypes.byref(_Launch(addresses, grid, threads, shared_mem, next(_seeds))))
        if fault:
            raise KernelFault(f"{self.name}: {fault.decode()}")


def _pack_argument(argument):
    if isinstance(argument, ndarray):
        return np.array(argument.data.ptr, np.uintp)
    if isinstance(argument, np.ndarray) and argument.size != 1:
        raise TypeError("a host array was given to a kernel")
    return np.array(argument)

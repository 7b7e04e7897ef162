"""Device memory: how much is free, and the device copies of host objects."""

import math
import os
import threading
from collections.abc import Callable
from typing import Any, Generic, TypeVar
from weakref import WeakKeyDictionary, finalize

import cupy
import numpy as np

from gpuforest.backends.cuda.errors import is_out_of_memory
from gpuforest.utils.arrays import Array

HostObject = TypeVar("HostObject")
DeviceObject = TypeVar("DeviceObject")


def get_free_bytes() -> int:
    pool = cupy.get_default_memory_pool()
    free = cupy.cuda.runtime.memGetInfo()[0] + pool.free_bytes()
    return int(min(free, pool.get_limit() - pool.used_bytes()) if pool.get_limit() else free)


def to_device(array: Array) -> Array:
    """On the current device, in C order."""
    return cupy.asarray(array, order="C")


def allocate_pinned(shape: tuple[int, ...], dtype: np.dtype, order: Any = "C") -> np.ndarray:
    """Allocate page-locked host memory from CuPy's pool, or pageable memory if the system allows no more."""
    size = math.prod(shape)
    try:
        memory = cupy.cuda.alloc_pinned_memory(max(1, size) * dtype.itemsize)
    except (MemoryError, RuntimeError) as error:
        if not is_out_of_memory(error):
            raise
        return np.empty(shape, dtype, order)  # Copies then block the host, and give the same result.
    return np.frombuffer(memory, dtype, size).reshape(shape, order=order)


def wait_for_device() -> None:
    cupy.cuda.get_current_stream().synchronize()


class _DeviceCopy(Generic[DeviceObject]):
    """CuPy's pool reuses freed memory at once, which is safe only for work on the stream that allocated it."""

    def __init__(self, value: DeviceObject) -> None:
        self._value, self._home_stream, self._is_shared = value, _identify_stream(), False

    def get_for_current_stream(self) -> DeviceObject:
        if not self._is_shared and _identify_stream() != self._home_stream:
            self._is_shared = True
            finalize(self, _wait_before_freeing, cupy.cuda.Device(), os.getpid(), self._value).atexit = False
        return self._value


def _identify_stream() -> tuple[Any, int]:
    """One handle stands for the default stream of every thread."""
    return cupy.cuda.get_current_stream(), threading.get_ident()


def _wait_before_freeing(device: Any, process: int, _keep_alive: object) -> None:
    if process == os.getpid():  # The driver does not work in a forked child.
        device.synchronize()


class DeviceCache(Generic[HostObject, DeviceObject]):
    """Uploads an immutable object once to each device, and frees the copies when the object is collected."""

    def __init__(self, upload: Callable[..., DeviceObject]) -> None:
        self._upload = upload
        self._copies: WeakKeyDictionary[HostObject, dict[Any, _DeviceCopy[DeviceObject]]] = WeakKeyDictionary()
        self._lock = threading.Lock()

    def __call__(self, original: HostObject, *arguments: Any, **hints: Any) -> DeviceObject:
        """`arguments` are part of the key. `hints` are passed to the upload, and must not change its result."""
        key = cupy.cuda.runtime.getDevice(), *arguments
        with self._lock:
            copies = self._copies.setdefault(original, {})
            if key not in copies:
                copy = _DeviceCopy(self._upload(original, *arguments, **hints))
                wait_for_device()  # The next caller may be on another stream.
                copies[key] = copy
            return copies[key].get_for_current_stream()

"""Copies of gigabytes between the device and pageable host memory.

The driver makes such a copy on one thread, and blocks other calls meanwhile. `cupy.asarray` pins a whole
second copy, and keeps it. Here several threads each pass a chunk through a small pinned buffer.
"""

import math
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, Self

import cupy
import numpy as np

from gpuforest.backends.cuda.memory import allocate_pinned, to_device
from gpuforest.utils.arrays import Array

CHUNK_BYTES = 8 << 20
N_THREADS = 8


class Transfers:
    """Each copy starts after the current stream's work so far."""

    def __init__(self) -> None:
        self._threads = ThreadPoolExecutor(N_THREADS, "gpuforest-transfer")
        self._running: list[Future[None]] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._threads.shutdown(cancel_futures=True)

    @property
    def is_running(self) -> bool:
        return bool(self._running)

    def download(self, source: Array, target: np.ndarray) -> None:
        if source.nbytes <= CHUNK_BYTES:
            source.get(out=target)
        else:
            self._start_copy(_download_chunk, source, target)

    def upload(self, source: np.ndarray) -> Array:
        """The result is not ready before `wait`."""
        if source.nbytes <= CHUNK_BYTES:
            return to_device(source)
        target = cupy.empty(source.shape, source.dtype)
        self._start_copy(_upload_chunk, target, source)
        return target

    def copy_on_host(self, source: np.ndarray, target: np.ndarray) -> None:
        if source.nbytes <= CHUNK_BYTES:
            target[...] = source
        else:
            list(self._threads.map(lambda chunk: np.copyto(target[chunk], source[chunk]), _split_into_chunks(source)))

    def wait(self) -> None:
        while self._running:
            self._running.pop().result()

    def _start_copy(self, copy: Any, on_device: Array, on_host: np.ndarray) -> None:
        ready = cupy.cuda.get_current_stream().record()

        def copy_chunk(chunk: slice) -> None:
            with on_device.device:
                stream = cupy.cuda.Stream(non_blocking=True)
                stream.wait_event(ready)
                copy(on_device[chunk], on_host[chunk], allocate_pinned(on_host[chunk].shape, on_host.dtype), stream)

        self._running += [self._threads.submit(copy_chunk, chunk) for chunk in _split_into_chunks(on_host)]


def upload_array(source: Array) -> Array:
    """Copy a host array to the device, in the same memory order. A device array is returned as it is."""
    if not isinstance(source, np.ndarray) or source.nbytes <= CHUNK_BYTES:
        return cupy.asarray(source)
    if abs(source.strides[0]) < abs(source.strides[-1]) and source.shape[0] > 1:
        return upload_array(source.T).T
    with Transfers() as transfers:
        target = transfers.upload(source.reshape(-1) if source.flags.c_contiguous else source)
        transfers.wait()
    return target.reshape(source.shape)


def _split_into_chunks(array: np.ndarray) -> list[slice]:
    step = max(1, CHUNK_BYTES // (array.itemsize * math.prod(array.shape[1:])))
    return [slice(start, start + step) for start in range(0, len(array), step)]


def _download_chunk(on_device: Array, on_host: np.ndarray, staged: np.ndarray, stream: Any) -> None:
    on_host[...] = on_device.get(stream=stream, out=staged)


def _upload_chunk(on_device: Array, on_host: np.ndarray, staged: np.ndarray, stream: Any) -> None:
    staged[...] = on_host
    on_device.set(staged, stream=stream)
    stream.synchronize()

"""Thread pools and synchronization. No thread outlives its call, so a process may fork between calls."""

import functools
import itertools
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

import numpy as np
from threadpoolctl import ThreadpoolController

from gpuforest.backends.cpu.intrinsics import (
    SHORT_SLEEP,
    SPINS_PER_MILLISECOND,
    atomic_increment,
    atomic_load,
    pause_spinning,
    sleep_thread,
)
from gpuforest.backends.cpu.jit import Pointer, inline_function
from gpuforest.backends.protocol import Item, Result

SHORT_SPIN, LONG_SPIN = SPINS_PER_MILLISECOND // 6, SPINS_PER_MILLISECOND
"""The first exceeds the shortest sleep, so that a thread that slept does not make the others sleep in turn."""


class _PoolThread(threading.local):
    cancel_flag = np.zeros(1, np.int64)
    """Set when the call that started this thread's pool has exited. Never set for any other thread."""


_pool_thread = _PoolThread()


class _SingleThreadedBlas:
    """A reentrant context that limits BLAS to one thread.

    Its threads would oversubscribe the cores, even between its calls: OpenBLAS's spin for about 0.1 s after each.
    """

    def __init__(self) -> None:
        self._lock, self._depth = threading.Lock(), 0
        self._original_counts: list[int] = []

    @functools.cached_property
    def _libraries(self) -> list[Any]:
        """`ThreadpoolController.limit` would take as long as a small prediction."""
        return ThreadpoolController().select(user_api="blas").lib_controllers

    def __enter__(self) -> None:
        with self._lock:
            if not self._depth:
                self._original_counts = [library.get_num_threads() for library in self._libraries]
                self._set_thread_counts([1] * len(self._libraries))
            self._depth += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._depth -= 1
            if not self._depth:
                self._set_thread_counts(self._original_counts)

    def _set_thread_counts(self, counts: list[int]) -> None:
        for library, count in zip(self._libraries, counts, strict=True):
            library.set_num_threads(count)


single_threaded_blas = _SingleThreadedBlas()


def raise_if_cancelled() -> None:
    """A long task of `map_in_threads` calls this regularly, since only the main thread receives Ctrl-C."""
    if _pool_thread.cancel_flag[0]:
        raise CancelledError


@contextmanager
def map_in_threads(
    function: Callable[[Item], Result], items: Sequence[Item], n_threads: int, cancel_flag: np.ndarray | None = None
) -> Iterator[Iterator[Result]]:
    """Yield an iterator over `function(item)`, in the order of `items`.

    Exiting the context, as on an exception or Ctrl-C, cancels the pending tasks, and the running ones at their next
    `raise_if_cancelled`. Compiled code polls `cancel_flag[0]` instead. With a `cancel_flag`, no task runs on the
    calling thread, which must handle the signal.
    """

    def run_task(item: Item) -> Result:
        raise_if_cancelled()
        return function(item)

    if cancel_flag is None and min(n_threads, len(items)) <= 1:
        yield map(run_task, items)
        return
    flag = np.zeros(1, np.int64) if cancel_flag is None else cancel_flag
    pool = ThreadPoolExecutor(n_threads, initializer=setattr, initargs=(_pool_thread, "cancel_flag", flag))
    try:
        if cancel_flag is None and len(items) <= n_threads:  # For short tasks, starting one thread fewer is faster.
            yield itertools.chain(map(run_task, items[:1]), pool.map(run_task, items[1:]))
        else:
            yield pool.map(run_task, items)
    finally:
        flag[0] = 1
        pool.shutdown(cancel_futures=True)


def split_evenly(n_items: int, max_size: int, n_threads: int, min_size: int = 1) -> list[slice]:
    """Split `range(n_items)` into equal slices of at most `max_size` items.

    The number of slices is rounded up to a multiple of `n_threads`, as far as each slice keeps `min_size` items.
    """
    n_slices = max(1, -(-n_items // max(1, max_size)))
    n_slices = max(n_slices, min(-(-n_slices // n_threads) * n_threads, n_items // max(1, min_size)))
    return [slice(n_items * index // n_slices, n_items * (index + 1) // n_slices) for index in range(n_slices)]


@inline_function
def wait_at_spin_barrier(arrival_count: Pointer, n_threads: int, cancel_flag: Pointer, max_spins: int) -> bool:
    """Block until `n_threads` have arrived, and return False if cancelled. About 100x faster than Python's barrier."""
    if n_threads == 1:
        return True
    release_count = (atomic_increment(arrival_count) // n_threads + 1) * n_threads
    n_spins = 0
    while atomic_load(arrival_count) < release_count and not atomic_load(cancel_flag):
        pause_spinning()
        n_spins += 1
        if n_spins > max_spins:  # Yielding would give a busy process a whole time slice at every barrier.
            sleep_thread(SHORT_SLEEP)
    return not atomic_load(cancel_flag)

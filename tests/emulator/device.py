"""The emulated device: its memory, its streams, and its counts of launches and synchronizations."""

import threading
import weakref
from collections import Counter, deque

import numpy as np

NAME = "CUDA emulator on the host (not a GPU)"
MAX_SHARED_BYTES = 64 << 10
PROPERTIES = {
    "name": NAME.encode(),
    "major": 9,
    "minor": 0,
    "multiProcessorCount": 2,
    "l2CacheSize": 4 << 20,
    "sharedMemPerBlockOptin": MAX_SHARED_BYTES,
}
POISON_BYTE = 0x5A


class OutOfMemoryError(MemoryError):
    pass


class Emulator:
    """Tests reach the one instance as `cupy.emulated`."""

    def __init__(self):
        self._sizes = {}
        self._lock = threading.RLock()
        self.live_bytes = 0
        self.reset()

    def reset(self):
        self.memory_limit = 1 << 32
        self.reported_free_bytes = None
        """Set this to report more memory than there is, as when another process takes some."""
        self.peak_bytes = self.live_bytes
        self.failed_allocations = 0
        self.synchronizations = 0
        self.uploaded_bytes = self.downloaded_bytes = 0
        self.launches = Counter()
        """By kernel. CuPy's own operations count too, under names that start with "cupy."."""
        self.max_blocks = Counter()

    def track_allocation(self, array):
        """Account for the memory behind a NumPy array until it is freed."""
        while isinstance(array.base, np.ndarray):
            array = array.base
        with self._lock:
            if id(array) in self._sizes or not array.flags.owndata:
                return
            if self.live_bytes + array.nbytes > self.memory_limit:
                self.failed_allocations += 1
                raise OutOfMemoryError(f"Out of memory allocating {array.nbytes:,} bytes")
            self._sizes[id(array)] = array.nbytes
            self.live_bytes += array.nbytes
            self.peak_bytes = max(self.peak_bytes, self.live_bytes)
        weakref.finalize(array, self._free, id(array)).atexit = False

    def _free(self, key):
        with self._lock:
            self.live_bytes -= self._sizes.pop(key)

    def synchronize(self):
        with self._lock:
            self.synchronizations += 1

    def count_transfer(self, uploaded=0, downloaded=0):
        with self._lock:
            self.uploaded_bytes += uploaded
            self.downloaded_bytes += downloaded

    def get_memory_info(self):
        return self.reported_free_bytes or self.memory_limit - self.live_bytes, self.memory_limit


emulator = Emulator()


class Device:
    def __init__(self, device=None):
        self.id = int(device or 0)

    def __int__(self):
        return self.id

    def __eq__(self, other):
        return isinstance(other, Device) and self.id == other.id

    def __enter__(self):
        if self.id != 0:
            raise RuntimeError("cudaErrorInvalidDevice: invalid device ordinal")
        return self

    def __exit__(self, *error):
        pass

    def synchronize(self):
        emulator.synchronize()


class Stream:
    """Kernels run at once, but a copy on a named stream runs as late as it may, to expose a missing wait."""

    def __init__(self, null=False, non_blocking=False):
        self._copies = deque()
        self._n_done = 0
        self._lock = threading.Lock()

    def __enter__(self):
        _current.streams.append(self)
        return self

    def __exit__(self, *error):
        _current.streams.pop()

    def enqueue(self, copy):
        self._copies.append(copy)

    def record(self, event=None):
        event = event or Event()
        event.record(self)
        return event

    def wait_event(self, event):
        event.complete()

    def synchronize(self):
        self.record().synchronize()


class Event:
    def __init__(self, block=False, disable_timing=False):
        self._stream, self._n_copies = _default_stream, 0

    def record(self, stream=None):
        self._stream = stream or get_current_stream()
        with self._stream._lock:
            self._n_copies = self._stream._n_done + len(self._stream._copies)

    def complete(self):
        with self._stream._lock:
            while self._stream._n_done < self._n_copies:
                self._stream._n_done += 1
                self._stream._copies.popleft()()

    def synchronize(self):
        emulator.synchronize()
        self.complete()


class _Current(threading.local):
    def __init__(self):
        self.streams = [_default_stream]


_default_stream = Stream(null=True)
_current = _Current()


def get_current_stream():
    return _current.streams[-1]


def alloc_pinned_memory(size):
    return bytearray([POISON_BYTE]) * size

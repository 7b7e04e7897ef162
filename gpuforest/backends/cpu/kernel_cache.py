"""Numba's disk cache of compiled code, in which a damaged or unwritable file costs only a compilation."""

import hashlib
import pickle
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from numba.core import caching, serialize

# Unpickling damaged bytes can raise any type of exception, so reading suppresses them all.


class _CheckedCacheFile(caching.IndexDataCacheFile):
    """Each entry has a checksum, since damaged machine code would crash the process."""

    def _load_index(self) -> dict[Any, str]:
        with suppress(Exception):
            return dict(super()._load_index())
        return {}

    def load(self, key: Any) -> Any:
        with suppress(Exception):
            digest, payload = super().load(key)
            if digest == hashlib.sha256(payload).digest():
                stored_key, data = pickle.loads(payload)
                # Processes that compile at the same time can give two signatures the same file.
                return data if stored_key == key else None
        return None

    def save(self, key: Any, data: Any) -> None:
        payload = serialize.dumps((key, data))
        super().save(key, (hashlib.sha256(payload).digest(), payload))


class KernelCache(caching.FunctionCache):
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        source_stamp = self._impl.locator.get_source_stamp()
        self._cache_file = _CheckedCacheFile(self.cache_path, self._impl.filename_base, source_stamp)

    def load_overload(self, signature: Any, target_context: Any) -> Any:
        """Numba would first import all of its compiler and start its allocator, which loaded kernels do not use."""
        with self._guard_against_spurious_io_errors():
            return self._load_overload(signature, target_context)

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with suppress(OSError):
            super().save_overload(signature, compiled)

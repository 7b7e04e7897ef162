"""Streams tiles of rows through the device, with two in flight.

Work runs on the caller's stream. While it does, the host stages the next tile in pinned memory, and the
copies in each direction run on streams of their own.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import cupy
import numpy as np

from gpuforest.backends.cuda.errors import is_out_of_memory
from gpuforest.backends.cuda.memory import allocate_pinned, get_free_bytes, to_device
from gpuforest.backends.cuda.prediction import MAX_QUEUED_TRAVERSALS
from gpuforest.backends.cuda.transfers import Transfers
from gpuforest.backends.protocol import ProgressCallback
from gpuforest.utils.arrays import Array, get_portable_dtype

TILE_BYTES = 1 << 31
"""The more rows a tile has, the more alike the neighbors among its sorted rows are."""
HOST_TILE_BYTES, MIN_HOST_TILE_ROWS = 1 << 28, 1 << 18
"""For host input, larger tiles would pin more memory and overlap less."""
_SMALL_BYTES = 1 << 24
"""Up to this size, querying the free memory would take longer than the work."""


class _Tile(NamedTuple):
    rows: slice
    done: Any
    """The event after which `staged` may be read and `in_use` freed."""
    staged: tuple[np.ndarray, ...] = ()
    in_use: tuple[Array, ...] = ()


@functools.cache
def _get_copy_streams(device: int) -> tuple[Any, Any]:
    """They are cached, because CuPy keeps a separate memory pool for each stream."""
    return cupy.cuda.Stream(non_blocking=True), cupy.cuda.Stream(non_blocking=True)


class RowStream:
    """One call of `Backend.map_rows`."""

    def __init__(
        self,
        compute: Callable[[Array, slice], tuple[Array, ...]],
        read: Callable[[slice], Array],
        n_rows: int,
        report_progress: ProgressCallback,
        transfers: Transfers,
    ) -> None:
        self._compute, self._read, self._n_rows, self._advance = compute, read, n_rows, report_progress
        self._transfers = transfers
        self._work = cupy.cuda.get_current_stream()
        self._uploads, self._downloads = _get_copy_streams(cupy.cuda.runtime.getDevice())
        self._results: tuple[Array, ...] | None = None
        self._pending: _Tile | None = None

    def run(self, bytes_per_row: int, traversals_per_row: int) -> tuple[Array, ...]:
        tile_bytes = (
            min(TILE_BYTES, get_free_bytes() // 4) if self._n_rows * bytes_per_row > _SMALL_BYTES else TILE_BYTES
        )
        if isinstance(self._read(slice(0, 0)), np.ndarray):
            tile_bytes = min(tile_bytes, max(HOST_TILE_BYTES, MIN_HOST_TILE_ROWS * bytes_per_row))
        tile_rows = max(
            1, min(tile_bytes // max(1, bytes_per_row), MAX_QUEUED_TRAVERSALS // max(1, traversals_per_row))
        )
        start = 0
        while start < self._n_rows or self._results is None:
            rows = slice(start, min(start + tile_rows, self._n_rows))
            try:
                self._submit_tile(rows)
                start = rows.stop
            except BaseException as error:
                self._synchronize_streams()  # No buffer may return to a pool while a copy still uses it.
                can_shrink = rows.stop - start > 1 or self._pending is not None
                if not (is_out_of_memory(error) and can_shrink):
                    raise
                self._replace_pending(None)
                tile_rows = max(1, (rows.stop - start) // 2)
        self._replace_pending(None)
        return self._results

    def _submit_tile(self, rows: slice) -> None:
        values = self._read(rows)
        from_host = isinstance(values, np.ndarray)
        self._replace_pending((self._submit_from_host if from_host else self._submit_on_device)(values, rows))

    def _submit_on_device(self, values: Array, rows: slice) -> _Tile:
        parts = self._compute(cupy.asarray(values), rows)
        if rows.stop - rows.start == self._n_rows:
            self._results = tuple(parts)
        else:
            for result, part in zip(self._allocate_results(cupy, parts), parts, strict=True):
                result[rows] = part
        return _Tile(rows, self._work.record())

    def _submit_from_host(self, values: np.ndarray, rows: slice) -> _Tile:
        order = "F" if abs(values.strides[0]) < abs(values.strides[-1]) else "C"  # Avoids a transpose.
        staged_values = allocate_pinned(values.shape, get_portable_dtype(values.dtype), order)
        self._transfers.copy_on_host(values, staged_values)
        with self._uploads:  # The caller's pool could return memory that previous kernels still use.
            uploaded = cupy.empty(values.shape, staged_values.dtype, order)
        uploaded.set(staged_values, stream=self._uploads)
        self._work.wait_event(self._uploads.record())

        parts = [to_device(part) for part in self._compute(uploaded, rows)]
        self._allocate_results(np, parts)
        staged = tuple(allocate_pinned(part.shape, part.dtype) for part in parts)
        self._downloads.wait_event(self._work.record())
        for part, out in zip(parts, staged, strict=True):
            part.get(stream=self._downloads, out=out, blocking=False)
        return _Tile(rows, self._downloads.record(), staged, (staged_values, uploaded, *parts))

    def _allocate_results(self, xp: Any, parts: Any) -> tuple[Array, ...]:
        if self._results is None:
            self._results = tuple(xp.empty((self._n_rows, *part.shape[1:]), part.dtype) for part in parts)
        return self._results

    def _replace_pending(self, tile: _Tile | None) -> None:
        """Collect the previous tile, now that the device has its next work."""
        previous, self._pending = self._pending, tile
        if previous is None:
            return
        if previous.staged or tile is not None:  # Results that stay on the device need no last wait.
            previous.done.synchronize()
        for result, staged in zip(self._results or (), previous.staged, strict=False):
            self._transfers.copy_on_host(staged, result[previous.rows])
        self._advance(previous.rows.stop - previous.rows.start)

    def _synchronize_streams(self) -> None:
        for stream in (self._uploads, self._work, self._downloads):
            stream.synchronize()

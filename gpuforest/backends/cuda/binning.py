"""Maps values to bins."""

import cupy
import numpy as np

from gpuforest.backends.cuda.launch import Program, Struct
from gpuforest.backends.cuda.launch_config import BINNING_TILE_FEATURES, BINNING_TILE_ROWS, count_blocks
from gpuforest.backends.cuda.memory import DeviceCache, to_device
from gpuforest.data.bin_edges import BinEdges
from gpuforest.utils.arrays import Array

program = Program("binning")


def _upload_keys(values: np.ndarray) -> Array:
    """Return the bytes of integers that have the size and the order of the floats `values`."""
    magnitudes = np.abs(values).view(f"i{values.itemsize}")
    return to_device(np.where(values < 0, -magnitudes, magnitudes).view(np.uint8))


def _round_down(values: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """A number of type `dtype` exceeds the result if and only if it exceeds the original value."""
    with np.errstate(over="ignore", under="ignore"):
        rounded = values.astype(dtype)
        return np.where(rounded > values, np.nextafter(rounded, dtype.type(-np.inf)), rounded)


def _upload_edges(edges: BinEdges, dtype: np.dtype) -> Struct:
    n_features = len(edges.low)
    uploaded = program.make_struct(
        "BinEdges",
        starts=to_device(edges.starts),
        edge_keys=_upload_keys(_round_down(np.insert(edges.values, edges.starts[1:], np.inf), dtype)),
        range_keys=_upload_keys(np.stack([-_round_down(-edges.low, dtype), _round_down(edges.high, dtype)], axis=1)),
        complete=to_device(edges.complete),
        categorical=to_device(edges.categorical),
        intervals=program.allocate_records("Intervals", n_features, zeroed=True),
        lookup_table=cupy.empty(len(edges.values) + n_features, np.uint16),
    )
    program.launch("index_float_edges" if dtype == np.float32 else "index_double_edges", n_features, uploaded)
    return uploaded


_get_device_edges = DeviceCache[BinEdges, Struct](_upload_edges)


def bin_values(values: Array, edges: BinEdges) -> tuple[Array, Array]:
    n_rows, n_features = values.shape
    if values.dtype not in (np.float32, np.float64):
        values = values.astype(np.float64)
    if values.flags.f_contiguous:
        values, row_stride, feature_stride = values.T, 1, n_rows
    else:
        row_stride, feature_stride = n_features, 1
    shape = program.make_struct(
        "Shape", n_rows=n_rows, n_features=n_features, row_stride=row_stride, feature_stride=feature_stride
    )
    X_binned = cupy.empty((n_features, n_rows), np.uint16)
    flag_words = cupy.zeros(n_rows // 4 + 1, np.uint32)  # Atomics operate on whole words.
    kernel = "bin_floats" if values.dtype == np.float32 else "bin_doubles"
    grid = count_blocks(n_rows, BINNING_TILE_ROWS), count_blocks(n_features, BINNING_TILE_FEATURES)
    device_edges = _get_device_edges(edges, values.dtype)
    program.launch(kernel, grid, to_device(values), shape, device_edges, X_binned, flag_words)
    return X_binned, flag_words.view(np.uint8)[:n_rows]

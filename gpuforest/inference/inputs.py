"""Opens the arguments of `fit` and `predict`, which may be on the host or on a device."""

from typing import Any

import numpy as np

from gpuforest.backends import as_native_array
from gpuforest.data.packed_bits import BitMatrix, PackedBits
from gpuforest.data.table import Table, open_table
from gpuforest.data.targets import as_row_array
from gpuforest.utils.arrays import is_on_device, to_host


def open_input(X: Any) -> Table:
    """As `open_table`, for GPU arrays of any library and for `PackedBits` too."""
    if isinstance(X, PackedBits):
        return BitMatrix(as_native_array(X.array), X.n_features)
    return open_table(as_native_array(X) if is_on_device(X) else X)


def read_row_array(values: Any, name: str, n_rows: int) -> np.ndarray:
    """As `as_row_array`, copying a GPU array to the host."""
    if type(values).__module__.startswith("cudf."):  # Its text and categories offer no array interface.
        values = values.to_pandas()
    return as_row_array(to_host(as_native_array(values)) if is_on_device(values) else values, name, n_rows)

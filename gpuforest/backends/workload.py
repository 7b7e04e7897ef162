"""Estimates of a call's duration, from which `device="auto"` decides whether a GPU would be faster.

They need only be right near the sizes where both backends take equally long. `benchmarks/gpu` times those.
"""

import math
from typing import NamedTuple

from gpuforest.data.sparse_matrices import is_sparse
from gpuforest.data.table import Table
from gpuforest.utils.arrays import Array

_MIN_DEVICE_DENSITY = 0.01
"""Trees on sparser tables are thousands of levels deep, which leaves a device little to do in parallel."""


class Workload(NamedTuple):
    input_array: Array
    """As in `Table`."""
    cpu_seconds: float
    """On one thread."""
    device_latency: float
    """The seconds that a device takes however few the rows are."""

    requires_sparse_bins: bool = False
    """Whether dense bins would be so much larger than the table that only the CPU backend can do the work."""

    def is_faster_on_cpu(self, n_threads: int) -> bool:
        """Calls this short gain about the square root of the number of threads."""
        return self.cpu_seconds <= self.device_latency * math.sqrt(n_threads)


def _is_very_sparse(table: Table) -> bool:
    return is_sparse(table) and table.density < _MIN_DEVICE_DENSITY


def estimate_prediction(table: Table, traversals_per_row: int) -> Workload:
    n_rows, n_features = table.shape
    return Workload(table.input_array, n_rows * (25e-9 * traversals_per_row + 3e-9 * n_features), 3e-3)


def estimate_forest_fit(table: Table, n_trees: int) -> Workload:
    n_rows, n_features = table.shape
    return Workload(table.input_array, n_trees * n_rows * 100e-9 * math.sqrt(n_features), 80e-3, _is_very_sparse(table))


def estimate_boosting_round(table: Table, n_trees: int) -> Workload:
    """`n_trees` trees share a device's launches."""
    n_rows, n_features = table.shape
    return Workload(
        table.input_array, n_trees * (60e-6 + (n_rows + 2000) * n_features * 2.5e-9), 2e-3, _is_very_sparse(table)
    )

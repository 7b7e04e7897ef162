"""Chooses how threads share the trees of a batch, from a rough model of their time.

The unit of cost is the time that one dense value adds to a tree of 32 leaves.
"""

import math
from typing import NamedTuple

from gpuforest.backends.cpu.boosting.state import BLOCK_ROWS, Dataset
from gpuforest.backends.cpu.splitting import SUMS

_COST_PER_ROW, _COST_PER_SPARSE_ENTRY = 5, 2
_EVALUATION_COST_PER_BIN, _REDUCTION_COST_PER_BIN = 0.5, 0.25
"""For each leaf."""
_OVERHEAD_BINS_PER_FEATURE = 24
_BARRIER_COST = 400
"""For each doubling of the number of threads."""
_MIN_COST_PER_THREAD = 40_000
_MAX_BYTES_OF_GROUPS, _GROUP_BYTES_PER_ROW = 256 << 20, 20
_MAX_HISTOGRAM_VALUES_PER_ENTRY, _MIN_SCANNED_ENTRIES = 8, 1 << 19


def needs_column_scan(dataset: Dataset) -> bool:
    """Return whether a histogram for each leaf would take much more memory than the table."""
    max_values = _MAX_HISTOGRAM_VALUES_PER_ENTRY * max(len(dataset.sparse_rows.entries), _MIN_SCANNED_ENTRIES)
    return not dataset.is_dense and dataset.max_leaves * int(dataset.cumulative_starts[-1]) > max_values


class TreeCost(NamedTuple):
    by_row: float
    """The work that every thread repeats if they divide the features."""
    by_feature: float
    reduction: float
    """Flushing and summing partial histograms, if the threads divide the rows."""
    n_leaves: int
    n_bundles: int
    max_row_threads: int
    histogram_bytes: int
    row_bytes: int

    @classmethod
    def estimate(cls, dataset: Dataset, scans_columns: bool) -> "TreeCost":
        n_leaves = min(dataset.max_leaves, 2 ** min(dataset.max_depth, 32))
        n_values, n_passes = n_leaves * int(dataset.cumulative_starts[-1]), (math.log2(n_leaves) + 2) / 7
        n_bins = n_values // (SUMS + 1) + _OVERHEAD_BINS_PER_FEATURE * dataset.n_features * n_leaves
        by_entry = _COST_PER_SPARSE_ENTRY * len(dataset.sparse_rows.entries)
        return cls(
            n_passes * (_COST_PER_ROW * dataset.n_training_rows + by_entry * (not scans_columns)),
            n_passes * dataset.bundles.bins.size + _EVALUATION_COST_PER_BIN * n_bins,
            _REDUCTION_COST_PER_BIN * n_bins,
            n_leaves,
            dataset.bundles.n_bundles,
            1 if scans_columns else dataset.n_training_rows // BLOCK_ROWS,
            0 if scans_columns else 8 * n_values,
            _GROUP_BYTES_PER_ROW * dataset.n_padded_rows,
        )

    def count_busy_threads(self, n_trees: int) -> int:
        return max(1, int(n_trees * (self.by_row + self.by_feature) / _MIN_COST_PER_THREAD))

    def estimate_duration(self, n_threads: int, is_row_parallel: bool) -> float:
        barriers = _BARRIER_COST * self.n_leaves * math.log2(n_threads)
        if is_row_parallel:
            return (self.by_row + self.by_feature) / n_threads + self.reduction + 2 * barriers
        return self.by_row + self.by_feature * math.ceil(self.n_bundles / n_threads) / self.n_bundles + barriers


def plan_group(cost: TreeCost, max_threads: int) -> tuple[int, bool]:
    """Return the number of threads that grow one tree, and `is_row_parallel`."""
    counts = range(1, min(max_threads, cost.count_busy_threads(1)) + 1)
    plans = [(count, False) for count in counts] + [(count, True) for count in counts[1 : cost.max_row_threads]]
    return min(plans, key=lambda plan: cost.estimate_duration(*plan))


def count_groups(cost: TreeCost, n_trees: int, max_threads: int) -> int:
    """Return the number of trees to grow at the same time. They need no barriers, but each needs its own memory."""

    def estimate_duration(n_groups: int) -> float:
        return math.ceil(n_trees / n_groups) * cost.estimate_duration(*plan_group(cost, max_threads // n_groups))

    max_groups = max(1, _MAX_BYTES_OF_GROUPS // (cost.histogram_bytes + cost.row_bytes))
    max_groups = min(max_groups, n_trees, max_threads, cost.count_busy_threads(n_trees))
    return min(range(1, max_groups + 1), key=estimate_duration)

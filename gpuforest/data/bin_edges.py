"""The edges that map a column's values to 16-bit bin indices."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace

import numpy as np

from gpuforest.utils.arrays import Array, compute_offsets, find_order_statistics, get_namespace, sort_rows, to_host

MISSING_BIN_16 = 0xFFFF
"""The bin of a missing value, and the threshold of a leaf."""
MAX_BINS = MISSING_BIN_16 - 1
_MAX_CAPPING_PASSES = 8
_MAX_HOST_CELLS, _TRANSPOSED_ROWS = 1 << 17, 2048
_FLOAT64_MAX = float(np.finfo(np.float64).max)

# The flags that binning reports for a row, as bits of one byte.
OUT_OF_RANGE = 1
"""A value lies outside `[low, high]`."""
UNSEEN_MISSING = 2
"""A bin is `MISSING_BIN_16` in a column that had no missing values in training."""
INFINITE = 4


@dataclass(frozen=True, eq=False)
class BinEdges:
    """The bin of a number is the count of its column's edges that are less than it; NaN has `MISSING_BIN_16`.

    A categorical column holds level indices and has no edges. Each level is its own bin. An index outside
    `[low, high]` represents an unseen level, which is out of range and has `MISSING_BIN_16`.
    """

    starts: np.ndarray
    """int64 (features + 1,): each feature's segment of `values`."""
    values: np.ndarray
    """float64, ascending within a feature."""
    low: np.ndarray
    """float64 (features,): the minimum training value; infinite if every value was missing."""
    high: np.ndarray
    complete: np.ndarray
    """bool (features,): no training value was missing."""
    categorical: np.ndarray
    """bool (features,)"""

    @classmethod
    def join(cls, parts: Sequence["BinEdges"]) -> "BinEdges":
        """Return the features of all `parts`, in order."""
        starts = compute_offsets(np.concatenate([np.diff(part.starts) for part in parts]))
        return cls(starts, *(np.concatenate([getattr(part, f.name) for part in parts]) for f in fields(cls)[1:]))

    def get_feature_edges(self, feature: int) -> np.ndarray:
        return self.values[self.starts[feature] : self.starts[feature + 1]]

    def select(self, features: list[int] | np.ndarray) -> "BinEdges":
        sizes = np.diff(self.starts)[features]
        starts = compute_offsets(sizes)
        values = self.values[np.arange(starts[-1]) + np.repeat(self.starts[features] - starts[:-1], sizes)]
        return BinEdges(starts, values, *(getattr(self, field.name)[features] for field in fields(self)[2:]))

    def marginalize_all_except(self, features: list[int]) -> "BinEdges":
        """Mark every other column as complete, so that traversal marginalizes over its missing values."""
        return replace(self, complete=self.complete | ~np.isin(np.arange(len(self.complete)), features))

    @property
    def max_edges(self) -> int:
        """Of any feature."""
        return int((self.starts[1:] - self.starts[:-1]).max())

    @property
    def n_levels(self) -> np.ndarray:
        """int64 (features,); 0 for a numeric feature."""
        return np.where(self.categorical, np.maximum(self.high, -1) + 1, 0).astype(np.int64)


def find_bin_edges(columns: Array, max_bins: int, categorical: np.ndarray) -> BinEdges:
    """Find the edges of each row of `columns`. Each distinct value gets its own bin if `max_bins` allows it."""
    if get_namespace(columns) is not np:
        return _find_edges_together(columns, max_bins, categorical)
    # On the host, the many temporary arrays should stay in the cache.
    step = max(1, _MAX_HOST_CELLS // max(1, columns.shape[1]))
    columns = (
        _transpose_by_blocks(columns.T) if len(columns) > step and columns.strides[1] > columns.itemsize else columns
    )
    parts = [slice(start, start + step) for start in range(0, len(columns), step)]
    return BinEdges.join([_find_edges_together(columns[part], max_bins, categorical[part]) for part in parts])


def _transpose_by_blocks(table: np.ndarray) -> np.ndarray:
    """NumPy would fetch every cache line of `table` once for each column."""
    columns = np.empty(table.shape[::-1], table.dtype)
    for start in range(0, len(table), _TRANSPOSED_ROWS):
        columns[:, start : start + _TRANSPOSED_ROWS] = table[start : start + _TRANSPOSED_ROWS].T
    return columns


def _find_edges_together(columns: Array, max_bins: int, categorical: np.ndarray) -> BinEdges:
    """All columns share each array operation, so that a wide table takes few launches on a device."""
    xp, (n_columns, n_rows) = get_namespace(columns), columns.shape
    ordered = sort_rows(columns if columns.dtype == np.float32 else columns.astype(np.float64, copy=False))
    ordered = ordered.astype(np.float64, copy=False)
    is_run_end = ordered == ordered
    is_run_end[:, :-1] &= ordered[:, :-1] != ordered[:, 1:]
    run_ends, run_offsets = _find_true_indices(is_run_end)
    n_runs = np.diff(run_offsets)
    if not n_runs.any():
        lows, is_complete = np.full(n_columns, np.inf), np.zeros(n_columns, bool)
        return BinEdges(run_offsets, np.empty(0), lows, -lows, is_complete, categorical)
    last_indices = run_ends[xp.asarray(run_offsets[1:] - 1)]
    lows, highs = to_host(xp.stack([ordered[:, 0], ordered.ravel()[last_indices]]))
    is_complete = to_host(last_indices) == np.arange(1, n_columns + 1) * n_rows - 1

    is_crowded = (n_runs > max_bins) & ~categorical
    if is_crowded.all():
        is_boundary = _select_bin_boundaries(ordered, run_ends, run_offsets, max_bins)
    else:
        is_boundary = is_run_end & xp.asarray(~categorical[:, None])
        is_boundary.ravel()[last_indices] = False
        if is_crowded.any():
            crowded = xp.asarray(np.flatnonzero(is_crowded))
            runs = _find_true_indices(is_run_end[crowded])
            is_boundary[crowded] = _select_bin_boundaries(ordered[crowded], *runs, max_bins)
    boundaries, offsets = _find_true_indices(is_boundary)
    # Binning rejects infinity later.
    below, above = xp.maximum(ordered.ravel()[boundaries], -_FLOAT64_MAX), ordered.ravel()[boundaries + 1]
    midpoints = below / 2 + above / 2
    edges = to_host(xp.where(midpoints < above, midpoints, below))  # Adjacent floats have no midpoint.
    lows, highs = np.where(n_runs, lows, np.inf), np.where(n_runs, highs, -np.inf)
    return BinEdges(offsets, edges, lows, highs, is_complete & (n_runs > 0), categorical)


def _find_true_indices(mask: Array) -> tuple[Array, np.ndarray]:
    """Return the indices into `mask.ravel()`, and on the host the offset of each row of `mask` among them."""
    xp = get_namespace(mask)
    indices = xp.flatnonzero(mask)
    return indices, to_host(xp.searchsorted(indices, xp.arange(len(mask) + 1) * mask.shape[1]))


def _select_bin_boundaries(ordered: Array, run_ends: Array, run_offsets: np.ndarray, max_bins: int) -> Array:
    """Mark the values after which a bin ends: at equal counts, and at the widest gaps to keep a tail's resolution."""
    xp, n_rows = get_namespace(ordered), ordered.shape[1]
    n_gap_bins = max_bins // 8
    n_count_bins = max_bins - n_gap_bins
    is_boundary = _mark_widest_gaps(ordered, n_gap_bins)
    first_runs, last_runs = xp.asarray(run_offsets[:-1]), xp.asarray(run_offsets[1:] - 1)
    counts = xp.empty_like(run_ends)
    xp.subtract(run_ends[1:], run_ends[:-1], out=counts[1:])
    counts[first_runs] = run_ends[first_runs] % n_rows + 1
    for n_capping_passes in itertools.count():
        cumulative = xp.cumsum(counts)
        before = cumulative[first_runs] - counts[first_runs]
        totals = cumulative[last_runs] - before
        # A very common value needs the count of two bins to get its own; release the rest.
        caps = 2 * totals // n_count_bins + 1
        common = xp.flatnonzero(counts > caps.min())
        capped = xp.minimum(counts[common], caps[run_ends[common] // n_rows])
        if n_capping_passes == _MAX_CAPPING_PASSES or (capped == counts[common]).all():
            break
        counts[common] = capped
    # A run belongs to the bin that holds its midpoint. All counts here are doubled.
    bin_starts = 2 * before[:, None] - (-2 * totals[:, None] * xp.arange(1, n_count_bins) // n_count_bins)
    cumulative *= 2
    cumulative -= counts
    starting_runs = xp.searchsorted(cumulative, bin_starts.ravel()).reshape(bin_starts.shape)
    is_inside = (starting_runs > first_runs[:, None]) & (starting_runs <= last_runs[:, None])
    is_boundary.ravel()[run_ends[starting_runs[is_inside] - 1]] = True
    return is_boundary


def _mark_widest_gaps(ordered: Array, n_gaps: int) -> Array:
    """Mark the values before at most `n_gaps` gaps in each row."""
    xp, halves = get_namespace(ordered), ordered / 2
    with np.errstate(invalid="ignore"):
        negative_gaps = halves[:, :-1] - halves[:, 1:]
    xp.fmin(negative_gaps, 0, out=negative_gaps)  # 0 next to a missing value.
    is_before_gap = xp.zeros(ordered.shape, bool)
    is_before_gap[:, :-1] = negative_gaps < find_order_statistics(negative_gaps, np.array([n_gaps]))[:, None]
    return is_before_gap

"""Lays out a binned table for the boosting kernel."""

import numpy as np

from gpuforest.backends.constants import HISTOGRAM_BINS, MISSING_BIN_8
from gpuforest.backends.cpu.boosting.bundles import pack_bundles, plan_bundles
from gpuforest.backends.cpu.boosting.column_scan import sort_columns_by_bin
from gpuforest.backends.cpu.boosting.state import BLOCK_ROWS, Bundles, Dataset, SparseRows
from gpuforest.backends.cpu.jit import Constant
from gpuforest.backends.cpu.splitting import HISTOGRAM_STRIDE, SUMS, VECTOR_WIDTH
from gpuforest.backends.protocol import TreeParams
from gpuforest.data.sparse_bins import SparseBins, SparseLines
from gpuforest.utils.arrays import allocate_aligned, compute_offsets

NARROW_VECTOR_WIDTH, _MIN_NARROW_FEATURES = 4, 32
_MAX_ENTRIES_PER_BUNDLE = 0.2
"""With more values outside their default bin, the dense algorithm is faster."""
_NO_BINS = np.empty(0, np.uint8)
_NO_COLUMNS = SparseLines(np.empty(0, np.int64), np.empty(0, np.int32), _NO_BINS)
_NO_ROWS = SparseRows(False, np.empty(0, np.int64), np.empty(0, np.int32))


def _choose_vector_width(n_bins: np.ndarray) -> int:
    """Binary features leave most of a wide vector unused. A narrow one halves the time, but needs a recompilation."""
    n_narrow, n_wide = ((n_bins // width + 1).sum() for width in (NARROW_VECTOR_WIDTH, VECTOR_WIDTH))
    return NARROW_VECTOR_WIDTH if len(n_bins) >= _MIN_NARROW_FEATURES and n_narrow < 1.5 * n_wide else VECTOR_WIDTH


def _count_bins(max_bins_plus_one: np.ndarray, n_levels: np.ndarray) -> np.ndarray:
    return np.where(n_levels > 0, n_levels, np.maximum(max_bins_plus_one, 1))


def _choose_histogram_stride(n_bins: np.ndarray) -> int:
    """For sparse rows. Bundles need `HISTOGRAM_STRIDE`."""
    is_narrow = n_bins.max() < NARROW_VECTOR_WIDTH == _choose_vector_width(n_bins)
    return NARROW_VECTOR_WIDTH if is_narrow else HISTOGRAM_STRIDE


def _lay_out_rows(
    starts: np.ndarray, features: np.ndarray, bins: np.ndarray, n_bins: np.ndarray
) -> tuple[Bundles, SparseRows]:
    entries = features.astype(np.int32, copy=False) * _choose_histogram_stride(n_bins) + bins
    return plan_bundles(n_bins + 1, max_joint_bins=0), SparseRows(True, starts, entries)


def _lay_out_dense(
    X_binned: np.ndarray, n_training_rows: int, n_padded_rows: int, n_levels: np.ndarray, max_leaves: int
) -> tuple:
    """Return the fields of `Dataset` from `columns` to `n_bins`."""
    columns = allocate_aligned((len(X_binned), n_padded_rows), np.uint8)
    np.minimum(X_binned, MISSING_BIN_8, out=columns[:, : X_binned.shape[1]], casting="unsafe")
    n_bins = _count_bins((columns + 1).max(axis=1), n_levels)  # MISSING_BIN_8 wraps around to 0.
    histogram_bins = np.minimum(columns[:, :n_training_rows], n_bins[:, None].astype(np.uint8))
    sample = np.sort(histogram_bins[:, :: max(1, n_training_rows // 64)], kind="stable")
    default_bins = sample[:, sample.shape[1] // 2].copy()  # A bin with a majority of the rows is the median.
    # A joint histogram must be smaller than a typical leaf, or extracting its marginals costs more than it saves.
    max_joint_bins = min(HISTOGRAM_BINS, n_training_rows // max_leaves)
    bundles = plan_bundles(histogram_bins.max(axis=1).astype(np.int32) + 1, max_joint_bins)
    if (sample != default_bins[:, None]).sum(axis=0).mean() > _MAX_ENTRIES_PER_BUNDLE * bundles.n_bundles:
        return columns, _NO_COLUMNS, pack_bundles(bundles, histogram_bins), _NO_ROWS, default_bins, n_bins
    histogram_bins = histogram_bins.T.copy()
    indices = np.flatnonzero(histogram_bins != default_bins)
    starts = np.searchsorted(indices, np.arange(n_training_rows + 1) * len(n_bins))
    by_row = _lay_out_rows(starts, indices % len(n_bins), histogram_bins.ravel()[indices], n_bins)
    return columns, _NO_COLUMNS, *by_row, default_bins, n_bins


def _lay_out_sparse(X_binned: SparseBins, n_levels: np.ndarray) -> tuple:
    """As `_lay_out_dense`."""
    default_bins, (starts, features, bins) = np.minimum(X_binned.default_bins, MISSING_BIN_8), X_binned.rows
    max_bins = default_bins.copy()
    np.maximum.at(max_bins, features, np.where(bins < MISSING_BIN_8, bins, 0))
    n_bins = _count_bins(np.minimum(max_bins + 1, MISSING_BIN_8), n_levels)
    by_row = _lay_out_rows(starts, features, np.minimum(bins, n_bins.astype(np.uint16)[features]), n_bins)
    columns = sort_columns_by_bin(X_binned.columns._replace(bins=np.minimum(X_binned.columns.bins, MISSING_BIN_8)))
    return _NO_BINS, columns, *by_row, default_bins.astype(np.uint8), n_bins


def build_dataset(
    X_binned: np.ndarray | SparseBins, n_training_rows: int, level_starts: np.ndarray, params: TreeParams
) -> Dataset:
    (n_features, n_rows), n_levels = X_binned.shape, np.diff(level_starts)
    n_padded_rows = -(-n_rows // BLOCK_ROWS) * BLOCK_ROWS
    if isinstance(X_binned, SparseBins):
        *tables, rows, default_bins, n_bins = _lay_out_sparse(X_binned, n_levels)
    else:
        *tables, rows, default_bins, n_bins = _lay_out_dense(
            X_binned, n_training_rows, n_padded_rows, n_levels, params.max_leaves
        )
    vector_width = _choose_vector_width(n_bins)
    strides = (n_bins // vector_width + 1) * vector_width
    return Dataset._make(
        [
            n_features,
            n_training_rows,
            n_padded_rows,
            not isinstance(X_binned, SparseBins),
            *tables,
            rows,
            default_bins,
            n_bins,
            Constant(vector_width),
            Constant(_choose_histogram_stride(n_bins) if rows.is_sparse else HISTOGRAM_STRIDE),
            compute_offsets(strides * (SUMS + 1)),
            level_starts,
            *params.clamp_limits(n_training_rows)[:-1],
            np.zeros(n_features, np.int32) if params.monotonic_signs is None else params.monotonic_signs,
        ]
    )

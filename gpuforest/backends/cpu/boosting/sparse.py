"""Histograms of sparse data, such as fingerprints, where nearly every value is in its feature's default bin.

Only the other values are visited. The default bin is the total minus the other bins, which is exact in integers.
"""

import numpy as np

from gpuforest.backends.cpu import simd
from gpuforest.backends.cpu.boosting.state import Dataset, SparseRows, ThreadState, TreeInputs
from gpuforest.backends.cpu.jit import Pointer, inline_function, noinline_function


@inline_function
def clear_histograms(dataset: Dataset, thread_state: ThreadState, inputs: TreeInputs) -> None:
    """Rows are added to every feature's histogram, and only the flushed ones return to 0."""
    for j in range(inputs.n_features):
        histogram = thread_state.histograms + inputs.features[j] * dataset.histogram_stride
        for bin_index in range(dataset.n_bins[inputs.features[j]] + 1):
            histogram[bin_index] = 0


@noinline_function
def accumulate_sparse_histograms(
    sparse: SparseRows, increments: Pointer, rows: Pointer, n_rows: int, histograms: Pointer
) -> int:
    """Add the entries of `rows[:n_rows]` to `histograms`, and return the total of their increments."""
    total = 0
    for i in range(n_rows):
        increment = increments[rows[i]]
        total += increment
        for k in range(sparse.row_starts[rows[i]], sparse.row_starts[rows[i] + 1]):
            histograms[sparse.entries[k]] += increment
    return total


@inline_function
def fill_default_bin(dataset: Dataset, feature: int, histogram: Pointer, total: int) -> None:
    sums = simd.full(0, np.int64, dataset.vector_width)
    for i in range(0, dataset.n_bins[feature] + 1, dataset.vector_width):
        sums += simd.load(histogram + i, dataset.vector_width)
    default_bin = dataset.default_bins[feature]
    start = default_bin & -dataset.vector_width  # After a scalar store, the flush's vector load would stall.
    bins, is_default = simd.load(histogram + start, sums), simd.arange(sums) + start == default_bin
    simd.store(histogram + start, simd.where(is_default, bins + (total - simd.reduce_sum(sums)), bins))

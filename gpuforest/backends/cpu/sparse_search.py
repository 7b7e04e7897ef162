"""Finds an entry of `SparseBins`."""

from gpuforest.backends.cpu.jit import inline_function
from gpuforest.data.sparse_bins import SparseLines


@inline_function
def find_entry(lines: SparseLines, line: int, index: int) -> int:
    """Return the entry of `line` that has `index`, or -1. The binary search has no unpredictable branch."""
    entry, size = lines.starts[line], lines.starts[line + 1] - lines.starts[line]
    while size > 1:
        half = size >> 1
        entry += half * (lines.indices[entry + half] <= index)
        size -= half
    return entry if size and lines.indices[entry] == index else -1

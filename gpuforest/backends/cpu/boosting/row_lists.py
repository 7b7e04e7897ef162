"""Lists of the rows in small leaves. To split such a leaf, partitioning its list beats a pass over all rows."""

from gpuforest.backends.cpu import simd
from gpuforest.backends.cpu.boosting.state import BLOCK_ROWS, AppliedSplit, ThreadState
from gpuforest.backends.cpu.intrinsics import count_set_bits, count_trailing_zeros
from gpuforest.backends.cpu.jit import Pointer, inline_function, uint8
from gpuforest.backends.cpu.splitting import VECTOR_WIDTH

MAX_LISTED_FRACTION = 1 / 40
"""Of the rows. A leaf with more is split by a pass over all of them."""
NO_LIST = -1


@inline_function
def list_rows(out: Pointer, first_row: int, row_mask: int) -> None:
    """Write `first_row + i` for each set bit `i` of `row_mask`. Up to a vector of garbage may follow them."""
    if simd.HAS_COMPRESS:
        for offset in range(0, BLOCK_ROWS, VECTOR_WIDTH):
            bits = row_mask >> offset & (1 << VECTOR_WIDTH) - 1
            simd.store(
                out,
                simd.compress(simd.unpack_mask(bits, VECTOR_WIDTH), simd.arange(VECTOR_WIDTH) + (first_row + offset)),
            )
            out = out + count_set_bits(bits)
        return
    while True:  # Writing four rows unconditionally makes the loop's branch predictable.
        for i in range(4):
            out[i] = first_row + count_trailing_zeros(row_mask)
            row_mask &= row_mask - 1
        out = out + 4
        if not row_mask:
            break


@inline_function
def _list_leaf_rows(thread_state: ThreadState, leaf: int) -> None:
    """Leaves are disjoint, and their children share their list, so all lists fit in one entry for each row."""
    lists = thread_state.row_lists
    start = stop = lists.n_entries[0]
    for row in range(thread_state.routed_start, thread_state.routed_stop, BLOCK_ROWS):
        row_mask = simd.pack_mask(simd.load(thread_state.leaf_indices + row, BLOCK_ROWS) == leaf)
        list_rows(lists.rows + stop, row, row_mask)
        stop += count_set_bits(row_mask)
    lists.starts[leaf], lists.stops[leaf], lists.n_entries[0] = start, stop, stop


@inline_function
def partition_row_list(thread_state: ThreadState, split: AppliedSplit, is_small: bool) -> None:
    """If the leaf `is_small` or has a list, apply the split, and give both children lists in ascending order."""
    lists, leaf = thread_state.row_lists, split.leaf
    if is_small and lists.starts[leaf] == NO_LIST:
        _list_leaf_rows(thread_state, leaf)
    lists.starts[split.new_leaf] = NO_LIST
    if lists.starts[leaf] == NO_LIST:
        return
    middle, n_right = lists.starts[leaf], 0
    for i in range(lists.starts[leaf], lists.stops[leaf]):
        row = lists.rows[middle] = lists.right_rows[n_right] = lists.rows[i]
        goes_right = uint8(split.column[row] + split.missing_left) > uint8(split.threshold + split.missing_left)
        n_right += goes_right
        middle += not goes_right
    for i in range(n_right):
        row = lists.rows[middle + i] = lists.right_rows[i]
        thread_state.leaf_indices[row] = split.new_leaf
    lists.starts[split.new_leaf], lists.stops[split.new_leaf], lists.stops[leaf] = middle, middle + n_right, middle

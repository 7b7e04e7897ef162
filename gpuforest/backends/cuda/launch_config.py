"""How work is divided among threads. The kernels see these as macros. None of them changes a result."""

from gpuforest.backends.constants import CHUNK_ROWS

THREADS = 256
"""In every block of every kernel."""
WARPS_PER_BLOCK = THREADS // 32
MAX_GRID_Y = 65_535

BINNING_TILE_ROWS, BINNING_TILE_FEATURES = 128, 32
"""One block bins this many values."""

BAG_ROWS = 1024
"""One block draws this many rows of a bag."""
MAX_WARP_ROWS = CHUNK_ROWS // 2
"""Warps split a forest's node of up to this many rows, and blocks a larger one."""

PACK_WORDS = 32
"""One thread packs this many words of a row for traversal, which fills a cache line."""
TREES_PER_THREAD = 8
"""A thread traverses this many trees between two accumulations."""
SMALL_TREE_LEAVES = 1024
"""Trees with up to this many leaves can be traversed in shared memory."""
SMALL_TREE_ROWS = 1024
"""One block takes this many rows through such trees."""

REFERENCES_PER_PASS = 16
"""A thread accumulates its query's distances to this many references at a time."""

CONTRIBUTION_POINTS = 4
"""A thread evaluates this many quadrature points of SHAP values in one pass over a tree."""

GROUP_FEATURES = 8
"""One block builds this many of a boosted node's histograms at a time."""
PASS_ROWS = 2048
"""One block takes this many rows at a time in boosting's passes over the rows."""

WIDE_COUNT_BITS = 27
"""A 64-bit packed count has this many bits for rows, which limits the training table."""


def count_blocks(n_items: int, items_per_block: int = THREADS) -> int:
    return -(-n_items // items_per_block)


def check_training_rows(n_rows: int) -> None:
    if n_rows >> WIDE_COUNT_BITS:
        raise ValueError(f"X must have fewer than {1 << WIDE_COUNT_BITS:,} rows to train on CUDA; got {n_rows:,}.")

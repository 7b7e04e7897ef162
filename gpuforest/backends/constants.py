"""Constants that determine the structure of a tree, and so must be equal on every backend."""

from enum import IntEnum

# A node of up to MAX_EXACT_ROWS rows evaluates every threshold. A larger node maps its own range of bins to
# COARSE_HISTOGRAM_BINS histogram bins if it has up to MAX_COARSE_ROWS rows, and to HISTOGRAM_BINS otherwise.
MAX_EXACT_ROWS = 32
MAX_COARSE_ROWS = 128
COARSE_HISTOGRAM_BINS = 64
HISTOGRAM_BINS = 256

# Split search adds integers. A row's weight is quantized to 1..WEIGHT_UNIT, and its weighted target to a
# magnitude of at most WEIGHT_UNIT * TARGET_UNIT. So for CHUNK_ROWS rows the target sum fits in 32 bits, and so
# does the packed weight and count, `weight << COUNT_BITS | row_count`.
WEIGHT_UNIT = 1024
TARGET_UNIT = 1024
COUNT_BITS = 11
CHUNK_ROWS = (1 << COUNT_BITS) - 1

MIN_RANGE = 1e-290
"""A range of targets or gradients below this is treated as 0, since dividing by it could overflow."""

SUM_LANES = 32
"""A forest's leaf adds its rows into this many interleaved sums, then adds those in order."""

MISSING_BIN_8 = 255
"""Boosting stores bins as bytes, `min(bin, MISSING_BIN_8)`."""
LEVEL_PRIOR_ROWS = 10
"""Boosting shrinks a level's mean gradient as if the level had this many more rows with the node's mean."""
LEVEL_SET_WORDS = 8
"""A split's set of levels has this many 32-bit words while the tree grows."""
MAX_L2_WEIGHT = 1 << 40
"""The L2 penalty is quantized like a hessian, and is at most this."""
LEAF_SUM_UNIT = 1 << 35
"""Boosting quantizes the largest magnitude to this before it sums by leaf, so that 2**27 rows cannot overflow."""

N_NEIGHBORS = 5
"""Novelty averages the distances to this many references."""


class CompiledLoss(IntEnum):
    """The losses that the CPU backend has a kernel for."""

    SQUARED_ERROR, LOG_LOSS, SOFTMAX = range(3)

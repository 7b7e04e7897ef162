"""The parts of the split search that large and small nodes share."""

import numpy as np

from gpuforest.backends.constants import TARGET_UNIT, WEIGHT_UNIT
from gpuforest.backends.cpu.forest.state import Bag, ForestInputs, Split
from gpuforest.backends.cpu.intrinsics import disable_unrolling
from gpuforest.backends.cpu.jit import Pointer, float32, inline_function, int64
from gpuforest.backends.cpu.splitting import MonotonicConstraint, compute_separator
from gpuforest.data.bin_edges import MISSING_BIN_16


@inline_function
def gather_bins(inputs: ForestInputs, bag: Bag, feature: int, rows: Pointer, n_rows: int, out: Pointer) -> None:
    """Copy a feature's bins for `rows`. Levels are mapped through the tree's `level_bins`."""
    column = inputs.X_binned + feature * inputs.n_rows
    for i in range(n_rows):
        out[i] = column[rows[i]]
    first_level = inputs.level_starts[feature]
    n_levels = inputs.level_starts[feature + 1] - first_level
    if n_levels:
        for i in range(n_rows):
            out[i] = bag.level_bins[first_level + out[i]] if out[i] < n_levels else MISSING_BIN_16


@inline_function
def map_level(inputs: ForestInputs, bag: Bag, feature: int, bin_index: int) -> int:
    """As `gather_bins`, for one bin."""
    first_level = inputs.level_starts[feature]
    n_levels = inputs.level_starts[feature + 1] - first_level
    if not n_levels:
        return int64(bin_index)
    return int64(bag.level_bins[first_level + bin_index]) if bin_index < n_levels else MISSING_BIN_16


@inline_function
def find_bin_range(bins: Pointer, stride: int, n_rows: int) -> tuple[int, int, bool]:
    """Return the minimum and maximum non-missing bin, and whether some value is missing."""
    low, high, has_missing = MISSING_BIN_16, -1, False
    for i in range(0, stride * n_rows, stride):
        disable_unrolling()
        low, high = min(low, bins[i]), max(high, -1 if bins[i] == MISSING_BIN_16 else bins[i])
        has_missing |= bins[i] == MISSING_BIN_16
    return low, high, has_missing


@inline_function
def make_empty_split() -> Split:
    return Split(-1, 0, 0, 0, float32(0), 0.0, 0.0)


@inline_function
def finalize_threshold(max_left_bin: int, min_right_bin: int, threshold: int, random_thresholds: int) -> int:
    """Return the threshold to store: midway between the children's bins, unless `threshold` was drawn at random."""
    if min_right_bin == MISSING_BIN_16:
        return MISSING_BIN_16 - 1
    return int64(threshold) if random_thresholds else (int64(max_left_bin) + int64(min_right_bin) - 1) >> 1


@inline_function
def dequantize_gain(gain: float, weight: float, max_weight: float, half_range: float) -> float:
    """Convert a gain from the node's quantized units to a decrease in weighted squared error."""
    return gain / weight * (max_weight / WEIGHT_UNIT) * (half_range / TARGET_UNIT) ** 2


@inline_function
def quantize_weight(weight: float, max_weight: float) -> float:
    quantized = np.rint(weight * (WEIGHT_UNIT / max_weight))
    return quantized if quantized > 1 else 1.0


@inline_function
def quantize_min_leaf_weight(bag: Bag, max_weight: float) -> float:
    return np.ceil(bag.min_leaf_weights[0] * (WEIGHT_UNIT / max_weight))


@inline_function
def quantize_bounds(inputs: ForestInputs, bounds: Pointer, center: float, half_range: float) -> tuple[float, float]:
    """Return float32 bounds in the node's units. One that no target of the node exceeds becomes infinite."""
    low, high = -np.inf, np.inf
    if inputs.is_monotonic:
        scale = TARGET_UNIT / half_range
        low, high = (bounds[0] - center) * scale, (bounds[1] - center) * scale
        low = min(low, 2 * TARGET_UNIT) if low > -TARGET_UNIT else -np.inf
        high = max(high, -2 * TARGET_UNIT) if high < TARGET_UNIT else np.inf
    return float32(low), float32(high)


@inline_function
def make_constraint(inputs: ForestInputs, feature: int, quantized_bounds: tuple[float, float]) -> MonotonicConstraint:
    return MonotonicConstraint(inputs.monotonic_signs[feature] if inputs.is_monotonic else 0, *quantized_bounds)


@inline_function
def compute_target_separator(
    constraint: MonotonicConstraint,
    sums: tuple[float, float],
    weights: tuple[float, float],
    center: float,
    half_range: float,
) -> float:
    """Return the separator in the units of the target. The pairs are for the left child and for the node."""
    if not constraint.sign:
        return 0.0
    separator = compute_separator(constraint, sums[0], sums[1] - sums[0], weights[0], weights[1] - weights[0])
    return center + separator * (half_range / TARGET_UNIT)

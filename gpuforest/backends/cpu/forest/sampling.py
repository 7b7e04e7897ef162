"""The random draws of a forest's tree."""

from gpuforest.backends.cpu.forest.sparse import SparseState, list_candidates
from gpuforest.backends.cpu.forest.state import ForestInputs
from gpuforest.backends.cpu.jit import Pointer, inline_function, uint64
from gpuforest.backends.cpu.random import draw_uint64, scale_to_range


@inline_function
def draw_feature_order(
    sparse: SparseState | None, inputs: ForestInputs, seed: int, rows: Pointer, n_rows: int
) -> tuple[Pointer, int, int]:
    """Return a list of features, the index from which the node iterates over it cyclically, and its length."""
    start = scale_to_range(seed >> 32, inputs.n_permutations) * inputs.n_features
    first = scale_to_range(seed, inputs.n_features)
    if sparse is not None:
        return list_candidates(sparse, inputs, start, first, rows, n_rows)
    return inputs.feature_permutations + start, first, inputs.n_features


@inline_function
def draw_threshold(seed: int, feature: int, min_bin: int, max_bin: int) -> int:
    return min_bin + scale_to_range(draw_uint64(seed, uint64(3 + feature)) >> 32, max_bin - min_bin)


@inline_function
def is_row_subsampled(seed: int, row: int, probability: float) -> bool:
    return probability >= 1 or (draw_uint64(~seed, uint64(row)) >> 11) * 2.0**-53 < probability

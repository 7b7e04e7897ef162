"""Fitted trees as compiled code reads them."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from gpuforest.backends.cpu.jit import Constant, Pointer, inline_function, int64, kernel, uint16
from gpuforest.data.bin_edges import MISSING_BIN_16
from gpuforest.trees.layout import CHILD_SHIFT, FEATURE_MASK, FEATURE_SHIFT, Trees
from gpuforest.utils.caching import cache_weakly

_NO_INDICES = np.empty(0, np.int32)


class Forest(NamedTuple):
    """The arrays of `Trees`, for compiled code."""

    n_trees: int
    n_outputs: int
    offsets: Pointer
    nodes: Pointer
    values: Pointer
    has_sparse_values: int
    value_starts: Pointer
    value_outputs: Pointer
    left_fractions: Pointer
    n_features: int
    has_levels: int
    level_starts: Pointer
    has_level_sets: int
    set_size: int
    level_bins: Pointer
    """Or `level_sets`, of `set_size` bytes each."""

    @classmethod
    def from_trees(cls, trees: Trees) -> "Forest":
        values, n_outputs = trees.values, trees.n_outputs
        stored, starts, outputs = values, _NO_INDICES, _NO_INDICES
        if not isinstance(values, np.ndarray):
            stored, starts, outputs = values.data, values.indptr, values.indices
        return cls(
            len(trees),
            Constant(1) if n_outputs == 1 else n_outputs,
            trees.offsets,
            trees.nodes,
            stored,
            Constant(stored is not values),
            starts,
            outputs,
            trees.left_fractions,
            len(trees.level_starts) - 1,
            Constant(trees.level_starts[-1] > 0),
            trees.level_starts,
            Constant(trees.level_sets is not None),
            0 if trees.level_sets is None else trees.level_sets.shape[1],
            trees.level_bins if trees.level_sets is None else trees.level_sets,
        )


@cache_weakly
def bind_forest(trees: Trees, function: kernel) -> Callable[..., Any]:
    """Bind the first argument of `function`. For a few rows, inspecting it would take longer than the call."""
    return function.bind(Forest.from_trees(trees))


@inline_function
def get_feature(packed_node: int) -> int:
    return int64(packed_node >> FEATURE_SHIFT) & FEATURE_MASK


@inline_function
def get_left_child(packed_node: int) -> int:
    return int64(packed_node >> CHILD_SHIFT)


@inline_function
def is_leaf(packed_node: int) -> bool:
    return uint16(packed_node) == MISSING_BIN_16


@inline_function
def get_level_bins(forest: Forest, tree: int) -> Pointer:
    if forest.has_level_sets:
        return forest.level_bins + forest.offsets[tree] * forest.set_size
    return forest.level_bins + tree * forest.level_starts[forest.n_features]


@inline_function
def read_leaf_value(forest: Forest, leaf: int, out: Pointer) -> None:
    """Write all outputs of `leaf`, which is indexed among the leaves of all trees."""
    for output in range(forest.n_outputs):
        out[output] = 0.0 if forest.has_sparse_values else forest.values[leaf * forest.n_outputs + output]
    if forest.has_sparse_values:
        for i in range(forest.value_starts[leaf], forest.value_starts[leaf + 1]):
            out[forest.value_outputs[i]] = forest.values[i]


@inline_function
def get_level_set(forest: Forest, level_sets: Pointer, packed_node: int) -> Pointer:
    """`level_sets` is the result of `get_level_bins`."""
    return level_sets + (get_left_child(packed_node) >> 1) * forest.set_size


@inline_function
def get_left_fraction(forest: Forest, tree: int, packed_node: int) -> float:
    return forest.left_fractions[forest.offsets[tree] + (get_left_child(packed_node) >> 1)]


@inline_function
def count_levels(forest: Forest, packed_node: int) -> int:
    """Return 0 unless the split is categorical."""
    feature = get_feature(packed_node)
    return forest.level_starts[feature + 1] - forest.level_starts[feature] if forest.has_levels else 0

"""Clips the leaf values of a finished tree, as `BoostingGrower.clip_leaf_values` describes."""

import numpy as np

from gpuforest.backends.constants import MIN_RANGE
from gpuforest.backends.cpu.boosting.state import TreeSplits
from gpuforest.backends.cpu.jit import Pointer, inline_function, kernel
from gpuforest.backends.cpu.splitting import divide_bounds

# The float64 fields of a subtree, which is stored at its leftmost leaf. `_SEPARATOR` is that of the split before it.
_SUM, _WEIGHT, _LOW, _HIGH, _SEPARATOR = range(5)
SUBTREE_SIZE = 5


@inline_function
def _choose_separator(lower: Pointer, upper: Pointer) -> float:
    lower_mean, upper_mean = lower[_SUM] / lower[_WEIGHT], upper[_SUM] / upper[_WEIGHT]
    pooled_mean = (lower[_SUM] + upper[_SUM]) / (lower[_WEIGHT] + upper[_WEIGHT])
    separator = (lower_mean + upper_mean) / 2 if lower_mean <= upper_mean else pooled_mean
    return min(max(separator, min(lower[_HIGH], upper[_LOW])), max(lower[_HIGH], upper[_LOW]))


@kernel
def clip_leaf_values(
    splits: TreeSplits, max_leaves: int, signs: Pointer, weights: Pointer, values: Pointer, subtrees: Pointer
) -> None:
    n_leaves = 1
    while n_leaves < max_leaves and splits.leaf[n_leaves - 1] >= 0:
        n_leaves += 1
    for leaf in range(n_leaves):
        subtree, weight = subtrees + leaf * SUBTREE_SIZE, max(weights[leaf], MIN_RANGE)
        subtree[_SUM], subtree[_WEIGHT] = values[leaf] * weight, weight
        subtree[_LOW] = subtree[_HIGH] = values[leaf]
    for split in range(n_leaves - 2, -1, -1):
        left, right = subtrees + splits.leaf[split] * SUBTREE_SIZE, subtrees + (split + 1) * SUBTREE_SIZE
        is_increasing = signs[splits.feature[split]] > 0
        right[_SEPARATOR] = _choose_separator(left, right) if is_increasing else _choose_separator(right, left)
        left[_SUM] += right[_SUM]
        left[_WEIGHT] += right[_WEIGHT]
        left[_LOW], left[_HIGH] = min(left[_LOW], right[_LOW]), max(left[_HIGH], right[_HIGH])

    subtrees[_LOW], subtrees[_HIGH] = -np.inf, np.inf  # From here on these fields are bounds.
    for split in range(n_leaves - 1):
        left, right = subtrees + splits.leaf[split] * SUBTREE_SIZE, subtrees + (split + 1) * SUBTREE_SIZE
        separator = min(max(right[_SEPARATOR], left[_LOW]), left[_HIGH])
        bounds = divide_bounds(signs[splits.feature[split]], left[_LOW], left[_HIGH], separator)
        (left[_LOW], left[_HIGH]), (right[_LOW], right[_HIGH]) = bounds
    for leaf in range(n_leaves):
        subtree = subtrees + leaf * SUBTREE_SIZE
        values[leaf] = min(max(values[leaf], subtree[_LOW]), subtree[_HIGH])

"""Computes `SplitPaths` on the host, for either backend."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from gpuforest.backends.cpu.forest_view import get_feature, get_left_child, is_leaf
from gpuforest.backends.cpu.jit import Pointer, kernel
from gpuforest.trees.layout import Trees
from gpuforest.trees.leaf_values import to_dense
from gpuforest.trees.split_paths import SplitPaths


class _Path(NamedTuple):
    """The splits from the root to the current node."""

    node_indices: Pointer
    weights: Pointer
    """By depth: the fraction of the training weight that reaches the node."""
    branch_covers: Pointer
    """By `2 * depth + is_right`: the cover of the next split on the same feature."""
    last_branches: Pointer
    """By feature, as in `SplitPaths.previous_branches`."""


def find_split_paths(trees: Trees) -> SplitPaths:
    n_leaves, max_leaves = trees.n_leaves, np.diff(trees.offsets).max()
    covers, previous_branches, leaf_weights = np.ones(n_leaves), np.full(n_leaves, -1, np.int32), np.empty(n_leaves)
    last_branches = np.full(len(trees.level_starts) - 1, -1, np.int64)
    path = _Path(np.empty(max_leaves, np.int64), np.ones(max_leaves), np.empty(2 * max_leaves), last_branches)
    max_depth, max_features = _trace_paths(
        len(trees), trees.offsets, trees.nodes, trees.left_fractions, path, covers, previous_branches, leaf_weights
    )
    weights_by_tree = sparse.csr_array((leaf_weights, np.arange(n_leaves), trees.offsets), (len(trees), n_leaves))
    # A path on `d` distinct features gives a polynomial of degree `d - 1`.
    n_points = max(1, (max_features + 1) // 2)
    return SplitPaths(covers, previous_branches, max_depth, n_points, to_dense(weights_by_tree @ trees.values))


@kernel
def _trace_paths(
    n_trees: int,
    offsets: Pointer,
    all_nodes: Pointer,
    left_fractions: Pointer,
    path: _Path,
    covers: Pointer,
    previous_branches: Pointer,
    leaf_weights: Pointer,
) -> tuple[int, int]:
    """Return the most splits, and the most distinct features, on any path."""
    max_depth = max_features = 0
    for tree in range(n_trees):
        first_leaf = offsets[tree]
        nodes, node_index, depth, n_features = all_nodes + 2 * first_leaf, 0, 0, 0
        while True:
            while not is_leaf(nodes[node_index]):
                feature, left_child = get_feature(nodes[node_index]), get_left_child(nodes[node_index])
                split, previous = first_leaf + (left_child >> 1), path.last_branches[feature]
                cover, fraction = 1.0 if previous < 0 else path.branch_covers[previous], left_fractions[split]
                covers[split], previous_branches[split] = cover, previous
                path.branch_covers[2 * depth] = cover * fraction
                path.branch_covers[2 * depth + 1] = cover * (1.0 - fraction)
                path.node_indices[depth], path.last_branches[feature] = node_index, 2 * depth
                path.weights[depth + 1] = path.weights[depth] * fraction
                node_index, depth, n_features = left_child, depth + 1, n_features + (previous < 0)
            leaf_weights[first_leaf + (node_index >> 1)] = path.weights[depth]
            max_depth, max_features = max(max_depth, depth), max(max_features, n_features)
            while depth and node_index % 2 == 0:  # A right child completes its parent.
                previous, depth = previous_branches[first_leaf + (node_index >> 1) - 1], depth - 1
                node_index, n_features = path.node_indices[depth], n_features - (previous < 0)
                path.last_branches[get_feature(nodes[node_index])] = previous
            if not depth:
                break
            path.last_branches[get_feature(nodes[path.node_indices[depth - 1]])] += 1
            path.weights[depth] = path.weights[depth - 1] * (1.0 - left_fractions[first_leaf + (node_index >> 1)])
            node_index += 1
    return max_depth, max_features

"""What the exports derive from the shape of one tree."""

import numpy as np

from gpuforest.inspection.tree_view import Tree

_MIN_FRACTION = 1e-9
"""shap rejects a node of weight 0, to which a float32 fraction may round."""


def find_splits_by_depth(tree: Tree) -> list[np.ndarray]:
    levels, nodes = [], np.zeros(1, np.int64)
    while len(nodes := nodes[tree.left[nodes] >= 0]):
        levels.append(nodes)
        nodes = np.concatenate([tree.left[nodes], tree.left[nodes] + 1])
    return levels


def compute_node_weights(tree: Tree, levels: list[np.ndarray]) -> np.ndarray:
    """Return each node's fraction of the training weight. `levels` is from `find_splits_by_depth`."""
    weights = np.ones(len(tree.left))
    for nodes in levels:
        left = tree.left[nodes]
        fraction = tree.left_share[nodes].astype(np.float64).clip(_MIN_FRACTION, 1 - _MIN_FRACTION)
        weights[left], weights[left + 1] = weights[nodes] * fraction, weights[nodes] * (1 - fraction)
    return weights


def find_leaf_ranges(tree: Tree, levels: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Return the first leaf below each node, counting from left to right, and the number of leaves below it."""
    first_leaves, n_leaves = np.zeros(len(tree.left), np.int64), np.ones(len(tree.left), np.int64)
    for nodes in reversed(levels):
        n_leaves[nodes] = n_leaves[tree.left[nodes]] + n_leaves[tree.left[nodes] + 1]
    for nodes in levels:
        left = tree.left[nodes]
        first_leaves[left], first_leaves[left + 1] = first_leaves[nodes], first_leaves[nodes] + n_leaves[left]
    return first_leaves, n_leaves

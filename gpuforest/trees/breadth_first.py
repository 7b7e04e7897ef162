"""Breadth-first iteration over the nodes of all trees."""

from collections.abc import Iterator

import numpy as np

from gpuforest.trees.layout import CHILD_SHIFT, Trees


def iterate_depths(trees: Trees) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]]:
    """Yield, for the nodes at each depth: the node index, the left child, and the first and last leaves below.

    Indices count from the start of the arrays. A leaf is its own child. No child index is dereferenced
    until its depth has been yielded, so the caller can validate it first.
    """
    roots = node_indices = 2 * trees.offsets[:-1]
    first, last = trees.offsets[:-1], trees.offsets[1:] - 1
    while len(node_indices):
        child = roots + (trees.nodes[node_indices] >> CHILD_SHIFT).view(np.int64)
        yield node_indices, child, first, last
        splits = np.flatnonzero(first < last)
        child, roots = child[splits], np.tile(roots[splits], 2)
        node_indices = np.concatenate([child, child + 1])
        first, last = np.concatenate([first[splits], child // 2 + 1]), np.concatenate([child // 2, last[splits]])

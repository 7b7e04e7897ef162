"""From nodes in any order, each with the indices of its children, to the numbering of `Trees`."""

from typing import NamedTuple

import numpy as np

from gpuforest.utils.arrays import compute_offsets


class NodeNumbering(NamedTuple):
    """The last two arrays have one entry for each of the given nodes."""

    offsets: np.ndarray
    """As in `Trees`."""
    splits: np.ndarray
    leaves: np.ndarray
    """These two list the given nodes that a root leads to."""
    tree_offsets: np.ndarray
    """The entry of `offsets` for the node's tree."""
    node_indices: np.ndarray
    """Counted from the start of that tree."""

    @classmethod
    def from_children(cls, roots: np.ndarray, left: np.ndarray, right: np.ndarray) -> "NodeNumbering":
        """`left` is -1 at a leaf. All trees advance together, depth by depth."""
        depths, leaves, nodes = [], [], roots
        while len(nodes):
            is_split = left[nodes] >= 0
            depths.append(nodes[is_split])
            leaves.append(nodes[~is_split])
            nodes = np.concatenate([left[depths[-1]], right[depths[-1]]])
        sizes = np.ones(len(left), np.int64)
        for parents in reversed(depths):
            sizes[parents] = sizes[left[parents]] + sizes[right[parents]]

        offsets = compute_offsets(sizes[roots])
        tree_offsets, first_leaves, node_indices = np.zeros((3, len(left)), np.int64)
        tree_offsets[roots] = offsets[:-1]
        for parents in depths:
            left_children, right_children = left[parents], right[parents]
            boundaries = first_leaves[parents] + sizes[left_children]
            tree_offsets[left_children] = tree_offsets[right_children] = tree_offsets[parents]
            first_leaves[left_children], first_leaves[right_children] = first_leaves[parents], boundaries
            node_indices[left_children], node_indices[right_children] = 2 * boundaries - 1, 2 * boundaries
        return cls(offsets, np.sort(np.concatenate(depths)), np.concatenate(leaves), tree_offsets, node_indices)

    def locate_nodes(self, nodes: np.ndarray) -> np.ndarray:
        """Return the index of each of `nodes` in `Trees.nodes`. Half of that indexes the arrays by leaf."""
        return 2 * self.tree_offsets[nodes] + self.node_indices[nodes]

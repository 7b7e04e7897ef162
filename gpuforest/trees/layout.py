"""The arrays that hold fitted trees.

Leaves and splits are numbered from left to right, so split `k` lies between leaves `k` and `k + 1`. That
numbering follows from a tree's shape alone, whatever order the tree was grown in.

A tree of `L` leaves has `2 * L` nodes. The root is node 0, the children of split `k` are nodes `2k + 1`
and `2k + 2`, and the last node is padding. A leaf at node index `i` is therefore leaf `i // 2`.

Each node is packed into 64 bits:

    bits  0-15  threshold + missing_left
    bit     16  missing_left
    bits 17-35  feature
    bits 36-63  node index of the left child

A row goes right if `uint16(bin + missing_left)` exceeds the low 16 bits: adding 1 wraps the missing bin
to 0. A leaf is its own left child and sends no row right, so a traversal may take extra steps at a leaf.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gpuforest.data.bin_edges import MISSING_BIN_16
from gpuforest.trees.leaf_values import LeafValues, join_values
from gpuforest.utils.arrays import compute_offsets

MISSING_LEFT_SHIFT, FEATURE_SHIFT, CHILD_SHIFT = 16, 17, 36
FEATURE_MASK = (1 << (CHILD_SHIFT - FEATURE_SHIFT)) - 1


class NodeFields(NamedTuple):
    """The unpacked fields of an array of nodes."""

    threshold: np.ndarray
    missing_left: np.ndarray
    feature: np.ndarray
    child: np.ndarray

    @classmethod
    def unpack(cls, packed_nodes: np.ndarray) -> "NodeFields":
        missing_left = (packed_nodes >> MISSING_LEFT_SHIFT & 1).view(np.int64)
        return cls(
            (packed_nodes & MISSING_BIN_16).view(np.int64) - missing_left,
            missing_left,
            (packed_nodes >> FEATURE_SHIFT & FEATURE_MASK).view(np.int64),
            (packed_nodes >> CHILD_SHIFT).view(np.int64),
        )

    def pack(self) -> np.ndarray:
        threshold, missing_left, feature, child = (np.asarray(field, np.uint64) for field in self)
        condition = threshold + missing_left | missing_left << MISSING_LEFT_SHIFT | feature << FEATURE_SHIFT
        return condition | child << CHILD_SHIFT

    @property
    def is_leaf(self) -> np.ndarray:
        return self.threshold == MISSING_BIN_16


@dataclass(frozen=True, eq=False)
class Trees:
    """Tree `t` owns leaves `offsets[t]:offsets[t + 1]`, and the nodes at twice those indices."""

    offsets: np.ndarray
    """int64 (trees + 1,)"""
    nodes: np.ndarray
    """uint64 (2 * leaves,). Child indices count from the start of their own tree."""
    values: LeafValues
    """(leaves, outputs). Only trees of one stage may have sparse values."""
    left_fractions: np.ndarray
    """float32 (leaves,): the fraction of training weight that each split sent left, then 0 to pad each tree."""
    level_starts: np.ndarray
    """int64 (features + 1,): each feature's segment of a row of `level_bins`; empty for a numeric feature."""
    level_bins: np.ndarray
    """uint16 (trees, levels): the bin that a tree assigns to each level. Levels past the end are missing.

    It is (trees, 0) if there are `level_sets`.
    """
    level_sets: np.ndarray | None = None
    """uint8 (leaves, bytes), by split: a bit for each level, least significant first, which is the level's bin.

    A split on such a bin has threshold 0. Boosted trees have these, since they order the levels at each node.
    """

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @property
    def n_leaves(self) -> int:
        return self.values.shape[0]

    @property
    def n_outputs(self) -> int:
        return self.values.shape[1]

    def select(self, start: int, stop: int) -> "Trees":
        """Return trees `start:stop`, as views of the dense arrays."""
        first, last = self.offsets[start], self.offsets[stop]
        return Trees(
            self.offsets[start : stop + 1] - first,
            self.nodes[2 * first : 2 * last],
            self.values[first:last],
            self.left_fractions[first:last],
            self.level_starts,
            self.level_bins[start:stop],
            None if self.level_sets is None else self.level_sets[first:last],
        )

    def take(self, order: np.ndarray) -> "Trees":
        """Return a copy of the trees at the indices `order`."""
        sizes = np.diff(self.offsets)[order]
        offsets = compute_offsets(sizes)
        leaves = np.arange(offsets[-1]) + np.repeat(self.offsets[order] - offsets[:-1], sizes)
        nodes = self.nodes.reshape(-1, 2)[leaves].ravel()
        return Trees(
            offsets,
            nodes,
            self.values[leaves],
            self.left_fractions[leaves],
            self.level_starts,
            self.level_bins[order],
            None if self.level_sets is None else self.level_sets[leaves],
        )

    @classmethod
    def join(cls, parts: Sequence["Trees"]) -> "Trees":
        level_sets = [part.level_sets for part in parts if part.level_sets is not None]
        return cls(
            _join_offsets([part.offsets for part in parts]),
            np.concatenate([part.nodes for part in parts]),
            join_values([part.values for part in parts]),
            np.concatenate([part.left_fractions for part in parts]),
            parts[0].level_starts,
            np.concatenate([part.level_bins for part in parts]),
            np.concatenate(level_sets) if level_sets else None,
        )


@dataclass(frozen=True, eq=False)
class LeafRows:
    """The training rows in each leaf of a `Trees`."""

    offsets: np.ndarray
    """int64 (trees + 1,): each tree's segment of `rows`."""
    rows: np.ndarray
    """int32: each tree's bag, leaf by leaf, ascending within a leaf."""
    stops: np.ndarray
    """int32 (leaves,): where each leaf ends, counted from the start of its tree's segment."""

    def get_tree_rows(self, tree: int, trees: Trees) -> tuple[np.ndarray, np.ndarray]:
        """Return one tree's segments of `rows` and of `stops`."""
        return self.rows[slice(*self.offsets[tree : tree + 2])], self.stops[slice(*trees.offsets[tree : tree + 2])]

    @classmethod
    def join(cls, parts: Sequence["LeafRows"]) -> "LeafRows":
        return cls(
            _join_offsets([part.offsets for part in parts]),
            np.concatenate([part.rows for part in parts]),
            np.concatenate([part.stops for part in parts]),
        )


def _join_offsets(parts: Sequence[np.ndarray]) -> np.ndarray:
    return compute_offsets(np.concatenate([np.diff(part) for part in parts]))

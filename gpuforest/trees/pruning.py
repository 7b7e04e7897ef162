"""Prunes the trees of a forest.

A node's split depends only on its rows and on its path from the root. So a pruned tree is exactly the tree that a
grower which stopped early would give.
"""

import heapq
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple, TypeAlias

import numpy as np
from scipy import sparse

from gpuforest.data.bin_edges import MISSING_BIN_16
from gpuforest.trees.breadth_first import iterate_depths
from gpuforest.trees.layout import CHILD_SHIFT, LeafRows, NodeFields, Trees
from gpuforest.trees.leaf_values import to_dense

_OUTPUTS_PER_PASS = 16

_Depths: TypeAlias = Sequence[tuple[np.ndarray, np.ndarray]]
"""For each depth, the node indices of its splits and of their left children, from the start of the arrays."""


class PruningLimits(NamedTuple):
    """A split's *decrease* is its gain divided by the weight of its tree."""

    max_leaves: int | None = None
    """The splits are chosen best-first."""
    min_decrease: float = 0.0
    leaf_cost: float = 0.0
    """A subtree stays only if its total decrease exceeds this times its number of splits."""


def prune_trees(
    trees: Trees, leaf_rows: LeafRows, leaf_weights: np.ndarray, limits: PruningLimits
) -> tuple[Trees, LeafRows, np.ndarray]:
    """Return the pruned trees, their rows, and the (trees, features) gains of their splits."""
    depths = [(nodes[first < last], child[first < last]) for nodes, child, first, last in iterate_depths(trees)]
    tree_indices = np.repeat(np.arange(len(trees)), 2 * np.diff(trees.offsets))
    node_weights, gains = _compute_gains(trees, leaf_weights, depths)
    decreases = gains / node_weights[2 * trees.offsets[:-1]][tree_indices]
    fields = NodeFields.unpack(trees.nodes)
    is_split = ~fields.is_leaf & (decreases >= limits.min_decrease)
    children = fields.child + 2 * trees.offsets[tree_indices]
    if limits.max_leaves:
        is_split = _select_best_first(2 * trees.offsets[:-1], children, decreases, is_split, limits.max_leaves)
    if limits.leaf_cost:
        is_split = _select_by_cost(depths, decreases - limits.leaf_cost, is_split)
    for nodes, left in depths:
        is_split[left] &= is_split[nodes]
        is_split[left + 1] &= is_split[nodes]

    splits, n_features = np.flatnonzero(is_split), len(trees.level_starts) - 1
    keys = tree_indices[splits] * n_features + fields.feature[splits]
    feature_gains = np.bincount(keys, gains[splits], len(trees) * n_features).reshape(len(trees), n_features)
    last_leaves = np.sort(np.concatenate([children[splits] // 2, trees.offsets[1:] - 1]))
    pruned = _merge_leaves(trees, leaf_weights, last_leaves, np.where(is_split, children, -1))
    return pruned, _merge_leaf_rows(leaf_rows, pruned.offsets, last_leaves), feature_gains


def _compute_gains(trees: Trees, leaf_weights: np.ndarray, depths: _Depths) -> tuple[np.ndarray, np.ndarray]:
    """Return each node's weight, and the decrease in weighted squared error from its split."""
    weights, gains = leaf_weights.repeat(2), np.zeros(len(trees.nodes))
    for nodes, left in reversed(depths):
        weights[nodes] = weights[left] + weights[left + 1]
    for start in range(0, trees.n_outputs, _OUTPUTS_PER_PASS):
        means = to_dense(trees.values[:, start : start + _OUTPUTS_PER_PASS]).repeat(2, axis=0)
        for nodes, left in reversed(depths):
            left_means, right_fractions = means.take(left, axis=0), weights[left + 1] / weights[nodes]
            differences = means.take(left + 1, axis=0) - left_means
            means[nodes] = left_means + differences * right_fractions[:, None]
            gains[nodes] += weights[left] * right_fractions * np.einsum("ij,ij->i", differences, differences)
    return weights, gains


def _select_best_first(
    roots: np.ndarray, children: np.ndarray, decreases: np.ndarray, is_split: np.ndarray, max_leaves: int
) -> np.ndarray:
    is_selected = np.zeros(len(is_split), bool)
    for root in roots[is_split[roots]].tolist():
        heap = [(0.0, root)]
        for _ in range(max_leaves - 1):
            if not heap:
                break
            node = heapq.heappop(heap)[1]
            is_selected[node], left = True, children.item(node)
            for child in (left, left + 1):
                if is_split[child]:
                    heapq.heappush(heap, (-decreases.item(child), child))
    return is_selected


def _select_by_cost(depths: _Depths, net_decreases: np.ndarray, is_split: np.ndarray) -> np.ndarray:
    """Minimal cost-complexity pruning (Breiman and others, 1984)."""
    totals = np.zeros(len(is_split))
    for nodes, left in reversed(depths):
        totals[nodes] = is_split[nodes] * np.maximum(net_decreases[nodes] + totals[left] + totals[left + 1], 0)
    return totals > 0


def _merge_leaves(trees: Trees, leaf_weights: np.ndarray, last_leaves: np.ndarray, children: np.ndarray) -> Trees:
    """New leaf `i` ends with old leaf `last_leaves[i]`. `children` is -1 for an old node that no longer splits."""
    offsets, starts = np.searchsorted(last_leaves, trees.offsets), np.append(0, last_leaves + 1)
    sources = np.append(0, 2 * last_leaves[:, None] + [1, 2])[:-1]
    roots, children = np.repeat(2 * offsets[:-1], 2 * np.diff(offsets)), children[sources]
    new_children = (2 * np.searchsorted(last_leaves, children // 2) + 1 - roots).astype(np.uint64)
    splits = trees.nodes[sources] & np.uint64((1 << CHILD_SHIFT) - 1) | new_children << np.uint64(CHILD_SHIFT)
    leaves = NodeFields(MISSING_BIN_16, 0, 0, np.arange(len(sources)) - roots).pack()  # type: ignore[arg-type]
    fractions = leaf_weights / np.repeat(np.add.reduceat(leaf_weights, starts[:-1]), np.diff(starts))
    averaging = sparse.csr_array((fractions, np.arange(trees.n_leaves, dtype=np.int32), starts.astype(np.int32)))
    values = averaging @ trees.values
    return replace(
        trees,
        offsets=offsets,
        nodes=np.where(children < 0, leaves, splits),
        values=values.sorted_indices() if sparse.issparse(values) else values,
        left_fractions=trees.left_fractions[last_leaves],
    )


def _merge_leaf_rows(leaf_rows: LeafRows, offsets: np.ndarray, last_leaves: np.ndarray) -> LeafRows:
    stops = leaf_rows.stops[last_leaves]
    sizes = np.diff(stops + np.repeat(leaf_rows.offsets[:-1], np.diff(offsets)), prepend=0)
    keys = np.repeat(np.arange(len(stops)) << 32, sizes) | leaf_rows.rows
    return LeafRows(leaf_rows.offsets, np.sort(keys).astype(np.int32), stops)

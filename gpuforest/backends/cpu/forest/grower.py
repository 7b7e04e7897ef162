"""Grows trees depth-first and left child first, so that leaves are produced in their final order."""

import numpy as np

from gpuforest.backends.constants import MAX_EXACT_ROWS
from gpuforest.backends.cpu.forest.large_nodes import split_large_node
from gpuforest.backends.cpu.forest.leaf_values import compute_leaf_values
from gpuforest.backends.cpu.forest.many_outputs import ManyOutputScratch, split_node
from gpuforest.backends.cpu.forest.sampling import is_row_subsampled
from gpuforest.backends.cpu.forest.small_nodes import split_small_node
from gpuforest.backends.cpu.forest.sparse import SparseState, load_subtree
from gpuforest.backends.cpu.forest.splits import make_empty_split
from gpuforest.backends.cpu.forest.state import (
    Bag,
    ForestInputs,
    LargeNodeScratch,
    OutputArrays,
    SmallNodeScratch,
    SplitStack,
)
from gpuforest.backends.cpu.intrinsics import atomic_load
from gpuforest.backends.cpu.jit import Pointer, inline_function, kernel, uint64
from gpuforest.backends.cpu.random import derive_child_seed
from gpuforest.backends.cpu.splitting import divide_bounds
from gpuforest.backends.protocol import ForestJob
from gpuforest.data.bin_edges import MISSING_BIN_16
from gpuforest.trees.layout import CHILD_SHIFT, FEATURE_SHIFT, MISSING_LEFT_SHIFT


def grow_trees(job: ForestJob, cancel_flag: np.ndarray) -> dict[str, np.ndarray]:
    """Return a part for `ForestCollector`, grown on the calling thread. It is invalid if `cancel_flag[0]` gets set."""
    inputs, bags = ForestInputs.from_job(job), job.bags
    n_trees = len(bags)
    max_rows = n_trees * inputs.n_rows + 1
    max_leaves = n_trees * max(1, min(inputs.n_rows // inputs.min_samples_leaf, 2 ** min(inputs.max_depth, 32)))
    out = OutputArrays(
        np.empty(2 * max_leaves, np.uint64),
        np.empty(max_rows if job.has_labels else (max_leaves, job.n_outputs)),
        np.empty(max_leaves * job.has_labels, np.int32),
        np.empty(max_rows * job.has_labels, np.int32),
        np.empty(max_leaves, np.float32),
        np.empty(max_rows, np.int32),
        np.empty(max_leaves, np.int32),
        np.zeros((n_trees, inputs.n_features)),
    )
    leaf_offsets, row_offsets = np.zeros((2, n_trees + 1), np.int64)
    large = LargeNodeScratch.allocate(inputs)
    n_values = _grow_trees(
        SparseState.allocate(job, inputs, large),
        ManyOutputScratch.allocate(job, inputs),
        inputs,
        n_trees,
        bags.counts,
        bags.counts.shape[1],
        bags.blocks,
        bags.weights,
        bags.seeds,
        Bag(
            np.empty(inputs.n_rows, np.float32),
            job.level_bins,
            np.empty(inputs.n_features, np.int32),
            np.empty((inputs.n_rows * inputs.is_monotonic, 2)),
            np.zeros(n_trees) if job.min_leaf_weights is None else job.min_leaf_weights,
        ),
        large,
        SmallNodeScratch.allocate(inputs),
        SplitStack.allocate(inputs),
        out,
        leaf_offsets,
        row_offsets,
        cancel_flag,
    )
    n_leaves = leaf_offsets[-1]
    return {
        "leaf_counts": np.diff(leaf_offsets),
        "bag_sizes": np.diff(row_offsets),
        "nodes": out.nodes[: 2 * n_leaves],
        "values": out.values[:n_values],
        "value_counts": out.value_counts[:n_leaves],
        "value_outputs": out.value_outputs[:n_values],
        "left_fractions": out.left_fractions[:n_leaves],
        "rows": out.rows[: row_offsets[-1]],
        "stops": out.stops[:n_leaves],
        "gains": out.gains,
    }


@inline_function
def _store_node(nodes: Pointer, stack: SplitStack, top: int, node_index: int, packed_node: int) -> None:
    """A left child has no index yet, so it is stored in its parent's stack entry."""
    if node_index < 0:
        stack.packed_left_child[top - 1] = packed_node
    else:
        nodes[node_index] = packed_node


@inline_function
def _store_child_bounds(sign: int, separator: float, left: Pointer, right: Pointer) -> None:
    """`left` holds the parent's bounds."""
    separator = min(max(separator, left[0]), left[1])
    (left[0], left[1]), (right[0], right[1]) = divide_bounds(sign, left[0], left[1], separator)


@inline_function
def _grow_tree(
    sparse: SparseState | None,
    many_outputs: ManyOutputScratch | None,
    inputs: ForestInputs,
    bag: Bag,
    large: LargeNodeScratch,
    small: SmallNodeScratch,
    stack: SplitStack,
    tree: OutputArrays,
    n_rows: int,
    seed: int,
    cancel_flag: Pointer,
) -> int:
    """Return the number of leaves. The rows of the current node are `tree.rows[start:stop]`."""
    start = depth = node_index = top = n_leaves = subtree_stop = 0
    stop = n_rows
    if inputs.is_monotonic:
        bag.bounds[0], bag.bounds[1] = -np.inf, np.inf
    while True:
        rows, size, split, bounds = tree.rows + start, stop - start, make_empty_split(), bag.bounds + 2 * start
        if size >= inputs.min_samples_split and depth < inputs.max_depth:
            if many_outputs is not None:
                if not atomic_load(cancel_flag):
                    split = split_node(inputs, bag, many_outputs, rows, size, stop, seed)
            elif size <= MAX_EXACT_ROWS:
                if sparse is not None and stop > subtree_stop:
                    load_subtree(sparse, rows, size)
                    subtree_stop = stop
                split = split_small_node(sparse, inputs, bag, small, rows, size, stop, seed, bounds)
            elif not atomic_load(cancel_flag):
                split = split_large_node(sparse, inputs, bag, large, rows, size, stop, seed, bounds)

        if split.feature >= 0:  # Push the right child, and descend into the left.
            tree.gains[split.feature] += split.gain
            depth += 1
            stack.stop[top], stack.depth[top] = stop, depth
            stack.seed[top], stack.node_index[top] = derive_child_seed(seed, 1), node_index
            stack.left_fraction[top] = split.left_fraction
            stack.condition[top] = (
                split.threshold + split.missing_left
                | split.missing_left << MISSING_LEFT_SHIFT
                | split.feature << FEATURE_SHIFT
            )
            top += 1
            stop = start + split.n_left_rows
            if inputs.is_monotonic:
                _store_child_bounds(
                    inputs.monotonic_signs[split.feature], split.separator, bounds, bag.bounds + 2 * stop
                )
            seed, node_index = derive_child_seed(seed, 0), -1
            continue

        tree.stops[n_leaves] = stop
        _store_node(
            tree.nodes,
            stack,
            top,
            node_index,
            uint64(MISSING_BIN_16 | (2 * n_leaves + (node_index < 0)) << CHILD_SHIFT),
        )
        child = 2 * n_leaves + 1
        if top == 0:
            tree.nodes[child], tree.left_fractions[n_leaves] = MISSING_BIN_16 | child << CHILD_SHIFT, 0
            return n_leaves + 1

        top -= 1  # This leaf completes the left subtree of the top split, which determines its children's indices.
        tree.nodes[child], tree.left_fractions[n_leaves] = stack.packed_left_child[top], stack.left_fraction[top]
        _store_node(tree.nodes, stack, top, stack.node_index[top], stack.condition[top] | uint64(child << CHILD_SHIFT))
        start, stop, depth = stop, stack.stop[top], stack.depth[top]
        seed, node_index, n_leaves = stack.seed[top], child + 1, n_leaves + 1


@kernel
def _grow_trees(
    sparse: SparseState | None,
    many_outputs: ManyOutputScratch | None,
    inputs: ForestInputs,
    n_trees: int,
    counts: Pointer,
    n_blocks: int,
    blocks: Pointer,
    weights: Pointer,
    seeds: Pointer,
    bag_buffers: Bag,
    large: LargeNodeScratch,
    small: SmallNodeScratch,
    stack: SplitStack,
    out: OutputArrays,
    leaf_offsets: Pointer,
    row_offsets: Pointer,
    cancel_flag: Pointer,
) -> int:
    """Return the length of `out.values` that is used."""
    n_values = 0
    for index in range(n_trees):
        first_leaf = leaf_offsets[index]
        tree = OutputArrays(
            out.nodes + 2 * first_leaf,
            out.values + n_values * (1 if inputs.has_labels else inputs.n_outputs),
            out.value_counts + first_leaf,
            out.value_outputs + n_values,
            out.left_fractions + first_leaf,
            out.rows + row_offsets[index],
            out.stops + first_leaf,
            out.gains + index * inputs.n_features,
        )
        bag = Bag(
            bag_buffers.weights,
            bag_buffers.level_bins + index * inputs.level_starts[inputs.n_features],
            bag_buffers.constant_until,
            bag_buffers.bounds,
            bag_buffers.min_leaf_weights + index,
        )
        seed, n_rows = seeds[index], 0
        for row in range(inputs.n_rows):
            count = counts[index * n_blocks + blocks[row]]
            bag.weights[row], tree.rows[n_rows] = count * max(1.0, weights[row]), row
            n_rows += (count > 0) & is_row_subsampled(seed, row, min(1.0, weights[row]) * inputs.sample_fraction)
        for feature in range(inputs.n_features):
            bag.constant_until[feature] = 0
        n_leaves = _grow_tree(sparse, many_outputs, inputs, bag, large, small, stack, tree, n_rows, seed, cancel_flag)
        n_values += compute_leaf_values(inputs, bag, tree, n_leaves, large.target_centers)
        leaf_offsets[index + 1], row_offsets[index + 1] = first_leaf + n_leaves, row_offsets[index] + n_rows
    return n_values

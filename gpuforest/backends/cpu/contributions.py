"""SHAP values, with one row in each vector lane. `gpuforest.trees.split_paths` has the formula."""

from typing import NamedTuple

import numpy as np
from scipy import special

from gpuforest.backends.cpu import simd
from gpuforest.backends.cpu.forest_view import (
    Forest,
    count_levels,
    get_feature,
    get_left_child,
    get_level_bins,
    is_leaf,
)
from gpuforest.backends.cpu.jit import Pointer, inline_function, int64, kernel, uint16
from gpuforest.backends.cpu.threads import raise_if_cancelled, split_evenly
from gpuforest.backends.cpu.traversal import Tile, select_child
from gpuforest.data.bin_edges import MISSING_BIN_16
from gpuforest.trees.layout import MISSING_LEFT_SHIFT, Trees
from gpuforest.trees.split_paths import SplitPaths
from gpuforest.utils.arrays import allocate_aligned

_N_LANES = 32
"""The rows of a block. Every row visits every node, so they share all scalar work and branches."""
_MAX_POINTS = 16
"""In one pass over a tree, which bounds the size of the stack."""
_MAX_VISITS_PER_CALL = 1 << 22
"""Of a block to a leaf. The thread responds to Ctrl-C between calls."""


class _Inputs(NamedTuple):
    forest: Forest
    covers: Pointer
    previous_branches: Pointer
    tile: Tile
    block_bins: Pointer
    """uint16 (blocks, features, lanes)"""
    marginalized: Pointer


class _Quadrature(NamedTuple):
    n_points: int
    """For each lane."""
    points: Pointer
    weights: Pointer
    varies_by_lane: int
    """If so, `n_points` is 1, and the arrays have an entry for each lane."""


class _Stack(NamedTuple):
    """The path to the current node. A branch has the index `2 * depth + is_right`."""

    node_indices: Pointer
    active_rows: Pointer
    """By branch: a bit for each lane whose row is active at the split, and takes the branch."""
    frame_size: int
    probabilities: Pointer
    """(depths, points, lanes)"""
    means: Pointer
    """(branches, points, lanes)"""

    @classmethod
    def allocate(cls, n_depths: int, n_points: int) -> "_Stack":
        frame_size = n_points * _N_LANES
        probabilities, means = (allocate_aligned((count * frame_size,), float) for count in (n_depths, 2 * n_depths))
        probabilities[:frame_size] = 1
        return cls(np.empty(n_depths, np.int64), np.empty(2 * n_depths, np.int64), frame_size, probabilities, means)


def predict_contributions(
    trees: Trees, paths: SplitPaths, X_binned: np.ndarray, marginalized: np.ndarray, n_scores: int
) -> np.ndarray:
    (points, weights), n_rows = special.roots_sh_legendre(paths.n_points), X_binned.shape[1]
    if 0 < n_rows * len(points) <= _N_LANES:  # Few rows would leave most lanes idle, so each point gets its own lane.
        quadrature = _Quadrature(1, np.resize(points, _N_LANES), np.resize(weights, _N_LANES), True)
        terms = _integrate_trees(trees, paths, X_binned.repeat(len(points), 1), marginalized, n_scores, [quadrature])
        return terms.reshape(n_rows, len(points), *terms.shape[1:]).sum(axis=1)
    parts = split_evenly(len(points), _MAX_POINTS, 1)
    passes = [_Quadrature(part.stop - part.start, points[part], weights[part], False) for part in parts]
    return _integrate_trees(trees, paths, X_binned, marginalized, n_scores, passes)


def _integrate_trees(
    trees: Trees,
    paths: SplitPaths,
    X_binned: np.ndarray,
    marginalized: np.ndarray,
    n_scores: int,
    passes: list[_Quadrature],
) -> np.ndarray:
    (n_features, n_rows), n_columns = X_binned.shape, n_scores * trees.n_outputs
    n_blocks = -(-n_rows // _N_LANES)
    padded = np.pad(X_binned, [(0, 0), (0, -n_rows % _N_LANES)])
    block_bins = np.ascontiguousarray(padded.reshape(n_features, n_blocks, _N_LANES).transpose(1, 0, 2))
    # The replaced fields would each compile another specialization, and gain nothing here.
    forest = Forest.from_trees(trees)._replace(n_outputs=trees.n_outputs)
    tile = Tile.from_bins(trees, padded)._replace(scan=None)
    inputs = _Inputs(forest, paths.covers, paths.previous_branches, tile, block_bins, marginalized.view(np.uint8))
    sums = np.zeros((n_blocks, n_columns, n_features, _N_LANES))
    max_trees = _MAX_VISITS_PER_CALL * len(trees) // max(1, n_blocks * trees.n_leaves * trees.n_outputs)
    for quadrature in passes:
        stack = _Stack.allocate(paths.max_depth + 1, quadrature.n_points)
        for chunk in split_evenly(len(trees), max_trees, 1):
            raise_if_cancelled()
            _accumulate_contributions(inputs, quadrature, stack, chunk.start, chunk.stop, n_scores, sums)
    return sums.transpose(0, 3, 2, 1).reshape(n_blocks * _N_LANES, n_features, n_columns)[:n_rows]


@inline_function
def _route_rows(inputs: _Inputs, tree: int, packed_node: int, block: int) -> tuple[int, int]:
    """Return a bit for each lane: whether its value is marginalized, and whether it goes right."""
    forest, feature = inputs.forest, get_feature(packed_node)
    bins = simd.load(inputs.block_bins + (block * forest.n_features + feature) * _N_LANES, _N_LANES)
    is_marginalized = simd.pack_mask(bins == MISSING_BIN_16) if inputs.marginalized[feature] else 0
    if not count_levels(forest, packed_node):
        return is_marginalized, simd.pack_mask(bins + (packed_node >> MISSING_LEFT_SHIFT & 1) > uint16(packed_node))
    goes_right, level_bins = 0, get_level_bins(forest, tree)
    for lane in range(_N_LANES):
        child = select_child(forest, level_bins, packed_node, inputs.tile, block * _N_LANES + lane)
        goes_right |= int64(child - get_left_child(packed_node)) << lane
    return is_marginalized, goes_right


@inline_function
def _find_leaf_value(forest: Forest, leaf: int, output: int) -> float:
    if not forest.has_sparse_values:
        return forest.values[leaf * forest.n_outputs + output]
    for i in range(forest.value_starts[leaf], forest.value_starts[leaf + 1]):
        if forest.value_outputs[i] == output:
            return forest.values[i]
    return 0.0


@inline_function
def _compute_shifts(stack: _Stack, depth: int, fraction: float) -> simd.Vector:
    goes_left = simd.unpack_mask(stack.active_rows[2 * depth], _N_LANES)
    goes_right = simd.unpack_mask(stack.active_rows[2 * depth + 1], _N_LANES)
    zeros = simd.full(0.0, np.float64, _N_LANES)
    return simd.where(goes_left, 1.0 - fraction, simd.where(goes_right, -fraction, zeros))


@inline_function
def _compute_coefficients(quadrature: _Quadrature, point: int, cover: float) -> tuple[simd.Vector, simd.Vector]:
    """Return `t / g`, and the quadrature weight times `c / g**2`."""
    if quadrature.varies_by_lane:
        points = simd.load(quadrature.points, _N_LANES)
        reciprocals = 1.0 / (points + (1.0 - points) * cover)
        return points * reciprocals, simd.load(quadrature.weights, _N_LANES) * cover * reciprocals * reciprocals
    t = quadrature.points[point]
    reciprocal = 1.0 / (t + (1.0 - t) * cover)
    factor = quadrature.weights[point] * cover * reciprocal * reciprocal
    return simd.full(t * reciprocal, np.float64, _N_LANES), simd.full(factor, np.float64, _N_LANES)


@inline_function
def _enter_split(inputs: _Inputs, quadrature: _Quadrature, stack: _Stack, depth: int, split: int) -> None:
    """Compute the probabilities of the left child."""
    cover, fraction = inputs.covers[split], inputs.forest.left_fractions[split]
    shifts = _compute_shifts(stack, depth, fraction)
    for point in range(quadrature.n_points):
        slopes, _ = _compute_coefficients(quadrature, point, cover)
        parent = stack.probabilities + (depth * stack.frame_size + point * _N_LANES)
        simd.store(parent + stack.frame_size, simd.load(parent, _N_LANES) * (shifts * slopes + fraction))


@inline_function
def _leave_split(inputs: _Inputs, quadrature: _Quadrature, stack: _Stack, depth: int, split: int) -> simd.Vector:
    """Compute the split's mean from those of its children. Return what the split adds to its feature."""
    cover, fraction = inputs.covers[split], inputs.forest.left_fractions[split]
    shifts, total = _compute_shifts(stack, depth, fraction), simd.full(0.0, np.float64, _N_LANES)
    probabilities, children = stack.probabilities + depth * stack.frame_size, stack.means + 2 * depth * stack.frame_size
    mean = _locate_mean(stack, depth, stack.node_indices[depth])
    for point in range(quadrature.n_points):
        (slopes, factors), offset = _compute_coefficients(quadrature, point, cover), point * _N_LANES
        right_mean = simd.load(children + stack.frame_size + offset, _N_LANES)
        difference = simd.load(children + offset, _N_LANES) - right_mean
        total += simd.load(probabilities + offset, _N_LANES) * factors * difference
        simd.store(mean + offset, right_mean + (shifts * slopes + fraction) * difference)
    return total * shifts


@inline_function
def _locate_mean(stack: _Stack, depth: int, node_index: int) -> Pointer:
    """A left child has an odd index. No split reads the mean of the root, which overwrites that of its left child."""
    return stack.means + max(2 * depth - 1 - (node_index & 1), 0) * stack.frame_size


@inline_function
def _accumulate_tree(
    inputs: _Inputs, quadrature: _Quadrature, stack: _Stack, tree: int, output: int, block: int, sums: Pointer
) -> None:
    """Visit every node, depth first. `sums` is (features, lanes)."""
    forest, n_points, first_leaf = inputs.forest, quadrature.n_points, inputs.forest.offsets[tree]
    nodes, node_index, depth = forest.nodes + 2 * first_leaf, 0, 0
    while True:
        while not is_leaf(nodes[node_index]):
            left_child = get_left_child(nodes[node_index])
            split = first_leaf + (left_child >> 1)
            is_marginalized, goes_right = _route_rows(inputs, tree, nodes[node_index], block)
            previous = inputs.previous_branches[split]
            is_active = ~is_marginalized if previous < 0 else stack.active_rows[previous]
            stack.active_rows[2 * depth] = is_active & ~goes_right
            stack.active_rows[2 * depth + 1] = is_active & goes_right
            _enter_split(inputs, quadrature, stack, depth, split)
            stack.node_indices[depth], node_index, depth = node_index, left_child, depth + 1

        value = simd.full(_find_leaf_value(forest, first_leaf + (node_index >> 1), output), np.float64, _N_LANES)
        mean = _locate_mean(stack, depth, node_index)
        for point in range(n_points):
            simd.store(mean + point * _N_LANES, value)

        while depth and node_index % 2 == 0:  # A right child completes its parent.
            split, depth = first_leaf + (node_index >> 1) - 1, depth - 1
            node_index, contributions = stack.node_indices[depth], _leave_split(inputs, quadrature, stack, depth, split)
            feature_sums = sums + get_feature(nodes[node_index]) * _N_LANES
            simd.store(feature_sums, simd.load(feature_sums, _N_LANES) + contributions)
        if not depth:
            return

        node_index += 1
        for point in range(0 if is_leaf(nodes[node_index]) else n_points):
            parent = stack.probabilities + ((depth - 1) * stack.frame_size + point * _N_LANES)
            child = parent + stack.frame_size
            simd.store(child, simd.load(parent, _N_LANES) - simd.load(child, _N_LANES))


@kernel
def _accumulate_contributions(
    inputs: _Inputs, quadrature: _Quadrature, stack: _Stack, start: int, stop: int, n_scores: int, sums: Pointer
) -> None:
    """Add trees `start:stop` to `sums`, which is (blocks, scores, outputs, features, lanes)."""
    forest = inputs.forest
    for tree in range(start, stop):
        for block in range(inputs.tile.n_rows // _N_LANES):
            for output in range(forest.n_outputs):
                offset = ((block * n_scores + tree % n_scores) * forest.n_outputs + output) * forest.n_features
                _accumulate_tree(inputs, quadrature, stack, tree, output, block, sums + offset * _N_LANES)

"""Launches the SHAP kernel."""

import cupy
import numpy as np
from scipy import special

from gpuforest.backends.cuda.device_trees import get_device_trees
from gpuforest.backends.cuda.launch import Program, Struct, get_device_limits
from gpuforest.backends.cuda.launch_config import CONTRIBUTION_POINTS, THREADS, count_blocks
from gpuforest.backends.cuda.memory import DeviceCache, get_free_bytes, to_device, wait_for_device
from gpuforest.trees.layout import Trees
from gpuforest.trees.split_paths import SplitPaths
from gpuforest.utils.arrays import Array

MAX_VISITS_PER_LAUNCH = 1 << 32
"""Of a thread to a leaf. The host waits between launches, so that it can respond to Ctrl-C."""
_BLOCKS_PER_MULTIPROCESSOR = 3
"""As in the kernel's launch bounds, so that every block is resident."""
_FRAME_BYTES = 4 + 2 * 8 * CONTRIBUTION_POINTS

_program = Program("contributions")


def _upload_paths(paths: SplitPaths) -> Struct:
    n_passes = count_blocks(paths.n_points, CONTRIBUTION_POINTS)
    points, weights = special.roots_sh_legendre(n_passes * CONTRIBUTION_POINTS)
    return _program.make_struct(
        "SplitPaths",
        covers=to_device(paths.covers),
        previous_branches=to_device(paths.previous_branches),
        points=to_device(points),
        weights=to_device(weights),
        n_passes=n_passes,
    )


_get_device_paths = DeviceCache[SplitPaths, Struct](_upload_paths)


def predict_contributions(
    trees: Trees, paths: SplitPaths, X_binned: Array, marginalized: Array, n_scores: int
) -> Array:
    (n_features, n_rows), n_depths = X_binned.shape, max(1, paths.max_depth)
    device_trees, device_paths = get_device_trees(trees).struct, _get_device_paths(paths)
    sums = cupy.zeros((n_scores * trees.n_outputs, n_features, n_rows))
    n_items = len(trees) * trees.n_outputs * device_paths.members["n_passes"] * n_rows
    max_blocks = min(
        _BLOCKS_PER_MULTIPROCESSOR * get_device_limits().n_multiprocessors,
        get_free_bytes() // 4 // (THREADS * n_depths * _FRAME_BYTES),
    )
    n_blocks = max(1, min(count_blocks(n_items), max_blocks))
    n_threads = n_blocks * THREADS
    stacks = _program.make_struct(
        "PathStacks",
        states=cupy.empty((n_depths, n_threads), np.int32),
        values=cupy.empty((n_depths, 2, CONTRIBUTION_POINTS, n_threads)),
        n_threads=n_threads,
    )
    rows = _program.make_struct("BinnedRows", bins=X_binned, n_features=n_features, n_rows=n_rows)
    launch_size = n_threads * max(1, MAX_VISITS_PER_LAUNCH * len(trees) // (trees.n_leaves * n_threads))
    for first_item in range(0, n_items, launch_size):
        if first_item:
            wait_for_device()
        task = _program.make_struct(
            "ContributionTask",
            marginalized=to_device(marginalized),
            sums=sums,
            first_item=first_item,
            stop_item=min(first_item + launch_size, n_items),
            n_scores=n_scores,
        )
        _program.launch("accumulate_contributions", n_blocks, device_trees, device_paths, rows, stacks, task)
    return sums.transpose(2, 1, 0)

"""The leaf that a row reaches in each tree of a forest."""

from typing import Any

import numpy as np

from gpuforest.data.bin_edges import MISSING_BIN_16
from gpuforest.inference.batch import Batch, RowCost
from gpuforest.inference.context import InferenceContext
from gpuforest.models.bagged import BaggedModel
from gpuforest.trees.layout import MISSING_LEFT_SHIFT
from gpuforest.utils.arrays import Array
from gpuforest.utils.caching import cache_weakly


@cache_weakly
def _find_left_leaves(model: BaggedModel) -> np.ndarray:
    """Return a mask of the leaves that are left children. Leaf `i` is then node `2 * i + 1`, and otherwise `2 * i`."""
    conditions = model.get_forest_trees().nodes[::2] & np.uint64((2 << MISSING_LEFT_SHIFT) - 1)
    return conditions != MISSING_BIN_16


def predict_leaf_nodes(model: BaggedModel, context: InferenceContext, X: Any) -> Array:
    """Return int32 (rows, trees): node indices. A missing value follows each split's default direction."""
    trees, is_left = model.get_forest_trees(), _find_left_leaves(model)

    def compute(batch: Batch) -> Array:
        backend = batch.backend
        leaves = backend.predict_leaf_indices(trees, model.ensemble.extend_batch(batch).X_binned).T
        nodes = 2 * leaves + backend.asarray(is_left)[leaves + backend.asarray(trees.offsets[:-1])]
        return backend.xp.ascontiguousarray(nodes)

    return context.predict_array(model.encoder, X, compute, RowCost(24 * len(trees), len(trees)))

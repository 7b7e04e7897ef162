"""Adds trees to a fitted forest. Its out-of-bag errors, and so its error bars, need the same training data."""

from dataclasses import replace

import numpy as np
from scipy import sparse

from gpuforest.backends.protocol import GrownForest
from gpuforest.data.bootstrap import Bags
from gpuforest.inference.training_data import BinnedDataset
from gpuforest.models.bagged import BaggedModel
from gpuforest.models.classification import ClassificationModel
from gpuforest.models.regression import RegressionModel
from gpuforest.utils.arrays import Array, to_host

_N_CHECKED_TREES = 8
"""Nearly every row is in the bag of one of this many trees."""


def continue_bags(
    previous: RegressionModel | ClassificationModel,
    dataset: BinnedDataset,
    targets: Array,
    group_ids: Array | None,
    bags: Bags,
    rng: np.random.Generator,
) -> Bags:
    """Return as many bags as `bags`, of which the first are those of `previous`, and all have its blocks."""
    previous_targets = previous.targets if isinstance(previous, RegressionModel) else previous.class_indices
    checks = {
        "y": lambda: np.array_equal(to_host(targets).ravel(), previous_targets.ravel()),
        "sample_weight": lambda: np.array_equal(to_host(bags.weights), previous.bags.weights),
        "X": lambda: _has_same_features(previous, dataset),
        "groups": lambda: group_ids is None or _keeps_groups_together(previous.bags.blocks, to_host(group_ids)),
    }
    if name := next((name for name, is_unchanged in checks.items() if not is_unchanged()), None):
        raise ValueError(
            f"With warm_start=True, {name} must be the same as in the first fit, since the error bars need the "
            "out-of-bag samples of every tree. For new data, set warm_start=False."
        )
    kept = replace(previous.bags, blocks=dataset.backend.asarray(previous.bags.blocks), weights=bags.weights)
    added = kept.redraw_counts(rng, len(bags) - len(kept), previous.bootstrap)
    return replace(kept, counts=np.vstack([kept.counts, added.counts]), seeds=np.append(kept.seeds, added.seeds))


def _keeps_groups_together(blocks: np.ndarray, group_ids: np.ndarray) -> bool:
    group_blocks = np.zeros(group_ids.max() + 1, blocks.dtype)
    group_blocks[group_ids] = blocks
    return np.array_equal(group_blocks[group_ids], blocks)


def _has_same_features(previous: BaggedModel, dataset: BinnedDataset) -> bool:
    """The model does not hold `X`, but it holds the bin edges, and the leaf that each training row reached."""
    old, new = previous.encoder, dataset.encoder
    has_same_edges = np.array_equal(old.edges.starts, new.edges.starts) and np.array_equal(
        old.edges.values, new.edges.values
    )
    if not has_same_edges or (old.schema.names, old.schema.levels) != (new.schema.names, new.schema.levels):
        return False
    trees, leaf_rows = previous.get_forest_trees(), previous.leaf_rows
    assert leaf_rows is not None
    trees, batch = trees.select(0, min(len(trees), _N_CHECKED_TREES)), previous.ensemble.extend_batch(dataset.batch)
    for tree, leaves in enumerate(to_host(dataset.backend.predict_leaf_indices(trees, batch.X_binned))):
        rows, stops = leaf_rows.get_tree_rows(tree, trees)
        if not np.array_equal(leaves[rows], np.repeat(np.arange(len(stops)), np.diff(stops, prepend=0))):
            return False
    return True


def prepend_trees(previous: BaggedModel, added: GrownForest) -> GrownForest:
    """The trees of `previous` come without their bias correction and linear leaves, which are fitted again."""
    trees = previous.get_forest_trees()
    assert previous.leaf_rows is not None
    assert previous.gains is not None
    if sparse.issparse(added.trees.values):
        trees = replace(trees, values=sparse.csr_array(trees.values)[:, : added.trees.n_outputs])
    gains = np.zeros((len(trees), added.gains.shape[1]))
    gains[:, : len(previous.gains)] = previous.gains
    return GrownForest.join([GrownForest(trees, previous.leaf_rows, gains), added])

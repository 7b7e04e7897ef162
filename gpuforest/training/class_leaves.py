"""The targets and the leaves of classification trees."""

from dataclasses import replace

import numpy as np
from scipy import sparse

from gpuforest.trees.layout import Trees
from gpuforest.trees.leaf_values import build_sparse_values, choose_storage
from gpuforest.utils.arrays import Array


def encode_classes(class_indices: Array, n_classes: int) -> Array:
    """Return the `targets` of a `ForestJob`."""
    return class_indices[:, None].astype(np.float64) if n_classes == 2 else class_indices


def finish_leaves(trees: Trees, n_classes: int, voting: str) -> Trees:
    values = trees.values
    if n_classes == 2:
        return trees if voting == "soft" else replace(trees, values=np.sign(values - 0.5) / 2 + 0.5)
    values.resize(trees.n_leaves, n_classes)  # The last classes are absent if their `class_weight` is 0.
    values = choose_storage(values if voting == "soft" else _convert_to_votes(values))
    return trees if values is trees.values else replace(trees, values=values)


def _convert_to_votes(probabilities: sparse.csr_array) -> sparse.csr_array:
    """Give each leaf's vote to its most probable class. Tied classes share it equally."""
    values, starts, sizes = probabilities.data, probabilities.indptr[:-1], np.diff(probabilities.indptr)
    is_most_probable = values == np.repeat(np.maximum.reduceat(values, starts), sizes)
    n_tied = np.add.reduceat(is_most_probable, starts)
    shares = np.repeat(1 / n_tied, n_tied)
    return build_sparse_values(n_tied, probabilities.indices[is_most_probable], shares, probabilities.shape[1])

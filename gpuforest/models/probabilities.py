"""Converts the outputs of classification trees to probabilities."""

from gpuforest.uncertainty.shrinkage import Shrinkage
from gpuforest.utils.arrays import Array, get_namespace


def expand_probabilities(outputs: Array, n_classes: int) -> Array:
    """Convert the last axis from the outputs of the trees to probabilities by class index."""
    xp = get_namespace(outputs)
    return xp.clip(xp.concatenate([1 - outputs, outputs], axis=-1) if n_classes == 2 else outputs, 0, 1)


def select_probabilities(outputs: Array, class_indices: Array, n_classes: int) -> Array:
    """Return the probability of each row's class, from the outputs of the trees, (..., rows, outputs)."""
    xp = get_namespace(outputs)
    if n_classes == 2:
        return xp.where(class_indices == 1, outputs[..., 0], 1 - outputs[..., 0]).clip(0, 1)
    return outputs[..., xp.arange(len(class_indices)), class_indices].clip(0, 1)


def compute_probabilities(outputs: Array, n_classes: int, shrinkage: Shrinkage | None) -> Array:
    """As `expand_probabilities`, followed by any shrinkage."""
    votes = expand_probabilities(outputs, n_classes)
    return shrinkage.shrink_probabilities(votes) if shrinkage else votes

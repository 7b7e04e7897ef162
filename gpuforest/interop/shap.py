"""Exports fitted trees as the dictionary that `shap.TreeExplainer` takes."""

import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np

from gpuforest.inference.encoder import Encoder
from gpuforest.inspection.additive_trees import describe_additive_trees
from gpuforest.inspection.contributions import PERMUTATION_ADVICE
from gpuforest.inspection.tree_view import Tree
from gpuforest.interop.exported_input import check_missing_value
from gpuforest.interop.node_arrays import compute_node_weights, find_leaf_ranges, find_splits_by_depth
from gpuforest.models import FittedModel
from gpuforest.utils.text import format_list

_MAX_NODES = 2**15 - 1
"""With background data, shap stores node indices in 16 bits."""
_MAX_ROUNDED_FRACTION = 0.1


def export_to_shap(model: FittedModel) -> dict[str, Any]:
    """SHAP values then sum to a forest's `predict` or `predict_proba`, and to boosting's score before its link."""
    additive = describe_additive_trees(model, "to_shap", PERMUTATION_ADVICE)
    schema = additive.encoder.schema
    for feature, kind in enumerate(schema.kinds):
        if kind != "number":
            raise ValueError(
                f"shap.TreeExplainer cannot express the {kind} column {schema.get_label(feature)!r}. "
                "Use predict_contributions."
            )
    check_missing_value(additive.encoder)
    _warn_of_float32_thresholds(additive.encoder)
    trees: list[dict[str, np.ndarray]] = []
    for index, (tree, outputs) in enumerate(additive.iterate_trees()):
        values = np.zeros((len(tree.left), additive.n_outputs))
        values[:, outputs] = tree.value
        trees += _export_tree(tree, values if index else values + additive.intercept)
    if additive.link == "logistic":
        return {"trees": trees, "tree_output": "log_odds", "objective": "binary_crossentropy"}
    is_probability = additive.classes is not None and additive.link == "identity"
    return {"trees": trees, "tree_output": "probability" if is_probability else "raw_value"}


def _warn_of_float32_thresholds(encoder: Encoder) -> None:
    labels = []
    for feature in np.flatnonzero(np.diff(encoder.edges.starts)[: len(encoder.schema)]).tolist():
        edges = encoder.edges.get_feature_edges(feature)
        gaps = np.diff(edges, prepend=encoder.edges.low[feature])
        with np.errstate(over="ignore"):
            if np.mean(4 * np.abs(edges.astype(np.float32) - edges) > gaps) > _MAX_ROUNDED_FRACTION:
                labels.append(encoder.schema.get_label(feature))
    if labels:
        warnings.warn(
            "With background data, shap rounds thresholds to float32, which cannot separate the values of columns "
            f"{format_list(labels)}. Pass no background data, or center those columns before fitting.",
            stacklevel=4,
        )


def _export_tree(tree: Tree, values: np.ndarray) -> Iterator[dict[str, np.ndarray]]:
    """Yield trees of at most `_MAX_NODES` nodes, whose sum is `tree`. SHAP values are linear, so theirs sum too.

    Each has a run of consecutive leaves and the paths to them. Every other branch ends in a leaf of value 0.
    """
    levels = find_splits_by_depth(tree)
    weights, (first_leaves, n_leaves) = compute_node_weights(tree, levels), find_leaf_ranges(tree, levels)
    max_leaves = _MAX_NODES // 2 - 2 * len(levels)  # The paths on both sides of a run add splits.
    for start in range(0, n_leaves[0], max_leaves):
        is_on_path = (first_leaves < start + max_leaves) & (first_leaves + n_leaves > start)
        is_split = is_on_path & (tree.left >= 0)
        nodes = np.sort(np.concatenate([[0], tree.left[is_split], tree.left[is_split] + 1]))
        is_leaf = ~is_split[nodes]
        left = np.where(is_leaf, -1, np.searchsorted(nodes, tree.left[nodes]))
        right = np.where(is_leaf, -1, left + 1)
        yield {
            "children_left": left,
            "children_right": right,
            "children_default": np.where(tree.missing_left[nodes], left, right),
            "features": np.where(is_leaf, -1, tree.feature[nodes]),
            "thresholds": np.where(is_leaf, 0, tree.threshold[nodes]),
            # shap computes the values of the internal nodes.
            "values": np.where((is_leaf & is_on_path[nodes])[:, None], values[nodes], 0),
            "node_sample_weight": weights[nodes],
        }

"""Exports fitted trees as a `treelite.Model`."""

import numpy as np
import treelite
from treelite import model_builder

from gpuforest.inspection.additive_trees import AdditiveTrees, describe_additive_trees
from gpuforest.inspection.tree_view import Tree
from gpuforest.interop import node_arrays
from gpuforest.interop.exported_input import ExportedInput
from gpuforest.models import FittedModel
from gpuforest.utils.arrays import compute_offsets

_POSTPROCESSORS = {"identity": "identity", "exp": "exponential", "logistic": "sigmoid", "softmax": "softmax"}
_MULTICLASS_POSTPROCESSORS = {"identity": "identity_multiclass", "logistic": "multiclass_ova", "softmax": "softmax"}
# The values of Treelite's enumerations `TreeNodeType` and `Operator`.
_LEAF, _NUMERICAL_TEST, _CATEGORICAL_TEST = 0, 1, 2
_NO_OPERATOR, _LESS_OR_EQUAL = 0, 3


def export_to_treelite(model: FittedModel) -> treelite.Model:
    additive = describe_additive_trees(model, "to_treelite")
    inputs = ExportedInput.from_encoder(additive.encoder)
    exported = _build_placeholder_model(additive, inputs)
    # The builder takes several calls for each node, whereas an accessor takes whole arrays.
    for index, (tree, _) in enumerate(additive.iterate_trees()):
        accessor = exported.get_tree_accessor(index)
        for name, array in _make_tree_fields(tree, inputs).items():
            accessor.set_field(name, array)
    return exported


def _build_placeholder_model(additive: AdditiveTrees, inputs: ExportedInput) -> treelite.Model:
    """Return a model with the final header, in which each tree is one leaf."""
    tree_outputs, n_outputs = additive.list_tree_outputs(), additive.n_outputs
    leaf_size, zeros = len(tree_outputs[0]), [0] * len(tree_outputs)
    output_ids = [int(outputs[0]) if leaf_size == 1 else -1 for outputs in tree_outputs]
    schema, postprocessor = additive.encoder.schema, _POSTPROCESSORS[additive.link]
    if additive.classes is None:
        metadata = model_builder.Metadata(len(schema), "kRegressor", False, n_outputs, [1] * n_outputs, (leaf_size, 1))
        annotation = model_builder.TreeAnnotation(len(zeros), target_id=output_ids, class_id=zeros)
    else:
        task = "kBinaryClf" if n_outputs == 1 else "kMultiClf"
        metadata = model_builder.Metadata(len(schema), task, False, 1, [n_outputs], (1, leaf_size))
        annotation = model_builder.TreeAnnotation(len(zeros), target_id=zeros, class_id=output_ids)
        postprocessor = _MULTICLASS_POSTPROCESSORS[additive.link] if n_outputs > 1 else postprocessor
    builder = model_builder.ModelBuilder(
        threshold_type="float64",
        leaf_output_type="float64",
        metadata=metadata,
        tree_annotation=annotation,
        postprocessor=model_builder.PostProcessorFunc(postprocessor),
        base_scores=additive.intercept.tolist(),
        attributes={"columns": inputs.describe_columns()},
    )
    for _ in tree_outputs:
        builder.start_tree()
        builder.start_node(0)
        builder.leaf(0.0 if leaf_size == 1 else [0.0] * leaf_size)
        builder.end_node()
        builder.end_tree()
    return builder.commit()


def _make_tree_fields(tree: Tree, inputs: ExportedInput) -> dict[str, np.ndarray]:
    """Return the fields of a tree in Treelite's serialization format, version 4."""
    is_leaf, (is_categorical, listed_go_right, n_categories, categories) = tree.left < 0, inputs.list_categories(tree)
    is_numerical, has_leaf_vectors = ~is_leaf & ~is_categorical, tree.value.shape[1] > 1
    category_offsets = compute_offsets(n_categories).astype(np.uint64)
    vector_offsets = compute_offsets(is_leaf * has_leaf_vectors * tree.value.shape[1]).astype(np.uint64)
    return {
        "num_nodes": np.array([len(is_leaf)], np.int32),
        "has_categorical_split": np.array([is_categorical.any()], np.uint8),
        "node_type": np.select([is_leaf, is_numerical], [_LEAF, _NUMERICAL_TEST], _CATEGORICAL_TEST).astype(np.int8),
        "cleft": tree.left.astype(np.int32),
        "cright": np.where(is_leaf, -1, tree.left + 1).astype(np.int32),
        "split_index": np.where(is_leaf, -1, tree.feature).astype(np.int32),
        "default_left": tree.missing_left.astype(np.uint8),
        "leaf_value": np.where(is_leaf & (not has_leaf_vectors), tree.value[:, 0], 0),
        "threshold": np.where(is_numerical, tree.threshold, 0),
        "cmp": np.where(is_numerical, _LESS_OR_EQUAL, _NO_OPERATOR).astype(np.int8),
        "category_list_right_child": listed_go_right.astype(np.uint8),
        "leaf_vector": tree.value[is_leaf & has_leaf_vectors].ravel(),
        "leaf_vector_begin": vector_offsets[:-1],
        "leaf_vector_end": vector_offsets[1:],
        "category_list": categories.astype(np.uint32),
        "category_list_begin": category_offsets[:-1],
        "category_list_end": category_offsets[1:],
        "sum_hess": node_arrays.compute_node_weights(tree, node_arrays.find_splits_by_depth(tree)),
        "sum_hess_present": np.ones(len(is_leaf), np.uint8),
    }

"""Exports fitted trees as an ONNX graph around `ai.onnx.ml.TreeEnsemble`, the tree operator that sums in float64."""

import json
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from gpuforest.data.classes import Classes
from gpuforest.inspection.additive_trees import AdditiveTrees, describe_additive_trees
from gpuforest.inspection.tree_view import Tree
from gpuforest.interop import node_arrays
from gpuforest.interop.exported_input import CategoryLists, ExportedInput
from gpuforest.models import FittedModel

_ML_DOMAIN = "ai.onnx.ml"
_OPSETS, _IR_VERSION = {"": 21, _ML_DOMAIN: 5}, 10
"""Those of ONNX 1.16, which introduced the operator."""
_BRANCH_LEQ, _BRANCH_LT, _BRANCH_MEMBER = 0, 1, 6
_TENSOR_ATTRIBUTES = ("nodes_modes", "nodes_splits", "leaf_weights", "membership_values")
_LINK_OPERATORS = {"identity": "Identity", "exp": "Exp", "logistic": "Sigmoid", "softmax": "Softmax"}


class _GraphBuilder:
    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []
        self.outputs: list[onnx.ValueInfoProto] = []

    def add_node(self, operator: str, *inputs: str | np.ndarray, **attributes: Any) -> str:
        """An input is the name of a value, or a constant. Return the name of the result."""
        names = [value if isinstance(value, str) else self._add_constant(value) for value in inputs]
        result = f"{operator}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, names, [result], **attributes))
        return result

    def add_output(self, name: str, value: str, shape: list[int], dtype: np.typing.DTypeLike = np.float64) -> None:
        """`shape` omits the rows."""
        self.nodes.append(helper.make_node("Identity", [value], [name]))
        element_type = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        self.outputs.append(helper.make_tensor_value_info(name, element_type, ["rows", *shape]))

    def _add_constant(self, array: np.ndarray) -> str:
        self.constants.append(numpy_helper.from_array(array, f"constant_{len(self.constants)}"))
        return self.constants[-1].name


class _TreeEnsembleBuilder:
    """Collects the operator's attributes. It indexes the splits of all trees, and separately their leaves."""

    def __init__(self) -> None:
        self._n_splits = self._n_leaves = 0
        self._parts: defaultdict[str, list[np.ndarray]] = defaultdict(list)

    def add_tree(self, tree: Tree, lists: CategoryLists, first_column: int) -> None:
        """A leaf of the operator has one output, so this adds a tree for each output of `tree`."""
        first_leaves, n_leaves = node_arrays.find_leaf_ranges(tree, node_arrays.find_splits_by_depth(tree))
        for column, values in enumerate(tree.value[tree.left < 0].T, first_column):
            # A subtree with one value becomes a leaf, which removes most of the nodes for each of many classes.
            n_changes = np.cumsum(np.append(0, values[1:] != values[:-1]))
            is_split = n_changes[first_leaves] < n_changes[first_leaves + n_leaves - 1]
            self._add_nodes(tree, lists, is_split, values[first_leaves], column)

    def _add_nodes(
        self, tree: Tree, lists: CategoryLists, is_split: np.ndarray, values: np.ndarray, column: int
    ) -> None:
        """Add the nodes of the mask `is_split`, and their other children as leaves."""
        splits, categories = np.flatnonzero(is_split), lists.codes[np.repeat(is_split, lists.sizes)]
        is_categorical, true_is_right, n_categories = (by_node[splits] for by_node in lists[:3])
        true_children, false_children = tree.left[splits] + true_is_right, tree.left[splits] + ~true_is_right
        # A set may not be empty, so such a split becomes `x < -inf`.
        modes = np.select([n_categories > 0, is_categorical], [_BRANCH_MEMBER, _BRANCH_LT], _BRANCH_LEQ)
        attributes = {
            "nodes_featureids": tree.feature[splits],
            "nodes_modes": modes.astype(np.uint8),
            "nodes_splits": np.where(is_categorical, -np.inf, tree.threshold[splits]),
            "nodes_missing_value_tracks_true": tree.missing_left[splits] != true_is_right,
        }
        if not len(splits):  # A constant tree needs a split whose branches share a leaf.
            attributes = {name: np.zeros(1, array.dtype) for name, array in attributes.items()}
            true_children = false_children = np.zeros(1, np.int64)
        children = np.union1d(true_children, false_children)
        leaves = children[~is_split[children]]
        for branch, nodes in {"true": true_children, "false": false_children}.items():
            attributes[f"nodes_{branch}leafs"] = ~is_split[nodes]
            attributes[f"nodes_{branch}nodeids"] = np.where(
                is_split[nodes],
                self._n_splits + splits.searchsorted(nodes),
                self._n_leaves + leaves.searchsorted(nodes),
            )
        set_ends = np.cumsum(n_categories[n_categories > 0])
        attributes |= {
            "tree_roots": np.array([self._n_splits]),
            "membership_values": np.insert(categories.astype(np.float64), set_ends, np.nan),
            "leaf_targetids": np.full(len(leaves), column),
            "leaf_weights": values[leaves],
        }
        for name, array in attributes.items():
            self._parts[name].append(array)
        self._n_splits, self._n_leaves = self._n_splits + len(true_children), self._n_leaves + len(leaves)

    def iterate_attributes(self) -> Iterator[onnx.AttributeProto]:
        for name, parts in self._parts.items():
            if not len(array := np.concatenate(parts)):
                continue
            if name in _TENSOR_ATTRIBUTES:
                yield helper.make_attribute(name, numpy_helper.from_array(array))
            else:
                yield onnx.AttributeProto(
                    name=name, type=onnx.AttributeProto.INTS, ints=array.astype(np.int64).tolist()
                )


def export_to_onnx(model: FittedModel) -> onnx.ModelProto:
    additive = describe_additive_trees(model, "to_onnx")
    graph, schema = _GraphBuilder(), additive.encoder.schema
    inputs = ExportedInput.from_encoder(additive.encoder)
    scores = _add_scores(graph, additive, inputs)
    if additive.classes is not None:
        _add_class_outputs(graph, additive, additive.classes, scores)
    else:
        prediction = graph.add_node(_LINK_OPERATORS[additive.link], scores)
        if not additive.has_output_axis:
            prediction = graph.add_node("Squeeze", prediction, np.array([1]))
        graph.add_output("prediction", prediction, [additive.n_outputs] if additive.has_output_axis else [])
    matrix = helper.make_tensor_value_info("X", onnx.TensorProto.DOUBLE, ["rows", len(schema)])
    exported = helper.make_model(
        helper.make_graph(graph.nodes, "gpuforest", [matrix], graph.outputs, graph.constants),
        opset_imports=[helper.make_opsetid(*opset) for opset in _OPSETS.items()],
        ir_version=_IR_VERSION,
        producer_name="gpuforest",
    )
    helper.set_model_props(exported, {"columns": json.dumps(inputs.describe_columns())})
    return exported


def _add_scores(graph: _GraphBuilder, additive: AdditiveTrees, inputs: ExportedInput) -> str:
    """Return the outputs before the link, (rows, outputs)."""
    terms = []
    for trees, n_scores, columns, scales in additive.terms:
        ensemble = _TreeEnsembleBuilder()
        for index in range(len(trees)):
            tree = additive.extract_tree(trees, index)
            ensemble.add_tree(tree, inputs.list_categories(tree), index % n_scores * trees.n_outputs)
        sums = graph.add_node("TreeEnsemble", "X", domain=_ML_DOMAIN, n_targets=n_scores * trees.n_outputs)
        graph.nodes[-1].attribute.extend(ensemble.iterate_attributes())
        terms.append(graph.add_node("Mul", graph.add_node("Gather", sums, columns, axis=1), scales))
    return graph.add_node("Sum", *terms, additive.intercept)


def _add_class_outputs(graph: _GraphBuilder, additive: AdditiveTrees, classes: Classes, scores: str) -> None:
    if additive.n_outputs < len(classes):
        scores = graph.add_node("Mul", scores, np.array([-1.0, 1.0]))
    probabilities = graph.add_node(_LINK_OPERATORS[additive.link], scores)
    # A tie goes to the lowest class index, as in `predict`.
    by_class_index = graph.add_node("Gather", scores, np.argsort(np.argsort(classes.labels)), axis=1)
    labels = classes.labels if classes.labels.dtype.kind in "biuf" else classes.labels.astype(str).astype(object)
    class_indices = graph.add_node("ArgMax", by_class_index, axis=1, keepdims=0)
    graph.add_output("label", graph.add_node("Gather", labels, class_indices), [], labels.dtype)
    graph.add_output("probabilities", probabilities, [len(classes)])

"""One tree in the terms of the training table: column names, real thresholds and levels."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from gpuforest.data.schema import Schema
from gpuforest.inference.encoder import Encoder
from gpuforest.models.boosting import BoostingModel
from gpuforest.trees.layout import NodeFields, Trees
from gpuforest.trees.leaf_values import to_dense
from gpuforest.trees.level_sets import find_right_levels

_MAX_PRINTED_LEVELS = 12


@dataclass(frozen=True, eq=False)
class Tree:
    """One tree, as an estimator's `tree` method returns it. `print(tree)` shows its rules.

    Node 0 is the root.

    Attributes
    ----------
    left : ndarray of shape (n_nodes,)
        Index of the left child, or -1 for a leaf. The right child is `left + 1`.
    feature : ndarray of shape (n_nodes,)
        Index of the feature that each node splits on.
    threshold : ndarray of shape (n_nodes,)
        `x <= threshold` goes left. NaN for a leaf, and for a split on a category.
    missing_left : ndarray of shape (n_nodes,)
        Whether a missing value goes left.
    left_share : ndarray of shape (n_nodes,)
        Fraction of the node's training weight that went left. NaN for a leaf.
    value : ndarray of shape (n_nodes, n_outputs)
        Value of each leaf. NaN for a split.
    schema : Schema
        The training columns.

    Examples
    --------
    >>> from gpuforest import RandomForestRegressor
    >>> print(RandomForestRegressor(1, bootstrap=False).fit([[1], [2]], [10, 20]).tree(0))
    if x[0] <= 1.5:
        10
    else:
        20
    """

    left: np.ndarray
    feature: np.ndarray
    threshold: np.ndarray
    missing_left: np.ndarray
    left_share: np.ndarray
    value: np.ndarray
    schema: Schema
    _source: Trees

    def left_levels(self, node: int) -> list[str]:
        """Return the training levels that a split on a category sends left.

        Parameters
        ----------
        node : int
            Index of a node that splits on a categorical feature.

        Returns
        -------
        list of str
            The levels, most frequent first.
        """
        levels = self.schema.levels[self.feature[node]]
        goes_right = find_right_levels(self._source, self.feature[node], np.array([node]))[0]
        goes_left = np.pad(~goes_right, (0, len(levels) - len(goes_right)), constant_values=self.missing_left[node])
        return [levels[level] for level in np.flatnonzero(goes_left)]

    def _format_condition(self, node: int) -> str:
        feature, threshold = self.feature[node], self.threshold[node]
        if self.schema.kinds[feature] == "category":
            levels = self.left_levels(node)
            more = f", and {len(levels) - _MAX_PRINTED_LEVELS} more" if len(levels) > _MAX_PRINTED_LEVELS else ""
            condition = f"in {{{', '.join(map(repr, levels[:_MAX_PRINTED_LEVELS]))}{more}}}"
        elif threshold == np.inf:
            condition = "is present"
        elif self.schema.kinds[feature] == "time":
            condition = f"<= {np.datetime_as_string(np.datetime64(int(threshold), 'us'), unit='auto')}"
        else:
            condition = f"<= {threshold:.15g}"
        return f"{self.schema.get_display_name(feature)} {condition}" + (
            " or missing" if self.missing_left[node] else ""
        )

    def __str__(self) -> str:
        lines, stack = [], [(0, 0, False)]
        while stack:
            node, depth, is_right = stack.pop()
            if is_right:
                lines.append("    " * (depth - 1) + "else:")
            if self.left[node] < 0:
                lines.append("    " * depth + ", ".join(f"{value:.8g}" for value in self.value[node]))
            else:
                lines.append("    " * depth + f"if {self._format_condition(node)}:")
                stack += [(self.left[node] + 1, depth + 1, True), (self.left[node], depth + 1, False)]
        return "\n".join(lines)


def extract_tree(trees: Trees, index: int, encoder: Encoder, transform: Callable[[np.ndarray], np.ndarray]) -> Tree:
    """Return tree `index >= 0`. `transform` converts its leaf values, (leaves, outputs), to predictions."""
    tree, edges = trees.select(index, index + 1), encoder.edges
    node = NodeFields.unpack(tree.nodes[:-1])
    edge = edges.starts[node.feature] + node.threshold
    has_edge = ~node.is_leaf & (edge < edges.starts[node.feature + 1])
    threshold = np.where(node.is_leaf | edges.categorical[node.feature], np.nan, np.inf)
    threshold[has_edge] = edges.values[edge[has_edge]]
    return Tree(
        left=np.where(node.is_leaf, -1, node.child),
        feature=node.feature,
        threshold=threshold,
        missing_left=node.missing_left.astype(bool),
        left_share=np.where(node.is_leaf, np.nan, tree.left_fractions[node.child // 2]),
        value=np.where(node.is_leaf[:, None], transform(to_dense(tree.values))[node.child // 2], np.nan),
        schema=encoder.schema,
        _source=tree,
    )


def extract_boosted_tree(model: BoostingModel, index: int) -> Tree:
    """Return tree `index >= 0`, where the trees of a round are in the order of `classes_`."""
    response, n_scores = model.response, model.boosted.n_scores
    round_index, score = divmod(index, n_scores)
    if response.classes and n_scores > 1:
        score = np.argsort(response.classes.labels)[score]
    offset, sign = response.get_offsets()[score % response.n_targets] * (round_index == 0), response.score_sign
    stored_index = round_index * n_scores + score
    return extract_tree(model.boosted.trees, stored_index, model.encoder, lambda values: sign * values + offset)

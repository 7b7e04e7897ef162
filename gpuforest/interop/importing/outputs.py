"""How a Treelite model turns leaves into predictions, in the terms of `BoostedTrees` and `Response`."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from gpuforest.data.classes import Classes
from gpuforest.interop.importing.source import SourceModel
from gpuforest.models.boosting import Response
from gpuforest.trees.layout import Trees
from gpuforest.trees.leaf_values import choose_storage, to_dense

_BINARY_TASK, _MULTICLASS_TASK = 0, 2
_LINKS_BY_POSTPROCESSOR = {
    "identity": "identity",
    "identity_multiclass": "identity",
    "exponential": "exp",
    "sigmoid": "logistic",
    "multiclass_ova": "logistic",
    "softmax": "softmax",
}


class SourceOutputs(NamedTuple):
    response: Response
    tree_order: np.ndarray
    """The source's trees, round by round."""
    n_leaf_outputs: int
    is_averaged: bool
    """As in `BoostedTrees`."""
    scale: float
    base_scores: np.ndarray
    """By source output, already scaled. Leaves become `scale * value`, and those of the first round include these."""

    @classmethod
    def from_source(cls, source: SourceModel) -> "SourceOutputs":
        read: Callable[[str], Any] = source.trees.get_header_accessor().get_field
        task, postprocessor, averages = int(read("task_type")[0]), read("postprocessor"), read("average_tree_output")[0]
        n_targets, n_classes = int(read("num_target")[0]), int(read("num_class").max())
        n_outputs, n_leaf_outputs = n_targets * n_classes, int(read("leaf_vector_shape").prod())
        if postprocessor not in _LINKS_BY_POSTPROCESSOR:
            raise NotImplementedError(
                f"its objective transforms the scores by {postprocessor!r}, which is unsupported."
            )
        link = _LINKS_BY_POSTPROCESSOR[postprocessor]
        if task == _MULTICLASS_TASK or (task == _BINARY_TASK and not source.is_regressor) or source.labels is not None:
            if n_targets > 1:
                raise NotImplementedError(f"a classifier must have one target; got {n_targets}.")
            if link == "exp" or (link == "identity" and not averages):
                raise NotImplementedError("a classifier's objective must give probabilities.")
            n_labels = 2 if task == _BINARY_TASK else n_classes
            if n_labels < 2:
                raise NotImplementedError("a classifier must have at least 2 classes.")
            response = Response(link, classes=Classes(np.arange(n_labels) if source.labels is None else source.labels))
        else:
            response = Response(link, target_offsets=np.zeros(n_targets) if n_targets > 1 else None)

        tree_outputs = (read("target_id") * n_classes + read("class_id"))[: source.n_trees]
        if not len(tree_outputs):
            raise NotImplementedError("it has no trees.")
        tree_order = _order_by_round(tree_outputs, n_outputs) if n_leaf_outputs == 1 else np.arange(len(tree_outputs))
        n_rounds, is_averaged = len(tree_order) * n_leaf_outputs // n_outputs, n_leaf_outputs > 1
        is_averaged |= bool(averages) and n_outputs == 1
        slope = float(read("sigmoid_alpha")[0]) if link == "logistic" else 1.0
        scale = slope * float(n_rounds) ** (int(is_averaged) - int(averages))
        return cls(response, tree_order, n_leaf_outputs, is_averaged, scale, slope * read("base_scores")[:n_outputs])

    @property
    def _is_binary_pair(self) -> bool:
        """Whether two classes have an output each, which one score replaces."""
        return self.response.classes is not None and len(self.response.classes) == len(self.base_scores) == 2

    @property
    def n_scores(self) -> int:
        return 1 if self._is_binary_pair else len(self.base_scores)

    def convert_values(self, trees: Trees) -> Trees:
        """`trees` have the source's leaf values."""
        values = to_dense(trees.values) * self.scale
        if self.is_averaged:
            values += self.base_scores
        else:
            sizes = np.diff(trees.offsets[: len(self.base_scores) + 1])
            values[: sizes.sum(), 0] += np.repeat(self.base_scores, sizes)
        if not np.isfinite(values).all():
            raise NotImplementedError("a leaf value is not finite.")
        if self._is_binary_pair:
            values = self._merge_binary_pair(values, trees)
        has_class_fractions = self.response.classes is not None and self.response.link == "identity"
        return replace(trees, values=choose_storage(values) if has_class_fractions and values.shape[1] > 2 else values)

    def _merge_binary_pair(self, values: np.ndarray, trees: Trees) -> np.ndarray:
        if self.response.link == "identity" and self.is_averaged:
            return values[:, 1:].copy()
        if self.response.link != "softmax":
            raise NotImplementedError("two classes must have one score, or the softmax of two.")
        if self.is_averaged:
            return np.diff(values)
        return values * np.repeat(np.resize([-1, 1], len(trees)), np.diff(trees.offsets))[:, None]


def _order_by_round(tree_outputs: np.ndarray, n_outputs: int) -> np.ndarray:
    """Return an order in which tree `t` adds to output `t % n_outputs`."""
    if tree_outputs.min() < 0 or np.ptp(np.bincount(tree_outputs, minlength=n_outputs)):
        raise NotImplementedError("each class and target must have the same number of trees.")
    return np.argsort(tree_outputs, kind="stable").reshape(n_outputs, -1).T.ravel()

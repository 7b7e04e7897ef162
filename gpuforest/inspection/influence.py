"""The influence of each training row on a forest's predictions."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np
from scipy import sparse

from gpuforest.backends import to_input_device
from gpuforest.data.targets import read_targets
from gpuforest.inference.batch import Batch
from gpuforest.inference.context import InferenceContext
from gpuforest.inference.inputs import open_input
from gpuforest.models.classification import ClassificationModel
from gpuforest.models.probabilities import expand_probabilities
from gpuforest.models.regression import RegressionModel
from gpuforest.models.training_weights import get_entry_rows, iterate_weight_tiles, join_tiles
from gpuforest.utils.arrays import Array, get_namespace


class _Entries(NamedTuple):
    rows: Array
    weights: Array
    effects: Array


class Explanation(_Entries):
    """The training samples with the largest effect on each prediction, largest first.

    Where fewer than `k` training samples contribute, the remaining entries have row -1, and weight and effect 0.

    Attributes
    ----------
    rows : ndarray of shape (n_samples, k)
        Indices in the data given to `fit`.
    weights : ndarray of shape (n_samples, k)
        The weight of each training sample in the prediction.
    effects : ndarray of shape (n_samples, k)
        `weight * (target - prediction)`: approximately how far the training sample moves the prediction.
    labels : ndarray of shape (n_samples, k)
        The labels of `rows` in the index of the pandas DataFrame given to `fit`; for other input, `rows` again. They
        are objects on the host, with None where the row is -1. Labels other than numbers and naive times become text.
        Unpacking an explanation gives only the other three attributes.

    Examples
    --------
    >>> from gpuforest import RandomForestRegressor
    >>> forest = RandomForestRegressor(8, bootstrap=False).fit([[0], [1], [2]], [0, 10, 20])
    >>> explanation = forest.explain([[2]], k=2)
    >>> explanation.rows.tolist(), explanation.weights.tolist()
    ([[2, -1]], [[1.0, 0.0]])
    """

    labels: np.ndarray


class ExplainedOutput(Protocol):
    """The output of a forest that is explained. `y_true` is a result of `encode_y`, or None if it is unknown."""

    @property
    def model(self) -> RegressionModel | ClassificationModel: ...

    def encode_y(self, y: np.ndarray) -> np.ndarray:
        """Validate the true targets or labels of the queries."""

    def compute_effects(self, weights: sparse.csr_array, y_true: np.ndarray | None) -> np.ndarray:
        """Return the effect of each entry of `weights`. With `y_true`, it is positive if it reduces the error."""

    def predict_members(self, batch: Batch, y_true: np.ndarray | None) -> tuple[Array, Array]:
        """Return the members' predictions of this output, (rows, members), and its true values."""


@dataclass(frozen=True)
class TargetOutput:
    """One target of a regression forest."""

    model: RegressionModel
    target: int
    """The index in `model`, which may be one part of the forest."""
    y_column: int
    n_targets: int
    """These two describe the `y` of the whole forest."""

    @classmethod
    def from_model(cls, model: RegressionModel, target: int) -> "TargetOutput":
        return cls(*model.locate_target(target), target, model.ensemble.n_outputs)

    def encode_y(self, y: np.ndarray) -> np.ndarray:
        targets, n_targets = read_targets(y, allow_missing=True), self.n_targets
        if targets.shape[1] not in (1, n_targets):
            raise ValueError(f"y must have one target, or the model's {n_targets}; got {targets.shape[1]}.")
        column, name = (self.y_column, f"y[{self.y_column}]") if targets.shape[1] > 1 else (0, "y")
        return read_targets(targets[:, column], name)[:, 0] - self.model.offset[self.target]

    def compute_effects(self, weights: sparse.csr_array, y_true: np.ndarray | None) -> np.ndarray:
        effects, predictions = _compute_effects(weights, self.model.targets[weights.indices, self.target])
        return effects if y_true is None else effects * np.sign(y_true - predictions)[get_entry_rows(weights)]

    def predict_members(self, batch: Batch, y_true: np.ndarray | None) -> tuple[Array, Array]:
        members = self.model.ensemble.predict_members(batch)[:, :, self.target].T
        return members, None if y_true is None else batch.backend.asarray(y_true)


@dataclass(frozen=True)
class ProbabilityOutput:
    """The probability of one class for each query: its true class, `class_index`, or else its most probable class."""

    model: ClassificationModel
    class_index: int | None

    def encode_y(self, y: np.ndarray) -> np.ndarray:
        if self.class_index is not None:
            (label,) = self.model.classes.labels[[self.class_index]].tolist()
            raise ValueError(f"target must be None, since the influence is on the probability of y; got {label!r}.")
        return self.model.classes.encode_labels(y, "y")

    def _select_classes(self, probabilities: Array, y_true: np.ndarray | None) -> Array:
        xp = get_namespace(probabilities)
        if y_true is not None:
            return xp.asarray(y_true)
        if self.class_index is not None:
            return xp.full(len(probabilities), self.class_index)
        return probabilities.argmax(axis=1)

    def compute_effects(self, weights: sparse.csr_array, y_true: np.ndarray | None) -> np.ndarray:
        entry_classes, queries = self.model.class_indices[weights.indices], get_entry_rows(weights)
        n_queries, n_classes = weights.shape[0], len(self.model.classes)
        probabilities = np.bincount(queries * n_classes + entry_classes, weights.data, n_queries * n_classes)
        is_selected = entry_classes == self._select_classes(probabilities.reshape(-1, n_classes), y_true)[queries]
        return _compute_effects(weights, is_selected.astype(np.float64))[0]

    def predict_members(self, batch: Batch, y_true: np.ndarray | None) -> tuple[Array, Array]:
        xp = batch.backend.xp
        members = expand_probabilities(self.model.ensemble.predict_members(batch), len(self.model.classes))
        selected = self._select_classes(members.mean(axis=0), y_true)
        return members[:, xp.arange(batch.n_rows), selected].T, xp.ones(batch.n_rows)


def _compute_effects(weights: sparse.csr_array, entry_targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the effect of each entry of `weights`, and each query's prediction."""
    queries = get_entry_rows(weights)
    origins = entry_targets[weights.indptr[:-1]]  # So that equal targets have an effect of exactly 0.
    offsets = entry_targets - origins[queries]
    mean_offsets = np.bincount(queries, weights.data * offsets, weights.shape[0])
    return weights.data * (offsets - mean_offsets[queries]), origins + mean_offsets


def _select_top_k(weights: sparse.csr_array, effects: np.ndarray, k: int) -> _Entries:
    """Ties in absolute effect go to the larger weight, and then to the lower row index."""
    queries = get_entry_rows(weights)
    order = np.lexsort((weights.indices, -weights.data, -np.abs(effects), queries))
    ranks = np.arange(len(order)) - weights.indptr[queries]
    is_top = ranks < k
    result = _Entries(np.full((weights.shape[0], k), -1), *np.zeros((2, weights.shape[0], k)))
    for field, entries in zip(result, (weights.indices, weights.data, effects), strict=True):
        field[queries[is_top], ranks[is_top]] = entries[order[is_top]]
    return result


def explain_predictions(output: ExplainedOutput, context: InferenceContext, X: Any, k: int) -> Explanation:
    tiles = [
        _select_top_k(weights, output.compute_effects(weights, None), k)
        for _, weights in iterate_weight_tiles(output.model, context, X)
    ]
    rows, weights, effects = map(np.concatenate, zip(*tiles, strict=True))
    rows = np.where(rows >= 0, output.model.get_input_row_indices()[rows], -1)
    input_array = open_input(X).input_array
    explanation = Explanation(*(to_input_device(field, input_array) for field in (rows, weights, effects)))
    explanation.labels = _get_labels(rows, output.model.row_labels)
    return explanation


def _get_labels(rows: np.ndarray, row_labels: np.ndarray | None) -> np.ndarray:
    labels = rows if row_labels is None else row_labels[rows]
    # `astype(object)` would convert times in nanoseconds to integers.
    objects = np.array(list(labels.flat) if labels.dtype.kind in "mM" else labels, object).reshape(rows.shape)
    objects[rows < 0] = None
    return objects


def compute_leaf_scores(
    output: ExplainedOutput, context: InferenceContext, X: Any, y_true: np.ndarray | None
) -> sparse.csr_array:
    """Return (rows, input rows): the absolute effects or, with `y_true`, the signed effects."""
    tiles = []
    for rows, weights in iterate_weight_tiles(output.model, context, X):
        effects = output.compute_effects(weights, None if y_true is None else y_true[rows])
        weights.data = np.abs(effects) if y_true is None else effects
        tiles.append(weights)
    return join_tiles(output.model, tiles)


def compute_jackknife_scores(
    output: ExplainedOutput, context: InferenceContext, X: Any, y_true: np.ndarray | None
) -> Array:
    """Return (rows, input rows): Lolo's importance scores or, with `y_true`, its influence scores.

    Each block of the model must be a single training row.
    """
    model = output.model
    n_input_rows = len(model.nonzero_weight_mask)

    def compute(batch: Batch, rows: slice) -> tuple[Array]:
        backend = batch.backend
        jackknife = model.get_jackknife(backend.name, backend.xp)
        members, actuals = output.predict_members(batch, None if y_true is None else y_true[rows])
        scores = backend.xp.zeros((batch.n_rows, n_input_rows))
        scores[:, backend.asarray(model.get_input_row_indices())] = (
            jackknife.importance_scores(members) if y_true is None else jackknife.influence_scores(members, actuals)
        )
        return (scores,)

    cost = model.ensemble.estimate_cost(return_members=True).add_bytes(8 * n_input_rows)
    return context.map_tiles(model.encoder, open_input(X), compute, cost, "Predicting")[0]

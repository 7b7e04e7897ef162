"""The objectives that boosting minimizes, for all trees of a round at once.

`scores` is (trees, rows). `y` and the weights have one row for each tree, or one row that all trees share.
The built-in losses are elementwise array code that broadcasts, so on a device each step is one fused kernel.
"""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np

from gpuforest import losses
from gpuforest.backends.constants import CompiledLoss
from gpuforest.losses import Leaves, Loss, compute_damped_newton_step, logistic
from gpuforest.utils.arrays import Array, fuse_elementwise, get_namespace

_NEWTON_LOSSES = (losses.SquaredError, losses.Poisson, losses.Gamma, losses.Tweedie, losses.LogLoss)
"""Their line searches read only the sums of gradients and hessians."""
_BROADCASTING_LOSSES = (*_NEWTON_LOSSES, losses.Quantile, losses.AbsoluteError, losses.RelativeError, losses.Huber)
"""Exactly these types: a subclass may assume one dimension."""
_COMPILED_LOSSES = {losses.SquaredError: CompiledLoss.SQUARED_ERROR, losses.LogLoss: CompiledLoss.LOG_LOSS}


class Objective(Protocol):
    @property
    def link(self) -> str: ...

    @property
    def n_averaged_losses(self) -> int:
        """The loss of a row is the sum of its terms, divided by this."""

    @property
    def has_unit_hessians(self) -> bool:
        """Whether the split search is known to give every row a hessian of 1."""

    @property
    def compiled_loss(self) -> CompiledLoss | None:
        """The CPU kernel that is equivalent to `evaluate`, if there is one."""

    def compute_initial_scores(
        self, y: np.ndarray, weights: np.ndarray | None, offsets: np.ndarray | None
    ) -> np.ndarray:
        """Return the constant value of each score that minimizes the loss, for one model's (rows,) arrays."""

    def adapt_to_scores(self, y: Array, scores: Array, weights: Array | None) -> "Objective":
        """Return the objective for the next round, as `Loss.adapted` does."""

    def evaluate(self, y: Array, scores: Array, weights: Array | None, tree_weights: Array | None) -> tuple[Array, ...]:
        """Return the terms of the loss times `weights`, then the gradients and any hessians times `tree_weights`."""

    def compute_steps(self, y: Array, scores: Array, leaves: Leaves, learning_rate: float) -> Array:
        """Return (trees, leaves): `learning_rate` times the steps that minimize the loss."""


def make_objective(score_losses: Sequence[Loss]) -> Objective:
    """One loss for each score of a model. Several are all `Quantile`."""
    if type(score_losses[0]) in _BROADCASTING_LOSSES:
        return _BroadcastObjective(score_losses, score_losses[0])
    return _CustomObjective(score_losses[:1])


def _compute_initial_score(loss: Loss, y: np.ndarray, weights: np.ndarray | None, offsets: np.ndarray | None) -> float:
    return loss.best_constant(y, weights) if offsets is None else loss._compute_intercept(y, weights, offsets)


def _apply_weights(results: tuple[Array, ...], weights: Array | None, tree_weights: Array | None) -> tuple[Array, ...]:
    values, *derivatives = (result for result in results if result is not None)
    if tree_weights is not None:
        derivatives = [derivative * tree_weights for derivative in derivatives]
    return values if weights is None else values * weights, *derivatives


@functools.cache
def _make_evaluator(loss_type: type[Loss]) -> Callable[..., tuple[Array, ...]]:
    """A fused function takes only arrays and scalars, so it rebuilds the loss from its fields."""

    def evaluate_loss(y: Array, scores: Array, weights: Array, tree_weights: Array, *fields: Any) -> tuple[Array, ...]:
        return _apply_weights(loss_type(*fields)._evaluate_for_splits(y, scores), weights, tree_weights)

    return evaluate_loss


def _describe_sums(gradient_sums: Array, hessian_sums: Array) -> Leaves:
    """Return leaves that support only a Newton step."""
    return Leaves(0, None, None, None, np.sum, gradient_sums, hessian_sums)


@functools.cache
def _make_newton_search(loss_type: type[Loss]) -> Callable[..., Array]:
    def compute_newton_steps(gradient_sums: Array, hessian_sums: Array, learning_rate: float, *fields: Any) -> Array:
        leaves = _describe_sums(gradient_sums, hessian_sums)
        return loss_type(*fields).line_search(gradient_sums, None, leaves) * learning_rate

    return compute_newton_steps


@dataclass(frozen=True)
class _BroadcastObjective:
    """A built-in loss, whose fields may hold a column with one value for each tree."""

    score_losses: Sequence[Any]
    loss: Loss

    @property
    def link(self) -> str:
        return self.loss.link

    @property
    def n_averaged_losses(self) -> int:
        return len(self.score_losses)

    @property
    def has_unit_hessians(self) -> bool:
        return self.link == "identity" or isinstance(self.loss, losses.Gamma)

    @property
    def compiled_loss(self) -> CompiledLoss | None:
        return _COMPILED_LOSSES.get(type(self.loss))

    def compute_initial_scores(
        self, y: np.ndarray, weights: np.ndarray | None, offsets: np.ndarray | None
    ) -> np.ndarray:
        return np.array([_compute_initial_score(loss, y, weights, offsets) for loss in self.score_losses])

    def adapt_to_scores(self, y: Array, scores: Array, weights: Array | None) -> "_BroadcastObjective":
        loss = self.loss
        if isinstance(loss, losses.Quantile) and np.isscalar(loss.level):
            loss = losses.Quantile(get_namespace(y).asarray([[each.level] for each in self.score_losses]))
        return replace(self, loss=loss.adapted(y, scores, weights))

    def evaluate(self, y: Array, scores: Array, weights: Array | None, tree_weights: Array | None) -> tuple[Array, ...]:
        evaluate_loss = fuse_elementwise(_make_evaluator(type(self.loss)), get_namespace(y))
        return evaluate_loss(y, scores, weights, tree_weights, *vars(self.loss).values())

    def compute_steps(self, y: Array, scores: Array, leaves: Leaves, learning_rate: float) -> Array:
        if type(self.loss) not in _NEWTON_LOSSES:
            return self.loss._compute_round_step(y, scores, leaves) * learning_rate
        compute_newton_steps = fuse_elementwise(_make_newton_search(type(self.loss)), get_namespace(y))
        return compute_newton_steps(
            leaves.gradient_sums, leaves.curvature_sums, learning_rate, *vars(self.loss).values()
        )


@dataclass(frozen=True)
class _CustomObjective:
    """A user's loss, which is called for one tree at a time."""

    tree_losses: Sequence[Loss]
    """One for each tree, or one that all trees share."""
    n_averaged_losses = 1
    has_unit_hessians = False
    compiled_loss = None

    @property
    def link(self) -> str:
        return self.tree_losses[0].link

    def compute_initial_scores(
        self, y: np.ndarray, weights: np.ndarray | None, offsets: np.ndarray | None
    ) -> np.ndarray:
        return np.array([_compute_initial_score(self.tree_losses[0], y, weights, offsets)])

    def adapt_to_scores(self, y: Array, scores: Array, weights: Array | None) -> "_CustomObjective":
        arguments = (_select_tree(tree, self.tree_losses, y, scores, weights) for tree in range(len(scores)))
        return _CustomObjective([loss.adapted(*arrays) for loss, *arrays in arguments])

    def evaluate(self, y: Array, scores: Array, weights: Array | None, tree_weights: Array | None) -> tuple[Array, ...]:
        results = get_namespace(y).empty((3, *scores.shape))
        for tree in range(len(scores)):
            loss, *arrays = _select_tree(tree, self.tree_losses, y, scores)
            parts = [part for part in loss.evaluate(*arrays) if part is not None]
            for result, part in zip(results, parts, strict=False):
                result[tree] = part
        return _apply_weights(tuple(results[: len(parts)]), weights, tree_weights)

    def compute_steps(self, y: Array, scores: Array, leaves: Leaves, learning_rate: float) -> Array:
        def search_tree(tree: int) -> Array:
            def sum_by_leaf(values: Array) -> Array:
                return leaves.sum_by_leaf(_check_loss_output(values, scores.shape[1])[None], tree)[0]

            of_row, weights, sampled = _select_tree(tree, leaves.of_row, leaves.weights, leaves.sampled)
            sums = _select_tree(tree, leaves.gradient_sums, leaves.curvature_sums)
            loss, tree_y, tree_scores = _select_tree(tree, self.tree_losses, y, scores)
            steps = loss.line_search(
                tree_y, tree_scores, Leaves(leaves.n_leaves, of_row, weights, sampled, sum_by_leaf, *sums)
            )
            return _check_loss_output(steps, leaves.n_leaves)

        return get_namespace(y).stack([search_tree(tree) for tree in range(len(scores))]) * learning_rate


def _select_tree(tree: int, *sequences: Any) -> list[Any]:
    return [None if sequence is None else sequence[tree % len(sequence)] for sequence in sequences]


def _check_loss_output(values: Array, length: int) -> Array:
    """A custom loss may return anything, and compiled code does not check bounds."""
    shape = getattr(values, "shape", None)
    if shape != (length,):
        raise ValueError(f"loss must produce an array of shape ({length},); got shape {shape}.")
    return get_namespace(values).ascontiguousarray(values, np.float64)


@dataclass(frozen=True)
class SoftmaxObjective:
    """The log loss of three or more classes. `y` holds class indices."""

    n_classes: int
    class_indices: Array = None
    """A column on the backend."""
    link = "softmax"
    n_averaged_losses = 1
    has_unit_hessians = False
    compiled_loss = CompiledLoss.SOFTMAX

    def compute_initial_scores(
        self, y: np.ndarray, weights: np.ndarray | None, offsets: np.ndarray | None
    ) -> np.ndarray:
        assert offsets is None, "a classifier takes no offset"
        totals = np.bincount(y, weights, self.n_classes)
        return np.log(np.maximum(totals / totals.sum(), 1e-15))

    def adapt_to_scores(self, y: Array, scores: Array, weights: Array | None) -> "SoftmaxObjective":
        if self.class_indices is not None:
            return self
        return replace(self, class_indices=get_namespace(y).arange(self.n_classes, dtype=y.dtype)[:, None])

    def evaluate(self, y: Array, scores: Array, weights: Array | None, tree_weights: Array | None) -> tuple[Array, ...]:
        xp, max_scores = get_namespace(y), scores.max(axis=0)
        powers = fuse_elementwise(_exponentiate, xp)(scores, max_scores)
        arguments = y, self.class_indices, scores, max_scores, powers, powers.sum(axis=0), weights, tree_weights
        return fuse_elementwise(_evaluate_softmax, xp)(*arguments)

    def compute_steps(self, y: Array, scores: Array, leaves: Leaves, learning_rate: float) -> Array:
        # All classes are updated together, so a full step for each would overshoot (Friedman 2001).
        damping = (self.n_classes - 1) / self.n_classes
        compute_steps = fuse_elementwise(_compute_softmax_steps, get_namespace(y))
        return compute_steps(leaves.gradient_sums, leaves.curvature_sums, damping, learning_rate)


def _exponentiate(scores: Array, max_scores: Array) -> Array:
    return get_namespace(scores).exp(scores - max_scores)


def _evaluate_softmax(
    y: Array,
    class_indices: Array,
    scores: Array,
    max_scores: Array,
    powers: Array,
    totals: Array,
    weights: Array | None,
    tree_weights: Array | None,
) -> tuple[Array, ...]:
    is_true_class, probabilities = y == class_indices, powers / totals
    values = is_true_class * (get_namespace(totals).log(totals) + max_scores - scores)
    results = values, probabilities - is_true_class, probabilities * (1 - probabilities)
    return _apply_weights(results, weights, tree_weights)


def _compute_softmax_steps(gradient_sums: Array, hessian_sums: Array, damping: float, learning_rate: float) -> Array:
    return compute_damped_newton_step(_describe_sums(gradient_sums, hessian_sums)) * damping * learning_rate


LINKS = ("identity", "exp", "logistic", "softmax")


def apply_link(link: str, scores: Array) -> Array:
    xp = get_namespace(scores)
    if link == "softmax":
        probabilities = fuse_elementwise(_exponentiate, xp)(scores, scores.max(axis=0))
        probabilities /= probabilities.sum(axis=0)
        return probabilities
    return xp.exp(scores) if link == "exp" else logistic(scores) if link == "logistic" else scores

"""The most common losses as compiled loops. They compute what `Objective.evaluate` does.

Array code holds the GIL between its operations, so it gains little from threads.
"""

from typing import NamedTuple

import numpy as np

from gpuforest.backends.constants import CompiledLoss
from gpuforest.backends.cpu import simd, vector_math
from gpuforest.backends.cpu.boosting.state import BLOCK_ROWS
from gpuforest.backends.cpu.jit import Pointer, inline_function
from gpuforest.backends.cpu.simd import Vector
from gpuforest.backends.cpu.vector_math import MAX_EXPONENT

_N_LANES = 32
"""Several machine vectors, whose long chains of dependent operations overlap."""
_SQUARED_ERROR, _SOFTMAX = int(CompiledLoss.SQUARED_ERROR), int(CompiledLoss.SOFTMAX)


class LossArrays(NamedTuple):
    """The arrays by row are float64, and cover the training rows."""

    kind: int
    n_runs: int
    n_training_rows: int
    y: Pointer
    y_stride: int
    """Between runs; 0 if they share their targets."""
    has_weights: int
    weights: Pointer
    tree_weights: Pointer
    gradients: Pointer
    hessians: Pointer
    block_totals: Pointer
    """(blocks, runs): the weighted loss. Summing by block makes it independent of the number of threads."""

    @classmethod
    def allocate(
        cls,
        kind: CompiledLoss,
        n_trees: int,
        y: np.ndarray,
        weights: np.ndarray | None,
        tree_weights: np.ndarray | None,
    ) -> "LossArrays":
        n_runs, n_rows = 1 if kind == CompiledLoss.SOFTMAX else n_trees, y.shape[1]
        y, *factors = (np.ascontiguousarray(() if a is None else a, np.float64) for a in (y, weights, tree_weights))
        gradients = np.empty((n_trees, n_rows))
        hessians = np.empty(0) if kind == CompiledLoss.SQUARED_ERROR else np.empty_like(gradients)
        inputs = y, n_rows * (len(y) > 1), weights is not None, *factors
        return cls._make(
            [kind, n_runs, n_rows, *inputs, gradients, hessians, np.empty((-(-n_rows // BLOCK_ROWS), n_runs))]
        )


@inline_function
def _clip_below(values: Vector) -> Vector:
    return simd.where(values < -MAX_EXPONENT, -MAX_EXPONENT, values)


@inline_function
def _evaluate_softmax(
    loss: LossArrays, n_classes: int, scores: Pointer, stride: int, row: int, mask: Vector, y: Vector, weights: Vector
) -> Vector:
    max_scores, totals = simd.full(-np.inf, np.float64, y), simd.full(0, np.float64, y)
    true_scores = totals
    for index in range(n_classes):
        class_scores = simd.load_masked(scores + index * stride, mask)
        max_scores = simd.where(class_scores > max_scores, class_scores, max_scores)
        true_scores = simd.where(y == index, class_scores, true_scores)
    for index in range(n_classes):
        powers = vector_math.exp(_clip_below(simd.load_masked(scores + index * stride, mask) - max_scores))
        simd.store_masked(loss.gradients + (index * loss.n_training_rows + row), mask, powers)
        totals += powers
    for index in range(n_classes):
        offset = index * loss.n_training_rows + row
        probabilities = simd.load_masked(loss.gradients + offset, mask) / totals
        gradients = simd.where(y == index, probabilities - 1, probabilities)
        simd.store_masked(loss.gradients + offset, mask, gradients * weights)
        simd.store_masked(loss.hessians + offset, mask, probabilities * (1 - probabilities) * weights)
    return vector_math.log(totals) + max_scores - true_scores


@inline_function
def _evaluate_single_score(
    loss: LossArrays, scores: Vector, offset: int, mask: Vector, y: Vector, weights: Vector
) -> Vector:
    if loss.kind == _SQUARED_ERROR:
        errors = scores - y
        simd.store_masked(loss.gradients + offset, mask, (errors + errors) * weights)
        return errors * errors
    bounded = _clip_below(simd.where(scores > MAX_EXPONENT, MAX_EXPONENT, scores))
    totals = 1 + vector_math.exp(bounded)
    complements = 1 / totals
    simd.store_masked(loss.gradients + offset, mask, (1 - complements - y) * weights)
    simd.store_masked(loss.hessians + offset, mask, (1 - complements) * complements * weights)
    return vector_math.log(totals) - y * bounded


@inline_function
def evaluate_loss_block(loss: LossArrays, scores: Pointer, n_trees: int, n_rows: int, run: int, block: int) -> None:
    """Write the derivatives and the total of one block of a run. `scores` is (n_trees, n_rows)."""
    totals = simd.full(0, np.float64, _N_LANES)
    weights = tree_weights = totals + 1
    for row in range(block * BLOCK_ROWS, min((block + 1) * BLOCK_ROWS, loss.n_training_rows), _N_LANES):
        mask, offset = simd.arange(_N_LANES) + row < loss.n_training_rows, run * loss.n_training_rows + row
        y = simd.load_masked(loss.y + (run * loss.y_stride + row), mask)
        if loss.has_weights:
            weights = simd.load_masked(loss.weights + offset, mask)
            tree_weights = simd.load_masked(loss.tree_weights + offset, mask)
        if loss.kind == _SOFTMAX:
            values = _evaluate_softmax(loss, n_trees, scores + row, n_rows, row, mask, y, tree_weights)
        else:
            run_scores = simd.load_masked(scores + (run * n_rows + row), mask)
            values = _evaluate_single_score(loss, run_scores, offset, mask, y, tree_weights)
        totals += simd.where(mask, values * weights, 0)
    loss.block_totals[block * loss.n_runs + run] = simd.sum_in_order(totals)

"""Ridge regressions on the standardized columns and on random Fourier features of them (Rahimi and Recht, 2007).

Their errors differ from those of trees, since they are smooth. A few bags choose the bandwidth and the penalty.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy import linalg, optimize, special

from gpuforest.backends.protocol import Backend
from gpuforest.data.bootstrap import Bags, cap_weights
from gpuforest.inference.training_data import BinnedDataset
from gpuforest.models.basis import Basis
from gpuforest.models.stack import LinearMembers, expand_columns
from gpuforest.training.basis import fit_basis, rank_features
from gpuforest.utils.arrays import Array, sample_indices, to_host

_MAX_ROWS, _MAX_COLUMNS, _MAX_CELLS = 1 << 13, 2048, 1 << 21
"""A model this small gains little from more rows."""
_MAX_RANK = 128
"""The linear terms use only this many principal components, so that a wide table costs little."""
_MAX_WAVES = 256
_FREQUENCY_SCALES = (0.7, 2)
_WAVE_AMPLITUDE = 6
_PENALTIES = 10.0 ** np.arange(-4, 5.5, 0.5)
_N_TUNING_BAGS = 3
_LINK_PENALTY = 0.01
"""Keeps the logits finite if the classes are separable."""


@dataclass(frozen=True)
class RidgeProblem:
    """A sample of the training rows, on the host."""

    basis: Basis
    rows: np.ndarray
    link: str
    targets: np.ndarray
    """(rows, outputs); one-hot for three or more classes."""
    frequencies: np.ndarray
    """As in `LinearMembers`."""
    mixing: np.ndarray
    """(expanded columns, terms): the principal components of the columns, and the waves times their amplitude."""
    inputs: np.ndarray
    """(rows, terms)"""
    penalty: float = 1.0

    @classmethod
    def from_dataset(
        cls,
        dataset: BinnedDataset,
        targets: Array,
        n_classes: int,
        gains: np.ndarray,
        bags: Bags,
        rng: np.random.Generator,
    ) -> "RidgeProblem":
        """`n_classes` is 0 for a regression. The waves vary fastest along the features with the highest `gains`."""
        rows = sample_indices(rng, dataset.batch.n_rows, _MAX_ROWS)
        features = rank_features(dataset, gains, include_categories=True)
        basis = fit_basis(dataset, features, min(_MAX_COLUMNS, _MAX_CELLS // len(rows)), rng)
        columns, targets = to_host(basis.transform(dataset.take(rows))), to_host(targets)[rows]
        link = "identity" if not n_classes else "logistic" if n_classes == 2 else "softmax"
        targets = np.eye(n_classes)[targets] if link == "softmax" else targets
        components = np.eye(len(basis))
        if len(basis) > _MAX_RANK:
            components = np.linalg.svd(columns, full_matrices=False)[0][:, :_MAX_RANK]

        relevance = (gains[basis.features] / (gains.max() or 1)) ** 0.5 / np.bincount(basis.features)[basis.features]
        n_waves = min(_MAX_WAVES, len(rows))
        directions = rng.normal(size=(n_waves, len(basis))) * np.sqrt(relevance / (relevance.sum() or 1))
        phases = rng.uniform(0, 2 * np.pi, (n_waves, 1))
        bags = bags.to_host().take(rows)

        def tune_penalty(scale: float) -> tuple[float, RidgeProblem]:
            frequencies = np.hstack([phases, scale * directions])[: n_waves if scale else 0]
            mixing = linalg.block_diag(components, np.eye(len(frequencies)) * _WAVE_AMPLITUDE / n_waves**0.5)
            problem = cls(
                basis, rows, link, targets, frequencies, mixing, expand_columns(columns, frequencies).T @ mixing
            )
            errors = problem._compute_tuning_errors(bags)
            return errors.min(), replace(problem, penalty=_PENALTIES[errors.argmin()])

        candidates = dataset.backend.map(tune_penalty, (0, *_FREQUENCY_SCALES))
        return min(candidates, key=lambda candidate: candidate[0])[1]

    def _center_bag(self, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """Return the normal equations of the centered rows, and the means of the inputs and the targets."""
        weights = weights if weights.any() else weights + 1
        rows = np.flatnonzero(weights)
        inputs, targets, weights = self.inputs[rows], self.targets[rows], weights[rows]
        input_means, target_means, roots = (
            weights @ inputs / weights.sum(),
            weights @ targets / weights.sum(),
            np.sqrt(weights[:, None]),
        )
        inputs = (inputs - input_means) * roots
        return inputs.T @ inputs, inputs.T @ ((targets - target_means) * roots), input_means, target_means

    def _solve_bag(self, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the intercepts and the slopes."""
        gram, products, input_means, target_means = self._center_bag(weights)
        slopes = np.linalg.solve(gram + self.penalty * np.eye(len(gram)), products)
        return target_means - input_means @ slopes, slopes

    def _compute_tuning_errors(self, bags: Bags) -> np.ndarray:
        """Return the out-of-bag squared error of each of `_PENALTIES`. `bags` has only the sampled rows."""
        errors = np.zeros(len(_PENALTIES))
        weights, scales = cap_weights(bags.weights), self.targets.std(axis=0) if self.link == "identity" else 1
        for counts in bags.counts[:_N_TUNING_BAGS, bags.blocks]:
            gram, products, input_means, target_means = self._center_bag(counts * weights)
            eigenvalues, eigenvectors = np.linalg.eigh(gram)
            slopes = (eigenvectors.T @ products) / (abs(eigenvalues) + _PENALTIES[:, None])[:, :, None]
            residuals = (
                (self.inputs[counts == 0] - input_means) @ eigenvectors @ slopes
                + target_means
                - self.targets[counts == 0]
            )
            errors += ((residuals / np.where(scales, scales, 1)) ** 2).sum(axis=2) @ weights[counts == 0]
        return errors

    def fit_members(self, backend: Backend, bags: Bags) -> LinearMembers:
        bags = bags.to_host().take(self.rows)
        weights, counts = cap_weights(bags.weights), bags.counts[:, bags.blocks]
        intercepts, slopes = zip(*backend.map(self._solve_bag, counts * weights), strict=True)
        coefficients = np.concatenate([np.array(intercepts)[:, None], self.mixing @ np.array(slopes)], axis=1)
        if self.link != "identity":
            is_oob, scores = counts == 0, np.zeros(self.targets.shape)
            for rows, intercept, slope in zip(is_oob, intercepts, slopes, strict=True):
                scores[rows] += intercept + self.inputs[rows] @ slope
            scores /= np.maximum(is_oob.sum(axis=0), 1)[:, None]
            factor, offsets = _fit_link(scores, self.targets, weights * is_oob.any(axis=0))
            coefficients *= factor
            coefficients[:, 0] += offsets
        return LinearMembers(
            self.basis, self.frequencies, np.ascontiguousarray(coefficients.transpose(2, 0, 1)), self.link
        )


def _fit_link(scores: np.ndarray, indicators: np.ndarray, weights: np.ndarray) -> tuple[float, np.ndarray]:
    """Return the factor and the offsets that turn least-squares scores into logits of the lowest log loss."""

    def evaluate(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        logits = parameters[0] * scores + parameters[1:]
        totals = np.logaddexp(logits, 0) if scores.shape[1] == 1 else special.logsumexp(logits, axis=1, keepdims=True)
        residuals = weights[:, None] * (np.exp(logits - totals) - indicators)
        loss = (
            weights @ (totals[:, 0] - (indicators * logits).sum(axis=1)) + _LINK_PENALTY * parameters @ parameters / 2
        )
        return loss, np.append((residuals * scores).sum(), residuals.sum(axis=0)) + _LINK_PENALTY * parameters

    parameters = optimize.minimize(evaluate, np.zeros(1 + scores.shape[1]), jac=True, method="L-BFGS-B").x
    return parameters[0], parameters[1:]

"""Calibrates boosted quantiles. Overfitting draws them towards the training targets, so that they undercover."""

from dataclasses import replace

import numpy as np

from gpuforest.data.bin_edges import MISSING_BIN_16
from gpuforest.data.sparse_bins import take_features
from gpuforest.inference.batch import Batch
from gpuforest.training.boosting import BoostingDataset
from gpuforest.trees.layout import Trees
from gpuforest.uncertainty.distribution_fit import fit_distribution
from gpuforest.utils.arrays import to_host

_MAX_RARE_MISSING_ROWS = 100


def shift_quantiles(
    trees: Trees, dataset: BoostingDataset, group_ids: np.ndarray | None, levels: list[float], seed: int
) -> Trees:
    """Add to each tree of the last round the conformal quantile of its validation errors (Romano and others, 2019).

    `group_ids` are those of the validation rows.
    """
    backend, rows = dataset.batch.backend, slice(dataset.n_training_rows, None)
    scores = backend.predict_raw_scores(trees, dataset.batch.take(rows).X_binned, len(levels))
    errors = dataset.y[..., rows] - to_host(
        scores if dataset.previous_scores is None else scores + dataset.previous_scores[:, rows]
    )
    if dataset.offsets is not None:
        errors -= dataset.offsets[rows]
    zeros, ones = np.zeros(errors.shape[1]), np.ones(errors.shape[1])
    weights, values = ones if dataset.weights is None else dataset.weights[rows], trees.values.copy()
    for tree, (level, level_errors) in enumerate(zip(levels, errors, strict=True), len(trees) - len(levels)):
        if level != 0.5:  # Overfitting does not move the median to either side.
            distribution = fit_distribution(zeros, ones, level_errors, weights, group_ids, np.random.default_rng(seed))
            shift = distribution.predict_quantiles(zeros[:1], ones[:1], np.array([level]))
            values[trees.offsets[tree] : trees.offsets[tree + 1]] += shift
    return replace(trees, values=values)


def find_rarely_missing_features(batch: Batch) -> np.ndarray:
    """Return the features whose missing values are too few to learn quantiles from."""
    features = np.flatnonzero(~batch.edges.complete)
    counts = [int((take_features(batch.X_binned, column) == MISSING_BIN_16).sum()) for column in features[:, None]]
    return features[np.array(counts, np.int64) <= min(_MAX_RARE_MISSING_ROWS, batch.n_rows // 10)]

"""Calibrates a boosted mean. Under the gamma and Tweedie losses, overfitting lowers the total of the predictions."""

from dataclasses import replace

import numpy as np

from gpuforest.training.boosting import BoostingDataset
from gpuforest.trees.layout import Trees
from gpuforest.utils.arrays import to_host


def match_totals(trees: Trees, dataset: BoostingDataset) -> Trees:
    """Add to each tree of the last round the constant with which the predictions have the weighted total of `y`."""
    y = np.atleast_2d(dataset.y)
    scores = dataset.batch.backend.predict_raw_scores(trees, dataset.batch.X_binned, len(y))
    scores = to_host(scores if dataset.previous_scores is None else scores + dataset.previous_scores)
    means = np.exp(scores if dataset.offsets is None else scores + dataset.offsets)
    shifts = np.log(np.average(y, 1, dataset.weights) / np.average(means, 1, dataset.weights))
    bounds, values = trees.offsets[-len(y) - 1 :], trees.values.copy()
    values[bounds[0] :] += np.repeat(shifts, np.diff(bounds))[:, None]
    return replace(trees, values=values)

"""Calibrates the probabilities and label sets of a classification forest on its out-of-bag predictions."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from gpuforest.backends.protocol import ForestParams
from gpuforest.data.bootstrap import Bags
from gpuforest.inference.training_data import BinnedDataset
from gpuforest.models.class_calibration import ClassCalibration
from gpuforest.models.ensemble import Ensemble
from gpuforest.models.known_settings import KnownSettings
from gpuforest.models.missing_values import RareMissingValues
from gpuforest.models.probabilities import select_probabilities
from gpuforest.training.bagged_dataset import BaggedDataset
from gpuforest.training.class_leaves import encode_classes, finish_leaves
from gpuforest.training.forest import grow_forest
from gpuforest.training.held_out import HeldOut, draw_sample_bags, hold_out_rows
from gpuforest.training.missing_values import RareColumns
from gpuforest.training.novelty import NoveltyTrainer
from gpuforest.trees.layout import Trees
from gpuforest.uncertainty.label_sets import MAX_SCORED_ROWS, LabelScores
from gpuforest.uncertainty.pooled import (
    MAX_POOLED_ROWS,
    MAX_POOLED_VALUES,
    PooledRatio,
    fit_pooled_ratio,
    make_pooled_jackknife,
)
from gpuforest.uncertainty.shrinkage import Shrinkage
from gpuforest.utils.arrays import Array, get_namespace, round_significand, sample_indices, sample_to_host, to_host

_MAX_UNRANKED_FRACTION = 0.05
_MIN_RANKED_ROWS = 9
"""A smaller class is in every 90% set anyway."""


def calibrate_classifier(
    ensemble: Ensemble,
    retrain: Callable[[Bags], Ensemble],
    params: ForestParams,
    bagged: BaggedDataset,
    class_indices: Array,
    sample_weights: Array,
    oob_mean: Array,
    n_classes: int,
    novelty_trainer: NoveltyTrainer | None,
    rng: np.random.Generator,
) -> tuple[ClassCalibration, Array]:
    """Return the calibration, and each row's held-out probability of its class. `sample_weights` omit class weights."""

    pooled_ratio = _fit_pooled_ratio(ensemble, bagged, rng)
    held_out, replicated = hold_out_rows(bagged, oob_mean, None, retrain, rng)
    probabilities, rows = select_probabilities(held_out.mean, class_indices, n_classes), held_out.rows
    rare_missing = _fit_rare_missing_values(ensemble, bagged, class_indices, probabilities, rows, n_classes, rng)
    coarse_trees = coarse_probabilities = None
    if _has_unranked_class(probabilities[rows], class_indices[rows], n_classes):
        coarse_trees, coarse_mean = _grow_coarse_trees(
            bagged.dataset, held_out.bags, class_indices, n_classes, params, rng
        )
        coarse_probabilities = select_probabilities(coarse_mean, class_indices, n_classes)

    def score_rows(held_out: HeldOut, probabilities: Array) -> LabelScores:
        if coarse_probabilities is not None:
            probabilities = (probabilities + coarse_probabilities) / 2
        group_ids = None if held_out.group_ids is None else held_out.group_ids[held_out.rows]
        arrays = probabilities[held_out.rows], class_indices[held_out.rows], sample_weights[held_out.rows]
        return LabelScores.from_probabilities(*arrays, group_ids, n_classes, rng)

    scores, known_settings = [score_rows(held_out, probabilities)], None
    if replicated and bagged.settings:
        oob_probabilities = select_probabilities(oob_mean, class_indices, n_classes)
        scores.append(score_rows(replicated.held_out, oob_probabilities))
        known_settings, is_indivisible = KnownSettings(replicated.hashes), bagged.settings.find_indivisible_rows()
        probabilities = get_namespace(oob_mean).where(is_indivisible, probabilities, oob_probabilities)
    novelty = novelty_trainer.fit(bagged.dataset, held_out)[0] if novelty_trainer else None
    return ClassCalibration(scores, known_settings, coarse_trees, rare_missing, pooled_ratio, novelty), probabilities


def _has_unranked_class(probabilities: Array, class_indices: Array, n_classes: int) -> bool:
    """Return whether so many rows of some class get no vote for it that it would be in every set."""
    xp = get_namespace(probabilities)
    counts, n_unranked = (xp.bincount(class_indices, weights, n_classes) for weights in (None, probabilities == 0))
    return bool(((n_unranked > _MAX_UNRANKED_FRACTION * counts) & (counts >= _MIN_RANKED_ROWS)).any())


def _grow_coarse_trees(
    dataset: BinnedDataset,
    bags: Bags,
    class_indices: Array,
    n_classes: int,
    params: ForestParams,
    rng: np.random.Generator,
) -> tuple[Trees, Array]:
    """Return a few trees with large leaves, and their out-of-bag predictions."""
    xp, rows = dataset.backend.xp, sample_indices(rng, len(class_indices), MAX_SCORED_ROWS)
    sample_bags, labels = draw_sample_bags(bags, xp.asarray(rows), rng), to_host(class_indices[xp.asarray(rows)])
    params = params._replace(min_samples_leaf=math.isqrt(len(rows)))
    trees = grow_forest(dataset.take(rows), encode_classes(labels, n_classes), sample_bags, params, rng).trees
    trees = finish_leaves(trees, n_classes, "soft")
    mean = Ensemble.from_trees(trees).predict_out_of_bag(dataset, replace(bags, counts=sample_bags.counts))[0]
    return trees, xp.nan_to_num(mean)


def fit_shrinkage(
    probabilities: Array, class_indices: Array, weights: Array, n_classes: int, rng: np.random.Generator
) -> Shrinkage:
    """`probabilities` are those of the true classes, and NaN for a row that is never held out."""
    xp, n_rows = get_namespace(weights), len(weights)
    totals = round_significand(to_host(xp.bincount(class_indices, weights, n_classes)), 32)
    prior = (totals / totals.sum() * n_rows + 0.5) / (n_rows + n_classes / 2)
    probabilities, class_indices, weights = sample_to_host(rng, MAX_SCORED_ROWS, probabilities, class_indices, weights)
    rows = np.flatnonzero(~np.isnan(probabilities))
    return Shrinkage.from_probabilities(probabilities[rows], class_indices[rows], weights[rows], prior, n_rows)


def _fit_rare_missing_values(
    ensemble: Ensemble,
    bagged: BaggedDataset,
    class_indices: Array,
    probabilities: Array,
    rows: Array,
    n_classes: int,
    rng: np.random.Generator,
) -> RareMissingValues | None:
    """Return the columns whose missing values at least double the squared error of the true class's probability."""
    asarray = bagged.dataset.backend.asarray
    sample, probabilities = sample_to_host(rng, MAX_SCORED_ROWS, rows, probabilities[rows])
    columns = RareColumns.from_sample(bagged.dataset, sample)
    if not len(columns.features):
        return None

    def select_outputs(outputs: Array, rows: np.ndarray) -> Array:
        return select_probabilities(outputs, class_indices[asarray(rows)], n_classes)[:, :, None]

    simulated = columns.simulate_variances(ensemble, bagged.dataset, bagged.bags, select_outputs, rng)
    errors = 1 - probabilities[:, None]
    mean_square = np.mean(errors**2)
    estimated = columns.estimate_variances(simulated, errors, np.full(errors.shape, mean_square))
    is_kept = np.minimum(estimated.variances, simulated)[:, 0] > mean_square
    return RareMissingValues(estimated.features[is_kept], estimated.variances[is_kept]) if is_kept.any() else None


def _fit_pooled_ratio(ensemble: Ensemble, bagged: BaggedDataset, rng: np.random.Generator) -> PooledRatio:
    """Fit one pooled ratio for all classes, on the pairs of a row and a class for which the trees disagree."""
    dataset, bags = bagged.dataset, bagged.bags
    n_rows = max(MAX_POOLED_ROWS // ensemble.n_outputs, MAX_POOLED_ROWS // 8)
    n_rows = max(1, min(n_rows, MAX_POOLED_VALUES // (ensemble.n_members * ensemble.n_outputs)))
    sample = sample_indices(rng, dataset.batch.n_rows, n_rows)
    members = to_host(ensemble.predict_members(dataset.take(sample)))
    rows, outputs = np.nonzero((members != members[0]).any(axis=0))
    pairs = sample_indices(rng, len(rows), MAX_POOLED_ROWS)
    rows, outputs = rows[pairs], outputs[pairs]
    jackknife = make_pooled_jackknife(bags)
    return fit_pooled_ratio(jackknife, members[:, rows, outputs].T, bags.get_blocks(sample[rows]))

"""Checks the calibration records of a loaded model. One NaN in them would make every error bar NaN."""

from dataclasses import astuple

import numpy as np

from gpuforest.data.bin_edges import BinEdges
from gpuforest.data.bits import count_words
from gpuforest.models.calibration import Calibration
from gpuforest.models.class_calibration import ClassCalibration
from gpuforest.models.error_model import ErrorModel
from gpuforest.models.known_settings import KnownSettings
from gpuforest.models.missing_values import RareMissingValues
from gpuforest.models.novelty import NoveltyModel
from gpuforest.serialization.array_validation import (
    check_trees,
    require,
    require_array,
    require_count,
    require_finite,
    require_indices,
)
from gpuforest.uncertainty.distribution import PredictiveDistribution
from gpuforest.uncertainty.label_sets import LabelScores
from gpuforest.uncertainty.pooled import PooledRatio
from gpuforest.uncertainty.shrinkage import Shrinkage


def check_calibration(calibration: Calibration, edges: BinEdges, n_targets: int, is_bagged: bool = True) -> None:
    _check_known_settings(calibration.known_settings, len(calibration.error_models))
    require(len(calibration.pooled_ratios) == n_targets * is_bagged, "jackknife ratio")
    for ratio in calibration.pooled_ratios:
        _check_pooled_ratio(ratio)
    _check_novelty(calibration.novelty, edges)
    if calibration.novelty is not None:
        require_finite(calibration.error_models[0].mean_variances, (n_targets,), "novelty", minimum=0)
    for model in calibration.error_models:
        _check_error_model(model, edges, n_targets)


def check_class_calibration(calibration: ClassCalibration, edges: BinEdges, n_classes: int) -> None:
    _check_known_settings(calibration.known_settings, len(calibration.label_scores))
    _check_rare_missing_values(calibration.rare_missing_values, edges, 1)
    _check_pooled_ratio(calibration.pooled_ratio)
    _check_novelty(calibration.novelty, edges)
    if calibration.coarse_trees is not None:
        check_trees(calibration.coarse_trees, edges, 1 if n_classes == 2 else n_classes, allows_sparse=True)
    for label_scores in calibration.label_scores:
        check_label_scores(label_scores, n_classes)


def check_label_scores(label_scores: LabelScores, n_classes: int) -> None:
    overall = label_scores.overall
    require_count(overall.effective_size, "conformal scores")
    require_array(label_scores.class_sizes, np.int64, (n_classes,), "conformal scores")
    for values, cdf in [(overall.values, overall.cdf), (label_scores.class_values, label_scores.class_cdf)]:
        require_finite(values, (None,), "conformal scores")
        require_finite(cdf, values.shape, "conformal scores")
        require(len(values) and _is_ascending(cdf), "conformal scores")


def check_shrinkage(shrinkage: Shrinkage, n_classes: int) -> None:
    require_finite(shrinkage.prior, (n_classes,), "class prior", minimum=0)
    require(0 <= shrinkage.weight <= 1 and np.isclose(shrinkage.prior.sum(), 1), "class prior")
    require_count(shrinkage.n_rows, "class prior")


def _is_ascending(array: np.ndarray) -> bool:
    return bool((array[..., 1:] >= array[..., :-1]).all())


def _check_known_settings(settings: KnownSettings | None, n_calibrations: int) -> None:
    require(n_calibrations == (1 if settings is None else 2), "number of calibrations")
    if settings is not None:
        require_array(settings.hashes, np.uint64, (None,), "training settings")
        require(len(settings.hashes) and _is_ascending(settings.hashes), "training settings")


def _check_novelty(model: NoveltyModel | None, edges: BinEdges) -> None:
    if model is None:
        return
    subject, embedding, references = "novelty", model.embedding, model.references
    require_array(embedding.features, np.int64, (None,), subject)
    require_indices(embedding.features, len(edges.low), subject)
    require_finite(embedding.scaling, (3, len(embedding.features)), subject)
    require_array(embedding.bit_mask, np.uint32, (None,), subject)
    require(len(embedding.bit_mask) in (0, count_words(len(edges.low))), subject)
    require_array(references.coordinates, np.float32, (len(embedding.features), None), subject)
    require_array(references.words, np.uint32, (embedding.n_words, len(references)), subject)
    require_array(references.caps, np.float32, embedding.features.shape, subject)
    require(len(references) and np.isfinite(references.coordinates).all() and (references.caps >= 0).all(), subject)
    require(type(references.bit_weight) is float and 0 <= references.bit_weight < np.inf, subject)
    require_finite(model.distances, (None,), subject, minimum=0)
    require(len(model.distances) and _is_ascending(model.distances), subject)


def _check_rare_missing_values(model: RareMissingValues | None, edges: BinEdges, n_outputs: int) -> None:
    if model is not None:
        require_array(model.features, np.int64, (None,), "columns with missing values")
        require_indices(model.features, len(edges.low), "columns with missing values")
        require_finite(model.variances, (len(model.features), n_outputs), "missing-value variances", minimum=0)


def _check_error_model(model: ErrorModel, edges: BinEdges, n_targets: int) -> None:
    check_trees(model.trees, edges, n_targets)
    require_count(model.n_stages, "number of stages")
    require(model.n_stages <= 2 and len(model.trees) % model.n_stages == 0, "number of stages")
    require_finite(np.array([astuple(noise) for noise in model.noise_models]), (n_targets, 3), "noise model", minimum=0)
    require_finite(model.correlation, (n_targets, n_targets), "error correlation")
    _check_rare_missing_values(model.rare_missing_values, edges, n_targets)
    require(len(model.distributions) == n_targets, "predictive distribution")
    for distribution in model.distributions:
        _check_distribution(distribution)


def _check_distribution(distribution: PredictiveDistribution) -> None:
    subject, cdf, atoms, held_out = (
        "predictive distribution",
        distribution.cdf,
        distribution.atoms,
        distribution.held_out,
    )
    for array in (distribution.mean_edges, distribution.std_edges, distribution.thresholds):
        require_finite(array, (None,), subject)
        require(_is_ascending(array), subject)
    n_cells = (len(distribution.mean_edges) + 1) * (len(distribution.std_edges) + 1)
    require_finite(cdf, (n_cells, len(distribution.thresholds)), subject)
    require(_is_ascending(cdf) and (cdf[:, [0, -1]] == [0, 1]).all(), subject)
    require_array(atoms, np.float64, (3, None), subject)
    require(_is_ascending(atoms) and (atoms[:, -1] == np.inf).all() and np.isfinite(atoms[0, :-1]).all(), subject)
    require_count(distribution.effective_size, subject)
    require_finite(held_out.means, (None,), "held-out coverage")
    for array in (held_out.min_coverages, held_out.weights):
        require_array(array, np.float32, held_out.means.shape, "held-out coverage")
        require((np.isfinite(array) & (array >= 0)).all() and held_out.weights.any(), "held-out coverage")


def _check_pooled_ratio(ratio: PooledRatio) -> None:
    require_finite(ratio.variances, (None,), "jackknife ratio", minimum=0)
    require_finite(ratio.ratios, ratio.variances.shape, "jackknife ratio")
    require(len(ratio.ratios) and (ratio.ratios > 0).all(), "jackknife ratio")

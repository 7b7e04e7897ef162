"""Calibrates a boosted or imported model on rows that it was not trained on, with the estimators that forests use."""

import math
from dataclasses import replace

import numpy as np

from gpuforest.backends.protocol import Backend
from gpuforest.data.bootstrap import Bags, draw_bags
from gpuforest.data.classes import Classes
from gpuforest.data.targets import read_targets
from gpuforest.inference.batch import Batch
from gpuforest.inference.training_data import BinnedDataset, TrainingData
from gpuforest.models.bagged import MIN_CALIBRATION_GROUPS
from gpuforest.models.boosting import BoostingModel
from gpuforest.models.calibration import Calibration
from gpuforest.models.split_calibration import ScoreEnsemble
from gpuforest.training.error_model import fit_error_model
from gpuforest.training.held_out import N_SAMPLE_TREES, HeldOut
from gpuforest.training.missing_values import RareColumns
from gpuforest.training.replicates import find_settings
from gpuforest.uncertainty.label_sets import LabelScores
from gpuforest.utils.arrays import Array, to_host

_N_ERROR_TREES = round(math.e * N_SAMPLE_TREES)
"""A row is then out of bag for as many trees as predict a query. With fewer, its noisier error would overcover."""


def calibrate_model(backend: Backend, model: BoostingModel, data: TrainingData, estimator_name: str) -> BoostingModel:
    """Return `model` with a new calibration."""
    response, rng = model.response, np.random.default_rng(model.seed)
    if response.quantiles is not None:
        raise ValueError(f"calibrate requires one prediction for each target; got quantile={response.quantiles}.")
    with data.remap_error_rows():
        targets = backend.asarray(_read_targets(model, data))
        group_ids = None if data.groups is None else backend.asarray(data.compute_group_ids())
        dataset = BinnedDataset(data.table, model.encoder, model.encoder.bin_table(backend, data.table, estimator_name))
    if group_ids is None and (settings := find_settings(dataset)):
        group_ids = settings.find_copies(targets)
    units = backend.xp.arange(len(targets), dtype=np.int32) if group_ids is None else group_ids
    if (n_units := int(units.max()) + 1) < MIN_CALIBRATION_GROUPS:
        raise ValueError(f"calibrate requires at least {MIN_CALIBRATION_GROUPS} samples or groups; got {n_units}.")
    weights = None if data.weights is None else backend.asarray(data.weights)
    bags = draw_bags(rng, 1, units, weights, n_blocks=None, bootstrap=False)
    if response.classes is not None:
        return replace(model, calibration=_fit_label_scores(model, dataset, targets, bags, group_ids, rng))
    schema = replace(model.encoder.schema, target_names=model.encoder.schema.target_names or data.target_names)
    return replace(
        model,
        encoder=replace(model.encoder, schema=schema),
        calibration=_fit_calibration(model, dataset, targets, bags, group_ids, rng),
        calibration_targets=to_host(targets),
    )


def _read_targets(model: BoostingModel, data: TrainingData) -> np.ndarray:
    """Return a regressor's (rows, targets), or the index of each label in `classes_`."""
    response, y = model.response, data.y
    if response.classes is not None:
        return Classes(response.classes.sorted_labels).encode_labels(y, "y")
    targets = read_targets(y)
    if targets.shape[1] != response.n_targets:
        raise ValueError(f"y must have the model's {response.n_targets} target(s); got shape {y.shape}.")
    names, fitted_names = data.target_names, model.encoder.schema.target_names
    if names and fitted_names and names != fitted_names and sorted(names) == sorted(fitted_names):
        return targets.take([names.index(name) for name in fitted_names], axis=1)
    return targets


def _fit_calibration(
    model: BoostingModel,
    dataset: BinnedDataset,
    targets: Array,
    bags: Bags,
    group_ids: Array | None,
    rng: np.random.Generator,
) -> Calibration:
    ensemble = ScoreEnsemble(model)
    mean, variance = dataset.map_tiles(lambda batch, _: ensemble.predict_moments(batch)[:2], ensemble.estimate_cost())
    if not bool(dataset.backend.xp.isfinite(mean).all()):
        raise ValueError("calibrate requires finite predictions, but the model's overflow for some rows of X.")
    held_out = HeldOut(mean, variance, dataset.backend.xp.arange(len(targets)), bags, group_ids)
    # Whatever the training rows had, the errors say little about a value that few of these rows lack.
    edges = replace(dataset.encoder.edges, complete=np.zeros_like(dataset.encoder.edges.complete))
    dataset = replace(dataset, encoder=replace(dataset.encoder, edges=edges))

    def simulate_missing(columns: RareColumns) -> np.ndarray:
        return columns.simulate_variances(ensemble, dataset, bags, lambda predicted, _: predicted, rng)

    error_model, _ = fit_error_model(dataset, targets, held_out, simulate_missing, rng, n_trees=_N_ERROR_TREES)
    return Calibration([error_model], known_settings=None, pooled_ratios=[])


def _fit_label_scores(
    model: BoostingModel,
    dataset: BinnedDataset,
    class_indices: Array,
    bags: Bags,
    group_ids: Array | None,
    rng: np.random.Generator,
) -> LabelScores:
    def compute(batch: Batch, rows: slice) -> tuple[Array]:
        probabilities = model.response.to_probabilities(model.predict_raw_scores(batch))
        return (probabilities[batch.backend.xp.arange(batch.n_rows), class_indices[rows]],)

    (probabilities,) = dataset.map_tiles(compute, model.boosted.estimate_cost())
    n_classes = len(model.response.require_classes())
    return LabelScores.from_probabilities(probabilities, class_indices, bags.weights, group_ids, n_classes, rng)

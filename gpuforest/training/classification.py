"""Trains a bagged classifier around members of any type."""

from collections.abc import Callable
from typing import Any

import numpy as np

from gpuforest.backends.protocol import Backend
from gpuforest.data.classes import Classes, find_classes
from gpuforest.inference.training_data import TrainingData
from gpuforest.models.classification import ClassificationModel
from gpuforest.models.probabilities import compute_probabilities, select_probabilities
from gpuforest.training.bagged_dataset import BaggedDataset, BaggingConfig
from gpuforest.training.class_calibration import calibrate_classifier, fit_shrinkage
from gpuforest.training.class_leaves import encode_classes
from gpuforest.training.novelty import NoveltyTrainer
from gpuforest.training.regression import MemberTrainer
from gpuforest.trees.leaf_values import choose_storage
from gpuforest.utils.arrays import to_host
from gpuforest.utils.host_memory import require_host_memory
from gpuforest.utils.progress import track_progress


def train_classification_model(
    backend: Backend,
    data: TrainingData,
    config: BaggingConfig,
    make_trainer: Callable[[Classes], MemberTrainer],
    voting: str,
    class_weight: Any,
    rng: np.random.Generator,
) -> ClassificationModel:
    """Train the members, and calibrate on their out-of-bag predictions."""
    with data.remap_error_rows():
        classes, class_indices = find_classes(data.y)
    remedy = "Use fewer rows, or merge rare classes."
    require_host_memory(24 * len(data.y) * len(classes), f"the probabilities of {len(classes):,} classes", remedy)
    # Label sets and the accuracy describe the data as given, so they use the weights without `class_weight`.
    sample_weights = data.weights
    if class_weight is not None:
        previous_mask = data.nonzero_weight_mask
        data = data.multiply_weights(classes.compute_row_weights(class_weight, class_indices, data.weights))
        is_retained = data.nonzero_weight_mask[previous_mask]
        class_indices = class_indices[is_retained]
        sample_weights = None if sample_weights is None else sample_weights[is_retained]

    with data.remap_error_rows(), track_progress("Fitting", config.n_steps, config.verbose) as report_progress:
        n_classes, labels = len(classes), backend.asarray(class_indices)
        targets = encode_classes(labels, n_classes)
        bagged = BaggedDataset.from_data(backend, data, targets, config, rng)
        dataset, bags = bagged.dataset, bagged.bags
        ensemble, gains, params, retrain, leaf_rows, _ = make_trainer(classes).train_members(
            dataset, targets, bags, rng, report_progress
        )
        max_features = params.max_features
        params = params._replace(max_features=min(max_features, dataset.batch.n_features))
        oob_mean, calibration = ensemble.predict_out_of_bag(dataset, bags)[0], None
        weights = backend.xp.ones(len(labels)) if sample_weights is None else backend.asarray(sample_weights)
        if bagged.can_calibrate():
            novelty_trainer = NoveltyTrainer(ensemble, gains) if config.novelty else None
            calibration, held_out = calibrate_classifier(
                ensemble, retrain, params, bagged, labels, weights, oob_mean, n_classes, novelty_trainer, rng
            )
        else:
            held_out = select_probabilities(oob_mean, labels, n_classes)
        shrinkage = fit_shrinkage(held_out, labels, bags.weights, n_classes, rng) if voting == "soft" else None
        is_correct = compute_probabilities(oob_mean, n_classes, shrinkage).argmax(axis=1) == labels
        weights = weights * (bags.count_oob_members() > 0)
        oob_accuracy, oob_mean = float((weights * is_correct).sum()) / (float(weights.sum()) or 1), to_host(oob_mean)
    return ClassificationModel(
        encoder=dataset.encoder,
        ensemble=ensemble,
        bags=bags.to_host(),
        bootstrap=config.bootstrap,
        nonzero_weight_mask=data.nonzero_weight_mask,
        gains=gains,
        leaf_rows=leaf_rows,
        max_features=max_features if leaf_rows else None,
        oob_mean=oob_mean if len(classes) == 2 else choose_storage(oob_mean),
        classes=classes,
        class_indices=class_indices,
        oob_accuracy=oob_accuracy,
        shrinkage=shrinkage,
        calibration=calibration,
    )

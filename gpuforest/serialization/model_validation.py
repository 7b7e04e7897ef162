"""Checks that the records of a loaded model have the expected types, and are consistent with each other."""

from typing import cast

import numpy as np

from gpuforest.data.bin_edges import BinEdges
from gpuforest.data.classes import Classes
from gpuforest.data.schema import Schema
from gpuforest.inference.encoder import Encoder
from gpuforest.models import FittedModel
from gpuforest.models.bagged import BaggedModel
from gpuforest.models.basis import Basis
from gpuforest.models.boosting import BoostingModel
from gpuforest.models.calibration import Calibration
from gpuforest.models.classification import ClassificationModel
from gpuforest.models.ensemble import Ensemble
from gpuforest.models.linear_leaves import LinearLeaves
from gpuforest.models.members import BoostedMembers
from gpuforest.models.regression import RegressionModel
from gpuforest.models.separate_calibration import SeparateCalibration
from gpuforest.models.separate_ensemble import SeparateEnsemble
from gpuforest.models.separate_targets import SeparateTargetsModel
from gpuforest.models.stack import FAMILIES, LinearMembers, StackedMembers
from gpuforest.objectives import LINKS
from gpuforest.serialization.array_validation import (
    check_columns,
    check_leaf_rows,
    check_offsets,
    check_trees,
    require,
    require_array,
    require_count,
    require_finite,
    require_indices,
    require_matrix,
)
from gpuforest.serialization.calibration_validation import (
    check_calibration,
    check_class_calibration,
    check_label_scores,
    check_shrinkage,
)
from gpuforest.trees.layout import Trees
from gpuforest.uncertainty.label_sets import LabelScores


def check_boosting_model(model: BoostingModel, is_classifier: bool) -> None:
    _check_common_fields(model, BoostingModel)
    require(not model.boosted.is_averaged, "type of model")
    check_scores(model, is_classifier)
    require_array(model.boosted.train_loss, np.float64, (model.boosted.n_rounds,), "training loss")


def check_scores(model: BoostingModel, is_classifier: bool) -> None:
    """Check the fields that boosted and imported models share. The encoder must be valid."""
    boosted, response = model.boosted, model.response
    if boosted.is_averaged:
        require_count(boosted.n_scores, "number of scores")
        check_trees(boosted.trees, model.encoder.edges, boosted.n_scores, allows_sparse=is_classifier)
        require(response.link in LINKS, "link")
    else:
        _check_boosted_trees(boosted.trees, model.encoder.edges, boosted.n_scores, response.link)
    require_finite(boosted.gains, boosted.excess_gains.shape, "gains")
    require_array(model.rarely_missing_features, np.int64, (None,), "columns with missing values")
    require_indices(model.rarely_missing_features, len(model.encoder.schema), "columns with missing values")
    if model.monotonic_signs is not None:
        require_array(model.monotonic_signs, np.int32, (len(model.encoder.schema),), "monotonic constraints")
    require_array(boosted.validation_loss, np.float64, (None,), "validation loss")
    require(np.isfinite(response.offset) and (response.classes is not None) == is_classifier, "response")
    if response.target_offsets is not None:
        require_finite(response.target_offsets, (boosted.n_scores,), "offsets of the targets")
        require(not is_classifier and response.quantiles is None, "response")
    elif response.classes is not None:
        _check_classes(response.classes, boosted.n_scores)
    else:
        require(boosted.n_scores == len(response.quantiles or [0.5]), "quantiles")
    if isinstance(model.calibration, LabelScores):
        check_label_scores(model.calibration, len(response.classes or ()))
    elif model.calibration is not None:
        require(type(model.calibration) is Calibration and not (is_classifier or response.quantiles), "calibration")
        check_calibration(model.calibration, model.encoder.edges, response.n_targets, is_bagged=False)
        require_finite(model.calibration_targets, (None, response.n_targets), "calibration targets")


def check_regression_model(model: RegressionModel, is_forest: bool) -> None:
    if is_forest and isinstance(model, SeparateTargetsModel):
        _check_separate_targets(model)
        return
    _check_common_fields(model, RegressionModel)
    _check_bagged_fields(model, is_forest)
    shape, calibration = model.oob_mean.shape, model.calibration
    require_finite(model.targets, shape, "targets")
    require_finite(model.offset, shape[1:], "offset")
    if calibration is not None:
        require_array(model.oob_std, np.float64, shape, "out-of-bag standard deviations")
        require(type(calibration) is Calibration, "calibration")
        check_calibration(cast(Calibration, calibration), model.encoder.edges, shape[1])


def _check_separate_targets(model: SeparateTargetsModel) -> None:
    _check_common_fields(model, SeparateTargetsModel)
    ensemble, calibration, n_targets = model.ensemble, model.calibration, model.ensemble.n_outputs
    require(type(ensemble) is SeparateEnsemble and not model.y_is_1d, "members")
    require_count(n_targets, "number of outputs", minimum=2)
    require(len(ensemble.parts) == len(model.target_leaf_rows) == n_targets, "number of outputs")
    require(all(part.n_members == ensemble.n_members for part in ensemble.parts), "number of members")
    shape = _check_bags(model), n_targets
    require_array(model.targets, np.float64, shape, "targets")
    require(not np.isnan(model.targets).all(axis=0).any(), "targets")
    require_array(model.oob_mean, np.float64, shape, "out-of-bag predictions")
    require_finite(model.offset, (n_targets,), "offset")
    require_array(model.target_max_features, np.int64, (n_targets,), "max_features")
    if calibration is not None:
        require(type(calibration) is SeparateCalibration and len(calibration.parts) == n_targets, "calibration")
        require_array(model.oob_std, np.float64, shape, "out-of-bag standard deviations")
        require_array(calibration.correlation, np.float64, (n_targets, n_targets), "error correlation")
        require(not (np.abs(calibration.correlation) > 1 + 1e-9).any(), "error correlation")
    for part in model.get_parts():
        check_regression_model(part, is_forest=True)


def check_classification_model(model: ClassificationModel, is_forest: bool) -> None:
    _check_common_fields(model, ClassificationModel)
    _check_bagged_fields(model, is_forest)
    _check_classes(model.classes, model.ensemble.n_outputs)
    require_array(model.class_indices, np.int32, model.bags.blocks.shape, "class indices")
    require_indices(model.class_indices, len(model.classes), "class indices")
    if model.shrinkage is not None:
        check_shrinkage(model.shrinkage, len(model.classes))
    if model.calibration is not None:
        check_class_calibration(model.calibration, model.encoder.edges, len(model.classes))


def _check_common_fields(model: FittedModel, expected_type: type) -> None:
    require(type(model) is expected_type and type(model.encoder) is Encoder, "type of model")
    check_columns(model.encoder.schema, model.encoder.edges)
    if model.gains is not None:
        require_finite(model.gains, (len(model.encoder.schema),), "gains")


def _check_classes(classes: Classes, n_outputs: int) -> None:
    require(classes.labels.ndim == 1 and len(np.unique(classes.labels)) == len(classes), "classes")
    require(n_outputs == (1 if len(classes) == 2 else len(classes)), "number of classes")


def _check_boosted_trees(trees: Trees, edges: BinEdges, n_scores: int, link: str) -> None:
    check_trees(trees, edges, 1)
    require_count(n_scores, "number of scores")
    require(len(trees) % n_scores == 0 and link in LINKS, "rounds or link")


def _check_basis(basis: Basis, edges: BinEdges) -> None:
    require_array(basis.features, np.int64, (None,), "linear features")
    require_indices(basis.features, len(edges.low), "linear features")
    require_finite(basis.values, (len(basis.values),), "standardized values")
    if len(basis):
        check_offsets(basis.starts, len(basis), len(basis.values), 1, len(basis.values), "standardized values")


def _check_ensemble(ensemble: Ensemble, edges: BinEdges, is_classifier: bool) -> None:
    members, n_members, n_outputs = ensemble.base_members, ensemble.n_members, ensemble.n_outputs
    require(type(ensemble) is Ensemble, "members")
    require_count(n_members, "number of members")
    require_count(n_outputs, "number of outputs")
    if (projection := ensemble.projection) is not None:
        _check_basis(projection.basis, edges)
        n_projections = projection.directions.shape[1]
        require_finite(projection.directions, (len(projection.basis), n_projections), "projections")
        check_columns(Schema(None, ["number"] * n_projections, [[]] * n_projections), projection.edges)
        edges = projection.extend_edges(edges)
    if ensemble.trees is not None:
        check_trees(ensemble.trees, edges, n_outputs, is_classifier and len(ensemble.trees) == n_members)
        require(len(ensemble.trees) % n_members == 0, "number of trees")
    require(1 <= ensemble.n_tree_stages + (members is not None) <= 2, "number of stages")
    if isinstance(members, LinearLeaves):
        require_array(members.features, np.int64, (None,), "linear features")
        require_indices(members.features, len(edges.low), "linear features")
        require_finite(members.centers, members.features.shape, "feature centers")
        require_finite(members.scales, members.features.shape, "feature scales")
        require(members.scales.all(), "feature scales")
        if members.slope_correction is not None:
            require_finite(members.slope_correction, (2, n_outputs, len(members.features)), "slope correction")
        check_trees(members.trees, edges, n_outputs)
        check_trees(members.coefficients, edges, n_outputs * (1 + len(members.features)))
        require(len(members.trees) == len(members.coefficients) == n_members, "number of trees")
    elif isinstance(members, BoostedMembers):
        require((members.n_members, members.n_outputs) == (n_members, n_outputs), "members")
        _check_boosted_trees(members.trees, edges, members.n_members * members.n_outputs, members.link)
    elif isinstance(members, LinearMembers):
        _check_basis(members.basis, edges)
        n_columns, n_waves = len(members.basis), len(members.frequencies)
        require_finite(members.frequencies, (n_waves, 1 + n_columns), "frequencies")
        require_finite(members.coefficients, (n_outputs, n_members, 1 + n_columns + n_waves), "coefficients")
        require(members.link in LINKS, "link")
    elif isinstance(members, StackedMembers):
        require(0 < len(members.names) == len(members.families) and set(members.names) <= set(FAMILIES), "families")
        require_finite(members.weights, (len(members.names),), "weights of the families", minimum=0)
        for family in members.families:
            require((family.n_members, family.n_outputs, family.projection) == (n_members, n_outputs, None), "families")
            _check_ensemble(family, edges, is_classifier)
    else:
        require(members is None, "members")


def _check_bags(model: BaggedModel) -> int:
    """Return the number of training rows."""
    ensemble, bags = model.ensemble, model.bags
    require_array(model.nonzero_weight_mask, np.bool_, (None,), "training rows")
    n_rows = int(np.count_nonzero(model.nonzero_weight_mask))
    require_array(bags.counts, np.uint8, (ensemble.n_members, None), "bootstrap counts")
    require(isinstance(bags.with_replacement, bool), "bootstrap counts")
    require_array(bags.blocks, np.int32, (n_rows,), "blocks")
    require_indices(bags.blocks, bags.counts.shape[1], "blocks")
    require_finite(bags.weights, (n_rows,), "weights", minimum=0)
    return n_rows


def _check_bagged_fields(model: BaggedModel, is_forest: bool) -> None:
    ensemble, is_classifier = model.ensemble, isinstance(model, ClassificationModel)
    _check_ensemble(ensemble, model.encoder.edges, is_classifier)
    n_rows = _check_bags(model)
    require_matrix(model.oob_mean, (n_rows, ensemble.n_outputs), is_classifier, "out-of-bag predictions")
    require(model.is_forest == is_forest, "leaf rows")
    require(isinstance(model.custom_oob_score, float | None), "out-of-bag score")
    require(model.row_labels is None or model.row_labels.shape == model.nonzero_weight_mask.shape, "row labels")
    if model.monotonic_signs is not None:
        require_array(model.monotonic_signs, np.int32, (len(model.encoder.schema),), "monotonic constraints")
    if model.leaf_rows is not None:
        require(isinstance(ensemble.base_members, LinearLeaves | None), "members")
        require(len(model.get_forest_trees()) == ensemble.n_members, "number of trees")
        check_leaf_rows(model.leaf_rows, model.get_forest_trees(), n_rows)

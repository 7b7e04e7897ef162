"""Converts the records of format 1. Calibrations are fitted again, to the stored out-of-bag predictions.

Format 1 does not hold the groups. The rows of a group share a block, so blocks stand in for them.
"""

from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np

from gpuforest.data.bootstrap import Bags, cap_weights
from gpuforest.models.calibration import Calibration
from gpuforest.models.class_calibration import ClassCalibration
from gpuforest.models.error_model import ErrorModel
from gpuforest.models.probabilities import select_probabilities
from gpuforest.serialization.array_validation import check_offsets, require_indices
from gpuforest.trees.leaf_values import choose_storage
from gpuforest.trees.level_sets import convert_to_level_sets
from gpuforest.uncertainty.conformal import ConformalScores, estimate_effective_size
from gpuforest.uncertainty.distribution_fit import fit_distribution
from gpuforest.uncertainty.label_sets import LabelScores

Fields: TypeAlias = dict[str, Any]
"""The fields of one record, by stored name. Nested records have already been migrated and built."""


def _select_rows(bags: Bags, scores: ConformalScores) -> tuple[np.ndarray, np.ndarray | None]:
    """Return the calibration rows, and their groups if `scores` counted fewer units than their weights explain."""
    rows = np.flatnonzero(bags.count_oob_members() >= 2)
    has_groups = scores.effective_size < estimate_effective_size(rows, cap_weights(bags.weights[rows]), None) - 1
    return rows, bags.blocks[rows] if has_groups else None


def migrate_regression_model(fields: Fields) -> Fields:
    """Replace the four shapes of interval with the predictive distribution. The standard deviations are unchanged."""
    old, bags = fields["calibration"], fields["bags"]
    if old is None:
        return fields
    distributions, rng = [], np.random.default_rng(0)
    for target, intervals in enumerate(old["intervals"]):
        rows, group_ids = _select_rows(bags, intervals["scores"])
        mean, std, y = (fields[name][rows, target] for name in ("out_of_bag_mean", "out_of_bag_std", "targets"))
        distribution = fit_distribution(mean, std, y, bags.weights[rows], group_ids, rng)
        # Every coverage that the model offered stays available.
        size = max(distribution.effective_size, intervals["scores"].effective_size)
        distributions.append(replace(distribution, effective_size=size))
    error_model = ErrorModel(old["sizes"], 1, old["noises"], None, distributions, old["error_correlation"])
    return fields | {"calibration": Calibration([error_model], None, old["ratios"])}


def migrate_classification_model(fields: Fields) -> Fields:
    """Add the scores of each class, and store the leaves sparsely. The probabilities are unchanged."""
    fields, ensemble, n_classes = dict(fields), fields["ensemble"], len(fields["classes"])
    ratio, scores, calibration = fields.pop("ratio"), fields.pop("scores"), None
    if scores is not None:
        require_indices(fields["labels"], n_classes, "class indices")
        rows, group_ids = _select_rows(fields["bags"], scores)
        class_indices, weights = fields["labels"][rows], fields["bags"].weights[rows]
        probabilities = select_probabilities(fields["out_of_bag_mean"][rows], class_indices, n_classes)
        rng = np.random.default_rng(0)
        label_scores = LabelScores.from_probabilities(probabilities, class_indices, weights, group_ids, n_classes, rng)
        calibration = ClassCalibration([replace(label_scores, overall=scores)], None, None, None, ratio)
    if ensemble.n_outputs > 1:
        ensemble = replace(ensemble, trees=replace(ensemble.trees, values=choose_storage(ensemble.trees.values)))
    return fields | {"ensemble": ensemble, "shrinkage": None, "calibration": calibration}


def migrate_boosted_rounds(fields: Fields) -> Fields:
    """The noise in the gains is unknown."""
    return migrate_boosted_trees(fields) | {"excess_gains": fields["gains"]}


def migrate_boosting_model(fields: Fields) -> Fields:
    return fields | {"rarely_missing_features": np.empty(0, np.int64)}


def migrate_boosted_trees(fields: Fields) -> Fields:
    """Store level sets, as a warm start does. The conversion follows the offsets, so they are checked first."""
    trees = fields["trees"]
    check_offsets(trees.offsets, None, trees.n_leaves, 1, trees.n_leaves, "tree offsets")
    check_offsets(trees.level_starts, None, trees.level_bins.shape[1], 0, trees.level_bins.shape[1], "level offsets")
    return fields | {"trees": convert_to_level_sets(trees)}

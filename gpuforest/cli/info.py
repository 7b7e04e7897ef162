"""`gpuforest info`, and the summary of a model that `gpuforest fit` also prints."""

from collections import Counter
from pathlib import Path

import numpy as np
from sklearn.base import is_classifier

from gpuforest.cli.messages import print_field
from gpuforest.errors import NotCalibratedError
from gpuforest.estimators.base import Estimator
from gpuforest.estimators.loading import load
from gpuforest.models.boosting import BoostedTrees, BoostingModel
from gpuforest.models.classification import ClassificationModel
from gpuforest.models.regression import RegressionModel
from gpuforest.utils.text import format_list

_N_TOP_FEATURES = 10
_COVERAGE = 0.9


def print_summary(estimator: Estimator) -> None:
    model, schema = estimator.model_, estimator.schema_
    print_field("Model", " ".join(repr(estimator).split()))
    print_field("Features", ", ".join(f"{count:,} of kind {kind}" for kind, count in Counter(schema.kinds).items()))
    if is_classifier(estimator):
        print_field("Classes", format_list(estimator.classes_.tolist()))
    if isinstance(model, BoostingModel):
        _print_rounds(model.boosted)
        if model.calibration:
            print_field("Error bars", "calibrated on held-out rows")
    else:
        print_field("Training rows", f"{model.nonzero_weight_mask.sum():,}")
        try:
            _print_oob_scores(model)
        except NotCalibratedError as error:
            print_field("Error bars", error)
    if model.gains is not None:
        importances = estimator.feature_importances_
        for rank, feature in enumerate(np.argsort(-importances, kind="stable")[:_N_TOP_FEATURES].tolist()):
            print_field("" if rank else "Top features", f"{importances[feature]:6.1%}  {schema.get_label(feature)}")


def _print_rounds(boosted: BoostedTrees) -> None:
    print_field("Trees" if boosted.is_averaged else "Rounds", f"{boosted.n_rounds:,}")
    for label, losses in [("Training loss", boosted.train_loss), ("Validation loss", boosted.validation_loss)]:
        if len(losses):
            print_field(label, f"{losses[: boosted.n_rounds][-1]:.4g}")


def _print_oob_scores(model: RegressionModel | ClassificationModel) -> None:
    if isinstance(model, ClassificationModel):
        model.require_oob_rows()
        print_field("Out-of-bag accuracy", f"{model.oob_accuracy:.1%}")
        return
    print_field("Out-of-bag RMSE", ", ".join(f"{error:.4g}" for error in model.compute_oob_rmse()))
    print_field("Out-of-bag R2", f"{model.compute_oob_r2():.3f}")
    coverage = model.compute_oob_coverage(_COVERAGE)
    print_field("Out-of-bag coverage", f"{coverage:.1%} of targets lie in their {_COVERAGE:.0%} interval")


def run_info(path: Path) -> None:
    estimator = load(path)
    print_summary(estimator)
    schema, edges = estimator.schema_, estimator.model_.encoder.edges
    for feature, kind in enumerate(schema.kinds):
        low, high = edges.low[feature], edges.high[feature]
        if kind == "identifier":
            values = "not used"
        elif low > high:
            values = "always missing"
        elif kind == "category":
            values = format_list(schema.levels[feature])
        elif kind == "time":
            times = np.array([low, high], np.int64).astype("datetime64[us]")
            values = " to ".join(np.datetime_as_string(times, "auto"))
        elif np.isinf(low) or edges.categorical[feature]:  # An imported model records no range.
            values = "integer codes" if edges.categorical[feature] else "any value"
        else:
            values = f"{low:.6g} to {high:.6g}"
        print_field("" if feature else "Columns", f"{schema.get_label(feature)} ({kind}): {values}")

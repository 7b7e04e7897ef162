"""`gpuforest predict`. While one batch is predicted, the next is read and the previous is written."""

import numpy as np
import pyarrow as pa
from sklearn.base import is_classifier

from gpuforest.cli.batches import InputStream
from gpuforest.cli.messages import print_field, print_note
from gpuforest.cli.options import PredictionJob
from gpuforest.cli.readers import locate_errors
from gpuforest.cli.writers import check_output_path, open_table_writer
from gpuforest.data.schema import Schema
from gpuforest.estimators.base import Estimator
from gpuforest.estimators.loading import load
from gpuforest.estimators.validation import read_quantile_levels
from gpuforest.models import FittedModel
from gpuforest.models.boosting import BoostingModel
from gpuforest.models.calibration import Calibration
from gpuforest.models.classification import ClassificationModel
from gpuforest.models.prediction import split_targets, to_columns
from gpuforest.models.regression import RegressionModel
from gpuforest.utils.text import format_list

_MAX_REPORTED_COLUMNS = 5


def load_estimator(job: PredictionJob) -> Estimator:
    check_output_path(job.output, job.input, job.model)
    return load(job.model).set_params(device=job.device, n_jobs=job.n_jobs, verbose=False)


def _is_too_small_to_calibrate(model: FittedModel) -> bool:
    return isinstance(model, RegressionModel) and model.bootstrap and model.calibration is None


def predict_columns(estimator: Estimator, features: pa.Table, coverage: float) -> dict[str, np.ndarray]:
    """Return the output columns for this type of model."""
    columns, model = _predict_output_columns(estimator, features, coverage), estimator.model_
    if "out_of_range" not in columns:
        columns["out_of_range"] = estimator.predict_out_of_range(features)
    if isinstance(model, ClassificationModel) and model.get_novelty_models():
        columns["novelty"] = estimator.predict_novelty(features)
    return columns


def _predict_output_columns(estimator: Estimator, features: pa.Table, coverage: float) -> dict[str, np.ndarray]:
    model, target_names = estimator.model_, estimator.schema_.target_names
    if is_classifier(estimator):
        return _predict_class_columns(estimator, features) | _predict_set_columns(estimator, features, coverage)
    if isinstance(model, BoostingModel) and model.calibration:
        return to_columns(estimator.predict_uncertainty(features, coverage=coverage), target_names)
    if isinstance(model, BoostingModel):
        predictions, quantiles = estimator.predict(features), model.response.quantiles
        if quantiles is None:
            return split_targets({"prediction": predictions}, target_names)
        return {f"quantile_{level:g}": column for level, column in zip(quantiles, predictions.T, strict=True)}
    if _is_too_small_to_calibrate(model):
        return split_targets({"mean": estimator.predict(features)}, target_names)
    return to_columns(
        estimator.predict_uncertainty(features, coverage=coverage if model.bootstrap else None), target_names
    )


def _parse_levels(text: str | None, model: FittedModel) -> dict[str, float]:
    """Return the levels of `--quantiles`, by column name."""
    if text is None:
        return {}
    if not (isinstance(model, RegressionModel) or isinstance(model.calibration, Calibration)):
        raise ValueError(
            "--quantiles requires --model forest, auto or bagging, or a calibrated regressor. For boosting, pass "
            "--quantile to fit."
        )
    try:
        levels = read_quantile_levels([float(part) for part in text.split(",")])
    except ValueError:
        raise ValueError(f"--quantiles must be numbers in (0, 1) with commas between; got {text!r}.") from None
    return {f"quantile_{level}": level for level in levels.tolist()}


def _predict_quantile_columns(
    estimator: Estimator, features: pa.Table, levels: dict[str, float]
) -> dict[str, np.ndarray]:
    if not levels:
        return {}
    quantiles = estimator.predict_quantiles(features, list(levels.values()))
    return split_targets(dict(zip(levels, np.moveaxis(quantiles, -1, 0), strict=True)), estimator.schema_.target_names)


def count_output_columns(estimator: Estimator, job: PredictionJob, levels: dict[str, float] | None = None) -> int:
    schema = estimator.schema_
    no_rows = pa.table([pa.nulls(0)] * len(schema), schema.names or list(map(str, range(len(schema)))))
    columns = predict_columns(estimator, no_rows, job.coverage)
    return len(columns | _predict_quantile_columns(estimator, no_rows, levels or {}))


def _predict_class_columns(classifier: Estimator, features: pa.Table) -> dict[str, np.ndarray]:
    probabilities, classes = classifier.predict_proba(features), classifier.classes_
    labels = classes[probabilities.argmax(axis=1)]
    is_tied = (probabilities == probabilities.max(axis=1, keepdims=True)).sum(axis=1) > 1
    labels[is_tied] = classifier.predict(features.filter(is_tied))  # `predict` breaks the ties.
    columns = {f"probability_{label}": column for label, column in zip(classes, probabilities.T, strict=True)}
    return {"label": pa.array(labels, pa.array(classes).type)} | columns


def _predict_set_columns(classifier: Estimator, features: pa.Table, coverage: float) -> dict[str, np.ndarray]:
    """Only a model that `calibrate` was called on has these."""
    if not (isinstance(classifier.model_, BoostingModel) and classifier.model_.calibration):
        return {}
    is_in_set = classifier.predict_set(features, coverage)
    return {f"in_set_{label}": column for label, column in zip(classifier.classes_, is_in_set.T, strict=True)}


def join_columns(
    kept_names: list[str], kept_columns: list[pa.ChunkedArray], results: dict[str, np.ndarray]
) -> pa.Table:
    if conflicts := [name for name in kept_names if name in results]:
        raise ValueError(f"--keep {format_list(conflicts)} conflicts with an output column. Rename it in the input.")
    return pa.table([*kept_columns, *results.values()], [*kept_names, *results])


def _count_out_of_range(estimator: Estimator, features: pa.Table, out_of_range: np.ndarray) -> np.ndarray:
    """Return the number of values out of range in each feature."""
    return estimator.predict_out_of_range(features.filter(out_of_range), by_feature=True).sum(axis=0)


def _report_out_of_range(schema: Schema, counts: np.ndarray) -> None:
    features = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)].tolist()
    if features:
        parts = [
            f"{schema.get_label(feature)!r} in {counts[feature]:,} row(s)"
            for feature in features[:_MAX_REPORTED_COLUMNS]
        ]
        remainder = f", and {len(features) - len(parts):,} more columns" * (len(features) > len(parts))
        print_note(f"Values are outside the training range: {', '.join(parts)}{remainder}.")


def run_predict(job: PredictionJob, quantiles: str | None = None) -> None:
    estimator, n_rows = load_estimator(job), 0
    levels = _parse_levels(quantiles, estimator.model_)
    stream = InputStream(job, estimator.schema_, count_output_columns(estimator, job, levels))
    if _is_too_small_to_calibrate(estimator.model_):
        print_note(f"The output has no error bars. {estimator.model_.make_calibration_error()}")
    n_out_of_range = np.zeros(estimator.n_features_in_, np.int64)
    with open_table_writer(job.output) as write:
        for batch in stream.iterate_batches("Predicting"):
            with locate_errors(stream.reader, batch.first_row):
                results = predict_columns(estimator, batch.features, job.coverage)
                results |= _predict_quantile_columns(estimator, batch.features, levels)
                write(join_columns(stream.kept_names, batch.kept_columns, results))
            n_rows += len(batch.features)
            n_out_of_range += _count_out_of_range(estimator, batch.features, results["out_of_range"])
    _report_out_of_range(estimator.schema_, n_out_of_range)
    print_field("Predicted", f"{n_rows:,} rows, into {job.output}")

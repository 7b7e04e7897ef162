"""`gpuforest import`."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from sklearn.base import is_classifier

from gpuforest.cli import parsing
from gpuforest.cli.batches import InputStream
from gpuforest.cli.info import print_summary
from gpuforest.cli.messages import print_field
from gpuforest.cli.options import Dialect, PredictionJob
from gpuforest.cli.readers import locate_errors
from gpuforest.cli.writers import check_output_path
from gpuforest.data.targets import factorize, find_label_indices, read_targets
from gpuforest.estimators.imported import import_model


class CalibrationFile(NamedTuple):
    path: Path
    dialect: Dialect
    features: list[str]
    targets: list[str]
    groups: str | None


def run_import(source: Path, output: Path, calibration: CalibrationFile | None) -> None:
    check_output_path(output, source, *([calibration.path] if calibration else []))
    estimator = import_model(source)
    if calibration:
        _calibrate_on_file(estimator, source, calibration)
    estimator.save(output)
    print_summary(estimator)
    print_field("Saved", output)


def _calibrate_on_file(estimator: Any, source: Path, file: CalibrationFile) -> None:
    """The features are parsed as `gpuforest predict` parses them, with the other columns kept."""
    n_targets, kept_names = estimator.model_.response.n_targets, [*file.targets, *filter(None, [file.groups])]
    if len(file.targets) != n_targets:
        raise ValueError(f"--calibrate requires {n_targets} --target option(s) for {source}; got {len(file.targets)}.")
    job = PredictionJob(source, file.path, Path(), kept_names, file.features, 0.9, "auto", None, file.dialect)
    stream = InputStream(job, estimator.schema_, n_output_columns=0)
    batches = [batch for batch in stream.iterate_batches("Reading") if len(batch.features)]
    if not batches:
        raise ValueError(f"{file.path}: there are no rows below the header.")
    kept = pa.concat_tables(pa.table(batch.kept_columns, kept_names) for batch in batches)

    def parse_column(name: str, kind: str) -> np.ndarray:
        return np.asarray(parsing.parse_as_kind(kept[name], name, kind, [], file.dialect))

    with locate_errors(stream.reader):
        y: Any = np.hstack([read_targets(parse_column(name, "number"), name) for name in file.targets])
        if is_classifier(estimator):  # The labels of a model file are class indices.
            y = find_label_indices(y[:, 0], estimator.classes_, file.targets[0])
        else:
            y = pa.table(list(y.T), file.targets)
        groups = factorize(parse_column(file.groups, "category"), file.groups)[1] if file.groups else None
        estimator.calibrate(pa.concat_tables(batch.features for batch in batches), y, groups=groups)

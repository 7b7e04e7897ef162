"""`gpuforest fit`."""

import re
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from sklearn.base import is_classifier
from sklearn.utils import get_tags

from gpuforest.cli.header import Header, normalize_name
from gpuforest.cli.info import print_summary
from gpuforest.cli.messages import print_field, print_note
from gpuforest.cli.options import ColumnRoles, Dialect, ModelKind
from gpuforest.cli.readers import locate_errors, open_reader
from gpuforest.cli.training_table import read_training_table
from gpuforest.cli.writers import check_output_path
from gpuforest.estimators.auto import AutoEnsembleClassifier, AutoEnsembleRegressor
from gpuforest.estimators.bagging import BaggingRegressor
from gpuforest.estimators.base import Estimator, validate_parameters
from gpuforest.estimators.boosting_classifier import GradientBoostingClassifier
from gpuforest.estimators.boosting_regressor import GradientBoostingRegressor
from gpuforest.estimators.forest_classifier import RandomForestClassifier
from gpuforest.estimators.forest_regressor import RandomForestRegressor
from gpuforest.utils.atomic import write_atomically
from gpuforest.utils.text import format_list

_ESTIMATOR_CLASSES: dict[ModelKind, type[Estimator]] = {
    ModelKind.AUTO: AutoEnsembleRegressor,
    ModelKind.AUTO_CLASSIFIER: AutoEnsembleClassifier,
    ModelKind.FOREST: RandomForestRegressor,
    ModelKind.FOREST_CLASSIFIER: RandomForestClassifier,
    ModelKind.BOOSTING: GradientBoostingRegressor,
    ModelKind.BOOSTING_CLASSIFIER: GradientBoostingClassifier,
    ModelKind.BAGGING: BaggingRegressor,
}
_REPORT_SUFFIXES = (".png", ".svg", ".pdf")


def _parse_parameter(text: str) -> Any:
    """Parse a number, a boolean, None, a string, or a comma-separated list of those."""
    if "," in text:
        return [_parse_parameter(part.strip()) for part in text.split(",")]
    for number_type in (int, float):
        with suppress(ValueError):
            return number_type(text)
    return {"true": True, "false": False, "none": None}.get(text.lower(), text)


def make_estimator(kind: ModelKind, parameters: dict[str, str]) -> Estimator:
    estimator = _ESTIMATOR_CLASSES[kind](random_state=0)
    for name, text in parameters.items():
        if name not in estimator.get_params(deep=False):
            raise ValueError(f"--{name.replace('_', '-')} does not apply to --model {kind}.")
        estimator.set_params(**{name: _parse_parameter(text)})
    validate_parameters(estimator)
    return estimator


def run_fit(
    estimator: Estimator, train: Path, dialect: Dialect, roles: ColumnRoles, output: Path, report: Path | None
) -> None:
    if len(roles.targets) > 1 and not get_tags(estimator).target_tags.multi_output:
        raise ValueError(
            f"More than one --target requires a regressor and no --quantile list; got {format_list(roles.targets)}."
        )
    check_output_path(output, train)
    if report:
        check_output_path(report, train, output)
        if report.suffix.lower() not in _REPORT_SUFFIXES:
            raise ValueError(f"--report must end in {format_list(_REPORT_SUFFIXES)}; got {report}.")
        from gpuforest import plot  # Before the fit, in case matplotlib is missing.

    reader = open_reader(train, dialect, roles.targets, min_names=len(roles.targets) + 1)
    if roles.increasing or roles.decreasing:
        _set_monotonic_constraints(estimator, reader.header, roles)
    with locate_errors(reader):
        allow_missing_targets = isinstance(estimator, RandomForestRegressor)
        table = read_training_table(reader, dialect, roles, is_classifier(estimator), allow_missing_targets)
        estimator.set_params(categorical_features=table.categorical_names or "from_dtype")
        with table.translate_errors():
            estimator.fit(table.features, table.y, **table.fit_params)
    for feature, levels in enumerate(estimator.schema_.levels):
        _report_similar_levels(estimator.schema_.get_label(feature), levels, "levels")
    if is_classifier(estimator):
        _report_similar_levels(roles.targets[0], estimator.classes_.tolist(), "classes")
    estimator.save(output)
    print_summary(estimator)
    print_field("Saved", output)
    if report:
        with write_atomically(report) as temporary:
            plot.report(estimator).savefig(temporary, format=report.suffix[1:].lower())
        print_field("Report", report)


def _set_monotonic_constraints(estimator: Estimator, header: Header, roles: ColumnRoles) -> None:
    if "monotonic_cst" not in estimator.get_params(deep=False):
        raise ValueError("--increasing and --decreasing require a forest or boosting as --model.")
    names = [header.names[index].strip() for index in header.find_columns(roles.increasing + roles.decreasing)]
    signs = [1] * len(roles.increasing) + [-1] * len(roles.decreasing)
    estimator.set_params(monotonic_cst=dict(zip(names, signs, strict=True)))


def _report_similar_levels(name: str | int, levels: Iterable[object], unit: str) -> None:
    levels_by_key = defaultdict(list)
    for level in levels:
        levels_by_key[re.sub(r"\.0*$", "", normalize_name(str(level)))].append(level)
    if similar := next((group for group in levels_by_key.values() if len(group) > 1), None):
        print_note(f"Column {name!r} has {format_list(similar)}, which count as different {unit}.")

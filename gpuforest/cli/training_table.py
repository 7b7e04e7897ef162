"""Reads a training file into the arguments of an estimator's `fit`."""

from collections import Counter
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from functools import reduce
from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gpuforest.cli import parsing
from gpuforest.cli.messages import print_note
from gpuforest.cli.options import ColumnRoles, Dialect
from gpuforest.cli.readers import Reader
from gpuforest.cli.target_parsing import find_missing_targets, parse_labels
from gpuforest.data.cell_errors import map_columns, renumber_error_rows
from gpuforest.data.columns import Column, materialize, normalize
from gpuforest.data.table import describe_identifiers
from gpuforest.data.targets import factorize, factorize_labels, read_targets, read_weights
from gpuforest.data.vector_columns import (
    count_elements,
    is_binary,
    is_vector_column,
    make_bit_table,
    name_elements,
    split_elements,
)
from gpuforest.errors import CellError
from gpuforest.utils.text import format_list

_BLOCK_ROWS = 1 << 20


class TrainingTable(NamedTuple):
    features: pa.Table
    y: Any
    """An array of labels; or a named series or a table of targets."""
    fit_params: dict[str, np.ndarray]
    categorical_names: list[str]
    target_name: str
    file_rows: np.ndarray
    """The index in the file of each row."""

    @contextmanager
    def translate_errors(self) -> Iterator[None]:
        """Make a `CellError` from `fit` refer to the rows and columns of the file."""
        with (
            renumber_error_rows(self.file_rows.item),
            _rename_error_column(self.target_name, self.features.schema.names),
        ):
            yield


@contextmanager
def _rename_error_column(name: str, feature_names: Collection[str] = ()) -> Iterator[None]:
    """Replace "y" or "sample_weight" in a `CellError` with `name`, the name of that column in the file."""
    try:
        yield
    except CellError as error:
        if error.column in feature_names:
            raise
        raise CellError(name, error.row, error.problem) from None


def _find_feature_columns(reader: Reader, reserved: list[int], ignored_names: list[str]) -> list[int]:
    header = reader.header
    header.require_columns(ignored_names)
    excluded = {*reserved, *(index for name in ignored_names for index in header.find_matches(name))}
    if unnamed := [index + 1 for index, name in enumerate(header.names) if not name.strip()]:
        print_note(f"{reader.source}: columns with no name are ignored (number {format_list(unnamed)}).")
    features = [index for index, name in enumerate(header.names) if name.strip() and index not in excluded]
    if not features:
        raise ValueError(f"{reader.source}: there is no feature column; every column has another role or is ignored.")
    name, count = Counter(header.names[index].strip() for index in features).most_common(1)[0]
    if count > 1:
        raise ValueError(f"{reader.source}: more than one column is named {name!r}.")
    return features


class _ColumnParser(NamedTuple):
    dialect: Dialect
    is_classifier: bool
    categorical_names: Collection[str]
    allow_missing_targets: bool

    def find_missing_targets(self, cells: Column, name: str) -> Column:
        if self.is_classifier and name in self.categorical_names:
            return parsing.parse_levels(cells).is_null(nan_is_null=True)
        return find_missing_targets(cells, name, self.is_classifier)

    def parse_target(self, cells: Column, name: str) -> np.ndarray:
        if not self.is_classifier:
            hint = "If the target is a label, pass --model forest-classifier."
            numbers = np.asarray(parsing.parse_numbers(cells, name, self.dialect, hint))
            return read_targets(numbers, name, self.allow_missing_targets)[:, 0]
        is_verbatim = name in self.categorical_names
        labels = np.asarray(parsing.parse_levels(cells) if is_verbatim else parse_labels(cells, name, self.dialect))
        with _rename_error_column(name):
            factorize_labels(labels)  # Raises for a continuous target.
        return labels

    def parse_groups(self, cells: Column, name: str) -> np.ndarray:
        groups = np.asarray(parsing.parse_levels(cells))
        factorize(groups, name)  # Raises for a missing value.
        return groups

    def parse_weights(self, cells: Column, name: str) -> np.ndarray:
        with _rename_error_column(name):
            return read_weights(np.asarray(parsing.parse_numbers(cells, name, self.dialect)))

    def parse_feature(self, cells: Column, name: str) -> Column | None:
        if is_vector_column(cells):
            return cells
        cells = normalize(cells, name)
        if name in self.categorical_names:
            return parsing.parse_levels(cells)
        return parsing.infer_and_parse(cells, name, self.dialect)


def _decode_dictionary(column: Column) -> Column:
    return column.cast(column.type.value_type) if pa.types.is_dictionary(column.type) else column


def _name_targets(columns: list[np.ndarray], names: list[str]) -> Any:
    table = pa.table(columns, names)
    return table if len(names) > 1 else nw.from_native(table, eager_only=True).get_column(names[0])


def _join_features(features: dict[str, Column]) -> pa.Table:
    """Each element of a vector column is a feature. Bits stay packed if they are the only features."""
    columns, names = [], []
    for name, column in features.items():
        n_elements = count_elements(column) if is_vector_column(column) else None
        if n_elements == 0:
            raise CellError(name, 0, "a list of features must not be empty.")
        if n_elements and is_binary(column) and len(features) == 1:
            return make_bit_table(column, name, n_elements, has_names=True)
        columns += split_elements(column, name, n_elements) if n_elements else [column]
        names += name_elements(name, n_elements) if n_elements else [name]
    return pa.table(columns, names)


def read_training_table(
    reader: Reader, dialect: Dialect, roles: ColumnRoles, is_classifier: bool, allow_missing_targets: bool
) -> TrainingTable:
    """With `allow_missing_targets`, keep the rows that have some of the targets."""
    header = reader.header
    reserved = header.find_columns([*roles.targets, *filter(None, [roles.groups, roles.weights])])
    indices = reserved + _find_feature_columns(reader, reserved, roles.ignored)
    names, n_targets = [header.names[index].strip() for index in indices], len(roles.targets)
    categorical_names = {header.names[index].strip() for index in header.find_columns(roles.categorical)}
    parser = _ColumnParser(dialect, is_classifier, categorical_names, allow_missing_targets and n_targets > 1)

    table = pa.concat_tables(reader.read_blocks(indices, _BLOCK_ROWS))
    if not len(table):
        raise ValueError(f"{reader.source}: there are no rows below the header.")
    columns = table.columns
    columns[: len(reserved)] = map(normalize, map(_decode_dictionary, columns[: len(reserved)]), names)
    is_missing = reduce(
        pc.and_ if allow_missing_targets else pc.or_, map(parser.find_missing_targets, columns[:n_targets], names)
    )
    file_rows = np.flatnonzero(~np.asarray(is_missing))
    if not len(file_rows):
        raise ValueError(f"{reader.source}: no row has a value in {format_list(names[:n_targets])}.")
    if n_skipped := len(table) - len(file_rows):
        reason = (
            "have no target"
            if allow_missing_targets or n_targets == 1
            else "lack a target (--model forest keeps those that have another)"
        )
        print_note(f"{reader.source}: skipping {n_skipped:,} of {len(table):,} rows, which {reason}.")
        columns = [materialize(column).filter(pc.invert(is_missing)) for column in columns]

    fit_parsers: dict[str, Callable[[Column, str], Any]] = {}
    if roles.groups:
        fit_parsers["groups"] = parser.parse_groups
    if roles.weights:
        fit_parsers["sample_weight"] = parser.parse_weights
    parsers = [parser.parse_target] * n_targets + list(fit_parsers.values())
    parsers += [parser.parse_feature] * (len(indices) - len(reserved))
    with renumber_error_rows(file_rows.item):
        parsed = map_columns(lambda i: parsers[i](columns[i], names[i]), range(len(columns)))

    features = dict(zip(names[len(reserved) :], parsed[len(reserved) :], strict=True))
    if identifiers := [name for name, column in features.items() if column is None]:
        print_note(describe_identifiers(identifiers, len(features), "pass it to --categorical-features"))
    with renumber_error_rows(file_rows.item):
        feature_table = _join_features({name: column for name, column in features.items() if column is not None})
    return TrainingTable(
        features=feature_table,
        y=parsed[0] if is_classifier else _name_targets(parsed[:n_targets], names[:n_targets]),
        fit_params=dict(zip(fit_parsers, parsed[n_targets:], strict=False)),
        categorical_names=[name for name in features if name in categorical_names],
        target_name=names[0],
        file_rows=file_rows,
    )

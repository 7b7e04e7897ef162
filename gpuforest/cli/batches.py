"""Streams the input of `gpuforest predict` and `gpuforest screen`, parsed as the model's training columns."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gpuforest.cli import parsing
from gpuforest.cli.header import Header
from gpuforest.cli.messages import print_note
from gpuforest.cli.options import PredictionJob
from gpuforest.cli.readers import is_parquet_input, locate_errors, open_reader, read_batches
from gpuforest.data.cell_errors import map_columns
from gpuforest.data.columns import Column, as_text
from gpuforest.data.schema import Schema
from gpuforest.data.vector_columns import is_binary, make_bit_table, name_elements, split_elements
from gpuforest.utils.progress import track_progress
from gpuforest.utils.text import format_list

_MAX_BATCH_CELLS = 1 << 22
_MAX_BATCH_ROWS = 1 << 19
_BITS_PER_CELL = 64


class InputBatch(NamedTuple):
    first_row: int
    features: pa.Table
    """With the types and names of the training columns."""
    kept_columns: list[pa.ChunkedArray]
    """The columns that `--keep` names."""


class _Source(NamedTuple):
    """A column of the input."""

    name: str
    features: list[int]
    is_vector: bool
    """Whether each cell holds all of `features`."""


def _find_sources(header: Header, names: dict[int, str]) -> list[_Source]:
    """`names` is by feature. Features named `v[0]`, `v[1]` and so on are read from a column `v`, if there is one."""
    sources, vectors = [], dict[str, _Source]()
    for feature, name in names.items():
        stem = name.rpartition("[")[0]
        source = vectors.get(stem, _Source(stem, [], True))
        if name != f"{stem}[{len(source.features)}]" or header.find_matches(name) or not header.find_matches(stem):
            source = _Source(name, [], False)
        elif stem not in vectors:
            vectors[stem] = source
        if not source.features:
            sources.append(source)
        source.features.append(feature)
    return sources


class InputStream:
    def __init__(self, job: PredictionJob, schema: Schema, n_output_columns: int) -> None:
        self._schema, self._dialect, self._n_output_columns = schema, job.dialect, n_output_columns
        names = job.features or schema.names
        if job.features and len(job.features) == 1 < len(schema) and is_parquet_input(job.input):
            names = name_elements(job.features[0], len(schema))
        if names is None or len(names) != len(schema):
            raise ValueError(
                f"{job.model} has {len(schema)} columns{'' if schema.names else ', and no names for them'}."
                " Pass --feature with the input's name for each, in order."
            )
        self._names = names
        self._features = [feature for feature, kind in enumerate(schema.kinds) if kind != "identifier"]
        required_names = [names[feature] for feature in self._features]
        self.reader = open_reader(job.input, job.dialect, required_names)
        self._unreported_levels = {
            feature: pa.array(schema.levels[feature], pa.large_string())
            for feature in np.flatnonzero(schema.categorical).tolist()
        }
        header = self.reader.header
        kept_indices = header.find_columns(job.keep)
        self._sources = _find_sources(header, {feature: names[feature] for feature in self._features})
        self._indices = header.find_columns([source.name for source in self._sources]) + kept_indices
        self.kept_names = [header.names[index].strip() for index in kept_indices]

    def _parse_features(self, table: pa.Table) -> list[Column]:
        schema, cells = self._schema, dict[int, Column]()
        for source, column in zip(self._sources, table.columns, strict=False):
            elements = split_elements(column, source.name, len(source.features)) if source.is_vector else [column]
            cells.update(zip(source.features, elements, strict=True))

        def parse_feature(feature: int) -> Column:
            if feature not in cells:
                return pa.nulls(len(table))
            name, kind, levels = self._names[feature], schema.kinds[feature], schema.levels[feature]
            return parsing.parse_as_kind(cells[feature], name, kind, levels, self._dialect)

        return map_columns(parse_feature, range(len(schema)))

    def _read_features(self, table: pa.Table) -> pa.Table:
        source = self._sources[0]
        if source.is_vector and len(source.features) == len(self._schema) and is_binary(table[0]):
            return make_bit_table(table[0], source.name, len(self._schema), has_names=False)
        features = self._parse_features(table)
        self._report_unseen_levels(features)
        return pa.table(features, self._schema.names or self._names)

    def _read_batches(self) -> Iterator[InputBatch]:
        n_columns, first_row = len(self._features) + len(self.kept_names) + self._n_output_columns, 0
        if len(self._sources) == 1 and self._sources[0].is_vector and is_binary(self._read_first_column()):
            n_columns -= len(self._features) - 1 - len(self._features) // _BITS_PER_CELL
        for table in read_batches(
            self.reader, self._indices, max(1, min(_MAX_BATCH_CELLS // n_columns, _MAX_BATCH_ROWS))
        ):
            with locate_errors(self.reader, first_row):
                features = self._read_features(table)
            yield InputBatch(first_row, features, table.columns[len(self._sources) :])
            first_row += len(table)

    def _read_first_column(self) -> Column:
        return next(self.reader.read_blocks(self._indices[:1], 1))[0]

    def _report_unseen_levels(self, features: list[Column]) -> None:
        """An unseen level may be a misspelling. Each column is reported once."""
        for feature, levels in list(self._unreported_levels.items()):
            distinct = pc.unique(as_text(features[feature]).drop_null())
            if unseen := distinct.filter(pc.invert(pc.is_in(distinct, levels))).to_pylist():
                print_note(
                    f"Column {self._names[feature]!r} has levels not seen in training, which count as missing: "
                    f"{format_list(unseen)}."
                )
                del self._unreported_levels[feature]

    def iterate_batches(self, description: str) -> Iterator[InputBatch]:
        """Each batch is prefetched on another thread. `description` labels the progress bar."""
        batches = self._read_batches()
        with (
            ThreadPoolExecutor(1) as executor,
            track_progress(description, self.reader.n_rows, None) as report_progress,
        ):
            pending = executor.submit(next, batches, None)
            while batch := pending.result():
                pending = executor.submit(next, batches, None)
                yield batch
                report_progress(len(batch.features))

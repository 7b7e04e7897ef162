"""Reads a Parquet file, or a directory of them as one table."""

import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from gpuforest.cli.header import Header
from gpuforest.utils.arrays import compute_offsets
from gpuforest.utils.text import format_list

_BUFFER_BYTES = 1 << 18
"""Per column. Without a buffer, Arrow would hold a whole row group, however large."""
_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"


def is_parquet(path: Path) -> bool:
    return path.suffix.lower() in (".parquet", ".pq")


class _Part(NamedTuple):
    path: Path
    n_rows: int
    schema: pa.Schema
    """Including the partition columns, which are text."""
    partition: dict[str, str | None]
    """The columns that directories named `column=value` give."""


@contextmanager
def _name_file_in_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError) as error:
        raise ValueError(f"{path}: {error}") from None


@contextmanager
def _open_file(path: Path) -> Iterator[pq.ParquetFile]:
    with _name_file_in_errors(path), pa.OSFile(str(path)) as file:  # Given a name, Arrow would accept a URL too.
        yield pq.ParquetFile(file, buffer_size=_BUFFER_BYTES, pre_buffer=False)


def _read_part(path: Path, directories: Sequence[str] = ()) -> _Part:
    with _open_file(path) as file:
        schema, n_rows, partition = file.schema_arrow, file.metadata.num_rows, {}
    for directory in directories:
        name, is_partition, value = map(unquote, directory.partition("="))
        if is_partition and name not in schema.names:
            partition[name] = None if value == _NULL_PARTITION else value
            schema = schema.append(pa.field(name, pa.string()))
    return _Part(path, n_rows, schema, partition)


def _make_sort_key(path: Path) -> list[str | int]:
    """Dask does not pad its numbers, and `part.2` precedes `part.10`."""
    return [int(text) if index % 2 else text for index, text in enumerate(re.split(r"(\d+)", path.as_posix()))]


def _find_parts(directory: Path) -> list[_Part]:
    """Writers keep their metadata and unfinished files under names that start with a dot or an underscore."""
    if (directory / "_delta_log").exists():
        raise ValueError(f"{directory} is a Delta table, whose files include deleted rows. Export it as Parquet.")
    paths = [path.relative_to(directory) for path in directory.rglob("*") if is_parquet(path) and path.is_file()]
    paths = [path for path in paths if not any(re.match(r"\.|_[^=]*$", name) for name in path.parts)]
    if not paths:
        raise ValueError(f"{directory} is a directory with no .parquet or .pq file.")
    return [_read_part(directory / path, path.parts[:-1]) for path in sorted(paths, key=_make_sort_key)]


def _unify_schemas(directory: Path, parts: list[_Part]) -> pa.Schema:
    """A column may be all null in one file, or hold integers in one and floats in another."""
    first, *others = parts
    for part in others:
        if difference := sorted(set(first.schema.names) ^ set(part.schema.names)):
            raise ValueError(f"{first.path} and {part.path} do not both have the columns {format_list(difference)}.")
    with _name_file_in_errors(directory):
        return (
            pa.unify_schemas([part.schema for part in parts], promote_options="permissive") if others else first.schema
        )


class ParquetReader:
    def __init__(self, path: Path) -> None:
        self.source, self._parts = str(path), _find_parts(path) if path.is_dir() else [_read_part(path)]
        self._schema = _unify_schemas(path, self._parts)
        self._first_rows = compute_offsets([part.n_rows for part in self._parts])
        self.n_rows = int(self._first_rows[-1])
        # pandas and Dask store an unnamed index under a generated name.
        is_index = re.compile(r"__index_level_\d+__|__null_dask_index__").fullmatch
        self.header = Header(self.source, ["" if is_index(name) else name for name in self._schema.names])

    def locate_rows(self, rows: Collection[int]) -> dict[int, str]:
        """As `CsvReader.locate_rows`."""
        parts = {row: np.searchsorted(self._first_rows[:-1], row, "right") - 1 for row in rows}
        return {row: f"{self._parts[i].path}, row {row - self._first_rows[i] + 1}" for row, i in parts.items()}

    def read_blocks(self, indices: Sequence[int], batch_rows: int) -> Iterator[pa.Table]:
        """As `CsvReader.read_blocks`. No table has more than `batch_rows` rows."""
        schema = pa.schema(self._schema.field(index).with_nullable(True) for index in indices)
        if not self.n_rows:
            yield pa.Table.from_batches([], schema)
        for part in self._parts:
            stored_names = [name for name in dict.fromkeys(schema.names) if name not in part.partition]
            with _open_file(part.path) as file:
                for batch in file.iter_batches(batch_rows, columns=stored_names):
                    columns = dict(zip(batch.column_names, batch.columns, strict=True))
                    for name, value in part.partition.items():
                        columns[name] = pa.repeat(pa.scalar(value, pa.string()), len(batch))
                    yield pa.table([columns[name] for name in schema.names], schema=schema)

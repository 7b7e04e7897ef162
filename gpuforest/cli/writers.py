"""Writes output files atomically, and never over an input."""

import errno
import os
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

from gpuforest.cli.csv_reader import get_compression
from gpuforest.cli.parquet_reader import is_parquet
from gpuforest.data.columns import Column, is_text
from gpuforest.data.vector_columns import is_vector_column
from gpuforest.utils.atomic import write_atomically

_SEPARATORS = {".csv": ",", ".tsv": "\t"}
_FORMULA_PATTERN = r"^([\t\r]|\s*[=+\-@])"
_SIGNED_NUMBER_PATTERN = r"^\s*[-+]([\d.,]+([eE][-+]?\d+)?%?)?\s*$"
"""A signed number, or a sign alone."""


def check_output_path(output: Path, *others: Path) -> None:
    """Raise if `output` is not writable, or is the same file as one of `others`."""
    for other in others:
        if output.resolve() == other.resolve() or (output.exists() and other.exists() and output.samefile(other)):
            raise ValueError(f"{output} would overwrite {other}, which this command uses. Choose another path.")
        if is_parquet(output) and other.resolve() in output.resolve().parents:
            raise ValueError(f"{output} would become part of the input {other}. Choose a path outside it.")
    if output.exists() and not output.is_file():
        raise ValueError(f"{output} is a directory or a device, but the output must be a regular file.")
    directory = output.resolve().parent
    if not os.access(directory, os.W_OK) or not directory.is_dir():
        code = errno.EACCES if directory.is_dir() else errno.ENOENT
        raise OSError(code, os.strerror(code), str(output.parent))


def _escape_formulas(cells: Column) -> Column:
    """Prefix an apostrophe to text that a spreadsheet would evaluate as a formula."""
    is_bytes = cells.type in (pa.binary(), pa.large_binary(), pa.binary_view())
    if pa.types.is_dictionary(cells.type):
        return _escape_formulas(cells.cast(cells.type.value_type))
    if not (is_text(cells) or is_bytes or pa.types.is_fixed_size_binary(cells.type)):
        return cells
    texts = cells.cast(pa.large_string())
    is_formula = pc.and_not(
        pc.match_substring_regex(texts, _FORMULA_PATTERN), pc.match_substring_regex(texts, _SIGNED_NUMBER_PATTERN)
    )
    return pc.if_else(is_formula, pc.utf8_replace_slice(texts, 0, 0, "'"), texts)


def _prepare_for_csv(table: pa.Table) -> pa.Table:
    for field, cells in zip(table.schema, table.columns, strict=True):
        if pa.types.is_nested(field.type) or is_vector_column(cells):
            raise ValueError(f"Column {field.name!r} holds {field.type}, which only Parquet output supports.")
    names = _escape_formulas(pa.array(table.column_names)).to_pylist()
    return pa.table([_escape_formulas(cells) for cells in table.columns], names)


def _get_separator(path: Path) -> str:
    suffix = (path.with_suffix("") if get_compression(path) else path).suffix.lower()
    if suffix not in _SEPARATORS:
        raise ValueError(f"--output must end in .csv, .tsv, .csv.gz, .tsv.gz or .parquet; got {path}.")
    return _SEPARATORS[suffix]


def _open_writer(stream: pa.NativeFile, schema: pa.Schema, separator: str | None) -> Any:
    if separator:
        return pyarrow.csv.CSVWriter(stream, schema, write_options=pyarrow.csv.WriteOptions(delimiter=separator))
    # Predictions rarely repeat, so dictionary encoding would only slow them down.
    return pq.ParquetWriter(stream, schema, use_dictionary=[f.name for f in schema if not pa.types.is_floating(f.type)])


@contextmanager
def open_table_writer(path: Path) -> Iterator[Callable[[pa.Table], None]]:
    """Yield `write(table)`, which returns while the table is still being written."""
    separator = None if is_parquet(path) else _get_separator(path)
    writer: Any = None
    pending: Future[None] | None = None

    def write_blocking(table: pa.Table) -> None:
        nonlocal writer
        table = _prepare_for_csv(table) if separator else table
        writer = writer or exit_stack.enter_context(_open_writer(stream, table.schema, separator))
        writer.write_table(table)

    def write(table: pa.Table) -> None:
        nonlocal pending
        if pending:
            pending.result()
        pending = executor.submit(write_blocking, table)

    with (
        write_atomically(path) as temporary,
        pa.output_stream(pa.OSFile(str(temporary), "wb"), get_compression(path)) as stream,
        ExitStack() as exit_stack,
        ThreadPoolExecutor(1) as executor,
    ):
        yield write
        if pending:
            pending.result()

"""Opens an input file, reads it in batches, and locates errors in it."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TypeAlias

import pyarrow as pa

from gpuforest.cli.csv_reader import CsvReader
from gpuforest.cli.options import Dialect
from gpuforest.cli.parquet_reader import ParquetReader, is_parquet
from gpuforest.cli.workbook_reader import WorkbookReader, is_workbook
from gpuforest.errors import CellError, format_cell_errors

Reader: TypeAlias = CsvReader | ParquetReader | WorkbookReader


def is_parquet_input(path: Path) -> bool:
    return path.is_dir() or is_parquet(path)


def open_reader(path: Path, dialect: Dialect, required_names: Sequence[str], min_names: int = 1) -> Reader:
    """Outside Parquet, the header is the first row that has `required_names`, and at least `min_names` names."""
    if dialect.sheet is not None and not is_workbook(path):
        raise ValueError(f"--sheet applies only to a workbook; got {path}.")
    if path.is_dir():
        return ParquetReader(path)
    if path.exists() and not path.is_file():
        raise ValueError(f"{path} is a device or a pipe, but the input must be a regular file or a directory.")
    path.open("rb").close()  # Python's errors name the file and the cause more clearly than Arrow's.
    if is_workbook(path):
        return WorkbookReader(path, dialect, required_names, min_names)
    return ParquetReader(path) if is_parquet(path) else CsvReader(path, dialect.encoding, required_names, min_names)


def read_batches(reader: Reader, indices: Sequence[int], batch_rows: int) -> Iterator[pa.Table]:
    """Yield the columns at `indices`, in at least one table. All but the last have `batch_rows` rows."""
    pending, n_pending = [], 0
    for block in reader.read_blocks(indices, batch_rows):
        pending.append(block)
        n_pending += len(block)
        while n_pending > batch_rows:
            table = pa.concat_tables(pending)
            yield table[:batch_rows]
            pending, n_pending = [table[batch_rows:]], n_pending - batch_rows
    yield pa.concat_tables(pending)


@contextmanager
def locate_errors(reader: Reader, first_row: int = 0) -> Iterator[None]:
    """Convert a `CellError`, whose rows count from `first_row`, to an error that names the file and the lines."""
    try:
        yield
    except CellError as first:
        locations = reader.locate_rows({first_row + error.row for error in (first, *first.others)})

        def locate(error: CellError) -> str:
            return f"{locations.get(first_row + error.row, reader.source)}, column {error.column!r}"

        raise ValueError(format_cell_errors(first, locate)) from None

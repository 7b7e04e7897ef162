"""Reads CSV and TSV files. Every cell is read as text, so no type is inferred from the first rows."""

import codecs
import csv
import io
import itertools
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from gpuforest.cli.header import MAX_ROWS_ABOVE_HEADER, Header, choose_header, is_blank
from gpuforest.cli.messages import report_summary_row

_SEPARATORS = ",;\t|"
_MIN_BLOCK_BYTES, _BLOCK_BYTES_PER_COLUMN = 2 << 20, 64
"""Arrow reads about thirty blocks ahead, and a row must fit in one."""
_MAX_CELL_CHARACTERS = 1 << 26
"""Bounds the memory that an unmatched quote takes."""


def get_compression(path: Path) -> str | None:
    return "gzip" if path.suffix.lower() == ".gz" else None


class CsvReader:
    """Arrow reads the rows. It does not report line numbers, so Python's `csv` module finds those for errors."""

    def __init__(self, path: Path, encoding: str, required_names: Sequence[str], min_names: int) -> None:
        try:
            self.path, self._encoding = path, codecs.lookup(encoding).name
        except LookupError:
            raise ValueError(
                f"--encoding must be a known encoding, such as utf-8, cp1252 or utf-16; got {encoding!r}."
            ) from None
        csv.field_size_limit(_MAX_CELL_CHARACTERS)
        self.source = str(path)
        self.n_rows: int | None = None
        self.header, self._separator = self._find_header(required_names, min_names)
        header_bytes = sum(len(name.encode()) for name in self.header.names)
        self._block_bytes = max(_MIN_BLOCK_BYTES, _BLOCK_BYTES_PER_COLUMN * len(self.header.names) + header_bytes)

    def _open(self) -> pa.NativeFile:
        return pa.input_stream(pa.OSFile(str(self.path)), get_compression(self.path))

    def _read_lines(self) -> Iterator[str]:
        encoding = "utf-8-sig" if self._encoding == "utf-8" else self._encoding
        try:
            with io.TextIOWrapper(self._open(), encoding, newline="") as text:
                yield from text
        except UnicodeError:
            raise ValueError(
                f"{self.path}: this is not {self._encoding} text. Pass its encoding with --encoding, such as cp1252 "
                "or utf-16."
            ) from None
        except OSError as error:
            raise ValueError(f"{self.path}: {error}") from None

    def _find_header(self, required_names: Sequence[str], min_names: int) -> tuple[Header, str]:
        """Return the header, and the separator that splits it."""
        separators = {}
        for separator in _SEPARATORS:
            reader = csv.reader(self._read_lines(), delimiter=separator)
            with suppress(csv.Error):  # With the wrong separator, a quote may never close.
                for cells in itertools.islice(reader, MAX_ROWS_ABOVE_HEADER + 1):
                    separators[Header(self.source, cells, reader.line_num)] = separator
        header = choose_header(self.source, separators, required_names, min_names)
        return header, separators[header]

    def _iterate_rows(self) -> Iterator[tuple[int, list[str]]]:
        """Yield the line number on which each row starts, and its cells. Raise at the first malformed row."""
        header_end, width = self.header.last_line, len(self.header.names)
        reader = csv.reader(
            itertools.islice(self._read_lines(), header_end, None), delimiter=self._separator, strict=True
        )
        line = header_end + 1
        try:
            for cells in reader:
                if not is_blank(cells):
                    if len(cells) != width:
                        problem = f"the header has {width} fields, but this row has {len(cells)}."
                        raise ValueError(f"{self.path}, line {line}: {problem}")
                    yield line, cells
                line = header_end + reader.line_num + 1
        except csv.Error as error:
            raise ValueError(f"{self.path}, line {line}: a quoted cell is not closed properly ({error}).") from None

    def _check_every_row(self) -> None:
        for line, cells in self._iterate_rows():
            if (n_bytes := len(",".join(cells).encode())) > self._block_bytes:
                problem = f"this row has {n_bytes:,} bytes, but the limit is {self._block_bytes:,}."
                raise ValueError(f"{self.path}, line {line}: {problem} Shorten it, or convert the file to Parquet.")

    def locate_rows(self, rows: Collection[int]) -> dict[int, str]:
        """Return the location of each of `rows`, for an error message."""
        leading_rows = enumerate(itertools.islice(self._iterate_rows(), max(rows) + 1))
        return {row: f"{self.source}, line {line}" for row, (line, _) in leading_rows if row in rows}

    def _handle_invalid_row(self, row: pyarrow.csv.InvalidRow) -> str:
        return "skip" if is_blank(next(csv.reader([row.text], delimiter=self._separator))) else "error"

    def read_blocks(self, indices: Sequence[int], _batch_rows: int) -> Iterator[pa.Table]:
        """Yield the columns at `indices`, in one table or more."""
        schema = pa.schema((str(index), pa.string()) for index in range(len(self.header.names)))
        last_row = schema.empty_table()
        yield last_row.select(indices)
        for block in map(_drop_blank_rows, self._read_all_columns(schema)):
            last_row = block[-1:] if len(block) else last_row
            yield pa.table(block.select(indices))
        report_summary_row(self.source, (cell.as_py() for cells in last_row.columns for cell in cells))

    def _read_all_columns(self, schema: pa.Schema) -> Iterator[pa.RecordBatch]:
        if next(self._iterate_rows(), None) is None:  # Arrow rejects a file that ends with its header.
            return
        read_options = pyarrow.csv.ReadOptions(
            block_size=self._block_bytes,
            skip_rows=self.header.last_line,
            column_names=schema.names,
            encoding=self._encoding,
        )
        parse_options = pyarrow.csv.ParseOptions(
            delimiter=self._separator, newlines_in_values=True, invalid_row_handler=self._handle_invalid_row
        )
        are_quotes_checked = False
        try:
            with self._open() as stream:
                convert_options = pyarrow.csv.ConvertOptions(column_types=schema)
                for block in pyarrow.csv.open_csv(stream, read_options, parse_options, convert_options):
                    # Arrow reads the rows after an unmatched quote as one cell, which then has line breaks.
                    if not are_quotes_checked and any(map(_has_line_break, block.columns)):
                        self._check_every_row()
                        are_quotes_checked = True
                    yield block
        except (pa.ArrowException, OSError, UnicodeError) as error:
            self._check_every_row()
            raise ValueError(f"{self.path}: {error}") from None


def _has_line_break(cells: pa.StringArray) -> bool:
    characters = np.frombuffer(cells.buffers()[2] or b"", np.uint8)
    return bool(((characters == ord("\n")) | (characters == ord("\r"))).any())


def _drop_blank_rows(block: pa.RecordBatch) -> pa.RecordBatch:
    is_blank_row = pa.scalar(True)
    for cells in block.columns:
        is_blank_row = pc.and_(is_blank_row, pc.equal(pc.utf8_trim_whitespace(cells), ""))
        if not is_blank_row.true_count:
            return block
    return block.filter(pc.invert(is_blank_row))

"""Reads one sheet of an Excel workbook. The sheet is held in memory."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from datetime import time, timedelta
from pathlib import Path
from typing import Any

import pyarrow as pa
import python_calamine as calamine

from gpuforest.cli.header import MAX_ROWS_ABOVE_HEADER, Header, choose_header
from gpuforest.cli.messages import report_summary_row
from gpuforest.cli.options import Dialect
from gpuforest.utils.text import format_list


def is_workbook(path: Path) -> bool:
    return path.suffix.lower() in (".xlsx", ".xlsm", ".xlsb", ".xls")


def _read_sheet(path: Path, name: str | None) -> tuple[str, list[list[Any]]]:
    """Return the name and the rows of the sheet `name`, or by default of the first visible one."""
    try:
        with calamine.CalamineWorkbook.from_path(path) as workbook:
            sheets = [sheet for sheet in workbook.sheets_metadata if sheet.typ == calamine.SheetTypeEnum.WorkSheet]
            if name is None:
                name = next((sheet.name for sheet in sheets if sheet.visible == calamine.SheetVisibleEnum.Visible), "")
            if name not in (names := [sheet.name for sheet in sheets]):
                raise ValueError(f"{path}: no sheet is named {name!r}. Pass --sheet with one of {format_list(names)}.")
            sheet = workbook.get_sheet_by_name(name, load_merged_cells=True)
            rows = sheet.to_python(skip_empty_area=False, preserve_errors=True, empty_as_none=True)
    except (calamine.CalamineError, OSError) as error:
        raise ValueError(f"{path}: the workbook cannot be read ({error}).") from None
    for (top, left), (bottom, _) in sheet.merged_cell_ranges:  # A merged cell applies to every row that it spans.
        for row in rows[top + 1 : bottom + 1]:
            row[left : left + 1] = rows[top][left : left + 1]
    return name, rows


class WorkbookReader:
    def __init__(self, path: Path, dialect: Dialect, required_names: Sequence[str], min_names: int) -> None:
        sheet, rows = _read_sheet(path, dialect.sheet)
        self.source, self._decimal_point = f"{path}, sheet {sheet!r}", "," if dialect.decimal_comma else "."
        candidates = (
            Header(self.source, [self._format_cell(cell) or "" for cell in cells], number)
            for number, cells in enumerate(rows[: MAX_ROWS_ABOVE_HEADER + 1], 1)
        )
        self.header = choose_header(self.source, candidates, required_names, min_names)
        self._row_numbers = [
            number
            for number in range(self.header.last_line + 1, len(rows) + 1)
            if any(cell is not None and str(cell).strip() for cell in rows[number - 1])
        ]
        self._rows, self.n_rows = [rows[number - 1] for number in self._row_numbers], len(self._row_numbers)

    def _format_cell(self, cell: Any) -> str | None:
        if isinstance(cell, float):  # A workbook stores integers as floats too.
            return repr(cell).removesuffix(".0").replace(".", self._decimal_point)
        if isinstance(cell, calamine.CellError):
            return cell.value
        return None if cell is None else str(cell)

    def _convert_column(self, index: int) -> pa.Array:
        cells = [row[index] for row in self._rows]
        cell_types = set(map(type, cells)) - {type(None)}
        if cell_types == {float}:
            numbers = pa.array(cells, pa.float64())
            with suppress(pa.ArrowInvalid):
                return numbers.cast(pa.int64())
            return numbers
        if cell_types in ({time}, {timedelta}):
            return pa.array(cells)
        # Anything else is parsed as it would be in a CSV file.
        return pa.array(list(map(self._format_cell, cells)), pa.large_string())

    def locate_rows(self, rows: Collection[int]) -> dict[int, str]:
        """As `CsvReader.locate_rows`."""
        return {row: f"{self.source}, row {self._row_numbers[row]}" for row in rows if row < self.n_rows}

    def read_blocks(self, indices: Sequence[int], _batch_rows: int) -> Iterator[pa.Table]:
        """As `CsvReader.read_blocks`."""
        yield pa.table(list(map(self._convert_column, indices)), list(map(str, indices)))
        report_summary_row(self.source, self._rows[-1] if self._rows else [])

"""Parses columns of text as numbers, times or levels. Columns of any other type are returned unchanged."""

import re
import unicodedata
from collections.abc import Sequence
from contextlib import suppress

import pyarrow as pa
import pyarrow.compute as pc

from gpuforest.cli.messages import print_note
from gpuforest.cli.options import Dialect
from gpuforest.data.columns import Column, is_text, normalize, trim_cells
from gpuforest.data.dates import parse_date, parse_dates
from gpuforest.data.text_content import TextContent
from gpuforest.errors import CellError

_NUMBER_PATTERN = r"(?i)^[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf|infinity)$"
_N_PROBED_CELLS = 256


def parse_numbers(cells: Column, name: str, dialect: Dialect, hint: str = "") -> Column:
    if not is_text(cells):
        return cells
    if not dialect.decimal_comma:
        with suppress(pa.ArrowException):
            return cells.cast(pa.float64())
    texts = pc.ascii_lower(trim_cells(cells))
    # With decimal commas, a point is a thousands separator, and must not parse as a decimal point.
    replacements = [(".", "?"), (",", ".")] if dialect.decimal_comma else []
    for old, new in [*replacements, ("\N{MINUS SIGN}", "-")]:
        texts = pc.replace_substring(texts, old, new)
    for word, number in [("true", "1"), ("false", "0")]:
        texts = pc.if_else(pc.equal(texts, word), pa.scalar(number, texts.type), texts)
    with suppress(pa.ArrowInvalid):
        return texts.cast(pa.float64())
    row = pc.index(pc.match_substring_regex(texts, _NUMBER_PATTERN), False).as_py()
    cell = cells[row].as_py()
    raise CellError(name, row, f"{cell!r} is not a number. {_get_separator_hint(cell, dialect) or hint}".strip())


def _get_separator_hint(cell: str, dialect: Dialect) -> str:
    if not re.fullmatch(r"[-+]?[\d.,]*\d([eE][-+]?\d+)?", cell.strip()):
        return ""
    if dialect.decimal_comma:
        return "With --decimal-comma, a number may have one comma and no point."
    return "For a decimal comma, pass --decimal-comma. Thousands separators are not allowed."


def parse_times(cells: Column, name: str, dialect: Dialect) -> Column:
    if not is_text(cells):
        return cells
    return parse_dates(cells, name, "Pass --date-format, such as %d/%m/%Y.", dialect.date_format)


def _parse_level(cell: str, training_levels: set[str]) -> str | None:
    """A model fitted in Python may have the level with its whitespace, or as an integer or a boolean."""
    text = unicodedata.normalize("NFC", cell.strip())
    spellings = [cell, text, re.sub(r"^(-?\d+)\.0*$", r"\1", text)] if training_levels else []
    if training_levels <= {"true", "false"}:
        spellings.append(text.lower())
    return next((spelling for spelling in spellings if spelling in training_levels), text or None)


def parse_levels(cells: Column, training_levels: Sequence[str] = ()) -> Column:
    """Only an empty cell is missing, since `NA` may be Namibia. Case is significant, since `Co` is not `CO`."""
    if not is_text(cells):
        return cells
    cells, levels = cells.cast(pa.large_string()), set(training_levels)
    distinct = pc.unique(cells.drop_null())
    parsed = pa.array([_parse_level(cell, levels) for cell in distinct.to_pylist()], pa.large_string())
    return cells if parsed.equals(distinct) else parsed.take(pc.index_in(cells, distinct))


def parse_as_kind(cells: Column, name: str, kind: str, levels: list[str], dialect: Dialect) -> Column:
    """`kind` and `levels` are as in `Schema`."""
    cells = normalize(cells, name)
    if kind == "category":
        return parse_levels(cells, levels)
    return parse_times(cells, name, dialect) if kind == "time" else parse_numbers(cells, name, dialect)


def infer_and_parse(cells: Column, name: str, dialect: Dialect) -> Column | None:
    """Parse as numbers or times if most cells resemble those, in which case all must. Otherwise parse as levels.

    Return None for a column of identifiers.
    """
    if not is_text(cells):
        return cells
    hint = f"Correct the value, or pass --categorical-features {name}."
    with suppress(CellError):
        parse_numbers(cells[:_N_PROBED_CELLS], name, dialect)  # Arrow is slow to reject a whole column of text.
        return parse_numbers(cells, name, dialect)
    content, date_format = TextContent(cells), dialect.date_format
    if content.has_dates() or (date_format and parse_date(trim_cells(cells).drop_null()[0].as_py(), date_format)):
        return parse_times(cells, name, dialect)
    if content.has_numbers(skip_missing=True):
        return parse_numbers(cells, name, dialect, hint)  # Raises.
    if quantity := content.find_quantity():
        row, cell = quantity
        if not content.has_few_levels():
            hint = f"Remove units and symbols, or pass --categorical-features {name}."
            raise CellError(name, row, f"{cell!r} is not a number. {hint}")
        print_note(f"Column {name!r} has numbers such as {cell!r}, which count as unordered levels.")
    # The estimator does not inspect the levels of a dictionary again.
    return None if content.has_identifiers() else parse_levels(cells).dictionary_encode().combine_chunks()

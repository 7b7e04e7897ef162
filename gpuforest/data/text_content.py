"""Decides what a column of text holds. As categories, numbers would lose their order, and IDs would predict nothing."""

from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gpuforest.data.columns import Column, as_text, count_texts, trim_cells
from gpuforest.data.dates import DATE_LIKE_PATTERN

_NUMBER_LIKE_PATTERN = r"^\s*[-+<>$€£]?\s*[\d.,' ]*\d\.?([eE][-+]?\d+)?\s*%?\s*$"

_SPACE = r"[\s\p{Zs}]*"
_SIGN = "[-+\N{MINUS SIGN}\N{EN DASH}]?"
_DIGITS = r"(\d+([.,:/'\x{2019}\p{Zs}]\d+)*\.?|[.,]\d+)([eE][-+]?\d+)?"
"""With any separators: those of thousands, decimals, clock times and fractions."""
_CURRENCY = r"([A-Z]{0,3}\p{Sc}|USD|EUR|GBP|CHF|JPY|CNY|RMB|INR|CAD|AUD|BRL|SEK|NOK|DKK|PLN|Rs\.?|kr\.?)"
_PREFIX = rf"[<>=~≤≥≈±]*{_SPACE}\(?{_SIGN}{_CURRENCY}?{_SPACE}\(?{_SIGN}"
_ERROR = rf"((±|\+/?-){_SPACE}{_DIGITS}|\({_DIGITS}\))"
_UNIT = r"""[\p{L}\p{Sc}\p{So}%‰'"\x{2032}\x{2033}/*†(\[]\S{0,15}( \S{1,10}){0,3}"""
_LABELED_DECIMAL = r"\p{L}{1,7}[.:]? \d+[.,]\d+"
"""Such as "pH 7.4", but not "site 7"."""
_QUANTITY_PATTERN = rf"^{_SPACE}({_PREFIX}{_DIGITS}{_SPACE}{_ERROR}?{_SPACE}({_UNIT})?\)?|{_LABELED_DECIMAL}){_SPACE}$"
_CERTAIN_QUANTITY_PATTERN = r"\d[.,:]\d|\p{Sc}"
_ORDINAL_PATTERN = r"^\s*\d+(st|nd|rd|th)\b"
_MAX_UNITS = 2

_MAX_LABELS, _MIN_ROWS_PER_LABEL = 12, 3
_MIN_IDENTIFIERS, _MIN_DISTINCT_FRACTION = 10, 0.8


def has_repeated_levels(column: Column) -> bool:
    """Whether the size of a dictionary rules out identifiers, without a pass over the rows."""
    chunks = column.chunks if isinstance(column, pa.ChunkedArray) else [column]
    n_levels = sum(len(chunk.dictionary) for chunk in chunks)
    return bool(n_levels <= _MIN_DISTINCT_FRACTION * (len(column) - column.null_count))


class TextContent:
    """Every test reads only the distinct values."""

    def __init__(self, column: Column) -> None:
        self._column, (self._values, self._counts) = column, count_texts(column)

    def _match(self, pattern: str) -> np.ndarray:
        return np.asarray(pc.match_substring_regex(self._values, pattern))

    @cached_property
    def _is_present(self) -> np.ndarray:
        return np.asarray(trim_cells(self._values).is_valid())

    def _is_majority(self, mask: np.ndarray, skip_missing: bool = True) -> bool:
        """Whether `mask` holds for most of the distinct values, or for most of the rows."""
        if not mask.any():
            return False
        counted = self._is_present if skip_missing else slice(None)
        return bool(max(mask[counted].mean(), np.average(mask[counted], weights=self._counts[counted])) > 0.5)

    def has_numbers(self, skip_missing: bool) -> bool:
        """Without `skip_missing`, a marker such as "none" counts as text, since it may be a level beside "1"."""
        return self._is_majority(self._match(_NUMBER_LIKE_PATTERN), skip_missing)

    def has_dates(self) -> bool:
        return self._is_majority(self._match(DATE_LIKE_PATTERN))

    def has_few_levels(self) -> bool:
        """Such a column works as a category, whatever it holds."""
        return len(self._counts) <= min(_MAX_LABELS, self._counts.sum() // _MIN_ROWS_PER_LABEL)

    def has_identifiers(self) -> bool:
        """Whether nearly every row has its own value, so that nearly every new row would have an unseen level."""
        if len(self._counts) < _MIN_IDENTIFIERS:
            return False
        counts = self._counts[self._is_present]
        return bool(len(counts) > _MIN_DISTINCT_FRACTION * counts.sum())

    def find_quantity(self) -> tuple[int, str] | None:
        """If most cells are numbers with a unit, a currency or a clock's colon, return the row and text of one."""
        is_quantity = self._match(_QUANTITY_PATTERN)
        if is_quantity.sum() < 2 or not self._is_majority(is_quantity):  # A single one has no order to lose.
            return None
        # Codes such as "12B" and "3fa8" also start with a number, but what follows it varies.
        units = pc.replace_substring_regex(self._values, _SIGN + _DIGITS, "0").dictionary_encode()
        unit_indices = np.asarray(units.indices)
        common_units = np.argsort(-np.bincount(unit_indices, is_quantity), kind="stable")[:_MAX_UNITS]
        is_quantity = is_quantity & (np.isin(unit_indices, common_units) | self._match(_CERTAIN_QUANTITY_PATTERN))
        if not self._is_majority(is_quantity & ~self._match(_ORDINAL_PATTERN)):
            return None
        example = self._values[int(np.argmax(is_quantity & ~self._match(r"^[-+.\d]+$")))]
        return pc.index(as_text(self._column), example).as_py(), example.as_py()

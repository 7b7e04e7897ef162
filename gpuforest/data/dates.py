"""Recognizes and parses dates that are written as text."""

from contextlib import suppress
from datetime import datetime

import pyarrow as pa
import pyarrow.compute as pc

from gpuforest.data.columns import Column, trim_cells
from gpuforest.errors import CellError

_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
DATE_LIKE_PATTERN = (
    rf"(?i)^\s*(\d{{4}}[-/.][01]?\d[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{{2,4}}"
    rf"|\d\d?[- ]{_MONTH}[- ]\d{{2,4}}|{_MONTH} \d\d?,? \d{{4}})([ T]\d\d?:.*)?\s*$"
)
_DATE_FORMATS = ["%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%d %b %Y", "%d %B %Y", "%d-%b-%Y", "%b %d, %Y", "%B %d, %Y"]
_UNAMBIGUOUS_FORMATS = [day + time for time in ("", " %H:%M:%S", " %H:%M", " %H:%M:%S.%f") for day in _DATE_FORMATS]
_TIME_TYPE = pa.timestamp("us")


def parse_date(text: str, date_format: str | None) -> datetime | None:
    if date_format:
        with suppress(ValueError):
            return datetime.strptime(text, date_format)
    with suppress(ValueError):
        return datetime.fromisoformat(text)
    for candidate_format in _UNAMBIGUOUS_FORMATS:
        with suppress(ValueError):
            return datetime.strptime(text, candidate_format)
    return None


def parse_dates(cells: Column, name: str | int, hint: str, date_format: str | None = None) -> Column:
    """Return times in UTC. A time without a zone is assumed to be UTC. `hint` ends the message of an error."""
    texts = trim_cells(cells)
    for arrow_type in () if date_format else (_TIME_TYPE, pa.timestamp("us", "UTC")):
        with suppress(pa.ArrowInvalid):
            return texts.cast(arrow_type).cast(_TIME_TYPE)
    distinct, times = pc.unique(texts.drop_null()), []
    for text in distinct.to_pylist():
        times.append(parse_date(text, date_format))
        if times[-1] is None:
            raise CellError(name, pc.index(texts, text).as_py(), f"{text!r} is not a date, or is ambiguous. {hint}")
    return pa.array(times, _TIME_TYPE).take(pc.index_in(texts, distinct))

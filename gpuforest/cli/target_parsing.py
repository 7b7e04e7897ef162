"""Parses the target columns of a training file, with null for a missing target."""

from contextlib import suppress

import pyarrow as pa
import pyarrow.compute as pc

from gpuforest.cli.messages import print_note
from gpuforest.cli.options import Dialect
from gpuforest.cli.parsing import parse_levels, parse_numbers
from gpuforest.data.columns import MISSING_MARKERS, Column, is_text, trim_cells
from gpuforest.errors import CellError

_CODE_PATTERN = r"(?i)^(0\d+|\d{16,}|true|false)$"
"""Labels that parse as numbers, but would not be written back as they were."""
_MISSING_LABELS = [
    *(spelling for marker in MISSING_MARKERS if marker != "none" for spelling in (marker, marker.upper())),
    *("NaN", "Null", "N/a"),
]
"""Not "none", which is a common class, or "Na", which is sodium."""


def find_missing_targets(cells: Column, name: str, is_label: bool) -> Column:
    """Return a boolean for each cell."""
    if not is_text(cells):
        return pc.is_null(cells, nan_is_null=True)
    if not is_label:
        return trim_cells(cells).is_null()
    labels = parse_levels(cells)
    is_missing = pc.or_kleene(labels.is_null(), pc.is_in(labels, pa.array(_MISSING_LABELS, labels.type)))
    others = pc.unique(labels.filter(pc.invert(is_missing)))
    is_na = pc.equal(labels, "NA").fill_null(False)
    if pc.any(is_na).as_py() and pc.all(pc.match_substring_regex(others, "^[A-Z]{2}$")).as_py():
        print_note(f"Column {name!r} holds two-letter codes, so 'NA' is a class. Leave a missing target blank.")
        return pc.and_not(is_missing, is_na)
    return is_missing


def parse_labels(cells: Column, name: str, dialect: Dialect) -> Column:
    """Return numbers if every label is one, so that they are checked and typed as they would be in Python."""
    labels = parse_levels(cells)
    if not is_text(labels) or pc.any(pc.match_substring_regex(pc.unique(labels), _CODE_PATTERN)).as_py():
        return labels
    try:
        numbers = parse_numbers(labels, name, dialect)
    except CellError:
        return labels
    if numbers.null_count:  # A label such as "none".
        return labels
    with suppress(pa.ArrowInvalid):
        return numbers.cast(pa.int64())
    return numbers

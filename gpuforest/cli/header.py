"""Finds the header row, and columns by name, ignoring case, whitespace and underscores."""

import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence

from gpuforest.utils.text import format_list

MAX_ROWS_ABOVE_HEADER = 100


def is_blank(cells: Sequence[str]) -> bool:
    return not "".join(cells).strip()


def normalize_name(name: str) -> str:
    """Return a key that is equal for names that differ only in case, whitespace, underscores or Unicode form."""
    return " ".join(unicodedata.normalize("NFKC", name).replace("_", " ").split()).casefold()


class Header:
    def __init__(self, source: str, names: Sequence[str], last_line: int = 0) -> None:
        """`source` names the file in errors. `last_line` is the line or sheet row on which the header ends."""
        self._source, self.names, self.last_line = source, list(names), last_line
        self._indices_by_key: dict[str, list[int]] = defaultdict(list)
        for index, name in enumerate(names):
            self._indices_by_key[normalize_name(name)].append(index)

    def find_matches(self, name: str) -> list[int]:
        """An exact match takes precedence, since `T` and `t` may both be columns."""
        indices = self._indices_by_key.get(normalize_name(name), [])
        return [index for index in indices if self.names[index].strip() == name.strip()] or indices

    def find_missing(self, names: Sequence[str]) -> list[str]:
        return [name for name in names if not self.find_matches(name)]

    def require_columns(self, names: Sequence[str]) -> None:
        if missing := self.find_missing(names):
            raise ValueError(
                f"{self._source}: no column is named {format_list(missing)}. It has {format_list(self.names)}."
            )

    def find_columns(self, names: Sequence[str]) -> list[int]:
        """Return the index of each name. Raise unless each matches exactly one column, and all differ."""
        self.require_columns(names)
        names_by_index: dict[int, str] = {}
        for name in names:
            index, *others = self.find_matches(name)
            if others:
                raise ValueError(f"{self._source}: more than one column is named {name!r}.")
            if index in names_by_index:
                raise ValueError(f"{self._source}: {names_by_index[index]!r} and {name!r} name the same column.")
            names_by_index[index] = name
        return list(names_by_index)


def choose_header(source: str, candidates: Iterable[Header], required_names: Sequence[str], min_names: int) -> Header:
    """Return the first row that has all `required_names`. If none has, raise for the closest match."""

    def measure_mismatch(header: Header) -> tuple[int, bool, int, int]:
        n_names = sum(bool(name.strip()) for name in header.names)
        return len(header.find_missing(required_names)), n_names < min_names, header.last_line, -n_names

    best = min((header for header in candidates if not is_blank(header.names)), key=measure_mismatch, default=None)
    if best is None:
        raise ValueError(f"{source}: the file is empty.")
    best.require_columns(required_names)
    return best

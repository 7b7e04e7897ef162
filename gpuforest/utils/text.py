"""Formats users' text for messages, terminals and plots."""

import unicodedata
from collections.abc import Iterable

_MAX_LIST_ITEMS = 10
_JOINERS = "\N{ZERO WIDTH JOINER}\N{ZERO WIDTH NON-JOINER}"


def format_list(items: Iterable[object]) -> str:
    texts = [repr(item) for item in items]
    n_omitted = len(texts) - _MAX_LIST_ITEMS
    return ", ".join(texts[:_MAX_LIST_ITEMS]) + (f" and {n_omitted:,} more" if n_omitted > 0 else "")


def escape_unprintable(text: str) -> str:
    """Show control characters as Python escapes. A terminal would obey them, and XML forbids them."""
    return "".join(
        char if char.isprintable() or char in _JOINERS or unicodedata.category(char) == "Zs" else ascii(char)[1:-1]
        for char in text
    )

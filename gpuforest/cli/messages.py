"""Formats the commands' output, notes and errors."""

import sys
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import typer

from gpuforest.utils.text import escape_unprintable

_SUMMARY_LABELS = {"total", "totals", "grand total", "sum", "average", "mean"}


def print_field(label: str, value: object) -> None:
    print(escape_unprintable(f"{label:<22}{value}"), flush=True)


def print_note(message: object, severity: str = "Note") -> None:
    """Print one line to standard error."""
    print(escape_unprintable(f"{severity}: {' '.join(str(message).splitlines())}"), file=sys.stderr)


def report_summary_row(source: str, last_row: Iterable[object]) -> None:
    if any(str(cell).strip(" :").lower() in _SUMMARY_LABELS for cell in last_row):
        print_note(f"{source}: the last row looks like a total or an average, and is read as data.")


def _format_error(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}."
    return str(error) or type(error).__name__


@contextmanager
def report_errors() -> Iterator[None]:
    """Exit with one line and status 1 on an error that a user can correct. Any other is a bug, and has a traceback."""
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_: print_note(message, "Warning")
            yield
    except BrokenPipeError:
        raise  # Typer exits silently when the reader of a pipe has closed it.
    except (ValueError, OSError, RuntimeError, ImportError, MemoryError) as error:
        print_note(_format_error(error), "Error")
        raise typer.Exit(1) from None

"""Combines and renumbers `CellError`s, so that one error reports every invalid column."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from gpuforest.errors import CellError

Item = TypeVar("Item")
Result = TypeVar("Result")


class CellTypeError(CellError, TypeError):
    """A cell is neither text nor a number, for which scikit-learn expects a `TypeError`."""


def map_columns(function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """Call `function` on every item, and only then raise the first `CellError`, with the rest as its `others`."""
    results, errors = [], []
    for item in items:
        try:
            results.append(function(item))
        except CellError as error:
            errors += [type(error)(error.column, error.row, error.problem), *error.others]
    if errors:
        first, *others = errors
        raise type(first)(first.column, first.row, first.problem, others)
    return results


@contextmanager
def renumber_error_rows(get_input_row: Callable[[int], int]) -> Iterator[None]:
    """Convert the rows of a `CellError` from indices in a part of the input to indices in all of it."""

    def renumber(error: CellError) -> CellError:
        return type(error)(error.column, int(get_input_row(error.row)), error.problem, map(renumber, error.others))

    try:
        yield
    except CellError as error:
        raise renumber(error) from None

"""The exceptions that callers may need to distinguish. All are subclasses of `ValueError`."""

from collections.abc import Callable, Iterable

_MAX_DESCRIBED_COLUMNS = 20


class CellError(ValueError):
    """Raised for an invalid value in one cell of the input.

    Parameters
    ----------
    column : str or int
        Name of the column, or its index if the columns have no names.
    row : int
        Index of the first invalid row.
    problem : str
        The value that was found, and what is allowed.
    others : iterable of CellError, default=()
        The first error in each of the other invalid columns.

    Attributes
    ----------
    column : str or int
        As given.
    row : int
        As given.
    problem : str
        As given.
    others : tuple of CellError
        As given. The message includes them.

    Examples
    --------
    >>> from gpuforest import CellError, RandomForestRegressor
    >>> try:
    ...     RandomForestRegressor().fit([[0.0], [float("inf")]], [0, 1])
    ... except CellError as error:
    ...     print(error.column, error.row)
    0 1
    """

    def __init__(self, column: str | int, row: int, problem: str, others: Iterable["CellError"] = ()) -> None:
        self.column, self.row, self.problem, self.others = column, row, problem, tuple(others)
        super().__init__(column, row, problem, *([self.others] if self.others else []))

    def __str__(self) -> str:
        return format_cell_errors(self, lambda error: f"Column {error.column!r}, row {error.row}")


def format_cell_errors(first: CellError, locate: Callable[[CellError], str]) -> str:
    """Return one message for `first` and its `others`. Past a limit, it gives only the names of their columns."""
    errors = [first, *first.others]
    message = " ".join(f"{locate(error)}: {error.problem}" for error in errors[:_MAX_DESCRIBED_COLUMNS])
    if remaining := errors[_MAX_DESCRIBED_COLUMNS:]:
        message += f" Also invalid: {', '.join(repr(error.column) for error in remaining)}."
    return message


class NotCalibratedError(ValueError, AttributeError):
    """Raised when a result requires more out-of-bag samples or members than the model has.

    It is also an `AttributeError`, so `hasattr` returns False for an `oob_*` attribute that is unavailable.

    Examples
    --------
    >>> from gpuforest import NotCalibratedError, RandomForestRegressor
    >>> forest = RandomForestRegressor(4, bootstrap=False).fit([[0], [1]], [0, 1])
    >>> try:
    ...     forest.predict_interval([[0]])
    ... except NotCalibratedError as error:
    ...     print(error)
    Out-of-bag estimates require bootstrap=True; got bootstrap=False.
    """


class ModelFileError(ValueError):
    """Raised for a file that is truncated, corrupt, from a newer version of gpuforest, or not a model.

    Examples
    --------
    >>> from pathlib import Path
    >>> import gpuforest
    >>> _ = Path("table.csv").write_text("x,y")
    >>> try:
    ...     gpuforest.load("table.csv")
    ... except gpuforest.ModelFileError:
    ...     print("not a model")
    not a model
    """

"""The names, kinds and levels of the training columns."""

from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

import numpy as np

from gpuforest.utils.text import escape_unprintable

Kind: TypeAlias = Literal["number", "time", "category", "identifier"]

UNSEEN_LEVEL = -1.0
"""The level index of a category that did not occur in training."""


@dataclass(frozen=True, eq=False)
class Schema:
    """The columns of a training table, as an estimator's `schema_` describes them.

    Attributes
    ----------
    names : list of str or None
        Column names, or None if the table had none.
    kinds : list of str
        For each column, "number", "time", "category", or "identifier" for text that is distinct in nearly every row.
        The model ignores an identifier.
    levels : list of list of str
        For each column, the levels of a category as text, most frequent first. Empty for other kinds.
    time_types : list of str or None
        For each column of kind "time", "dates", "durations" or "times of day". Empty for other kinds. None if there
        is no such column, and in a model from gpuforest 0.1.0, whose time columns accept all three.
    has_text_names : bool
        Whether every column name was a string in the table, and not an integer such as pandas assigns by default.
    target_names : list of str or None
        The name of each column of `y`. None unless `y` was a named series, or a table with distinct text names.

    Examples
    --------
    >>> from gpuforest import RandomForestRegressor
    >>> schema = RandomForestRegressor(2).fit([[0.5, "a"], [1.5, "b"]], [0, 1]).schema_
    >>> schema.kinds, schema.levels
    (['number', 'category'], [[], ['a', 'b']])
    """

    names: list[str] | None
    kinds: list[str]
    levels: list[list[str]]
    time_types: list[str] | None = None
    has_text_names: bool = False
    target_names: list[str] | None = None

    def __len__(self) -> int:
        return len(self.kinds)

    @property
    def categorical(self) -> np.ndarray:
        """Boolean mask of the categorical columns."""
        return np.array([kind == "category" for kind in self.kinds])

    def get_label(self, feature: int) -> str | int:
        """Return the label by which errors refer to a column.

        Parameters
        ----------
        feature : int
            Index of the column.

        Returns
        -------
        str or int
            Its name, or its index if the columns have no names.
        """
        return self.names[feature] if self.names else feature

    def get_display_name(self, feature: int) -> str:
        """Return the name of a column in plots and printed trees.

        Parameters
        ----------
        feature : int
            Index of the column.

        Returns
        -------
        str
            Its name, or `x[index]` if the columns have no names.
        """
        return escape_unprintable(self.names[feature]) if self.names else f"x[{feature}]"

    def select(self, features: list[int]) -> "Schema":
        """Return the schema of some of the columns.

        Parameters
        ----------
        features : list of int
            Indices of the columns.

        Returns
        -------
        Schema
            Those columns, in that order.
        """
        names = self.names and [self.names[feature] for feature in features]
        time_types = self.time_types and [self.time_types[feature] for feature in features]
        kinds, levels = [self.kinds[f] for f in features], [self.levels[f] for f in features]
        return Schema(names, kinds, levels, time_types, self.has_text_names, self.target_names)


def find_columns(selection: Any, names: list[str] | None, n_columns: int, parameter: str) -> list[int]:
    """Return the indices of the columns that `selection` gives by name, by index or as a mask."""
    items = list(selection) if np.iterable(selection) and not isinstance(selection, str) else [selection]
    if len(items) == n_columns and all(isinstance(item, bool | np.bool_) for item in items):
        return np.flatnonzero(items).tolist()
    indices = []
    for item in items:
        if isinstance(item, str) and names and item in names:
            indices.append(names.index(item))
        elif isinstance(item, int | np.integer) and not isinstance(item, bool) and 0 <= item < n_columns:
            indices.append(int(item))
        else:
            raise ValueError(
                f"{parameter} must hold column names, indices below {n_columns}, or one boolean for each "
                f"column; got {item!r}."
            )
    return indices

"""A model from another library: its trees in Treelite, and what Treelite does not record."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import treelite


@dataclass(frozen=True)
class SourceModel:
    trees: treelite.Model
    feature_names: Sequence[str] | None = None
    labels: np.ndarray | None = None
    """Of a classifier, ascending. None means 0, 1 and so on."""
    is_regressor: bool = False
    """Whether `predict` returns the transformed scores, even under a binary objective."""
    categories: Mapping[int, Sequence[Any]] = field(default_factory=dict)
    """By feature: the value that each code in the splits stands for, where the model records that."""
    arrays_hold_codes: bool = True
    """Whether a numeric array holds the codes of `categories`, and not their values."""
    has_float32_input: bool = False
    """Whether the library rounds a value to float32 before it compares it with a threshold."""
    zero_tolerance: float = 0.0
    """The library reads a value of at most this magnitude as 0."""
    missing_value: float = np.nan
    """A value that counts as missing, as NaN does."""
    codes_can_be_missing: bool = True
    """Whether `missing_value` also applies to the features that have categorical splits."""
    absent_is_missing: bool = False
    """Whether an entry that a sparse matrix lacks is missing, and not 0."""
    n_trees: int | None = None
    """How many of the first trees predict; None means all."""


def is_from_library(model: Any, library: str) -> bool:
    """Return whether the class of `model`, or a base class, is from `library`, without importing that."""
    return any(base.__module__.partition(".")[0] == library for base in type(model).__mro__)

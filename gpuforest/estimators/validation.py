"""Constraints on parameters. A violation raises an error that names the parameter, its value and what is allowed."""

import numbers
import reprlib
import warnings
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpuforest.backends import DEVICE_PATTERN, as_native_array
from gpuforest.data.bootstrap import Bags
from gpuforest.utils.arrays import to_host

_INT32_MAX = 2**31 - 1


@dataclass(frozen=True)
class Constraint:
    """A predicate with its description. `a | b` allows the values that either allows."""

    allows: Callable[[Any], Any]
    description: str

    def __or__(self, other: "Constraint") -> "Constraint":
        return Constraint(
            lambda value: self.allows(value) or other.allows(value), f"{self.description}, or {other.description}"
        )

    def check(self, name: str, value: Any) -> None:
        if not self.allows(value):
            raise ValueError(f"{name} must be {self.description}; got {value!r}.")


def _is_integer(value: Any) -> bool:
    return isinstance(value, numbers.Integral) and not isinstance(value, bool)


def _is_real(value: Any) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool)


def require_integer(minimum: int, maximum: int = _INT32_MAX) -> Constraint:
    bounds = f">= {minimum}" if maximum == _INT32_MAX else f"from {minimum} to {maximum:,}"
    return Constraint(lambda value: _is_integer(value) and minimum <= value <= maximum, f"an integer {bounds}")


def require_one_of(*options: str) -> Constraint:
    return Constraint(lambda value: isinstance(value, str) and value in options, " or ".join(map(repr, options)))


def require_instance(cls: Any, description: str) -> Constraint:
    return Constraint(lambda value: isinstance(value, cls), description)


NONE = Constraint(lambda value: value is None, "None")
BOOLEAN = require_instance(bool | np.bool_, "True or False")
FINITE = Constraint(lambda value: np.isscalar(value) and np.isreal(value) and np.isfinite(value), "a finite number")
POSITIVE = Constraint(lambda value: _is_real(value) and 0 < value < np.inf, "a finite number > 0")
NON_NEGATIVE = Constraint(lambda value: _is_real(value) and 0 <= value < np.inf, "a finite number >= 0")
FRACTION = Constraint(lambda value: _is_real(value) and 0 < value <= 1, "a number in (0, 1]")
FLOAT_FRACTION = Constraint(lambda value: FRACTION.allows(value) and not _is_integer(value), "a float in (0, 1]")
PROBABILITY = Constraint(lambda value: _is_real(value) and 0 < value < 1, "a number in (0, 1)")
SEQUENCE = Constraint(lambda value: np.iterable(value) and not isinstance(value, str | dict), "a list")
CLASS_WEIGHT = NONE | require_one_of("balanced") | require_instance(dict, "a dictionary")
MONOTONIC_CST = NONE | Constraint(
    lambda value: (
        (isinstance(value, dict) or (SEQUENCE.allows(value) and isinstance(value, Collection)))
        and all(
            _is_real(sign) and sign in (-1, 0, 1) for sign in (value.values() if isinstance(value, dict) else value)
        )
    ),
    "a list or dictionary whose values are -1, 0 or 1",
)
DEVICE = Constraint(
    lambda value: isinstance(value, str) and DEVICE_PATTERN.fullmatch(value), "'auto', 'cpu', 'cuda' or 'cuda:N'"
)
N_JOBS = NONE | Constraint(lambda value: _is_integer(value) and value != 0, "a nonzero integer")


def resolve_index(name: str, index: int, length: int) -> int:
    """Validate an index into a sequence, which may be negative. Return the non-negative index."""
    require_integer(-length, length - 1).check(name, index)
    return int(index) % length


def resolve_target(target: Any, n_targets: int) -> int:
    """Validate the index of a regressor's target. It may be None if there is only one."""
    if target is None and n_targets == 1:
        return 0
    require_integer(0, n_targets - 1).check("target", target)
    return int(target)


def read_real_array(values: Any, name: str, max_ndim: int) -> np.ndarray:
    """Return a number, or an array of numbers on any device, as a float64 host array of at least one dimension."""
    array = to_host(as_native_array(values))
    if array.dtype.kind not in "biuf" or array.ndim > max_ndim or np.isnan(array).any():
        raise ValueError(
            f"{name} must hold numbers other than NaN, in at most {max_ndim} dimension(s); got {reprlib.repr(values)}."
        )
    return np.array(array, np.float64, ndmin=1)


def read_quantile_levels(quantiles: Any) -> np.ndarray:
    levels = read_real_array(quantiles, "quantiles", max_ndim=1)
    if not len(levels) or levels.min() <= 0 or levels.max() >= 1:
        raise ValueError(f"quantiles must be one or more numbers in (0, 1); got {reprlib.repr(quantiles)}.")
    return levels


def warn_if_too_few_members(bags: Bags, stacklevel: int) -> None:
    """For `method="pointwise"`. `stacklevel` is as in a call to `warnings.warn` by the caller."""
    n_members, n_blocks = bags.counts.shape
    if n_members < n_blocks:
        warnings.warn(
            f"method='pointwise' requires at least as many members as blocks, or it is mostly noise; got "
            f"n_estimators={n_members} and {n_blocks:,} blocks. Raise n_estimators, lower n_blocks, or use the "
            "default method.",
            stacklevel=stacklevel + 1,
        )

"""Targets, labels, sample weights and groups. They are small compared with `X`, and stay on the host."""

from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils import column_or_1d

from gpuforest.errors import CellError
from gpuforest.utils.arrays import Array, get_namespace, to_host

_MAX_MEDIAN_ROWS = 1 << 16
MAX_TARGET = 1e140
"""Sums of squares of larger targets could overflow."""
_MAX_LOG_OFFSET = 100


def as_row_array(values: Any, name: str, n_rows: int) -> np.ndarray:
    """Convert the parameter `name` to an array with one entry for each row of `X`."""
    if sparse.issparse(values):
        raise ValueError(f"{name} must be dense; got a sparse matrix.")
    array = np.asarray(values)
    if np.ma.is_masked(values):
        array = np.where(values.mask, np.array(None), array)
    if array.ndim == 0 or len(array) != n_rows:
        raise ValueError(f"{name} must have {n_rows} rows, as X does; got shape {array.shape}.")
    return array


def read_target_names(y: Any) -> list[str] | None:
    """Return the name of a series, or the column names of a table. Return None unless they are distinct strings."""
    columns = getattr(y, "column_names", getattr(y, "columns", None))
    names = [getattr(y, "name", None)] if columns is None else list(columns)
    is_valid = all(isinstance(name, str) and name for name in names) and len(set(names)) == len(names)
    return list(map(str, names)) if is_valid else None


def _check_cells(is_invalid: np.ndarray, values: np.ndarray, name: str, requirement: str) -> None:
    """Raise `CellError` for the first invalid cell, if there is one."""
    if is_invalid.any():
        row, *column = np.argwhere(is_invalid)[0].tolist()
        label = f"{name}[{column[0]}]" if column and values.shape[1] > 1 else name
        cell = values[is_invalid][:1].tolist()[0]
        raise CellError(label, row, f"found {'NaN' if _is_missing(cell) else repr(cell)}, but {requirement}.")


def _is_missing(cell: Any) -> bool:
    # pandas is optional, so `pandas.NA` is recognized by the name of its type.
    return cell is None or type(cell).__name__ == "NAType" or cell != cell


def _find_missing(values: np.ndarray) -> np.ndarray:
    return np.vectorize(_is_missing, [bool])(values) if values.dtype == object else values != values


def _as_floats(values: np.ndarray, name: str) -> np.ndarray:
    if values.dtype.kind == "c":
        raise ValueError(f"Complex data not supported: {name} must be real; got dtype {values.dtype}.")
    if values.dtype.kind not in "biuf":
        values = np.where(_find_missing(values), np.nan, values.astype(object))
        is_number = np.vectorize(lambda cell: hasattr(cell, "__float__") and not isinstance(cell, str), [bool])
        _check_cells(~is_number(values), values, name, "the value must be a number")
    return values.astype(np.float64)


def read_weights(sample_weight: np.ndarray) -> np.ndarray:
    """Validate `sample_weight`, and return it as float64."""
    if sample_weight.ndim != 1:
        raise ValueError(f"sample_weight must have 1 dimension; got shape {sample_weight.shape}.")
    weights = _as_floats(sample_weight, "sample_weight")
    is_valid = np.isfinite(weights) & (weights >= 0)
    _check_cells(~is_valid, weights, "sample_weight", "a weight must be finite and non-negative")
    if not weights.any():
        raise ValueError("sample_weight must have a positive value; every weight is zero.")
    return weights


def has_missing_targets(y: np.ndarray) -> bool:
    """Return whether `y` has several columns, and a missing value."""
    return y.ndim == 2 and y.shape[1] > 1 and bool(_find_missing(y).any())


def read_targets(y: np.ndarray, name: str = "y", allow_missing: bool = False) -> np.ndarray:
    """Validate regression targets, and return them as float64 (rows, targets), with NaN for a missing one."""
    if y.ndim > 2 or y.size == 0 < len(y):
        raise ValueError(f"{name} must have shape (n_samples,) or (n_samples, n_targets); got shape {y.shape}.")
    targets = _as_floats(y if y.ndim == 2 else y[:, None], name)
    is_valid = np.abs(targets) <= MAX_TARGET
    if allow_missing:
        is_valid |= np.isnan(targets)
    elif targets.shape[1] > 1:
        requirement = "a target must be finite. Only RandomForestRegressor accepts rows that lack some targets"
        _check_cells(np.isnan(targets), targets, name, requirement)
    _check_cells(~is_valid, targets, name, f"a target must be finite and at most {MAX_TARGET:g} in magnitude")
    return np.ascontiguousarray(targets)


def read_offsets(offset: np.ndarray, name: str, is_logarithm: bool) -> np.ndarray:
    """Validate the known term of each row's score, and return it as float64."""
    if offset.ndim != 1:
        raise ValueError(f"{name} must have 1 dimension; got shape {offset.shape}.")
    offsets, limit = _as_floats(offset, name), _MAX_LOG_OFFSET if is_logarithm else MAX_TARGET
    requirement = f"an offset must be finite and at most {limit:g} in magnitude"
    remedy = ". With this loss, it is the logarithm of the exposure" if is_logarithm else ""
    _check_cells(~(np.abs(offsets) <= limit), offsets, name, requirement + remedy)
    return offsets


def find_exact_offset(targets: Array) -> np.ndarray:
    """Return the median of a sample of each target if it can be subtracted without rounding error, and otherwise 0.

    Subtracting it makes the rounding of residuals independent of any constant that is added to the target.
    """
    xp = get_namespace(targets)
    median = xp.median(targets[:: len(targets) // _MAX_MEDIAN_ROWS + 1], axis=0)
    return to_host(xp.where(((targets - median) + median == targets).all(axis=0), median, 0.0))


def factorize(values: np.ndarray, name: str) -> tuple[np.ndarray, np.ndarray]:
    """Return the distinct values in order of appearance, and each row's int32 index among them.

    Unlike a sorted order, this order does not change when the values are renamed.
    """
    _check_cells(_find_missing(values), values, name, "missing values are not allowed")
    try:
        distinct, first_rows, indices = np.unique(values, return_index=True, return_inverse=True)
    except TypeError:
        raise ValueError(f"{name} must hold comparable values; got mixed types, such as text and numbers.") from None
    order = np.argsort(first_rows)
    return distinct[order], np.argsort(order).astype(np.int32)[indices]


def factorize_labels(y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Validate class labels, and `factorize` them."""
    y = column_or_1d(y, warn=True)
    if y.dtype.kind == "f":
        _check_cells(~np.isfinite(y), y, "y", "a label must be finite")
    labels, indices = factorize(y, "y")
    is_fraction = np.array([isinstance(label, float) and not label.is_integer() for label in labels.tolist()], bool)
    _check_cells(is_fraction[indices], y, "y", "a classifier requires discrete labels (Unknown label type: continuous)")
    return labels, indices


def find_label_indices(y: np.ndarray, labels: np.ndarray, name: str) -> np.ndarray:
    """Return the int32 index in `labels` of each value of `y`."""
    index_by_label = {label: index for index, label in enumerate(labels.tolist())}
    indices = np.array([index_by_label.get(label, -1) for label in column_or_1d(y).tolist()], np.int32)
    _check_cells(indices < 0, y.reshape(-1), name, "a label must occur in the training data")
    return indices

"""Converts `monotonic_cst` to the signs that the growers take."""

import reprlib
from typing import Any

import numpy as np

from gpuforest.data.classes import Classes
from gpuforest.data.schema import Schema, find_columns


def read_monotonic_signs(monotonic_cst: Any, schema: Schema) -> np.ndarray | None:
    """Return int32 (features,), or None if no feature is constrained. The values are already validated."""
    if monotonic_cst is None:
        return None
    signs = np.zeros(len(schema), np.int32)
    if isinstance(monotonic_cst, dict):
        for key, sign in monotonic_cst.items():
            is_index = isinstance(key, int | np.integer) and not isinstance(key, bool) and 0 <= key < len(schema)
            if not is_index and key not in (schema.names or ()):
                raise ValueError(
                    f"The keys of monotonic_cst must be column names of X, or indices below {len(schema)}; got {key!r}."
                )
            signs[find_columns(key, schema.names, len(schema), "monotonic_cst")] = sign
    elif len(monotonic_cst) == len(schema):
        labels = list(map(str, monotonic_cst.keys())) if hasattr(monotonic_cst, "keys") else []
        if schema.has_text_names and labels != schema.names and set(labels) & set(schema.names or ()):
            raise ValueError(
                "A Series as monotonic_cst is read by position, but its index differs from the columns of X; "
                f"got {reprlib.repr(labels)}. Pass monotonic_cst.to_dict() to match by name."
            )
        signs[:] = list(monotonic_cst)
    else:
        raise ValueError(
            f"monotonic_cst must have one value for each of the {len(schema)} columns of X; "
            f"got {len(monotonic_cst)}: {reprlib.repr(monotonic_cst)}."
        )
    for feature in np.flatnonzero(signs).tolist():
        if schema.kinds[feature] not in ("number", "time"):
            raise ValueError(
                f"monotonic_cst must be 0 for column {schema.get_label(feature)!r}, since its values are not ordered "
                f"(its kind is {schema.kinds[feature]!r}); got {signs[feature]}."
            )
    return signs if signs.any() else None


def orient_class_signs(signs: np.ndarray | None, classes: Classes | None) -> np.ndarray | None:
    """A classifier's signs are for `classes_[1]`, and its trees predict class index 1."""
    if signs is None or classes is None:
        return signs
    if len(classes) > 2:
        raise ValueError(f"monotonic_cst requires at most 2 classes; got {len(classes)}.")
    return -signs if classes.labels[-1] < classes.labels[0] else signs


def require_obeyed_signs(signs: np.ndarray | None, previous_signs: np.ndarray | None, schema: Schema) -> None:
    """Raise if a warm start would continue trees that may violate `signs`."""
    if signs is not None and len(features := np.flatnonzero(signs * (signs != previous_signs))):
        raise ValueError(
            "With warm_start=True, monotonic_cst may hold only constraints that the earlier trees had; got a new one "
            f"for column {schema.get_label(int(features[0]))!r}."
        )

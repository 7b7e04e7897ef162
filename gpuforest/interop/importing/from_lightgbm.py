"""Reads LightGBM's estimators, boosters and model files."""

import json
import re
import tempfile
import warnings
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import treelite
from sklearn.base import is_regressor

from gpuforest.interop.importing.source import SourceModel
from gpuforest.utils.text import format_list

_ZERO_TOLERANCE = float(np.float32(1e-35))
# The bits of a split's `decision_type`.
_CATEGORICAL, _MISSING_MASK, _ZERO_IS_MISSING = 0b0001, 0b1100, 0b0100


def read_lightgbm_model(model: Any) -> SourceModel:
    """`model` is a `Booster` or a scikit-learn style estimator. Both predict with the rounds up to the best."""
    if not hasattr(model, "get_params"):
        return read_lightgbm_text(model.model_to_string())
    source = read_lightgbm_text(model.booster_.model_to_string())
    return replace(source, labels=getattr(model, "classes_", None), is_regressor=is_regressor(model))


def read_lightgbm_text(text: str) -> SourceModel:
    if _find_field(text, "is_linear=", "1"):
        raise NotImplementedError("linear_tree=True is unsupported, since the leaves are not constant.")
    if "\nend of trees\n" not in text:  # Treelite would read the trees that are there.
        raise NotImplementedError("the file is truncated.")
    rewritten = re.sub(r"(?m)(?<=^decision_type=).+", _replace_zero_with_nan, text)
    with tempfile.TemporaryDirectory() as directory:  # Without LightGBM, Treelite reads only files.
        path = Path(directory, "model.txt")
        path.write_text(rewritten, "utf-8")
        trees = treelite.frontend.load_lightgbm_model(path)
    names = _find_field(text, "feature_names=").split(" ")
    category_lists = json.loads(_find_field(text, "pandas_categorical:") or "null") or []
    return SourceModel(
        trees,
        feature_names=None if names == [f"Column_{index}" for index in range(len(names))] else names,
        categories=_assign_categories(category_lists, _find_field(text, "feature_infos=").split(" ")),
        zero_tolerance=_ZERO_TOLERANCE,
        missing_value=np.nan if rewritten == text else 0.0,
        codes_can_be_missing=False,
    )


def _find_field(text: str, key: str, value_pattern: str = ".*") -> str:
    match = re.search(f"(?m)^{key}({value_pattern})$", text)
    return match[1] if match else ""


def _replace_zero_with_nan(decision_types: re.Match[str]) -> str:
    """Treelite keeps a split's direction for missing values only if those are NaN."""
    return " ".join(
        str(bits ^ _MISSING_MASK if bits & (_MISSING_MASK | _CATEGORICAL) == _ZERO_IS_MISSING else bits)
        for bits in map(int, decision_types[0].split())
    )


def _assign_categories(category_lists: Sequence[list[Any]], feature_infos: Sequence[str]) -> dict[int, list[Any]]:
    """Find the feature of each list. The file has one for each `category` column, in order, but not their indices.

    Choose the alignment with the highest total score. Where several tie, the feature takes codes.
    """
    if not category_lists:
        return {}
    ranges = np.array([_read_code_range(info) for info in feature_infos])
    (max_codes, is_categorical), n_levels = ranges.T, np.array([[len(levels)] for levels in category_lists])
    scores = np.where(max_codes < n_levels, 2 * is_categorical + (max_codes == n_levels - 1), -np.inf)
    totals = _sum_best_predecessors(scores) + scores + _sum_best_predecessors(scores[::-1, ::-1])[::-1, ::-1]
    categories: dict[int, list[Any]] = {}
    for levels, is_best in zip(category_lists, np.isfinite(totals) & (totals == totals.max()), strict=True):
        features = np.flatnonzero(is_best).tolist()
        if len(features) == 1 or (features and (max_codes[features] < 0).all()):  # No tree splits a constant.
            categories |= dict.fromkeys(features if levels else (), levels)
        else:
            problem = f"The model does not determine which feature has the levels {format_list(levels)}."
            warnings.warn(f"{problem} Pass its integer codes, such as column.cat.codes.", stacklevel=2)
    return categories


def _read_code_range(info: str) -> tuple[float, bool]:
    """Return a feature's largest code, or infinity if it cannot hold codes, and whether it is categorical.

    `info` is "none" for a constant, "[min:max]" for numbers, as an ordered category is, and otherwise the codes.
    """
    if info == "none":
        return -1, False
    if not info.startswith("["):
        return max(map(int, info.split(":"))), True
    code_range = re.fullmatch(r"\[\d+:(\d+)]", info)
    return int(code_range[1]) if code_range else np.inf, False


def _sum_best_predecessors(scores: np.ndarray) -> np.ndarray:
    """Return, for each cell, the highest sum of one cell from each earlier row, in ascending and earlier columns."""
    totals = np.full(scores.shape, -np.inf)
    totals[0] = 0
    for row in range(1, len(scores)):
        totals[row, 1:] = np.maximum.accumulate(totals[row - 1] + scores[row - 1])[:-1]
    return totals

"""Reads XGBoost's estimators, boosters and model files."""

import itertools
import json
import warnings
from dataclasses import replace
from typing import Any

import numpy as np
import treelite
from sklearn.base import is_regressor

from gpuforest.interop.importing.source import SourceModel


def read_xgboost_model(model: Any) -> SourceModel:
    """`model` is a `Booster` or a scikit-learn style estimator."""
    if not hasattr(model, "get_booster"):
        return read_xgboost_json(model.save_raw("json"), uses_best_iteration=False)
    source = read_xgboost_json(model.get_booster().save_raw("json"), uses_best_iteration=True)
    missing_value = np.nan if model.missing is None else float(np.float32(model.missing))
    return replace(source, missing_value=missing_value, is_regressor=is_regressor(model))


def read_xgboost_ubjson(content: bytes) -> SourceModel:
    """Treelite parses this format, but drops the feature names and the best iteration, so XGBoost converts it."""
    import xgboost

    try:
        booster = xgboost.Booster(model_file=bytearray(content))
    except xgboost.core.XGBoostError as error:
        raise NotImplementedError("XGBoost cannot read it.") from error
    return read_xgboost_json(booster.save_raw("json"))


def read_xgboost_json(content: bytes | bytearray, uses_best_iteration: bool | None = None) -> SourceModel:
    """An estimator predicts with the rounds up to its best, and a booster with all. None means as the file's writer."""
    document = json.loads(content)
    learner = document.get("learner", {})
    attributes, booster, n_trees = learner.get("attributes", {}), learner.get("gradient_booster", {}), None
    if booster.get("name") not in ("gbtree", "dart"):
        raise NotImplementedError(f"XGBoost's booster must be 'gbtree' or 'dart'; got {booster.get('name')!r}.")
    model = booster.get("gbtree", booster)["model"]  # DART nests its trees.
    categories = _read_categories(
        model.pop("cats", {}).get("enc", [])
    )  # Treelite 4, which cuML requires, rejects these.
    trees = treelite.frontend.from_xgboost_json(json.dumps(document))
    if uses_best_iteration is None:
        uses_best_iteration = "scikit_learn" in attributes
    if uses_best_iteration and "best_iteration" in attributes:
        n_parallel_trees = int(model["gbtree_model_param"].get("num_parallel_tree", 1))
        n_trees = (int(attributes["best_iteration"]) + 1) * n_parallel_trees * (max(model["tree_info"]) + 1)
    return SourceModel(
        trees,
        feature_names=learner.get("feature_names") or None,
        is_regressor='"regressor"' in attributes.get("scikit_learn", ""),
        categories=categories,
        has_float32_input=True,
        absent_is_missing=True,
        n_trees=n_trees,
    )


def _read_categories(columns: list[dict[str, Any]]) -> dict[int, list[Any]]:
    """XGBoost 3.1 and later record these for a dataframe: integers, or the bytes of texts and their offsets."""
    categories = {}
    for feature, column in enumerate(columns):
        values = column["values"]
        if "offsets" in column and not all(0 <= byte < 128 for byte in values):
            problem = f"Feature {feature} has levels that are not ASCII, which XGBoost may have truncated."
            warnings.warn(f"{problem} Pass its integer codes, such as column.cat.codes.", stacklevel=2)
        elif "offsets" in column and values:
            text = bytes(values).decode()
            categories[feature] = [text[start:stop] for start, stop in itertools.pairwise(column["offsets"])]
        elif values:
            categories[feature] = values
    return categories

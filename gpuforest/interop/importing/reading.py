"""Chooses the reader for a model or a file."""

import os
import re
from json import JSONDecodeError
from pathlib import Path
from typing import Any

import treelite

from gpuforest.interop.importing.conversion import convert_model
from gpuforest.interop.importing.from_lightgbm import read_lightgbm_model, read_lightgbm_text
from gpuforest.interop.importing.from_sklearn import SKLEARN_CLASSES, read_sklearn_model
from gpuforest.interop.importing.from_xgboost import (
    read_xgboost_json,
    read_xgboost_model,
    read_xgboost_ubjson,
)
from gpuforest.interop.importing.source import SourceModel, is_from_library
from gpuforest.models.boosting import BoostingModel


def read_model(model: Any) -> BoostingModel:
    """`model` is as in `gpuforest.import_model`."""
    is_path = isinstance(model, str | os.PathLike)
    try:
        return convert_model(_read_file(Path(model)) if is_path else _read_object(model))
    except (treelite.TreeliteError, NotImplementedError, JSONDecodeError) as error:
        reason = re.sub(r"^\[[\d:]+] \S+: ", "", str(error).strip().splitlines()[0])  # Without the C++ source line.
        raise ValueError(f"{model if is_path else type(model).__name__} cannot be imported: {reason}") from error


def _read_object(model: Any) -> SourceModel:
    if isinstance(model, treelite.Model):
        return SourceModel(model, has_float32_input=model.input_type == "float32")
    if isinstance(model, SKLEARN_CLASSES):
        return read_sklearn_model(model)
    if is_from_library(model, "xgboost") and hasattr(model, "save_model"):
        return read_xgboost_model(model)
    if is_from_library(model, "lightgbm") and hasattr(model, "predict"):
        return read_lightgbm_model(model)
    raise TypeError(
        "model must be an XGBoost or LightGBM model or the path of one; a scikit-learn random forest, extra trees or "
        f"gradient boosting; or a treelite.Model. Got {type(model).__name__}."
    )


def _read_file(path: Path) -> SourceModel:
    content = path.read_bytes()
    if re.match(rb"tree\r?\n", content):
        return read_lightgbm_text(content.decode().replace("\r\n", "\n"))
    if re.match(rb'\s*\{\s*"', content):
        return read_xgboost_json(content)
    if content.startswith(b"{L"):
        return read_xgboost_ubjson(content)
    raise ValueError(
        f"{path} is not a file from XGBoost's or LightGBM's save_model. To import a pickle, load it and pass the model "
        "to gpuforest.import_model."
    )

"""The model file: safetensors arrays, with a JSON description and a checksum in the header.

docs/model-file.md specifies the format.
"""

import hashlib
import json
import os
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from gpuforest.errors import ModelFileError
from gpuforest.models import FittedModel
from gpuforest.models.members import SklearnMembers
from gpuforest.models.regression import RegressionModel
from gpuforest.serialization.migrations import FORMAT_VERSION, parse_version
from gpuforest.serialization.records import SavedEstimator, describe_value, restore_value
from gpuforest.utils.atomic import write_atomically

FORMAT_NAME = "gpuforest"


def check_storable(model: FittedModel) -> None:
    """Raise for a model whose members are arbitrary objects."""
    if isinstance(model, RegressionModel) and isinstance(model.ensemble.base_members, SklearnMembers):
        raise _make_unsupported_type_error(model.ensemble.base_members.estimators[0])


def write_model_file(path: str | os.PathLike[str], saved: SavedEstimator) -> None:
    arrays: dict[str, np.ndarray] = {}
    description = json.dumps(_extract_arrays(describe_value(saved), "model", arrays, {}))
    header = {
        "format": FORMAT_NAME,
        "version": str(FORMAT_VERSION),
        "model": description,
        "sha256": compute_checksum(description, arrays),
    }
    with write_atomically(path) as temporary:
        try:
            safetensors.numpy.save_file(arrays, temporary, header)
        except safetensors.SafetensorError as error:
            raise OSError(f"Could not write {os.fspath(path)}: {error}") from None


def read_model_file(path: str | os.PathLike[str]) -> Any:
    """Return the root record of a file whose checksum matches. The caller must validate its content."""
    name = os.fspath(path)
    with open(path, "rb"):  # Raises the standard `OSError`s, which safetensors would reword.
        pass
    try:
        with safetensors.safe_open(path, "numpy") as file:
            header = file.metadata() or {}
            if header.get("format") != FORMAT_NAME:
                raise ModelFileError(f"{name} is not a gpuforest model.")
            version = parse_version(header.get("version"), name)
            arrays = {key: file.get_tensor(key) for key in file.keys()}  # noqa: SIM118
    except (safetensors.SafetensorError, TypeError, AttributeError) as error:
        raise ModelFileError(f"{name} is not a gpuforest model, or is truncated or corrupt: {error}") from None
    if header.get("sha256") != compute_checksum(header.get("model", ""), arrays):
        raise ModelFileError(f"{name} is corrupt: its checksum does not match.")
    try:
        with np.errstate(all="ignore"):  # A migration computes with values that are not validated yet.
            return restore_value(_insert_arrays(json.loads(header["model"]), arrays), version)
    except (ValueError, TypeError, AttributeError, LookupError, RecursionError, ArithmeticError) as error:
        raise ModelFileError(f"{name} does not describe a model: {error!r}") from None


def compute_checksum(description: str, arrays: dict[str, np.ndarray]) -> str:
    digest = hashlib.sha256(description.encode())
    for key, array in sorted(arrays.items()):
        digest.update(json.dumps([key, array.dtype.str, array.shape]).encode())
        digest.update(array.reshape(-1).view(np.uint8).data)
    return digest.hexdigest()


def _extract_arrays(value: Any, key: str, arrays: dict[str, np.ndarray], keys_by_id: dict[int, str]) -> Any:
    """Convert a description to JSON's types. Numeric arrays move to `arrays`, named by their path from the root."""

    def convert(item: Any, name: str | int) -> Any:
        return _extract_arrays(item, f"{key}.{name}", arrays, keys_by_id)

    match value:
        case np.ndarray() if value.dtype.kind in "biuf":
            if keys_by_id.setdefault(id(value), key) == key:  # An array that records share is stored once.
                arrays[key] = np.ascontiguousarray(value)
            return {"array": keys_by_id[id(value)]}
        case np.ndarray():
            items = value.view(np.int64) if value.dtype.kind in "mM" else value
            return {"items": convert(items.tolist(), "items"), "dtype": value.dtype.str}
        case {"record": name, "fields": fields}:
            return {"record": name, "fields": {field: convert(item, field) for field, item in fields.items()}}
        case {"pairs": pairs}:
            return {"pairs": convert(pairs, "pairs")}
        case list() | tuple():
            return [convert(item, index) for index, item in enumerate(value)]
    value = value.item() if isinstance(value, np.generic) else value
    if not isinstance(value, str | int | float | None):
        raise _make_unsupported_type_error(value)
    return value


def _make_unsupported_type_error(value: object) -> ValueError:
    name = type(value).__name__
    return ValueError(f"A model file holds no code, so it cannot hold a {name}. Use pickle for this model.")


def _insert_arrays(value: Any, arrays: dict[str, np.ndarray]) -> Any:
    """The inverse of `_extract_arrays`."""
    match value:
        case {"array": key}:
            return arrays[key]
        case {"items": list(items), "dtype": str(dtype)}:
            return np.array(items, dtype if dtype[1:2] in ("O", "m", "M") else str)
        case dict():
            return {key: _insert_arrays(item, arrays) for key, item in value.items()}
        case list():
            return [_insert_arrays(item, arrays) for item in value]
    return value

"""The pickled form of an estimator. It names no private module, so it stays valid when code moves."""

import pkgutil
from dataclasses import dataclass
from typing import Any

from gpuforest.models import FittedModel
from gpuforest.serialization.migrations import FORMAT_VERSION, parse_version
from gpuforest.serialization.records import describe_value, restore_value

_MODEL_KEY = "_fitted"
"""The stored name of the fitted record in an estimator's pickled state."""


@dataclass(frozen=True)
class PublicClass:
    """A proxy for `gpuforest.<name>` that pickles as that path, instead of as the module that defines the class."""

    name: str

    def __call__(self) -> Any:
        return pkgutil.resolve_name(f"gpuforest:{self.name}")()

    def __reduce__(self) -> tuple[Any, ...]:
        return pkgutil.resolve_name, (f"gpuforest:{self.name}",)


def pack_state(attributes: dict[str, Any], model: FittedModel | None) -> dict[str, Any]:
    """Return an estimator's pickled state: its `attributes`, and the versioned description of its `model`."""
    if model is None:
        return attributes
    return attributes | {_MODEL_KEY: {"version": FORMAT_VERSION, **describe_value(model)}}


def unpack_state(state: dict[str, Any]) -> tuple[dict[str, Any], FittedModel | None]:
    """The inverse of `pack_state`, for any supported version."""
    attributes = dict(state)
    description = attributes.pop(_MODEL_KEY, None)
    if description is None:
        return attributes, None
    return attributes, restore_value(description, parse_version(description["version"], "The pickled model"))

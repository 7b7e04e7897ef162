"""The class labels of a classifier."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.utils.class_weight import compute_class_weight

from gpuforest.data.targets import factorize_labels, find_label_indices
from gpuforest.utils.arrays import Array, get_namespace, is_on_device, to_host

MAX_CLASSES = 1000


@dataclass(frozen=True, eq=False)
class Classes:
    """Maps labels to class indices, in order of first appearance, so that renaming labels changes no tree or tie."""

    labels: np.ndarray
    """By class index."""

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def sorted_labels(self) -> np.ndarray:
        return np.sort(self.labels)

    def encode_labels(self, y: np.ndarray, name: str) -> np.ndarray:
        """Return the class index of each label. `name` is the parameter that errors refer to."""
        return find_label_indices(y, self.labels, name)

    def decode_indices(self, class_indices: Array) -> Array:
        """Return the label of each class index. Numeric labels stay on the device of `class_indices`."""
        if is_on_device(class_indices) and self.labels.dtype.kind in "biuf":
            with class_indices.device:
                return get_namespace(class_indices).asarray(self.labels)[class_indices]
        return self.labels[to_host(class_indices)]

    def sort_by_label(self, values: Array) -> Array:
        """Reorder the last axis from class indices to the order of `sorted_labels`."""
        xp = get_namespace(values)
        return xp.take(values, xp.asarray(np.argsort(self.labels)), axis=-1)

    def compute_row_weights(
        self, class_weight: Any, class_indices: np.ndarray, sample_weight: np.ndarray | None
    ) -> np.ndarray:
        """Return the factor by which `class_weight` multiplies the weight of each row."""
        if isinstance(class_weight, str):
            return 1 / np.bincount(class_indices, sample_weight)[class_indices]
        factors = compute_class_weight(class_weight, classes=self.labels, y=self.labels)
        if not (np.isfinite(factors) & (factors >= 0)).all() or not factors.any():
            raise ValueError(f"class_weight must be finite, non-negative and not all zero; got {class_weight!r}.")
        return factors[class_indices]


def find_classes(y: np.ndarray) -> tuple[Classes, np.ndarray]:
    """Return the classes in `y`, and the class index of each row."""
    labels, class_indices = factorize_labels(y)
    if len(labels) > MAX_CLASSES:
        raise ValueError(f"y must have at most {MAX_CLASSES:,} classes; got {len(labels):,}.")
    return Classes(labels), class_indices

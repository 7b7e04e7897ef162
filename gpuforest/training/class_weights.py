"""Applies a boosted classifier's `class_weight` to its training and validation rows."""

from typing import Any

import numpy as np

from gpuforest.data.classes import Classes
from gpuforest.inference.training_data import TrainingData


def apply_class_weight(
    class_weight: Any, classes: Classes, data: TrainingData, validation_data: TrainingData | None
) -> tuple[TrainingData, TrainingData | None]:
    """The validation rows get the factors of the training rows, so that both measure the same loss."""
    with data.remap_error_rows():
        class_indices = classes.encode_labels(data.y, "y")
    factors = np.zeros(len(classes))
    factors[class_indices] = classes.compute_row_weights(class_weight, class_indices, data.weights)

    def multiply_weights(rows: TrainingData, name: str) -> TrainingData:
        with rows.remap_error_rows():
            row_factors = factors[class_indices if rows is data else classes.encode_labels(rows.y, name)]
        if not row_factors.any():
            raise ValueError(f"class_weight={class_weight!r} gives every sample of {name} a weight of 0.")
        return rows.multiply_weights(row_factors)

    return multiply_weights(data, "y"), validation_data and multiply_weights(validation_data, "y_val")

"""Corrects the gradients of linear leaves.

Splits group rows of similar target, so the steps between leaves carry up to half of a slope. Finite differences of
the prediction include those steps, but cost two predictions for each feature. So they are computed for a sample of
the training rows only, and regressed on the leaves' slopes.
"""

from dataclasses import replace

import numpy as np

from gpuforest.inference.batch import Batch
from gpuforest.inference.training_data import BinnedDataset
from gpuforest.models.linear_leaves import FLOAT64_MAX, LinearLeaves, standardize_features
from gpuforest.utils.arrays import Array, sample_indices, to_host

_STEP = 0.25
"""To each side, in standard deviations."""
_MIN_ROWS, _MAX_ROWS = 32, 512
_MAX_CHUNK_CELLS = 1 << 20
_MAX_FACTOR = 4


def correct_slopes(leaves: LinearLeaves, dataset: BinnedDataset, rng: np.random.Generator) -> LinearLeaves:
    n_rows, n_inputs = dataset.batch.n_rows, len(leaves.features)
    if not n_inputs:
        return leaves
    batch = dataset.take(sample_indices(rng, n_rows, int(np.clip(n_rows // n_inputs, _MIN_ROWS, _MAX_ROWS))))
    values, slopes = (
        to_host(batch.read_values()).astype(np.float64),
        to_host(leaves.predict_mean_coefficients(batch))[:, :, 1:],
    )
    n_chunks = min(n_inputs, 2 * n_inputs * values.size // _MAX_CHUNK_CELLS + 1)
    chunks = np.array_split(np.arange(n_inputs), n_chunks)
    parts = dataset.backend.map(lambda inputs: _compute_differences(leaves, batch, values, inputs), chunks)
    differences = np.concatenate(parts, axis=2)
    differences = np.where(np.isfinite(differences), differences, slopes)
    centered = slopes - slopes.mean(axis=0)
    sum_of_squares = (centered**2).sum(axis=0)
    # In a plane the slopes vary only by rounding.
    varies = sum_of_squares > 1e-12 * (slopes**2).sum(axis=0)
    factors = np.clip((centered * differences).sum(axis=0) / np.where(varies, sum_of_squares, np.inf), 1, _MAX_FACTOR)
    return replace(
        leaves, slope_correction=np.array([differences.mean(axis=0) - factors * slopes.mean(axis=0), factors])
    )


def _compute_differences(leaves: LinearLeaves, batch: Batch, values: np.ndarray, inputs: np.ndarray) -> np.ndarray:
    """Return the central difference quotients, (rows, outputs, inputs). They are NaN where a value cannot move."""
    steps = np.zeros((len(inputs), 1, batch.n_features))
    steps[np.arange(len(inputs)), 0, leaves.features[inputs]] = _STEP * leaves.scales[inputs]
    with np.errstate(over="ignore"):
        moved = np.clip([values - steps, values + steps], -FLOAT64_MAX, FLOAT64_MAX)
    moved_values = batch.backend.asarray(moved.reshape(-1, batch.n_features))
    moved_batch = Batch(
        batch.backend, batch.edges, *batch.backend.bin_values(moved_values, batch.edges), False, lambda: moved_values
    )
    standardized = standardize_features(moved_batch, leaves.features, leaves.centers, leaves.scales)
    coefficients = leaves.predict_mean_coefficients(moved_batch)
    predicted = coefficients[:, :, 0] + (coefficients[:, :, 1:] * standardized[:, None]).sum(axis=2)

    def subtract_sides(array: Array) -> np.ndarray:
        return np.diff(to_host(array).reshape(*moved.shape[:3], -1), axis=0)[0]

    distances = subtract_sides(standardized.sum(axis=1))
    return (subtract_sides(predicted) / np.where(distances > _STEP, distances, np.nan)).transpose(1, 2, 0)

"""Trees with a linear model in each leaf."""

from dataclasses import dataclass

import numpy as np

from gpuforest.data.bin_edges import MISSING_BIN_16
from gpuforest.data.sparse_bins import take_features
from gpuforest.inference import traversal
from gpuforest.inference.batch import Batch, RowCost
from gpuforest.trees.layout import Trees
from gpuforest.utils.arrays import Array

FLOAT64_MAX = float(np.finfo(np.float64).max)
_MAX_INPUT = 1e12
"""In standard deviations. With a larger one, the square of a prediction could overflow."""


def round_down_to_power_of_two(values: np.ndarray) -> np.ndarray:
    return np.ldexp(0.5, np.frexp(values)[1])


def standardize_features(batch: Batch, features: np.ndarray, centers: np.ndarray, scales: np.ndarray) -> Array:
    """Return (rows, features): `(values - centers) / scales`, with 0 where a value is missing."""
    xp, units = batch.backend.xp, round_down_to_power_of_two(scales)  # Dividing by these first avoids an overflow.
    is_missing = take_features(batch.X_binned, features).T == MISSING_BIN_16
    with np.errstate(over="ignore"):
        inputs = batch.read_values()[:, xp.asarray(features)] / xp.asarray(units) - xp.asarray(centers / units)
    return xp.where(is_missing, 0.0, xp.clip(inputs / xp.asarray(scales / units), -_MAX_INPUT, _MAX_INPUT))


@dataclass(frozen=True, eq=False)
class LinearLeaves:
    """Implements `BaseMembers`."""

    trees: Trees
    """With the mean target in each leaf."""
    coefficients: Trees
    """The same trees. For each output, a leaf holds its intercept and then its slopes."""
    features: np.ndarray
    """int64: the numeric columns."""
    centers: np.ndarray
    scales: np.ndarray
    """`centers` and `scales` standardize those columns. A missing value is imputed with the center."""
    slope_correction: np.ndarray | None = None
    """float64 (2, outputs, features): an offset and a factor, which turn the mean slope of the leaves into the slope
    of the prediction. The latter includes the steps between leaves. None in a model from format 1."""

    def predict_members(self, batch: Batch) -> tuple[Array, Array]:
        xp, n_outputs = batch.backend.xp, self.trees.n_outputs
        coefficients = traversal.predict_per_tree(self.coefficients, batch)[0]
        coefficients = coefficients.reshape(len(self.trees), batch.n_rows, n_outputs, 1 + len(self.features))
        inputs = standardize_features(batch, self.features, self.centers, self.scales)
        values = coefficients[..., 0] + xp.einsum("trof,rf->tro", coefficients[..., 1:], inputs)
        if batch.has_unseen_missing:
            return values, traversal.predict_mean_variance(self.trees, batch)[2]
        return values, xp.zeros(values.shape[1:])

    def predict_mean_coefficients(self, batch: Batch) -> Array:
        """Return (rows, outputs, 1 + features)."""
        means = traversal.predict_mean_variance(self.coefficients, batch)[0]
        return means.reshape(batch.n_rows, self.trees.n_outputs, 1 + len(self.features))

    def predict_gradient(self, batch: Batch) -> Array:
        xp, slopes = batch.backend.xp, self.predict_mean_coefficients(batch)[:, :, 1:]
        if self.slope_correction is not None:
            offsets, factors = xp.asarray(self.slope_correction)
            slopes = offsets + factors * slopes
        gradient = xp.zeros((batch.n_rows, self.trees.n_outputs, batch.n_features))
        with np.errstate(over="ignore"):
            gradient[:, :, xp.asarray(self.features)] = xp.clip(
                slopes / xp.asarray(self.scales), -FLOAT64_MAX, FLOAT64_MAX
            )
        return gradient

    def estimate_member_cost(self) -> RowCost:
        return RowCost(8 * self.coefficients.values.shape[1], 2)

"""The extra error of a row that lacks a value which few training rows lacked."""

from dataclasses import dataclass

import numpy as np

from gpuforest.data.bin_edges import MISSING_BIN_16
from gpuforest.data.sparse_bins import take_features
from gpuforest.inference.batch import Batch
from gpuforest.utils.arrays import Array


@dataclass(frozen=True, eq=False)
class RareMissingValues:
    """Splits learn a direction for missing values from a single row, and the members all agree on it."""

    features: np.ndarray
    """int64 (columns,): those with few missing training values."""
    variances: np.ndarray
    """float64 (columns, outputs): what a missing value in each adds to the squared error."""

    def predict_variance(self, batch: Batch) -> Array:
        """Return (rows, outputs)."""
        xp = batch.backend.xp
        is_missing = take_features(batch.X_binned, self.features) == MISSING_BIN_16
        return is_missing.T.astype(np.float64) @ xp.asarray(self.variances)

"""The members of an auto ensemble. Both classes implement `BaseMembers`."""

from dataclasses import dataclass

import numpy as np

from gpuforest.inference.batch import Batch, RowCost
from gpuforest.models.basis import Basis
from gpuforest.models.ensemble import Ensemble
from gpuforest.objectives import apply_link
from gpuforest.utils.arrays import Array, get_namespace

FAMILIES = ("forest", "boosting", "linear")
_N_IMPUTATIONS = 16
_NO_GRADIENT = "An auto ensemble has no gradient. Use a forest with leaf_model='linear'."


def expand_columns(columns: Array, frequencies: np.ndarray) -> Array:
    """Append the waves to (columns, rows)."""
    xp = get_namespace(columns)
    frequencies = xp.asarray(frequencies)
    return xp.concatenate([columns, xp.cos(frequencies[:, :1] + frequencies[:, 1:] @ columns)])


@dataclass(frozen=True, eq=False)
class LinearMembers:
    basis: Basis
    frequencies: np.ndarray
    """float64 (waves, 1 + columns), with the phase first. A wave is the cosine of this linear function."""
    coefficients: np.ndarray
    """float64 (outputs, members, 1 + columns + waves), with the intercept first."""
    link: str

    def _predict_columns(self, columns: Array, coefficients: Array) -> Array:
        """Return (outputs, members, rows)."""
        scores = coefficients[:, :, :1] + coefficients[:, :, 1:] @ expand_columns(columns, self.frequencies)
        return apply_link(self.link, scores)

    def predict_members(self, batch: Batch) -> tuple[Array, Array]:
        xp, columns = batch.backend.xp, self.basis.transform(batch)
        coefficients, variance = xp.asarray(self.coefficients), xp.zeros((batch.n_rows, len(self.coefficients)))
        if batch.has_unseen_missing:  # Each column has a mean of 0 and a variance of about 1.
            is_missing, mean = self.basis.find_unseen_missing(batch), coefficients.mean(axis=1, keepdims=True)
            draws = np.random.default_rng(0).normal(size=(_N_IMPUTATIONS, len(self.basis), 1))
            draws = xp.asarray(draws / np.sqrt((draws**2).mean(axis=0)))
            imputed = [self._predict_columns(columns + is_missing * draw, mean) for draw in (*draws, *-draws)]
            variance = xp.concatenate(imputed, axis=1).var(axis=1).T * is_missing.any(axis=0)[:, None]
        return self._predict_columns(columns, coefficients).transpose(1, 2, 0), variance

    def predict_gradient(self, batch: Batch) -> Array:
        raise ValueError(_NO_GRADIENT)

    def estimate_member_cost(self) -> RowCost:
        n_outputs, n_members, n_columns = self.coefficients.shape
        return RowCost(16 * n_outputs + 24 * n_columns // n_members, 1)


@dataclass(frozen=True, eq=False)
class StackedMembers:
    """Member `b` is the weighted mean of each family's member `b`. All of those were fitted to the same bag."""

    names: list[str]
    """Those of `FAMILIES` whose weight is not 0."""
    families: list[Ensemble]
    weights: np.ndarray
    """float64 (families,)"""

    def predict_members(self, batch: Batch) -> tuple[Array, Array]:
        values = missing_value_std = 0.0
        for family, weight in zip(self.families, self.weights.tolist(), strict=True):
            stages, missing_value_variance = family.predict_stages(batch)
            values = values + weight * sum(stages[1:], stages[0])
            missing_value_std = missing_value_std + weight * missing_value_variance**0.5
        return values, missing_value_std**2

    def predict_gradient(self, batch: Batch) -> Array:
        raise ValueError(_NO_GRADIENT)

    def estimate_member_cost(self) -> RowCost:
        costs, n_members = [family.estimate_cost(True) for family in self.families], self.families[0].n_members
        return RowCost(max(cost.n_bytes for cost in costs) // n_members, sum(cost[1] for cost in costs) // n_members)

"""The fields that every fitted bagged model has."""

import functools
from dataclasses import dataclass, field
from types import ModuleType
from typing import Any

import numpy as np

from gpuforest.data.bootstrap import Bags
from gpuforest.data.schema import Schema
from gpuforest.errors import NotCalibratedError
from gpuforest.inference.batch import Batch, RowCost
from gpuforest.inference.context import InferenceContext
from gpuforest.inference.encoder import Encoder
from gpuforest.jackknife import Jackknife
from gpuforest.models.ensemble import Ensemble
from gpuforest.models.linear_leaves import LinearLeaves
from gpuforest.models.novelty import NoveltyModel
from gpuforest.trees.layout import LeafRows, Trees
from gpuforest.trees.leaf_values import LeafValues
from gpuforest.utils.arrays import Array
from gpuforest.utils.caching import cache_weakly

MIN_CALIBRATION_MEMBERS = 32
MIN_CALIBRATION_GROUPS = 8


@dataclass(frozen=True, eq=False)
class BaggedModel:
    """*Input rows* are the rows given to `fit`. *Training rows* are those of them whose weight is not 0."""

    encoder: Encoder
    ensemble: Ensemble
    bags: Bags
    bootstrap: bool
    nonzero_weight_mask: np.ndarray
    """bool (input rows,)"""
    gains: np.ndarray | None
    """float64 (features,); None if the members have no feature importances."""
    leaf_rows: LeafRows | None
    """None unless the model is a forest."""
    max_features: int | None
    """None unless the model is a forest."""
    oob_mean: LeafValues
    """float64 (training rows, outputs); sparse only for a classifier."""
    monotonic_signs: np.ndarray | None = field(default=None, kw_only=True)
    """int32 (features,): the `monotonic_cst` that every tree of a forest obeys."""
    custom_oob_score: float | None = field(default=None, kw_only=True)
    """The result of a forest's `oob_score`, if that is a function."""
    row_labels: np.ndarray | None = field(default=None, kw_only=True)
    """(input rows,): the index of a forest's training frame. None if the labels are the row indices."""

    @property
    def is_forest(self) -> bool:
        return self.leaf_rows is not None

    @property
    def has_oob_rows(self) -> bool:
        return bool(self.bags.count_oob_members().any())

    def get_forest_trees(self) -> Trees:
        """Return a forest's trees with the mean target in each leaf, and without the bias correction."""
        if isinstance(self.ensemble.base_members, LinearLeaves):
            return self.ensemble.base_members.trees
        return self.ensemble.get_tree_stages()[0]

    def get_tree_encoder(self) -> Encoder:
        """Return the columns that the trees split on, for display. They include any projections."""
        schema, projection = self.encoder.schema, self.ensemble.projection
        if projection is None:
            return self.encoder
        added = [f"projection {index}" for index in range(projection.directions.shape[1])]
        names = [*map(schema.get_display_name, range(len(schema))), *added]
        schema = Schema(names, schema.kinds + ["number"] * len(added), schema.levels + [[]] * len(added))
        return Encoder(schema, projection.extend_edges(self.encoder.edges))

    @cache_weakly
    def get_jackknife(self, _backend_name: str, xp: ModuleType) -> Jackknife:
        """The backend's name is part of the cache key, since each device needs its own arrays."""
        return Jackknife(self.bags.counts, xp, self.bags.with_replacement)

    @cache_weakly
    def get_input_row_indices(self) -> np.ndarray:
        """Return the index of each training row among the input rows."""
        return np.flatnonzero(self.nonzero_weight_mask)

    def scatter_to_input_rows(self, values: np.ndarray, fill_value: float = np.nan) -> np.ndarray:
        """Expand an array by training row to an array by input row."""
        result = np.full((len(self.nonzero_weight_mask), *values.shape[1:]), fill_value, values.dtype)
        result[self.nonzero_weight_mask] = values
        return result

    def require_oob_rows(self) -> np.ndarray:
        """Return the training rows that have an out-of-bag prediction. Raise if there are none."""
        rows = np.flatnonzero(self.bags.count_oob_members())
        if not len(rows):
            raise self.make_calibration_error()
        return rows

    def get_novelty_models(self) -> list[NoveltyModel]:
        """Return one, or one for each target that has its own rows. Return none without `novelty=True`."""
        raise NotImplementedError

    def require_novelty(self) -> None:
        if not self.get_novelty_models():
            raise NotCalibratedError(
                f"Novelty requires a fit with novelty=True, bootstrap=True, n_estimators >= {MIN_CALIBRATION_MEMBERS} "
                f"and at least {MIN_CALIBRATION_GROUPS} samples or groups."
            )

    def compute_novelty(self, batch: Batch) -> Array | None:
        """Return (rows,), or None without `novelty=True`. It shares its distances with the error bars of `batch`."""
        by_model = [model.predict_novelty(batch) for model in self.get_novelty_models()]
        return functools.reduce(batch.backend.xp.maximum, by_model) if by_model else None

    def estimate_cost(self, return_members: bool = False) -> RowCost:
        """Return the cost of one row's error bars."""
        costs = [model.estimate_cost() for model in self.get_novelty_models()]
        return RowCost(*map(sum, zip(self.ensemble.estimate_cost(return_members), *costs, strict=True)))

    def predict_novelty(self, context: InferenceContext, X: Any) -> Array:
        self.require_novelty()
        return context.predict_array(self.encoder, X, self.compute_novelty, self.estimate_cost())

    def make_calibration_error(self) -> NotCalibratedError:
        if not self.bootstrap:
            return NotCalibratedError("Out-of-bag estimates require bootstrap=True; got bootstrap=False.")
        return NotCalibratedError(
            f"Calibration requires n_estimators >= {MIN_CALIBRATION_MEMBERS} and at least {MIN_CALIBRATION_GROUPS} "
            f"out-of-bag samples or groups; got n_estimators={len(self.bags)} and {len(self.bags.blocks):,} "
            f"sample(s) in {self.bags.counts.shape[1]:,} block(s)."
        )

"""Converts a forest's parameters, which may be relative to the table, to those of the growers."""

import math
from typing import Any, NamedTuple

import numpy as np

from gpuforest.backends.protocol import ForestParams
from gpuforest.data.bootstrap import Bags
from gpuforest.data.classes import Classes
from gpuforest.inference.training_data import BinnedDataset
from gpuforest.training.forest import NO_DEPTH_LIMIT, compute_target_scales, tune_max_features
from gpuforest.training.monotonic import orient_class_signs, read_monotonic_signs
from gpuforest.trees.pruning import PruningLimits
from gpuforest.utils.arrays import Array


class ForestConfig(NamedTuple):
    """All fields but `classes` have the names of the estimators' parameters."""

    max_features: str | float | None
    min_samples_leaf: float
    max_depth: int | None
    splitter: str
    min_samples_split: float = 2
    min_weight_fraction_leaf: float = 0.0
    max_leaf_nodes: int | None = None
    min_impurity_decrease: float = 0.0
    ccp_alpha: float = 0.0
    max_samples: float | None = None
    monotonic_cst: Any = None
    classes: Classes | None = None

    def resolve_params(
        self, dataset: BinnedDataset, targets: Array, bags: Bags, rng: np.random.Generator
    ) -> ForestParams:
        """`targets` is as in `ForestJob`."""
        n_rows, signs = len(targets), read_monotonic_signs(self.monotonic_cst, dataset.encoder.schema)
        params = ForestParams(
            _count_features(self.max_features, dataset.batch.n_features),
            count_rows(self.min_samples_leaf, n_rows),
            int(min(self.max_depth or NO_DEPTH_LIMIT, self.max_leaf_nodes - 1 if self.max_leaf_nodes else math.inf)),
            self.splitter == "random",
            count_rows(self.min_samples_split, n_rows),
            _compute_sample_fraction(self.max_samples, n_rows),
            orient_class_signs(signs, self.classes),
            min_weight_fraction_leaf=float(self.min_weight_fraction_leaf),
            pruning=self._resolve_pruning(targets),
        )
        if self.max_features == "oob":
            return params._replace(max_features=tune_max_features(dataset, targets, bags, params, rng))
        return params

    def _resolve_pruning(self, targets: Array) -> PruningLimits | None:
        if not (self.max_leaf_nodes or self.min_impurity_decrease or self.ccp_alpha):
            return None
        # The impurity of one unit of squared error. The Gini impurity of two classes is twice their variance.
        impurity = 2.0 if self.classes is not None and len(self.classes) == 2 else 1.0
        if (scales := compute_target_scales(targets)) is not None:
            impurity = float(np.mean(scales**2)) / len(scales)
        return PruningLimits(self.max_leaf_nodes, self.min_impurity_decrease / impurity, self.ccp_alpha / impurity)


def count_rows(limit: float, n_rows: int) -> int:
    """An integer is a count, and a float a fraction of the rows."""
    return int(limit) if isinstance(limit, int | np.integer) else math.ceil(limit * n_rows)


def _count_features(max_features: str | float | None, n_features: int) -> int:
    if max_features is None or max_features == "oob":
        return n_features
    if isinstance(max_features, str):
        return max(1, int({"sqrt": math.sqrt, "log2": math.log2}[max_features](n_features)))
    if isinstance(max_features, int | np.integer):
        return min(int(max_features), n_features)
    return max(1, int(max_features * n_features))


def _compute_sample_fraction(max_samples: float | None, n_rows: int) -> float:
    """Return the fraction of a bag that has as many distinct rows as `max_samples` draws with replacement.

    Drawing fewer blocks would make the sizes of the bags vary widely, and would change the jackknife.
    """
    n_draws = n_rows if max_samples is None else count_rows(max_samples, n_rows)
    if n_draws > n_rows:
        raise ValueError(f"max_samples must be at most the {n_rows:,} training samples; got {max_samples}.")
    return math.expm1(-n_draws / n_rows) / math.expm1(-1)

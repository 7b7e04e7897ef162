"""The validated arguments of a screen. Python, the command line and Dask all run it from this record."""

import warnings
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from sklearn.pipeline import Pipeline

from gpuforest.estimators import validation
from gpuforest.estimators.base import Estimator, make_context
from gpuforest.screening.diversity import SAMPLING_STRIDES
from gpuforest.screening.goals import Goal, GoalOptions, make_goal
from gpuforest.screening.hypervolume import Objectives
from gpuforest.screening.row_identity import hash_tables
from gpuforest.screening.surrogates import make_surrogate

_MIN_POOL_SIZE = 640
"""Summed over the keys."""


@dataclass(frozen=True)
class Plan:
    estimator: Estimator
    transformers: list[Any]
    """The steps of a pipeline before `estimator`."""
    goal: Goal
    k: int
    diverse: bool
    max_novelty: float | None
    interval_levels: np.ndarray | None
    excluded_hashes: np.ndarray
    """uint64, ascending."""
    excluded_precisions: frozenset[bool] = frozenset()
    """`_has_float32` of each excluded table that `transformers` received."""

    @property
    def is_greedy(self) -> bool:
        """Whether a candidate's score depends on those selected before it."""
        return self.diverse or isinstance(self.goal.criterion, Objectives)

    @property
    def n_keys(self) -> int:
        return self.goal.n_keys + self.diverse * len(SAMPLING_STRIDES)

    @property
    def rows_per_key(self) -> int:
        """How many of the best candidates by each key the pool retains."""
        return max(2 * self.k, _MIN_POOL_SIZE // self.n_keys) if self.is_greedy else self.k

    def transform_candidates(self, X: Any) -> Any:
        if self.excluded_precisions and not _is_empty(X) and self.excluded_precisions != {_has_float32(X)}:
            warnings.warn(
                "Only one of exclude and the candidates is float32. Their rows are compared after the pipeline's "
                "transformers, whose rounding then differs, so excluded rows may be selected. Convert exclude to the "
                "dtype of the candidates.",
                stacklevel=4,
            )
        return self._transform_table(X)

    def _transform_table(self, X: Any) -> Any:
        if self.transformers and _is_empty(X):  # Transformers reject an empty table.
            return np.empty((0, self.estimator.n_features_in_))
        for transformer in self.transformers:
            X = transformer.transform(X)
        return X

    def exclude_rows(self, tables: Iterable[Any]) -> "Plan":
        """Return a plan that never selects a candidate with the features of a row of `tables`."""
        # The client of a cluster may have no GPU.
        encoder, context = make_surrogate(self.estimator.model_).encoder, make_context(self.estimator)
        context = context._replace(device="cpu" if context.device == "cpu" else "auto")
        precisions = set(self.excluded_precisions)

        def transform_excluded(X: Any) -> Any:
            if self.transformers and not _is_empty(X):
                precisions.add(_has_float32(X))
            return self._transform_table(X)

        hashes = np.union1d(self.excluded_hashes, hash_tables(encoder, context, map(transform_excluded, tables)))
        return replace(self, excluded_hashes=hashes, excluded_precisions=frozenset(precisions))


def _is_empty(X: Any) -> bool:
    return getattr(X, "shape", ())[:1] == (0,)


def _has_float32(X: Any) -> bool:
    if isinstance(frame := nw.from_native(X, pass_through=True), nw.DataFrame):
        return nw.Float32 in frame.schema.dtypes()
    return getattr(X, "dtype", None) == np.float32


def split_pipeline(model: Any) -> tuple[list[Any], Estimator]:
    """Return the transformers of `model`, if it is a pipeline, and the estimator in which it ends."""
    transformers = []
    while isinstance(model, Pipeline):
        transformers += [step for _, step in model.steps[:-1] if step not in (None, "passthrough")]
        model = model[-1]
    if not isinstance(model, Estimator):
        raise ValueError(
            f"model must be a gpuforest estimator, or a Pipeline that ends in one; got a {type(model).__name__}."
        )
    return transformers, model


def iterate_tables(X: Any) -> Iterable[Any]:
    """`X` is one table, or an iterator or list of tables."""
    is_list = isinstance(X, list | tuple) and X
    return X if isinstance(X, Iterator) or (is_list and len(getattr(X[0], "shape", ())) == 2) else [X]


def make_plan(
    model: Any,
    k: int,
    acquisition: str | None = None,
    maximize: bool = True,
    *,
    diverse: bool = False,
    exclude: Any = None,
    max_novelty: float | None = None,
    coverage: float | None = None,
    **goal_options: Any,
) -> Plan:
    """Validate the arguments of `screen`."""
    transformers, estimator = split_pipeline(model)
    surrogate = make_surrogate(estimator.model_)
    validation.require_integer(1).check("k", k)
    validation.BOOLEAN.check("diverse", diverse)
    (validation.FRACTION | validation.NONE).check("max_novelty", max_novelty)
    if max_novelty is not None:
        surrogate.require_novelty()
    goal = make_goal(surrogate, GoalOptions(acquisition, maximize, **goal_options))
    levels = None if coverage is None else surrogate.get_interval_levels(coverage)
    plan = Plan(estimator, transformers, goal, int(k), bool(diverse), max_novelty, levels, np.empty(0, np.uint64))
    if exclude is None or (isinstance(exclude, list | tuple) and not exclude):
        return plan
    try:
        return plan.exclude_rows(iterate_tables(exclude))
    except ValueError as error:
        raise ValueError(f"exclude must hold rows with the same columns as the candidates. {error}") from error

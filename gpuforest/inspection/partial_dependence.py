"""Partial dependence, by traversing the trees with every other feature marginalized."""

from collections.abc import Callable
from typing import Any

import numpy as np

from gpuforest.data.bin_edges import MISSING_BIN_16, UNSEEN_MISSING
from gpuforest.data.schema import find_columns
from gpuforest.inference import traversal
from gpuforest.inference.batch import Batch, RowCost
from gpuforest.inference.context import InferenceContext
from gpuforest.inference.encoder import Encoder
from gpuforest.inference.inputs import open_input
from gpuforest.models.boosting import BoostingModel
from gpuforest.models.classification import ClassificationModel
from gpuforest.models.regression import RegressionModel
from gpuforest.trees.layout import Trees
from gpuforest.utils.arrays import Array, get_namespace


def compute_regression_dependence(
    model: RegressionModel, context: InferenceContext, features: Any, values: Any
) -> Array:
    if len(parts := model.get_parts()) > 1:
        curves = [compute_regression_dependence(part, context, features, values) for part in parts]
        return get_namespace(curves[0]).stack(curves, axis=1)
    trees = model.ensemble.trees
    if model.ensemble.base_members is not None or trees is None:
        raise ValueError(
            "partial_dependence requires leaf_model='mean'; got leaf_model='linear'. "
            "sklearn.inspection.partial_dependence accepts any model."
        )

    def compute(batch: Batch) -> Array:
        stage_means = traversal.predict_mean_variance(trees, batch, model.ensemble.n_tree_stages)[0]
        return model.restore_targets(stage_means.sum(axis=0))

    return _map_grid(model.encoder, model.get_forest_trees(), context, features, values, compute)


def compute_probability_dependence(
    model: ClassificationModel, context: InferenceContext, features: Any, values: Any
) -> Array:
    def compute(batch: Batch) -> Array:
        return model.transform_outputs(model.ensemble.predict_moments(batch).mean)

    return _map_grid(model.encoder, model.get_forest_trees(), context, features, values, compute)


def compute_score_dependence(model: BoostingModel, context: InferenceContext, features: Any, values: Any) -> Array:
    trees, n_scores = model.boosted.trees, model.boosted.n_scores

    def compute(batch: Batch) -> Array:
        return model.response.to_scores(traversal.predict_raw_scores(trees, batch, n_scores))

    return _map_grid(model.encoder, trees, context, features, values, compute)


def _map_grid(
    encoder: Encoder,
    trees: Trees,
    context: InferenceContext,
    features: Any,
    values: Any,
    compute: Callable[[Batch], Array],
) -> Array:
    """Call `compute` on rows with `values` for `features` and every other column missing. `trees` sets the cost."""
    schema = encoder.schema
    if len(trees.level_starts) - 1 > len(schema):
        raise ValueError(
            "partial_dependence requires n_projections=0. sklearn.inspection.partial_dependence accepts any model."
        )
    columns = find_columns(features, schema.names, len(schema), "features")
    if not columns or len(set(columns)) < len(columns):
        raise ValueError(f"features must name one or more different columns; got {features!r}.")
    if not hasattr(values, "columns") and np.ndim(values) == 1:
        values = np.asarray(values)[:, None] if hasattr(values, "dtype") else [[value] for value in values]
    grid_encoder = Encoder(schema.select(columns), encoder.edges.select(columns))
    edges = encoder.edges.marginalize_all_except(columns)

    def compute_tile(grid: Batch, _: slice) -> tuple[Array]:
        backend = grid.backend
        X_binned = backend.xp.full((len(schema), grid.n_rows), MISSING_BIN_16, np.uint16)
        X_binned[backend.asarray(np.array(columns))] = grid.X_binned
        flags = grid.flags | UNSEEN_MISSING
        return (compute(grid._replace(edges=edges, X_binned=X_binned, flags=flags, has_unseen_missing=True)),)

    cost = RowCost(2 * len(schema), trees.n_leaves // 16)
    return context.map_tiles(grid_encoder, open_input(values), compute_tile, cost, "Predicting")[0]

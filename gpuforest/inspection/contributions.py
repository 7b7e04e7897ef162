"""Exact path-dependent SHAP values."""

from typing import Any

from gpuforest.data.sparse_bins import to_dense_bins
from gpuforest.inference.batch import Batch, RowCost
from gpuforest.inference.context import InferenceContext
from gpuforest.inspection.additive_trees import describe_additive_trees
from gpuforest.models import FittedModel
from gpuforest.models.boosting import BoostingModel
from gpuforest.trees.layout import Trees
from gpuforest.trees.split_paths import SplitPaths
from gpuforest.utils.arrays import Array
from gpuforest.utils.caching import cache_weakly

PERMUTATION_ADVICE = "Use shap.PermutationExplainer on the model's predictions."
_LEAVES_PER_TRAVERSAL = 8
"""Visiting this many leaves takes about as long as predicting with one tree."""
_MAX_TRAVERSALS = 1 << 16
"""A higher cost would leave a tile too few rows to fill the vector lanes."""


@cache_weakly
def _get_split_paths(trees: Trees) -> SplitPaths:
    from gpuforest.backends.cpu.split_paths import find_split_paths  # Imports Numba.

    return find_split_paths(trees)


def predict_contributions(model: FittedModel, context: InferenceContext, X: Any) -> Array:
    """Implements `ExportMixin.predict_contributions`."""
    additive = describe_additive_trees(model, "predict_contributions", PERMUTATION_ADVICE)
    if isinstance(model, BoostingModel) and model.response.quantiles is not None:
        # Such a model widens its quantiles for a missing value, after it sums the trees.
        raise ValueError(f"predict_contributions requires quantile to be a number; got {model.response.quantiles}.")
    n_features, n_outputs = len(additive.encoder.schema), additive.n_outputs
    base_values = additive.intercept.copy()
    for trees, n_scores, columns, scales in additive.terms:
        expected_values = _get_split_paths(trees).expected_values.reshape(len(trees) // n_scores, -1)
        base_values += scales * expected_values.sum(axis=0)[columns]

    def compute(batch: Batch) -> Array:
        backend, X_binned = batch.backend, to_dense_bins(batch.X_binned)
        result = backend.xp.zeros((batch.n_rows, n_features + 1, n_outputs))
        result[:, -1], marginalized = backend.asarray(base_values), backend.asarray(batch.edges.complete)
        for trees, n_scores, columns, scales in additive.terms:
            sums = backend.predict_contributions(trees, _get_split_paths(trees), X_binned, marginalized, n_scores)
            sums = backend.xp.take(sums, backend.asarray(columns), axis=2) * backend.asarray(scales)
            result[:, :-1] += sums[:, :n_features]
            for copy, feature in enumerate(additive.source_features[n_features:].tolist(), n_features):
                result[:, feature] += sums[:, copy]
        return result if additive.has_output_axis else result[:, :, 0]

    n_visits = sum(term.trees.n_leaves * term.trees.n_outputs for term in additive.terms)
    cost = RowCost(8 * 5 * n_outputs * (n_features + 1), min(n_visits // _LEAVES_PER_TRAVERSAL, _MAX_TRAVERSALS))
    return context.predict_array(additive.encoder, X, compute, cost)

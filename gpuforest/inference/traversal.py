"""The backend's traversals, extended to rows with the `UNSEEN_MISSING` flag.

No split has learnt a direction for such a missing value, so the row follows both branches. The *missing-value
variance* is the variance of one tree's leaves over those branches; it is 0 for any other row.
"""

from collections.abc import Iterator

import numpy as np
from scipy import sparse

from gpuforest.backends.constants import MISSING_BIN_8
from gpuforest.data.sparse_bins import to_dense_bins
from gpuforest.inference.batch import Batch
from gpuforest.trees.layout import Trees
from gpuforest.utils.arrays import Array, to_host

_MAX_CHUNK_VALUES = 1 << 20


def _iterate_marginalized(trees: Trees, batch: Batch) -> Iterator[tuple[Array, Array, Array]]:
    """Yield chunks of the flagged rows, with each tree's mean and missing-value variance."""
    if not batch.has_unseen_missing:
        return
    backend, flagged_rows = batch.backend, batch.find_unseen_missing_rows()
    marginalized = backend.asarray(batch.edges.complete)
    chunk_size = max(1, _MAX_CHUNK_VALUES // (len(trees) * trees.n_outputs + batch.n_features // 8))
    for start in range(0, len(flagged_rows), chunk_size):
        rows = flagged_rows[start : start + chunk_size]
        yield rows, *backend.marginalize_missing(trees, to_dense_bins(batch.take(rows).X_binned), marginalized)


def predict_per_tree(trees: Trees, batch: Batch) -> tuple[Array, Array]:
    """Return each tree's prediction, (trees, rows, outputs), and the mean missing-value variance, (rows, outputs)."""
    values = batch.backend.predict_per_tree(trees, batch.X_binned)
    missing_value_variance = batch.backend.xp.zeros(values.shape[1:])
    for rows, means, variances in _iterate_marginalized(trees, batch):
        values[:, rows], missing_value_variance[rows] = means, variances.mean(axis=0)
    return values, missing_value_variance


def predict_mean_variance(
    trees: Trees, batch: Batch, n_stages: int = 1, out_of_bag: tuple[Array, Array] | None = None
) -> tuple[Array, Array, Array]:
    """As `Backend.predict_mean_variance`, followed by the mean missing-value variance of the first stage."""
    means, variance = batch.backend.predict_mean_variance(trees, batch.X_binned, n_stages, out_of_bag)
    missing_value_variance = batch.backend.xp.zeros(variance.shape)
    for rows, values, variances in _iterate_marginalized(trees, batch):
        stages = values.reshape(n_stages, -1, *values.shape[1:])
        means[:, rows], variance[rows] = compute_mean_variance(stages)
        missing_value_variance[rows] = variances[: len(trees) // n_stages].mean(axis=0)
    return means, variance, missing_value_variance


def compute_mean_variance(stages: Array, oob_mask: Array | None = None) -> tuple[Array, Array]:
    """Reduce (stages, members, rows, outputs) to the fields of `Moments`. `oob_mask` is (members, rows, 1)."""
    offsets = stages - stages[:, :1]
    if oob_mask is None:
        mean_offsets, n_members = offsets.mean(axis=1), stages.shape[1]
        centered = sum(offsets[1:], offsets[0])  # These arrays are large, so the next steps work in place.
        centered -= mean_offsets.sum(axis=0)
        centered *= centered
        return stages[:, 0] + mean_offsets, centered.sum(axis=0) / max(n_members - 1, 1)
    n_oob_members = oob_mask.sum(axis=0)
    mean_offsets = (offsets * oob_mask).sum(axis=1) / (n_oob_members + (n_oob_members == 0))
    centered = (offsets.sum(axis=0) - mean_offsets.sum(axis=0)) * oob_mask
    return stages[:, 0] + mean_offsets, (centered * centered).sum(axis=0) / (n_oob_members - 1).clip(1, None)


def predict_raw_scores(trees: Trees, batch: Batch, n_scores: int) -> Array:
    """As `Backend.predict_raw_scores`."""
    scores = batch.backend.predict_raw_scores(trees, batch.X_binned, n_scores, batch.edges.max_edges < MISSING_BIN_8)
    for rows, values, _ in _iterate_marginalized(trees, batch):
        scores[:, rows] = values.reshape(-1, n_scores, len(rows)).sum(axis=0)
    return scores


def sum_missing_value_std(trees: Trees, batch: Batch, n_scores: int) -> Array:
    """As `predict_raw_scores`, but sum the square root of each tree's missing-value variance."""
    totals = batch.backend.xp.zeros((n_scores, batch.n_rows))
    for rows, _, variances in _iterate_marginalized(trees, batch):
        totals[:, rows] = (abs(variances) ** 0.5).reshape(-1, n_scores, len(rows)).sum(axis=0)
    return totals


def predict_leaf_weights(trees: Trees, batch: Batch) -> sparse.csr_array:
    """Return (rows, leaves of all trees) on the host: the weight of each leaf in the mean of the trees."""
    leaf_indices = to_host(batch.backend.predict_leaf_indices(trees, batch.X_binned))
    index_type = np.int32 if max(trees.offsets[-1], leaf_indices.size) < 2**31 else np.int64
    indices = (leaf_indices.T + trees.offsets[:-1]).astype(index_type).ravel()
    starts = np.arange(0, leaf_indices.size + 1, len(trees), dtype=index_type)
    shape = (batch.n_rows, trees.offsets[-1])
    weights = sparse.csr_array((np.full(leaf_indices.size, 1 / len(trees)), indices, starts), shape)
    if not batch.has_unseen_missing or not len(flagged_rows := to_host(batch.find_unseen_missing_rows())):
        return weights
    from gpuforest.backends.cpu.missing import compute_leaf_weights  # The result is for the host. Imports Numba.

    X_binned = to_host(to_dense_bins(batch.take(batch.backend.asarray(flagged_rows)).X_binned))
    marginalized = compute_leaf_weights(trees, X_binned, batch.edges.complete) / len(trees)
    order = np.arange(batch.n_rows)
    order[flagged_rows] = batch.n_rows + np.arange(len(flagged_rows))
    return sparse.vstack([weights, marginalized], format="csr")[order]

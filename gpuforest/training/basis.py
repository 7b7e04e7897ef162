"""Standardizes some features of the training table."""

import numpy as np

from gpuforest.data.sparse_bins import take_features
from gpuforest.inference.training_data import BinnedDataset
from gpuforest.models.basis import Basis
from gpuforest.utils.arrays import compute_offsets, round_significand, sample_indices, to_host

_MAX_ROWS = 1 << 15
_MAX_LEVELS = 32
"""Only the most frequent levels get an indicator."""
_MAX_MAGNITUDE = 5
"""In standard deviations. A row in a long tail would otherwise dominate a linear fit."""


def rank_features(dataset: BinnedDataset, gains: np.ndarray, include_categories: bool) -> np.ndarray:
    """Return the features that vary, by descending gain."""
    edges = dataset.encoder.edges
    features = np.flatnonzero((np.diff(edges.starts) > 0) | (include_categories & (edges.n_levels > 1)))
    return features[np.argsort(-round_significand(gains[features], 24), kind="stable")]


def fit_basis(dataset: BinnedDataset, features: np.ndarray, max_columns: int, rng: np.random.Generator) -> Basis:
    """Return the first `max_columns` columns of `features`, from a sample of the rows."""
    rows, edges, schema = (
        sample_indices(rng, dataset.batch.n_rows, _MAX_ROWS),
        dataset.encoder.edges,
        dataset.encoder.schema,
    )
    table, features, n_levels = dataset.table.take(rows), features[:max_columns], edges.n_levels
    columns = []
    for feature, bins in zip(
        features.tolist(), to_host(take_features(dataset.take(rows).X_binned, features)), strict=True
    ):
        if n_levels[feature]:
            candidates = list(np.eye(min(n_levels[feature], _MAX_LEVELS), n_levels[feature]))
        else:
            values = to_host(table.make_reader(schema.select([feature]), [feature])(slice(0, len(rows))))[:, 0]
            candidates = [
                _average_by_bin(values, bins, edges.get_feature_edges(feature), edges.low[feature], edges.high[feature])
            ]
        columns += [(feature, _standardize(values, bins)) for values in candidates]
    columns = columns[:max_columns]
    starts = compute_offsets([len(values) for _, values in columns])
    return Basis(np.array([f for f, _ in columns], np.int64), starts, np.concatenate([[], *(v for _, v in columns)]))


def _average_by_bin(values: np.ndarray, bins: np.ndarray, edges: np.ndarray, low: float, high: float) -> np.ndarray:
    """Return each bin's mean value as a fraction of the range, or its lower edge if the sample has none."""
    magnitude, n_bins = max(abs(low), abs(high)), len(edges) + 1

    def rescale(values: np.ndarray) -> np.ndarray:
        return (values / magnitude - low / magnitude) / (high / magnitude - low / magnitude or 1)

    is_present = bins < n_bins
    counts = np.bincount(bins[is_present], minlength=n_bins)
    sums = np.bincount(bins[is_present], rescale(values[is_present].astype(np.float64)), n_bins)
    return np.where(counts, sums / np.maximum(counts, 1), rescale(np.append(low, edges)))


def _standardize(values_by_bin: np.ndarray, bins: np.ndarray) -> np.ndarray:
    """Return a segment of `Basis.values`."""
    sample = values_by_bin[bins[bins < len(values_by_bin)]]
    if not len(sample) or not sample.std():
        return np.zeros(1)
    return np.append(((values_by_bin - sample.mean()) / sample.std()).clip(-_MAX_MAGNITUDE, _MAX_MAGNITUDE), 0)

"""Chooses the metric and the references of a `NoveltyModel`."""

from typing import NamedTuple

import numpy as np

from gpuforest.data.bin_edges import BinEdges
from gpuforest.data.bits import pack_words
from gpuforest.data.points import References
from gpuforest.inference.batch import Batch
from gpuforest.inference.training_data import BinnedDataset
from gpuforest.models.ensemble import Ensemble
from gpuforest.models.novelty import OPERATIONS_PER_TRAVERSAL, Embedding, NoveltyModel, Widening, measure_distances
from gpuforest.training.held_out import HeldOut
from gpuforest.utils.arrays import Array, round_significand, sample_indices, sample_to_host, to_host

_MIN_REFERENCES, _MAX_REFERENCES = 512, 4096
_MAX_COORDINATES = 32
"""The most important features get one. If more features than this are binary, they form a fingerprint instead."""
_MAX_DISTANCES = 4096
_UNIFORM_WEIGHT = 0.1
"""This fraction of the weight is spread evenly, since a feature may matter only beyond its training range."""
_OVERHEAD_OPERATIONS = 8
"""For each reference, as a number of coordinates."""
_MISSING_LEVEL = -2.0
"""A missing category differs from each level, and from an unseen one."""


class NoveltyTrainer(NamedTuple):
    ensemble: Ensemble
    gains: np.ndarray | None
    """As in `BaggedModel`."""

    def fit(self, dataset: BinnedDataset, held_out: HeldOut) -> tuple[NoveltyModel, Widening]:
        """Return the model, and the held-out widening of each training row."""
        backend, encoder, n_rows = dataset.backend, dataset.encoder, dataset.batch.n_rows
        rng = np.random.default_rng(0)  # The other draws of `fit` then do not depend on `novelty`.
        weights, is_bit = _weigh_features(self.gains, encoder.edges)
        features = np.sort(np.argsort(-weights * ~is_bit, kind="stable")[:_MAX_COORDINATES])
        features = features[(weights[features] > 0) & ~is_bit[features]]
        bit_mask = pack_words(is_bit[None])[0] if is_bit.any() else np.empty(0, np.uint32)

        rows = sample_indices(rng, n_rows, self._count_references(Embedding(features, np.empty(0), bit_mask)))
        sample = encoder.bin_table(backend, dataset.table.take(rows))
        embedding = Embedding(features, _fit_scaling(sample, features, weights[features]), bit_mask)
        points = embedding.transform(sample)
        caps = np.where(encoder.edges.categorical[features], 2 * weights[features], np.inf).astype(np.float32)
        references = References(to_host(points.coordinates), to_host(points.words), caps, 2 * float(weights @ is_bit))

        groups = (backend.xp.arange(n_rows) if held_out.group_ids is None else held_out.group_ids).astype(np.int32)
        reference_groups = groups[backend.asarray(rows)]

        def measure_tile(batch: Batch, tile_rows: slice) -> tuple[Array]:
            queries = embedding.transform(batch, (groups[tile_rows], reference_groups))
            return (measure_distances(batch, queries, references),)

        cost = NoveltyModel(embedding, references, np.empty(0)).estimate_cost()
        distances = backend.asarray(encoder.map_tiles(backend, dataset.table, measure_tile, cost)[0])
        (sampled,) = sample_to_host(rng, _MAX_DISTANCES, distances[held_out.rows])
        model = NoveltyModel(embedding, references, np.sort(sampled))
        return model, model.compute_widening(distances)

    def _count_references(self, embedding: Embedding) -> int:
        """Return as many as make the search no slower than the members."""
        n_operations = OPERATIONS_PER_TRAVERSAL * self.ensemble.estimate_cost().n_traversals
        n_references = n_operations // (len(embedding.features) + embedding.n_words + _OVERHEAD_OPERATIONS)
        return int(np.clip(n_references, _MIN_REFERENCES, _MAX_REFERENCES))


def _weigh_features(gains: np.ndarray | None, edges: BinEdges) -> tuple[np.ndarray, np.ndarray]:
    """Return each feature's share of the squared distance, and whether it is a bit of a fingerprint."""
    is_varying = edges.low < edges.high
    weights = _UNIFORM_WEIGHT * is_varying / (is_varying.sum() or 1)
    if gains is not None:
        weights += (1 - _UNIFORM_WEIGHT) * is_varying * gains / (gains.sum() or 1)
    weights = round_significand(weights / (weights.sum() or 1), 24, np.ones(1))
    is_bit = np.isin(edges.low, (0, 1)) & np.isin(edges.high, (0, 1)) & (np.diff(edges.starts) <= 1)
    is_bit &= ~edges.categorical
    return weights, is_bit & ((is_bit & is_varying).sum() > _MAX_COORDINATES)


def _fit_scaling(sample: Batch, features: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return `Embedding.scaling`. Two rows differ by about twice a feature's weight in squared distance."""
    edges = sample.edges.select(features)
    unit = np.maximum(np.abs(edges.low), np.abs(edges.high))
    # The extremes keep the variance positive where the sample is constant or missing.
    values = np.vstack([to_host(sample.read_features(features)), edges.low, edges.high]) / unit
    numeric = unit, np.nanmean(values, axis=0), np.sqrt(weights) / np.nanstd(values, axis=0)
    categorical = np.ones(len(unit)), np.full(len(unit), _MISSING_LEVEL), np.full(len(unit), 2.0)
    return np.where(edges.categorical, categorical, numeric)

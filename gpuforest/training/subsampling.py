"""Subsamples the rows and features for each round of boosting. Arrays have one row for each run."""

from collections.abc import Sequence
from types import ModuleType

import numpy as np

from gpuforest.backends.protocol import FeatureSample
from gpuforest.utils import hashing
from gpuforest.utils.arrays import Array, find_order_statistics, fuse_elementwise, get_namespace

_MIN_WEIGHT = 1 / 16
"""Relative to the mean weight. A row of lower weight is subsampled, and has this weight when it is included."""
_EXCLUDED_KEY = np.uint64(2**64 - 1)


class Subsampler:
    """Draws each round's rows and features. A run's draws do not depend on the rows that it gives weight 0.

    Weights alone cannot prevent a leaf that holds only low-weight rows. So a row below `_MIN_WEIGHT` is
    included in only some rounds, with a probability proportional to its weight.
    """

    def __init__(
        self,
        xp: ModuleType,
        shape: tuple[int, int],
        weights: np.ndarray | None,
        seeds: Sequence[int],
        subsample: float,
        colsample: float,
        max_features: float,
    ) -> None:
        """`shape` is (rows, features)."""
        n_rows, self._n_features = shape
        self._xp, self._seeds = xp, np.array(seeds, np.uint64)[:, None]
        self._n_tree_features = int(_compute_sample_sizes(np.array(self._n_features), colsample))
        self._n_node_features = int(_compute_sample_sizes(np.array(self._n_tree_features), max_features))
        self._is_in_bag = self._inclusion_thresholds = self.tree_weights = None
        row_counts, row_indices = np.array([n_rows]), None
        if weights is not None:
            is_in_bag = weights > 0
            self.tree_weights = xp.asarray(np.where(is_in_bag, np.maximum(weights, _MIN_WEIGHT), 0))
            if weights[is_in_bag].min() < _MIN_WEIGHT:
                self._inclusion_thresholds = xp.asarray(weights * (2.0**53 / _MIN_WEIGHT))
            if not is_in_bag.all():
                self._is_in_bag, row_counts = xp.asarray(is_in_bag), is_in_bag.sum(axis=1)
                row_indices = (xp.cumsum(self._is_in_bag, axis=1) - 1).astype(np.uint64)
        self._sample_sizes = None if subsample == 1 else _compute_sample_sizes(row_counts, subsample)
        if self._sample_sizes is not None or self._inclusion_thresholds is not None:
            self._row_indices = xp.arange(n_rows, dtype=np.uint64) if row_indices is None else row_indices

    def _draw_keys(self, stream: int, indices: Array) -> Array:
        """Return random keys. They are distinct within a run, since the hash is a bijection."""
        xp, seeds = get_namespace(indices), hashing.draw_uint64(self._seeds, np.array([stream], np.uint64))
        return fuse_elementwise(hashing.draw_uint64, xp)(xp.asarray(seeds), indices)

    def sample_rows(self, round_index: int) -> Array | None:
        """Return a mask of the training rows in a round, or None for all of them."""
        sampled = self._is_in_bag
        if self._sample_sizes is not None:
            keys = self._draw_keys(3 * round_index, self._row_indices)
            keys = keys if sampled is None else self._xp.where(sampled, keys, _EXCLUDED_KEY)
            sampled = _select_smallest(keys, self._sample_sizes)
        if self._inclusion_thresholds is None:
            return sampled
        keys = self._draw_keys(3 * round_index + 1, self._row_indices)
        is_included = keys >> np.uint64(11) < self._inclusion_thresholds
        return is_included if sampled is None else is_included & sampled

    def sample_features(self, round_index: int) -> FeatureSample | None:
        """Return the features in a round, or None if every node has all of them."""
        if self._n_node_features == self._n_features:
            return None
        keys = self._draw_keys(3 * round_index + 2, np.arange(self._n_features, dtype=np.uint64))
        ranks = keys.argsort(axis=1).argsort(axis=1).astype(np.int32)
        return FeatureSample(ranks, self._n_tree_features, self._n_node_features, round_index)


def _compute_sample_sizes(counts: np.ndarray, fraction: float) -> np.ndarray:
    return np.maximum(1, np.ceil(fraction * counts - 1e-9)).astype(np.int64)


def _select_smallest(keys: Array, sizes: np.ndarray) -> Array:
    """`sizes` has one entry for each row of `keys`, or one for all."""
    return keys <= find_order_statistics(keys, sizes - 1)[:, None]

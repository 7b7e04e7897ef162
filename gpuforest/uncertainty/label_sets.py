"""Conformal sets of labels. The score of a row is minus the held-out probability of its true class."""

from dataclasses import dataclass

import numpy as np

from gpuforest.data.bootstrap import cap_weights
from gpuforest.uncertainty.conformal import ConformalScores, find_upper_bounds
from gpuforest.utils.arrays import Array, get_namespace, sample_to_host, to_host
from gpuforest.utils.hashing import draw_uint64

MAX_SCORED_ROWS = 1 << 16
_MIN_CLASS_ROWS = 1024
"""A sample of the rows keeps about this many of each class that has them."""


@dataclass(frozen=True, eq=False)
class LabelScores:
    overall: ConformalScores
    class_values: np.ndarray
    """float64: the `values` of each class's `ConformalScores`, one class after another."""
    class_cdf: np.ndarray
    """float64: their `cdf` plus the class index, so that it ascends throughout."""
    class_sizes: np.ndarray
    """int64 (classes,): their `effective_size`."""

    @classmethod
    def from_probabilities(
        cls,
        probabilities: Array,
        class_indices: Array,
        weights: Array,
        group_ids: Array | None,
        n_classes: int,
        rng: np.random.Generator,
    ) -> "LabelScores":
        """The arrays are (rows,), on any device. `probabilities` are those of the true classes."""
        arrays = -probabilities, weights, group_ids
        overall = _score_sample(*sample_to_host(rng, MAX_SCORED_ROWS, *arrays))
        rows = _sample_by_class(class_indices, n_classes, rng)
        sample = [None if array is None else to_host(array[rows]) for array in arrays]
        sample_classes = to_host(class_indices[rows])
        stops = np.bincount(sample_classes, minlength=n_classes).cumsum()
        by_class = [
            _score_sample(*(None if array is None else array[rows] for array in sample))
            for rows in np.split(np.argsort(sample_classes, kind="stable"), stops[:-1])
        ]
        return cls(
            overall,
            np.concatenate([scores.values for scores in by_class]),
            np.concatenate([index + scores.cdf for index, scores in enumerate(by_class)]),
            np.array([scores.effective_size for scores in by_class], np.int64),
        )

    def get_thresholds(self, coverage: float, class_conditional: bool) -> np.ndarray:
        """Return the lowest probability at which each class is in a set: -infinity if it is too rare to calibrate."""
        if not class_conditional:
            return -find_upper_bounds(
                self.overall.values, self.overall.cdf, np.array([self.overall.effective_size]), coverage
            )
        return -find_upper_bounds(self.class_values, self.class_cdf, self.class_sizes, coverage)


def _score_sample(scores: Array, weights: Array, group_ids: Array | None) -> ConformalScores:
    return ConformalScores.from_sample(scores, cap_weights(weights) if len(weights) else weights, group_ids)


def _sample_by_class(class_indices: Array, n_classes: int, rng: np.random.Generator) -> Array:
    if len(class_indices) <= MAX_SCORED_ROWS:
        return slice(None)
    xp, class_rows = get_namespace(class_indices), max(MAX_SCORED_ROWS // n_classes, _MIN_CLASS_ROWS)
    keys = draw_uint64(rng.integers(0, 2**64, dtype=np.uint64), xp.arange(len(class_indices), dtype=np.uint64))
    return xp.flatnonzero(keys * 2.0**-64 * xp.bincount(class_indices)[class_indices] < class_rows)

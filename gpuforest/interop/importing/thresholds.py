"""Turns the thresholds of numeric splits into bin edges."""

from typing import NamedTuple

import numpy as np

from gpuforest.data.bin_edges import MAX_BINS
from gpuforest.interop.importing.source import SourceModel
from gpuforest.utils.arrays import compute_offsets

_MAX_EDGES = MAX_BINS - 1
_LIGHTGBM_INFINITY = 1e300
_FLOAT64_MAX = float(np.finfo(np.float64).max)


def find_upper_bounds(thresholds: np.ndarray, is_strict: np.ndarray, source: SourceModel) -> np.ndarray:
    """Return the largest float64 that the source library sends left at each threshold, or infinity if all go left."""
    bounds = np.where(is_strict, np.nextafter(thresholds, -np.inf), thresholds)
    if source.has_float32_input:
        bounds = _invert_float32_rounding(bounds)
    if tolerance := source.zero_tolerance:
        bounds_of_zero = np.where(bounds < 0, np.nextafter(-tolerance, -np.inf), tolerance)
        bounds = np.where(np.abs(bounds) <= tolerance, bounds_of_zero, bounds)
    return np.where(thresholds >= _LIGHTGBM_INFINITY, np.inf, np.maximum(bounds, -_FLOAT64_MAX))


@np.errstate(over="ignore", invalid="ignore")
def _invert_float32_rounding(bounds: np.ndarray) -> np.ndarray:
    """Return the largest float64 whose nearest float32 is at most each of `bounds`."""
    nearest = bounds.astype(np.float32)
    below = np.where(nearest > bounds, np.nextafter(nearest, np.float32(-np.inf)), nearest)
    midpoints = below.astype(np.float64) / 2 + np.nextafter(below, np.float32(np.inf)).astype(np.float64) / 2
    return np.where(midpoints.astype(np.float32) > below, np.nextafter(midpoints, -np.inf), midpoints)


class BinnedSplits(NamedTuple):
    """A feature with more thresholds than a bin index can count gets copies, each with the edges of some trees."""

    feature: np.ndarray
    threshold: np.ndarray
    """These two are by split, as in `NodeFields`."""
    copied_features: np.ndarray
    """The original of each feature past the last."""
    edge_starts: np.ndarray
    edge_values: np.ndarray
    """These two are as in `BinEdges`."""

    @classmethod
    def from_bounds(
        cls, bounds: np.ndarray, features: np.ndarray, tree_indices: np.ndarray, n_features: int
    ) -> "BinnedSplits":
        """The arrays are by split, with `tree_indices` ascending."""
        order, new_features = np.argsort(features, kind="stable"), features.copy()
        thresholds, copied_features = np.zeros(len(bounds), np.int64), []
        edges = [np.empty(0)] * n_features
        for splits in np.split(order, np.flatnonzero(np.diff(features[order])) + 1) if len(order) else ():
            feature = int(features[splits[0]])
            for index, group in enumerate(_group_splits(splits, bounds, tree_indices, feature)):
                values, thresholds[group] = np.unique(bounds[group], return_inverse=True)
                if index:
                    new_features[group] = len(edges)
                    copied_features.append(feature)
                    edges.append(values[values < np.inf])
                else:
                    edges[feature] = values[values < np.inf]
        starts = compute_offsets(np.array(list(map(len, edges))))
        return cls(new_features, thresholds, np.array(copied_features, np.int64), starts, np.concatenate(edges))


def _group_splits(splits: np.ndarray, bounds: np.ndarray, tree_indices: np.ndarray, feature: int) -> list[np.ndarray]:
    """Divide the splits on one feature into groups of whole trees, each with at most `_MAX_EDGES` distinct bounds."""
    if len(splits) <= _MAX_EDGES:
        return [splits]
    values, value_indices = np.unique(bounds[splits], return_inverse=True)
    last_group_starts, group_starts, n_edges = np.full(len(values), -1), [0], 0
    tree_starts = np.flatnonzero(np.diff(tree_indices[splits], prepend=-1))
    for start, tree_values in zip(tree_starts.tolist(), np.split(value_indices, tree_starts[1:]), strict=True):
        distinct = np.unique(tree_values)
        if len(distinct) > _MAX_EDGES:
            raise NotImplementedError(
                f"one tree has {len(distinct):,} thresholds on feature {feature}; the limit is {_MAX_EDGES:,}."
            )
        n_edges += int((last_group_starts[distinct] != group_starts[-1]).sum())
        if n_edges > _MAX_EDGES:
            group_starts.append(start)
            n_edges = len(distinct)
        last_group_starts[distinct] = group_starts[-1]
    return np.split(splits, group_starts[1:])

"""Packs consecutive features with few bins into one byte, as the digits of a mixed-radix number.

A row then costs one addition for the whole *bundle*. Each feature's histogram is a marginal of the joint histogram.
"""

import itertools

import numpy as np

from gpuforest.backends.cpu import simd
from gpuforest.backends.cpu.boosting.state import Bundles
from gpuforest.backends.cpu.jit import Pointer, inline_function

_N_LANES = 8


def plan_bundles(radices: np.ndarray, max_joint_bins: int) -> Bundles:
    """Return bundles without `bins`. A bundle of several features has at most `max_joint_bins` bins."""
    radices = np.maximum(radices, 2).astype(np.int32)
    place_values = np.ones(len(radices), np.int32)
    for feature in np.flatnonzero(radices[:-1] * radices[1:] <= max_joint_bins)[::-1].tolist():
        place_value = place_values[feature + 1] * radices[feature + 1]
        if place_value * radices[feature] <= max_joint_bins:
            place_values[feature] = place_value
    starts = np.append(0, np.flatnonzero(place_values == 1) + 1)
    feature_bundles = np.repeat(np.arange(len(starts) - 1, dtype=np.int32), np.diff(starts))
    return Bundles(len(starts) - 1, starts, feature_bundles, radices, place_values, np.empty(0, np.uint8))


def pack_bundles(bundles: Bundles, histogram_bins: np.ndarray) -> Bundles:
    """Fill in `bins` from uint8 (features, rows), which is overwritten."""
    if bundles.n_bundles < len(histogram_bins):
        histogram_bins *= bundles.place_values[:, None].astype(np.uint8)
        for bundle, (start, stop) in enumerate(itertools.pairwise(bundles.starts.tolist())):
            histogram_bins[bundle] = histogram_bins[start:stop].sum(axis=0, dtype=np.uint8)
    return bundles._replace(bins=histogram_bins[: bundles.n_bundles].T.copy())


@inline_function
def list_bundles(bundles: Bundles, features: Pointer, n_features: int, out: Pointer) -> int:
    """Write the distinct bundles of the ascending `features`, and return their number."""
    n_listed, previous = 0, -1
    for j in range(n_features):
        bundle = out[n_listed] = bundles.feature_bundles[features[j]]
        n_listed, previous = n_listed + (bundle != previous), bundle
    return n_listed


@inline_function
def extract_leading_feature(joint: Pointer, radix: int, place_value: int, out: Pointer) -> None:
    """Add the most significant digit's histogram to `out`, and reduce `joint` to that of the other digits."""
    for i in range(0, place_value, _N_LANES):
        is_inside, remaining = simd.arange(_N_LANES) + i < place_value, simd.full(0, np.int64, _N_LANES)
        for bin_index in range(radix):
            part = simd.where(is_inside, simd.load(joint + (bin_index * place_value + i), _N_LANES), 0)
            out[bin_index] += simd.reduce_sum(part)
            remaining += part
        simd.store(joint + i, simd.where(is_inside, remaining, simd.load(joint + i, _N_LANES)))
    for i in range(place_value, radix * place_value, _N_LANES):
        simd.store(joint + i, simd.full(0, np.int64, _N_LANES))

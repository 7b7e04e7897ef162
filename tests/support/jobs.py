"""Varied inputs for the backends, and comparisons of their results."""

from dataclasses import astuple

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

from gpuforest.backends.protocol import FeatureSample, ForestJob, ForestParams, TreeParams
from gpuforest.data.bin_edges import MISSING_BIN_16
from gpuforest.data.bootstrap import Bags
from gpuforest.trees.leaf_values import to_dense
from gpuforest.utils.arrays import compute_offsets


def make_random_bins(rng, n_rows, n_features, n_levels, missing, max_bins):
    """Fine, coarse, binary and constant columns in turn. With `n_levels`, the last is categorical."""
    spans = np.resize([max_bins, 40, 2, max_bins // 3, 1], n_features)
    sizes = np.zeros(n_features, np.int64)
    if n_levels:
        spans[-1], sizes[-1] = n_levels + 1, n_levels
    X_binned = rng.integers(0, spans[:, None], (n_features, n_rows)).astype(np.uint16)
    signal = np.sin(5 * X_binned / spans[:, None]).sum(0)
    X_binned[rng.random(X_binned.shape) < missing] = MISSING_BIN_16
    return X_binned, compute_offsets(sizes), signal


def make_monotonic_signs(level_starts):
    """Increasing, decreasing and unconstrained features in turn. A categorical feature is unconstrained."""
    return np.resize(np.int32([1, -1, 0]), len(level_starts) - 1) * (np.diff(level_starts) == 0)


def make_forest_job(
    n_rows,
    n_features=6,
    n_trees=2,
    *,
    n_outputs=1,
    classes=False,
    weighted=False,
    missing=0.0,
    n_levels=0,
    max_features=2,
    min_samples_leaf=1,
    max_depth=10**6,
    random_thresholds=False,
    min_samples_split=2,
    sample_fraction=1.0,
    min_leaf_weight=None,
    monotonic=False,
    seed=0,
):
    rng = np.random.default_rng(seed)
    X_binned, level_starts, signal = make_random_bins(rng, n_rows, n_features, n_levels, missing, MISSING_BIN_16 - 1)
    targets = signal[:, None] + rng.normal(size=(n_rows, n_outputs)) * 0.3
    if classes:
        targets = (np.argsort(np.argsort(targets[:, 0])) * n_outputs // n_rows).astype(np.int32)
    counts = rng.poisson(1, (n_trees, 16)).astype(np.uint8)
    blocks = rng.integers(0, 16, n_rows).astype(np.int32)
    weights = rng.lognormal(0, 2, n_rows) if weighted else np.ones(n_rows)
    weights[0], counts[:, blocks[0]] = 1, 1  # No bag is empty.
    level_bins = np.array([rng.permutation(n_levels) for _ in range(n_trees)], np.uint16)
    level_bins[rng.random(level_bins.shape) < 0.1] = MISSING_BIN_16
    return ForestJob(
        X_binned,
        targets,
        n_outputs,
        Bags(counts, blocks, weights, rng.integers(0, 2**64, n_trees, np.uint64)),
        level_starts,
        level_bins,
        np.array([rng.permutation(n_features) for _ in range(8)], np.int32),
        ForestParams(
            min(max_features, n_features),
            min_samples_leaf,
            max_depth,
            random_thresholds,
            min_samples_split,
            sample_fraction,
            make_monotonic_signs(level_starts) if monotonic else None,
            monotonic_gain_factor=0.5,
        ),
        min_leaf_weight and min_leaf_weight * np.arange(1.0, n_trees + 1),
    )


def make_boosting_problem(
    n_rows,
    n_features=6,
    n_trees=1,
    *,
    weighted=False,
    sampled=False,
    missing=0.0,
    n_levels=0,
    max_leaves=8,
    min_samples_leaf=1,
    max_depth=10**6,
    l2_regularization=0.0,
    monotonic=False,
    seed=0,
):
    """The arguments of `Backend.open_boosting_grower`, and those of its `grow`. A tenth more rows validate."""
    rng, shape = np.random.default_rng(seed), (n_trees, n_rows)
    X_binned, level_starts, signal = make_random_bins(rng, n_rows + n_rows // 10, n_features, n_levels, missing, 255)
    if n_levels:  # A grower receives no bin past the last level.
        X_binned[-1, X_binned[-1] == n_levels] = MISSING_BIN_16
    hessians = rng.random(shape) if weighted else None
    gradients = (signal[:n_rows] + rng.normal(size=shape) * 0.3) * (hessians if weighted else 1)
    rows = features = None
    if sampled:
        rows, ranks = rng.random(shape) < 0.6, np.array([rng.permutation(n_features) for _ in range(n_trees)], np.int32)
        features = FeatureSample(ranks, n_features - n_features // 4, -(-n_features // 2), seed)
        rows[:, 0] = True
    signs = make_monotonic_signs(level_starts) if monotonic else None
    params = TreeParams(max_leaves, min_samples_leaf, max_depth, l2_regularization, signs)
    return (X_binned, n_rows, level_starts, params, n_trees), (gradients, hessians, rows, features)


def assert_same_forest(actual, expected):
    for part in ("trees", "leaf_rows"):
        for actual_field, expected_field in zip(
            astuple(getattr(actual, part)), astuple(getattr(expected, part)), strict=True
        ):
            assert type(actual_field) is type(expected_field)
            if actual_field is not None:
                assert_array_equal(to_dense(actual_field), to_dense(expected_field), strict=True)
    assert_allclose(actual.gains, expected.gains, rtol=1e-6)

"""The vectorized paths, which many rows take, give what one row at a time does."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from gpuforest.backends import choose_backend
from gpuforest.backends.constants import MISSING_BIN_8
from gpuforest.backends.cpu.missing import compute_leaf_weights
from gpuforest.data.bin_edges import MISSING_BIN_16
from gpuforest.trees.level_sets import convert_to_level_sets
from gpuforest.utils.progress import ignore_progress
from tests.support.jobs import make_forest_job

CPU = choose_backend("cpu", 1)
JOBS = st.builds(
    make_forest_job,
    st.sampled_from([31, 32, 255, 256, 257, 700]),
    n_trees=st.just(10),
    missing=st.just(0.2),
    n_levels=st.sampled_from([0, 11]),
    max_depth=st.sampled_from([0, 3, 1000]),
    seed=st.integers(0, 1000),
)


@settings(max_examples=25)
@given(JOBS, st.booleans())
def test_scan_reaches_the_leaves_of_traversal(job, has_byte_bins):
    X_binned = job.X_binned
    if has_byte_bins:
        X_binned[X_binned != MISSING_BIN_16] %= MISSING_BIN_8
    trees = CPU.grow_forest(job, ignore_progress).trees
    expected = np.hstack([CPU.predict_leaf_indices(trees, row.copy()[:, None]) for row in X_binned.T])
    assert_array_equal(CPU.predict_leaf_indices(trees, X_binned), expected)
    scores = CPU.predict_raw_scores(convert_to_level_sets(trees), X_binned, len(trees), has_byte_bins)
    assert_array_equal(scores, trees.values[trees.offsets[:-1, None] + expected, 0])


@settings(max_examples=15)
@given(JOBS)
def test_marginalization_does_not_depend_on_the_other_rows(job):
    trees, marginalized = CPU.grow_forest(job, ignore_progress).trees, np.arange(len(job.X_binned)) != 1
    moments = np.array(CPU.marginalize_missing(trees, job.X_binned, marginalized))
    assert_array_equal(moments[:, :, 3:4], CPU.marginalize_missing(trees, job.X_binned[:, 3:4].copy(), marginalized))
    weights = compute_leaf_weights(trees, job.X_binned, marginalized)
    assert_allclose(weights @ trees.values, moments[0].sum(axis=0), atol=1e-12)
    assert_allclose(weights @ trees.values**2, (moments[0] ** 2 + moments[1]).sum(axis=0), atol=1e-12)


@pytest.mark.parametrize(("n_rows", "n_outputs"), [(100, 9), (100, 2), (3, 1)])
def test_moments_match_the_members(n_rows, n_outputs):
    job = make_forest_job(100, n_trees=22, n_outputs=n_outputs)
    trees, X_binned = CPU.grow_forest(job, ignore_progress).trees, job.X_binned[:, :n_rows].copy()
    stages = CPU.predict_per_tree(trees, X_binned).reshape(2, 11, n_rows, n_outputs)
    means, variance = CPU.predict_mean_variance(trees, X_binned, 2)
    assert_allclose(means, stages.mean(axis=1), atol=1e-12)
    assert_allclose(variance, stages.sum(axis=0).var(axis=0, ddof=1), atol=1e-12)


def test_few_rows_have_the_moments_of_a_larger_batch():
    job = make_forest_job(100, n_trees=60, missing=0.2)  # 60 trees of 10 rows do not all start together.
    trees = CPU.grow_forest(job, ignore_progress).trees
    means, variance = CPU.predict_mean_variance(trees, job.X_binned[:, :10].copy())
    expected = CPU.predict_mean_variance(trees, job.X_binned)
    assert_array_equal(means, expected.means[:, :10])
    assert_array_equal(variance, expected.variance[:10])


def test_threads_divide_the_trees_for_unseen_missing_values(monkeypatch):
    monkeypatch.setattr("gpuforest.backends.cpu.missing._MIN_VISITS_PER_THREAD", 1)
    job = make_forest_job(100, n_trees=7, missing=0.3)
    arguments = CPU.grow_forest(job, ignore_progress).trees, job.X_binned, np.ones(len(job.X_binned), bool)
    serial, parallel = (choose_backend("cpu", n_jobs).marginalize_missing(*arguments) for n_jobs in (1, 3))
    assert serial[1].any(axis=(1, 2)).all()
    assert_array_equal(parallel, serial)

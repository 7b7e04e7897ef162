"""Compares the compiled growers with the naive reference growers."""

from dataclasses import replace
from unittest import mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from gpuforest.backends import choose_backend
from gpuforest.backends.cpu.boosting import grower as cpu_grower
from gpuforest.backends.cpu.boosting.dataset import NARROW_VECTOR_WIDTH, build_dataset
from gpuforest.backends.protocol import FeatureSample
from gpuforest.data.bin_edges import MISSING_BIN_16
from gpuforest.data.sparse_bins import SparseBins, to_dense_bins
from tests.support import reference
from tests.support.jobs import assert_same_forest, make_boosting_problem, make_forest_job

DATA_OPTIONS = {
    "n_features": st.integers(1, 7),
    "weighted": st.booleans(),
    "missing": st.sampled_from([0, 0.3]),
    "n_levels": st.sampled_from([0, 3, 50]),
    "min_samples_leaf": st.sampled_from([1, 1, 4]),
    "max_depth": st.sampled_from([2, 1000, 1000]),
    "seed": st.integers(0, 1000),
}
PENALTIES = {"l2_regularization": st.sampled_from([0.0, 0.3, 20.0, 1e30]), "monotonic": st.booleans()}
OUTPUTS = {
    "single_output": {},
    "multi_output": {"n_outputs": 3},
    "many_outputs": {"n_outputs": 19},
    "classes": {"n_outputs": 4, "classes": True},
}

with_outputs = pytest.mark.parametrize("outputs", OUTPUTS.values(), ids=OUTPUTS)
with_thread_plans = pytest.mark.parametrize(
    "thread_plan", [(1, False), (3, False), (3, True)], ids=["serial", "feature_parallel", "row_parallel"]
)


def grow_forest(job, n_jobs=2):
    return choose_backend("cpu", n_jobs).grow_forest(job, lambda _: None)


@with_outputs
@given(st.sampled_from([1, 2, 9, 60, 300]), st.booleans(), st.fixed_dictionaries(DATA_OPTIONS))
def test_forests_match_the_reference(outputs, n_rows, random_thresholds, options):
    job = make_forest_job(n_rows, n_trees=1, random_thresholds=random_thresholds, **outputs, **options)
    assert_same_forest(grow_forest(job), reference.grow_forest(job))


@with_outputs
@pytest.mark.parametrize("random_thresholds", [False, True])
def test_several_groups_of_tied_or_constant_features_match_the_reference(outputs, random_thresholds):
    options = {"missing": 0.2, "n_levels": 3, "random_thresholds": random_thresholds}
    job = make_forest_job(70, n_features=15, n_trees=1, max_features=9, **options, **outputs)
    job.X_binned[-6:], job.X_binned[-8] = job.X_binned[-6:] > 30_000, job.X_binned[-7]
    assert_same_forest(grow_forest(job), reference.grow_forest(job))


@with_outputs
def test_nodes_larger_than_a_chunk_match_the_reference(outputs):
    job = make_forest_job(9000, missing=0.1, max_depth=3, n_levels=300, **outputs)
    assert_same_forest(grow_forest(job), reference.grow_forest(job))


@given(st.sampled_from([2, 9, 60, 150]), st.booleans(), st.fixed_dictionaries(DATA_OPTIONS))
def test_monotonic_forests_match_the_reference(n_rows, random_thresholds, options):
    job = make_forest_job(n_rows, n_trees=1, random_thresholds=random_thresholds, monotonic=True, **options)
    assert_same_forest(grow_forest(job), reference.grow_forest(job))


@with_outputs
@pytest.mark.parametrize("limit", [{"min_samples_split": 7}, {"min_leaf_weight": 5.5}, {"sample_fraction": 0.6}])
def test_forests_with_limits_match_the_reference(outputs, limit):
    job = make_forest_job(200, weighted=True, missing=0.1, **outputs, **limit)
    assert_same_forest(grow_forest(job), reference.grow_forest(job))


def test_adjacent_float_targets_do_not_overflow_a_histogram():
    job = make_forest_job(9000, max_depth=1)
    job.targets[:, 0], job.bags.counts[:] = np.where(job.X_binned[0] > 3000, np.nextafter(1, 2), 1), 1
    assert_same_forest(grow_forest(job), reference.grow_forest(job))


def test_forest_is_independent_of_thread_count():
    job = make_forest_job(3000, n_trees=40, weighted=True, missing=0.1, n_levels=5)
    assert_same_forest(grow_forest(job, 3), grow_forest(job, 1))


def assert_boosted_tree_matches(grower_args, tree_args, n_jobs):
    (X_binned, n_rows, level_starts, params, n_trees), (gradients, hessians, rows, features) = grower_args, tree_args
    X_binned = to_dense_bins(X_binned)
    with choose_backend("cpu", n_jobs).open_boosting_grower(*grower_args) as grower:
        first_feature = FeatureSample(np.tile(np.arange(len(X_binned), dtype=np.int32), (n_trees, 1)), 1, 1, 0)
        grower.grow(-np.abs(gradients), hessians, None, first_feature)  # Leaves stale data in every buffer.
        statistics = grower.grow(*tree_args)
        squared_sums, splits = grower.sum_by_leaf(gradients**2), grower.get_splits()
    for tree, gradient in enumerate(gradients):
        hessian = np.ones(n_rows) if hessians is None else hessians[tree]
        sampled = np.ones(n_rows, bool) if rows is None else rows[tree]
        expected, level_sets, leaf_indices = reference.grow_boosted_tree(
            X_binned, level_starts, params, gradient, hessian, sampled, features, tree
        )
        actual = np.array([field[n_trees + tree] for field in splits[:-1]]).T
        assert_allclose(actual[actual[:, 0] >= 0], np.reshape(expected, (-1, 6)).astype(float), rtol=1e-12)
        if level_starts[-1]:
            actual_sets = np.unpackbits(splits.level_sets[n_trees + tree, : len(expected)], axis=1, bitorder="little")
            assert_array_equal(actual_sets, np.reshape(level_sets, (-1, 256)))
        assert_array_equal(statistics.leaf_indices[tree], leaf_indices)
        for sums, values in [
            (statistics.gradient_sums, gradient),
            (statistics.hessian_sums, hessian),
            (squared_sums, gradient**2),
        ]:
            assert_array_equal(sums[tree], reference.sum_by_leaf(values, leaf_indices, sampled, params.max_leaves))


@with_thread_plans
def test_each_tree_of_a_batch_matches_the_reference(thread_plan, monkeypatch):
    monkeypatch.setattr(cpu_grower, "plan_group", lambda *_: thread_plan)
    problem = make_boosting_problem(300, n_trees=3, weighted=True, sampled=True, missing=0.1, n_levels=5)
    assert_boosted_tree_matches(*problem, n_jobs=None)


@with_thread_plans
def test_row_lists_of_small_leaves_match_the_reference(thread_plan, monkeypatch):
    monkeypatch.setattr(cpu_grower, "plan_group", lambda *_: thread_plan)
    problem = make_boosting_problem(500, 3, sampled=True, missing=0.1, n_levels=5, max_leaves=150, min_samples_leaf=1)
    assert_boosted_tree_matches(*problem, n_jobs=None)


@with_thread_plans
def test_monotonic_boosted_trees_match_the_reference(thread_plan, monkeypatch):
    monkeypatch.setattr(cpu_grower, "plan_group", lambda *_: thread_plan)
    problem = make_boosting_problem(200, 4, missing=0.1, n_levels=5, max_leaves=12, monotonic=True)
    assert_boosted_tree_matches(*problem, n_jobs=None)


@given(st.integers(0, 1000))
def test_clipping_orders_any_leaf_values_and_keeps_ordered_ones(seed):
    grower_args, tree_args = make_boosting_problem(200, 3, max_leaves=20, monotonic=True, seed=seed)
    rng, signs = np.random.default_rng(seed), grower_args[3].monotonic_signs
    values, weights = rng.normal(size=(1, 20)), rng.integers(0, 9, (1, 20)) * 1.0
    with choose_backend("cpu", 1).open_boosting_grower(*grower_args) as grower:
        grower.grow(*tree_args)
        grower.clip_leaf_values(values, weights)
        grower.clip_leaf_values(clipped_again := values.copy(), weights)
        splits = grower.get_splits()
    assert_array_equal(clipped_again, values)
    subtrees = [[value] for value in values[0]]
    for split in np.flatnonzero(splits.leaf[0] >= 0)[::-1]:
        left, right = subtrees[splits.leaf[0, split]], subtrees[split + 1]
        assert (signs[splits.feature[0, split]] * np.subtract.outer(right, left) >= 0).all()
        left += right


@pytest.mark.parametrize("is_row_parallel", [False, True])
@pytest.mark.parametrize(("before", "after"), [(3, 1), (1, 3)])
def test_thread_count_may_change_between_trees(before, after, is_row_parallel, monkeypatch):
    thread_counts, plans = iter([before, after, after]), []
    monkeypatch.setattr(cpu_grower, "count_groups", lambda *_: 1)

    def plan_threads(_, n_threads):
        plans.append(n_threads)
        return n_threads, is_row_parallel and n_threads > 1

    monkeypatch.setattr(cpu_grower, "plan_group", plan_threads)
    monkeypatch.setattr(cpu_grower.ThreadThrottle, "record_task", lambda *_: None)
    grow = cpu_grower.CpuBoostingGrower.grow

    def grow_with_next_count(grower, *arguments):
        grower._throttle.n_threads = next(thread_counts)
        return grow(grower, *arguments)

    monkeypatch.setattr(cpu_grower.CpuBoostingGrower, "grow", grow_with_next_count)
    assert_boosted_tree_matches(*make_boosting_problem(300, n_trees=2, sampled=True, missing=0.1), n_jobs=3)
    assert plans[-2:] == [before, after]


@given(st.sampled_from([1, 5, 70, 200]), st.booleans(), st.fixed_dictionaries(DATA_OPTIONS | PENALTIES))
def test_boosted_trees_match_the_reference(n_rows, sampled, options):
    assert_boosted_tree_matches(*make_boosting_problem(n_rows, sampled=sampled, **options), n_jobs=1)


@pytest.mark.parametrize("n_groups", [2, 4])
@with_thread_plans
def test_groups_of_threads_match_the_reference(thread_plan, n_groups, monkeypatch):
    monkeypatch.setattr(cpu_grower, "plan_group", lambda *_: thread_plan)
    monkeypatch.setattr(cpu_grower, "count_groups", lambda *_: n_groups)
    assert_boosted_tree_matches(*make_boosting_problem(130, 3, n_trees=3, sampled=True, max_leaves=3), n_jobs=None)


@given(
    st.lists(st.sampled_from([1, 2, 2, 3, 9, 16, 100]), min_size=1, max_size=10),
    st.sampled_from([(1, False), (2, False), (2, True)]),
    st.fixed_dictionaries({"weighted": st.booleans(), "sampled": st.booleans(), "missing": st.sampled_from([0, 0.2])}),
)
def test_bundled_features_match_the_reference(bin_counts, thread_plan, options):
    bin_counts = np.array([2, 3, *bin_counts], np.uint16)[:, None]
    grower_args, tree_args = make_boosting_problem(2200, len(bin_counts), max_leaves=3, **options)
    np.remainder(grower_args[0], bin_counts, out=grower_args[0], where=grower_args[0] != MISSING_BIN_16)
    assert build_dataset(*grower_args[:4]).bundles.n_bundles < len(bin_counts)
    with mock.patch.object(cpu_grower, "plan_group", return_value=thread_plan):
        assert_boosted_tree_matches(grower_args, tree_args, n_jobs=None)


def test_exception_in_a_worker_reaches_the_caller(monkeypatch):
    monkeypatch.setattr(cpu_grower, "plan_group", lambda *_: (2, False))
    monkeypatch.setattr(cpu_grower, "_MAX_SPAN_VALUES", 50)
    with choose_backend("cpu").open_boosting_grower(*make_boosting_problem(100)[0]) as grower:
        assert grower.map_spans(lambda span: span.start) == [0, 50]
        with pytest.raises(ZeroDivisionError):
            grower.map_spans(lambda span: 1 / (span.start - 50))


def test_min_samples_leaf_above_32_bits_prevents_splits():
    assert_boosted_tree_matches(*make_boosting_problem(200, min_samples_leaf=2**32), n_jobs=1)


@pytest.mark.parametrize("weighted", [False, True])
@with_thread_plans
@pytest.mark.parametrize(("n_rows", "n_features"), [(7000, 18), (200, 2), (140, 300)])
def test_boosted_tree_is_independent_of_threads_and_chunks(n_rows, n_features, thread_plan, weighted, monkeypatch):
    monkeypatch.setattr(cpu_grower, "plan_group", lambda *_: thread_plan)
    problem = make_boosting_problem(n_rows, n_features, weighted=weighted, missing=0.1, n_levels=20, max_leaves=4)
    assert_boosted_tree_matches(*problem, n_jobs=None)


@pytest.mark.parametrize("weighted", [False, True])
@with_thread_plans
@pytest.mark.parametrize(("fraction_of_ones", "n_continuous"), [(0.5, 0), (0.04, 0), (0.04, 2)])
def test_binary_features_match_the_reference(fraction_of_ones, n_continuous, thread_plan, weighted, monkeypatch):
    monkeypatch.setattr(cpu_grower, "plan_group", lambda *_: thread_plan)
    grower_args, tree_args = make_boosting_problem(1500, 300, weighted=weighted, sampled=True, min_samples_leaf=3)
    binary, rng = grower_args[0][n_continuous:], np.random.default_rng(0)
    binary[:] = np.where(rng.random(binary.shape) < 0.01, MISSING_BIN_16, rng.random(binary.shape) < fraction_of_ones)
    assert build_dataset(*grower_args[:4]).vector_width == NARROW_VECTOR_WIDTH
    assert_boosted_tree_matches(grower_args, tree_args, n_jobs=None)


@pytest.mark.parametrize("weighted", [False, True])
@with_thread_plans
def test_sparse_data_matches_the_reference(thread_plan, weighted, monkeypatch):
    monkeypatch.setattr(cpu_grower, "plan_group", lambda *_: thread_plan)
    grower_args, tree_args = make_boosting_problem(
        3000, 80, weighted=weighted, sampled=True, missing=0.2, n_levels=5, min_samples_leaf=3
    )
    X_binned = grower_args[0]
    X_binned[:] = np.where(np.random.default_rng(0).random(X_binned.shape) < 0.05, X_binned, X_binned[:, :1])
    assert build_dataset(*grower_args[:4]).sparse_rows.is_sparse
    assert_boosted_tree_matches(grower_args, tree_args, n_jobs=None)


def make_sparse_bins(X_binned, density):
    """The first row's bins, which may be missing or in the middle of their range, become the defaults."""
    is_stored = np.random.default_rng(0).random(X_binned.shape) < density
    default_bins = X_binned[:, 0].copy()
    return SparseBins(sparse.csr_array(((X_binned ^ default_bins[:, None]) * is_stored).T), default_bins)


SPARSE_OPTIONS = DATA_OPTIONS | {"n_features": st.sampled_from([1, 6, 90])}
DENSITIES = st.sampled_from([0.02, 0.2, 1])


@with_outputs
@given(
    st.sampled_from([2, 60, 3000]),
    st.sampled_from([2, 90]),
    st.booleans(),
    DENSITIES,
    st.fixed_dictionaries(SPARSE_OPTIONS),
)
def test_sparse_bins_give_the_same_forest_and_leaves(outputs, n_rows, max_features, is_random, density, options):
    job = make_forest_job(n_rows, max_features=max_features, random_thresholds=is_random, **outputs, **options)
    X_sparse, backend = make_sparse_bins(job.X_binned, density), choose_backend("cpu")
    X_dense = to_dense_bins(X_sparse)
    forest = grow_forest(replace(job, X_binned=X_sparse))
    assert_same_forest(forest, grow_forest(replace(job, X_binned=X_dense)))
    assert_array_equal(*(backend.predict_leaf_indices(forest.trees, X_binned) for X_binned in (X_sparse, X_dense)))


@pytest.mark.parametrize("scans_columns", [False, True])
@given(
    st.sampled_from([1, 70, 200]),
    st.booleans(),
    st.sampled_from([1, 3]),
    DENSITIES,
    st.fixed_dictionaries(SPARSE_OPTIONS | PENALTIES),
)
def test_boosted_trees_on_sparse_bins_match_the_reference(scans_columns, n_rows, sampled, n_threads, density, options):
    (X_binned, *grower_args), tree_args = make_boosting_problem(n_rows, sampled=sampled, **options)
    X_binned[:, 0] %= 3  # The bin of 0 is never missing.
    with (
        mock.patch.object(cpu_grower, "needs_column_scan", return_value=scans_columns),
        mock.patch.object(cpu_grower, "plan_group", return_value=(n_threads, n_rows == 200 and not scans_columns)),
    ):
        assert_boosted_tree_matches((make_sparse_bins(X_binned, density), *grower_args), tree_args, n_jobs=None)


@given(st.booleans(), st.sampled_from([0.0, 3.0]), st.integers(0, 1000))
def test_cached_bounds_of_a_column_scan_change_no_split(weighted, l2_regularization, seed):
    options = {"weighted": weighted, "l2_regularization": l2_regularization, "max_leaves": 60, "seed": seed}
    (X_binned, *grower_args), tree_args = make_boosting_problem(1000, 500, n_trees=2, **options)
    X_binned, results = make_sparse_bins(X_binned, 0.006), []
    for scans_columns in (False, True):
        with (
            mock.patch.object(cpu_grower, "needs_column_scan", return_value=scans_columns),
            choose_backend("cpu").open_boosting_grower(X_binned, *grower_args) as grower,
        ):
            grower.grow(*tree_args)
            results.append(grower.get_splits())
    for actual, expected in zip(*results, strict=True):
        assert_array_equal(actual, expected)


@pytest.mark.slow
@given(st.sampled_from([60, 3000]), DENSITIES, st.fixed_dictionaries(SPARSE_OPTIONS))
def test_sparse_bins_give_the_same_monotonic_forest(n_rows, density, options):
    job = make_forest_job(n_rows, max_features=90, monotonic=True, min_leaf_weight=1.5, **options)
    X_sparse = make_sparse_bins(job.X_binned, density)
    assert_same_forest(*(grow_forest(replace(job, X_binned=table)) for table in (X_sparse, to_dense_bins(X_sparse))))

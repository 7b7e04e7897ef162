"""CUDA bins rows and traverses trees as the CPU does."""

import numpy as np
import pytest
from hypothesis import HealthCheck, given
from hypothesis import settings as hypothesis_settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from gpuforest.backends.constants import MISSING_BIN_8
from gpuforest.backends.cuda.launch_config import SMALL_TREE_ROWS
from gpuforest.data.bin_edges import MISSING_BIN_16, OUT_OF_RANGE, BinEdges, find_bin_edges
from gpuforest.trees.level_sets import convert_to_level_sets
from tests.backends.cuda.support import assert_same_arrays, grow_forest
from tests.support.jobs import make_forest_job

pytestmark = pytest.mark.cuda

MODELS = {
    "plain": {},
    "outputs and categories": {"n_outputs": 3, "n_levels": 7, "missing": 0.1},
    "sparse classes": {"n_outputs": 7, "classes": True, "min_samples_leaf": 3},
    "wide": {"n_features": 70, "missing": 0.1},
    "roots only": {"max_depth": 0},
}
SETTINGS = {
    "default": {},
    "sorted rows and many launches": {
        "MIN_SORTED_ROWS": 1,
        "MIN_SORTED_LEAVES": 1,
        "L2_FRACTION": 0,
        "BLOCKS_PER_MULTIPROCESSOR": 0.001,
        "MAX_QUEUED_TRAVERSALS": 200_000,
    },
    "packed rows in shared memory": {"MAX_STAGED_BYTES": 64, "_MIN_STAGED_ROWS": 1},
    "rows in global memory": {"MAX_STAGED_BYTES": 0},
}


@pytest.fixture(params=SETTINGS)
def settings(request, cuda, monkeypatch):
    for name, value in SETTINGS[request.param].items():
        monkeypatch.setattr(f"gpuforest.backends.cuda.prediction.{name}", value)


def fit_trees(cpu, n_trees=18, max_bins=MISSING_BIN_16, **options):
    job = make_forest_job(300, n_trees=n_trees, **options)
    job.X_binned[job.X_binned != MISSING_BIN_16] %= max_bins
    return job, grow_forest(cpu, job).trees


def predict_moments(backend, job, trees, X_binned, blocks):
    X_binned, blocks = backend.asarray(X_binned), backend.asarray(blocks)
    yield from backend.predict_mean_variance(trees, X_binned)
    for n_stages in (1,) if job.has_labels else (1, 2):
        counts = backend.asarray(job.bags.counts[: len(trees) // n_stages])
        yield from backend.predict_mean_variance(trees, X_binned, n_stages, (counts, blocks))


def assert_predictions_agree(cuda, cpu, job, trees):
    def predict(backend):
        yield backend.predict_leaf_indices(trees, backend.asarray(job.X_binned))
        yield backend.predict_per_tree(trees, backend.asarray(job.X_binned))
        yield from predict_moments(backend, job, trees, job.X_binned, job.bags.blocks)

    assert_same_arrays(predict(cuda), predict(cpu))


@pytest.mark.parametrize("model", MODELS)
def test_leaves_values_and_moments(cuda, cpu, model, settings):
    assert_predictions_agree(cuda, cpu, *fit_trees(cpu, **MODELS[model]))


def test_rows_without_any_out_of_bag_member(cuda, cpu):
    job, trees = fit_trees(cpu, n_trees=2)
    assert job.bags.counts[:, job.bags.blocks].all(axis=0).any()
    assert_predictions_agree(cuda, cpu, job, trees)


@pytest.mark.parametrize("max_bins", [2, 3, 4, 15, 16, 255, 256])
def test_bins_on_either_side_of_each_packed_width(cuda, cpu, max_bins):
    job, trees = fit_trees(cpu, n_trees=4, n_features=19, missing=0.1, max_bins=max_bins)
    job.X_binned[:, :20] = np.arange(20) ** 3  # Also above every threshold.
    assert_predictions_agree(cuda, cpu, job, trees)


@pytest.mark.parametrize("n_scores", [1, 4])
def test_raw_scores(cuda, cpu, n_scores, settings):
    job, trees = fit_trees(cpu, n_trees=20, missing=0.1, n_levels=5, max_depth=4, max_bins=MISSING_BIN_8)
    actual = cuda.predict_raw_scores(trees, cuda.asarray(job.X_binned), n_scores)
    assert_same_arrays([actual], [cpu.predict_raw_scores(trees, job.X_binned, n_scores)])


@pytest.mark.parametrize("n_levels", [5, 100, 300])
def test_level_sets_give_the_results_of_level_bins(cuda, cpu, n_levels):
    job = make_forest_job(300, n_features=2, n_trees=4, missing=0.1, n_levels=n_levels, max_depth=5)
    job.X_binned[0, job.X_binned[0] != MISSING_BIN_16] %= MISSING_BIN_8
    trees = grow_forest(cpu, job).trees
    expected = cpu.predict_per_tree(trees, job.X_binned)
    for backend in (cpu, cuda):
        arguments = convert_to_level_sets(trees), backend.asarray(job.X_binned)
        actual = backend.predict_per_tree(*arguments), backend.predict_raw_scores(*arguments, 4)
        marginalized = backend.marginalize_missing(*arguments, backend.asarray(np.zeros(2, bool)))[0]
        assert_same_arrays([*actual, marginalized], [expected, expected[:, :, 0], expected])


@pytest.mark.parametrize(
    ("max_depth", "n_features", "max_bins", "bin_bits"),
    [(0, 6, 255, 8), (3, 40, 255, 8), (100, 6, 255, 8), (3, 6, 300, 16), (100, 22, 300, 16)],
)
def test_small_trees_in_shared_memory(cuda, cpu, cupy, max_depth, n_features, max_bins, bin_bits):
    from gpuforest.backends.cuda.launch import get_device_limits

    job, trees = fit_trees(cpu, 12, max_bins, missing=0.1, max_depth=max_depth, n_features=n_features)
    rows = np.arange(get_device_limits().n_multiprocessors * SMALL_TREE_ROWS // 2 + 5) % 300
    X_binned = np.ascontiguousarray(job.X_binned[:, rows])
    complete_rows = X_binned[:, :SMALL_TREE_ROWS]  # These take the traversal that ignores missing values.
    complete_rows[complete_rows == MISSING_BIN_16] = MISSING_BIN_16 - 1

    def predict(backend):
        yield from predict_moments(backend, job, trees, X_binned, job.bags.blocks[rows])
        yield from (
            backend.predict_raw_scores(trees, backend.asarray(X_binned), n_scores, False) for n_scores in (1, 3)
        )

    assert_same_arrays(predict(cuda), predict(cpu))
    if hasattr(cupy, "emulated"):
        launches = cupy.emulated.launches
        assert launches[f"accumulate_{bin_bits}_bit_scores"] == launches[f"accumulate_{bin_bits}_bit_moments"] == 2


@pytest.mark.parametrize("model", MODELS)
def test_marginalize_missing(cuda, cpu, model, settings):
    job, trees = fit_trees(cpu, n_trees=9, **MODELS[model])
    X_binned, marginalized = job.X_binned, np.arange(len(job.X_binned)) != 2
    X_binned[np.random.default_rng(0).random(X_binned.shape) < np.linspace(0, 1, 300)] = MISSING_BIN_16
    actual = cuda.marginalize_missing(trees, cuda.asarray(X_binned), cuda.asarray(marginalized))
    for on_device, expected in zip(actual, cpu.marginalize_missing(trees, X_binned, marginalized), strict=True):
        assert_allclose(on_device.get(), expected, rtol=1e-6, atol=1e-9)


def test_no_rows(cuda, cpu):
    job, trees = fit_trees(cpu)
    X_binned = cuda.asarray(job.X_binned[:, :0])
    assert cuda.predict_per_tree(trees, X_binned).shape == (18, 0, 1)
    assert cuda.predict_mean_variance(trees, X_binned).variance.shape == (0, 1)


@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.int16, bool])
@pytest.mark.parametrize("layout", [np.ascontiguousarray, np.asfortranarray, "strided"])
def test_bins_and_flags(cuda, cpu, dtype, layout):
    rng = np.random.default_rng(0)
    table = rng.normal(size=(301, 35)) * 5
    table[:, 1] *= 1e-42  # Subnormal as float32.
    table[:, 2] = np.exp(table[:, 2] / 5) ** 2  # Most edges share one interval of the lookup table.
    table[:, 5] = table[:, 5] > 0
    table[:, 34] = rng.integers(-1, 6, 301)
    columns = find_bin_edges(np.vstack([table.T[:33, :200], np.full(200, np.nan)]), 50, np.zeros(34, bool))
    edges = BinEdges.join([columns, find_bin_edges(np.arange(4.0)[None], 50, np.ones(1, bool))])
    table[:49, 0] = edges.values[edges.starts[1] - 1]
    table[:49, 6], table[:2, 1] = edges.get_feature_edges(6)[np.arange(49) % 40], (0.0, -0.0)
    if np.dtype(dtype).kind == "f":
        table[rng.random(table.shape) < 0.03] = np.nan
        table[5, 3], table[6, 4], table[7, 34] = np.inf, -np.inf, np.inf
    table = table.astype(dtype)

    def bin_table(backend):
        if layout == "strided":
            return backend.bin_values(backend.asarray(table)[::2], edges)
        return backend.bin_values(backend.asarray(layout(table)), edges)

    assert_same_arrays(bin_table(cuda), bin_table(cpu))


@hypothesis_settings(max_examples=25, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.floats(allow_nan=False, allow_infinity=False) | st.floats(-1e-37, 1e-37), min_size=1, max_size=9))
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_values_next_to_any_edge_are_binned_exactly(cuda, dtype, numbers):
    thresholds = np.unique(numbers)
    edges = BinEdges(
        np.array([0, len(thresholds)]), thresholds, thresholds[:1], thresholds[-1:], *np.zeros((2, 1), bool)
    )
    with np.errstate(over="ignore", under="ignore"):
        rounded = np.append(thresholds, [0.0, -0.0]).astype(dtype)
        values = np.concatenate([rounded, *(np.nextafter(rounded, dtype(end)) for end in (-np.inf, np.inf))])
    bins, row_flags = (result.get() for result in cuda.bin_values(cuda.asarray(values[:, None]), edges))
    exact = values.astype(np.float64)
    assert_array_equal(bins[0], np.searchsorted(thresholds, exact))
    assert_array_equal(row_flags & OUT_OF_RANGE != 0, (exact < thresholds[0]) | (exact > thresholds[-1]))

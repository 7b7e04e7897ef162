"""CUDA grows the same forests as the CPU."""

from dataclasses import replace

import numpy as np
import pytest

from gpuforest.backends.constants import MAX_COARSE_ROWS, MAX_EXACT_ROWS
from gpuforest.backends.cuda.launch_config import MAX_WARP_ROWS
from tests.backends.cuda.support import grow_forest
from tests.support import reference
from tests.support.jobs import assert_same_forest, make_forest_job

pytestmark = pytest.mark.cuda

VARIATIONS = {
    "plain": {},
    "missing": {"missing": 0.2},
    "weights": {"weighted": True, "min_samples_leaf": 3},
    "outputs": {"n_outputs": 3, "missing": 0.05, "max_depth": 9},
    "classes": {"n_outputs": 3, "classes": True, "weighted": True, "missing": 0.1},
    "many classes": {"n_outputs": 70, "classes": True, "max_features": 1, "n_trees": 1, "max_depth": 8},
    "categories": {"n_levels": 12, "missing": 0.05, "max_features": 6, "n_trees": 1},
    "random thresholds": {"random_thresholds": True, "missing": 0.1, "n_levels": 5},
    "large leaves": {"min_samples_leaf": 600, "weighted": True},
    "monotonic": {"monotonic": True, "missing": 0.1, "weighted": True, "n_levels": 4, "max_features": 3},
    "limits": {"min_samples_split": 9, "min_leaf_weight": 4.5, "sample_fraction": 0.7, "n_outputs": 2},
    "heavy leaves": {"min_leaf_weight": 600, "n_outputs": 3, "classes": True},
    "stumps": {"max_depth": 1, "n_outputs": 2},
    "roots only": {"max_depth": 0},
    "many features": {"n_features": 90, "max_features": 40, "max_depth": 2, "n_trees": 1},
}


def fill_bags(job):
    return replace(job, bags=replace(job.bags, counts=np.maximum(job.bags.counts, 1)))


def assert_backends_agree(cuda, cpu, job):
    assert_same_forest(grow_forest(cuda, job), grow_forest(cpu, job))


@pytest.mark.parametrize("variation", VARIATIONS)
def test_forests_with_nodes_of_every_size(cuda, cpu, variation):
    job = fill_bags(make_forest_job(2600, **VARIATIONS[variation]))
    assert_backends_agree(cuda, cpu, job)


@pytest.mark.parametrize("limit", [1, MAX_EXACT_ROWS, MAX_COARSE_ROWS, MAX_WARP_ROWS, 2 * MAX_WARP_ROWS])
@pytest.mark.parametrize("excess", [0, 1])
def test_roots_on_either_side_of_each_limit(cuda, cpu, limit, excess):
    job = make_forest_job(limit + excess, missing=0.1, max_depth=2, n_trees=3)
    assert_backends_agree(cuda, cpu, fill_bags(job))


def test_the_reference_agrees(cuda):
    job = make_forest_job(200, missing=0.1, weighted=True, n_levels=4, n_trees=3)
    assert_same_forest(grow_forest(cuda, job), reference.grow_forest(job))


def test_a_feature_that_varies_in_one_row_counts_as_a_draw(cuda, cpu):
    job = fill_bags(make_forest_job(2600, n_features=40, max_features=3, max_depth=6))
    job.X_binned[2:] = 0
    job.X_binned[np.arange(2, 40), np.arange(2, 40) * 65] = 1
    assert_backends_agree(cuda, cpu, job)


@pytest.mark.parametrize(
    "transform",
    [
        pytest.param(np.zeros_like, id="constant"),
        pytest.param(np.sign, id="ties"),
        pytest.param(lambda targets: 10 ** (4 * targets), id="many magnitudes"),
        pytest.param(lambda targets: 1e-300 * targets, id="tiny"),
    ],
)
def test_degenerate_targets(cuda, cpu, transform):
    job = make_forest_job(700)
    assert_backends_agree(cuda, cpu, replace(job, targets=transform(job.targets)))


def test_targets_one_float_apart_do_not_overflow_a_histogram(cuda):
    job = make_forest_job(2600, n_features=3, n_trees=1, max_features=3, max_depth=1)
    job.X_binned[2] = np.arange(2600) >= 2400
    targets = np.where(job.X_binned[2], 1, np.nextafter(1, 2))[:, None]  # Their centre rounds to 1.
    job = replace(job, targets=targets, bags=replace(job.bags, counts=np.ones_like(job.bags.counts)))
    assert_same_forest(grow_forest(cuda, job), reference.grow_forest(job))


def test_a_very_wide_table(cuda, cpu):
    job = make_forest_job(60, n_features=70_000, max_features=5, missing=0.1)
    assert_backends_agree(cuda, cpu, job)


def test_batches_join_whatever_their_sizes(cuda, cpu, monkeypatch):
    monkeypatch.setattr("gpuforest.backends.cuda.forest.MAX_BATCH_SAMPLES", 200)
    job = make_forest_job(100, n_trees=7)
    job.bags.counts[:2] = np.arange(16) == job.bags.blocks[0]  # A first batch that predicts a small forest.
    progress = []
    assert_same_forest(grow_forest(cuda, job, progress.append), grow_forest(cpu, job))
    assert progress == [2, 2, 2, 1]


@pytest.mark.parametrize(
    "variation", ["missing", "weights", "outputs", "classes", "categories", "random thresholds", "monotonic"]
)
def test_nodes_of_several_segments(cuda, cpu, variation, monkeypatch):
    monkeypatch.setattr("gpuforest.backends.cuda.forest_batch.SEGMENT_ROWS", 1100)
    job = make_forest_job(3400, **VARIATIONS[variation] | {"max_depth": 3})
    assert_backends_agree(cuda, cpu, fill_bags(job))


def test_segments_with_several_passes_over_the_classes(cuda, cpu, monkeypatch):
    monkeypatch.setattr("gpuforest.backends.cuda.forest_batch.SEGMENT_ROWS", 130)
    job = make_forest_job(2600, n_outputs=70, classes=True, missing=0.1, max_depth=2, n_trees=1)
    assert_backends_agree(cuda, cpu, fill_bags(job))

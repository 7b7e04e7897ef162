"""CUDA computes the same SHAP values as the CPU."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from gpuforest.backends.cpu.split_paths import find_split_paths
from gpuforest.trees.level_sets import convert_to_level_sets
from gpuforest.utils.arrays import to_host
from tests.backends.cuda.support import grow_forest
from tests.support.jobs import make_forest_job

pytestmark = pytest.mark.cuda

MODELS = {
    "plain": {},
    "outputs and categories": {"n_outputs": 3, "n_levels": 7},
    "sparse classes": {"n_outputs": 5, "classes": True},
    "several passes": {"n_features": 70},
    "roots only": {"max_depth": 0},
}


def assert_contributions_agree(cuda, cpu, trees, X_binned, n_scores):
    paths, marginalized = find_split_paths(trees), np.arange(len(X_binned)) % 2 == 0
    actual, expected = (
        backend.predict_contributions(trees, paths, backend.asarray(X_binned), backend.asarray(marginalized), n_scores)
        for backend in (cuda, cpu)
    )
    assert_allclose(to_host(actual), expected, atol=1e-12, strict=True)


@pytest.mark.parametrize("model", MODELS)
def test_contributions_agree(cuda, cpu, model):
    job = make_forest_job(200, n_trees=4, missing=0.1, **MODELS[model])
    assert_contributions_agree(cuda, cpu, grow_forest(cpu, job).trees, job.X_binned[:, :37].copy(), 1)


@pytest.mark.parametrize("max_visits", [1, 1 << 32])
def test_scores_and_level_sets_agree_with_little_memory(cuda, cpu, monkeypatch, max_visits):
    monkeypatch.setattr("gpuforest.backends.cuda.contributions.get_free_bytes", lambda: 0)
    monkeypatch.setattr("gpuforest.backends.cuda.contributions.MAX_VISITS_PER_LAUNCH", max_visits)
    job = make_forest_job(150, n_trees=6, n_levels=11, missing=0.1)
    assert_contributions_agree(cuda, cpu, convert_to_level_sets(grow_forest(cpu, job).trees), job.X_binned, 3)

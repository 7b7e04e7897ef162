"""A fit that cannot fit in memory is refused early, with an estimate and the parameters that lower it."""

import subprocess
import sys

import numpy as np
import pytest

import gpuforest
from gpuforest.utils import host_memory


@pytest.fixture
def set_available_bytes(monkeypatch):
    monkeypatch.setattr(host_memory, "_MIN_CHECKED_BYTES", 0)
    return lambda n_bytes: monkeypatch.setattr(host_memory, "get_available_bytes", lambda: n_bytes)


def test_forest_is_refused_only_if_its_trees_do_not_fit(device, data, set_available_bytes):
    forest = gpuforest.RandomForestRegressor(16, max_features=1.0, device=device, random_state=0)
    trees = forest.fit(*data[:2]).model_.ensemble.trees
    n_bytes = 36 * trees.n_leaves
    set_available_bytes(1.3 * n_bytes)
    fitted = forest.fit(*data[:2]).model_
    set_available_bytes(0.8 * n_bytes)
    with pytest.raises(MemoryError, match=r"needs about .* GB for 16 trees.*max_depth.*min_samples_leaf"):
        forest.fit(*data[:2])
    assert forest.model_ is fitted


@pytest.mark.parametrize(
    ("estimator", "n_classes", "remedy"),
    [
        (gpuforest.RandomForestRegressor(10**5), 2, "n_estimators"),
        (gpuforest.BaggingRegressor(n_estimators=10**5), 2, "n_estimators"),
        (gpuforest.RandomForestClassifier(1), 1000, "classes"),
        (gpuforest.GradientBoostingClassifier(n_estimators=1), 1000, "classes"),
        (gpuforest.GradientBoostingRegressor(n_estimators=10**5), 2, "n_estimators"),
        (gpuforest.GradientBoostingRegressor(n_estimators=1, max_leaf_nodes=2000), 2, "max_leaf_nodes"),
    ],
)
def test_error_names_what_to_lower(estimator, n_classes, remedy, set_available_bytes):
    set_available_bytes(5e7)
    with pytest.raises(MemoryError, match=rf"needs about [\d,.]+ GB.*{remedy}"):
        estimator.set_params(device="cpu").fit(
            np.random.default_rng(0).random((10_000, 8)), np.arange(10_000) % n_classes
        )


@pytest.mark.skipif(sys.platform != "linux", reason="sets RLIMIT_AS")
def test_available_memory_respects_the_address_space_limit():
    program = (
        "import resource; resource.setrlimit(resource.RLIMIT_AS, (10**9, 10**9));"
        "from gpuforest.utils.host_memory import get_available_bytes; print(get_available_bytes())"
    )
    output = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout
    assert 5e8 < int(output) < 1e9

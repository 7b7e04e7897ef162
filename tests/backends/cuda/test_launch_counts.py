"""How many launches and blocks the estimators use, by the emulator's counters. CuPy's own operations count."""

import functools

import numpy as np
import pytest
from sklearn.datasets import make_friedman1

import gpuforest
from tests.backends.cuda.support import grow_forest
from tests.support.jobs import make_forest_job

pytestmark = pytest.mark.cuda


def count_launches_per_round(emulator, make_estimator, X, y, n_rounds):
    """The difference from a fit of one round excludes the launches for binning and calibration."""
    totals = []
    for count in (1, 1 + n_rounds):
        emulator.launches.clear()
        make_estimator(n_estimators=count).set_params(device="cuda", random_state=0).fit(X, y)
        totals.append(emulator.launches.total())
    return (totals[1] - totals[0]) / n_rounds


def make_data(n_rows):
    return make_friedman1(n_rows, 5, noise=1, random_state=0)


@pytest.mark.parametrize(
    ("n_rows", "max_leaves", "n_rounds", "max_launches"),
    [(10_001, 31, 40, 50), (10_001, 255, 15, 120), (10_000, 31, 3, 10), (10_000, 255, 3, 10)],
)
def test_launches_for_a_boosted_tree(emulator, n_rows, max_leaves, n_rounds, max_launches):
    def make_estimator(**parameters):
        return gpuforest.GradientBoostingRegressor(max_leaf_nodes=max_leaves, learning_rate=0.3, **parameters)

    assert count_launches_per_round(emulator, make_estimator, *make_data(n_rows), n_rounds) <= max_launches


def test_classes_share_launches(emulator):
    """A round takes as many waves as its deepest tree, so the depths must be equal for a comparison."""
    make_estimator = functools.partial(gpuforest.GradientBoostingClassifier, max_depth=6)
    X, y = make_data(10_001)
    ranks = np.argsort(np.argsort(y))
    two_classes, seven_classes = (
        count_launches_per_round(emulator, make_estimator, X, ranks * n_classes // len(y), 8) for n_classes in (2, 7)
    )
    assert seven_classes <= 1.2 * two_classes


def test_bag_members_share_launches(emulator):
    def make_bagging(**parameters):
        # Too few to calibrate, which would take a different number of launches for each number of rounds.
        return gpuforest.BaggingRegressor(gpuforest.GradientBoostingRegressor(**parameters), 31)

    one_tree, members = (
        count_launches_per_round(emulator, make_estimator, *make_data(200), 20)
        for make_estimator in (gpuforest.GradientBoostingRegressor, make_bagging)
    )
    assert members <= 1.2 * one_tree


def test_many_blocks_partition_a_large_root(cuda, emulator):
    job = make_forest_job(1_000_000, n_features=1, n_trees=1, max_depth=1)
    job.bags.counts[:] = np.arange(16) < 10  # A typical bag.
    grow_forest(cuda, job)
    assert emulator.max_blocks["partition_segments"] >= 100


@pytest.mark.parametrize("method", ["predict", "predict_uncertainty"])
def test_prediction_stores_only_the_leaf_indices_that_order_the_rows(cupy, emulator, method, monkeypatch):
    monkeypatch.setattr("gpuforest.backends.cuda.prediction.MIN_SORTED_ROWS", 1)
    monkeypatch.setattr("gpuforest.backends.cuda.prediction._MAX_SMALL_TREE_SHARED_BYTES", 0)
    X, y = make_data(300)
    model = gpuforest.RandomForestRegressor(256, device="cpu", random_state=0).fit(X, y).set_params(device="cuda")
    X = cupy.asarray(np.tile(X, (10, 1)))
    getattr(model, method)(X)  # Uploads the model.
    emulator.reset()
    getattr(model, method)(X)
    assert emulator.launches["store_leaf_indices"] == 1
    assert emulator.peak_bytes - emulator.live_bytes < len(X) * 256  # Less than a byte for each row and tree.

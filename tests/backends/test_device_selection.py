"""`device="auto"` uses a GPU only where that is faster, or where the input is already there."""

import numpy as np
import pytest

import gpuforest
from gpuforest.backends import choose_backend, workload
from gpuforest.data.table import open_table
from tests.support.models import KINDS, collect_predictions, fit_estimator, make_regression_data

pytestmark = pytest.mark.cuda


@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind != "bagged boosting"])
def test_small_host_input_launches_nothing(emulator, kind):
    X, y, X_test = make_regression_data()
    collect_predictions(fit_estimator(kind, X, y, device="auto"), X_test)
    assert not emulator.launches


@pytest.mark.parametrize("kind", ["forest", "boosting"])
def test_small_device_input_stays_on_the_device(cupy, emulator, kind):
    X, y, X_test = make_regression_data(40)
    model = fit_estimator(kind, cupy.asarray(X), y, device="auto")
    assert emulator.launches["finish_subtrees_targets" if kind == "forest" else "grow_whole_trees"]
    emulator.launches.clear()
    assert isinstance(model.predict(cupy.asarray(X_test[:1])), cupy.ndarray)
    assert emulator.launches["accumulate_moments" if kind == "forest" else "accumulate_scores"]


def test_the_first_batch_of_a_screen_decides_for_all(emulator):
    X, y, X_test = make_regression_data()
    model = fit_estimator("forest", X, y).set_params(device="auto", n_jobs=1)
    gpuforest.screen(model, [X_test, np.tile(X_test, (50, 1))], 3)
    assert not emulator.launches
    gpuforest.screen(model, [np.tile(X_test, (50, 1)), X_test], 3)
    assert emulator.launches["bin_doubles"] == 2


@pytest.mark.parametrize(
    "estimate", [workload.estimate_prediction, workload.estimate_forest_fit, workload.estimate_boosting_round]
)
def test_large_host_input_uses_the_device(cupy, estimate):
    table = open_table(np.broadcast_to(0.0, (1_000_000, 20)))
    assert choose_backend("auto", 16, estimate(table, 1)).name.startswith("cuda")
    assert choose_backend("cpu", 16, estimate(table, 1)).name == "cpu"

"""Extreme values, invariances, concurrency and interruption."""

import gc
import multiprocessing
import os
import signal
import sys
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from threadpoolctl import threadpool_info, threadpool_limits

from gpuforest import BaggingRegressor, GradientBoostingRegressor, RandomForestRegressor
from gpuforest.uncertainty.noise import fit_noise_model
from tests.support.models import (
    KINDS,
    REGRESSORS,
    assert_same_predictions,
    collect_predictions,
    compute_r2,
    fit_estimator,
    make_estimator,
    make_regression_data,
)

each_kind = pytest.mark.parametrize("kind", KINDS)
each_tree_kind = pytest.mark.parametrize("kind", ["forest", "boosting"])


def make_exact_estimator(kind, device, **parameters):
    """Return an estimator that reproduces its training data."""
    if kind == "forest":
        return RandomForestRegressor(2, bootstrap=False, device=device, random_state=0, **parameters)
    return GradientBoostingRegressor(n_estimators=2, learning_rate=1, min_samples_leaf=1, device=device)


def make_default_estimator(kind, device, emulated):
    """The emulator is slow, so it gets only a few trees, and a learning rate of 1."""
    if emulated:
        return make_estimator(
            kind, device, n_estimators=2, **{"max_features": None} if kind == "forest" else {"learning_rate": 1}
        )
    estimator = RandomForestRegressor if kind == "forest" else GradientBoostingRegressor
    return estimator(device=device, random_state=0)


@pytest.mark.parametrize("n_rows", [300, 21])
def test_standard_deviations_are_finite_and_positive(device, n_rows):
    X, y, X_test = make_regression_data()
    forest = RandomForestRegressor(50, max_features=None, n_blocks=32, device=device, random_state=0)
    forest.fit(X[:n_rows], y[:n_rows])
    for method in ("pooled", "pointwise"):
        result = forest.predict_uncertainty(X_test, method)
        for std in (result.std_obs, result.std_mean):
            assert np.isfinite(std).all()
            assert (std > 0).all()


@each_kind
def test_predictions_are_independent_of_the_batch(device, kind):
    X, y, X_test = make_regression_data()
    X_test[3, 0] = np.nan
    X_test = X_test if device == "cpu" else X_test[:15]
    model = fit_estimator(kind, X, y).set_params(device=device)
    expected = collect_predictions(model, X_test)
    batches = [np.random.default_rng(0).permutation(len(X_test)), [5], np.arange(0)]
    for rows in batches + np.array_split(np.arange(len(X_test)), range(7, len(X_test), 7)):
        assert_same_predictions(
            collect_predictions(model, X_test[rows]), {name: value[rows] for name, value in expected.items()}
        )


@pytest.mark.parametrize(
    ("kind", "device"),
    [(kind, "cpu") for kind in REGRESSORS]
    + [pytest.param(kind, "cuda", marks=pytest.mark.cuda) for kind in ("forest", "boosting")],
    indirect=["device"],
)
@pytest.mark.parametrize(
    ("x_scale", "x_shift", "y_scale", "y_shift"),
    [(1, 0, 2.0**-30, 0), (1, 0, 1, 1e9), (1, 0, -1, 0), (2.0**-27, 0, 1, 0), (1, 1.7e9, 1, 0)],
)
def test_predictions_are_equivariant_to_scale_and_shift(kind, x_scale, x_shift, y_scale, y_shift, device, emulated):
    X, y, X_test = (np.round(part * 2**16) / 2**16 for part in make_regression_data(60 if emulated else 300))
    plain = collect_predictions(fit_estimator(kind, X, y), X_test)
    changed = collect_predictions(
        fit_estimator(kind, X * x_scale + x_shift, y * y_scale + y_shift, device), X_test * x_scale + x_shift
    )
    assert_allclose((changed["predict"] - y_shift) / y_scale, plain["predict"], atol=1e-6)
    for name in plain.keys() & {"std_obs", "std_mean"}:
        assert_allclose(changed[name] / abs(y_scale), plain[name], atol=1e-6)
    if "interval" in plain:
        assert_allclose(np.sort((changed["interval"] - y_shift) / y_scale), plain["interval"], atol=1e-6)


@pytest.mark.parametrize("kind", REGRESSORS)
def test_constant_target(device, kind):
    X, _, X_test = make_regression_data(40)
    result = collect_predictions(fit_estimator(kind, X, np.full(len(X), 0.1), device), X_test[:9])
    for name in result.keys() & {"predict", "interval"}:
        assert (result[name] == 0.1).all()
    for name in result.keys() & {"std_obs", "std_mean", "pointwise"}:
        assert not result[name].any()


@each_tree_kind
def test_large_values_that_differ_by_one(device, kind):
    x = 20180131 + np.arange(200) % 2
    assert_allclose(make_exact_estimator(kind, device).fit(x[:, None], x % 2).predict(x[:, None]), x % 2, atol=1e-12)


@each_tree_kind
def test_rare_binary_feature(device, emulated, kind):
    X = np.random.default_rng(0).random((6000 if emulated else 300_000, 6))
    X[:, 0] = np.arange(len(X)) % (len(X) // 10) == 0
    model = make_default_estimator(kind, device, emulated).fit(X, 100 * X[:, 0])
    assert_allclose(model.predict(np.c_[np.ones(20), X[100:120, 1:]]), 100, atol=2)


@each_tree_kind
def test_outliers_get_their_own_bin(device, emulated, kind):
    size = 3000 if emulated else 50_000
    x = np.r_[np.zeros(size), np.random.default_rng(0).random(size), np.full(20, 5)]
    model = make_default_estimator(kind, device, emulated).fit(x[:, None], 100.0 * (x == 5))
    assert_allclose(model.predict([[5], [0.999]]), [100, 0], atol=2)


def test_outlier_gets_its_own_bin_when_values_exceed_max_bins():
    x = np.r_[np.random.default_rng(0).random(300_000), 5]
    assert_allclose(
        make_exact_estimator("forest", "cpu").fit(x[:, None], x == 5).predict([[4], [np.sort(x)[-2]]]), [1, 0]
    )


def test_six_rows_and_xor_are_fitted_exactly(device):
    X, y, _ = make_regression_data(6)
    assert_array_equal(make_exact_estimator("forest", device).fit(X, y).predict(X), y)
    corners = [[0, 0], [0, 1], [1, 0], [1, 1]] * 20
    assert_array_equal(
        make_exact_estimator("forest", device).fit(corners, [0, 1, 1, 0] * 20).predict(corners[:4]), [0, 1, 1, 0]
    )


def test_outlier_target_preserves_precision_of_other_rows(device):
    X, y, _ = make_regression_data(100)
    for targets in (np.r_[1e15, y[1:]], 10 ** (10 * X[:, 0] - 5)):
        assert_array_equal(make_exact_estimator("forest", device).fit(X, targets).predict(X), targets)


def test_outlier_weight_does_not_dominate():
    X, y, X_test = make_regression_data()
    assert (
        compute_r2(fit_estimator("forest", X, y, sample_weight=np.r_[1e15, np.ones(299)]), X_test, 5 * X_test[:, 0])
        > 0.9
    )


def test_depth_is_not_capped(device, emulated):
    levels = np.arange(40 if emulated else 100)
    X, y = np.eye(len(levels)), np.random.default_rng(0).normal(size=len(levels))
    forest = make_default_estimator("forest", device, emulated).fit(np.tile(X, (10, 1)), np.tile(y, 10))
    assert compute_r2(forest, X, y) > 0.99


def test_constant_columns_do_not_count_as_draws(device):
    X = make_regression_data(100)[0]
    X = np.c_[np.ones((100, 199)), X[:, 0]]
    assert (
        compute_r2(
            make_estimator("forest", device, n_estimators=4, max_features="sqrt").fit(X, 5 * X[:, -1]), X, 5 * X[:, -1]
        )
        > 0.99
    )


@each_kind
def test_zero_weight_equals_dropping_the_row(kind):
    X, y, X_test = make_regression_data()
    padded_X, padded_y = np.r_[np.full((30, 3), np.inf), X], np.r_[np.full(30, 1e300), y]
    padded = collect_predictions(
        fit_estimator(kind, padded_X, padded_y, sample_weight=np.r_[np.zeros(30), np.ones(300)]), X_test
    )
    if "training_weights" in padded:
        padded["training_weights"] = padded["training_weights"][:, 30:]
    assert_same_predictions(padded, collect_predictions(fit_estimator(kind, X, y), X_test))


@each_tree_kind
def test_low_weight_rows_have_little_effect(device, emulated, kind):
    X, y, X_test = make_regression_data()
    has_low_weight = np.arange(300) % 2 == 1
    model = make_estimator(kind, device, max_features=None) if kind == "forest" else make_estimator(kind, device)
    weights = np.where(has_low_weight, 0.001, 1)
    before = model.fit(X, y, weights).predict(X_test)
    assert abs(np.mean(model.fit(X, y + 10 * has_low_weight, weights).predict(X_test) - before)) < 0.1


@each_tree_kind
def test_missingness_itself_can_be_learnt(device, kind):
    x = np.where(np.arange(300) % 5 == 0, np.nan, make_regression_data()[0][:, 0])[:, None]
    assert_allclose(
        make_exact_estimator(kind, device).fit(x, np.isnan(x[:, 0])).predict(x), np.isnan(x[:, 0]), atol=1e-12
    )


@each_kind
def test_tied_features_give_the_same_model_on_any_device_and_thread_count(device, emulated, kind):
    X, y, X_test = make_regression_data(60 if emulated else 3000)
    X, X_test = np.c_[X, X[:, 0]], X_test[:10, [0, 1, 2, 1]]
    X[::7, 1] = np.nan
    expected = collect_predictions(fit_estimator(kind, X, y, n_jobs=1), X_test)
    assert_same_predictions(collect_predictions(fit_estimator(kind, X, y, device, n_jobs=2), X_test), expected, 1e-6)


@pytest.mark.slow
def test_more_than_two_billion_values():
    rng = np.random.default_rng(0)
    X = np.zeros((2**31 // 200 + 1000, 200), np.uint8)
    X[-1000:] = rng.integers(0, 255, (1000, 200))
    forest = RandomForestRegressor(4, random_state=0).fit(X[-1000:], X[-1000:, -1])
    assert_array_equal(forest.predict(X)[-1000:], forest.predict(X[-1000:]))


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
@each_tree_kind
def test_predicting_in_a_forked_pool(kind):
    X, y, X_test = make_regression_data(3000)
    model, X_test = fit_estimator(kind, X, y), np.tile(X_test, (100, 1))
    expected = model.predict(X_test)
    with multiprocessing.get_context("fork").Pool(2) as pool:
        assert_array_equal(pool.map_async(model.predict, [X_test, X_test]).get(60), [expected, expected])


@each_tree_kind
def test_repeated_fits_do_not_leak_memory(kind):
    X, y, X_test = make_regression_data()

    def measure_memory(n_rounds):
        for _ in range(n_rounds):
            collect_predictions(fit_estimator(kind, X, y), X_test)
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    measure_memory(1)
    tracemalloc.start()
    try:
        early, late = measure_memory(20), measure_memory(80)
    finally:
        tracemalloc.stop()
    assert late - early < 200_000


@each_kind
def test_predicting_from_several_threads(device, kind):
    X, y, X_test = make_regression_data()
    model = fit_estimator(kind, X, y).set_params(device=device)
    with ThreadPoolExecutor(3) as pool:
        for result in pool.map(lambda _: collect_predictions(model, X_test[:10]), range(3)):
            assert_same_predictions(result, collect_predictions(model, X_test[:10]))


def test_blas_has_one_thread_during_calibration(monkeypatch):
    thread_counts = set()

    def record_thread_counts(*args):
        thread_counts.update(result["num_threads"] for result in threadpool_info() if result["user_api"] == "blas")
        return fit_noise_model(*args)

    monkeypatch.setattr("gpuforest.training.error_model.fit_noise_model", record_thread_counts)
    with threadpool_limits(2, "blas"):
        RandomForestRegressor(32, device="cpu").fit(np.arange(50.0)[:, None], np.arange(50.0))
    assert thread_counts == {1}


def test_blas_thread_count_is_restored():
    X, y, X_test = make_regression_data()
    model = fit_estimator("linear forest", X, y, n_jobs=2)
    with threadpool_limits(2, "blas"), ThreadPoolExecutor(3) as pool:
        list(pool.map(model.predict, [np.tile(X_test, (50, 1))] * 6))
        assert {result["num_threads"] for result in threadpool_info() if result["user_api"] == "blas"} == {2}


@pytest.mark.skipif(sys.platform == "win32", reason="needs signals")
@pytest.mark.timeout(120)  # Each fit, and each member of the bag, would take far longer.
@pytest.mark.parametrize(
    "estimator",
    [
        RandomForestRegressor(20_000, max_depth=6),
        GradientBoostingRegressor(n_estimators=10**6),
        BaggingRegressor(GradientBoostingRegressor(n_estimators=10**6, early_stopping=False), n_jobs=2),
    ],
)
def test_keyboard_interrupt_stops_the_fit_and_its_threads(estimator):
    X, y, _ = make_regression_data(100_000)
    estimator.__class__(n_estimators=1).fit(X[:200], y[:200])
    before = threading.active_count()
    interrupt = threading.Timer(1.5, os.kill, [os.getpid(), signal.SIGINT])
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores the signal.
    interrupt.start()
    try:
        with pytest.raises(KeyboardInterrupt):
            estimator.fit(X, y)
    finally:
        interrupt.cancel()
        interrupt.join()
        signal.signal(signal.SIGINT, handler)
    assert threading.active_count() == before
    assert not hasattr(estimator, "n_features_in_")


def test_progress_is_shown_on_request_and_not_in_logs(capsys):
    X, y, _ = make_regression_data()
    fit_estimator("forest", X, y)
    assert "Fitting" not in capsys.readouterr().err
    fit_estimator("forest", X, y, verbose=True)
    assert "Fitting" in capsys.readouterr().err

"""`gpuforest demo` and `gpuforest check`: the commands that need no input file."""

import time
from collections.abc import Callable
from dataclasses import fields
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import clone
from sklearn.datasets import load_diabetes, make_friedman1
from sklearn.model_selection import KFold

from gpuforest import metrics
from gpuforest.backends import choose_backend, cuda
from gpuforest.cli.messages import print_field
from gpuforest.estimators.boosting_regressor import GradientBoostingRegressor
from gpuforest.estimators.forest_regressor import RandomForestRegressor
from gpuforest.estimators.validation import DEVICE
from gpuforest.trees.layout import Trees
from gpuforest.utils.threads import count_threads

_N_FEATURES = 20
_MAX_DEMO_TRAINING_ROWS = 20_000
_WARM_UP_ROWS = 2000
_MEAN_TOLERANCE, _STD_TOLERANCE = 1e-9, 1e-5
"""Relative. The standard deviations depend on calibration constants, which a device sums in another order."""


def _describe_device(device: str) -> tuple[str, str]:
    """Return the name of the backend, such as "cuda:0", and a description of its hardware."""
    DEVICE.check("device", device)
    backend = choose_backend(device)
    return backend.name, f"{count_threads(None)} threads" if backend.name == "cpu" else cuda.get_device_name(backend)


def _generate_data(n_rows: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    return make_friedman1(n_rows, _N_FEATURES, noise=1.0, random_state=seed)


def _time_call(function: Callable[..., Any], *arguments: Any, **options: Any) -> tuple[Any, float]:
    start = time.perf_counter()
    return function(*arguments, **options), time.perf_counter() - start


def _format_speed(n_rows: int, seconds: float) -> str:
    return f"{n_rows:,} rows in {seconds:.2f} s ({n_rows / seconds:,.0f} rows/s)"


def _print_accuracy(y: np.ndarray, mean: np.ndarray, interval: np.ndarray) -> None:
    print_field(
        "Held-out RMSE", f"{np.sqrt(np.mean((y - mean) ** 2)):.3g} (the target's standard deviation is {y.std():.3g})"
    )
    print_field("Held-out coverage", f"{metrics.coverage(y, interval):.1%} of targets lie in their 90% interval")


def run_demo(n_rows: int, device: str) -> None:
    print_field("Device", "{} ({})".format(*_describe_device(device)))
    X, y = load_diabetes(return_X_y=True)
    print(f"\nDiabetes progression: {len(y)} patients, each predicted by a forest that never saw them")
    mean, interval = np.empty(len(y)), np.empty((len(y), 2))
    for train, test in KFold(5, shuffle=True, random_state=0).split(X):
        forest = RandomForestRegressor(device=device, random_state=0).fit(X[train], y[train])
        prediction = forest.predict_uncertainty(X[test], coverage=0.9)
        mean[test], interval[test] = prediction.mean, prediction.interval
    _print_accuracy(y, mean, interval)
    for row in range(3):
        lower, upper = interval[row]
        print_field(
            f"Patient {row + 1}", f"predicted {mean[row]:.0f}, from {lower:.0f} to {upper:.0f}; actual {y[row]:.0f}"
        )

    print(f"\nGenerated data (Friedman #1): {_N_FEATURES} features, {forest.n_estimators} trees")
    X, y = _generate_data(int(np.clip(n_rows, 100, _MAX_DEMO_TRAINING_ROWS)), seed=0)
    forest, seconds = _time_call(forest.fit, X, y)
    print_field("Fit", _format_speed(len(y), seconds))
    X, y = _generate_data(n_rows, seed=1)
    prediction, seconds = _time_call(forest.predict_uncertainty, X, coverage=0.9)
    print_field("Predict, error bars", _format_speed(n_rows, seconds))
    _print_accuracy(y, prediction.mean, prediction.interval)


class _RunResult(NamedTuple):
    trees: Trees
    mean: np.ndarray
    stds: list[np.ndarray]


def _fit_and_predict(estimator: Any, device: str, X: np.ndarray, y: np.ndarray, queries: np.ndarray) -> _RunResult:
    model, is_forest = clone(estimator).set_params(device=device), isinstance(estimator, RandomForestRegressor)
    predict = model.predict_uncertainty if is_forest else model.predict
    if len(y) > _WARM_UP_ROWS:  # Excludes compilation from the timings.
        model.fit(X[:_WARM_UP_ROWS], y[:_WARM_UP_ROWS])
        predict(queries[:_WARM_UP_ROWS])
    print_field(f"Fit on {device}", _format_speed(len(y), _time_call(model.fit, X, y)[1]))
    result, seconds = _time_call(predict, queries)
    print_field(f"Predict on {device}", _format_speed(len(queries), seconds))
    if is_forest:
        return _RunResult(model.model_.ensemble.trees, result.mean, [result.std_obs, result.std_mean])
    return _RunResult(model.model_.boosted.trees, result, [])


def _are_close(actual: Any, expected: Any, tolerance: float) -> bool:
    return bool(np.allclose(actual, expected, rtol=tolerance, atol=0))


def _compare_results(on_cpu: _RunResult, on_device: _RunResult) -> dict[str, bool]:
    arrays = [(getattr(on_cpu.trees, field.name), getattr(on_device.trees, field.name)) for field in fields(Trees)]
    return {
        "trees": all(np.array_equal(*pair) for pair in arrays),
        "predictions": _are_close(on_device.mean, on_cpu.mean, _MEAN_TOLERANCE)
        and _are_close(on_device.stds, on_cpu.stds, _STD_TOLERANCE),
    }


def run_check(n_rows: int, n_trees: int, device: str) -> None:
    name, hardware = _describe_device(device)
    print_field("Device", f"{name} ({hardware})")
    if name == "cpu":
        reason = (
            "--device cpu was given" if device == "cpu" else "no device can run the kernels, or CuPy is not installed"
        )
        print(f"No CUDA device is in use ({reason}), so nothing is compared. These figures are for the CPU alone.")
    (X, y), (queries, _) = _generate_data(n_rows, seed=0), _generate_data(n_rows, seed=1)
    X[::10, 0] = queries[::10, 0] = np.nan  # Missing values have separate code paths.
    estimators = {
        "Forest": RandomForestRegressor(n_trees, max_features=1 / 3, random_state=0),
        "Boosting": GradientBoostingRegressor(n_estimators=n_trees, random_state=0),
    }
    mismatches = []
    for title, estimator in estimators.items():
        print(f"\n{title}: {n_trees} trees, {_N_FEATURES} features")
        on_cpu = _fit_and_predict(estimator, "cpu", X, y, queries)
        if name != "cpu":
            for subject, is_same in _compare_results(on_cpu, _fit_and_predict(estimator, name, X, y, queries)).items():
                print_field(f"Same {subject}", "yes" if is_same else "NO")
                mismatches += [] if is_same else [f"{title.lower()} {subject}"]
    if mismatches:
        raise RuntimeError(f"{name} and the CPU disagree on: {', '.join(mismatches)}. Use --device cpu for now.")

"""Memory, model size, scaling and startup time."""

import os
import pickle
import subprocess
import sys
import timeit

import joblib
import lightgbm
import numpy as np
import pytest
from scipy import sparse
from sklearn import ensemble

import gpuforest
from benchmarks import synthetic
from benchmarks.memory import format_megabytes, measure_call_memory

ESTIMATORS = {
    "forest": lambda **overrides: gpuforest.RandomForestRegressor(64, max_features=6, random_state=0, **overrides),
    "boosting": lambda **overrides: gpuforest.GradientBoostingRegressor(n_estimators=100, **overrides),
}
STARTUP_SCRIPT = """
import time, sklearn.datasets, sklearn.ensemble
X, y = sklearn.datasets.make_friedman1(200)
start = time.perf_counter()
import gpuforest
gpuforest.RandomForestRegressor(device="cpu").fit(X, y).predict_uncertainty(X)
print(time.perf_counter() - start)"""
X, y, X_test, _, _ = synthetic.make_friedman(100_000, 10_000)


@pytest.fixture
def time_with_note(benchmark, time_call):
    """Time `function`. `format_note` takes its result, and returns the note for the table row."""

    def run_timed(label, function, format_note=None):
        result = time_call("resources", label, "gpuforest", function)
        if format_note:
            benchmark.extra_info["note"] = format_note(result)

    return run_timed


@pytest.fixture(scope="module")
def forest():
    return gpuforest.RandomForestRegressor(max_features=6, random_state=0).fit(X, y)


@pytest.mark.parametrize("kind", ESTIMATORS)
@pytest.mark.parametrize(("n_rows", "n_jobs"), [(20_000, 2), (200_000, 2), (200_000, 1)])
def test_scaling(time_with_note, kind, n_rows, n_jobs):
    data = synthetic.make_friedman(n_rows, 1)[:2]

    def fit():
        return ESTIMATORS[kind](n_jobs=n_jobs).fit(*data)

    label = f"{kind} fit, {n_rows:,} rows, {n_jobs} thread{'s' * (n_jobs > 1)}"
    time_with_note(label, fit, lambda _: f"peak {format_megabytes(measure_call_memory(fit)[0])}")


@pytest.fixture
def busy_cores():
    """One spinning process for each core."""
    processes = [subprocess.Popen([sys.executable, "-c", "while True: pass"]) for _ in range(joblib.cpu_count())]
    yield
    for process in processes:
        process.kill()
        process.wait()


@pytest.mark.parametrize("n_rows", [10_000, 200_000])
def test_boosting_on_busy_cores(time_with_note, busy_cores, n_rows):
    data = synthetic.make_friedman(n_rows, 1)[:2]

    def time_fit(n_jobs=None):
        return timeit.timeit(lambda: ESTIMATORS["boosting"](n_jobs=n_jobs).fit(*data), number=1)

    def format_note(_):
        default_seconds, serial_seconds = np.sum([(time_fit(), time_fit(n_jobs=1)) for _ in range(7)], axis=0)
        return f"{default_seconds / serial_seconds:.2f} times as long as with `n_jobs=1`"

    time_with_note(f"boosting fit, {n_rows:,} rows, while other processes use every core", time_fit, format_note)


def test_prediction_memory(time_with_note):
    model, candidates = (
        ESTIMATORS["forest"]().fit(X[:10_000], y[:10_000]),
        np.tile(X_test.astype(np.float32), (1000, 1)),
    )

    def format_note(result):
        peak, prediction = result
        output_bytes = sum(part.nbytes for part in vars(prediction).values() if part is not None)
        return f"{format_megabytes(peak - output_bytes)} excluding model, input and output"

    label = "`predict_uncertainty`, 10 million rows"
    time_with_note(label, lambda: measure_call_memory(lambda: model.predict_uncertainty(candidates)), format_note)


def test_pickle(time_with_note, forest):
    def format_note(pickled):
        sklearn_pickle = pickle.dumps(ensemble.RandomForestRegressor(8, max_features=6).fit(X, y))
        size, sklearn_size = format_megabytes(len(pickled)), format_megabytes(len(sklearn_pickle) * 32)
        return f"{size}; scikit-learn, extrapolated from 8 trees: {sklearn_size}"

    time_with_note("pickle 256 trees of 100,000 rows", lambda: pickle.dumps(forest), format_note)


def test_load(time_with_note, tmp_path):
    path = tmp_path / "model"
    gpuforest.RandomForestRegressor(104, max_features=6, random_state=0).fit(X, y).save(path)
    time_with_note("`load`", lambda: gpuforest.load(path), lambda _: format_megabytes(path.stat().st_size))


def test_explain(time_with_note, forest):
    def format_note(_):
        peak, _ = measure_call_memory(lambda: uncached_forest.explain(X_test))
        return f"peak {format_megabytes(peak)}, on the first call"

    uncached_forest = pickle.loads(pickle.dumps(forest))
    forest.explain(X_test[:1])
    time_with_note("`explain`, 10,000 queries on that forest", lambda: forest.explain(X_test), format_note)


def test_explain_one_row(time_with_note, forest):
    time_with_note("`explain`, one query", lambda: forest.explain(X_test[:1]))


@pytest.mark.parametrize("is_first", [True, False])
def test_startup(time_with_note, tmp_path_factory, is_first):
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path_factory.getbasetemp() / "compiled")}

    def run_process():
        return float(subprocess.check_output([sys.executable, "-c", STARTUP_SCRIPT], env=environment))

    label = f"{'first' if is_first else 'later'} process to fit and predict"
    time_with_note(label, run_process, lambda seconds: f"{seconds:.2f} s excluding the import of scikit-learn")


@pytest.mark.parametrize(
    ("label", "library", "estimator"),
    [
        ("boosting", "gpuforest", gpuforest.GradientBoostingClassifier(n_estimators=10)),
        ("boosting", "LightGBM", lightgbm.LGBMClassifier(n_estimators=10, verbose=-1)),
        ("forest", "gpuforest", gpuforest.RandomForestClassifier(10)),
        ("forest", "scikit-learn", ensemble.RandomForestClassifier(10, n_jobs=-1)),
    ],
)
def test_very_sparse_fit(time_call, label, library, estimator):
    rng = np.random.default_rng(0)
    table = sparse.random_array((40_000, 100_000), density=2e-4, format="csr", random_state=rng)
    labels = table @ rng.normal(size=table.shape[1]) > 0
    row = f"{label}, 40,000 x 100,000 with 800,000 nonzeros, 10 trees"
    time_call("very sparse fit", row, library, lambda: estimator.fit(table, labels))

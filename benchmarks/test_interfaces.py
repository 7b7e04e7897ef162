"""Times each interface against the same work on an in-memory array."""

import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pytest
from dask import array as da
from distributed import Client, wait

import gpuforest
import gpuforest.dask
from benchmarks import synthetic
from benchmarks.memory import format_megabytes, measure_process_memory

TABLE, GPUFOREST, BASELINE = "interfaces", "gpuforest", "array in memory"
COMMAND = [sys.executable, "-m", "gpuforest"]
X, y, X_test, _, _ = synthetic.make_friedman(10_000, 1_000_000)
FEATURE_NAMES = [f"x{column}" for column in range(X.shape[1])]


@pytest.fixture(scope="module")
def forest():
    return gpuforest.RandomForestRegressor(64, max_features=6, random_state=0).fit(
        pd.DataFrame(X, columns=FEATURE_NAMES), y
    )


def warm_up():
    import gpuforest.dask

    gpuforest.RandomForestRegressor(max_features=6).fit(X[:2000], y[:2000]).predict(X)


@pytest.fixture(scope="module")
def client():
    with Client(threads_per_worker=1, dashboard_address=None) as cluster_client:
        cluster_client.run(warm_up)
        yield cluster_client


@pytest.fixture(params=[GPUFOREST, BASELINE])
def library(request):
    return request.param


@pytest.mark.parametrize("name", ["pandas", "Polars"])
def test_frame(time_call, forest, name, library):
    frame = {"pandas": pd.DataFrame, "Polars": pl.DataFrame}[name](dict(zip(FEATURE_NAMES, X_test.T, strict=True)))
    queries = frame if library == GPUFOREST else X_test
    time_call(TABLE, f"{name}, a million rows", library, lambda: forest.predict_uncertainty(queries))


def test_screen(time_call, forest, library):
    calls = {
        GPUFOREST: lambda: gpuforest.screen(forest, X_test, 100),
        BASELINE: lambda: forest.predict_uncertainty(X_test),
    }
    time_call(TABLE, "`screen`, a million rows", library, calls[library])


def test_predict_command(benchmark, time_call, tmp_path, library):
    forest = gpuforest.RandomForestRegressor(random_state=0).fit(pd.DataFrame(X, columns=FEATURE_NAMES), y)
    label, candidates = "`gpuforest predict`, 10 million rows of Parquet", np.tile(X_test.astype(np.float32), (10, 1))
    if library == BASELINE:
        time_call(TABLE, label, library, lambda: forest.predict_uncertainty(candidates, coverage=0.9))
        return
    model, source, output = (tmp_path / name for name in ("model", "in.parquet", "out.parquet"))
    forest.save(model)
    pl.DataFrame(candidates, FEATURE_NAMES, orient="row").write_parquet(source)
    command = [*COMMAND, "predict", model, source, "--output", output]
    peak = time_call(TABLE, label, library, lambda: measure_process_memory(command))
    benchmark.extra_info["note"] = (
        f"peak {format_megabytes(peak)}, with a model of {format_megabytes(model.stat().st_size)}"
    )


def test_help(time_call):
    time_call(TABLE, "`gpuforest --help`", GPUFOREST, lambda: subprocess.run([*COMMAND, "--help"], capture_output=True))


def test_dask_predict(time_call, forest, client, library):
    candidates = da.from_array(X_test, (125_000, -1)).persist()
    wait(candidates)
    calls = {
        GPUFOREST: lambda: gpuforest.dask.predict(forest, candidates).compute(),
        BASELINE: lambda: forest.predict(X_test),
    }
    time_call(TABLE, "Dask `predict`, a million rows", library, calls[library])


def test_dask_fit(time_call, client, library):
    forest, data = gpuforest.RandomForestRegressor(max_features=6), synthetic.make_friedman(30_000, 1)[:2]
    calls = {GPUFOREST: lambda: gpuforest.dask.fit(forest, *data, client), BASELINE: lambda: forest.fit(*data)}
    time_call(TABLE, "Dask `fit`, 30,000 rows", library, calls[library])

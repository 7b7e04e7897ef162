"""Run the GPU benchmark, and print its tables."""

import argparse
import json
import re
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks import report
from benchmarks.gpu.cases import CASES, N_TEST_ROWS, generate_data, generate_features
from benchmarks.gpu.contributions import time_contributions
from benchmarks.gpu.device_choice import ESTIMATORS, time_estimator
from benchmarks.gpu.fingerprints import time_fingerprints
from benchmarks.gpu.libraries import PEERS, Gpuforest, Xgboost
from benchmarks.gpu.timing import time_call

_WARM_UP_ROWS = 100_000


def compute_test_error(model, case):
    """RMSE, or the fraction of wrong labels."""
    import cupy

    X, y = generate_data(case, min(N_TEST_ROWS, 20 * case.n_rows), seed=1)
    predicted = cupy.asnumpy(model.predict(cupy.asarray(X))).ravel()
    return float(np.mean(predicted != y) if case.n_classes else np.sqrt(np.mean((predicted - y) ** 2)))


def run_case(case, library, locations):
    """Yield one record, as `benchmarks.report` reads it, for each timed call."""
    import cupy

    movers = {location: cupy.asarray if location == "device" else np.asarray for location in locations}
    X, y = generate_data(case, case.n_rows, seed=0)
    warm_up = library.make_estimator(case._replace(n_trees=32 if library is Gpuforest else 2))
    model = library.make_estimator(case)
    for location, move in movers.items():
        warm_up.fit(move(X[:_WARM_UP_ROWS]), move(y[:_WARM_UP_ROWS]))  # The location may decide the backend.
        seconds = time_call(partial(model.fit, move(X), move(y)))
        table, error = f"{case.family} fit, {location} input", compute_test_error(model, case)
        yield {"table": table, "row": case.name, "library": library.name, "seconds": seconds, "error": error}

    predictors = library.get_predictors(model, case) if case.query_counts else {}
    for n_queries in case.query_counts:
        for location, move in movers.items():
            queries = move(generate_features(n_queries, case.n_features, case.is_binary, 2))
            table = f"{case.family} prediction, {location} input"
            row = f"{case.name}: {n_queries:,} row{'s' * (n_queries > 1)}"
            for name, prepare in predictors.items():
                predict = prepare(queries)
                predict(queries[:_WARM_UP_ROWS])
                record = {"row": row, "library": name, "seconds": time_call(partial(predict, queries))}
                if library is Gpuforest or name != Gpuforest.name:
                    yield {"table": table} | record
                if library is not Gpuforest and Gpuforest.name in predictors:  # Every library has the peer's trees.
                    yield {"table": f"imported {table}"} | record

    if library is Xgboost and case.n_explained_rows:
        location = locations[0]
        yield from time_contributions(model, case, movers[location], location)


def append_records(records, timings_path):
    """Write after each call, so that an interrupted run keeps its results."""
    for record in records:
        print(*record.values(), sep=" | ", flush=True)
        with timings_path.open("a") as file:
            print(json.dumps(record), file=file)


def run_benchmark(cases, timings_path, locations=("device", "host"), include_peers=True):
    import cupy

    for case in cases:
        for library in [Gpuforest, PEERS[case.family]][: 1 + include_peers]:
            append_records(run_case(case, library, locations), timings_path)
            cupy.get_default_memory_pool().free_all_blocks()  # The peers allocate outside this pool.


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu", description=__doc__)
    parser.add_argument("timings", type=Path, help="the JSON Lines file to append to")
    parser.add_argument(
        "--cases", default="", help='a regular expression for "FAMILY NAME", "fingerprints" or "choice ESTIMATOR"'
    )
    parser.add_argument("--inputs", nargs="+", default=["device", "host"], choices=["device", "host"])
    parser.add_argument("--no-peers", action="store_true", help="time gpuforest alone")
    options = parser.parse_args()
    selected = [case for case in CASES if re.search(options.cases, f"{case.family} {case.name}")]
    run_benchmark(selected, options.timings, options.inputs, not options.no_peers)
    if re.search(options.cases, "fingerprints"):
        append_records(time_fingerprints(options.inputs), options.timings)
    for estimator, *sizes_and_methods in ESTIMATORS:
        if re.search(options.cases, f"choice {type(estimator).__name__}"):
            append_records(time_estimator(estimator, *sizes_and_methods), options.timings)
    print(report.render(options.timings))

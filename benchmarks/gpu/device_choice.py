"""Default estimators on host input: `device="auto"` beside "cpu" and "cuda". A speedup of 1 is the right choice."""

from functools import partial

import gpuforest
from benchmarks.gpu.cases import Case, generate_data
from benchmarks.gpu.timing import time_call

_LIBRARIES = {"auto": "gpuforest", "cpu": 'device="cpu"', "cuda": 'device="cuda"'}
_QUERY_COUNTS = (1, 100, 1000, 10_000, 100_000)
ESTIMATORS = [
    # The estimator, the rows to fit, and the methods of the model that was fitted last.
    (gpuforest.RandomForestRegressor(), (200, 1000, 20_000, 5000), ("predict", "predict_interval")),
    (gpuforest.RandomForestClassifier(), (200, 1000, 20_000, 5000), ("predict_proba",)),
    (gpuforest.GradientBoostingRegressor(), (200, 20_000, 100_000, 5000), ("predict",)),
    (gpuforest.BaggingRegressor(), (200, 5000), ("predict_uncertainty",)),
]


def _time_devices(estimator, label, method, *arguments):
    for device, library in _LIBRARIES.items():
        seconds = time_call(partial(getattr(estimator.set_params(device=device), method), *arguments), 0.02)
        row = f"{type(estimator).__name__}.{method}, {label}"
        yield {"table": "choice of device", "row": row, "library": library, "seconds": seconds}


def time_estimator(estimator, row_counts, methods, query_counts=_QUERY_COUNTS):
    """Yield one record for each timed call."""
    case = Case("forest", 0, n_classes=2 * hasattr(estimator, "predict_proba"))
    for device in ("cpu", "cuda"):  # Compiles the kernels.
        estimator.set_params(device=device, random_state=0).fit(*generate_data(case, row_counts[0], seed=0))
    for n_rows in row_counts:
        yield from _time_devices(estimator, f"{n_rows:,} rows", "fit", *generate_data(case, n_rows, seed=0))
    queries, _ = generate_data(case, max(query_counts), seed=1)
    for method in methods:
        for n_queries in query_counts:
            yield from _time_devices(estimator, f"{n_queries:,} rows", method, queries[:n_queries])

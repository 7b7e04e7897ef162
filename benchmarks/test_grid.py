"""Times `fit` and `predict` for every case and library."""

import functools
import math

import numpy as np
import pytest
from sklearn.metrics import log_loss
from threadpoolctl import threadpool_limits

from benchmarks import cases, libraries

CASES = {"forest": cases.FOREST_CASES, "boosting": cases.BOOSTING_CASES}
ADAPTERS = {"forest": libraries.FOREST_ADAPTERS, "boosting": libraries.BOOSTING_ADAPTERS}
GRID = [
    pytest.param(family, case, library, n_queries, id=f"{family}-{case.name}-{library}-{n_queries or 'fit'}")
    for family in CASES
    for case in CASES[family]
    for library in ADAPTERS[family]
    for n_queries in (None, *case.query_counts)
    if library not in case.skipped_peers and (n_queries or case.times_fit)
]


@functools.lru_cache(1)
def load_data(case):
    return case.load_data()


@functools.lru_cache(1)
def get_adapter(family, case, library):
    """Return an unfitted adapter, after a warm-up fit that excludes compilation and imports from the timings."""
    data = load_data(case)
    n_features = data.X.shape[1]
    max_features = math.isqrt(n_features) if case.is_classification else max(1, n_features // 3)
    params = libraries.Params(
        case.n_trees,
        case.min_samples_leaf,
        case.n_threads,
        case.is_classification,
        max_features,
        case.max_leaves,
        case.loss,
    )
    warm_up = ADAPTERS[family][library](params._replace(n_trees=32))
    try:
        warm_up.fit(warm_up.convert_input(data.X[:500]), data.y[:500], None)
        warm_up.convert_input(data.X_test[:500])
    except libraries.UnsupportedInputError as error:
        pytest.skip(str(error))
    for n_rows in (1, 100):
        warm_up.predict(warm_up.convert_input(data.X[:n_rows]))
    return type(warm_up)(params)


def compute_test_error(adapter, family, data):
    predicted = adapter.predict(adapter.convert_input(data.X_test))
    if not adapter.params.is_classification:
        return np.sqrt(np.mean((predicted - data.y_test) ** 2))
    return np.mean(predicted.argmax(axis=1) != data.y_test) if family == "forest" else log_loss(data.y_test, predicted)


@pytest.mark.parametrize(("family", "case", "library", "n_queries"), GRID)
def test_case(benchmark, time_call, family, case, library, n_queries):
    data, adapter = load_data(case), get_adapter(family, case, library)
    fit = functools.partial(adapter.fit, adapter.convert_input(data.X), data.y, data.weights)
    with threadpool_limits(case.n_threads):
        if n_queries is None:
            time_call(f"{family} fit", case.name, library, fit)
            benchmark.extra_info["error"] = float(compute_test_error(adapter, family, data))
            return
        if adapter.model is None:
            fit()
        rows = np.arange(n_queries) % data.X_test.shape[0]
        X = data.X_test.astype(np.float32) if n_queries > 10**6 else data.X_test
        X = adapter.convert_input(X.iloc[rows] if hasattr(X, "iloc") else X[rows])
        label = case.name
        if case.query_counts != cases.DEFAULT_QUERY_COUNTS:
            label += f", {n_queries:,} row{'s' * (n_queries > 1)}"
        time_call(f"{family} predict", label, library, lambda: adapter.predict(X))

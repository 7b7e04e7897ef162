import json
import time

import pytest
from numba.core import event

_TARGET_SECONDS = 0.6
"""The total time to spend on repetitions of a short call."""
_SINGLE_CALL_SECONDS = 2.0


def pytest_addoption(parser):
    parser.addoption("--timings", help="a JSON Lines file; each result is appended at once, so Ctrl-C loses none")


def _time_without_compilation(function):
    """A warm-up on a small table may miss a kernel that only a large one needs."""
    with event.install_recorder("numba:compile") as compilations:
        start = time.perf_counter()
        result = function()
        seconds = time.perf_counter() - start
    return _time_without_compilation(function) if compilations.buffer else (result, seconds)


@pytest.fixture
def time_call(benchmark, request):
    """Time `function` and return its result. A long call runs once; a short one is repeated, for the median.

    `report.py` renders the calls that share a `table` and a `row` as one table row.
    """

    def run_timed(table, row, library, function):
        result, seconds = _time_without_compilation(function)
        if seconds < _SINGLE_CALL_SECONDS:
            benchmark.pedantic(function, rounds=min(max(int(_TARGET_SECONDS / seconds), 3 if seconds < 1 else 1), 200))
            seconds = benchmark.stats.stats.median
        benchmark.extra_info.update(table=table, row=row, library=library, seconds=seconds)
        return result

    yield run_timed
    if (path := request.config.getoption("timings")) and benchmark.extra_info:
        with open(path, "a") as file:
            print(json.dumps(benchmark.extra_info), file=file)

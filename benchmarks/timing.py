"""The clock of the benchmarks that run as scripts."""

import statistics
import time

_WARM_UP_ROWS = 10_000
_MAX_CALLS, _MAX_SECONDS = 5, 3.0


def add_n_jobs_option(parser):
    parser.add_argument("--n-jobs", type=int, default=-1, help="the thread count; with 1, times are CPU times")


def choose_clock(n_jobs):
    """Other processes disturb the CPU time of one thread less than the elapsed time."""
    return time.process_time if n_jobs == 1 else time.perf_counter


def time_after_warm_up(function, X, n_jobs):
    """Return the median seconds of a few calls, or of one if it is long."""
    clock, durations = choose_clock(n_jobs), []
    function(X[:_WARM_UP_ROWS])
    while len(durations) < _MAX_CALLS and sum(durations) < _MAX_SECONDS:
        start = clock()
        function(X)
        durations.append(clock() - start)
    return statistics.median(durations)

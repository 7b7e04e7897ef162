"""Thread limits that other libraries set, and the response to busy cores."""

import joblib
import pytest
from threadpoolctl import threadpool_limits

from gpuforest.backends import choose_backend
from gpuforest.backends.cpu.contention import ThreadThrottle


def count_backend_threads(n_jobs=None):
    return choose_backend("cpu", n_jobs).n_threads


def test_threadpoolctl_limits_the_default_but_not_an_explicit_count():
    unlimited = count_backend_threads()
    with threadpool_limits(1):
        assert [count_backend_threads(n_jobs) for n_jobs in (None, -1, -2, 3)] == [1, 1, 1, 3]
    assert count_backend_threads() == unlimited


def test_joblib_limit_holds_in_its_workers():
    with joblib.parallel_config("loky", inner_max_num_threads=1):
        assert joblib.Parallel(2)([joblib.delayed(count_backend_threads)()]) == [1]


@pytest.mark.parametrize(
    ("n_threads", "n_cores", "expected"), [(2, 1.4, 2), (2, 1.05, 1), (2, 0.8, 1), (16, 9, 16), (16, 3.5, 3)]
)
def test_throttle_keeps_the_threads_that_get_a_core(n_threads, n_cores, expected):
    throttle = ThreadThrottle(n_threads)
    throttle.record_task(0.1, 0.1 * n_cores)
    assert throttle.n_threads == expected


def test_throttle_ignores_one_short_stall():
    throttle = ThreadThrottle(2)
    throttle.record_task(0.002, 0)
    throttle.record_task(0.1, 0.19)
    assert throttle.n_threads == 2


def test_throttle_recovers_quickly_from_one_long_stall():
    throttle = ThreadThrottle(2)
    throttle.record_task(0.1, 0.05)
    assert throttle.n_threads == 1
    throttle.record_task(0.1, 0.1)
    assert throttle.n_threads == 2


def test_throttle_retries_rarely_and_recovers():
    throttle, counts = ThreadThrottle(4), []
    for n_free_cores in [0.5] * 1000 + [4] * 100:
        counts.append(throttle.n_threads)
        throttle.record_task(0.1, 0.1 * min(n_free_cores, throttle.n_threads))
    assert 1 < counts[:1000].count(4) < 40
    assert counts[-50:] == [4] * 50

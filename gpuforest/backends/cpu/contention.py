"""Adapts the size of a team of threads to the cores that other processes leave free."""

import sys

_WINDOW_SECONDS = 0.05 if sys.platform == "win32" else 0.005
"""More than a time slice of the scheduler, and several ticks of `time.thread_time`."""
_MIN_UTILIZATION, _MIN_CORES = 0.25, 1.2
"""Two threads on one core use all of it, mostly by spinning."""
_MAX_RETRY_DELAY = 32
"""In windows. The delay grows up to this, where retrying with every thread takes about 3% of the time."""


class ThreadThrottle:
    """Threads that meet at barriers all wait for whichever is descheduled, so on busy cores fewer are faster."""

    def __init__(self, max_threads: int) -> None:
        self.n_threads = self._max_threads = max_threads
        self._wall_seconds = self._cpu_seconds = self._seconds_until_retry = 0.0
        self._retry_delay = 0

    def record_task(self, wall_seconds: float, cpu_seconds: float) -> None:
        """Update `n_threads` after a task that all of them ran. `cpu_seconds` is their total."""
        self._wall_seconds += wall_seconds
        self._cpu_seconds += cpu_seconds
        if self._wall_seconds < _WINDOW_SECONDS:
            return
        n_cores = self._cpu_seconds / self._wall_seconds
        self._seconds_until_retry -= self._wall_seconds
        if self.n_threads > 1 and n_cores < max(_MIN_CORES, _MIN_UTILIZATION * self.n_threads):
            self.n_threads = max(1, int(n_cores))
            self._retry_delay = min(4 * self._retry_delay + 1, _MAX_RETRY_DELAY)
            self._seconds_until_retry = self._retry_delay * self._wall_seconds
        elif self.n_threads == self._max_threads:
            self._retry_delay = self._retry_delay // 2
        elif self._seconds_until_retry <= 0:
            self.n_threads = self._max_threads
        self._wall_seconds = self._cpu_seconds = 0.0

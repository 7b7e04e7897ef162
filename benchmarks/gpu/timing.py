"""Wall-clock timing of calls that queue work on a device."""

import statistics
import time

_SINGLE_CALL_SECONDS = 0.5


def time_call(function, min_seconds=0.1):
    """The median of at least three calls, or of one if it is long. Each includes a device synchronization."""
    import cupy

    durations = []
    while sum(durations) < _SINGLE_CALL_SECONDS and (len(durations) < 3 or sum(durations) < min_seconds):
        cupy.cuda.Device().synchronize()
        start = time.perf_counter()
        function()
        cupy.cuda.Device().synchronize()
        durations.append(time.perf_counter() - start)
    return statistics.median(durations)

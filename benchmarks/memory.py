"""Peak memory of a call or a subprocess, in bytes."""

import subprocess
import time
import tracemalloc

import psutil


def format_megabytes(n_bytes):
    return f"{n_bytes / 1e6:,.0f} MB"


def measure_call_memory(function):
    """Return the peak and the result. Compiled kernels do not allocate, so `tracemalloc` sees every allocation."""
    tracemalloc.start()
    try:
        result = function()
        return tracemalloc.get_traced_memory()[1], result
    finally:
        tracemalloc.stop()


def measure_process_memory(command):
    """Poll the resident set size, since the peak that Linux reports for a child starts at its parent's size."""
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        child, peak = psutil.Process(process.pid), 0
        while process.poll() is None:
            peak = max(peak, child.memory_info().rss)
            time.sleep(0.02)
    assert process.returncode == 0
    return peak

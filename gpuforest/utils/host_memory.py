"""Refuses a fit that needs more host memory than there is. The system might otherwise kill the process."""

import contextlib
from pathlib import Path

_MIN_CHECKED_BYTES = 64 << 20
_CONTAINER_LIMITS = Path("/sys/fs/cgroup/memory.max"), Path("/sys/fs/cgroup/memory/memory.limit_in_bytes")


def get_available_bytes() -> int:
    """Return how much more this process can use, within the limits of the machine, its container and `ulimit -v`."""
    import psutil

    process = psutil.Process()
    usage, limits = process.memory_info(), [psutil.virtual_memory().available + psutil.swap_memory().free]
    for path in _CONTAINER_LIMITS:
        with contextlib.suppress(OSError, ValueError):  # "max" means no limit.
            limits.append(int(path.read_text()) - usage.rss)
    if hasattr(psutil, "RLIMIT_AS") and (limit := process.rlimit(psutil.RLIMIT_AS)[0]) != psutil.RLIM_INFINITY:
        limits.append(limit - usage.vms)
    return max(0, min(limits))


def require_host_memory(n_bytes: float, purpose: str, remedy: str) -> None:
    if n_bytes > _MIN_CHECKED_BYTES and n_bytes > (available := get_available_bytes()):
        raise MemoryError(
            f"The fit needs about {n_bytes / 1e9:,.1f} GB for {purpose}, but {available / 1e9:,.1f} GB of memory "
            f"is available. {remedy}"
        )

"""The number of CPU threads that a call may use."""

import functools
import importlib

import joblib
from threadpoolctl import ThreadpoolController

_count_usable_cores = functools.cache(joblib.cpu_count)


@functools.cache
def _find_openmp_runtimes() -> ThreadpoolController:
    """gpuforest uses no OpenMP, but joblib and threadpoolctl set their limits there."""
    importlib.import_module("sklearn")  # It loads a runtime.
    return ThreadpoolController().select(user_api="openmp")


def count_threads(n_jobs: int | None) -> int:
    """Resolve `n_jobs`: None and -1 mean every thread that the caller may use, -2 all but one, and so on."""
    n_jobs = n_jobs or -1
    if n_jobs > 0:
        return n_jobs
    limits = [runtime.num_threads for runtime in _find_openmp_runtimes().lib_controllers]
    return max(1, min([_count_usable_cores(), *limits]) + 1 + n_jobs)

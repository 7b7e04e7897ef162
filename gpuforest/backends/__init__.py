"""Selects the CPU or a CUDA device. Each backend is imported on first use, with Numba or CuPy."""

import re

import numpy as np

from gpuforest.backends.protocol import Backend
from gpuforest.backends.workload import Workload
from gpuforest.utils.arrays import Array, is_on_device, to_host
from gpuforest.utils.threads import count_threads

DEVICE_PATTERN = re.compile(r"auto|cpu|cuda(:\d+)?")


def choose_backend(device: str, n_jobs: int | None = None, workload: Workload | None = None) -> Backend:
    """Return the backend for `device`, which must match `DEVICE_PATTERN`.

    For "auto", input on a device stays there, and a small `workload` on the host stays on the CPU.
    """
    if workload and device in ("auto", "cuda") and is_on_device(workload.input_array):
        device = f"cuda:{workload.input_array.device.id}"
    elif workload and device == "auto" and workload.is_faster_on_cpu(count_threads(n_jobs)):
        device = "cpu"
    if device != "cpu":
        from gpuforest.backends import cuda

        if device != "auto" or cuda.is_available():
            _, _, index = device.partition(":")
            backend = cuda.open_device(int(index) if index else None)
            if not (workload and workload.requires_sparse_bins):
                return backend
    from gpuforest.backends.cpu.backend import CpuBackend

    return CpuBackend(n_jobs)


def as_native_array(array: object) -> Array:
    """Return a CuPy view of any GPU array, and a NumPy array of anything else."""
    if not is_on_device(array):
        return np.asarray(array)
    from gpuforest.backends import cuda

    return cuda.as_native_array(array)


def to_input_device(result: Array, input_array: object) -> Array:
    """Move `result` to the device of `input_array`, which is the caller's input after `as_native_array`."""
    if not is_on_device(input_array):
        return to_host(result)
    from gpuforest.backends import cuda

    return cuda.to_input_device(result, input_array)

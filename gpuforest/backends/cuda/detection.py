"""Finds out whether CuPy and a device can run the kernels, and if not, why."""

import functools
import importlib
import os
import sys
import threading
from types import ModuleType
from typing import NamedTuple

from gpuforest.backends.cuda.errors import is_out_of_memory
from gpuforest.backends.cuda.source import COMPILER_OPTIONS, read_source

_MIN_COMPUTE_CAPABILITY = (6, 0)
"""For atomic additions of float64."""
_MIN_CUDA13_COMPUTE_CAPABILITY = (7, 5)
_INSTALL_ADVICE = (
    'In a checkout of gpuforest, run `pip install ".[cuda13]"`, or `".[cuda12]"` if `nvidia-smi` shows CUDA 12 or the'
    " card's compute capability is below 7.5, as a V100's is."
)

_lock = threading.RLock()
"""While one thread is in `cupy.cuda.is_available`, it returns False to the others."""
_cuda_process: int | None = None
"""The process that first found a device. The driver does not work in its forked children."""


class CudaProblem(NamedTuple):
    message: str
    is_absent: bool = False
    """Whether CuPy or the GPU is simply not there, which needs no warning."""


@functools.cache
def _find_import_problem() -> CudaProblem | None:
    """Cached, since Python repeats a failed import."""
    try:
        importlib.import_module("cupy")
    except Exception as error:  # A broken installation can raise any type.
        is_absent = isinstance(error, ModuleNotFoundError) and error.name == "cupy"
        return CudaProblem(f"CUDA needs CuPy, which cannot be imported ({error}). {_INSTALL_ADVICE}", is_absent)
    return None


def _get_cupy() -> ModuleType:
    """Unlike a lookup in `sys.modules`, this waits if another thread is still importing CuPy."""
    return importlib.import_module("cupy")


def _format_install_advice(driver_version: int, capability: tuple[int, int] | None = None) -> str:
    if driver_version < 12_000:
        return "Install an NVIDIA driver for CUDA 12 or later."
    supports_cuda13 = driver_version >= 13_000 and (capability is None or capability >= _MIN_CUDA13_COMPUTE_CAPABILITY)
    extra = "cuda13" if supports_cuda13 else "cuda12"
    return f'Uninstall any other build of CuPy, and run `pip install ".[{extra}]"` in a checkout of gpuforest.'


@functools.cache
def _find_driver_problem(cupy: ModuleType) -> CudaProblem | None:
    if cupy.cuda.is_available():
        return None
    runtime = cupy.cuda.runtime
    driver_version = runtime.driverGetVersion()  # 0 without a driver.
    if 0 < driver_version // 1000 < cupy.cuda.driver.get_build_version() // 1000:
        advice = _format_install_advice(driver_version)
        return CudaProblem(f"This build of CuPy is too new for a driver of CUDA {driver_version // 1000}. {advice}")
    return CudaProblem("CuPy sees no CUDA device. Check that `nvidia-smi` lists one.", is_absent=True)


@functools.cache
def _find_device_problem(cupy: ModuleType, index: int) -> CudaProblem | None:
    """Load the program that every call needs first, since only that shows that the compiler supports the card."""
    runtime = cupy.cuda.runtime
    properties = runtime.getDeviceProperties(index)
    capability = properties["major"], properties["minor"]
    card = "cuda:{} ({}, compute capability {}.{})".format(index, properties["name"].decode(), *capability)
    if capability < _MIN_COMPUTE_CAPABILITY:
        return CudaProblem("{} is too old: the kernels require {}.{}.".format(card, *_MIN_COMPUTE_CAPABILITY))
    try:
        with cupy.cuda.Device(index):
            cupy.RawModule(code=read_source("binning"), options=COMPILER_OPTIONS).get_function("bin_doubles")
    except Exception as error:  # CuPy's errors from the compiler, the loader and the driver share no other base.
        if is_out_of_memory(error):
            raise
        cause = str(error).strip().partition("\n")[0]
        advice = _format_install_advice(runtime.driverGetVersion(), capability)
        return CudaProblem(f"{card} cannot run the kernels ({cause}). {advice}")
    return None


def find_runtime_problem() -> CudaProblem | None:
    """Return the reason why no device can be used, if there is one. Only the first call costs anything."""
    global _cuda_process
    with _lock:
        if problem := (None if sys.modules.get("cupy") else _find_import_problem()) or _find_driver_problem(
            _get_cupy()
        ):
            return problem
        _cuda_process = _cuda_process or os.getpid()
    if _cuda_process == os.getpid():
        return None
    return CudaProblem(
        "CUDA does not work in a process forked from one that has used it. Start workers with"
        ' `multiprocessing.get_context("spawn")`.'
    )


def find_device_problem(index: int | None) -> CudaProblem | None:
    """As `find_runtime_problem`, for one device. `None` is CuPy's current device."""
    with _lock:
        if problem := find_runtime_problem():
            return problem
        cupy = _get_cupy()
        try:
            return _find_device_problem(cupy, cupy.cuda.runtime.getDevice() if index is None else index)
        except (MemoryError, RuntimeError) as error:  # Not cached, since other processes may release the device.
            return CudaProblem(f"The CUDA device is unavailable ({error}).")

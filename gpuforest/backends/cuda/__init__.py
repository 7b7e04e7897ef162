"""The CUDA backend: CuPy arrays and the kernels in `kernels/`. Importing this does not import CuPy."""

import importlib
import warnings
from types import ModuleType

from gpuforest.backends.cuda.detection import CudaProblem, find_device_problem, find_runtime_problem
from gpuforest.backends.protocol import Backend
from gpuforest.utils.arrays import Array, get_namespace

_reported_problems: dict[str, object] = {}


def is_available() -> bool:
    """Whether the current device can run the kernels. If there is one that cannot, warn once with the reason."""
    problem = find_device_problem(None)
    if problem and not problem.is_absent:
        token = object()
        if _reported_problems.setdefault(problem.message, token) is token:  # Atomic, so one thread warns.
            warnings.warn(f"Using the CPU. {problem.message}", RuntimeWarning, stacklevel=2)
    return problem is None


def _raise_for_problem(problem: CudaProblem | None) -> None:
    if problem:
        raise RuntimeError(f'{problem.message} Or use device="cpu".')


def _require_cupy() -> ModuleType:
    _raise_for_problem(find_runtime_problem())
    return importlib.import_module("cupy")


def open_device(index: int | None) -> Backend:
    """`None` is CuPy's current device."""
    runtime = _require_cupy().cuda.runtime
    if index is not None and index >= (n_devices := runtime.getDeviceCount()):
        raise ValueError(f"There is no device cuda:{index}; the last is cuda:{n_devices - 1}.")
    _raise_for_problem(find_device_problem(index))
    from gpuforest.backends.cuda.backend import CudaBackend

    return CudaBackend(runtime.getDevice() if index is None else index)


def get_device_name(backend: Backend) -> str:
    """Return the name of the device of a CUDA backend."""
    runtime = backend.xp.cuda.runtime
    with backend.activate():
        return str(runtime.getDeviceProperties(runtime.getDevice())["name"].decode())


def as_native_array(array: object) -> Array:
    """A CuPy view of an array that offers DLPack or the CUDA array interface."""
    cupy = _require_cupy()
    if isinstance(array, cupy.ndarray):
        return array
    if not hasattr(array, "__dlpack_device__"):
        return cupy.asarray(array)
    with cupy.cuda.Device(array.__dlpack_device__()[1]):  # DLPack orders the streams of the current device.
        return cupy.from_dlpack(array)


def to_input_device(result: Array, input_array: Array) -> Array:
    """Move `result` to the device that holds the CuPy array `input_array`."""
    with input_array.device:
        return get_namespace(input_array).asarray(result)

"""The one way to launch a kernel. CuPy does not check a raw kernel's arguments, so this does."""

import functools
import operator
import threading
from collections.abc import Callable
from typing import Any, NamedTuple

import cupy
import numpy as np

from gpuforest.backends.cuda.launch_config import THREADS
from gpuforest.backends.cuda.signatures import SCALARS, Signatures, Variable
from gpuforest.backends.cuda.source import COMPILER_OPTIONS, read_source
from gpuforest.utils.arrays import Array

_DEFAULT_SHARED_BYTES = 48 << 10
"""A kernel must opt in to more dynamic shared memory than this."""
_NULL = np.uint64(0)


class DeviceLimits(NamedTuple):
    n_multiprocessors: int
    l2_bytes: int
    max_shared_bytes: int


def get_device_limits() -> DeviceLimits:
    return _read_device_limits(cupy.cuda.runtime.getDevice())


@functools.cache
def _read_device_limits(device: int) -> DeviceLimits:
    properties = cupy.cuda.runtime.getDeviceProperties(device)
    return DeviceLimits(*(properties[key] for key in ("multiProcessorCount", "l2CacheSize", "sharedMemPerBlockOptin")))


class Struct(NamedTuple):
    """An argument that is passed by value."""

    type: str
    packed: np.void
    members: dict[str, Any]
    """Keeps alive the arrays whose addresses are packed."""


class Program:
    """The kernels and structs of one of `source.PROGRAMS`."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._compile_lock = threading.Lock()
        self._kernels: dict[tuple[str, int, bool], Any] = {}

    @functools.cached_property
    def signatures(self) -> Signatures:
        return Signatures(read_source(self._name))

    @functools.cached_property
    def _module(self) -> Any:
        return cupy.RawModule(code=read_source(self._name), options=COMPILER_OPTIONS)

    def allocate_records(self, type_name: str, count: int, *, zeroed: bool = False) -> Array:
        """Return a device array of structs, with shape (count, bytes)."""
        shape = count, self.signatures.get_dtype(type_name).itemsize
        return (cupy.zeros if zeroed else cupy.empty)(shape, np.uint8)

    def download_records(self, type_name: str, records: Array) -> np.ndarray:
        """Return a structured array on the host, without the axis of bytes."""
        return records.get().view(self.signatures.get_dtype(type_name))[..., 0]

    def make_struct(self, type_name: str, **members: Any) -> Struct:
        """A pointer may be `None`."""
        declared = self.signatures.structs[type_name]
        if members.keys() != {member.name for member in declared}:
            raise TypeError(f"{type_name} has the members {[member.name for member in declared]}; got {[*members]}")
        values = tuple(self._convert_argument(type_name, member, members[member.name]) for member in declared)
        return Struct(type_name, np.array([values], self.signatures.get_dtype(type_name))[0], members)

    def bind(
        self, kernel: str, grid: int | tuple[int, int], *arguments: Any, shared_bytes: int = 0
    ) -> Callable[[], None]:
        """Check a launch once, to repeat it any number of times. `grid` counts blocks, and may be empty."""
        parameters = self.signatures.kernels[kernel]
        if len(arguments) != len(parameters):
            raise TypeError(f"{kernel} takes {[parameter.name for parameter in parameters]}; got {len(arguments)}")
        converted = (self._convert_argument(kernel, *pair) for pair in zip(parameters, arguments, strict=True))
        # Structs as plain bytes, or NumPy would describe every field to CuPy at every launch.
        values = tuple(np.frombuffer(v.tobytes(), f"V{v.itemsize}") if isinstance(v, np.void) else v for v in converted)
        shape = (grid, 1) if isinstance(grid, int) else grid
        function = self._load_kernel(kernel, shared_bytes > _DEFAULT_SHARED_BYTES)

        def launch(_keep_alive: object = arguments) -> None:
            if all(shape):  # CuPy would run one block of an empty grid.
                function(shape, (THREADS,), values, shared_mem=shared_bytes)

        return launch

    def launch(self, kernel: str, grid: int | tuple[int, int], *arguments: Any, shared_bytes: int = 0) -> None:
        self.bind(kernel, grid, *arguments, shared_bytes=shared_bytes)()

    def _load_kernel(self, name: str, needs_opt_in: bool) -> Callable[..., None]:
        key = name, cupy.cuda.runtime.getDevice(), needs_opt_in
        with self._compile_lock:
            if key not in self._kernels:
                kernel = self._module.get_function(name)
                if needs_opt_in:
                    kernel.max_dynamic_shared_size_bytes = get_device_limits().max_shared_bytes
                self._kernels[key] = kernel
            return self._kernels[key]

    def _convert_argument(self, owner: str, variable: Variable, value: Any) -> Any:
        if variable.is_pointer:
            if value is None:
                return _NULL
            if self._is_array_of(variable.type, value):
                return np.uint64(value.data.ptr)
            raise TypeError(f"{owner}: {variable.name} must be a contiguous array of {variable.type} on this device")
        if variable.type == "double":
            return np.float64(value)
        if variable.type in SCALARS:
            return SCALARS[variable.type].type(operator.index(value))  # NumPy raises if it overflows.
        if isinstance(value, Struct) and value.type == variable.type:
            return value.packed
        raise TypeError(f"{owner}: {variable.name} must be a {variable.type}")

    def _is_array_of(self, type_name: str, value: Any) -> bool:
        if not isinstance(value, cupy.ndarray) or not value.flags.c_contiguous:
            return False
        if value.size and value.device.id != cupy.cuda.runtime.getDevice():
            return False
        dtype = self.signatures.get_dtype(type_name)
        if type_name in SCALARS:
            return bool(value.dtype == dtype)
        return bool(value.dtype == np.uint8 and value.shape[1:] == (dtype.itemsize,))

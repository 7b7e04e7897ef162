"""Assembles the module that replaces CuPy."""

from importlib.machinery import ModuleSpec
from types import ModuleType

import numpy as np

from tests.emulator import api_checks, arrays, device, raw


class Namespace(ModuleType):
    """Offers `members`, then whatever both CuPy and the NumPy module `fallback` have."""

    def __init__(self, path, fallback=None, /, **members):
        super().__init__(f"cupy.{path}".rstrip("."))
        self.__spec__ = ModuleSpec(self.__name__, None)
        self._prefix, self._fallback = path and f"{path}.", fallback
        for name, member in members.items():
            api_checks.check_name(self._prefix + name)
            setattr(self, name, member)

    def __getattr__(self, name):
        if name.startswith("_"):
            raise AttributeError(name)
        path = self._prefix + name
        api_checks.check_name(path)
        member = getattr(self._fallback, name)
        if isinstance(member, ModuleType):
            raise AttributeError(f"the emulator has no cupy.{path}")
        if callable(member) and not isinstance(member, type):
            function, member = member, arrays.wrap_function(path, member)
            if isinstance(function, np.ufunc):
                member.at = arrays.wrap_function(f"{path}.at", function.at)
                member.reduceat = arrays.wrap_function(f"{path}.reduceat", function.reduceat)
        setattr(self, name, member)
        return member


class MemoryPool:
    """Caches nothing: freed memory returns to the device at once."""

    def free_bytes(self):
        return 0

    def free_all_blocks(self):
        pass

    def used_bytes(self):
        return device.emulator.live_bytes

    def get_limit(self):
        return 0


def _make_allocator(name):
    return arrays.wrap_function(name, lambda *given, **named: arrays.poison_memory(getattr(np, name)(*given, **named)))


cupy = Namespace(
    "",
    np,
    ndarray=arrays.ndarray,
    array=arrays.array,
    asarray=arrays.asarray,
    asnumpy=arrays.asnumpy,
    from_dlpack=arrays.from_dlpack,
    empty=_make_allocator("empty"),
    empty_like=_make_allocator("empty_like"),
    fuse=arrays.fuse,
    RawModule=raw.RawModule,
    is_available=lambda: True,
    get_default_memory_pool=MemoryPool,
    linalg=Namespace("linalg", np.linalg),
    cuda=Namespace(
        "cuda",
        Device=device.Device,
        Event=device.Event,
        Stream=device.Stream,
        get_current_stream=device.get_current_stream,
        alloc_pinned_memory=device.alloc_pinned_memory,
        is_available=lambda: True,
        driver=Namespace("cuda.driver", get_build_version=lambda: 13_000),
        memory=Namespace("cuda.memory", OutOfMemoryError=device.OutOfMemoryError),
        runtime=Namespace(
            "cuda.runtime",
            driverGetVersion=lambda: 13_000,
            getDevice=lambda: 0,
            getDeviceCount=lambda: 1,
            getDeviceProperties=lambda index: device.PROPERTIES,
            memGetInfo=device.emulator.get_memory_info,
        ),
    ),
)
cupy.emulated = device.emulator

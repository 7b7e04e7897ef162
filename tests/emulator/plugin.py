"""The fixtures through which tests reach a CUDA device, real or emulated."""

import os
import sys

import pytest

from tests.emulator import compiler


def skip_or_fail(reason):
    """CI has everything that the CUDA tests need, so a skip there would hide a broken setup."""
    if os.environ.get("CI", "").lower() == "true":
        pytest.fail(reason)
    pytest.skip(reason)


def has_gpu():
    from tests.emulator.api_checks import real_cupy

    return compiler.VARIANT_VARIABLE not in os.environ and bool(real_cupy) and real_cupy.is_available()


@pytest.fixture
def cupy(monkeypatch):
    """The real CuPy if there is a device. Otherwise the fake, which is `cupy` during this test only."""
    if has_gpu():
        return sys.modules["cupy"]
    if reason := compiler.get_skip_reason():
        skip_or_fail(reason)
    from tests.emulator import special
    from tests.emulator.fake_cupy import cupy

    monkeypatch.setitem(sys.modules, "cupy", cupy)
    monkeypatch.setitem(sys.modules, special.NAME, special.make_module())
    for name, module in list(sys.modules.items()):
        if name.startswith("gpuforest.backends.cuda") and "cupy" in vars(module):
            monkeypatch.setattr(module, "cupy", cupy)
    cupy.emulated.reset()
    return cupy


@pytest.fixture
def emulator(cupy):
    """The emulated device, with its counters and its memory limit. A real one has neither."""
    if not hasattr(cupy, "emulated"):
        pytest.skip(f"needs the emulator: set {compiler.VARIANT_VARIABLE}=plain")
    return cupy.emulated

"""What `device="auto"` does with a card or an installation that cannot run the kernels."""

import os
import subprocess
import sys

import pytest

from gpuforest.backends import choose_backend, cuda
from gpuforest.backends.cuda import detection

pytestmark = pytest.mark.cuda


@pytest.fixture(autouse=True)
def forget_detection(monkeypatch):
    caches = detection._find_driver_problem, detection._find_device_problem
    monkeypatch.setattr(cuda, "_reported_problems", {})
    for cache in caches:
        cache.cache_clear()
    yield
    for cache in caches:
        cache.cache_clear()


def assert_falls_back_with_one_warning(reason):
    with pytest.warns(RuntimeWarning, match=reason) as warnings:
        assert [choose_backend("auto").name for _ in range(3)] == ["cpu"] * 3
    assert len(warnings) == 1
    with pytest.raises(RuntimeError, match=reason):
        choose_backend("cuda")


@pytest.mark.parametrize(
    ("capability", "driver_version", "reason"),
    [
        ((7, 0), 13_000, r"7\.0.*invalid value for --gpu-architecture.*\[cuda12\]"),
        ((6, 1), 13_000, r"\[cuda12\]"),
        ((9, 0), 12_080, r"\[cuda12\]"),
        ((9, 0), 13_000, r"\[cuda13\]"),
        ((5, 2), 12_080, r"too old: the kernels require 6\.0"),
    ],
)
def test_card_that_cannot_run_the_kernels(cupy, emulator, monkeypatch, capability, driver_version, reason):
    def fail_to_compile(**_):
        raise Exception("nvrtc: error: invalid value for --gpu-architecture (-arch)\n")

    properties = {"name": b"Tesla", "major": capability[0], "minor": capability[1]}
    monkeypatch.setattr(cupy.cuda.runtime, "getDeviceProperties", lambda _: properties)
    monkeypatch.setattr(cupy.cuda.runtime, "driverGetVersion", lambda: driver_version)
    monkeypatch.setattr(cupy, "RawModule", fail_to_compile)
    assert_falls_back_with_one_warning(reason)


def test_driver_that_is_older_than_cupy(cupy, emulator, monkeypatch):
    monkeypatch.setattr(cupy.cuda, "is_available", lambda: False)
    monkeypatch.setattr(cupy.cuda.runtime, "driverGetVersion", lambda: 12_040)
    assert_falls_back_with_one_warning(r"driver of CUDA 12.*\[cuda12\]")


def test_full_device_is_tried_again(cupy, emulator, monkeypatch):
    def fail_to_load(**_):
        raise RuntimeError("CUDA_ERROR_OUT_OF_MEMORY: out of memory")

    with monkeypatch.context() as patch:
        patch.setattr(cupy, "RawModule", fail_to_load)
        assert_falls_back_with_one_warning("out of memory")
    assert choose_backend("auto").name == "cuda:0"


@pytest.mark.filterwarnings("error")
def test_machine_without_a_gpu_gets_no_warning(cupy, emulator, monkeypatch):
    monkeypatch.setattr(cupy.cuda, "is_available", lambda: False)
    monkeypatch.setattr(cupy.cuda.runtime, "driverGetVersion", lambda: 0)
    assert choose_backend("auto").name == "cpu"


def test_threads_wait_for_cupy_to_finish_importing(tmp_path):
    (tmp_path / "cupy.py").write_text("""
import time
from types import SimpleNamespace as Namespace
time.sleep(0.5)
cuda = Namespace(is_available=lambda: False, runtime=Namespace(driverGetVersion=lambda: 0))""")
    program = """
import time
from concurrent.futures import ThreadPoolExecutor
from gpuforest.backends import cuda
with ThreadPoolExecutor(5) as pool:
    pool.submit(__import__, "cupy")
    print(*pool.map(lambda delay: time.sleep(delay) or cuda.is_available(), [0, 0.1, 0.2, 0.3]))"""
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(tmp_path), *sys.path])}
    assert subprocess.check_output([sys.executable, "-c", program], env=environment).split() == [b"False"] * 4

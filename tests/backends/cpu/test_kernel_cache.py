"""A kernel's disk cache is only an optimization."""

import errno
import os
import subprocess
import sys

import numba
import numpy as np
import pytest
from numba.core import caching

from gpuforest.backends.cpu.jit import kernel


@pytest.fixture
def run_kernel(tmp_path, monkeypatch):
    """Return a function that runs a kernel as a new process would, and returns whether it had to compile."""
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))

    def run(dtype=np.int64):
        @kernel
        def double_first(values):
            return 2 * values[0]

        assert double_first(np.array([21], dtype)) == 42
        return not double_first._dispatcher.stats.cache_hits

    return run


DAMAGE = {
    "empty": lambda content: b"",
    "truncated": lambda content: content[: len(content) // 2],
    "zeroed": lambda content: (
        content[: len(content) // 8].ljust(len(content) // 4, b"\0") + content[len(content) // 4 :]
    ),
}


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("suffix", ["nbc", "nbi"])
def test_damaged_file_is_compiled_again_and_repaired(run_kernel, tmp_path, suffix, damage):
    assert [run_kernel(), run_kernel()] == [True, False]
    (path,) = tmp_path.rglob(f"*.{suffix}")
    path.write_bytes(DAMAGE[damage](path.read_bytes()))
    assert [run_kernel(), run_kernel()] == [True, False]


def test_file_of_another_signature_is_not_loaded(run_kernel, tmp_path):
    run_kernel(np.int64)
    run_kernel(np.float64)
    first, second = sorted(tmp_path.rglob("*.nbc"))
    first.write_bytes(second.read_bytes())
    assert run_kernel(np.int64)


def test_failed_write_is_ignored(run_kernel, monkeypatch):
    def raise_disk_full(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(caching.IndexDataCacheFile, "_open_for_write", raise_disk_full)
    assert [run_kernel(), run_kernel()] == [True, True]


def test_kernels_compile_although_numba_disables_jit():
    program = """
import numba, gpuforest
print(gpuforest.RandomForestRegressor(1, bootstrap=False, device="cpu").fit([[0], [1]], [3, 5]).predict([[1]]))
print(type(numba.njit(lambda: 0)).__name__)"""
    environment = os.environ | {"NUMBA_DISABLE_JIT": "1"}
    output = subprocess.check_output([sys.executable, "-c", program], env=environment, text=True)
    assert output.split() == ["[5.]", "function"]

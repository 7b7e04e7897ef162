"""The fake CuPy rejects what the real one would, and keeps correct counts."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tests.emulator import api_checks
from tests.emulator.plugin import skip_or_fail

pytestmark = [pytest.mark.cuda, pytest.mark.usefixtures("emulator")]


def test_array_code_gives_numpys_results(cupy):
    def compute(xp):
        table = xp.asarray(np.random.default_rng(0).random((5, 5)))
        order = xp.argsort(table[0])
        table[order[:2], 1] += np.float64(2) * xp.cumsum(table[1])[:2]
        xp.add.at(table[2], order // 2, 1.0)
        gram = xp.einsum("ij,ik->jk", table, table) + table.T @ table
        return xp.linalg.solve(gram, xp.where(table > table.mean(), 1 - table, -table))

    assert_allclose(compute(cupy).get(), compute(np))


@pytest.mark.parametrize(
    "mix",
    [
        lambda cupy, device, host: device + host,
        lambda cupy, device, host: host * device,
        lambda cupy, device, host: device[host],
        lambda cupy, device, host: cupy.concatenate([device, host]),
        lambda cupy, device, host: np.asarray(device),
        lambda cupy, device, host: host.__setitem__(slice(None), device),
        lambda cupy, device, host: device.__setitem__(slice(None), host),
    ],
)
def test_host_and_device_arrays_do_not_mix(cupy, mix):
    with pytest.raises(TypeError):
        mix(cupy, cupy.arange(3), np.arange(3))


def test_names_and_keywords_are_those_of_cupy(cupy):
    if api_checks.real_cupy is None:
        skip_or_fail("CuPy is not installed")
    values = cupy.ones(3)
    with pytest.raises(AttributeError):
        cupy.errstate()
    with pytest.raises(TypeError, match="where"):
        cupy.add(values, 1, where=values > 0)
    with pytest.raises(TypeError, match="initial"):
        values.max(initial=0)
    with pytest.raises(TypeError, match="initial"):
        cupy.sum(values, initial=0)


def test_only_reading_back_synchronizes(cupy, emulator):
    values = cupy.arange(5)
    total = (values * 2).sum()
    assert emulator.synchronizations == 0
    int(total), values[values > 2], cupy.flatnonzero(values), values.get()
    assert emulator.synchronizations == 4


def test_memory_is_tracked_until_the_last_view_is_deleted(cupy, emulator):
    before = emulator.live_bytes
    emulator.memory_limit = before + 1000
    view = cupy.empty(800, np.uint8)[:1]
    with pytest.raises(cupy.cuda.memory.OutOfMemoryError):
        cupy.empty(800, np.uint8)
    del view
    assert cupy.empty(800, np.uint8).all()


def test_a_copy_on_a_stream_is_not_done_until_it_is_awaited(cupy):
    stream, host = cupy.cuda.Stream(non_blocking=True), np.zeros(3)
    cupy.ones(3).get(stream=stream, out=host, blocking=False)
    copied = stream.record()
    assert_array_equal(host, 0)
    copied.synchronize()
    assert_array_equal(host, 1)

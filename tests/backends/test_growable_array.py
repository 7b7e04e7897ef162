import numpy as np
import pytest
from numpy.testing import assert_array_equal

from gpuforest.backends.growable_array import GrowableArray


@pytest.mark.parametrize("row_shape", [(), (3,), (0,)])
@pytest.mark.parametrize("part_sizes", [[5], [4, 4, 4], [1, 50, 700], [90, 1, 1], [0, 3, 0], [0]])
def test_result_equals_the_concatenated_parts(part_sizes, row_shape):
    rng = np.random.default_rng(0)
    parts = [rng.integers(100, size=(size, *row_shape), dtype=np.int16) for size in part_sizes]
    array = GrowableArray(row_shape, np.int16)
    for n_done, part in enumerate(parts, 1):
        array.reserve_rows(len(part), n_done / len(parts))[...] = part
    assert_array_equal(array.finish(), np.concatenate(parts), strict=True)


def test_an_accurate_fraction_avoids_reallocation():
    array = GrowableArray((), np.float64)
    first, second = array.reserve_rows(10, 0.5), array.reserve_rows(10, 1)
    assert first.base is second.base

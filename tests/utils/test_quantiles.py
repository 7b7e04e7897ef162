from unittest import mock

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from gpuforest.utils import quantiles


@given(st.integers(0, 1000), st.sampled_from([0, 0.1, 0.5, 1]), st.sampled_from([0, 9]), st.sampled_from([2, 1 << 35]))
def test_histogram_gives_the_quantiles_of_a_sort(seed, level, n_decimals, max_weight):
    rng = np.random.default_rng(seed)
    values, groups = rng.standard_cauchy(2000).round(n_decimals), rng.geometric(0.7, 2000).clip(1, 5).astype(np.uint8)
    arguments = values, groups, rng.integers(0, max_weight, 2000), (2, 3), np.array([[level], [0.5]])
    with mock.patch.object(quantiles, "_MIN_NARROWED_GROUP_SIZE", np.inf):
        expected = quantiles.compute_group_quantiles(*arguments)
    assert_array_equal(quantiles.compute_group_quantiles(*arguments), expected)

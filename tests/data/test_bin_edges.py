import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_array_equal

from gpuforest.backends import choose_backend
from gpuforest.data.bin_edges import find_bin_edges
from gpuforest.utils.arrays import to_host


@given(arrays(float, st.integers(1, 300), elements=st.floats(allow_infinity=False)), st.sampled_from([2, 9, 255, 999]))
def test_bins_preserve_order_and_distinct_values(column, max_bins):
    edges = find_bin_edges(column[None], max_bins, np.array([False]))
    bins = to_host(choose_backend("cpu").bin_values(column[:, None], edges)[0])[0][~np.isnan(column)]
    values = column[~np.isnan(column)]
    assert_array_equal(bins, np.searchsorted(edges.values, values))
    assert len(edges.values) < max_bins
    if len(np.unique(values)) <= max_bins:
        assert len(np.unique(bins)) == len(np.unique(values))

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpuforest.backends.constants import N_NEIGHBORS
from gpuforest.data.bits import pack_words
from gpuforest.data.points import Queries, References

pytestmark = pytest.mark.cuda


@settings(max_examples=15)
@given(
    n_queries=st.sampled_from([0, 1, 70, 300]),
    n_references=st.sampled_from([1, 4, 16, 37]),
    n_coordinates=st.integers(0, 3),
    n_bits=st.sampled_from([0, 3, 70]),
    has_groups=st.booleans(),
)
def test_both_backends_find_the_nearest_distances(
    cuda, cpu, n_queries, n_references, n_coordinates, n_bits, has_groups
):
    rng, sizes = np.random.default_rng(0), (n_queries, n_references)
    coordinates = [rng.normal(size=(n_coordinates, size)).astype(np.float32) for size in sizes]
    bits = [rng.random((size, n_bits)) < 0.3 for size in sizes]
    groups = [rng.integers(0, 3, size, np.int32) for size in sizes]
    words, caps = [pack_words(each).T.copy() for each in bits], np.float32([np.inf, 0.5, np.inf])[:n_coordinates]
    references = References(coordinates[1], words[1], caps, 0.7)

    def search(backend):
        query_groups = tuple(map(backend.asarray, groups)) if has_groups else None
        queries = Queries(backend.asarray(coordinates[0]), backend.asarray(words[0]), query_groups)
        return cpu.asarray(backend.find_nearest_distances(queries, references))

    squares = np.minimum((coordinates[0].T[:, None] - coordinates[1].T) ** 2, caps).sum(axis=2)
    tanimoto = (bits[0][:, None] ^ bits[1]).sum(axis=2) / (bits[0][:, None] | bits[1]).sum(axis=2).clip(1)
    expected = np.where(has_groups & (groups[0][:, None] == groups[1]), np.inf, squares + 0.7 * tanimoto**2)
    expected = np.sort(np.pad(expected, [(0, 0), (0, N_NEIGHBORS)], constant_values=np.inf))[:, :N_NEIGHBORS]
    np.testing.assert_allclose(search(cpu), expected.T, rtol=1e-5)
    np.testing.assert_array_equal(search(cuda), search(cpu))

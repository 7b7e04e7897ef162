import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from gpuforest.jackknife import Jackknife
from gpuforest.uncertainty.pooled import compute_unbiased_jackknife


@given(st.integers(0, 1000))
def test_unbiased_jackknife_matches_explicit_u_centering(seed):
    rng = np.random.default_rng(seed)
    counts, members = rng.poisson(1, (20, rng.choice([5, 30]))), rng.normal(size=20)
    oob_mask = rng.permutation(20) < 8
    counts[:, 3] = ~oob_mask
    jackknife = Jackknife(counts)
    gram = jackknife.gram[0]
    part = gram[np.ix_(oob_mask, oob_mask)] * (1 - np.eye(8))
    part = (part - part.sum(0) / 6 - part.sum(1)[:, None] / 6 + part.sum() / 42) * (1 - np.eye(8))
    centered = members[oob_mask] - members[oob_mask].mean()
    form, variance = compute_unbiased_jackknife(jackknife, members[None], np.array([3]))
    assert_allclose(
        [form[0], variance[0]], [centered @ part @ centered * 8 / 5 * 2.5**2, members[oob_mask].var(ddof=1)]
    )

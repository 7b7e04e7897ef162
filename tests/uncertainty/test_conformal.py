import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpuforest.uncertainty.conformal import ConformalScores, estimate_effective_size, find_upper_bounds


@given(st.integers(1, 200), st.floats(0.05, 0.99))
def test_bound_is_the_conformal_order_statistic(n_rows, probability):
    scores = ConformalScores.from_sample(np.arange(n_rows, dtype=float)[::-1], np.ones(n_rows), None)
    rank = int(np.ceil((n_rows + 1) * probability - 1e-9))
    assert find_upper_bounds(scores.values, scores.cdf, np.array([n_rows]), probability) == (
        rank - 1 if rank <= n_rows else np.inf
    )


@pytest.mark.parametrize(("shift", "log_scale", "low", "high"), [(0, 0, 150, 800), (10, 0, 10, 12), (0, 2, 10, 25)])
def test_effective_size_follows_the_differences_between_groups(shift, log_scale, low, high):
    rng, groups = np.random.default_rng(0), np.arange(800) % 10
    offsets, scales = shift * rng.normal(size=10), np.exp(log_scale * rng.normal(size=10))
    scores = offsets[groups] + scales[groups] * rng.normal(size=800)
    assert low <= estimate_effective_size(scores, np.ones(800), groups) <= high

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from gpuforest.uncertainty.distribution_fit import fit_distribution
from gpuforest.uncertainty.outliers import find_inlier_range

LEVELS = np.array([1e-6, 0.01, 0.05, 0.25, 0.5, 0.75, 0.95, 0.99, 1 - 1e-6])
TRANSFORMS = {"continuous": lambda y: y, "censored": lambda y: np.maximum(y, 0), "discrete": np.round}


def draw_rows(rng, n_rows):
    """The errors are skewed to the right where the mean is high, and to the left elsewhere."""
    mean, std = rng.normal(size=n_rows), rng.lognormal(0, 0.3, n_rows)
    return mean, std, mean + std * np.sign(mean) * (rng.exponential(size=n_rows) - 1)


def fit_rows(rng, mean, std, y):
    return fit_distribution(mean, std, y, np.ones(len(y)), None, rng)


@given(st.integers(0, 1000), st.integers(2, 3000), st.sampled_from(list(TRANSFORMS)))
def test_quantiles_ascend_and_invert_the_cdf(seed, n_rows, kind):
    rng = np.random.default_rng(seed)
    mean, std, y = draw_rows(rng, n_rows)
    distribution, (mean, std, _) = fit_rows(rng, mean, std, TRANSFORMS[kind](y)), draw_rows(rng, 400)
    quantiles = distribution.predict_quantiles(mean, std, LEVELS)
    assert (np.diff(quantiles) >= 0).all()
    assert (distribution.predict_cdf(mean, std, quantiles + 1e-9) >= LEVELS - 1e-9).all()
    assert (distribution.predict_cdf(mean, std, quantiles - 1e-9) <= LEVELS + 1e-9).all()
    assert_array_equal(distribution.predict_quantiles(mean[:1], std[:1], LEVELS), quantiles[:1])


@pytest.mark.parametrize("n_rows", [9, 20, 100])
def test_small_samples_cover_on_average(n_rows):
    rng, coverages = np.random.default_rng(0), []
    for _ in range(200):
        distribution, (mean, std, y) = fit_rows(rng, *draw_rows(rng, n_rows)), draw_rows(rng, 200)
        lower, upper = distribution.predict_quantiles(mean, std, np.array([0.05, 0.95])).T
        coverages.append(np.mean((lower <= y) & (y <= upper)))
    assert 0.885 < np.mean(coverages) < 0.94


def test_each_level_holds_where_the_skew_differs():
    rng = np.random.default_rng(0)
    distribution, (mean, std, y) = fit_rows(rng, *draw_rows(rng, 100_000)), draw_rows(rng, 50_000)
    is_below = y[:, None] <= distribution.predict_quantiles(mean, std, LEVELS)
    for rows in (mean < -0.3, mean > 0.3):
        assert_allclose(is_below[rows].mean(axis=0), LEVELS, atol=0.015)


def test_a_value_that_only_one_group_repeats_is_no_atom():
    rng, groups = np.random.default_rng(0), np.arange(400) % 20
    y = np.maximum(rng.normal(size=20), 0)[groups]
    assert fit_distribution(0 * y, 0 * y + 1, y, np.ones(400), groups, rng).atoms[0].tolist() == [0, np.inf]


def test_only_values_beyond_a_wide_gap_are_outliers():
    ordinary, mostly_zero = np.linspace(0, 1, 500), np.r_[np.zeros(498), 5, 7]
    heavy_tail = np.exp(2 * np.random.default_rng(0).normal(size=500))
    columns = [np.r_[-50, ordinary[1:-3], 1, 99, 9999], ordinary, mostly_zero, heavy_tail]
    expected = [[ordinary[1], 0, 0, heavy_tail.min()], [1, 1, 7, heavy_tail.max()]]
    assert_array_equal(find_inlier_range(np.column_stack(columns)), expected)

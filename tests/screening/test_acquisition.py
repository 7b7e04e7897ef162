import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.stats import norm

from gpuforest.screening.acquisition import compute_log_normal_excess


def test_log_normal_excess_matches_the_direct_formula():
    z = np.linspace(0, 30, 301)
    assert_allclose(compute_log_normal_excess(z), np.log(norm.pdf(z) - z * norm.sf(z)), rtol=0, atol=1e-9)


@pytest.mark.filterwarnings("error")
def test_log_normal_excess_matches_its_asymptote_where_the_direct_formula_underflows():
    z = np.geomspace(1e3, 1e150, 2000)
    actual = compute_log_normal_excess(z)
    assert_allclose(actual, norm.logpdf(z) - np.log(z * z + 3), rtol=1e-14)
    assert (np.diff(actual) < 0).all()

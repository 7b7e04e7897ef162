import numpy as np
import pytest
from scipy import stats
from sklearn.model_selection import cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from gpuforest import RandomForestRegressor, metrics
from tests.support.models import (
    make_regression_data,
)


def test_metrics_on_calibrated_normal_errors():
    rng = np.random.default_rng(0)
    std = rng.lognormal(0, 0.5, 200_000)
    y, mean = std * rng.normal(size=len(std)), np.zeros(len(std))
    assert metrics.standard_confidence(y, mean, std) == pytest.approx(0.6827, abs=0.005)
    assert metrics.standard_error(y, mean, std) == pytest.approx(1, abs=0.01)
    assert metrics.uncertainty_correlation(y, mean, std) == pytest.approx(1, abs=0.02)
    assert metrics.uncertainty_correlation(y, mean, rng.permutation(std)) == pytest.approx(0, abs=0.02)
    assert metrics.gaussian_nll(y, mean, std) == pytest.approx(np.log(2 * np.pi * np.e) / 2, abs=0.01)


def test_interval_metrics_match_known_values():
    assert metrics.coverage([1, 5], [[0, 1], [0, 2]]) == 0.5
    assert metrics.interval_score([1, 5], [[0, 1], [0, 2]], 0.8) == pytest.approx((1 + 2 + 30) / 2)
    with pytest.raises(ValueError, match="shapes"):
        metrics.standard_error([1, 2], [1, 2, 3], [1, 1])


def test_scorers_work_through_a_pipeline():
    pipeline = make_pipeline(StandardScaler(), RandomForestRegressor(64, random_state=0))
    result = cross_validate(pipeline, *make_regression_data()[:2], scoring=metrics.scorers(0.8), cv=3)
    assert 0.72 < result["test_coverage"].mean() < 0.88
    assert -1.6 < result["test_neg_interval_score"].mean() < -0.9
    assert -0.25 < result["test_neg_crps"].mean() < -0.15
    assert 0.8 < result["test_standard_error"].mean() < 1.25


def test_crps_matches_the_closed_form_for_a_normal_distribution():
    y = np.array([0.0, 1.5])
    expected = np.mean(y * (2 * stats.norm.cdf(y) - 1) + 2 * stats.norm.pdf(y) - 1 / np.sqrt(np.pi))
    even, uneven = (np.arange(200) + 0.5) / 200, np.random.default_rng(0).beta(0.5, 0.5, 500)
    assert metrics.crps(y, [stats.norm.ppf(even)] * 2) == pytest.approx(expected, rel=1e-3)
    assert metrics.crps(y, [stats.norm.ppf(uneven)] * 2, uneven) == pytest.approx(expected, rel=1e-3)
    assert metrics.crps([[1, 2]], [[[4, 4], [3, 3]]]) == 2
    with pytest.raises(ValueError, match="one entry for each of the quantiles"):
        metrics.crps(y, np.zeros((2, 3)), [0.5])

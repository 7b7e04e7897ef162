import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import ndtr

from gpuforest import screen
from gpuforest.screening import plan
from gpuforest.screening.hypervolume import Objectives

OBJECTIVES = {"gap": "max", "cost": "min"}


@pytest.mark.parametrize("n_objectives", [2, 3, 4])
def test_expected_gain_matches_monte_carlo_integration(n_objectives):
    rng, signs = np.random.default_rng(0), np.array([1, -1, 1, -1])[:n_objectives]
    scale, reference = np.arange(1.0, n_objectives + 1), np.full(n_objectives, 5.0)
    results, mean, std = 0.8 * rng.random((8, n_objectives)), np.full(n_objectives, 0.7), 0.15
    points = 1.5 * rng.random((200_000, n_objectives))
    is_open = ~(points[:, None] <= results).all(axis=2).any(axis=1)
    expected = (is_open * ndtr((mean - points) / std).prod(axis=1)).mean() * 1.5**n_objectives * scale.prod()

    results, mean = (reference + signs * scale * values for values in (results, mean))
    objectives = Objectives.from_results(list(range(n_objectives)), signs.tolist(), results, reference, scale)
    cdf = ndtr((objectives.points.T - mean) / (std * scale)).T[None]
    assert_allclose(objectives.compute_dominance(cdf) @ objectives.volumes, expected, rtol=0.1)


def test_selection_spreads_along_the_feasible_part_of_the_front(campaign):
    model, _, _, candidates = campaign
    selected = candidates[screen(model, candidates, 10, objectives=OBJECTIVES).rows]
    assert np.ptp(selected[:, 0]) > 0.5
    assert selected[:, 1].mean() > 0.7  # It raises the gap at no cost.
    result = screen(model, candidates, 10, objectives=OBJECTIVES, constraints={"cost": (None, 30)})
    assert result.predictions.mean[:, 1].max() < 30
    assert (np.diff(result.scores) <= 0).all()


def test_bounded_pool_loses_little_gain(campaign, monkeypatch):
    model, _, _, candidates = campaign
    bounded = screen(model, candidates, 10, objectives=OBJECTIVES)
    monkeypatch.setattr(plan, "_MIN_POOL_SIZE", 10**6)
    assert bounded.scores.sum() > 0.97 * screen(model, candidates, 10, objectives=OBJECTIVES).scores.sum()

import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from gpuforest import RandomForestRegressor, jackknife
from gpuforest.backends import choose_backend
from gpuforest.utils.arrays import is_on_device, to_host
from tests.support.models import make_regression_data

# Outputs of Lolo 6.6.2 (Citrine Informatics, Apache-2.0).
GOLDEN = {path.stem[5:7]: json.loads(path.read_text()) for path in Path(__file__).parent.glob("golden/lolo/*.json")}


def load_inputs(case):
    return [np.array(GOLDEN[case]["inputs"][key]) for key in ("counts", "member_predictions", "actuals")]


@pytest.mark.parametrize("case", ["01", "02", "04", "05", "06", "07", "08"])
def test_variance_and_scores_match_lolo(device, case):
    counts, members, _ = load_inputs(case)
    members, expected = choose_backend(device).asarray(members), GOLDEN[case]["single_point"]
    variance = jackknife.variance(counts, members)
    assert is_on_device(variance) == (device == "cuda")
    assert_allclose(np.sqrt(to_host(variance)), expected["stdDevMean"], rtol=0, atol=1e-9)
    assert_allclose(to_host(jackknife.scores(counts, members)), expected["importanceScores"], rtol=0, atol=1e-9)


@pytest.mark.parametrize("case", ["01", "02", "06", "07"])  # In the others, Lolo's batch class is at fault.
def test_importance_and_influence_match_lolo(device, case):
    counts, members, actuals = map(choose_backend(device).asarray, load_inputs(case))
    for result, field in [
        (jackknife.importance_scores(counts, members), "importanceScores"),
        (jackknife.influence_scores(counts, members, actuals), "influenceScores"),
    ]:
        assert_allclose(to_host(result), GOLDEN[case]["multi_point"][field], rtol=0, atol=1e-9)


def compute_scores_by_loop(counts, predictions):
    n_bags, n_units = counts.shape
    centered, shrink = predictions - predictions.mean(), (n_units - 1) / n_units
    noise = shrink * (centered**2).sum() / n_bags**2
    for drawn in counts.T:
        covariance = np.mean((drawn - drawn.mean()) * centered)
        if drawn.all():
            yield covariance**2 - noise
        else:
            yield (covariance**2 + shrink * centered[drawn == 0].mean() ** 2 - np.e * noise) / 2


@given(st.integers(6, 12), st.integers(1, 9), st.integers(0, 1000))
def test_matrix_products_match_the_reference_loop(n_bags, n_units, seed):
    rng = np.random.default_rng(seed)
    counts, members = rng.poisson(1, (n_bags, n_units)), rng.normal(size=(5, n_bags))
    scores = np.array([list(compute_scores_by_loop(counts, point)) for point in members])
    total, largest = scores.sum(1), scores.max(1)
    assert_allclose(jackknife.scores(counts, members), scores, atol=1e-12)
    expected = np.where(total > 0, total, np.where(largest > 0, largest, -scores.min(1)))
    assert_allclose(jackknife.variance(counts, members), expected, atol=1e-12)


def test_results_are_independent_of_the_tile_size(monkeypatch):
    counts, members, _ = load_inputs("06")
    expected = jackknife.variance(counts, members), jackknife.scores(counts, members)
    for name in ("_HOST_TILE_CELLS", "_DEVICE_TILE_CELLS"):
        monkeypatch.setattr(jackknife, name, 1)
    assert_allclose(jackknife.variance(counts, members), expected[0])
    assert_allclose(jackknife.scores(counts, members), expected[1], atol=1e-12)


def test_large_mean_in_float32_loses_no_precision():
    counts, members, _ = load_inputs("01")
    members = np.round(members * 8) / 8
    assert_allclose(jackknife.variance(counts, np.float32(members + 1e6)), jackknife.variance(counts, members))


@pytest.mark.parametrize("n_blocks", [64, None])
def test_variance_matches_the_forest_pointwise_method(n_blocks):
    X, y, X_test = make_regression_data(100)
    forest = RandomForestRegressor(128, n_blocks=n_blocks, bias_correction=True, random_state=0).fit(X, y)
    expected = jackknife.variance(forest.bootstrap_counts(), forest.predict_members(X_test))
    assert_allclose(forest.predict_uncertainty(X_test, method="pointwise").std_mean ** 2, expected)


def test_pointwise_method_warns_of_too_few_trees():
    X, y, X_test = make_regression_data()
    with pytest.warns(UserWarning, match="as many members as blocks"):
        RandomForestRegressor(40, n_blocks=None).fit(X, y).predict_uncertainty(X_test, method="pointwise")


def test_transposed_members_raise():
    counts, members, _ = load_inputs("01")
    with pytest.raises(ValueError, match=r"counts must have shape \(n_bags, n_units\)"):
        jackknife.variance(counts, members.T)


@pytest.mark.parametrize("in_bag_fraction", [0.5, 0.75])
def test_bags_without_replacement_give_the_variance_of_a_mean(in_bag_fraction):
    rng = np.random.default_rng(0)
    counts, y = (rng.random((4000, 100)) < in_bag_fraction).astype(np.uint8), rng.normal(size=100)
    members = counts @ y / counts.sum(axis=1) + 0.3 * rng.normal(size=4000)  # The noise must not count.
    variance = jackknife.Jackknife(counts, with_replacement=False).variance(members[None])
    assert variance == pytest.approx(y.var() / 100, rel=0.25)


@pytest.mark.parametrize("actual", [-9.0, 9.0])
def test_bags_without_replacement_give_the_influence_on_a_mean(actual):
    rng = np.random.default_rng(0)
    counts, y = (rng.random((20_000, 30)) < 0.7).astype(np.uint8), rng.normal(size=30)
    members = counts @ y / counts.sum(axis=1)
    influence = jackknife.Jackknife(counts, with_replacement=False).influence_scores(members[None], np.array([actual]))
    assert influence[0] == pytest.approx(np.sign(actual) * (y - y.mean()) / 29, abs=0.005)

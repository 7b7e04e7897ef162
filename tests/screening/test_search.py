import copy

import numpy as np
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import norm
from sklearn.linear_model import Ridge

from gpuforest import CellError, NotCalibratedError, RandomForestRegressor, screen
from gpuforest.utils.arrays import is_on_device, to_host

REFERENCE_SCORES = {
    "expected_improvement": lambda gain, std, _: gain * norm.cdf(gain / std) + std * norm.pdf(gain / std),
    "probability_of_improvement": lambda gain, std, _: norm.cdf(gain / std),
    "upper_bound": lambda _, std, mean: mean + 2 * std,
    "mean": lambda _, __, mean: mean,
}


@pytest.mark.parametrize("acquisition", REFERENCE_SCORES)
@pytest.mark.parametrize(("maximize", "std"), [(True, "std_obs"), (False, "std_obs"), (True, "std_mean")])
def test_shortlist_is_the_top_k_of_the_reference_scores(forest, data, acquisition, maximize, std):
    _, y, X_test = data
    predictions, sign = forest.predict_uncertainty(X_test), 1 if maximize else -1
    scores = REFERENCE_SCORES[acquisition](
        sign * predictions.mean - (sign * y).max(), getattr(predictions, std), sign * predictions.mean
    )
    result = screen(forest, X_test, 100, acquisition, maximize, std=std)
    assert_array_equal(result.rows, np.argsort(-scores, kind="stable")[:100])
    assert_allclose(result.scores, scores[result.rows], rtol=1e-7)
    for name in ("mean", "std_obs", "std_mean", "out_of_range", "bias"):
        assert_array_equal(getattr(result.predictions, name), getattr(predictions, name)[result.rows])


def test_expected_improvement_is_correct_above_and_below_best(forest, data):
    result = screen(forest, data[2], 5000, best=3)
    mean, std = result.predictions.mean, result.predictions.std_obs
    assert sorted(result.rows) == list(range(1000))
    assert_allclose(result.scores, REFERENCE_SCORES["expected_improvement"](mean - 3, std, mean), rtol=1e-7)


@pytest.mark.parametrize("acquisition", ["expected_improvement", "probability_of_improvement"])
def test_order_is_preserved_when_every_score_underflows(forest, data, acquisition):
    predictions, result = forest.predict_uncertainty(data[2]), screen(forest, data[2], 5, acquisition, best=1e4)
    assert not result.scores.any()
    assert_array_equal(result.rows, np.argsort((1e4 - predictions.mean) / predictions.std_obs, kind="stable")[:5])


def test_batches_give_the_same_shortlist_and_ties_go_to_the_earlier_row(forest, data):
    X_test = np.tile(data[2], (3, 1))
    expected = screen(forest, X_test, 10)
    assert_array_equal(expected.rows[:3], expected.rows[0] + [0, 1000, 2000])
    for batches in (iter(np.split(X_test, [0, 3, 3, 700, 2999])), np.array_split(X_test, 40)):
        assert_array_equal(screen(forest, batches, 10).rows, expected.rows)


def test_tables_and_arrow_batches(frame_forest, measurements):
    expected = np.argsort(-frame_forest.predict(measurements), kind="stable")[:7]
    table = pa.table(measurements)
    for candidates in (measurements, table, iter(table.to_batches(25)), table.to_reader(25)):
        assert_array_equal(screen(frame_forest, candidates, 7, "mean").rows, expected)


def test_shortlist_is_on_the_device_of_the_candidates(device, forest, data, request):
    X_test = data[2][:60]
    expected, model = screen(forest, X_test, 5), copy.copy(forest).set_params(device=device)
    xp = request.getfixturevalue("cupy") if device == "cuda" else np
    for candidates, on_device in [
        (X_test, False),
        (iter([xp.asarray(X_test[:30]), xp.asarray(X_test[30:])]), device == "cuda"),
    ]:
        result = screen(model, candidates, 5)
        assert is_on_device(result.rows) == is_on_device(result.predictions.mean) == on_device
        assert_array_equal(to_host(result.rows), expected.rows)
        assert_allclose(to_host(result.scores), expected.scores)


def test_one_of_several_targets(data):
    X, y, X_test = data
    model = RandomForestRegressor(32, random_state=0).fit(X, np.column_stack([y, X[:, 2]]))
    result = screen(model, X_test, 3, "mean", target=1)
    assert_array_equal(result.predictions.mean[:, 1], np.sort(model.predict(X_test)[:, 1])[:-4:-1])
    with pytest.raises(ValueError, match="target must be"):
        screen(model, X_test, 3)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("best", "gain"), [(None, 0), (1.5, 0.5), (3, 0)])
def test_zero_std_gives_finite_scores(data, best, gain):
    model = RandomForestRegressor(32).fit(data[0], np.full(300, 2.0))
    assert_allclose(screen(model, data[2], 2, best=best).scores, gain, atol=1e-200)
    assert_allclose(screen(model, data[2], 2, "probability_of_improvement", best=best).scores, gain > 0)


def test_without_bootstrap_only_std_mean_can_score(data):
    model = RandomForestRegressor(8, bootstrap=False, max_features=1).fit(*data[:2])
    assert screen(model, data[2], 2, std="std_mean").predictions.std_obs is None
    with pytest.raises(NotCalibratedError):
        screen(model, data[2], 2)


def test_invalid_arguments_are_named_in_the_error(forest, data):
    X_test = data[2]
    assert len(screen(forest, X_test[:0], 3).rows) == 0
    for options in [{"k": 0}, {"acquisition": "ei"}, {"best": np.nan}, {"std": "obs"}, {"beta": "2"}]:
        with pytest.raises(ValueError, match=f"{next(iter(options))} must be"):
            screen(forest, X_test, **{"k": 1} | options)
    with pytest.raises(ValueError, match="no batches"):
        screen(forest, iter([]), 1)
    with pytest.raises(ValueError, match="model must be a gpuforest estimator"):
        screen(Ridge(), X_test, 1)
    with pytest.raises(CellError, match="Column 1, row 1000"):
        screen(forest, [X_test, np.array([[0, np.inf, 0]])], 1)

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import ensemble
from sklearn.base import clone

from gpuforest import (
    GradientBoostingClassifier,
    GradientBoostingRegressor,
    NotCalibratedError,
    RandomForestClassifier,
    RandomForestRegressor,
    import_model,
    screen,
)

OBJECTIVES = {"gap": "max", "cost": "min"}


def assert_is_top_k(shortlist, scores):
    assert_allclose(shortlist.scores, scores[shortlist.rows], rtol=1e-9)
    assert_allclose(shortlist.scores, np.sort(scores)[::-1][: len(shortlist.rows)], rtol=1e-9)


def test_constraint_multiplies_the_improvement_over_the_best_feasible_row(campaign):
    model, _, y, candidates = campaign
    feasibility = model.predict_cdf(candidates, 40)[:, 1, 0]
    unconstrained = screen(model, candidates, 3000, target="gap", best=y.gap[y.cost <= 40].max())
    result = screen(model, candidates, 20, target="gap", constraints={"cost": (None, 40)})
    assert_is_top_k(result, unconstrained.scores[np.argsort(unconstrained.rows)] * feasibility)
    assert_allclose(result.feasibility, feasibility[result.rows])
    assert unconstrained.feasibility is None
    assert_array_equal(
        screen(model, candidates, 20, objectives={0: "max"}, constraints={1: (-np.inf, 40)}).rows, result.rows
    )


def test_constrained_mean_counts_a_violation_as_the_worst_training_target(campaign):
    model, _, y, candidates = campaign
    feasibility, cost = 1 - model.predict_cdf(candidates, 2)[:, 0, 0], model.predict(candidates)[:, 1]
    result = screen(model, candidates, 20, "mean", False, target="cost", constraints={"gap": (2, None)})
    assert_is_top_k(result, -(feasibility * cost + (1 - feasibility) * y.cost.max()))


def test_target_range_is_scored_by_its_probability(campaign):
    model, _, _, candidates = campaign
    cdf = model.predict_cdf(candidates, [1.3, 1.5, 60])
    result = screen(model, candidates, 20, target="gap", target_range=(1.3, 1.5), constraints={"cost": (None, 60)})
    assert_is_top_k(result, (cdf[:, 0, 1] - cdf[:, 0, 0]) * cdf[:, 1, 2])


@pytest.mark.parametrize(("low", "high"), [(50, 51), (2.5, 2.5)])
def test_range_of_probability_zero_selects_the_nearest_candidates(forest, data, low, high):
    result = screen(forest, data[2], 5, target_range=(low, high))
    mean, std = forest.predict(data[2], return_std=True)
    assert_array_equal(result.rows, np.argsort(abs(low - mean) / std, kind="stable")[:5])


@pytest.mark.parametrize("shift", [0, 7])
def test_bounds_include_a_frequent_value_at_either_end(data, shift):
    X, y, X_test = data
    model = RandomForestRegressor(32, random_state=0).fit(X, np.maximum(y - 2, 0) + shift)
    assert_is_top_k(screen(model, X_test, 900, target_range=(shift, None)), np.ones(1000))
    result = screen(model, X_test, 9, target_range=(shift, shift))
    assert_is_top_k(result, model.predict_cdf(X_test, shift)[:, 0])
    assert result.scores.min() > 0.8


def test_unattained_constraint_still_selects_the_most_feasible_candidates(campaign):
    model, _, y, candidates = campaign
    for goal in ({"target": "gap"}, {"objectives": OBJECTIVES}):
        result = screen(model, candidates, 5, constraints={"cost": (None, y.cost.min() - 1)}, **goal)
        assert result.predictions.mean[:, 1].max() < y.cost.quantile(0.2)


def test_coverage_adds_intervals(campaign):
    model, _, _, candidates = campaign
    result = screen(model, candidates, 5, objectives=OBJECTIVES, coverage=0.8)
    assert_array_equal(result.predictions.interval, model.predict_interval(candidates[result.rows], 0.8))


def test_outlier_in_one_objective_does_not_attract_the_selection(campaign):
    model, X, y, candidates = campaign
    row = (y.cost / 100 - y.gap).idxmax()
    spoilt = clone(model).fit(X, y.assign(gap=y.gap.where(y.index != row, 9999)))
    assert screen(spoilt, candidates, 10, objectives=OBJECTIVES).predictions.mean[:, 0].max() < 4


@pytest.mark.parametrize("classifier", [RandomForestClassifier(32), GradientBoostingClassifier(n_estimators=9)])
def test_classifier_screens_by_the_probability_of_a_label(data, classifier):
    X, y, X_test = data
    model = classifier.set_params(random_state=0).fit(X, np.array(["low", "mid", "high"])[np.digitize(y, [2, 4])])
    probabilities, result = model.predict_proba(X_test), screen(model, X_test, 30, target="mid")
    assert_array_equal(result.rows, np.argsort(-probabilities[:, 2], kind="stable")[:30])
    assert_array_equal(result.predictions.mean, probabilities[result.rows])
    assert_is_top_k(screen(model, X_test, 30, maximize=False, target="high"), -probabilities[:, 0])
    for options, message in [({}, "one of 'high', 'low', 'mid'"), ({"target_range": (0, 1)}, "to a classifier")]:
        with pytest.raises(ValueError, match=message):
            screen(model, X_test, 3, **options)
    model.fit(X, y > 3)
    assert_is_top_k(screen(model, X_test, 30), model.predict_proba(X_test)[:, 1])


def test_boosting_screens_by_the_mean(campaign):
    _, X, y, candidates = campaign
    model = GradientBoostingRegressor(n_estimators=20).fit(X, y)
    assert_is_top_k(screen(model, candidates, 9, "mean", target="cost"), model.predict(candidates)[:, 1])
    for options in [{}, {"acquisition": "mean", "constraints": {"gap": (1, 2)}}, {"target_range": (1, 2)}]:
        with pytest.raises(NotCalibratedError, match="error bars"):
            screen(model, candidates, 9, target="cost", **options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "target must be one of 'gap', 'cost', or an index from 0 to 1; got None"),
        ({"target": 0, "constraints": {"price": (0, 1)}}, "A key of constraints must be one of 'gap', 'cost'"),
        ({"target": 0, "constraints": [("cost", 60)]}, "constraints must be a dictionary"),
        ({"target": 0, "constraints": {"cost": (0, 1), 1: (0, 2)}}, "each target once"),
        *[
            ({"target": 0, "constraints": {"cost": bounds}}, r"constraints\['cost'\] must be a pair")
            for bounds in (60, (2, 1), (None, None), (np.nan, 1), ("0", 1), (0, 1, 2), ([0, 1], 2))
        ],
        ({"target": 0, "target_range": (1, 2), "constraints": {0: (0, 3)}}, "must not include the target"),
        ({"target": 0, "target_range": (1, 2), "acquisition": "mean"}, "acquisition does not apply"),
        ({"objectives": {}}, "objectives must have 1 to 8"),
        ({"objectives": {"gap": "high"}}, r"objectives\['gap'\] must be 'max' or 'min'"),
        ({"objectives": OBJECTIVES, "maximize": False}, "maximize does not apply"),
        ({"objectives": OBJECTIVES, "best": 0}, "best does not apply"),
        ({"target": 0, "diverse": "yes"}, "diverse must be"),
        ({"target": 0, "coverage": 90}, "coverage must be"),
        ({"target": 0, "exclude": [[1, 2]]}, "exclude must hold rows"),
    ],
)
def test_invalid_goals_are_named_in_the_error(campaign, options, message):
    with pytest.raises(ValueError, match=message):
        screen(campaign[0], campaign[3], 3, **options)


@pytest.mark.parametrize("is_classifier", [False, True])
def test_max_novelty_drops_the_candidates_far_from_the_training_rows(forest, data, is_classifier):
    X, y, X_test = data
    model = (RandomForestClassifier if is_classifier else RandomForestRegressor)(32, novelty=True, random_state=0)
    model.fit(X, y > 3 if is_classifier else y)
    candidates = 2 * X_test
    novelty, ranking = model.predict_novelty(candidates), screen(model, candidates, 1000).rows
    assert novelty[ranking[:10]].max() > 0.9
    result = screen(model, np.split(candidates, 4), 10, max_novelty=0.9)
    assert_array_equal(result.rows, ranking[novelty[ranking] <= 0.9][:10])
    assert_array_equal(result.predictions.novelty, novelty[result.rows])
    assert len(screen(model, candidates + 9, 10, max_novelty=0.9, diverse=True).rows) == 0
    with pytest.raises(NotCalibratedError, match="novelty=True"):
        screen(forest, candidates, 10, max_novelty=0.9)


@pytest.mark.parametrize("is_imported", [False, True])
def test_calibrated_model_supports_every_goal(campaign, is_imported):
    _, X, y, candidates = campaign
    if is_imported:
        model = import_model(ensemble.RandomForestRegressor(20, random_state=0).fit(X[:120], y[:120]))
    else:
        model = GradientBoostingRegressor(n_estimators=40).fit(X[:120], y[:120])
    cdf = model.calibrate(X[120:], y[120:]).predict_cdf(candidates, [1.3, 1.5, 60])
    result = screen(model, candidates, 9, target=0, target_range=(1.3, 1.5), constraints={1: (None, 60)}, coverage=0.8)
    assert_is_top_k(result, (cdf[:, 0, 1] - cdf[:, 0, 0]) * cdf[:, 1, 2])
    assert_array_equal(result.predictions.interval, model.predict_interval(candidates[result.rows], 0.8))
    assert screen(model, candidates, 9, target=0, diverse=True).predictions.mean[:, 0].min() > 2
    selected = candidates[screen(model, candidates, 9, objectives={0: "max", 1: "min"}, diverse=True).rows]
    assert np.ptp(selected[:, 0]) > 0.5
    assert selected[:, 1].mean() > 0.6
    with pytest.raises(ValueError, match="std must be 'std_obs'"):
        screen(model, candidates, 9, target=0, std="std_mean")

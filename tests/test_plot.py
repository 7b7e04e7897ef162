import io

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal

from gpuforest import (
    GradientBoostingClassifier,
    GradientBoostingRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
    import_model,
    plot,
    screen,
)
from tests.support.source_models import fit_on_numbers, make_numbers


@pytest.fixture
def ax():
    return Figure().add_subplot()


def test_points_and_bars_are_the_out_of_bag_predictions(forest, ax):
    points, _, (bars,) = plot.predicted_against_actual(forest, ax=ax).containers[0]
    drawn, order = np.argsort(points.get_xdata()), np.argsort(forest.y_train_)
    assert_allclose(points.get_xydata()[drawn, 1], forest.oob_prediction_[order])
    assert_allclose(np.ptp(bars.get_segments(), axis=1)[drawn, 1], 2 * forest.oob_std_[order])


def test_calibration_follows_the_diagonal_only_if_the_error_bars_hold(forest, data, ax):
    nominal, observed = plot.calibration(forest, ax=ax).lines[0].get_data()
    assert_allclose(observed, nominal, atol=0.08)
    assert plot.calibration(forest, data[0], data[1] + 9, ax=ax).lines[2].get_ydata().max() == 0


def test_coverage_by_prediction_shows_where_intervals_fail(forest, data, ax):
    half, most = (line.get_ydata() for line in plot.coverage_by_prediction(forest, ax=ax).lines)
    assert_allclose([half.mean(), most.mean()], [forest.oob_coverage(0.5), forest.oob_coverage(0.9)])
    mean = forest.predict(data[2])
    predicted, observed = (
        plot.coverage_by_prediction(forest, data[2], mean + 9 * (mean > 3), ax=ax).lines[-1].get_data()
    )
    assert observed[predicted < 2.5].min() == 1
    assert observed[predicted > 3.5].max() == 0


def test_classifier_calibration_curve_averages_to_the_oob_accuracy(data, ax):
    model = RandomForestClassifier(32, random_state=0).fit(data[0], np.where(data[1] > 3, "high", "low"))
    assert_allclose(plot.calibration(model, ax=ax).lines[0].get_ydata().mean(), model.oob_score_, atol=0.01)


def test_relevance_puts_the_largest_on_top_of_a_new_figure(forest):
    ax = plot.feature_relevance(forest, top=2)
    pyplot.close(ax.figure)
    assert [label.get_text() for label in ax.get_yticklabels()] == ["x[1]", "x[0]"]
    assert_allclose([bar.get_width() for bar in ax.patches], forest.feature_importances_[[1, 0]])


def test_partial_dependence_of_numbers_and_levels(frame_forest, ax):
    doses, curve = plot.partial_dependence(frame_forest, "dose", ax=ax).lines[0].get_data()
    assert_allclose(np.polyfit(doses, curve, 1)[0], 5, rtol=0.15)
    ax.clear()
    heights = plot.partial_dependence(frame_forest, "country", ax=ax).lines[0].get_ydata()
    assert ax.get_xticklabels()[heights.argmax()].get_text() == "NA"


def test_loss_curves(forest, data, ax):
    model = GradientBoostingRegressor(random_state=0).fit(*data[:2])
    assert_array_equal(plot.loss_curves(model, ax=ax).lines[1].get_ydata(), model.validation_loss_)
    with pytest.raises(ValueError, match="must be a gradient boosting estimator"):
        plot.loss_curves(forest, ax=ax)
    with pytest.raises(ValueError, match="no error bars"):
        plot.predicted_against_actual(model, ax=ax)


def test_report_draws_the_applicable_plots_for_any_column_names(measurements):
    days = pd.date_range("2020-01-01", periods=120)
    table = pd.DataFrame({"$\\cost_$": measurements.y, "day": days, "empty": np.nan})
    figure = plot.report(GradientBoostingClassifier(n_estimators=5).fit(table, measurements.country))
    figure.savefig(io.BytesIO(), dpi=30)
    assert [ax.get_title() for ax in figure.axes] == ["Loss", "Feature relevance", *["Partial dependence"] * 2]


def test_pareto_front_holds_the_feasible_rows_that_no_other_dominates(data, ax):
    X, y = data[0], pd.DataFrame({"gap": data[1], "$cost$": data[0][:, 0].round(2)})
    model = RandomForestRegressor(32, random_state=0).fit(X, y)
    objectives, constraints = {"$cost$": "min", "gap": "max"}, {"gap": (None, 5)}
    shortlist = screen(model, data[2], 4, objectives=objectives, coverage=0.9)
    plot.pareto_front(model, objectives, shortlist, constraints=constraints, ax=ax)
    points = y[y.gap <= 5].to_numpy()[:, ::-1]
    expected = [point for point in points if ((points - point) * [-1, 1] >= 0).all(axis=1).sum() == 1]
    assert_allclose(ax.lines[0].get_xydata(), sorted(map(tuple, expected)))
    assert len(ax.lines[2].get_xdata()) == (y.gap > 5).sum()
    horizontal, vertical = (np.array(bars.get_segments()) for bars in ax.collections)
    assert_allclose(horizontal[:, :, 0], shortlist.predictions.interval[:, 1])
    assert_allclose(vertical[:, :, 1], shortlist.predictions.interval[:, 0])
    assert ax.get_xlabel() == r"\$cost\$ (min)"
    with pytest.raises(ValueError, match="exactly 2 targets"):
        plot.pareto_front(model, {"gap": "max"}, ax=ax)


def test_report_of_an_imported_model():
    model, (X, y) = import_model(fit_on_numbers("xgboost", 0)), make_numbers(seed=1)
    assert len(plot.report(model.calibrate(X, y)).axes) == 1
    assert len(plot.report(model, *make_numbers(seed=2)).axes) == 4
    with pytest.raises(ValueError, match="no out-of-bag predictions"):
        plot.calibration(model)
    with pytest.raises(ValueError, match="PartialDependenceDisplay"):
        plot.partial_dependence(model, 0)

"""Plots of a fitted model. Each draws on `ax`, or on a new figure, and returns the axes."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, TypeGuard

import numpy as np
from scipy import special
from sklearn.base import is_classifier

try:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure
except ImportError as error:
    raise ImportError('Plots need matplotlib. In a checkout of gpuforest, run `pip install ".[plot]"`.') from error

from gpuforest.data.schema import find_columns
from gpuforest.estimators.base import Estimator
from gpuforest.estimators.boosting import GradientBoosting
from gpuforest.estimators.probability_mixin import ProbabilityMixin
from gpuforest.estimators.validation import require_integer
from gpuforest.inference.encoder import Encoder
from gpuforest.inference.inputs import read_row_array
from gpuforest.models import FittedModel
from gpuforest.models.boosting import BoostingModel
from gpuforest.models.calibration import Calibration
from gpuforest.models.distribution import DistributionModel
from gpuforest.models.imported_encoder import ImportedEncoder
from gpuforest.models.regression import RegressionModel
from gpuforest.models.split_calibration import CalibratedRegressor
from gpuforest.screening.goals import read_constraints, read_objectives
from gpuforest.screening.plan import split_pipeline
from gpuforest.screening.selection import Shortlist
from gpuforest.screening.surrogates import make_surrogate
from gpuforest.utils.arrays import to_host
from gpuforest.utils.text import escape_unprintable

__all__ = [
    "calibration",
    "coverage_by_prediction",
    "feature_relevance",
    "loss_curves",
    "pareto_front",
    "partial_dependence",
    "predicted_against_actual",
    "report",
]

_MAX_POINTS = 500
_MAX_LEVELS = 15
_MAX_CURVES = 10
_NO_OOB_MESSAGE = "This model has no out-of-bag predictions. Pass X and y that it was not trained on."
_MAX_PANELS = 6
_GRID_POINTS = 100
_PROBABILITY_BINS = 10
_PLOTTED_COVERAGES = (0.5, 0.9)
_MAX_COVERAGE_BINS, _MIN_COVERAGE_ROWS = 10, 100
_DIAGONAL_STYLE: dict[str, Any] = {"color": "0.4", "linestyle": "--", "linewidth": 1}


def _prepare_axes(ax: Axes | None, title: str, x_label: str, y_label: str = "") -> Axes:
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.subplots(layout="constrained")[1]
    ax.set(title=title, xlabel=_escape_text(x_label), ylabel=y_label)
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def _escape_text(name: object) -> str:
    """matplotlib would render the text between two dollar signs as a formula, and copy control characters to SVG."""
    return escape_unprintable(str(name)).replace("$", r"\$")


def _describe_rows(X: Any, y: Any) -> str:
    if (X is None) != (y is None):
        raise ValueError("X and y must be given together. Omit both to plot the out-of-bag predictions.")
    return "out of bag" if X is None else "on the rows given"


def _require_error_bars(model: Estimator, X: Any, target: int) -> DistributionModel:
    record = model.model_
    fitted = CalibratedRegressor.from_model(record) if _has_split_calibration(record) else record
    if not isinstance(fitted, DistributionModel):
        raise ValueError(
            f"This {type(model).__name__} has no error bars to plot. Use a bagged regressor, or call calibrate."
        )
    if X is None and not isinstance(fitted, RegressionModel):
        raise ValueError(_NO_OOB_MESSAGE)
    require_integer(0, fitted.ensemble.n_outputs - 1).check("target", target)
    return fitted


def _has_split_calibration(model: FittedModel) -> TypeGuard[BoostingModel]:
    return isinstance(model, BoostingModel) and isinstance(model.calibration, Calibration)


def _collect_predictions(model: Estimator, X: Any, y: Any, target: int) -> list[np.ndarray]:
    _require_error_bars(model, X, target)
    if X is None:
        arrays = [model.y_train_, model.oob_prediction_, model.oob_std_]
    else:
        mean, std = map(to_host, model.predict(X, return_std=True))
        arrays = [read_row_array(y, "y", len(mean)).astype(np.float64), mean, std]
    columns = np.array([values if values.ndim == 1 else values[:, target] for values in arrays])
    return list(columns[:, np.isfinite(columns).all(axis=0)])


def predicted_against_actual(
    model: Estimator, X: Any = None, y: Any = None, *, target: int = 0, ax: Axes | None = None
) -> Axes:
    """Plot the predictions against the true targets, with error bars of one `std_obs`.

    At most 500 samples are shown, drawn at random.

    Parameters
    ----------
    model : estimator
        A fitted regressor with error bars.
    X : array-like or dataframe of shape (n_samples, n_features), default=None
        Samples that the model was not trained on. If None, the out-of-bag predictions are used.
    y : array-like of shape (n_samples,) or (n_samples, n_targets), default=None
        The true values of `X`.
    target : int, default=0
        Index of the target to plot, if a regressor has several.
    ax : matplotlib.axes.Axes, default=None
        The axes to draw on. If None, a new figure is created.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Examples
    --------
    >>> from sklearn.datasets import make_friedman1
    >>> from gpuforest import RandomForestRegressor, plot
    >>> model = RandomForestRegressor(32).fit(*make_friedman1(200, noise=1, random_state=0))
    >>> plot.predicted_against_actual(model).get_title()
    'Predictions, out of bag'
    """
    title = f"Predictions, {_describe_rows(X, y)}"
    actual, mean, std = _collect_predictions(model, X, y, target)
    sample = np.random.default_rng(0).permutation(len(actual))[:_MAX_POINTS]
    ax = _prepare_axes(ax, title, "Actual", "Predicted ± std_obs")
    ax.errorbar(actual[sample], mean[sample], std[sample], fmt="o", markersize=3, elinewidth=0.6, ecolor=("C0", 0.25))
    limits = [actual.min(), actual.max()]
    ax.plot(limits, limits, **_DIAGONAL_STYLE)
    return ax


def calibration(model: Estimator, X: Any = None, y: Any = None, *, target: int = 0, ax: Axes | None = None) -> Axes:
    """Plot a calibration curve. Below the diagonal, the model is overconfident.

    For a regressor, it shows observed against nominal coverage, assuming normal errors with standard deviation
    `std_obs`. For a classifier, it shows accuracy against the probability of the predicted label.

    Parameters
    ----------
    model : estimator
        A fitted classifier, or a regressor with error bars.
    X : array-like or dataframe of shape (n_samples, n_features), default=None
        Samples that the model was not trained on. If None, the out-of-bag predictions are used.
    y : array-like of shape (n_samples,) or (n_samples, n_targets), default=None
        The true values of `X`.
    target : int, default=0
        Index of the target to plot, if a regressor has several.
    ax : matplotlib.axes.Axes, default=None
        The axes to draw on. If None, a new figure is created.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Examples
    --------
    >>> from sklearn.datasets import make_friedman1
    >>> from gpuforest import RandomForestRegressor, plot
    >>> model = RandomForestRegressor(32).fit(*make_friedman1(200, noise=1, random_state=0))
    >>> plot.calibration(model).get_title()
    'Calibration, out of bag'
    """
    title = f"Calibration, {_describe_rows(X, y)}"
    if is_classifier(model):
        nominal, observed = _compute_reliability(model, X, y)
        ax = _prepare_axes(ax, title, "Probability of the predicted label", "Accuracy")
    else:
        actual, mean, std = _collect_predictions(model, X, y, target)
        nominal = np.linspace(0.025, 0.975, 20)
        observed = np.array([np.mean(np.abs(actual - mean) <= z * std) for z in special.ndtri((1 + nominal) / 2)])
        ax = _prepare_axes(ax, title, "Nominal coverage of std_obs", "Observed coverage")
    ax.plot(nominal, observed, marker="o", markersize=3)
    ax.plot([0, 1], [0, 1], **_DIAGONAL_STYLE)
    return ax


def coverage_by_prediction(
    model: Estimator, X: Any = None, y: Any = None, *, target: int = 0, ax: Axes | None = None
) -> Axes:
    """Plot the coverage of the 50% and 90% intervals, in bins of the prediction with equal numbers of samples.

    Parameters
    ----------
    model : estimator
        A fitted regressor with error bars.
    X : array-like or dataframe of shape (n_samples, n_features), default=None
        Samples that the model was not trained on. If None, the out-of-bag predictions are used.
    y : array-like of shape (n_samples,) or (n_samples, n_targets), default=None
        The true values of `X`.
    target : int, default=0
        Index of the target to plot, if a regressor has several.
    ax : matplotlib.axes.Axes, default=None
        The axes to draw on. If None, a new figure is created.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Examples
    --------
    >>> from sklearn.datasets import make_friedman1
    >>> from gpuforest import RandomForestRegressor, plot
    >>> model = RandomForestRegressor(32).fit(*make_friedman1(200, noise=1, random_state=0))
    >>> plot.coverage_by_prediction(model).get_title()
    'Coverage, out of bag'
    """
    title = f"Coverage, {_describe_rows(X, y)}"
    means, weights, is_covered = _collect_coverage(model, X, y, target)
    bins = np.array_split(np.argsort(means), np.clip(len(means) // _MIN_COVERAGE_ROWS, 1, _MAX_COVERAGE_BINS))
    ax = _prepare_axes(ax, title, "Predicted", "Observed coverage")
    for coverage, mask in zip(_PLOTTED_COVERAGES, is_covered, strict=True):
        observed = [np.average(mask[rows], weights=weights[rows]) for rows in bins]
        ax.plot(
            [means[rows].mean() for rows in bins], observed, marker="o", markersize=3, label=f"{coverage:.0%} interval"
        )
    ax.hlines(_PLOTTED_COVERAGES, 0, 1, transform=ax.get_yaxis_transform(), **_DIAGONAL_STYLE)
    ax.set_ylim(0, 1.02)
    ax.legend(frameon=False, loc="lower right")
    return ax


def _collect_coverage(model: Estimator, X: Any, y: Any, target: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each row's prediction and weight, and (coverages, rows): whether its intervals contain its target."""
    fitted, coverages = _require_error_bars(model, X, target), np.array(_PLOTTED_COVERAGES)
    if X is None:
        parts = fitted.require_calibration().get_held_out_coverages(target)
        means, weights, min_coverages = np.hstack([[part.means, part.weights, part.min_coverages] for part in parts])
        return means + fitted.offset[target], weights, min_coverages <= coverages[:, None]
    mean, bounds = (
        to_host(model.predict(X)),
        to_host(model.predict_quantiles(X, np.r_[1 - coverages, 1 + coverages] / 2)),
    )
    actual = read_row_array(y, "y", len(mean)).astype(np.float64).reshape(len(mean), -1)[:, target]
    if mean.ndim == 2:
        mean, bounds = mean[:, target], bounds[:, target]
    lower, upper = np.split(bounds.T, 2)
    is_known = ~np.isnan(actual)
    return mean[is_known], np.ones(is_known.sum()), ((lower <= actual) & (actual <= upper))[:, is_known]


def _has_oob_probabilities(model: Estimator) -> bool:
    return isinstance(model, ProbabilityMixin) and model.model_.has_oob_rows


def _compute_reliability(model: Estimator, X: Any, y: Any) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean top probability and the accuracy, in bins with equal numbers of rows."""
    if X is not None:
        probabilities = to_host(model.predict_proba(X))
        actual = read_row_array(y, "y", len(probabilities)).ravel()
    elif _has_oob_probabilities(model):
        probabilities = model.oob_decision_function_[model.model_.nonzero_weight_mask]
        actual = model.model_.classes.decode_indices(model.model_.class_indices)
    else:
        raise ValueError(_NO_OOB_MESSAGE)
    confidence, is_correct = probabilities.max(axis=1), model.classes_[probabilities.argmax(axis=1)] == actual
    order = np.argsort(confidence)[: np.isfinite(confidence).sum()]  # NaN sorts last.
    bins = np.array_split(order, min(_PROBABILITY_BINS, len(order)))
    return np.array([confidence[rows].mean() for rows in bins]), np.array([is_correct[rows].mean() for rows in bins])


def _sort_features(model: Estimator) -> list[int]:
    return np.argsort(-model.feature_importances_, kind="stable").tolist()


def feature_relevance(model: Estimator, top: int = 15, *, ax: Axes | None = None) -> Axes:
    """Plot the largest values of `feature_importances_`.

    Parameters
    ----------
    model : estimator
        A fitted gpuforest estimator.
    top : int, default=15
        Maximum number of features to show.
    ax : matplotlib.axes.Axes, default=None
        The axes to draw on. If None, a new figure is created.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Examples
    --------
    >>> from sklearn.datasets import make_friedman1
    >>> from gpuforest import RandomForestRegressor, plot
    >>> model = RandomForestRegressor(32).fit(*make_friedman1(200, noise=1, random_state=0))
    >>> len(plot.feature_relevance(model, top=3).patches)
    3
    """
    require_integer(1).check("top", top)
    features = _sort_features(model)[:top][::-1]
    ax = _prepare_axes(ax, "Feature relevance", "Fraction of the decrease in error")
    names = [_escape_text(model.schema_.get_display_name(feature)) for feature in features]
    ax.barh(range(len(features)), model.feature_importances_[features], tick_label=names)
    return ax


def _make_grid(encoder: Encoder, feature: int) -> np.ndarray:
    """Return the most frequent levels, or quantiles of the bin edges that span the training range."""
    schema, edges = encoder.schema, encoder.edges
    if schema.kinds[feature] == "category":
        return np.array(schema.levels[feature][:_MAX_LEVELS], object)
    if edges.low[feature] > edges.high[feature]:
        raise ValueError(f"Column {schema.get_display_name(feature)!r} had no values in training.")
    edge_values = np.concatenate([[edges.low[feature]], edges.get_feature_edges(feature), [edges.high[feature]]])
    values = np.unique(np.quantile(edge_values, np.linspace(0, 1, _GRID_POINTS), method="nearest"))
    return values.astype(np.int64).astype("datetime64[us]") if schema.kinds[feature] == "time" else values


def partial_dependence(model: Estimator, feature: str | int, *, ax: Axes | None = None) -> Axes:
    """Plot `model.partial_dependence` over the training range of one feature, with a curve for each output.

    Parameters
    ----------
    model : estimator
        A fitted forest or gradient boosting estimator.
    feature : str or int
        The feature, by name or by index.
    ax : matplotlib.axes.Axes, default=None
        The axes to draw on. If None, a new figure is created.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Examples
    --------
    >>> from sklearn.datasets import make_friedman1
    >>> from gpuforest import RandomForestRegressor, plot
    >>> model = RandomForestRegressor(32).fit(*make_friedman1(200, noise=1, random_state=0))
    >>> plot.partial_dependence(model, 3).get_xlabel()
    'x[3]'
    """
    if isinstance(model.model_.encoder, ImportedEncoder):
        raise ValueError(
            "An imported model lacks its features' ranges. Use sklearn.inspection.PartialDependenceDisplay."
        )
    schema = model.schema_
    (column,) = find_columns([feature], schema.names, len(schema), "feature")
    values = _make_grid(model.model_.encoder, column)
    curves = model.partial_dependence(column, values).reshape(len(values), -1)[:, :_MAX_CURVES]
    response = model.model_.response if isinstance(model, GradientBoosting) else None
    quantity = "Probability" if is_classifier(model) else "Prediction"
    quantity = "Score before the link" if response and response.link != "identity" else quantity
    ax = _prepare_axes(ax, "Partial dependence", schema.get_display_name(column), quantity)
    if schema.kinds[column] == "category":
        lines = ax.plot(curves, "o")
        ax.set_xticks(range(len(values)), [_escape_text(level) for level in values], rotation=45, ha="right")
    else:
        lines = ax.plot(values, curves, drawstyle="steps-pre")  # A value on an edge goes left.
        ax.tick_params("x", labelrotation=45 if schema.kinds[column] == "time" else 0)
    if len(lines) > 1:
        outputs = model.classes_ if is_classifier(model) else (response and response.quantiles) or range(len(lines))
        ax.legend(lines, [_escape_text(output) for output in outputs[: len(lines)]], frameon=False)
    return ax


def loss_curves(model: Estimator, *, ax: Axes | None = None) -> Axes:
    """Plot the training and validation loss after each round of boosting.

    Parameters
    ----------
    model : GradientBoostingRegressor or GradientBoostingClassifier
        A fitted model.
    ax : matplotlib.axes.Axes, default=None
        The axes to draw on. If None, a new figure is created.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Examples
    --------
    >>> from sklearn.datasets import make_friedman1
    >>> from gpuforest import GradientBoostingRegressor, plot
    >>> model = GradientBoostingRegressor().fit(*make_friedman1(200, noise=1, random_state=0))
    >>> [line.get_label() for line in plot.loss_curves(model).lines]
    ['Training', 'Validation']
    """
    if not isinstance(model, GradientBoosting):
        raise ValueError(f"model must be a gradient boosting estimator; got a {type(model).__name__}.")
    curves = {"Training": model.train_loss_, "Validation": model.validation_loss_}
    ax = _prepare_axes(ax, "Loss", "Round", "Mean loss")
    for label, losses in curves.items():
        if len(losses):
            ax.plot(np.arange(1, len(losses) + 1), losses, label=label)
    ax.legend(frameon=False)
    return ax


def pareto_front(
    model: Any,
    objectives: Mapping[Any, str],
    shortlist: Shortlist | None = None,
    *,
    constraints: Mapping[Any, tuple[float | None, float | None]] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Plot the Pareto front of the training rows for two targets, and a shortlist with its error bars.

    At most 500 of the training rows that are not on the front are shown. Gross outliers are left out.

    Parameters
    ----------
    model : estimator or sklearn.pipeline.Pipeline
        A fitted regressor with error bars and several targets, or a pipeline that ends in one.
    objectives : dict
        For two targets, by name or by index, "max" or "min". The first is on the horizontal axis.
    shortlist : Shortlist, default=None
        A result of `gpuforest.screen` for `model`. The error bars are its intervals if it has those, and otherwise
        one `std_obs`.
    constraints : dict, default=None
        As in `gpuforest.screen`. A training row that violates them is hollow, and is not on the front.
    ax : matplotlib.axes.Axes, default=None
        The axes to draw on. If None, a new figure is created.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Examples
    --------
    >>> import numpy as np
    >>> from gpuforest import RandomForestRegressor, plot, screen
    >>> X, candidates = np.random.default_rng(0).random((2, 100, 2))
    >>> model = RandomForestRegressor(32).fit(X, np.column_stack([X.sum(axis=1), X[:, 0]]))
    >>> objectives = {0: "max", 1: "min"}
    >>> shortlist = screen(model, candidates, 5, objectives=objectives, coverage=0.9)
    >>> plot.pareto_front(model, objectives, shortlist).get_xlabel()
    'y[0] (max)'
    """
    surrogate = make_surrogate(split_pipeline(model)[1].model_)
    surrogate.require_std("std_obs")
    signs_by_target, bounds = read_objectives(surrogate, objectives), read_constraints(surrogate, constraints)
    if len(signs_by_target) != 2:
        raise ValueError(f"objectives must have exactly 2 targets; got {objectives!r}.")
    targets, signs = list(signs_by_target), np.array(list(signs_by_target.values()))
    y = surrogate.get_known_targets()
    is_feasible, points = bounds.find_feasible_rows(y), y[:, targets]
    names = surrogate.encoder.schema.target_names or [f"y[{target}]" for target in range(y.shape[1])]
    x_label, y_label = (f"{names[target]} ({name})" for target, name in zip(targets, objectives.values(), strict=True))
    ax = _prepare_axes(ax, "Pareto front", x_label, _escape_text(y_label))
    front = signs * _find_front(signs * points[is_feasible & ~np.isnan(points).any(axis=1)])
    ax.plot(*front.T, "o-", drawstyle="steps-post", markersize=4, label="Front", zorder=3)
    sample = np.random.default_rng(0).permutation(len(points))[:_MAX_POINTS]
    for label, rows, color in [("Feasible", is_feasible, "0.6"), ("Infeasible", ~is_feasible, "none")]:
        if len(shown := points[sample[rows[sample]]]):
            label = label if bounds.targets else "Training rows"
            ax.plot(*shown.T, "o", markersize=3, color="0.6", markerfacecolor=color, markeredgewidth=0.6, label=label)
    for draw_line, target in zip((ax.axvline, ax.axhline), targets, strict=True):
        for bound in filter(np.isfinite, (bounds.low[target], bounds.high[target])):
            draw_line(bound, **_DIAGONAL_STYLE)
    if shortlist is not None:
        _draw_shortlist(ax, shortlist, targets)
    ax.legend(frameon=False)
    return ax


def _find_front(points: np.ndarray) -> np.ndarray:
    """Return the points that no other exceeds in both columns, from the highest first column to the lowest."""
    points = points[np.lexsort(-points.T[::-1])]
    return points[points[:, 1] > np.maximum.accumulate(np.append(-np.inf, points[:, 1]))[:-1]]


def _draw_shortlist(ax: Axes, shortlist: Shortlist, targets: list[int]) -> None:
    predictions = shortlist.predictions
    x, y = mean = to_host(predictions.mean)[:, targets].T
    if predictions.interval is None:
        std = to_host(predictions.std_obs)[:, targets].T
        label, lower, upper = "Shortlist ± std_obs", mean - std, mean + std
    else:
        label, (lower, upper) = "Shortlist, with intervals", to_host(predictions.interval)[:, targets].T
    # `errorbar` would reject the interval of a skewed distribution that does not contain its mean.
    ax.hlines(y, lower[0], upper[0], color="C1", alpha=0.5, linewidth=0.8)
    ax.vlines(x, lower[1], upper[1], color="C1", alpha=0.5, linewidth=0.8)
    ax.plot(x, y, "D", color="C1", markersize=4, label=label, zorder=4)


def _supports_partial_dependence(model: FittedModel) -> bool:
    if isinstance(model, BoostingModel):
        return not isinstance(model.encoder, ImportedEncoder)
    ensembles = (
        [part.ensemble for part in model.get_parts()] if isinstance(model, RegressionModel) else [model.ensemble]
    )
    return all(ensemble.base_members is None and not ensemble.projection for ensemble in ensembles)


def report(model: Estimator, X: Any = None, y: Any = None) -> Figure:
    """Draw one page of the plots that apply to a model.

    Parameters
    ----------
    model : estimator
        A fitted gpuforest estimator.
    X : array-like or dataframe of shape (n_samples, n_features), default=None
        Samples that the model was not trained on. If None, the out-of-bag predictions are used.
    y : array-like of shape (n_samples,) or (n_samples, n_targets), default=None
        The true values of `X`.

    Returns
    -------
    matplotlib.figure.Figure
        A figure with up to six plots.

    Examples
    --------
    >>> from sklearn.datasets import make_friedman1
    >>> from gpuforest import RandomForestRegressor, plot
    >>> model = RandomForestRegressor(32).fit(*make_friedman1(200, noise=1, random_state=0))
    >>> len(plot.report(model).axes)
    6
    """
    _describe_rows(X, y)
    fitted, panels = model.model_, list[Callable[..., Axes]]()
    if (isinstance(fitted, RegressionModel) and fitted.calibration) or (
        X is not None and _has_split_calibration(fitted)
    ):
        panels += [
            partial(draw, model, X, y) for draw in (predicted_against_actual, calibration, coverage_by_prediction)
        ]
    elif is_classifier(model) and (X is not None or _has_oob_probabilities(model)):
        panels.append(partial(calibration, model, X, y))
    if isinstance(model, GradientBoosting):
        panels.append(partial(loss_curves, model))
    if fitted.gains is not None:
        panels.append(partial(feature_relevance, model))
    if _supports_partial_dependence(fitted):
        used = [feature for feature in _sort_features(model) if model.feature_importances_[feature] > 0]
        panels += [partial(partial_dependence, model, feature) for feature in used[: _MAX_PANELS - len(panels)]]
    if not panels:
        raise ValueError("This model has neither error bars nor feature importances, so there is nothing to draw.")
    n_columns = min(len(panels), 3)
    n_rows = -(-len(panels) // n_columns)
    figure = Figure(figsize=(4 * n_columns, 3.4 * n_rows), layout="constrained")
    for index, draw in enumerate(panels, 1):
        draw(ax=figure.add_subplot(n_rows, n_columns, index))
    return figure

"""Accuracy of individual methods and options. Run `python -m benchmarks.accuracy`.

Each `evaluate_*` function yields table rows: the metric, gpuforest's value and a note.
"""

import numpy as np
import pandas as pd
from sklearn import ensemble
from sklearn.datasets import make_friedman1

from benchmarks import datasets
from gpuforest import GradientBoostingRegressor, RandomForestClassifier, RandomForestRegressor

HEURISTICLAB_CASES = {
    "squared_error": (5000, 0.002, 393.85, lambda errors, _: errors**2),
    "absolute_error": (1000, 0.02, 12.918, lambda errors, _: abs(errors)),
    "relative_error": (3000, 0.005, 0.06316, lambda errors, y: abs(errors / y)),
}
"""By loss: the rounds, learning rate and test loss in HeuristicLab's tests on tower, and the per-row loss."""


def evaluate_label_sets():
    for name in ("adult", "letter"):
        X, y, X_test, y_test = datasets.load_default_split(name)
        model = RandomForestClassifier(random_state=0).fit(X, y)
        sets, labels = model.predict_set(X_test), np.searchsorted(model.classes_, y_test)
        by_class = pd.Series(sets[np.arange(len(labels)), labels]).groupby(labels).mean()
        note = f"mean set size {sets.sum(axis=1).mean():.2f}"
        yield f"{name}: coverage of 90% label sets, for the worst class", f"{by_class.min():.3f}", note


def evaluate_unencoded_input():
    X, y, X_test, y_test = datasets.load_default_split("california")
    predicted = RandomForestRegressor(random_state=0).fit(X, y).predict(X_test)
    one_hot = datasets.encode_one_hot(pd.concat([X, X_test]))
    baseline = ensemble.RandomForestRegressor(n_jobs=-1, random_state=0).fit(one_hot[: len(y)], y)
    rmse, baseline_rmse = (
        np.sqrt(np.mean((values - y_test) ** 2)) for values in (predicted, baseline.predict(one_hot[len(y) :]))
    )
    yield "california, without preprocessing: RMSE", f"{rmse:,.0f}", f"scikit-learn, one-hot: {baseline_rmse:,.0f}"


def evaluate_boosting_losses():
    X, y, X_test, y_test = datasets.load_default_split("tower")
    params = {"max_leaf_nodes": 10, "subsample": 0.5, "colsample": 0.5, "min_samples_leaf": 1, "random_state": 0}
    for loss, (n_rounds, learning_rate, baseline_loss, compute_row_losses) in HEURISTICLAB_CASES.items():
        model = GradientBoostingRegressor(loss, n_estimators=n_rounds, learning_rate=learning_rate, **params).fit(X, y)
        test_loss = compute_row_losses(model.predict(X_test) - y_test, y_test).mean()
        yield f"tower, boosted: {loss}", f"{test_loss:.5g}", f"HeuristicLab: {baseline_loss}"


def evaluate_explanations():
    """A row's true effect is the mean of all trees minus the mean of the trees for which it is out of bag."""
    for n_features in (5, 10):
        X, y = make_friedman1(600, n_features, noise=1, random_state=0)
        queries = make_friedman1(200, n_features, random_state=1)[0]
        reference = RandomForestRegressor(100_000, n_blocks=None, random_state=1).fit(X, y)
        members, oob_mask = reference.predict_members(queries), reference.bootstrap_counts() == 0
        effects = members.mean(axis=1, keepdims=True) - members @ (oob_mask / oob_mask.sum(axis=0))
        forest = RandomForestRegressor(max_features=reference.max_features_, random_state=0).fit(X, y)
        actual, expected = forest.explain(queries).rows, np.argsort(-abs(effects))[:, :10]
        overlaps = [len(np.intersect1d(*pair)) for pair in zip(actual, expected, strict=True)]
        metric = f"`explain`, Friedman 600 x {n_features}: overlap with the true top 10 rows"
        yield metric, f"{np.mean(overlaps):.1f}", "leave-one-out effects from 100,000 trees"


def evaluate_gradients():
    rng, slopes = np.random.default_rng(0), np.array([3, -2, 0.5, 10, 1])
    X, queries = rng.random((2, 1000, 5))
    gradients = RandomForestRegressor(leaf_model="linear", random_state=0).fit(X, X @ slopes).predict_gradient(queries)
    max_error = abs(gradients / slopes - 1).max()
    yield "linear leaves on a linear target: maximum relative error of the gradient", f"{max_error:.0e}", ""
    X, y = make_friedman1(10_000, noise=1, random_state=0)
    queries = make_friedman1(1000, random_state=1)[0]
    gradients = RandomForestRegressor(leaf_model="linear", random_state=0).fit(X, y).predict_gradient(queries)
    ratio = np.polyfit(40 * (queries[:, 2] - 0.5), gradients[:, 2], 1)[0]
    yield "linear leaves, Friedman 10,000 x 10: slope of the quadratic term over the true slope", f"{ratio:.2f}", ""


EVALUATIONS = (
    evaluate_unencoded_input,
    evaluate_label_sets,
    evaluate_boosting_losses,
    evaluate_explanations,
    evaluate_gradients,
)

if __name__ == "__main__":
    rows = [row for evaluate in EVALUATIONS for row in evaluate()]
    print(pd.DataFrame(rows, columns=["", "gpuforest", "note"]).to_markdown(index=False, disable_numparse=True))

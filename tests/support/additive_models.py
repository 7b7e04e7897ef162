"""A small model of each kind that is a sum of trees, for the tests of SHAP values and of the exports."""

import functools

import numpy as np
from sklearn.base import clone, is_classifier

from gpuforest import (
    BaggingRegressor,
    GradientBoostingClassifier,
    GradientBoostingRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
)

CATEGORY_CODES = np.array([70, 3, 0, 41, 8, 1000])


def make_labels(y, count):
    """The order of first appearance differs from the sorted order."""
    return np.array(["c", "a", "b"])[np.argsort(np.argsort(-y * np.sign(y[0] - np.median(y)))) * count // len(y)]


def make_two_targets(y):
    return np.column_stack([y + 1000, -10 * np.sin(y)])


def make_incomplete_targets(y):
    return np.where(np.arange(len(y))[:, None] % 5 == [0, 1], np.nan, make_two_targets(y))


_BOOSTING = {"n_estimators": 4, "learning_rate": 0.5, "min_samples_leaf": 4, "max_leaf_nodes": 12}
MODELS = {
    "forest": (RandomForestRegressor(4), lambda y: y + 1000),
    "bias correction": (RandomForestRegressor(32, bias_correction=True, max_depth=2), lambda y: y.round() + 1000),
    "two targets": (RandomForestRegressor(4), make_two_targets),
    "one target column": (RandomForestRegressor(2), lambda y: y[:, None]),
    "incomplete targets": (RandomForestRegressor(4), make_incomplete_targets),
    "constant target": (RandomForestRegressor(2), np.ones_like),
    "two classes": (RandomForestClassifier(4), lambda y: make_labels(y, 2)),
    "three classes": (RandomForestClassifier(4), lambda y: make_labels(y, 3)),
    "hard voting": (RandomForestClassifier(5, voting="hard"), lambda y: make_labels(y, 3)),
    "many classes": (RandomForestClassifier(3), lambda y: y.round().astype(int)),
    "boosting": (GradientBoostingRegressor(**_BOOSTING), lambda y: y.round() + 1000),
    "boosted targets": (GradientBoostingRegressor(**_BOOSTING), make_two_targets),
    "poisson": (GradientBoostingRegressor(loss="poisson", **_BOOSTING), lambda y: abs(y).round()),
    "two boosted classes": (GradientBoostingClassifier(**_BOOSTING), lambda y: make_labels(y, 2)),
    "three boosted classes": (GradientBoostingClassifier(**_BOOSTING), lambda y: make_labels(y, 3)),
    "bagged boosting": (BaggingRegressor(GradientBoostingRegressor(**_BOOSTING), 3), lambda y: y + 1000),
    "bagged boosted targets": (BaggingRegressor(GradientBoostingRegressor(**_BOOSTING), 3), make_two_targets),
}


def make_table(n_rows, seed):
    """Columns 0 and 2 have missing values. Columns 2 and 3 hold `CATEGORY_CODES`."""
    rng = np.random.default_rng(seed)
    X = np.hstack([rng.random((n_rows, 2)), rng.choice(CATEGORY_CODES, (n_rows, 2))])
    y = 3 * X[:, 0] + 2 * X[:, 1] * (X[:, 3] % 2) + X[:, 2] % 3 + 0.2 * rng.normal(size=n_rows)
    X[::7, 0] = X[::6, 2] = np.nan
    return X, y


@functools.cache
def fit_model(name, has_categories=True):
    (X, y), (model, make_target) = make_table(150, 0), MODELS[name]
    categorical_features = [2, 3] if has_categories else None
    model = clone(model).set_params(device="cpu", random_state=0, categorical_features=categorical_features)
    return model.fit(X, make_target(y))


def predict_scores(model, X):
    """Return what the SHAP values sum to."""
    if is_classifier(model):
        return model.decision_function(X) if hasattr(model, "decision_function") else model.predict_proba(X)
    return np.log(model.predict(X)) if getattr(model, "loss", None) == "poisson" else model.predict(X)

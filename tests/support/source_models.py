"""Small models from other libraries, and the inputs that tell their conventions apart."""

import copy
from functools import cache

import lightgbm
import numpy as np
import pandas as pd
import treelite
import xgboost
from sklearn import ensemble

_TREES = {"n_estimators": 6, "random_state": 0}
_XGBOOST = _TREES | {"n_jobs": 1, "max_depth": 4}
_LIGHTGBM = _TREES | {"n_jobs": 1, "verbose": -1, "min_child_samples": 3, "min_data_per_group": 3, "num_leaves": 12}
_HISTOGRAM = {"max_iter": 6, "min_samples_leaf": 3, "random_state": 0}

FAMILIES = {
    "xgboost": (xgboost.XGBRegressor, xgboost.XGBClassifier, _XGBOOST),
    "lightgbm": (lightgbm.LGBMRegressor, lightgbm.LGBMClassifier, _LIGHTGBM),
    "forest": (ensemble.RandomForestRegressor, ensemble.RandomForestClassifier, _TREES),
    "extra_trees": (ensemble.ExtraTreesRegressor, ensemble.ExtraTreesClassifier, _TREES),
    "boosting": (ensemble.GradientBoostingRegressor, ensemble.GradientBoostingClassifier, _TREES),
    "histogram": (ensemble.HistGradientBoostingRegressor, ensemble.HistGradientBoostingClassifier, _HISTOGRAM),
}


def make_source(family, n_classes=0, **parameters):
    regressor_class, classifier_class, defaults = FAMILIES[family]
    return (classifier_class if n_classes else regressor_class)(**defaults | parameters)


def to_classes(y, n_classes):
    return np.searchsorted(np.quantile(y, np.arange(1, n_classes) / n_classes), y) if n_classes else y


def make_numbers(n_rows=300, has_missing=True, seed=0):
    """The columns are normal, mostly zero, integer, and far from the origin. Missingness is informative."""
    rng = np.random.default_rng(seed)
    normal = rng.normal(size=(n_rows, 4))
    X = np.column_stack(
        [normal[:, 0], normal[:, 1] * (abs(normal[:, 1]) > 1), normal[:, 2].round(), 1e6 + normal[:, 3]]
    )
    y = normal.sum(axis=1) + 2 * (X[:, 1] == 0) + 0.3 * rng.normal(size=n_rows)
    if has_missing:
        is_missing = rng.random(n_rows) < 0.15
        X[is_missing, 0], y = np.nan, y + 4 * is_missing
    return X, y


def make_frame(n_rows=400, seed=0):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "flow rate": rng.normal(size=n_rows),
            "metal": pd.Categorical(rng.choice(["Zn", "Fe", "Cu", "Al", "NA", None], n_rows)),
            "size": pd.Categorical(rng.choice(["S", "M", "L"], n_rows), ["S", "M", "L"], ordered=True),
            "batch": pd.Categorical(rng.choice(np.arange(10, 130, 10), n_rows)),
        }
    )
    effects = frame.metal.cat.codes % 2 + frame["size"].cat.codes + frame.batch.cat.codes % 3
    return frame, (frame["flow rate"] + effects).to_numpy()


@cache
def fit_on_numbers(family, n_classes):
    X, y = make_numbers(has_missing=family != "boosting")
    return make_source(family, n_classes).fit(X, to_classes(y, n_classes))


def to_treelite(source):
    if isinstance(source, xgboost.XGBModel):
        return treelite.frontend.from_xgboost(source.get_booster())
    if isinstance(source, lightgbm.LGBMModel):
        return treelite.frontend.from_lightgbm(source.booster_)
    if hasattr(source, "n_estimators_"):
        source = copy.copy(source).set_params(n_estimators=source.n_estimators_)
    return treelite.sklearn.import_model(source)


def list_boundary_values(source):
    """Return, by feature, every threshold and its neighbors: in float64, in float32, and where float32 rounds up."""
    model, values = to_treelite(source), []
    trees = [model.get_tree_accessor(index) for index in range(model.num_tree)]
    features, all_thresholds = (
        np.hstack([tree.get_field(name) for tree in trees]) for name in ("split_index", "threshold")
    )
    for feature in range(model.num_feature):
        thresholds = np.append(all_thresholds[(features == feature) & (abs(all_thresholds) < 1e30)], 0.0)
        singles = thresholds.astype(np.float32)
        neighbors = [np.nextafter(singles, np.float32(limit)).astype(np.float64) for limit in (-np.inf, np.inf)]
        points = np.concatenate([thresholds, singles, *neighbors, *((each + singles) / 2 for each in neighbors)])
        values.append(np.unique([points, np.nextafter(points, -np.inf), np.nextafter(points, np.inf)]))
    return values


def assert_same_predictions(imported, source, X, X_source=None):
    """XGBoost sums in float32. The other libraries agree to float64 rounding."""
    X_source = X if X_source is None else X_source
    tolerances = dict.fromkeys(["rtol", "atol"], 1e-5 if isinstance(source, xgboost.XGBModel) else 1e-10)
    if hasattr(source, "predict_proba"):
        np.testing.assert_allclose(imported.predict_proba(X), source.predict_proba(X_source), **tolerances)
        np.testing.assert_array_equal(imported.predict(X), source.predict(X_source))
    else:
        np.testing.assert_allclose(imported.predict(X), source.predict(X_source), **tolerances)

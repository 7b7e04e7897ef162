"""Reads scikit-learn's forests and gradient boosting."""

import copy
from typing import Any

import numpy as np
import treelite
from sklearn import ensemble
from sklearn.utils.validation import check_is_fitted

from gpuforest.interop.importing.source import SourceModel

_HISTOGRAM_CLASSES = ensemble.HistGradientBoostingRegressor, ensemble.HistGradientBoostingClassifier
SKLEARN_CLASSES = (
    ensemble.RandomForestRegressor,
    ensemble.RandomForestClassifier,
    ensemble.ExtraTreesRegressor,
    ensemble.ExtraTreesClassifier,
    ensemble.GradientBoostingRegressor,
    ensemble.GradientBoostingClassifier,
    *_HISTOGRAM_CLASSES,
)


def read_sklearn_model(model: Any) -> SourceModel:
    check_is_fitted(model)
    is_histogram_based, categories = isinstance(model, _HISTOGRAM_CLASSES), {}
    model = copy.copy(model)
    if not is_histogram_based:
        model.n_estimators = len(model.estimators_)  # Treelite reads this many, but early stopping leaves fewer.
    elif model.is_categorical_ is not None:
        categories = _replace_categories_with_codes(model)
    trees = treelite.sklearn.import_model(model)
    if getattr(model, "loss", None) == "exponential":  # Its scores are half the log-odds, which Treelite 4 ignores.
        trees.get_header_accessor().set_field("sigmoid_alpha", np.array([2], np.float32))
    return SourceModel(
        trees,
        feature_names=model.feature_names_in_.tolist() if hasattr(model, "feature_names_in_") else None,
        labels=getattr(model, "classes_", None),
        categories=categories,
        arrays_hold_codes=False,
        has_float32_input=not is_histogram_based,
    )


def _replace_categories_with_codes(model: Any) -> dict[int, list[Any]]:
    """Return the categories by feature. Treelite would convert them to integers, which fails for text."""
    model._preprocessor = copy.deepcopy(model._preprocessor)
    encoder = model._preprocessor.named_transformers_["encoder"]
    categories = [[value for value in values.tolist() if value == value] for values in encoder.categories_]
    if any(None in values for values in categories):
        raise NotImplementedError("it has None as a category. Train it with NaN for a missing value.")
    encoder.categories_ = [np.arange(len(values)) for values in categories]
    return dict(zip(np.flatnonzero(model.is_categorical_).tolist(), categories, strict=True))

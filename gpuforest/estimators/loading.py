"""`gpuforest.load`, and the estimator classes that a model file may name."""

import os
from collections.abc import Callable
from functools import partial
from typing import Any

from gpuforest.errors import ModelFileError
from gpuforest.estimators.auto import AutoEnsembleClassifier, AutoEnsembleRegressor
from gpuforest.estimators.bagging import BaggingRegressor
from gpuforest.estimators.base import Estimator
from gpuforest.estimators.boosting_classifier import GradientBoostingClassifier
from gpuforest.estimators.boosting_regressor import GradientBoostingRegressor
from gpuforest.estimators.forest_classifier import RandomForestClassifier
from gpuforest.estimators.forest_regressor import RandomForestRegressor
from gpuforest.estimators.imported import ImportedClassifier, ImportedRegressor
from gpuforest.serialization.format import read_model_file
from gpuforest.serialization.imported_validation import check_imported_model
from gpuforest.serialization.model_validation import (
    check_boosting_model,
    check_classification_model,
    check_regression_model,
)
from gpuforest.serialization.records import SavedEstimator

_MODEL_CHECKS: dict[type[Estimator], Callable[[Any], None]] = {
    AutoEnsembleClassifier: partial(check_classification_model, is_forest=False),
    AutoEnsembleRegressor: partial(check_regression_model, is_forest=False),
    BaggingRegressor: partial(check_regression_model, is_forest=False),
    GradientBoostingClassifier: partial(check_boosting_model, is_classifier=True),
    GradientBoostingRegressor: partial(check_boosting_model, is_classifier=False),
    ImportedClassifier: partial(check_imported_model, is_classifier=True),
    ImportedRegressor: partial(check_imported_model, is_classifier=False),
    RandomForestClassifier: partial(check_classification_model, is_forest=True),
    RandomForestRegressor: partial(check_regression_model, is_forest=True),
}
_CLASSES_BY_STORED_NAME = {cls._stored_name: cls for cls in _MODEL_CHECKS}


def _construct_estimator(saved: SavedEstimator) -> Estimator:
    parameters = {
        name: _construct_estimator(value) if isinstance(value, SavedEstimator) else value
        for name, value in saved.parameters.items()
    }
    cls = _CLASSES_BY_STORED_NAME[saved.class_name]
    return cls(**cls._legacy_parameters | parameters)


def load(path: str | os.PathLike[str]) -> Any:
    """Load a model that an estimator's `save` method wrote.

    Loading runs no code from the file, and does not require CuPy.

    Parameters
    ----------
    path : str or path-like
        The model file.

    Returns
    -------
    estimator
        The fitted estimator, of the class that was saved.

    Raises
    ------
    ModelFileError
        If the file is truncated, corrupt, from a newer version of gpuforest, or not a model.

    Examples
    --------
    >>> import gpuforest
    >>> gpuforest.RandomForestRegressor(8).fit([[0], [1]], [0, 1]).save("forest.model")
    >>> gpuforest.load("forest.model")
    RandomForestRegressor(n_estimators=8)
    """
    saved = read_model_file(path)
    try:
        estimator = _construct_estimator(saved)
        _MODEL_CHECKS[type(estimator)](saved.model)
    except (ValueError, TypeError, AttributeError, LookupError) as error:
        raise ModelFileError(f"{os.fspath(path)} does not hold a valid model: {error}") from None
    estimator._model = saved.model
    return estimator

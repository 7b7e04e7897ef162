"""Reads the pickles of gpuforest 0.1.0, which refer to each record by the module and name of its class."""

import functools
import os
import pkgutil
import threading
from collections import UserDict
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import joblib
from joblib.numpy_pickle import NumpyUnpickler

# The classes of 0.1.0, by module. A record's class and field names are its stored names in format 1, from which
# `records.py` maps to the current names. `Schema`, which is public, has not changed.
_RECORD_NAMES = {
    "gpuforest.backends.protocol": ("Bags",),
    "gpuforest.data.edges": ("Edges",),
    "gpuforest.estimators.bagged_regressor": ("RegressionModel",),
    "gpuforest.estimators.bagging": ("BoostedMembers", "ForeignMembers"),
    "gpuforest.estimators.boosting": ("BoostingModel", "Response"),
    "gpuforest.estimators.classes": ("Classes",),
    "gpuforest.estimators.ensemble": ("Ensemble",),
    "gpuforest.estimators.error_bars": ("Calibration",),
    "gpuforest.estimators.forest_classifier": ("ClassificationModel",),
    "gpuforest.estimators.inputs": ("Encoder",),
    "gpuforest.estimators.linear_leaves": ("LinearLeaves",),
    "gpuforest.estimators.rounds": ("Boosted",),
    "gpuforest.trees.layout": ("LeafRows", "Trees"),
    "gpuforest.uncertainty.conformal": ("Scores",),
    "gpuforest.uncertainty.intervals": ("Intervals",),
    "gpuforest.uncertainty.noise": ("NoiseModel",),
    "gpuforest.uncertainty.pooled": ("PooledRatio",),
}
_PUBLIC_NAMES = {
    "gpuforest.estimators.bagged_regressor": ("Prediction",),
    "gpuforest.estimators.bagging": ("BaggingRegressor",),
    "gpuforest.estimators.boosting_classifier": ("GradientBoostingClassifier",),
    "gpuforest.estimators.boosting_regressor": ("GradientBoostingRegressor",),
    "gpuforest.estimators.forest_classifier": ("RandomForestClassifier",),
    "gpuforest.estimators.forest_regressor": ("RandomForestRegressor",),
    "gpuforest.screening": ("Shortlist",),
    "gpuforest.uncertainty.influence": ("Explanation",),
}

_patch_lock = threading.RLock()


@functools.cache
def _make_description_type(record_name: str) -> type:
    """Return a class whose instances unpickle as format 1 descriptions, which an estimator's state may hold."""

    class Description(UserDict):
        def __setstate__(self, fields: dict[str, Any]) -> None:
            self.data = {"version": 1, "record": record_name, "fields": fields}

    return Description


def _find_class(unpickler: NumpyUnpickler, module: str, name: str) -> Any:
    if name in _RECORD_NAMES.get(module, ()):
        return _make_description_type(name)
    if name in _PUBLIC_NAMES.get(module, ()):
        return pkgutil.resolve_name(f"gpuforest:{name}")
    return super(NumpyUnpickler, unpickler).find_class(module, name)


@contextmanager
def _patch_joblib_unpickler() -> Iterator[None]:
    """`joblib.load` reads plain, joblib and compressed pickles, but has no parameter for the unpickler."""
    with _patch_lock:
        original, NumpyUnpickler.find_class = NumpyUnpickler.find_class, _find_class
        try:
            yield
        finally:
            NumpyUnpickler.find_class = original


def load_pickle(path: str | os.PathLike[str]) -> Any:
    """Load a pickle that gpuforest 0.1.0 or any later version wrote.

    `pickle.load` and `joblib.load` cannot read a fitted estimator from 0.1.0, since its classes have moved. Load
    it once with this function, and then pickle or `save` it again.

    Like `pickle.load`, this runs code from the file. Load only files that you trust.

    Parameters
    ----------
    path : str or path-like
        A file from `pickle.dump` or `joblib.dump`, compressed or not.

    Returns
    -------
    object
        The pickled object: an estimator, or anything that contains estimators, such as a pipeline.

    See Also
    --------
    load : Load a model file, without running code from it.

    Examples
    --------
    >>> import joblib
    >>> import gpuforest
    >>> _ = joblib.dump(gpuforest.RandomForestRegressor(8).fit([[0], [1]], [0, 1]), "forest.joblib")
    >>> gpuforest.load_pickle("forest.joblib")
    RandomForestRegressor(n_estimators=8)
    """
    with _patch_joblib_unpickler():
        return joblib.load(os.fspath(path))

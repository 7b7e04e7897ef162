import copy
import io
import pickle

import joblib
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import Ridge

from gpuforest import BaggingRegressor, GradientBoostingRegressor, ModelFileError, RandomForestRegressor, losses
from gpuforest.serialization import pickling
from tests.support.golden import GOLDEN_DIRECTORY, assert_recorded_predictions
from tests.support.models import (
    KINDS,
    assert_same_predictions,
    collect_predictions,
    fit_estimator,
    fit_small_estimator,
    make_mixed_data,
    make_regression_data,
)


@pytest.mark.parametrize("kind", KINDS)
def test_pickle_round_trips_and_excludes_caches(kind):
    X, y, X_test = make_regression_data()
    model = fit_estimator(kind, X, y)
    size, expected = len(pickle.dumps(model)), collect_predictions(model, X_test)
    assert len(pickle.dumps(model)) == size
    assert_same_predictions(collect_predictions(pickle.loads(pickle.dumps(model)), X_test), expected)


class CustomLoss(losses.SquaredError):
    pass


class TaggedForest(RandomForestRegressor):
    def __init__(self, tag):
        super().__init__(4, random_state=0)
        self.tag = tag


class ImportRecorder(pickle.Unpickler):
    def __init__(self, content):
        super().__init__(io.BytesIO(content))
        self.modules = set()

    def find_class(self, module, name):
        self.modules.add(module)
        return super().find_class(module, name)


def round_trip(value, protocol=None):
    return pickle.loads(pickle.dumps(value, protocol))


@pytest.mark.parametrize("kind", KINDS)
def test_pickle_names_no_gpuforest_module(kind):
    recorder = ImportRecorder(pickle.dumps(fit_small_estimator(kind)))
    recorder.load()
    assert {module.partition(".")[0] for module in recorder.modules} <= {"builtins", "numpy", "pkgutil"}


@pytest.mark.parametrize("protocol", range(pickle.HIGHEST_PROTOCOL + 1))
@pytest.mark.parametrize(
    "estimator",
    [
        BaggingRegressor(Ridge(), 2),
        BaggingRegressor(RandomForestRegressor(2), 2),
        GradientBoostingRegressor(CustomLoss(), n_estimators=2),
        TaggedForest("a"),
    ],
    ids=["ridge", "nested", "custom loss", "subclass"],
)
def test_pickle_holds_arbitrary_objects(estimator, protocol):
    X, y, X_test = make_regression_data(30)
    unfitted = round_trip(clone(estimator), protocol)
    assert type(unfitted) is type(estimator)
    with pytest.raises(NotFittedError):
        unfitted.predict(X)
    model = unfitted.fit(X, y)
    model.note = "set by the user"
    loaded = round_trip(model, protocol)
    assert_array_equal(loaded.predict(X_test), model.predict(X_test))
    assert loaded.note == model.note
    loaded.fit(X, y)


def test_copy_shares_the_fitted_record_and_deepcopy_does_not():
    model, X = fit_small_estimator("forest"), make_mixed_data(24)[2]
    shallow, deep = copy.copy(model).set_params(n_jobs=1), copy.deepcopy(model)
    assert model.n_jobs is None
    assert shallow.model_ is model.model_
    assert not np.shares_memory(deep.model_.targets, model.model_.targets)
    assert_array_equal(deep.predict(X), model.predict(X))


def test_large_arrays_are_pickled_without_a_copy():
    model, buffers = fit_small_estimator("forest"), []
    loaded = pickle.loads(pickle.dumps(model, 5, buffer_callback=buffers.append), buffers=buffers)
    assert np.shares_memory(loaded.model_.ensemble.trees.nodes, model.model_.ensemble.trees.nodes)


def test_joblib_memory_maps_the_trees(tmp_path):
    model, X = fit_small_estimator("forest"), make_mixed_data(24)[2]
    joblib.dump(model, tmp_path / "model")
    loaded = joblib.load(tmp_path / "model", mmap_mode="r")
    assert isinstance(loaded.model_.ensemble.trees.nodes, np.memmap)
    assert_array_equal(loaded.predict(X), model.predict(X))


def test_parameter_that_is_newer_than_the_pickle_gets_its_default():
    model = TaggedForest("a")
    del model.splitter
    assert round_trip(model).splitter == "best"


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
def test_format_1_pickle_gives_its_recorded_predictions():
    path = GOLDEN_DIRECTORY / "pickles-format-1" / "bagged-ridge.pkl"
    assert_recorded_predictions(pickle.loads(path.read_bytes()), path.with_suffix(".npz"))


def test_pickle_of_a_newer_format_is_rejected(monkeypatch):
    monkeypatch.setattr(pickling, "FORMAT_VERSION", pickling.FORMAT_VERSION + 1)
    with pytest.raises(ModelFileError, match="newer gpuforest"):
        round_trip(fit_small_estimator("boosting"))

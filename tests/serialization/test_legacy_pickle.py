"""`load_pickle`, on pickles that gpuforest 0.1.0 wrote."""

import pickle

import joblib
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gpuforest
from tests.support.golden import GOLDEN_DIRECTORY, assert_recorded_predictions
from tests.support.models import KINDS

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")

PICKLES = GOLDEN_DIRECTORY / "pickles-0.1.0"
FILE_NAMES = [f"{kind.replace(' ', '-')}.pkl" for kind in [*KINDS, "bagged ridge"]]


@pytest.mark.parametrize("name", [*FILE_NAMES, "boosting.joblib", "forest-classifier.joblib.gz"])
def test_old_pickle_gives_its_recorded_predictions_and_pickles_again(name):
    model, recorded = gpuforest.load_pickle(PICKLES / name), PICKLES / f"{name.partition('.')[0]}.npz"
    assert_recorded_predictions(model, recorded)
    assert_recorded_predictions(pickle.loads(pickle.dumps(model)), recorded)


def test_old_pickle_converts_to_a_model_file(tmp_path):
    gpuforest.load_pickle(PICKLES / "forest.pkl").save(tmp_path / "model")
    assert_recorded_predictions(gpuforest.load(tmp_path / "model"), PICKLES / "forest.npz")


def test_estimators_and_results_load_inside_other_objects():
    content = gpuforest.load_pickle(PICKLES / "nested.pkl")
    pipeline, X = content["pipeline"], content["X"]
    forest, X_scaled = pipeline[-1], pipeline[0].transform(X)
    assert isinstance(content["prediction"], gpuforest.Prediction)
    assert_allclose(pipeline.predict(X), content["prediction"].mean)
    assert_array_equal(forest.explain(X_scaled, 2).rows, content["explanation"].rows)
    assert_array_equal(gpuforest.screen(forest, X_scaled, 2).rows, content["shortlist"].rows)
    assert content["scorers"]["coverage"](pipeline, X, pipeline.predict(X)) == 1
    assert (content["unfitted"].loss.level, content["unfitted"].max_depth) == (0.8, 3)
    content["unfitted"].fit(X, X[:, 0])


def test_current_pickle_loads_too():
    path = GOLDEN_DIRECTORY / "pickles-format-1" / "bagged-ridge.pkl"
    assert_recorded_predictions(gpuforest.load_pickle(path), path.with_suffix(".npz"))


def test_joblib_is_restored_after_a_failed_load(tmp_path):
    with pytest.raises(FileNotFoundError):
        gpuforest.load_pickle(tmp_path / "absent.pkl")
    with pytest.raises(ModuleNotFoundError):
        joblib.load(PICKLES / "forest.pkl")

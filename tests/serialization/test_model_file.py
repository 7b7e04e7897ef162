import json
import os
import pickle
import re
import subprocess
import sys

import numpy as np
import pytest
import safetensors
import safetensors.numpy
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from sklearn.linear_model import Ridge

import gpuforest
from gpuforest import ModelFileError
from gpuforest.serialization.format import compute_checksum
from tests.support.golden import GOLDEN_DIRECTORY, assert_recorded_predictions
from tests.support.models import (
    KINDS,
    assert_same_predictions,
    collect_predictions,
    fit_estimator,
    fit_small_estimator,
    make_estimator,
    make_mixed_data,
    make_regression_data,
)

GOLDEN = GOLDEN_DIRECTORY / "format-1"
each_kind = pytest.mark.parametrize("kind", KINDS)


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("models") / "model.gpuforest"


def read_parts(path):
    with safetensors.safe_open(path, "numpy") as opened:
        return opened.metadata(), {key: opened.get_tensor(key).copy() for key in opened.keys()}  # noqa: SIM118


def write_with_checksum(path, header, arrays):
    safetensors.numpy.save_file(arrays, path, header | {"sha256": compute_checksum(header["model"], arrays)})


@each_kind
def test_model_file_round_trips(kind, path):
    model, X_test = fit_small_estimator(kind), make_mixed_data(24)[2]
    model.save(path)
    loaded = gpuforest.load(path)
    assert repr(loaded) == repr(model)
    assert_same_predictions(collect_predictions(loaded, X_test), collect_predictions(model, X_test), 0)
    assert_array_equal(loaded.feature_importances_, model.feature_importances_)


@each_kind
def test_format_1_files_give_their_recorded_predictions(kind):
    name = kind.replace(" ", "-")
    assert_recorded_predictions(gpuforest.load(GOLDEN / f"{name}.gpuforest"), GOLDEN / f"{name}.npz")


@pytest.mark.parametrize("labels", [["b", "a"], np.array(["é", "a"], object), [True, False], [4.0, -3.0]])
def test_labels_round_trip(labels, path):
    X = make_regression_data(40)[0]
    model = make_estimator("forest classifier", class_weight={labels[0]: 2}).fit(X, np.resize(labels, 40))
    model.save(path)
    assert_array_equal(gpuforest.load(path).predict(X), model.predict(X), strict=True)
    assert gpuforest.load(path).class_weight == model.class_weight


def run_without_cupy(program, *arguments):
    prelude = "import sys; sys.modules['cupy'] = None; import pickle, numpy as np, gpuforest\n"
    assert subprocess.run([sys.executable, "-c", prelude + program, *arguments]).returncode == 0


def test_file_does_not_require_the_device_that_saved_it(path):
    fit_small_estimator("forest").set_params(device="cuda:3").save(path)
    run_without_cupy("gpuforest.load(sys.argv[1]).predict([[0, 0, 0]])", path)


@pytest.mark.cuda
def test_models_trained_on_a_gpu_load_without_cupy(cupy, tmp_path):
    X, y, X_test = make_mixed_data(24)
    for kind in ("forest", "boosting"):
        model = fit_estimator(kind, cupy.asarray(X), cupy.asarray(y), "cuda", categorical_features=[2])
        assert model.device_.startswith("cuda:")
        predictions = model.predict(cupy.asarray(X_test)).get()  # This also fills the caches of device arrays.
        model.save(tmp_path / f"{kind}.gpuforest")
        (tmp_path / f"{kind}.pkl").write_bytes(pickle.dumps((model, X_test, predictions)))
    program = """
for stem in sys.argv[1:]:
    with open(f"{stem}.pkl", "rb") as file:
        unpickled, X, expected = pickle.load(file)
    for model in (gpuforest.load(f"{stem}.gpuforest"), unpickled.set_params(device="auto")):
        assert model.device_ == "cpu"
        np.testing.assert_allclose(model.predict(X), expected, rtol=1e-9)
"""
    run_without_cupy(program, tmp_path / "forest", tmp_path / "boosting")


@settings(max_examples=300)
@given(st.sampled_from(sorted(GOLDEN.glob("*.gpuforest"))), st.floats(0, 1, exclude_max=True), st.integers(0, 255))
def test_truncated_or_corrupt_file_is_rejected(path, original, relative_offset, change):
    content = bytearray(original.read_bytes())
    offset = int(relative_offset**2 * len(content))  # Biased towards the header, which is short.
    content[offset] ^= change
    path.write_bytes(content if change else content[:offset])
    try:
        gpuforest.load(path)
    except ModelFileError:
        return
    assert change  # Only the padding of the header can change without changing the model.
    assert original.read_bytes()[offset : offset + 1] == b" "


@settings(max_examples=500)
@given(st.sampled_from(sorted(GOLDEN.glob("*.gpuforest"))), st.data())
def test_invalid_indices_with_a_valid_checksum_are_rejected_or_harmless(path, original, data):
    header, arrays = read_parts(original)
    key = data.draw(
        st.sampled_from(sorted(k for k, array in arrays.items() if array.size and array.dtype.kind in "iu"))
    )
    corruption = data.draw(st.sampled_from(["bit", "bit", "bit", "length", "dtype"]))
    if corruption == "bit":
        bits = arrays[key].reshape(-1).view(np.uint8)
        bits[data.draw(st.integers(0, len(bits) - 1))] ^= 1 << data.draw(st.integers(0, 7))
    else:
        arrays[key] = arrays[key][:-1] if corruption == "length" else arrays[key].astype(np.int8)
    write_with_checksum(path, header, arrays)
    try:
        model = gpuforest.load(path)
    except ModelFileError:
        return
    assert np.isfinite(collect_predictions(model, make_mixed_data(24)[2])["predict"]).all()


def test_tree_with_a_cycle_is_rejected(path):
    header, arrays = read_parts(GOLDEN / "boosting.gpuforest")
    nodes = arrays["model.fitted.boosted.trees.nodes"]
    nodes[int(nodes[0] >> 36)] = nodes[0]
    write_with_checksum(path, header, arrays)
    with pytest.raises(ModelFileError, match="invalid"):
        gpuforest.load(path)


def test_newer_and_unrelated_files_have_distinct_errors(path):
    header, arrays = read_parts(GOLDEN / "boosting.gpuforest")
    for change, message in [
        ({"version": "99"}, "newer gpuforest"),
        ({"format": "pt"}, "not a gpuforest model"),
        ({"model": json.dumps({"record": "Popen", "fields": {}})}, "does not describe a model"),
    ]:
        write_with_checksum(path, header | change, arrays)
        with pytest.raises(ModelFileError, match=message):
            gpuforest.load(path)
    with pytest.raises(FileNotFoundError):
        gpuforest.load(path.with_name("absent"))


def test_failed_write_leaves_the_old_file(tmp_path, monkeypatch):
    def raise_disk_full(_):
        raise OSError("No space left on device")

    path = tmp_path / "model"
    path.write_text("old")
    monkeypatch.setattr(os, "fsync", raise_disk_full)
    with pytest.raises(OSError, match="No space"):
        fit_small_estimator("boosting").save(path)
    assert [(result, result.read_text()) for result in tmp_path.iterdir()] == [(path, "old")]


def test_saving_sklearn_members_raises_and_suggests_pickle(path):
    with pytest.raises(ValueError, match=r"Ridge.*pickle"):
        gpuforest.BaggingRegressor(Ridge(), 4).fit(*make_regression_data()[:2]).save(path)


@pytest.mark.parametrize(
    ("name", "class_name"),
    [
        ("forest", "BaggingRegressor"),
        ("bagged-boosting", "RandomForestRegressor"),
        ("forest-classifier", "RandomForestRegressor"),
        ("boosting", "GradientBoostingClassifier"),
    ],
)
def test_model_of_another_estimator_is_rejected(path, name, class_name):
    header, arrays = read_parts(GOLDEN / f"{name}.gpuforest")
    description = json.loads(header["model"])
    description["fields"] |= {"estimator": class_name, "parameters": {"pairs": []}}
    write_with_checksum(path, header | {"model": json.dumps(description)}, arrays)
    with pytest.raises(ModelFileError, match="does not hold a valid model: invalid"):
        gpuforest.load(path)


@pytest.mark.parametrize("value", [np.nan, np.inf, -1.0])
@pytest.mark.parametrize("field", ["constant", "per_variance", "per_size"])
def test_invalid_noise_coefficient_with_a_valid_checksum_is_rejected(path, field, value):
    header, arrays = read_parts(GOLDEN / "forest.gpuforest")
    description = re.sub(rf'"{field}": [^,}}]+', f'"{field}": {json.dumps(value)}', header["model"])
    write_with_checksum(path, header | {"model": description}, arrays)
    with pytest.raises(ModelFileError, match="noise model"):
        gpuforest.load(path)


@pytest.mark.parametrize("kind", ["linear forest", "forest classifier"])
def test_nan_in_any_calibration_array_is_rejected(path, kind):
    fit_small_estimator(kind).save(path)
    header, arrays = read_parts(path)
    keys = [key for key, array in arrays.items() if re.search("calibration|shrinkage", key) and array.dtype.kind == "f"]
    assert len(keys) > 8
    for key in (key for key in keys if arrays[key].size):
        write_with_checksum(path, header, arrays | {key: arrays[key] * arrays[key].dtype.type(np.nan)})
        with pytest.raises(ModelFileError, match="invalid"):
            gpuforest.load(path)

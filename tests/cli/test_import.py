"""`gpuforest import`, and the other commands on its output."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import gpuforest
from tests.support.source_models import make_frame, make_numbers, make_source


@pytest.fixture
def held_out(shell):
    frame, y = make_frame(200, seed=1)
    frame.assign(y=y, label=1 * (y > 2.5), site=np.arange(200) // 2).to_csv("held_out.csv", index=False)
    return frame, y


def test_calibrated_regressor(shell, held_out):
    source = make_source("lightgbm").fit(*make_frame())
    source.booster_.save_model("model.txt")
    assert "calibrated" in shell.run("import model.txt -o imported --calibrate held_out.csv --target y --groups site")
    assert "flow_rate (number): any value" in shell.run("info imported")
    output = shell.predict("held_out.csv", "--coverage 0.8 --quantiles 0.5", "imported")
    assert list(output) == ["mean", "std_obs", "lower", "upper", "out_of_range", "quantile_0.5"]
    assert_allclose(output["mean"], source.predict(held_out[0]))
    expected = gpuforest.import_model(source).calibrate(*held_out, groups=np.arange(200) // 2)
    assert_allclose(output[["lower", "upper"]], expected.predict_interval(held_out[0], 0.8))
    shell.run("screen imported held_out.csv --top 3 -o best.parquet")
    assert_allclose(pd.read_parquet("best.parquet").score, gpuforest.screen(expected, held_out[0], 3).scores)


def test_calibrated_classifier(shell, held_out):
    frame, y = make_frame()
    source = make_source("xgboost", 2, enable_categorical=True).fit(frame, y > 2.5)
    source.save_model("model.ubj")
    shell.run("import model.ubj -o imported --calibrate held_out.csv --target label")
    output = shell.predict("held_out.csv", model="imported")
    assert_allclose(output[["probability_0", "probability_1"]], source.predict_proba(held_out[0]), atol=1e-6)
    assert np.where(held_out[1] > 2.5, output.in_set_1, output.in_set_0).mean() >= 0.9
    error = shell.get_error("import model.ubj -o imported --calibrate held_out.csv --target site")
    assert "line 6" in error
    assert "'site'" in error


def test_model_without_names_or_calibration(shell, measurements):
    X, y = make_numbers()
    source = make_source("xgboost").fit(X[:, :1], y)
    source.save_model("model.json")
    shell.run("import model.json -o imported")
    output = shell.predict("train.csv", "--feature dose", "imported")
    assert_allclose(output.prediction, source.predict(measurements[["dose"]].to_numpy()), rtol=1e-5)
    shell.run("screen imported train.csv --feature dose --acquisition mean --top 2 -o best.parquet")
    assert_allclose(pd.read_parquet("best.parquet").prediction, output.prediction.nlargest(2))
    for options, message in [
        ("model.json -o other --target y", "require --calibrate"),
        ("model.json -o other --calibrate train.csv", "requires 1 --target"),
        ("model.json -o other --calibrate train.csv --target y", "Pass --feature"),
        ("model.json -o model.json", "model.json"),
        ("train.csv -o other", "is not a file from XGBoost"),
        ("absent.json -o other", "No such file"),
    ]:
        assert message in shell.get_error(f"import {options}")

"""The GPU benchmark's own code, at sizes that the emulator can run. Nothing here depends on a duration."""

import json
import sys
from types import SimpleNamespace

import pytest
import treelite

import gpuforest
from benchmarks.gpu.__main__ import run_benchmark, run_case
from benchmarks.gpu.cases import CASES
from benchmarks.gpu.device_choice import time_estimator
from benchmarks.gpu.fingerprints import time_fingerprints
from benchmarks.gpu.libraries import Xgboost


@pytest.mark.cuda
def test_each_kind_of_case_records_a_fit_and_a_prediction(cupy, tmp_path):
    cases = {(case.family, case.n_classes > 0, case.is_binary): case.shrink() for case in CASES}
    run_benchmark(cases.values(), tmp_path / "timings", include_peers=False)
    records = [json.loads(line) for line in (tmp_path / "timings").read_text().splitlines()]
    assert len(records) == 4 * len(cases)
    assert all(record["error"] > 0 for record in records if "fit" in record["table"])


@pytest.mark.cuda
def test_the_choice_of_device_is_timed_beside_both_devices(cupy):
    records = list(time_estimator(gpuforest.GradientBoostingRegressor(n_estimators=2), [60], ["predict"], [1]))
    assert [record["library"] for record in records] == ["gpuforest", 'device="cpu"', 'device="cuda"'] * 2


@pytest.mark.cuda
def test_packed_fingerprints_are_timed_from_the_host_and_the_device(cupy):
    records = list(time_fingerprints(["host", "device"], n_rows=40, n_queries=20, n_bits=64, n_trees=32))
    assert [record["table"].split()[-2] for record in records] == ["host"] * 3 + ["device"] * 3


def load_mock_nvforest(model, device):
    def predict(X, chunk_size):
        return treelite.gtil.predict(model, X)

    return SimpleNamespace(predict=predict, predict_proba=predict)


@pytest.mark.cuda
@pytest.mark.filterwarnings("ignore::UserWarning:xgboost")  # It falls back to the CPU.
def test_an_imported_model_is_timed_beside_xgboost_and_nvforest(cupy, monkeypatch):
    monkeypatch.setitem(sys.modules, "nvforest", SimpleNamespace(load_from_treelite_model=load_mock_nvforest))
    # XGBoost cannot read the emulator's arrays.
    monkeypatch.setattr("benchmarks.gpu.__main__.compute_test_error", lambda *_: None)
    case = next(case for case in CASES if case.n_explained_rows and case.n_classes).shrink()
    records = list(run_case(case, Xgboost, ["host"]))
    imported = [record["library"] for record in records if record["table"].startswith("imported")]
    assert imported == ["XGBoost", "gpuforest", "nvForest"]
    assert [record["library"] for record in records if "SHAP" in record["table"]] == ["XGBoost", "gpuforest"]
    assert float(records[-1]["note"].split()[-1]) < 1e-5

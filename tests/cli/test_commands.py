import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gpuforest
from gpuforest.cli import batches, diagnostics

FIT = "fit train.csv -o fitted --device cpu"


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "gpuforest", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.split("|")[-1].strip() for line in result.stderr.splitlines()}
    assert "screen" in result.stdout
    assert "typer" in imported
    assert not imported & {"numpy", "sklearn", "pyarrow", "numba"}


def test_fit_prints_a_summary_and_writes_a_report(shell, frame_forest):
    output = shell.run(f"{FIT} --target y --n-estimators 32 --report page.png")
    for figure in (f"{frame_forest.oob_score_:.3f}", f"{frame_forest.oob_coverage():.1%}", "country"):
        assert figure in output
    assert Path("page.png").read_bytes().startswith(b"\x89PNG")
    assert "country (category): " in shell.run("info fitted")


def test_column_roles_and_parameters_are_passed_to_the_estimator(shell, measurements):
    table = measurements.assign(site=np.arange(120) // 4, w=np.arange(120) % 3, id=range(120), lot=np.arange(120) % 5)
    table.to_csv("train.csv")
    output = shell.run(
        f"{FIT} --target Y --groups site --weights w --ignore id --categorical-features lot --n-estimators 40"
        " --max-features 0.5 --n-blocks none --bias-correction true --random-state 3"
    )
    assert "columns with no name are ignored" in output
    expected = gpuforest.RandomForestRegressor(
        40, max_features=0.5, n_blocks=None, bias_correction=True, random_state=3, categorical_features=["lot"]
    ).fit(table[["dose", "country", "lot"]], table.y, table.w, table.site)
    assert_array_equal(gpuforest.load("fitted").predict(table), expected.predict(table))


def test_constraints_and_tree_limits_are_passed_to_the_estimator(shell):
    shell.run(f"{FIT} --target y --decreasing Dose --n-estimators 4 --max-leaf-nodes 5 --max-samples 0.5")
    expected = {"monotonic_cst": {"dose": -1}, "max_leaf_nodes": 5, "max_samples": 0.5}
    assert {name: gpuforest.load("fitted").get_params()[name] for name in expected} == expected
    assert "must be 0 for column 'country'" in shell.get_error(f"{FIT} --target y --increasing country")
    assert "require a forest or boosting" in shell.get_error(f"{FIT} --target y --increasing dose --model auto")


def test_auto_models_equal_those_from_python(shell, measurements):
    shell.run(f"{FIT} --target y --model auto --n-estimators 4 --n-projections 0")
    X = measurements[["dose", "country"]]
    expected = gpuforest.AutoEnsembleRegressor(4, n_projections=0, random_state=0).fit(X, measurements.y)
    assert_allclose(gpuforest.load("fitted").predict(X), expected.predict(X))
    assert "AutoEnsembleClassifier" in shell.run(f"{FIT} --target country --model auto-classifier --n-estimators 2")


def test_predict_writes_quantiles(shell, frame_forest, measurements):
    result = shell.predict("train.csv", "--quantiles 0.1,0.975")
    assert_allclose(
        result[["quantile_0.1", "quantile_0.975"]], frame_forest.predict_quantiles(measurements, [0.1, 0.975])
    )
    assert "--quantiles must be" in shell.get_error("predict model train.csv -o out.csv --quantiles 10,90")
    shell.run(f"{FIT} --target y --model boosting --n-estimators 1")
    assert "--quantiles requires" in shell.get_error("predict fitted train.csv -o out.csv --quantiles 0.5")


def test_predict_writes_the_error_bars(shell, frame_forest, measurements):
    shell.run("predict model train.csv -o out.csv --coverage 0.8 --keep country")
    result = pd.read_csv("out.csv", keep_default_na=False)
    assert list(result) == ["country", "mean", "std_obs", "std_mean", "lower", "upper", "out_of_range"]
    for name in ("mean", "std_obs", "std_mean", "out_of_range"):
        assert_allclose(result[name], getattr(frame_forest.predict_uncertainty(measurements), name))
    assert_allclose(result[["lower", "upper"]], frame_forest.predict_interval(measurements, 0.8))


@pytest.mark.parametrize(
    ("options", "columns"),
    [
        ("--target y --model boosting", ["prediction"]),
        ("--target y --target dose --model boosting --n-estimators 2", ["prediction_y", "prediction_dose"]),
        ("--target dose --model boosting --loss tweedie --tweedie-variance-power 1.2", ["prediction"]),
        ("--target y --model boosting --quantile 0.1,0.9", ["quantile_0.1", "quantile_0.9"]),
        ("--target y --n-estimators 4", ["mean"]),
        ("--target y --n-estimators 4 --bootstrap false", ["mean"]),
        ("--target y --n-estimators 32 --model bagging", ["mean"]),
        ("--target y --target dose --n-estimators 32", ["mean_y", "mean_dose"]),
    ],
)
def test_output_columns_of_other_regressors(shell, measurements, options, columns):
    shell.run(f"{FIT} {options}")
    expected = gpuforest.load("fitted").predict(measurements).reshape(120, -1)
    assert_array_equal(shell.predict("train.csv", model="fitted")[columns], expected)


@pytest.mark.parametrize("kind", ["forest-classifier --voting hard", "boosting-classifier"])
def test_classifiers_write_labels_and_probabilities(shell, measurements, kind):
    shell.run(f"{FIT} --target country --ignore y --n-estimators 4 --model {kind}")
    model, result = gpuforest.load("fitted"), shell.predict("train.csv", model="fitted")
    assert_array_equal(result.label, model.predict(measurements))
    assert_array_equal(
        result[["probability_DE", "probability_FR", "probability_NA"]], model.predict_proba(measurements)
    )
    assert "one of 'DE', 'FR', 'NA'" in shell.get_error("screen fitted train.csv --top 1 -o out.csv")
    shell.run("screen fitted train.csv --top 9 --target fr -o top.parquet")
    assert_array_equal(pd.read_parquet("top.parquet").score, result.probability_FR.nlargest(9))


def test_screen_carries_kept_columns_across_batches(shell, frame_forest, measurements, monkeypatch):
    monkeypatch.setattr(batches, "_MAX_BATCH_CELLS", 40)
    can_write_views = int(pa.__version__.split(".")[0]) >= 21
    ids = pa.array([f"c{row}" for row in range(120)], pa.string_view() if can_write_views else pa.string())
    pq.write_table(pa.table(measurements).append_column("id", ids), "in.parquet")
    shell.run("screen model in.parquet --top 15 -o top.parquet --keep id --keep dose --minimize --best 2 --device cpu")
    result = pd.read_parquet("top.parquet")
    expected = gpuforest.screen(frame_forest, measurements, 15, best=2, maximize=False)
    assert result.id.tolist() == [f"c{row}" for row in expected.rows]
    assert_array_equal(result.row, expected.rows + 1)
    assert_array_equal(result.score, expected.scores)
    assert_array_equal(result[["lower", "upper"]], frame_forest.predict_interval(measurements)[expected.rows])


def test_batches_shrink_with_the_number_of_output_columns(shell, monkeypatch):
    pd.DataFrame({"x": np.arange(200) % 50, "y": np.arange(200) % 50}).to_csv("train.csv", index=False)
    shell.run(f"{FIT} --target y --model forest-classifier --n-estimators 2")
    monkeypatch.setattr(batches, "_MAX_BATCH_CELLS", 530)
    shell.predict("train.csv", model="fitted")
    metadata = pq.read_metadata("out.parquet")
    assert [metadata.row_group(index).num_rows for index in range(metadata.num_row_groups)] == [10] * 20


def test_control_characters_in_names_and_levels_are_shown_as_text(shell, measurements):
    name = "\x1b]0;title\x07\x1b[31mdose\x9b\u202e"
    table = measurements.rename(columns={"dose": name}).replace({"FR": "\x1b[2J"})
    table.to_csv("train.csv", index=False)
    output = shell.run(f"{FIT} --target y --n-estimators 32 --report page.svg") + shell.run("info fitted")
    output += shell.get_error("predict fitted train.csv -o out.csv --keep id")
    assert "\\x1b[31mdose" in output
    assert output.replace("\n", "").isprintable()
    assert ElementTree.parse("page.svg").getroot().tag.endswith("svg")
    assert gpuforest.load("fitted").feature_names_in_[0] == name


def test_model_without_names_takes_them_from_the_command(shell, forest, data):
    forest.save("unnamed")
    pd.DataFrame(data[2], columns=["a", "b", "c"])[["c", "a", "b"]].to_parquet("in.parquet")
    assert "--feature" in shell.get_error("predict unnamed in.parquet -o out.csv")
    result = shell.predict("in.parquet", "--feature a --feature b --feature c", "unnamed")
    assert_array_equal(result["mean"], forest.predict(data[2]))


@pytest.mark.parametrize(
    ("command", "problem"),
    [
        ("predict model train.csv -o train.csv", "would overwrite train.csv"),
        ("predict model train.csv -o link.csv", "would overwrite train.csv"),
        ("screen model train.csv --top 1 -o model", "would overwrite model"),
        ("fit train.csv --target y -o ./train.csv", "would overwrite train.csv"),
        ("fit train.csv --target y -o a.png --report a.png", "would overwrite a.png"),
        ("fit train.csv --target y -o absent/fitted", "absent: No such file"),
        ("predict model absent.csv -o out.csv", "absent.csv: No such file"),
        ("predict model . -o out.csv", "is a directory"),
        ("predict model train.csv -o out.xlsx", "must end in .csv"),
        ("predict model train.csv -o out.csv --keep id", "no column is named 'id'"),
        ("predict model train.csv -o out.csv --coverage 90", "coverage must be"),
        ("predict model train.csv -o out.csv --device gpu", "device must be"),
        ("predict model train.csv -o out.csv --encoding klingon", "--encoding must be"),
        ("info train.csv", "train.csv"),
        (f"{FIT} --target z", "no column is named 'z'"),
        (f"{FIT} --target country", "--model forest-classifier"),
        (f"{FIT} --target y --weights y", "name the same column"),
        (f"{FIT} --target y --learning-rate 0.1", "--learning-rate does not apply to --model forest"),
        (f"{FIT} --target y --n-estimators many", "n_estimators must be an integer"),
    ],
)
def test_usage_error_is_one_line_and_modifies_no_file(shell, command, problem):
    Path("link.csv").symlink_to("train.csv")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    assert problem in shell.get_error(command)
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


@pytest.mark.parametrize(("row", "column"), [("1,x,1,a", "z"), ("inf,1,1,a", "y"), ("1,1,-1,a", "w"), ("1,1,1,", "g")])
def test_errors_name_columns_as_the_file_does(shell, row, column):
    Path("train.csv").write_text(f"y,z,w,g\n1,1,1,a\n{row}\n")
    assert f"line 3, column '{column}'" in shell.get_error(f"{FIT} --target z --weights w --groups g")


def test_kept_column_may_not_shadow_an_output_column(shell, measurements):
    measurements.assign(mean=1).to_csv("in.csv", index=False)
    assert "--keep 'mean' conflicts with" in shell.get_error("predict model in.csv -o out.csv --keep mean")


def test_demo_intervals_have_their_nominal_coverage(shell):
    output = shell.run("demo --rows 500 --device cpu")
    coverages = [
        float(line.split()[2].rstrip("%")) for line in output.splitlines() if line.startswith("Held-out coverage")
    ]
    assert_allclose(coverages, [90, 90], atol=5)
    assert "500 rows in" in output


def test_check_names_the_device_and_compares_only_with_cuda(shell, device):
    output = shell.run(f"check --rows 50 --trees 32 --device {device}")
    assert output.count(" yes\n") == (4 if device == "cuda" else 0)
    assert ("nothing is compared" in output) == (device == "cpu")
    assert f"Predict on {device}" in output


def test_check_fails_when_the_device_grows_other_trees(shell, monkeypatch):
    run = diagnostics._fit_and_predict
    monkeypatch.setattr(diagnostics, "_describe_device", lambda _: ("cuda:0", "a faulty device"))
    monkeypatch.setattr(
        diagnostics,
        "_fit_and_predict",
        lambda model, name, X, y, X_test: run(model, "cpu", X, y + (name != "cpu"), X_test),
    )
    assert "forest predictions" in shell.get_error("check --rows 50 --trees 32")

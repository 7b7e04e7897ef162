"""The targets, labels and text columns of a training file."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from gpuforest import load

FIT = "fit --target y -o fitted --n-estimators 32 --device cpu"
CLASSIFY = f"{FIT} labels.csv --model forest-classifier"


def write_labels(labels):
    Path("labels.csv").write_text("x,y\n" + "".join(f"{row},{label}\n" for row, label in enumerate(labels * 4)))


def test_rows_without_a_target_are_skipped_and_counted(shell, frame_forest, measurements):
    header, *lines = Path("train.csv").read_text().splitlines()
    skipped = ["0.5,FR,", "0.1,XX,NA", "see the footnote,, n/a "]
    Path("gaps.csv").write_text("\n".join([header, *skipped[:2], *lines, skipped[2]]))
    assert "skipping 3 of 123 rows" in shell.run(f"{FIT} gaps.csv")
    assert_array_equal(load("fitted").predict(measurements), frame_forest.predict(measurements))
    for cell in ("high", "inf"):
        Path("gaps.csv").write_text("\n".join([header, *skipped, f"{cell},FR,1", *lines]))
        assert "line 5, column 'dose'" in shell.get_error(f"{FIT} gaps.csv")
    Path("gaps.csv").write_text("\n".join([header, *skipped]))
    assert "no row has a value in 'y'" in shell.get_error(f"{FIT} gaps.csv")


def test_only_a_forest_keeps_rows_that_lack_some_targets(shell, measurements):
    table = measurements.assign(y=measurements.y[2:117], z=measurements.dose[7:])
    table.to_parquet("in.parquet")
    table.to_csv("in.csv", index=False, na_rep="n/a")
    for name in ("in.parquet", "in.csv"):
        assert "skipping 2 of 120 rows, which have no target" in shell.run(f"{FIT} {name} --target z")
        assert_allclose(load("fitted").y_train_, table[["y", "z"]][2:])
    assert shell.predict("train.csv", model="fitted").notna().all(axis=None)
    assert "skipping 10 of 120 rows, which lack a target" in shell.run(f"{FIT} in.csv --target z --model bagging")


@pytest.mark.parametrize(
    ("labels", "classes", "note"),
    [
        (["1", "1.0", "0", "+2", "NA"], [0, 1, 2], "skipping 4 of 20"),
        (["yes", "no", "NA", "", "N/A", "NaN"], ["no", "yes"], "skipping 16 of 24"),
        (["yes", "Yes", "no"], ["Yes", "no", "yes"], "'Yes', 'yes', which count as different classes"),
        (["FR", "DE", "NA", ""], ["DE", "FR", "NA"], "'NA' is a class"),
        (["None", "mild", "Na"], ["Na", "None", "mild"], None),
        (["none", "1", "2"], ["1", "2", "none"], None),
        (["007", "7"], ["007", "7"], None),
        (["true", "false"], ["false", "true"], None),
    ],
)
def test_labels_become_classes(shell, labels, classes, note):
    write_labels(labels)
    output = shell.run(CLASSIFY)
    assert load("fitted").classes_.tolist() == classes
    assert note in output if note else "Note" not in output


def test_continuous_labels_are_an_error_unless_listed_as_categorical(shell):
    write_labels(["1", "2.5", "NA"])
    assert "line 3, column 'y': found 2.5, but a classifier requires discrete labels" in shell.get_error(CLASSIFY)
    shell.run(f"{CLASSIFY} --categorical-features y")
    assert load("fitted").classes_.tolist() == ["1", "2.5", "NA"]


@pytest.mark.parametrize("template", ["{} mg", "{}°C", "{} €", "¥{}", "({})", "{:.0f} 700", "14:{:.0f}"])
def test_numbers_with_units_are_an_error(shell, measurements, template):
    table = measurements.assign(dose=(10 + 40 * measurements.dose).round(1).map(template.format))
    table.to_csv("units.csv", index=False)
    assert f"line 2, column 'dose': {table.dose[0]!r} is not a number" in shell.get_error(f"{FIT} units.csv")


def test_one_error_lists_every_unreadable_column(shell):
    Path("bad.csv").write_text(Path("train.csv").read_text() + "high,FR,1\n1,FR,low\n")
    error = shell.get_error(f"{FIT} bad.csv")
    assert "line 122, column 'dose': 'high'" in error
    assert "line 123, column 'y': 'low'" in error

    names = [f"x{index}" for index in range(30)]
    pd.DataFrame(np.eye(31), columns=[*names, "y"]).to_csv("wide.csv", index=False)
    shell.run(f"{FIT} wide.csv")
    pd.DataFrame([["?"] * 30], columns=names).to_csv("wide.csv", index=False)
    error = shell.get_error("predict fitted wide.csv -o out.csv")
    assert all(repr(name) in error for name in names)


def test_identifiers_are_left_out_with_a_note(shell, frame_forest, measurements):
    table = measurements.assign(smiles=["C" * length + "O" for length in range(120)])
    table.to_csv("ids.csv", index=False)
    assert "Note: Leaving out 'smiles'" in shell.run(f"{FIT} ids.csv")
    assert_array_equal(shell.predict("train.csv", model="fitted")["mean"], frame_forest.predict(measurements))
    assert "No feature remains" in shell.get_error(f"{FIT} ids.csv --ignore dose --ignore country")

    with pytest.warns(UserWarning, match="smiles"):
        model = load("model").fit(table.drop(columns="y"), table.y)
    model.save("python")
    assert "smiles (identifier): not used" in shell.run("info python")
    assert_array_equal(shell.predict("train.csv", model="python")["mean"], model.predict(table))
    assert shell.predict("ids.csv", "--keep smiles", "python").smiles.tolist() == table.smiles.tolist()

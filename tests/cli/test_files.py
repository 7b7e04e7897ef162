"""Reading and writing files, including the forms that spreadsheets export."""

import csv
import gzip
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_array_equal

from gpuforest import RandomForestRegressor, load
from gpuforest.cli import batches

FIT = "fit --target y -o fitted --n-estimators 32 --device cpu"


def insert_line(text, number, line):
    lines = text.splitlines()
    return "\n".join([*lines[: number - 1], line, *lines[number - 1 :], ""])


EQUIVALENT_FORMS = {
    "excel title": lambda text: "Title,,\n,,\n" + text,
    "title that is the target": lambda text: "Y,,\n\n" + text,
    "bare title": lambda text: 'Run 7, "wet"; lab B\n\n' + text,
    "empty rows": lambda text: insert_line(insert_line(insert_line(text, 9, ",,"), 5, ""), 3, "  ") + ",,\n,\n",
    "bom and crlf": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "semicolons": lambda text: text.replace(",", ";"),
    "tabs": lambda text: text.replace(",", "\t"),
    "other case": lambda text: text.replace("dose,country,y", " Dose ,COUNTRY,Y "),
    "padded cells": lambda text: text.replace(",", " , "),
    "empty last column": lambda text: text.replace("\n", ",\n"),
    "no last newline": str.rstrip,
}


@pytest.mark.parametrize("change", EQUIVALENT_FORMS)
def test_spreadsheet_forms_fit_and_predict_as_the_clean_file(shell, frame_forest, measurements, change):
    Path("saved.csv").write_bytes(EQUIVALENT_FORMS[change](Path("train.csv").read_text()).encode())
    shell.run(f"{FIT} saved.csv")
    assert_array_equal(shell.predict("saved.csv")["mean"], frame_forest.predict(measurements))
    assert_array_equal(shell.predict("train.csv", model="fitted")["mean"], frame_forest.predict(measurements))


@pytest.mark.parametrize("name", ["m[1].csv", "y=7/m.csv", "y=7/m[1].parquet", "m.tsv.gz"])
def test_path_is_not_a_glob_or_a_partition(shell, frame_forest, measurements, name):
    Path("y=7").mkdir()
    Path("m1.csv").write_text("dose,country,y\n1,FR,1\n")
    if name.endswith("parquet"):
        measurements.to_parquet(name)
    else:
        measurements.to_csv(name, index=False, sep="\t" if "tsv" in name else ",")
    result = shell.predict(name, "--keep y")
    assert_array_equal(result["mean"], frame_forest.predict(measurements))
    assert_array_equal(result.y.astype(float), measurements.y)


def test_late_decimals_leading_zeros_and_row_order_are_preserved(shell, frame_forest, monkeypatch):
    monkeypatch.setattr(batches, "_MAX_BATCH_CELLS", 90_000)
    ids = [f"{row}{'0' * 30}" for row in range(100_001)] + ["00042"]
    doses = [row % 2 for row in range(100_001)] + [0.4]
    Path("long.csv").write_text("id,dose,country\n" + "".join(f"{a},{b},FR\n" for a, b in zip(ids, doses, strict=True)))
    result = shell.predict("long.csv", "--keep id")
    assert result.id.tolist() == ids
    assert_array_equal(result["mean"], frame_forest.predict(pd.DataFrame({"dose": doses, "country": "FR"})))

    with Path("long.csv").open("a") as file:
        file.write("\n7,high,FR\n")
    assert "long.csv, line 100005, column 'dose': 'high'" in shell.get_error("predict model long.csv -o out.parquet")
    assert len(pd.read_parquet("out.parquet")) == len(ids)


def test_late_decimal_is_a_decimal_in_training(shell):
    Path("long.csv").write_text("x,y\n" + "1,0\n" * 100_001 + "0.4,1\n")
    shell.run("fit long.csv --target y -o fitted --n-estimators 1")
    assert "x (number): 0.4 to 1" in shell.run("info fitted")


def test_na_is_missing_among_numbers_and_a_level_among_countries(shell, frame_forest):
    Path("na.csv").write_text("dose,country\nNA,FR\n0.5,NA\n0.5,\n")
    expected = frame_forest.predict(pd.DataFrame({"dose": [np.nan, 0.5, 0.5], "country": ["FR", "NA", None]}))
    assert_array_equal(shell.predict("na.csv")["mean"], expected)
    Path("na.csv").write_text(Path("train.csv").read_text() + "NA,FR,1\n")
    shell.run(f"{FIT} na.csv")
    assert load("fitted").schema_.kinds == ["number", "category"]
    assert "NA" in load("fitted").schema_.levels[1]


def test_text_that_looks_like_something_else_is_unchanged(shell):
    names = ["CC#N", "1E5", "F", "T", 'say "hi", twice', "two\nlines"]
    pd.DataFrame({"name": names * 5, "y": range(30)}).to_csv("names.csv", index=False)
    shell.run(f"{FIT} names.csv")
    assert load("fitted").schema_.levels == [names]
    assert shell.predict("names.csv", "--keep name", "fitted").name.tolist() == names * 5


def test_unicode_forms_are_one_level_and_other_spellings_get_a_note(shell):
    cities = ["Z\u00fcrich", "Zu\u0308rich", "Oslo", "OSLO"]
    pd.DataFrame({"city": cities * 5, "y": range(20)}).to_csv("cities.csv", index=False)
    assert "'Oslo', 'OSLO', which count as different levels" in shell.run(f"{FIT} cities.csv")
    assert load("fitted").schema_.levels == [["Z\u00fcrich", "Oslo", "OSLO"]]
    Path("new.csv").write_text("city\nZu\u0308rich\noslo\n", "utf-8")
    assert "count as missing: 'oslo'." in shell.run("predict fitted new.csv -o out.csv")


def test_row_of_totals_gets_a_note(shell):
    assert "Note" not in shell.run(f"{FIT} train.csv")
    Path("summed.csv").write_text(Path("train.csv").read_text() + "60,Total,400\n,,\n")
    assert "the last row looks like a total" in shell.run(f"{FIT} summed.csv")


def test_columns_are_read_as_the_types_of_training(shell):
    table = pd.DataFrame({"code": ["007", "7", "A", "B", "C"] * 8, "on": [True, False] * 20, "site": [1, 2, 3, 4] * 10})
    model = RandomForestRegressor(32, categorical_features=["site"]).fit(table, np.arange(40) % 20)
    model.save("typed")
    Path("new.csv").write_text("code,on,site\n007,TRUE,1.0\n7,false,2\n")
    assert_array_equal(shell.predict("new.csv", model="typed")["mean"], model.predict(table[:2]))


@pytest.mark.parametrize(
    ("line", "problem"),
    [
        ("0.5,FR,1,9", "line 50: the header has 3 fields, but this row has 4"),
        ("0.5,FR", "line 50: the header has 3 fields, but this row has 2"),
        ("high,FR,1", "line 50, column 'dose': 'high' is not a number"),
        ("inf,FR,1", "line 50, column 'dose': found infinity"),
        ('0.5,FR,"1', "line 50: a quoted cell is not closed"),
    ],
)
@pytest.mark.parametrize("command", [FIT, "predict model -o out.csv", "screen model --top 2 -o out.csv"])
def test_invalid_row_error_gives_its_line_number(shell, command, line, problem):
    text = insert_line("Title,,\n,,\n" + Path("train.csv").read_text(), 10, '0.5,"F\nR",1\n\n,,')
    Path("bad.csv").write_text(insert_line(text, 50, line))
    assert f"bad.csv, {problem}" in shell.get_error(f"{command} bad.csv")
    assert sorted(path.name for path in Path().iterdir()) == ["bad.csv", "model", "train.csv"]


def test_dates_in_any_plain_form_are_the_same_instants(shell):
    days = pd.date_range("2020-01-01", periods=40, freq="9D")
    expected = RandomForestRegressor(32, random_state=0).fit(pd.DataFrame({"day": days}), range(40))
    expected.save("dated")
    for form in ["%Y-%m-%d", "%Y/%m/%d", "%d %b %Y", "%Y-%m-%dT01:00:00+01:00", "%d/%m/%Y"]:
        pd.DataFrame({"day": days.strftime(form), "y": range(40)}).to_csv("days.csv", index=False)
        option = f"--date-format {form}" if form == "%d/%m/%Y" else ""
        shell.run(f"{FIT} days.csv {option}")
        assert "day (time): 2020-01-01 to 2020-12-17" in shell.run("info fitted")
        assert_array_equal(
            shell.predict("days.csv", option, "dated")["mean"], expected.predict(days.to_numpy()[:, None])
        )
    for command in (FIT, "predict dated -o out.csv"):
        error = shell.get_error(f"{command} days.csv")
        assert "line 2, column 'day': '01/01/2020'" in error
        assert "--date-format" in error


def test_decimal_commas_and_encodings_take_the_option_that_the_error_names(shell, frame_forest, measurements):
    measurements.assign(café="é").to_csv("de.csv", index=False, sep=";", decimal=",", encoding="cp1252")
    for command in (FIT, "predict model -o out.csv"):
        assert "--encoding" in shell.get_error(f"{command} de.csv")
        assert "--decimal-comma" in shell.get_error(f"{command} de.csv --encoding cp1252")
    result = shell.predict("de.csv", "--encoding cp1252 --decimal-comma --keep café")
    assert_array_equal(result["mean"], frame_forest.predict(measurements))
    assert set(result["café"]) == {"é"}
    assert "no point" in shell.get_error("predict model train.csv -o out.csv --decimal-comma")


def test_formulas_stay_text_in_csv_and_parquet_changes_nothing(shell):
    notes = ["=1+1", "+A1", "-2+3", "@SUM(A1)", " =1", "\t1", "-1.5", "a=b", "-", None]
    table = pa.table({"dose": [0.5] * 10, "country": ["FR"] * 10, "=note": pa.array(notes).dictionary_encode()})
    pq.write_table(table, "in.parquet")
    shell.run("predict model in.parquet -o out.tsv.gz --keep =note")
    with gzip.open("out.tsv.gz", "rt", newline="") as file:
        written = [row[0] for row in csv.reader(file, delimiter="\t")]
    assert written == ["'=note", *(f"'{note}" for note in notes[:6]), "-1.5", "a=b", "-", ""]
    shell.predict("in.parquet", "--keep =note")
    assert pq.read_table("out.parquet")["=note"].equals(table["=note"])


@pytest.mark.parametrize("name", ["none.csv", "none.parquet"])
def test_no_rows_give_a_header(shell, measurements, name):
    Path("none.csv").write_text("dose,country,y")
    measurements[:0].to_parquet("none.parquet")
    assert shell.predict(name).shape == (0, 6)
    assert "0 of 0 rows" in shell.run(f"screen model {name} --top 3 -o out.csv")
    assert "no rows" in shell.get_error(f"{FIT} {name}")


@pytest.mark.parametrize(
    ("name", "content", "problem"),
    [
        ("in.csv", b"", "the file is empty"),
        ("in.csv", b"Title\ndose;land\n1;FR\n", "no column is named 'country'. It has 'dose', 'land'"),
        ("in.csv", b"dose,country,dose\n1,FR,2\n", "more than one column is named 'dose'"),
        ("in.parquet", b"dose,country\n1,FR\n", "not a parquet file"),
        ("in.csv.gz", gzip.compress(b"dose,country\n" + b"1,FR\n" * 99, mtime=0)[:-12], "runcated"),
    ],
)
def test_unreadable_file_is_named_in_the_error(shell, name, content, problem):
    Path(name).write_bytes(content)
    error = shell.get_error(f"predict model {name} -o out.csv")
    assert error.startswith(f"Error: {name}: ")
    assert problem in error

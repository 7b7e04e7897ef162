"""Workbooks, directories of Parquet files, and very long rows."""

import datetime
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from gpuforest import load

FIT = "fit --target y -o fitted --n-estimators 32 --device cpu"


def write_workbook(merged_range=None, **rows_by_sheet):
    workbook = openpyxl.Workbook()
    workbook.remove(workbook.active)
    for name, rows in rows_by_sheet.items():
        sheet = workbook.create_sheet(name)
        for row in rows:
            sheet.append(row)
        if merged_range:
            sheet.merge_cells(merged_range)
    workbook.save("in.xlsx")


def test_workbook_fits_and_predicts_as_the_csv_file(shell, frame_forest, measurements):
    rows = [[None, *row] for row in [list(measurements), *measurements.to_numpy().tolist()]]
    rows[5][1] = str(rows[5][1])  # A number that is stored as text.
    write_workbook(data=[["Run 7"], [], *rows[:9], [], *rows[9:]], notes=[["dose", "country"], [0.5, "FR"]])
    shell.run(f"{FIT} in.xlsx")
    assert_array_equal(shell.predict("in.xlsx", model="fitted")["mean"], frame_forest.predict(measurements))
    assert len(shell.predict("in.xlsx", "--sheet notes")) == 1
    assert "one of 'data', 'notes'" in shell.get_error(f"{FIT} in.xlsx --sheet results")
    assert "--sheet applies only to a workbook" in shell.get_error(f"{FIT} train.csv --sheet data")


def test_workbook_cells_keep_their_types(shell):
    rows = [
        [i, datetime.datetime(2020, 1, 1, i), datetime.time(i), i > 2, [7, "A"][i % 2], "b", i % 2] for i in range(6)
    ]
    write_workbook("F2:F7", data=[[400, "day", "clock", "on", "code", "batch", "y"], *rows])
    shell.run(f"{FIT} in.xlsx --model forest-classifier --categorical-features code")
    model = load("fitted")
    assert model.schema_.names == ["400", "day", "clock", "on", "code", "batch"]
    assert model.schema_.kinds == ["number", "time", "time", "number", "category", "category"]
    assert model.schema_.levels[4:] == [["7", "A"], ["b"]]
    result = shell.predict("in.xlsx", "--keep batch", "fitted")
    assert result.batch.tolist() == ["b"] * 6
    assert list(result)[-3:] == ["probability_0", "probability_1", "out_of_range"]


def test_workbook_errors_give_the_sheet_and_row(shell):
    write_workbook(data=[["Title"], ["dose", "y"], [1, 1], [], ["#N/A", 2], ["#DIV/0!", 3], [2, 3]])
    assert "in.xlsx, sheet 'data', row 6, column 'dose': '#DIV/0!'" in shell.get_error(f"{FIT} in.xlsx")
    Path("in.xlsx").write_text("dose,y\n1,1\n")
    assert "in.xlsx: the workbook cannot be read" in shell.get_error(f"{FIT} in.xlsx")


def test_parquet_directory_is_one_table_in_numeric_order(shell, frame_forest, measurements):
    Path("parts/_temporary").mkdir(parents=True)
    for name in ("_SUCCESS", ".part.0.parquet.crc", "_temporary/part.0.parquet"):
        Path("parts", name).touch()
    for part in range(12):
        rows = measurements[10 * part : 10 * part + 10].assign(late=[None, 1, 0.5][part % 3])
        rows.iloc[:, :: 1 if part % 2 == 0 else -1].to_parquet(f"parts/part.{part}.parquet")
    shell.run(f"{FIT} parts --ignore late")
    result = shell.predict("parts", "--keep late", "fitted")
    assert_array_equal(result["mean"], frame_forest.predict(measurements))
    assert_array_equal(result.late, np.repeat([np.nan, 1, 0.5] * 4, 10))
    assert "would become part of the input" in shell.get_error("predict model parts -o parts/part.0.parquet")

    measurements[:2].assign(dose=[1, np.inf], late=1).to_parquet("parts/part.12.parquet")
    assert "part.12.parquet, row 2, column 'dose'" in shell.get_error("predict model parts -o out.csv")
    measurements.to_parquet("parts/part.12.parquet")
    assert "do not both have the columns 'late'" in shell.get_error("predict model parts -o out.csv")


def test_partition_directories_are_columns(shell, frame_forest, measurements):
    table = measurements.replace({"DE": "D/E"})
    table.loc[:4, "country"] = None
    table.to_parquet("parts", partition_cols=["country"])
    result = shell.predict("parts", "--keep dose --keep country")
    assert result.country.fillna("").value_counts().to_dict() == table.country.fillna("").value_counts().to_dict()
    assert_array_equal(result["mean"], frame_forest.predict(result))


def test_long_row_is_refused_with_the_limit(shell):
    Path("long.csv").write_text(f"dose,country,text\n1,FR,a\n1,FR,{'x' * 4_500_000}\n")
    error = shell.get_error("predict model long.csv -o out.csv")
    assert "line 3: this row has 4,500,005 bytes, but the limit is 2,097,152" in error


@pytest.mark.slow
def test_row_limit_grows_with_the_number_of_columns(shell, frame_forest):
    names = ",".join(f"x{index}" for index in range(240_000))
    Path("wide.csv").write_text(f"dose,country,{names}\n0.5,FR{',0.1234567890123456' * 240_000}\n")
    expected = frame_forest.predict(pd.DataFrame({"dose": [0.5], "country": "FR"}))
    assert_array_equal(shell.predict("wide.csv")["mean"], expected)

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gpuforest
from gpuforest.cli import batches

SCREEN = "screen campaign pool.csv --top 6 -o top.parquet --device cpu"


@pytest.fixture
def pool(shell, data):
    measured = pd.DataFrame(data[0], columns=list("abc")).assign(**{"Gap": data[1], "unit cost": 100 * data[0][:, 0]})
    measured.to_csv("measured.csv", index=False)
    shell.run("fit measured.csv -o campaign --n-estimators 32 --novelty true --target Gap --target", "unit cost")
    pool = pd.concat([measured[list("abc")], pd.DataFrame(data[2][:200], columns=list("abc"))], ignore_index=True)
    pool.assign(id=np.arange(len(pool))).to_csv("pool.csv", index=False)
    return pool


@pytest.mark.parametrize(
    ("arguments", "options"),
    [
        (
            ["--objective", "gap=max", "--objective", "Unit Cost = MIN", "--constraint", "1<=60", "--diverse"],
            {"objectives": {0: "max", 1: "min"}, "constraints": {1: (None, 60)}, "diverse": True},
        ),
        (
            ["--target", "Gap", "--target-range", "2", "3", "--constraint", "unit cost >= 20", "--constraint", "1<=40"],
            {"target": 0, "target_range": (2, 3), "constraints": {1: (20, 40)}},
        ),
        (
            ["--target", "1", "--minimize", "--max-novelty", "0.5", "--constraint", "gap>=1e0"],
            {"target": 1, "maximize": False, "max_novelty": 0.5, "constraints": {0: (1, None)}},
        ),
    ],
)
def test_goals_and_excluded_files_give_the_result_of_python(shell, pool, monkeypatch, arguments, options):
    monkeypatch.setattr(batches, "_MAX_BATCH_CELLS", 500)
    pool[300:400].to_excel("pending.xlsx", sheet_name="pending")
    shell.run(f"{SCREEN} --keep id --exclude measured.csv --exclude pending.xlsx --exclude-sheet pending", *arguments)
    result = pd.read_parquet("top.parquet")
    expected = gpuforest.screen(gpuforest.load("campaign"), pool, 6, exclude=pool[:400], coverage=0.9, **options)
    assert_array_equal(result.id.astype(int), expected.rows)
    assert_allclose(result[["score", "feasibility"]].T, [expected.scores, expected.feasibility])
    assert_array_equal(result[["lower_unit cost", "upper_unit cost"]], expected.predictions.interval[:, 1])
    assert_array_equal(result.novelty, expected.predictions.novelty)


def test_invalid_goals_and_excluded_files_are_named_in_the_error(shell, pool):
    pool.assign(b=pool.b.where(pool.index != 3, np.inf)).to_csv("infinite.csv", index=False)
    pool[["a", "b"]].to_csv("narrow.csv", index=False)
    for arguments, message in [
        ("--target price", "must be one of 'Gap', 'unit cost', or an index"),
        ("--objective gap", "TARGET=max or TARGET=min"),
        ("--objective gap=max --objective 0=min", "each target once"),
        ("--target 0 --constraint gap<3", "TARGET<=NUMBER"),
        ("--target 0 --constraint gap<=3,5", "TARGET<=NUMBER"),
        ("--target 0 --constraint gap<=3 --constraint gap>=4", "allows no value of 'gap'"),
        ("--target 0 --exclude infinite.csv", "infinite.csv, line 5, column 'b'"),
        ("--target 0 --exclude narrow.csv", "narrow.csv: no column is named 'c'"),
        ("--target 0 --exclude top.parquet", "would overwrite top.parquet"),
        ("--target 0 --exclude measured.csv --exclude-sheet first", "requires a workbook"),
    ]:
        assert message in shell.get_error(f"{SCREEN} {arguments}")

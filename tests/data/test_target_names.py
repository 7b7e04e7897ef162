import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import gpuforest
from gpuforest import GradientBoostingRegressor, RandomForestRegressor

X = np.arange(20.0)[:, None]
COLUMNS = {"gap": X[:, 0], "name": -X[:, 0]}


@pytest.mark.parametrize("estimator", [RandomForestRegressor(2), GradientBoostingRegressor(n_estimators=2)])
@pytest.mark.parametrize(
    ("y", "expected"),
    [
        *[(make_table(COLUMNS), ["gap", "name"]) for make_table in (pd.DataFrame, pl.DataFrame, pa.table)],
        (pd.Series(X[:, 0], name="gap"), ["gap"]),
        (pl.Series(X[:, 0]), None),
        (pd.DataFrame(np.hstack([X, X])), None),
        (pd.DataFrame(np.hstack([X, X]), columns=["gap", "gap"]), None),
        (np.hstack([X, X]), None),
    ],
)
def test_target_names_are_saved_with_the_model(estimator, y, expected, tmp_path):
    estimator.fit(X, y, sample_weight=np.arange(20)).save(tmp_path / "model")
    assert gpuforest.load(tmp_path / "model").schema_.target_names == expected

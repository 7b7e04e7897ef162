import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from tests.support.models import fit_estimator


@pytest.mark.parametrize("kind", ["forest", "corrected forest", "boosting"])
def test_partial_dependence_averages_out_the_other_columns(device, kind):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.random(2000), "kind": rng.choice(["u", "v"], 2000), "z": rng.random(2000)})
    y = 4 * table["x"] + 2 * (table["kind"] == "v") + 2 * table["z"]
    table.loc[::10, "z"] = np.nan
    model = fit_estimator(kind, table, y, max_depth=6).set_params(device=device)
    assert_allclose(model.partial_dependence("x", [0.25, 0.75]), [3, 5], atol=0.25)
    assert_allclose(model.partial_dependence(["kind", 0], [["u", 0.5], ["v", 0.5]]), [3, 5], atol=0.25)

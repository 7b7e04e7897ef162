import numpy as np
import pandas as pd
import pytest

from tests.support.models import fit_estimator

QUERIES = pd.DataFrame({"country": ["FR", "FR", "XX", None], "dose": [0.5, 2, -1, np.nan]})


@pytest.mark.parametrize("kind", ["forest", "forest classifier", "boosting", "boosting classifier"])
def test_every_model_names_the_columns_that_are_out_of_range(measurements, kind, device):
    model = fit_estimator(kind, measurements[["dose", "country"]], measurements.y).set_params(device=device)
    assert model.predict_out_of_range(QUERIES).tolist() == [False, True, True, False]
    assert model.predict_out_of_range(QUERIES, by_feature=True).astype(int).tolist() == [[0, 0], [1, 0], [1, 1], [0, 0]]

import numpy as np
import pytest
from numpy.testing import assert_allclose

from tests.support.models import (
    fit_estimator,
    make_regression_data,
)


@pytest.mark.parametrize("kind", ["forest", "linear forest", "boosting", "bagged boosting"])
def test_unseen_missing_value_is_marginalized(device, kind):
    X, y, X_test = make_regression_data()
    model, X_missing = fit_estimator(kind, X, y).set_params(device=device), X_test[:10] * [np.nan, 1, 1]
    assert_allclose(model.predict(X_missing), y.mean(), atol=0.4)
    if kind != "boosting":
        assert_allclose(model.predict(X_missing, return_std=True)[1], y.std(), rtol=0.5)

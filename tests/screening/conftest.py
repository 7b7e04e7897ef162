import numpy as np
import pandas as pd
import pytest

from gpuforest import RandomForestRegressor


@pytest.fixture(scope="session")
def campaign():
    """A model of two conflicting targets, its training data, and candidates."""
    rng = np.random.default_rng(0)
    X = rng.random((200, 3))
    y = pd.DataFrame({"gap": 2 * X[:, 0] + X[:, 1], "cost": 100 * X[:, 0] ** 2 + 20 * X[:, 2]})
    y += [0.05, 2] * rng.normal(size=(200, 2))
    return RandomForestRegressor(64, device="cpu", random_state=0).fit(X, y), X, y, rng.random((3000, 3))

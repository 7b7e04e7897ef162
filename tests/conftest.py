import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, settings

from gpuforest import RandomForestRegressor
from gpuforest.backends import choose_backend, cuda

pytest_plugins = ["tests.emulator.plugin"]

settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=30, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def device(request):
    if request.param == "cuda":
        request.getfixturevalue("cupy")
    return request.param


@pytest.fixture
def emulated(device):
    """Whether the kernels run on the emulator, which is fast enough only for small tables."""
    return device == "cuda" and "emulator" in cuda.get_device_name(choose_backend(device)).lower()


@pytest.fixture(scope="session")
def data():
    rng = np.random.default_rng(0)
    X = rng.random((300, 3))
    return X, 5 * X[:, 0] + X[:, 1] + 0.3 * rng.normal(size=300), rng.random((1000, 3))


@pytest.fixture(scope="session")
def forest(data):
    return RandomForestRegressor(32, device="cpu", random_state=0).fit(*data[:2])


@pytest.fixture(scope="session")
def measurements():
    rng = np.random.default_rng(1)
    table = pd.DataFrame({"dose": rng.random(120).round(3), "country": rng.choice(["NA", "FR", "DE"], 120)})
    return table.assign(y=(5 * table.dose + 3 * (table.country == "NA") + 0.1 * rng.normal(size=120)).round(3))


@pytest.fixture(scope="session")
def frame_forest(measurements):
    forest = RandomForestRegressor(32, device="cpu", random_state=0)
    return forest.fit(measurements[["dose", "country"]], measurements.y)

import pytest

from gpuforest.backends import choose_backend


@pytest.fixture
def cuda(cupy):
    backend = choose_backend("cuda")
    with backend.activate():
        yield backend


@pytest.fixture
def cpu():
    backend = choose_backend("cpu", n_jobs=1)
    with backend.activate():
        yield backend

import pytest
from sklearn.exceptions import NotFittedError

from gpuforest.backends import cuda
from tests.support.models import KINDS, fit_small_estimator, make_estimator


@pytest.mark.parametrize("name", ["device_", "model_", "schema_"])
def test_fitted_attributes_raise_before_fit(name):
    with pytest.raises(NotFittedError):
        getattr(make_estimator("forest"), name)


@pytest.mark.cuda
@pytest.mark.parametrize("kind", KINDS)
def test_device_attribute_resolves_the_current_device_parameter(cupy, kind):
    model, current_device = fit_small_estimator(kind), f"cuda:{cupy.cuda.runtime.getDevice()}"
    for device, expected in [("cpu", "cpu"), ("cuda", current_device), ("cuda:0", "cuda:0"), ("auto", current_device)]:
        assert model.set_params(device=device).device_ == expected


def test_auto_device_is_the_cpu_without_cuda(monkeypatch):
    monkeypatch.setattr(cuda, "is_available", lambda: False)
    assert fit_small_estimator("boosting").set_params(device="auto").device_ == "cpu"


def test_device_attribute_validates_the_parameter():
    with pytest.raises(ValueError, match=r"device must be .+; got 'gpu'"):
        _ = fit_small_estimator("boosting").set_params(device="gpu").device_

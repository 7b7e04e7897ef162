import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose

import gpuforest
from gpuforest.serialization import migrations
from tests.support.golden import GOLDEN_DIRECTORY


@pytest.mark.parametrize(
    "load",
    [
        lambda _: gpuforest.load(GOLDEN_DIRECTORY / "format-1" / "boosting.gpuforest"),
        lambda _: gpuforest.load_pickle(GOLDEN_DIRECTORY / "pickles-0.1.0" / "boosting.pkl"),
        pickle.loads,
    ],
    ids=["model file", "old pickle", "pickle"],
)
def test_migrations_apply_in_order_to_every_stored_form(load, monkeypatch):
    content = pickle.dumps(gpuforest.load(GOLDEN_DIRECTORY / "format-1" / "boosting.gpuforest"))
    X, version = np.zeros((1, 3)), migrations.FORMAT_VERSION
    expected = load(content).predict(X) + 5
    monkeypatch.setattr(migrations, "FORMAT_VERSION", version + 2)
    monkeypatch.setitem(migrations.MIGRATIONS, (version, "Response"), lambda fields: fields | {"shift": 5})

    def apply_shift(fields):
        shift = fields.pop("shift")
        return fields | {"offset": fields["offset"] + shift}

    monkeypatch.setitem(migrations.MIGRATIONS, (version + 1, "Response"), apply_shift)
    assert_allclose(load(content).predict(X), expected)

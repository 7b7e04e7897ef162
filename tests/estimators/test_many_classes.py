"""A forest's leaves store only the classes that they hold."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gpuforest
from gpuforest.errors import ModelFileError


def make_data(n_rows, n_classes):
    rng = np.random.default_rng(0)
    y = np.arange(n_rows) % n_classes
    return rng.normal(size=(n_classes, 4))[y] + 0.3 * rng.normal(size=(n_rows, 4)), y


def test_file_size_follows_the_rows_and_not_the_classes(tmp_path):
    sizes = []
    for n_classes in (30, 300):
        model = gpuforest.RandomForestClassifier(32, min_samples_leaf=3, random_state=0)
        model.fit(*make_data(900, n_classes)).save(tmp_path / "model")
        sizes.append((tmp_path / "model").stat().st_size)
    assert sizes[1] < 2 * sizes[0]


@pytest.mark.parametrize("voting", ["soft", "hard"])
@pytest.mark.parametrize("max_depth", [1, None], ids=["dense", "sparse"])
def test_probabilities_are_the_mean_of_the_members_and_survive_saving(device, voting, max_depth, tmp_path):
    X, y = make_data(120, 8)
    parameters = {"voting": voting, "max_depth": max_depth, "min_samples_leaf": 2, "random_state": 0}
    model = gpuforest.RandomForestClassifier(32, device=device, **parameters).fit(X, y)
    X[::5, 0] = np.nan
    probabilities = model.predict_proba(X)
    assert_allclose(probabilities, model.predict_members(X).mean(axis=1), atol=1e-12)
    assert_allclose(probabilities.sum(axis=1), 1)
    model.save(tmp_path / "model")
    loaded = gpuforest.load(tmp_path / "model").set_params(device=device)
    assert_array_equal(loaded.predict_proba(X), probabilities)
    assert_array_equal(loaded.oob_decision_function_, model.oob_decision_function_)


@pytest.mark.parametrize(("field", "value"), [("indices", 8), ("indices", -1), ("indptr", 10**6), ("data", np.nan)])
def test_invalid_sparse_leaves_do_not_load(field, value, tmp_path):
    model = gpuforest.RandomForestClassifier(4, device="cpu").fit(*make_data(120, 8))
    getattr(model.model_.ensemble.trees.values, field)[3] = value
    model.save(tmp_path / "model")
    with pytest.raises(ModelFileError, match="leaf values"):
        gpuforest.load(tmp_path / "model")

"""The boosting parameters whose default is "auto"."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import make_friedman1

import gpuforest
from gpuforest import BaggingRegressor, GradientBoostingRegressor
from gpuforest.serialization.format import write_model_file
from gpuforest.training.boosting_defaults import FIXED_DEFAULTS, choose_defaults

X, y = make_friedman1(400, noise=1, random_state=0)


def make_boosting(**parameters):
    return GradientBoostingRegressor(random_state=0, **parameters)


def test_automatic_values_beat_the_fixed_values_on_a_small_table():
    X_test, y_test = make_friedman1(2000, random_state=1)
    automatic, fixed = (make_boosting(**values).fit(X, y).predict(X_test) - y_test for values in ({}, FIXED_DEFAULTS))
    assert np.mean(automatic**2) < 0.8 * np.mean(fixed**2)


@pytest.mark.parametrize(
    "rounds", [{"n_estimators": 20}, {"n_estimators": 20, "early_stopping": True}, {"early_stopping": False}]
)
def test_a_limit_on_the_rounds_selects_the_fixed_values(rounds):
    expected = make_boosting(**rounds, **FIXED_DEFAULTS).fit(X, y).predict(X)
    assert_array_equal(make_boosting(**rounds).fit(X, y).predict(X), expected)


def test_bagged_members_have_the_fixed_values():
    bases = None, make_boosting(**FIXED_DEFAULTS)
    assert_array_equal(*(BaggingRegressor(base, 4, random_state=0).fit(X, y).predict(X) for base in bases))


def test_a_large_table_has_the_fixed_values():
    assert choose_defaults(1_000_000, has_unit_hessians=True) == FIXED_DEFAULTS


def test_an_explicit_value_replaces_only_its_own_default():
    expected = make_boosting(**choose_defaults(len(y), True) | {"learning_rate": 0.5}).fit(X, y).predict(X)
    assert_array_equal(make_boosting(learning_rate=0.5).fit(X, y).predict(X), expected)


def test_automatic_poisson_model_does_not_depend_on_the_unit_of_the_counts():
    model = make_boosting(loss="poisson", learning_rate=0.5)
    assert_allclose(model.fit(X, y / 1024).predict(X) * 1024, model.fit(X, y).predict(X), rtol=0.02)


def test_files_and_pickles_that_predate_a_parameter_keep_the_value_they_trained_with(tmp_path):
    model = make_boosting(n_estimators=2).fit(X, y)
    saved, state, unpickled = model._describe(model.model_), model.__getstate__(), GradientBoostingRegressor()
    for name in ("max_features", "l2_regularization"):
        del saved.parameters[name], state[name]
    write_model_file(tmp_path / "model", saved)
    unpickled.__setstate__(state)
    for restored in (gpuforest.load(tmp_path / "model"), unpickled):
        assert (restored.max_features, restored.l2_regularization) == (1, 0)

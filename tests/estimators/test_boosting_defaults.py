"""Boosting on inputs where a naive implementation is wrong in silence."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.datasets import make_friedman1

import gpuforest
from gpuforest import GradientBoostingClassifier, GradientBoostingRegressor, metrics
from gpuforest.training.validation_split import draw_validation_mask


def make_boosting(seed=0, **parameters):
    return GradientBoostingRegressor(random_state=seed, **parameters)


@pytest.mark.parametrize(
    ("intercept", "slopes", "n_estimators"), [(np.log(0.002), [7, 0, 0], None), (-4, [2, 1, 0], 100)]
)
def test_poisson_totals_are_unbiased(intercept, slopes, n_estimators):
    rng = np.random.default_rng(0)
    X = rng.random((20_000, 3))
    y = rng.poisson(np.exp(intercept + X[:10_000] @ slopes))
    model = make_boosting(loss="poisson", n_estimators=n_estimators).fit(X[:10_000], y)
    assert model.predict(X[10_000:]).sum() == pytest.approx(y.sum(), rel=0.05)


def test_poisson_model_does_not_depend_on_the_unit_of_the_counts():
    X = np.random.default_rng(0).random((500, 2))
    y, model = np.random.default_rng(1).poisson(3 * X[:, 0]), make_boosting(loss="poisson", n_estimators=10)
    assert_allclose(model.fit(X, y / 1024).predict(X) * 1024, model.fit(X, y).predict(X), rtol=0.02)


def test_relative_error_has_no_ceiling():
    X = np.random.default_rng(0).normal(size=(6000, 2))
    y, errors = np.exp(X.sum(axis=1)), []
    for loss in ("absolute_error", "relative_error"):
        model = make_boosting(loss=loss, n_estimators=300).fit(X[:3000], y[:3000])
        errors.append(np.mean(np.abs(model.predict(X[3000:]) / y[3000:] - 1)))
    assert_allclose(model.predict([[1, 1], [1.5, 1.5]]), np.exp([2, 3]), rtol=0.15)
    assert errors[1] < errors[0]


@pytest.mark.parametrize(("n_rows", "max_coverage"), [(40, 0.99), (300, 0.96)])
def test_default_quantiles_cover_on_a_small_table(n_rows, max_coverage):
    X_test, y_test = make_friedman1(1000, 5, noise=0.5, random_state=99)
    model = make_boosting(quantile=[0.05, 0.95], learning_rate=0.3)
    tables = (make_friedman1(n_rows, 5, noise=0.5, random_state=seed) for seed in range(8))
    assert (
        0.86 < np.mean([metrics.coverage(y_test, model.fit(*table).predict(X_test)) for table in tables]) < max_coverage
    )


@pytest.mark.parametrize("n_missing", [0, 5])
def test_quantiles_cover_a_value_that_few_training_rows_lack(n_missing):
    rng = np.random.default_rng(0)
    X = rng.random((2000, 3))
    y = 5 * X[:, 0] + 0.3 * rng.normal(size=2000)
    X[:n_missing, 0] = X[1000:, 0] = np.nan
    model = make_boosting(quantile=[0.05, 0.95]).fit(X[:1000], y[:1000])
    assert metrics.coverage(y[1000:], model.predict(X[1000:])) > 0.85
    assert_allclose(list(model.staged_predict(X[990:1010]))[-1], model.predict(X[990:1010]))


def test_calibrated_quantiles_are_the_same_on_each_device(device):
    X, y = make_friedman1(60, 5, random_state=0)
    X[0, 0] = X[1, 1] = np.nan
    model = make_boosting(quantile=[0.2, 0.8], n_estimators=3, early_stopping=True)
    assert_allclose(
        model.set_params(device=device).fit(X, y).predict(X), model.set_params(device="cpu").fit(X, y).predict(X)
    )


@pytest.mark.parametrize("kind", ["copies", "replicates", "groups"])
def test_validation_rows_share_no_setting_or_group_with_the_training_rows(kind):
    rng, settings = np.random.default_rng(0), np.arange(1600) % 200
    X = rng.random((200, 3))[settings]
    y = 5 * X[:, 0] + rng.normal(size=200)[settings] + (kind != "copies") * 0.01 * rng.normal(size=1600)
    X += (kind == "groups") * 1e-9 * rng.random(X.shape)
    model = make_boosting().fit(X, y, groups=settings if kind == "groups" else None)
    assert model.n_estimators_ < 150
    assert model.validation_loss_[-1] > 0.5


def test_settings_with_many_replicates_are_all_learnt():
    rng = np.random.default_rng(0)
    X, means = rng.random((50, 3)), rng.normal(size=50)
    model = make_boosting().fit(np.repeat(X, 60, axis=0), np.repeat(means, 60) + 0.3 * rng.normal(size=3000))
    assert_allclose(model.predict(X), means, atol=0.25)


@given(st.integers(0, 1000), st.integers(4, 30))
def test_validation_split_holds_out_whole_groups_and_trains_on_every_class(seed, n_groups):
    groups, y = np.random.default_rng(seed).permutation(60) % n_groups, np.r_[1, 2, np.zeros(58)]
    mask = draw_validation_mask(y, groups, 30, True, seed)
    assert mask.any()
    assert not set(groups[mask]) & set(groups[~mask])
    assert set(y[~mask]) == {0, 1, 2}


def test_one_group_cannot_be_split():
    with pytest.raises(ValueError, match="in 1 group"):
        make_boosting().fit(*make_friedman1(60, random_state=0), groups=np.zeros(60))


def make_level_data(n_rows, n_levels):
    rng = np.random.default_rng(0)
    levels = rng.integers(0, n_levels, n_rows)
    return np.c_[levels, rng.random(n_rows)], rng.normal(size=n_levels)[levels] + 0.3 * rng.normal(size=n_rows)


@pytest.mark.parametrize("kind", ["regressor", "bagged", "classifier"])
def test_levels_past_255_keep_their_information(kind):
    X, y = make_level_data(18_000, 1000)
    model = {
        "regressor": make_boosting(),
        "bagged": gpuforest.BaggingRegressor(make_boosting(n_estimators=20, learning_rate=0.3), 8, random_state=0),
        "classifier": GradientBoostingClassifier(n_estimators=15, random_state=0),
    }[kind]
    y = X[:, 0] % 5 if kind == "classifier" else y
    assert model.set_params(categorical_features=[0]).fit(X[:15_000], y[:15_000]).score(X[15_000:], y[15_000:]) > 0.85


@pytest.mark.parametrize("is_sparse", [False, True])
def test_many_levels_predict_their_training_scores_on_each_device_and_from_a_file(device, is_sparse, tmp_path):
    X, y = make_level_data(1200, 300)
    X[::50, 0] = np.nan
    table = sparse.hstack([X, sparse.csr_array((1200, 30))], format="csr") if is_sparse else X
    model = make_boosting(n_estimators=12, max_leaf_nodes=4, min_samples_leaf=3, categorical_features=[0])
    expected = model.set_params(device="cpu").fit(table, y).predict(table)
    assert np.mean((expected - y) ** 2) == pytest.approx(model.train_loss_[-1])
    model.set_params(device=device).fit(table, y).save(tmp_path / "model")
    assert_array_equal(gpuforest.load(tmp_path / "model").set_params(device=device).predict(table), expected)


def test_warm_start_learns_a_new_range():
    x = np.random.default_rng(0).random((1000, 1))
    model = make_boosting(n_estimators=100, warm_start=True).fit(x, 4 * x[:, 0])
    model.set_params(n_estimators=200).fit(x + 1, 4 * x[:, 0] + 4)
    assert model.model_.encoder.edges.max_edges > 255
    assert_allclose(model.predict(np.linspace(1.1, 1.9, 50)[:, None]), np.linspace(4.4, 7.6, 50), atol=0.05)


def test_warm_start_learns_new_levels_and_keeps_the_old_rounds(device, tmp_path):
    rng = np.random.default_rng(0)
    old, new = (
        pd.DataFrame(
            {"x": np.where(rng.random(400) < 0.2, np.nan, rng.random(400) + shift), "site": rng.choice(sites, 400)}
        )
        for shift, sites in [(0, list("abcdefgh")), (0.5, list("ayz"))]
    )
    y_old, y_new = (table.x.fillna(3) + table.site.map({"b": 2, "y": 5, "z": -5}).fillna(0) for table in (old, new))
    model = make_boosting(n_estimators=4, learning_rate=0.8, min_samples_leaf=1, warm_start=True, device=device)
    before = model.fit(old, y_old).predict(old)
    model.set_params(n_estimators=10).fit(new[["site", "x"]], y_new).save(tmp_path / "model")
    model = gpuforest.load(tmp_path / "model").set_params(device=device)
    assert_allclose(list(model.staged_predict(old))[3], before)
    assert np.mean((model.predict(new) - y_new) ** 2) == pytest.approx(model.train_loss_[-1])
    assert model.train_loss_[-1] < 0.01


def test_integer_weights_equal_repeated_rows_unless_splits_nearly_tie():
    rng = np.random.default_rng(0)
    X, weights = rng.integers(0, 3, (200, 2)), rng.integers(1, 4, 200)
    y, model = X @ [3, 1] + rng.normal(size=200), make_boosting(n_estimators=30, min_samples_leaf=1)
    expected = model.fit(np.repeat(X, weights, axis=0), np.repeat(y, weights)).predict(X)
    assert_allclose(model.fit(X, y, weights).predict(X), expected, atol=1e-6)

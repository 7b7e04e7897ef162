"""`novelty=True` grades the distance from the training data, and widens the error bars with it."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.linear_model import Ridge

import gpuforest
from gpuforest import BaggingRegressor, RandomForestClassifier, RandomForestRegressor, metrics
from gpuforest.errors import NotCalibratedError


def fit_forest(X, y, groups=None, **parameters):
    parameters = {"novelty": True, "device": "cpu", "random_state": 0, "max_features": 0.5} | parameters
    return RandomForestRegressor(32, **parameters).fit(X, y, groups=groups)


def make_fingerprints(n_rows, n_bits=200):
    """Each row is one of eight scaffolds, with a few bits changed."""
    rng = np.random.default_rng(0)
    X = (rng.random((8, n_bits)) < 0.06)[rng.integers(0, 8, n_rows)] ^ (rng.random((n_rows, n_bits)) < 0.01)
    return X, X @ rng.normal(size=n_bits)


@pytest.fixture(scope="module")
def novelty_forest(data):
    return fit_forest(*data[:2])


@pytest.mark.parametrize("n_rows", [1000, 6000], ids=["all_rows_are_references", "sampled_references"])
def test_novelty_is_uniform_on_new_rows(n_rows):
    X = np.random.default_rng(0).normal(size=(n_rows + 3000, 4))
    novelty = fit_forest(X[:n_rows], X[:n_rows].sum(axis=1)).predict_novelty(X[n_rows:])
    assert 0.03 < np.mean(novelty > 0.95) < 0.07
    assert 0.46 < np.mean(novelty > 0.5) < 0.54


def test_novelty_is_uniform_on_new_groups():
    rng, groups = np.random.default_rng(0), np.arange(3000) // 6
    X = rng.normal(size=(500, 3))[groups] + 0.01 * rng.normal(size=(3000, 3))
    forest = fit_forest(X[:1200], X[:1200].sum(axis=1), groups[:1200])
    assert 0.3 < np.median(forest.predict_novelty(X[1200:])) < 0.7


def test_intervals_widen_only_away_from_the_training_data(data, novelty_forest):
    X, y, X_new = data
    plain, X_far = fit_forest(X, y, novelty=False), X_new + np.array([0.5, 0, 0])
    np.testing.assert_array_equal(novelty_forest.predict(X_far), plain.predict(X_far))
    widths = [np.diff(model.predict_interval(X_new)).mean() for model in (novelty_forest, plain)]
    assert widths[0] == pytest.approx(widths[1], rel=0.1)
    y_far = 5 * X_far[:, 0] + X_far[:, 1] + 0.3 * np.random.default_rng(0).normal(size=len(X_far))
    coverages = [metrics.coverage(y_far, model.predict_interval(X_far)) for model in (novelty_forest, plain)]
    assert coverages[0] > coverages[1] + 0.1
    assert (np.diff(novelty_forest.predict([[x, 0.5, 0.5] for x in (2, 4, 1e3)], return_std=True)[1]) > 0).all()


def test_a_new_combination_is_novel_although_it_is_in_range():
    rng = np.random.default_rng(0)
    X = rng.random((400, 1)) + 0.02 * rng.normal(size=(400, 2))
    prediction = fit_forest(X, X.sum(axis=1)).predict_uncertainty([[0.1, 0.9], X[0]])
    assert not prediction.out_of_range.any()
    assert prediction.novelty[0] == 1 > prediction.novelty[1]


def test_a_category_counts_whether_levels_differ():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"dose": rng.random(300), "solvent": rng.choice(["a", "b", "c"], 300)})
    table.loc[table.solvent == "b", "dose"] /= 3
    forest = fit_forest(table, 3 * table.dose + (table.solvent == "b"))
    novelty = forest.predict_novelty(pd.DataFrame({"dose": 0.9, "solvent": ["a", "b", "unseen", None]}))
    assert novelty[0] < 1
    assert novelty[1:].tolist() == [1, 1, 1]


@pytest.mark.parametrize("n_bits", [200, 5000], ids=["plain", "folded"])
def test_a_nearly_empty_fingerprint_is_novel(n_bits):
    X, y = make_fingerprints(160, n_bits)
    forest, queries = fit_forest(X[:120], y[:120], max_features=10), np.vstack([np.eye(1, n_bits), X[120:]])
    novelty = forest.predict_novelty(queries)
    assert novelty[0] == 1
    assert 0.3 < novelty[1:].mean() < 0.7
    np.testing.assert_array_equal(forest.predict_novelty(sparse.csr_array(queries)), novelty)


def test_devices_agree_and_a_row_does_not_depend_on_its_batch(device):
    bits, y = make_fingerprints(60, 70)
    X = np.column_stack([bits, y + np.random.default_rng(0).normal(size=60)])
    expected = fit_forest(X[:40], y[:40]).predict_uncertainty(X[40:])
    forest = fit_forest(X[:40], y[:40], device=device)
    prediction = forest.predict_uncertainty(X[40:])
    np.testing.assert_array_equal(prediction.novelty, expected.novelty)
    np.testing.assert_allclose(prediction.std_obs, expected.std_obs)
    assert forest.predict_novelty(X[45:46]) == expected.novelty[5]
    assert forest.predict_novelty(X[:0]).shape == (0,)


@pytest.mark.parametrize("kind", ["regressor", "classifier", "missing_targets"])
def test_novelty_is_saved(data, kind, tmp_path):
    X, y, X_new = data
    if kind == "classifier":
        model = RandomForestClassifier(32, novelty=True, device="cpu", random_state=0).fit(X, y > 3)
    else:
        model = fit_forest(X, y if kind == "regressor" else np.column_stack([y, np.where(y > 3, y, np.nan)]))
    model.save(tmp_path / "model")
    novelty = gpuforest.load(tmp_path / "model").predict_novelty(X_new)
    np.testing.assert_array_equal(novelty, model.predict_novelty(X_new))
    assert novelty.shape == (1000,)
    assert novelty.min() < 0.1
    assert novelty.max() > 0.9


def test_members_without_importances_weigh_features_equally(data):
    model = BaggingRegressor(Ridge(), 32, novelty=True, random_state=0).fit(*data[:2])
    assert model.predict_novelty([[0.5, 0.5, 3]]) == 1


@pytest.mark.parametrize("values", [[1.0], [np.nan], [0.0, 1.0], [-1e308, 1e308, np.nan]])
def test_degenerate_columns_give_finite_error_bars(values):
    X, y = np.resize(values, (60, 1)), np.random.default_rng(0).normal(size=60)
    prediction = fit_forest(X, y).predict_uncertainty([[1e308], [-1e308], [0], [np.nan]], coverage=0.9)
    assert np.isfinite(prediction.interval).all()
    assert ((prediction.novelty >= 0) & (prediction.novelty <= 1)).all()


def test_novelty_is_off_by_default(data, forest):
    assert forest.predict_uncertainty(data[0]).novelty is None
    with pytest.raises(NotCalibratedError, match="novelty=True"):
        forest.predict_novelty(data[0])

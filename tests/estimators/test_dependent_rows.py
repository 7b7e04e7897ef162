"""Error bars for copies, replicates, few groups and few missing values."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.datasets import make_friedman1
from sklearn.linear_model import Ridge

import gpuforest
from gpuforest import RandomForestClassifier, RandomForestRegressor, metrics
from gpuforest.utils.hashing import hash_rows
from tests.support.models import KINDS, assert_same_predictions, collect_predictions, compute_r2, fit_estimator

BAGGED_KINDS = [kind for kind in KINDS if not kind.startswith("boosting")]


def make_forest(seed=0, **parameters):
    return RandomForestRegressor(random_state=seed, **parameters)


def compute_coverage(model, X, y):
    return metrics.coverage(y, model.predict_interval(X))


def test_hash_depends_on_the_values_and_not_on_their_representation():
    values = np.array([[0, 1, np.nan], [1, 0, np.nan], [0, 1, 0]])
    other = np.asfortranarray(np.where(np.isnan(values) | (values == 0), -values, values), np.float32)
    assert_array_equal(hash_rows(other), hash_rows(values))
    assert hash_rows(np.array([[0, 1, 0]], np.uint8)) == hash_rows(values)[2]
    assert_array_equal(hash_rows(sparse.csc_array(np.r_[values, [[0, 0, 0]]])), [*hash_rows(values), np.uint64(0)])
    assert len(set(hash_rows(np.arange(2**16)[:, None] >> np.arange(16) & 1))) == 2**16


@pytest.mark.parametrize("decimals", [10, 0], ids=["continuous", "rounded"])
def test_rows_that_are_stored_twice_are_one_observation(decimals):
    X, y = make_friedman1(2500, 5, noise=1, random_state=0)
    y, rows = y.round(decimals), np.tile(np.arange(500), 2)
    model = make_forest().fit(X[rows], y[rows])
    assert_array_equal(model.blocks_[:500], model.blocks_[500:])
    assert 0.87 < compute_coverage(model, X[500:], y[500:]) < 0.96
    assert model.oob_coverage() == pytest.approx(compute_coverage(model, X[500:], y[500:]), abs=0.04)
    assert model.oob_score_ == pytest.approx(model.score(X[500:], y[500:]), abs=0.04)


def test_a_few_copies_do_not_make_their_settings_certain():
    X, y = make_friedman1(600, 5, noise=1, random_state=0)
    model = make_forest().fit(np.r_[X, X[:20]], np.r_[y, y[:20]])
    assert model.predict(X[:20], return_std=True)[1].min() > 0.4


def measure_settings(rng, sizes, n_features=3):
    """Return the training rows, then 2,000 new measurements of new settings and of the training settings."""
    X = rng.random((len(sizes) + 2000, n_features))
    means = 5 * X[:, 0] + rng.normal(size=len(X))
    parts = np.repeat(np.arange(len(sizes)), sizes), np.arange(len(sizes), len(X))
    return [(X[rows], means[rows] + 0.3 * rng.normal(size=len(rows))) for rows in (*parts, rng.choice(parts[0], 2000))]


@pytest.mark.parametrize(
    ("sizes", "n_features", "estimator"),
    [
        ([3] * 300, 3, make_forest()),
        ([3] * 300, 1, make_forest()),
        ([3] * 300, 3, make_forest(n_estimators=64, bias_correction=True, n_blocks=None)),
        ([1] * 400 + [20] * 20, 3, make_forest()),
        (
            [3] * 300,
            3,
            gpuforest.BaggingRegressor(gpuforest.GradientBoostingRegressor(n_estimators=30), 32, random_state=0),
        ),
    ],
    ids=["triplicates", "one column", "corrected", "mixed", "boosted"],
)
def test_intervals_hold_for_new_and_for_repeated_settings(sizes, n_features, estimator):
    training, new, repeated = measure_settings(np.random.default_rng(0), sizes, n_features)
    model = estimator.fit(*training)
    assert 0.85 < compute_coverage(model, *new) < 0.96
    assert 0.85 < compute_coverage(model, *repeated) < 0.98


def test_settings_with_many_replicates_keep_their_means_and_their_noise():
    training, _, (X, y) = measure_settings(np.random.default_rng(0), [60] * 50)
    model = make_forest().fit(*training)
    assert_allclose(model.predict(training[0][::60]), training[1].reshape(50, 60).mean(axis=1), atol=0.03)
    assert np.ptp(model.predict_interval(X), axis=1).mean() == pytest.approx(2 * 1.645 * 0.3, rel=0.1)
    assert compute_coverage(model, X, y) == pytest.approx(0.9, abs=0.03)
    assert np.isfinite(model.predict_interval(X[:1], 0.995)).all()


def test_noise_free_levels_are_not_blurred_as_copies():
    levels = np.arange(3000) % 500
    y = np.random.default_rng(0).normal(size=500)[levels]
    assert compute_r2(make_forest(categorical_features=[0]).fit(levels[:, None], y), levels[:, None], y) > 0.98


@pytest.mark.parametrize("n_copies", [1, 2], ids=["replicates", "copies"])
def test_label_sets_hold_for_new_settings(n_copies):
    training, (X, y), _ = measure_settings(np.random.default_rng(0), [3 // n_copies] * 500)
    model = RandomForestClassifier(random_state=0).fit(
        np.tile(training[0], (n_copies, 1)), np.tile(training[1] > 2.5, n_copies)
    )
    sets = model.predict_set(X)
    assert min(sets[y > 2.5, 1].mean(), sets[y <= 2.5, 0].mean()) > 0.85


@pytest.mark.parametrize("kind", BAGGED_KINDS)
def test_replicates_and_missing_values_give_the_same_model_on_each_device_and_from_a_file(kind, device, tmp_path):
    (X, y), (X_new, _), _ = measure_settings(np.random.default_rng(0), [3] * 20)
    X[:3, 0] = X_new[0, 0] = np.nan
    X, y, queries = np.r_[X, X[-9:]], np.r_[y, y[-9:]], np.r_[X[:6], X_new[:4]]
    expected = collect_predictions(fit_estimator(kind, X, y), queries)
    fit_estimator(kind, X, y, device).save(tmp_path / "model")
    loaded = gpuforest.load(tmp_path / "model").set_params(device=device)
    assert loaded.model_.calibration.known_settings is not None
    assert_same_predictions(collect_predictions(loaded, queries), expected, 1e-6)


def test_replicates_with_scikit_learn_members():
    training, new, _ = measure_settings(np.random.default_rng(0), [3] * 100)
    assert compute_coverage(gpuforest.BaggingRegressor(Ridge(), 32, random_state=0).fit(*training), *new) > 0.85


def test_few_groups_of_independent_rows_cost_little_width():
    rng = np.random.default_rng(0)
    X = rng.random((800, 3))
    y = 5 * X[:, 0] + rng.normal(size=800)
    plain, grouped = (make_forest().fit(X, y, groups=groups) for groups in (None, rng.integers(0, 10, 800)))
    assert np.ptp(grouped.predict_interval(X), axis=1).mean() < 1.3 * np.ptp(plain.predict_interval(X), axis=1).mean()


def test_few_groups_with_real_effects_cover_new_groups():
    coverages = []
    for seed in range(15):
        rng = np.random.default_rng(seed)
        X, groups = rng.random((1400, 3)), np.r_[np.arange(400) % 10, np.arange(10, 1010)]
        y = 5 * X[:, 0] + 0.5 * rng.normal(size=1400) + rng.normal(size=1010)[groups]
        model = make_forest(seed, n_estimators=64).fit(X[:400], y[:400], groups=groups[:400])
        coverages.append(compute_coverage(model, X[400:], y[400:]))
    assert np.mean(coverages) > 0.88


def make_missing_data(n_missing, seed=0):
    """The first `n_missing` of 1,000 training rows lack column 0, and so do all 1,000 test rows."""
    rng = np.random.default_rng(seed)
    X = rng.random((2000, 3))
    y = 5 * X[:, 0] + 0.3 * rng.normal(size=2000)
    X[:n_missing, 0] = X[1000:, 0] = np.nan
    return X[:1000], y[:1000], X[1000:], y[1000:]


@pytest.mark.parametrize("n_missing", [0, 1, 5, 20, 150])
def test_intervals_hold_for_a_value_that_few_training_rows_lack(n_missing):
    X, y, X_test, y_test = make_missing_data(n_missing)
    model = make_forest().fit(X, y)
    assert compute_coverage(model, X_test, y_test) > 0.85
    assert np.ptp(model.predict_interval(X[200:] + 1e-3), axis=1).mean() < 1.4


@pytest.mark.parametrize("n_missing", [0, 1, 5])
def test_label_sets_hold_for_a_value_that_few_training_rows_lack(n_missing):
    X, y, X_test, y_test = make_missing_data(n_missing)
    sets = RandomForestClassifier(random_state=0).fit(X, y > 2.5).predict_set(X_test)
    assert sets[np.arange(1000), (y_test > 2.5).astype(int)].mean() > 0.85


def test_missingness_that_determines_the_target_is_learnt_with_confidence():
    X, _, X_test, _ = make_missing_data(20)
    model = make_forest().fit(X, np.isnan(X[:, 0]))
    assert_allclose(model.predict(X_test), 1, atol=0.05)
    assert (model.predict_interval(X_test) == 1).all()

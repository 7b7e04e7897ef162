import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import make_friedman1

from gpuforest import NotCalibratedError, RandomForestRegressor, metrics
from tests.support.models import (
    compute_r2,
    fit_estimator,
    make_regression_data,
)


def make_forest(seed=0, **parameters):
    return RandomForestRegressor(random_state=seed, **parameters)


def compute_coverage(model, X, y, coverage=0.9):
    return metrics.coverage(y, model.predict_interval(X, coverage))


def test_standard_deviations_on_a_noisy_line():
    x = np.linspace(-5, 5, 100)[:, None]
    result = make_forest().fit(x, 2 * x[:, 0] + 1 + np.random.default_rng(0).normal(size=100)).predict_uncertainty(x)
    assert 0.8 < result.std_obs.mean() < 1.4
    assert result.std_mean.mean() < 0.7 * result.std_obs.mean()


def test_intervals_on_a_zero_inflated_target():
    X, X_test = make_regression_data()[0], np.random.default_rng(1).random((3000, 3))
    y, y_test = (np.where(part[:, 0] > 0.8, 5 * part[:, 1], 0) for part in (X, X_test))
    model = make_forest().fit(X, y)
    widths = np.ptp(model.predict_interval(X_test), axis=1)
    assert 0.1 < np.median(widths[y_test > 0]) < 3
    assert widths.max() < 10
    assert compute_coverage(model, X_test, y_test) > 0.87


def test_intervals_adapt_to_heteroscedastic_noise():
    rng = np.random.default_rng(0)
    X = rng.random((12_000, 3))
    y = 5 * X[:, 0] + (0.1 + 2 * X[:, 1]) * rng.normal(size=len(X))
    model, X_test, y_test = make_forest().fit(X[:2000], y[:2000]), X[2000:], y[2000:]
    assert 0.87 < compute_coverage(model, X_test, y_test) < 0.93
    for fifth in (X_test[:, 1] < 0.2, X_test[:, 1] > 0.8):
        assert 0.83 < compute_coverage(model, X_test[fifth], y_test[fifth]) < 0.96


def test_groups_give_coverage_on_new_groups():
    rng = np.random.default_rng(0)
    X, sites = np.repeat(rng.random((1200, 3)), 10, axis=0), np.repeat(np.arange(1200), 10)
    y = 5 * X[:, 0] + rng.normal(size=1200)[sites] + 0.05 * rng.normal(size=len(X))
    model = make_forest().fit(X[:2000], y[:2000], groups=[f"site {site}" for site in sites[:2000]])
    assert compute_coverage(model, X[2000:], y[2000:]) > 0.85
    assert (np.ptp(model.blocks_.reshape(200, 10), axis=1) == 0).all()
    assert model.oob_score_ < 0.75
    with pytest.raises(NotCalibratedError, match=r"rows or groups.*has 2\d\d,"):
        model.predict_interval(X, 0.999)


def compare_variances(draw_sample, queries, n_repeats=30, **parameters):
    """Return the estimated and the true variance of the mean prediction, by query."""
    result = [
        make_forest(seed, **parameters).fit(*draw_sample(seed)).predict_uncertainty(queries)
        for seed in range(n_repeats)
    ]
    return np.mean([each.std_mean**2 for each in result], 0), np.var([each.mean for each in result], 0, ddof=1)


@pytest.mark.parametrize("bias_correction", [False, True])
def test_std_mean_matches_the_std_over_training_sets(bias_correction):
    queries = make_friedman1(200, random_state=99)[0]
    estimated, true = compare_variances(
        lambda seed: make_friedman1(400, noise=1, random_state=seed), queries, bias_correction=bias_correction
    )
    assert 0.7 < estimated.mean() / true.mean() < 1.4


def test_std_mean_on_a_mix_of_replicated_and_unique_rows():
    settings = np.random.default_rng(99).random((10, 3))

    def draw_sample(seed):
        rng = np.random.default_rng(seed)
        X = np.r_[np.repeat(settings, 50, axis=0), rng.random((500, 3))]
        return X, 5 * X[:, 0] + rng.normal(size=1000)

    estimated, true = compare_variances(draw_sample, np.r_[settings, make_regression_data()[2]], 50)
    for half in (slice(10), slice(10, None)):
        assert 0.6 < estimated[half].mean() / true[half].mean() < 1.6


def test_very_many_members_need_no_square_matrix():
    X, y, X_test = make_regression_data(40)
    few, many = (make_forest(n_estimators=size).fit(X, y) for size in (2000, 60_000))
    for method in ("pooled", "pointwise"):
        expected = few.predict_uncertainty(X_test, method).std_mean.mean()
        assert many.predict_uncertainty(X_test, method).std_mean.mean() == pytest.approx(expected, rel=0.1)


def test_bias_correction_on_pure_noise():
    rng = np.random.default_rng(0)
    X, y = rng.random((6000, 3)), rng.normal(size=6000)
    assert compute_coverage(make_forest(bias_correction=True).fit(X[:1000], y[:1000]), X[1000:], y[1000:]) > 0.87


def test_bias_correction_lowers_the_error_and_is_reported():
    X, y = make_friedman1(3000, noise=0.3, random_state=0)
    plain, corrected = (make_forest(bias_correction=is_enabled).fit(X[:1000], y[:1000]) for is_enabled in (False, True))
    assert 1 - compute_r2(corrected, X[1000:], y[1000:]) < 0.7 * (1 - compute_r2(plain, X[1000:], y[1000:]))
    result = corrected.predict_uncertainty(X[1000:])
    assert_allclose(result.mean - result.bias, plain.predict(X[1000:]))
    assert_allclose(corrected.predict_members(X[1000:]).mean(1), result.mean)


def test_two_targets_of_very_different_scale():
    rng = np.random.default_rng(0)
    X, shared = rng.random((5000, 3)), rng.normal(size=5000)
    Y = (5 * X[:, :2] + 0.4 * (shared[:, None] + 0.5 * rng.normal(size=(5000, 2)))) * [1, 1e6]
    model, X_test, truth = make_forest().fit(X[:1500], Y[:1500]), X[1500:], Y[1500:]
    result, covariance = model.predict_uncertainty(X_test, coverage=0.9), model.predict_covariance(X_test)
    for target in range(2):
        assert np.var(result.mean[:, target] - truth[:, target]) < 0.15 * truth[:, target].var()
        assert 0.87 < metrics.coverage(truth[:, target], result.interval[:, target]) < 0.93
        assert_allclose(covariance[:, target, target], result.std_obs[:, target] ** 2)
    assert 0.55 < np.mean(covariance[:, 0, 1] / result.std_obs.prod(axis=1)) < 0.9


def test_calibration_uses_the_sample_weights():
    rng = np.random.default_rng(0)
    X, is_noisy = rng.random((2000, 3)), np.arange(2000) % 2 == 0
    y = 5 * X[:, 0] + np.where(is_noisy, 5, 0.2) * rng.normal(size=2000)
    model = make_forest().fit(X, y, np.where(is_noisy, 1e-4, 1))
    assert np.ptp(model.predict_interval(X), axis=1).mean() < 1


def test_max_features_tuning_adapts_to_the_data():
    rng = np.random.default_rng(0)
    X = rng.random((1500, 12))
    assert make_forest(n_estimators=64).fit(X, X[:, 0] * X[:, 1]).max_features_ > 4
    noisy_copies = X[:, :1] + 0.3 * rng.normal(size=X.shape)
    assert make_forest().fit(noisy_copies, X[:, 0]).max_features_ < 12


def test_oob_predictions_use_only_out_of_bag_trees():
    X, y, _ = make_regression_data()
    model = fit_estimator("corrected forest", X, y, sample_weight=np.r_[0, np.ones(299)])
    oob_mask = model.bootstrap_counts()[:, model.blocks_[1:]].T == 0
    assert_allclose(model.oob_prediction_[1:], (model.predict_members(X[1:]) * oob_mask).sum(1) / oob_mask.sum(1))
    assert np.isnan(model.oob_prediction_[0])
    assert_array_equal(model.y_train_[1:], y[1:])


def test_without_bootstrap_only_the_std_between_members_is_available():
    X, y, X_test = make_regression_data()
    model = make_forest(n_estimators=40, bootstrap=False, splitter="random").fit(X, y)
    result = model.predict_uncertainty(X_test)
    assert result.std_obs is None
    assert_allclose(result.std_mean, model.predict_members(X_test).std(1, ddof=1))
    assert compute_r2(model, X_test, 5 * X_test[:, 0]) > 0.95
    for call in (lambda: model.predict_interval(X_test), lambda: model.predict(X_test, True), lambda: model.oob_score_):
        with pytest.raises(NotCalibratedError, match="bootstrap=False"):
            call()


@pytest.mark.parametrize(("n_rows", "n_estimators"), [(1, 256), (7, 256), (300, 31)])
def test_model_too_small_to_calibrate_still_predicts(n_rows, n_estimators):
    X, y, X_test = make_regression_data(n_rows)
    model = make_forest(n_estimators=n_estimators, bias_correction=True).fit(X, y)
    assert np.isfinite(model.predict(X_test)).all()
    with pytest.raises(NotCalibratedError, match="Calibration requires"):
        model.predict_uncertainty(X_test)


@pytest.mark.parametrize("coverage", [0, 1, 90, "0.9", np.nan])
def test_invalid_coverage_raises(coverage):
    with pytest.raises(ValueError, match="coverage must be"):
        fit_estimator("forest", *make_regression_data()[:2]).predict_interval(make_regression_data()[2], coverage)

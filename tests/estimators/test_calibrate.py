"""`calibrate` on boosted and imported models."""

import copy
import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, stats

import gpuforest
from gpuforest import GradientBoostingClassifier, GradientBoostingRegressor, NotCalibratedError, import_model, metrics
from gpuforest.interop.importing import thresholds
from tests.support.source_models import fit_on_numbers, make_frame, make_numbers, make_source, to_classes


def make_noisy_data(n_rows, seed):
    """Column 0 sets the mean, and column 1 the noise."""
    rng = np.random.default_rng(seed)
    X = rng.random((n_rows, 3))
    return X, 10 * X[:, 0] + (0.2 + 2 * X[:, 1] ** 2) * rng.normal(size=n_rows)


TRAINING, CALIBRATION, TEST = make_noisy_data(600, 0), make_noisy_data(1000, 1), make_noisy_data(5000, 2)


def fit_model(family, X, y, n_classes=0):
    if family == "gpuforest":
        estimator_class = GradientBoostingClassifier if n_classes else GradientBoostingRegressor
        return estimator_class(n_estimators=30, max_leaf_nodes=8, device="cpu", random_state=0).fit(X, y)
    return import_model(make_source(family, n_classes, n_estimators=30).fit(X, y)).set_params(device="cpu")


@pytest.fixture(scope="module", params=["gpuforest", "xgboost", "forest"])
def regressor(request):
    return fit_model(request.param, *TRAINING).calibrate(*CALIBRATION)


def test_intervals_cover_and_adapt_to_the_noise(regressor):
    (X, y), errors = TEST, CALIBRATION[1] - regressor.predict(CALIBRATION[0])
    interval = regressor.predict_interval(X)
    recalibrated = [copy.copy(regressor).calibrate(*make_noisy_data(1000, seed)) for seed in range(3, 8)]
    assert 0.885 < np.mean([metrics.coverage(y, each.predict_interval(X)) for each in recalibrated]) < 0.92
    is_noisy, widths = X[:, 1] > 0.7, interval[:, 1] - interval[:, 0]
    assert metrics.coverage(y[is_noisy], interval[is_noisy]) > 0.85
    assert widths[is_noisy].mean() > 2.5 * widths[X[:, 1] < 0.3].mean()
    constant_width = regressor.predict(X)[:, None] + np.quantile(abs(errors), 0.9) * np.array([-1, 1])
    assert metrics.interval_score(y, interval) < 0.85 * metrics.interval_score(y, constant_width)


def test_methods_agree(regressor):
    X = TEST[0][:50]
    prediction, quantiles = regressor.predict_uncertainty(X, coverage=0.8), regressor.predict_quantiles(X, [0.1, 0.9])
    assert_allclose(prediction.mean, regressor.predict(X))
    assert_allclose([prediction.mean, prediction.std_obs], regressor.predict(X, return_std=True))
    assert_allclose([prediction.interval, regressor.predict_interval(X, 0.8)], [quantiles, quantiles])
    assert_allclose(regressor.predict_cdf(X, quantiles), np.tile([0.1, 0.9], (50, 1)), atol=1e-6)
    assert prediction.std_mean is None
    assert regressor.predict_uncertainty(X).interval is None


def test_calibration_is_saved_and_pickled(regressor, tmp_path):
    regressor.save(tmp_path / "model")
    for restored in (gpuforest.load(tmp_path / "model"), pickle.loads(pickle.dumps(regressor))):
        assert_array_equal(restored.predict_interval(TEST[0][:50]), regressor.predict_interval(TEST[0][:50]))


def test_intervals_widen_for_a_value_that_calibration_never_lacked(regressor):
    X, y = TEST[0][:1000].copy(), TEST[1][:1000]
    X[:, 0] = np.nan
    assert metrics.coverage(y, regressor.predict_interval(X)) > 0.85


@pytest.mark.cuda
@pytest.mark.parametrize(("family", "n_classes"), [("xgboost", 0), ("forest", 0), ("lightgbm", 4)])
def test_devices_agree(family, n_classes, cupy):
    (X, y), results = make_numbers(40, seed=1), []
    for device, asarray in [("cpu", np.asarray), ("cuda", cupy.asarray)]:
        model = import_model(fit_on_numbers(family, n_classes)).set_params(device=device)
        model.calibrate(asarray(X), to_classes(y, n_classes))
        results.append((model.predict_set if n_classes else model.predict_interval)(asarray(X[:8] + 0.1), 0.7))
    assert_allclose(results[1].get(), results[0], rtol=1e-6)


def test_several_targets_and_a_log_link():
    (X, y), (X_calibration, y_calibration), (X_test, y_test) = [
        (X, np.exp(np.column_stack([y / 5, X[:, 2] + y / 20]))) for X, y in (TRAINING, CALIBRATION, TEST)
    ]
    model = GradientBoostingRegressor("gamma", n_estimators=30).fit(X, y).calibrate(X_calibration, y_calibration)
    intervals = model.predict_interval(X_test)
    assert intervals.shape == (5000, 2, 2)
    for target in range(2):
        assert metrics.coverage(y_test[:, target], intervals[:, target]) == pytest.approx(0.9, abs=0.025)


def test_targets_are_matched_by_name():
    X, y = TRAINING
    targets = pd.DataFrame({"gap": y, "cost": y + 100})
    model = GradientBoostingRegressor(n_estimators=5, random_state=0).fit(X, targets)
    expected = model.calibrate(X, targets).predict_interval(X[:5])
    assert_array_equal(model.calibrate(X, targets[["cost", "gap"]]).predict_interval(X[:5]), expected)


def test_category_columns_sparse_input_and_copied_features(monkeypatch):
    frame, y = make_frame(900)
    X = sparse.csr_matrix(sparse.random(900, 12, 0.08, random_state=0))
    noise = np.random.default_rng(0).normal(size=900)
    monkeypatch.setattr(thresholds, "_MAX_EDGES", 200)
    for family, table, targets in [
        ("lightgbm", frame, y),
        ("xgboost", X, X @ np.arange(12)),
        ("forest", y[:, None], y),
    ]:
        model = fit_model(family, table[:200], (targets + noise)[:200])
        assert (family == "forest") == bool(len(model.model_.encoder.copied_features))
        interval = model.calibrate(table[200:600], (targets + noise)[200:600]).predict_interval(table[600:])
        assert 0.84 < metrics.coverage((targets + noise)[600:], interval) < 0.96


def test_weights_set_the_population_and_groups_the_sample_size():
    model, (X, y) = fit_model("gpuforest", *TRAINING), CALIBRATION
    is_shifted = np.arange(1000) % 2 == 0
    interval = model.calibrate(X, y + 50 * is_shifted, ~is_shifted).predict_interval(TEST[0])
    assert interval.max() < 30
    groups = np.arange(1000) % 10
    model.calibrate(X, y + 10 * groups, groups=groups)
    with pytest.raises(NotCalibratedError, match="requires at least 99 independent rows or groups"):
        model.predict_interval(X, 0.99)


@pytest.mark.parametrize(("family", "bounds"), [("gpuforest", [4, 9]), ("lightgbm", [9]), ("forest", [4, 9])])
def test_label_sets_cover_each_class(family, bounds, tmp_path):
    names = np.array(["low", "high", "extreme"])  # Not sorted.
    training, calibration, (X, labels) = [
        (X, names[np.searchsorted(bounds, y)]) for X, y in (TRAINING, CALIBRATION, TEST)
    ]
    fit_model(family, *training, n_classes=3).calibrate(*calibration).save(tmp_path / "model")
    model = gpuforest.load(tmp_path / "model")
    is_label = labels[:, None] == model.classes_
    by_class, on_average = model.predict_set(X, 0.95), model.predict_set(X, 0.95, class_conditional=False)
    assert ((by_class & is_label).sum(axis=0) / is_label.sum(axis=0) > 0.91).all()
    assert 0.93 < on_average[is_label].mean() < 0.97
    assert by_class.sum(axis=1).mean() < 1.5
    assert on_average[model.predict(X)[:, None] == model.classes_].all()


def test_calibration_keeps_predictions_and_fit_discards_it():
    model = fit_model("gpuforest", *TRAINING)
    uncalibrated = copy.copy(model)
    assert_array_equal(model.calibrate(*CALIBRATION).predict(TEST[0]), uncalibrated.predict(TEST[0]))
    model.set_params(warm_start=True, n_estimators=31).fit(*TRAINING)
    for estimator in (model, uncalibrated):
        with pytest.raises(NotCalibratedError, match=r"only after calibrate\(X, y\)"):
            estimator.predict_interval(TEST[0])


def test_invalid_arguments(tmp_path):
    (X, y), model = CALIBRATION, fit_model("gpuforest", *TRAINING)
    classifier = fit_model("gpuforest", X, y > 5, n_classes=2)
    for call, message in [
        (lambda: model.calibrate(X[:7], y[:7]), "at least 8 samples or groups; got 7"),
        (lambda: model.calibrate(X, None), "y=None"),
        (lambda: model.calibrate(X[:, :2], y), "X has 2 features"),
        (lambda: model.calibrate(X, X), r"1 target\(s\); got shape \(1000, 3\)"),
        (lambda: model.calibrate(X, np.where(np.arange(1000) == 5, np.nan, y)), "row 5"),
        (lambda: model.predict(X, return_std=True, offset=y), "offset=None"),
        (lambda: GradientBoostingRegressor(quantile=[0.5], n_estimators=1).fit(X, y).calibrate(X, y), "quantile="),
        (lambda: classifier.predict_set(X), "only after calibrate"),
        (lambda: classifier.calibrate(X, np.full(1000, 7)), "must occur in the training data"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
    classifier._model = replace(classifier.model_, calibration=model.calibrate(X, y).model_.calibration)
    classifier.save(tmp_path / "model")
    with pytest.raises(gpuforest.ModelFileError, match="invalid calibration"):
        gpuforest.load(tmp_path / "model")


def test_screening_uses_the_calibration(regressor):
    X, best = TEST[0][:500], CALIBRATION[1].max()
    mean, std = regressor.predict(X, return_std=True)
    z = (mean - best) / std
    expected = std * (z * stats.norm.cdf(z) + stats.norm.pdf(z))
    shortlist = gpuforest.screen(regressor, X, 5, coverage=0.8)
    assert_array_equal(shortlist.rows, np.argsort(-expected)[:5])
    assert_allclose(shortlist.predictions.interval, regressor.predict_interval(X[shortlist.rows], 0.8))
    in_range = gpuforest.screen(regressor, X, 5, target_range=(4, 5))
    assert_allclose(in_range.scores, np.sort(np.diff(regressor.predict_cdf(X, [4, 5]))[:, 0])[:-6:-1])
    assert len(set(gpuforest.screen(regressor, X, 5, diverse=True, exclude=X[:9]).rows) - set(range(9))) == 5
    with pytest.raises(ValueError, match="std must be 'std_obs'"):
        gpuforest.screen(regressor, X, 5, std="std_mean")


def test_screening_an_imported_model_by_the_names_of_its_targets():
    (X, y), (X_calibration, y_calibration) = [
        (X, pd.DataFrame({"gap": y, "cost": X[:, 2] + y / 20})) for X, y in (TRAINING, CALIBRATION)
    ]
    model = fit_model("xgboost", X, y)
    with pytest.raises(NotCalibratedError, match="only after calibrate"):
        gpuforest.screen(model, X, 5, target=0)
    model.calibrate(X_calibration, y_calibration)
    constrained = gpuforest.screen(model, X, 5, objectives={"gap": "max"}, constraints={"cost": (None, 0.6)})
    assert (constrained.predictions.mean[:, 1] < 0.7).all()
    assert (constrained.predictions.mean[:, 0] > 5).all()
    assert len(gpuforest.screen(model, X, 5, objectives={"gap": "max", "cost": "min"}).rows) == 5

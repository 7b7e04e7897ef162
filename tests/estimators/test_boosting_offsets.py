"""The losses whose score is a logarithm, and offsets."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import gpuforest
from gpuforest import BaggingRegressor, GradientBoostingClassifier, GradientBoostingRegressor

LOG_LOSSES = ["poisson", "gamma", "tweedie"]


def make_boosting(loss, **parameters):
    return GradientBoostingRegressor(loss, random_state=0, **parameters)


def make_claims(loss, n_rows):
    """Return X, y, the offsets and the true rates. The exposure depends on a feature that the rate does not."""
    rng = np.random.default_rng(0)
    X = rng.random((n_rows, 3))
    offset, rate = 3 * X[:, 1] - rng.random(n_rows), np.exp(2 * X[:, 0] - 2)
    mean = rate * np.exp(offset)
    y = {
        "poisson": rng.poisson(mean),
        "gamma": rng.gamma(2, mean / 2),
        "tweedie": rng.gamma(rng.poisson(mean**0.5), mean**0.5),
    }[loss]
    return X, y, offset, rate


@pytest.mark.parametrize("loss", LOG_LOSSES)
def test_offset_separates_the_rate_from_the_exposure(loss):
    X, y, offset, rate = make_claims(loss, 6000)
    model = make_boosting(loss).fit(X, y, offset=offset)
    errors = [np.log(each.predict(X) / rate).std() for each in (model, make_boosting(loss).fit(X, y))]
    assert errors[0] < errors[1] / 3
    predicted = model.predict(X, offset=offset)
    assert_allclose(predicted, model.predict(X) * np.exp(offset))
    assert predicted.sum() == pytest.approx(y.sum(), rel=0.05)


@pytest.mark.parametrize("loss", ["gamma", "tweedie"])
def test_model_does_not_depend_on_the_unit_of_the_target(loss):
    X, y, *_ = make_claims(loss, 300)
    model = make_boosting(loss, n_estimators=5, max_leaf_nodes=4)
    assert_allclose(model.fit(X, y * 1e-9).predict(X) * 1e9, model.fit(X, y).predict(X), rtol=1e-6)


@pytest.mark.parametrize("loss", ["gamma", "tweedie"])
def test_offsets_give_the_same_model_on_each_device_and_from_a_file(loss, device, tmp_path):
    X, y, offset, _ = make_claims(loss, 200)
    model = make_boosting(loss, n_estimators=3, max_leaf_nodes=4, tweedie_variance_power=1.2, device="cpu")
    expected = model.fit(X, y, X[:, 2], offset=offset).predict(X, offset=offset)
    model.set_params(device=device).fit(X, y, X[:, 2], offset=offset).save(tmp_path / "model")
    model = gpuforest.load(tmp_path / "model").set_params(device=device)
    assert_allclose(model.predict(X, offset=offset), expected)
    assert_allclose(list(model.staged_predict(X, offset=offset))[-1], expected)


@pytest.mark.parametrize("loss", ["gamma", "tweedie"])
def test_bagged_members_take_the_loss(loss, device):
    X, y, *_ = make_claims(loss, 300)
    base = make_boosting(loss, n_estimators=4, max_leaf_nodes=4, learning_rate=0.5)
    predicted = BaggingRegressor(base, 4, device=device, random_state=0).fit(X, y).predict(X)
    assert predicted.min() > 0
    assert np.corrcoef(predicted, y)[0, 1] > 0.4


def test_variance_power_reaches_the_loss():
    X, y, *_ = make_claims("tweedie", 100)
    model = make_boosting("tweedie", n_estimators=2, tweedie_variance_power=1.2).fit(X, y)
    losses = gpuforest.losses.Tweedie(1.2).value(y, np.log(next(model.staged_predict(X))))
    assert model.train_loss_[0] == pytest.approx(losses.mean())


def test_total_of_a_skewed_target_is_unbiased():
    rng = np.random.default_rng(0)
    X, y = rng.random((20_000, 5)), rng.gamma(0.3, 1 / 0.3, 5000)
    assert make_boosting("gamma", n_estimators=50).fit(X[:5000], y).predict(X).mean() == pytest.approx(y.mean(), 0.05)


@pytest.mark.parametrize("parameters", [{"loss": "squared_error"}, {"loss": "quantile", "quantile": [0.25, 0.75]}])
def test_offset_of_an_additive_loss_equals_subtracting_it(parameters):
    X, y, offset, _ = make_claims("poisson", 300)
    offset, weights = np.round(8 * offset), np.arange(300) % 3
    model = make_boosting(n_estimators=5, max_leaf_nodes=4, early_stopping=True, **parameters)
    expected = model.fit(X, y - offset, weights).predict(X).T + offset
    assert_allclose(model.fit(X, y, weights, offset=offset).predict(X, offset=offset).T, expected, atol=1e-9)


def test_validation_rows_and_warm_starts_use_their_offsets():
    X, y, offset, _ = make_claims("poisson", 400)
    arguments = {"offset": offset[:300], "X_val": X[300:], "y_val": y[300:], "offset_val": offset[300:]}
    model = make_boosting("poisson", n_estimators=3, early_stopping=False, warm_start=True)
    model.fit(X[:300], y[:300], **arguments).set_params(n_estimators=6).fit(X[:300], y[:300], **arguments)
    losses = gpuforest.losses.Poisson().value(y, np.log(model.predict(X, offset=offset)))
    assert_allclose([model.train_loss_[5], model.validation_loss_[5]], [losses[:300].mean(), losses[300:].mean()])


def test_each_tile_gets_its_own_offsets():
    X, y, offset, _ = make_claims("poisson", 300_000)
    model = make_boosting("squared_error", n_estimators=1).fit(X[:100], y[:100])
    assert_allclose(model.predict(X, offset=offset) - model.predict(X), offset, atol=1e-12)


@pytest.mark.parametrize(
    ("model", "arguments", "message"),
    [
        (make_boosting("gamma"), {"y": [1, 0]}, "found 0, but the gamma loss requires y > 0"),
        (make_boosting("tweedie"), {"y": [1, -1]}, "the Tweedie loss requires y >= 0"),
        (make_boosting("tweedie", tweedie_variance_power=2), {}, r"tweedie_variance_power must be .* \(1, 2\)"),
        (make_boosting("poisson"), {"offset": [0, 365]}, "found 365.0, .* logarithm of the exposure"),
        (make_boosting("auto"), {"offset": [0, np.nan]}, "found NaN, but an offset must be finite"),
        (make_boosting("auto"), {"offset": [0]}, "offset must have 2 rows"),
        (make_boosting("auto"), {"offset": [0, 0], "X_val": [[0]], "y_val": [1]}, "offset_val must be given"),
        (GradientBoostingClassifier(), {"offset": [0, 0]}, "offset must be None for a classifier"),
    ],
)
def test_invalid_input_is_reported(model, arguments, message):
    with pytest.raises(ValueError, match=message):
        model.fit([[0], [1]], **{"y": [1, 2]} | arguments)

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn.metrics import mean_tweedie_deviance

from gpuforest import losses

LOSSES = {
    "squared_error": losses.SquaredError(),
    "absolute_error": losses.AbsoluteError(),
    "relative_error": losses.RelativeError(),
    "huber": losses.Huber(delta=0.7),
    "poisson": losses.Poisson(),
    "gamma": losses.Gamma(),
    "tweedie": losses.Tweedie(1.3),
    "quantile": losses.Quantile(0.3),
    "log_loss": losses.LogLoss(),
}


def make_loss_inputs(name, seed, n_rows=40):
    rng = np.random.default_rng(seed)
    y = rng.integers(0, 2, n_rows) * 1.0 if name == "log_loss" else rng.uniform(0.5, 4, n_rows)
    return y, rng.normal(size=n_rows), rng


@given(st.sampled_from(list(LOSSES)), st.integers(0, 1000))
def test_derivatives_match_finite_differences(name, seed):
    loss, (y, score, _) = LOSSES[name], make_loss_inputs(name, seed)
    value, gradient, hessian = loss.evaluate(y, score)
    assert_allclose([value, gradient], [loss.value(y, score), loss.gradient(y, score)])
    assert_allclose(gradient, (loss.value(y, score + 1e-7) - loss.value(y, score - 1e-7)) / 2e-7, atol=1e-5)
    if name == "tweedie":  # Its hessian is the expected one, which is exact where y is the mean.
        y = np.exp(score)
        gradient = loss.gradient(y, score)
    if hessian is not None:
        assert_allclose(hessian, (loss.gradient(y, score + 1e-6) - gradient) / 1e-6, atol=1e-4)


@pytest.mark.parametrize("name", LOSSES)
@given(st.integers(0, 1000))
def test_line_search_minimizes_the_loss(name, seed):
    loss, (y, score, rng) = LOSSES[name], make_loss_inputs(name, seed, 120)
    leaf, weights, sampled = rng.integers(0, 2, 120) * 2, rng.random(120), rng.random(120) < 0.8

    def sum_by_leaf(values):
        return np.bincount(leaf, values * sampled, 3)

    for _ in range(1 if loss.link == "identity" else 6):  # Newton steps converge when repeated.
        _, gradient, hessian = loss.evaluate(y, score)
        sums = sum_by_leaf(gradient * weights), sum_by_leaf(weights * (1 if hessian is None else hessian))
        step = loss.line_search(y, score, losses.Leaves(3, leaf, weights, sampled, sum_by_leaf, *sums))
        score = score + step[leaf]
    assert step[1] == 0
    best = sum_by_leaf(loss.value(y, score) * weights)
    for change in (-0.5, -0.02, 0.02, 0.5):
        assert (best <= sum_by_leaf(loss.value(y, score + change) * weights) * (1 + 1e-3)).all()


@pytest.mark.parametrize("name", ["poisson", "gamma", "tweedie"])
def test_deviance_is_half_of_scikit_learns(name):
    loss, (y, score, _) = LOSSES[name], make_loss_inputs(name, 0)
    y[:5] *= name == "gamma"
    assert_allclose(2 * loss.value(y, score).mean(), mean_tweedie_deviance(y, np.exp(score), power=loss.power))


@pytest.mark.parametrize("name", [name for name in LOSSES if name not in ("huber", "log_loss")])
def test_intercept_minimizes_the_loss_with_offsets(name):
    loss, (y, offsets, rng) = LOSSES[name], make_loss_inputs(name, 0)
    weights = rng.random(len(y))
    scores = offsets + loss._compute_intercept(y, weights, offsets)
    assert np.argmin([loss.value(y, scores + change) @ weights for change in (0, -0.01, 0.01)]) == 0

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.datasets import make_friedman1
from sklearn.metrics import log_loss

import gpuforest
from gpuforest import GradientBoostingClassifier, GradientBoostingRegressor, losses
from tests.support.models import compute_r2, make_regression_data

REGRESSION_LOSSES = ["squared_error", "absolute_error", "relative_error", "huber", "poisson", "quantile"]


class Quartic(losses.Loss):
    def value(self, y, score):
        return (score - y) ** 4

    def gradient(self, y, score):
        return 4 * (score - y) ** 3

    def line_search(self, y, score, leaves):
        return leaves.mean(y - score, (y - score) ** 2)


def make_boosting(**parameters):
    return GradientBoostingRegressor(**{"random_state": 0, "n_estimators": 30} | parameters)


@pytest.mark.parametrize("loss", [*REGRESSION_LOSSES, Quartic()])
def test_each_loss_reduces_the_training_loss(loss):
    X, y, X_test = make_regression_data()
    model = make_boosting(loss=loss, n_estimators=80).fit(X, y + 3)
    assert compute_r2(model, X_test, 5 * X_test[:, 0] + 3) > 0.95
    assert model.train_loss_[-1] < 0.3 * model.train_loss_[0]


@pytest.mark.cuda
@pytest.mark.parametrize("loss", [*REGRESSION_LOSSES, Quartic()])
def test_cuda_grows_the_same_model(cupy, loss):
    X, y, X_test = make_regression_data(150)
    X[::5, 1], weights = np.nan, X[:, 2] + 0.1
    options = {"loss": loss, "n_estimators": 4, "max_leaf_nodes": 5, "subsample": 0.7, "colsample": 0.6}
    cpu, cuda = (make_boosting(device=device, **options).fit(X, y + 3, weights) for device in ("cpu", "cuda"))
    assert_allclose(cuda.train_loss_, cpu.train_loss_, rtol=1e-3)
    if loss in ("squared_error", "absolute_error", "relative_error", "huber", "quantile"):
        assert_array_equal(cuda.predict(X_test), cpu.predict(X_test))


def test_xor_is_split_only_after_a_perturbation(device):
    X, y = np.array([[0, 0], [0, 1], [1, 0], [1, 1]] * 5), np.array([0.0, 1, 1, 0] * 5)
    model = make_boosting(n_estimators=1, learning_rate=1, max_leaf_nodes=4, min_samples_leaf=1, device=device)
    assert len(model.fit(X, y).tree(0).left) == 1
    y[3::4] += 0.0001
    assert_allclose(model.fit(X, y).predict(X), y, atol=1e-9)
    assert (model.tree(0).left < 0).sum() == 4


def test_quantiles_never_cross(device, emulated):
    rng = np.random.default_rng(0)
    model = make_boosting(
        quantile=[0.5, 0.05, 0.95], n_estimators=4 if emulated else 200, learning_rate=0.5, device=device
    )
    result = model.fit(rng.random((32, 3)), rng.normal(size=32)).predict(rng.random((200, 3)))
    assert (np.diff(result[:, [1, 0, 2]]) >= 0).all()


def test_quantiles_have_their_nominal_coverage():
    X, y, _ = make_regression_data(8000)
    result = GradientBoostingRegressor(quantile=[0.1, 0.9], random_state=0).fit(X[:4000], y[:4000]).predict(X[4000:])
    assert_allclose((y[4000:, None] < result).mean(0), [0.1, 0.9], atol=0.04)


def test_early_stopping_keeps_the_best_round():
    X, y, X_test = make_regression_data()
    y_test = 5 * X_test[:, 0]
    model = make_boosting(n_estimators=500, n_iter_no_change=10).fit(X, y, X_val=X_test, y_val=y_test)
    staged = list(model.staged_predict(X_test))
    assert len(staged) == model.n_estimators_ < 200
    assert_allclose(model.validation_loss_, np.mean((staged - y_test) ** 2, axis=1))
    assert model.validation_loss_.argmin() == model.n_estimators_ - 1
    assert_array_equal(staged[-1], model.predict(X_test))
    assert_allclose(model.train_loss_[-1], np.mean((model.predict(X) - y) ** 2))


@given(st.integers(0, 1000), st.integers(1, 6), st.sampled_from([3, 255]))
def test_pruning_unused_edges_preserves_predictions(seed, n_estimators, max_bins):
    """`staged_predict` bins with all the edges."""
    rng = np.random.default_rng(seed)
    X = rng.integers(0, [40, 4, 40, 1, 40], (300, 5)).astype(float)
    X[rng.random(X.shape) < [0, 0.1, 0.3, 0.5, 0]] = np.nan
    y = np.nan_to_num(X, nan=60) @ rng.normal(size=5)
    model = GradientBoostingRegressor(n_estimators=n_estimators, max_bins=max_bins, categorical_features=[1])
    queries = np.concatenate([X, X + 0.5, rng.permuted(X, axis=1)])
    assert_allclose(model.fit(X, y).predict(queries), list(model.staged_predict(queries))[-1], atol=1e-9)


@pytest.mark.parametrize(("n_rows", "min_r2"), [(500, 0.84), (20_000, 0.945)])
def test_default_parameters_are_accurate(n_rows, min_r2):
    """The noise caps R² at 0.96."""
    model = GradientBoostingRegressor(random_state=0).fit(*make_friedman1(n_rows, noise=1, random_state=0))
    assert compute_r2(model, *make_friedman1(3000, noise=1, random_state=1)) > min_r2


@pytest.mark.parametrize("estimator", [GradientBoostingRegressor, GradientBoostingClassifier])
def test_warm_start_continues_the_same_model(estimator):
    X, y, X_test = make_regression_data()
    options, y = {"subsample": 0.6, "random_state": 0}, np.digitize(y, [1.5, 3.5])
    warm = estimator(n_estimators=5, warm_start=True, **options).fit(X, y).set_params(n_estimators=12).fit(X, y)
    cold = estimator(n_estimators=12, **options).fit(X, y)
    assert_allclose(warm.train_loss_, cold.train_loss_)
    assert_allclose(warm.fit(X, y).predict(X_test), cold.predict(X_test))
    with pytest.raises(ValueError, match="already run"):
        warm.set_params(n_estimators=3).fit(X, y)


def test_large_trees_predict_their_training_scores():
    X, y, _ = make_regression_data(2000)
    model = make_boosting(n_estimators=3, max_leaf_nodes=300, min_samples_leaf=1).fit(X, y)
    assert (model.tree(0).left < 0).sum() == 300
    assert_allclose(model.train_loss_[-1], np.mean((model.predict(X) - y) ** 2))


def sum_error_decrease(tree, X, residuals, node=0):
    """Return, by feature, how much the splits at and below `node` decrease the squared error of `residuals`."""
    decrease, left = np.zeros(X.shape[1]), tree.left[node]
    if left >= 0:
        goes_left = X[:, tree.feature[node]] <= tree.threshold[node]
        decrease[tree.feature[node]] = len(residuals) * residuals.var()
        for child, rows in [(left, goes_left), (left + 1, ~goes_left)]:
            decrease[tree.feature[node]] -= rows.sum() * residuals[rows].var()
            decrease += sum_error_decrease(tree, X[rows], residuals[rows], child)
    return decrease


def test_relevance_is_the_decrease_in_squared_error():
    X, y, _ = make_regression_data()
    X, y = np.c_[X, np.ones(300)], y + 3 * X[:, 1]
    model = make_boosting().fit(X, y)
    previous_predictions = [y.mean(), *model.staged_predict(X)][:-1]
    expected = sum(sum_error_decrease(model.tree(i), X, y - scores) for i, scores in enumerate(previous_predictions))
    assert_allclose(model.variable_relevance_, 100 * expected / expected.max(), rtol=1e-3)
    assert_allclose(model.feature_importances_, [25 / 34, 9 / 34, 0, 0], atol=0.07)
    assert model.variable_relevance_[0] == 100
    assert model.variable_relevance_[3] == 0
    assert model.feature_importances_.sum() == pytest.approx(1)


def test_binary_scores_are_for_the_second_sorted_class():
    X, y, X_test = make_regression_data()
    labels = np.where((y > 2.5) == (y[0] > 2.5), "z", "a")
    model = GradientBoostingClassifier(n_estimators=20).fit(X, labels)
    probabilities = model.predict_proba(X_test)
    assert_allclose(model.decision_function(X_test), np.log(probabilities[:, 1] / probabilities[:, 0]))
    assert_array_equal(model.predict(X_test), model.classes_[probabilities.argmax(1)])
    assert_array_equal(list(model.staged_predict(X_test))[-1], model.predict(X_test))


@pytest.mark.parametrize(
    ("parameters", "y", "message"),
    [
        ({"loss": "relative_error"}, [1, 0, 2], "row 1: found 0"),
        ({"loss": "poisson"}, [1, 2, -1], "row 2: found a negative"),
        ({"loss": "squared_error", "quantile": 0.9}, [1, 2, 3], "is incompatible with"),
    ],
)
def test_invalid_targets_and_parameters_for_the_loss_raise(parameters, y, message):
    with pytest.raises(ValueError, match=message):
        make_boosting(**parameters).fit([[0], [1], [2]], y)


def test_custom_loss_is_saved_without_its_code(tmp_path):
    X, y, X_test = make_regression_data()
    model = make_boosting(loss=Quartic()).fit(X, y)
    model.save(tmp_path / "model")
    assert_array_equal(gpuforest.load(tmp_path / "model").predict(X_test), model.predict(X_test))


@pytest.mark.parametrize("labels", [["z", "a"], ["a", "z"], ["c", "a", "b"]])
def test_staged_predict_proba_equals_models_with_fewer_rounds(device, labels):
    X, y, _ = make_regression_data(60)
    y = np.take(labels, np.argsort(np.argsort(y)) * len(labels) // len(y))
    model = GradientBoostingClassifier(n_estimators=4, max_leaf_nodes=4, device="cpu").fit(X, y)
    expected = [clone(model).set_params(n_estimators=n_rounds).fit(X, y).predict_proba(X) for n_rounds in range(1, 5)]
    stages = list(model.set_params(device=device).staged_predict_proba(X))
    assert_allclose(stages, expected)
    assert_allclose([log_loss(y, probabilities) for probabilities in stages], model.train_loss_)

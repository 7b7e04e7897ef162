"""`PackedBits` gives the results of the unpacked bits."""

import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.model_selection import cross_val_predict

from gpuforest import PackedBits, RandomForestRegressor
from gpuforest.data import bits
from gpuforest.data.sparse_matrices import SparseMatrix
from gpuforest.inference.inputs import open_input
from gpuforest.utils.arrays import to_host
from gpuforest.utils.hashing import hash_rows
from tests.support.models import KINDS, assert_same_predictions, collect_predictions, fit_estimator


def pack(X):
    """The padding is set, since it must be ignored."""
    return PackedBits(np.packbits(np.pad(X, [(0, 0), (0, -X.shape[1] % 8)], constant_values=1), axis=1), X.shape[1])


def make_data(n_rows, n_features, density):
    """In training, feature 5 is always 0 and feature 6 always 1. A fifth of the rows are replicates."""
    rng = np.random.default_rng(0)
    X = (rng.random((n_rows + 20, n_features)) < density).astype(np.uint8)
    X[:, :4] = rng.integers(0, 2, (len(X), 4))
    X[:-4, 5], X[:-2, 6] = 0, 1
    X[: n_rows // 5] = X[n_rows // 5 : 2 * (n_rows // 5)]
    y = 3 * X[:n_rows, 0] + 2.0 * X[:n_rows, -1] + X[:n_rows, 1] + 0.2 * rng.normal(size=n_rows)
    return X[:n_rows], y, np.vstack([X[:3], X[n_rows:]])


@given(n_rows=st.integers(0, 4), n_features=st.integers(1, 300), seed=st.integers(0, 99))
def test_words_hold_the_bits(n_rows, n_features, seed):
    X = np.random.default_rng(seed).integers(0, 2, (n_rows, n_features), np.uint8)
    words = bits.view_words(pack(X).array)
    np.testing.assert_array_equal(bits.take_bits(words, np.arange(n_features)), X)
    np.testing.assert_array_equal(bits.hash_bits(words, n_features), hash_rows(X))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("density", [pytest.param(0.02, marks=pytest.mark.slow), 0.4], ids=["sparse", "dense"])
def test_every_model_fits_and_predicts_as_on_unpacked_bits(kind, density):
    X, y, queries = make_data(120, 75, density)
    expected = collect_predictions(fit_estimator(kind, X, y), queries)
    assert_same_predictions(collect_predictions(fit_estimator(kind, pack(X), y), pack(queries)), expected)


def test_few_set_bits_are_trained_on_as_a_sparse_matrix():
    """test_sparse_input.py checks the models of such a matrix."""
    X = make_data(120, 75, 0.02)[0]
    table = open_input(pack(X)).to_sparse_if_smaller()
    assert isinstance(table, SparseMatrix)
    np.testing.assert_array_equal(table.values.toarray(), X)


@pytest.mark.cuda
@pytest.mark.parametrize("kind", ["forest", "boosting"])
def test_bits_on_a_device(cupy, kind):
    X, y, queries = make_data(50, 43, 0.3)
    parameters = {"novelty": True} if kind == "forest" else {}
    expected = collect_predictions(fit_estimator(kind, X, y, **parameters), queries)
    model = fit_estimator(kind, pack(X), y, "cuda", **parameters)
    assert_same_predictions(collect_predictions(model, pack(queries)), expected)
    predicted = model.predict(PackedBits(cupy.asarray(pack(queries).array), 43))
    assert isinstance(predicted, cupy.ndarray)
    np.testing.assert_allclose(to_host(predicted), expected["predict"])


@pytest.mark.parametrize("parameters", [{"novelty": True}, {"n_projections": 1}, {"categorical_features": [0, 70]}])
def test_parameters_that_read_the_features(parameters):
    X, y, queries = make_data(120, 75, 0.3)
    expected = collect_predictions(fit_estimator("forest", X, y, **parameters), queries)
    assert expected["out_of_range"].any()
    assert_same_predictions(
        collect_predictions(fit_estimator("forest", pack(X), y, **parameters), pack(queries)), expected
    )


@pytest.mark.parametrize("values", [[0, 1, 2], [-1, 0, 0.3, 1], [0, np.nan], [1, 5]])
def test_a_model_of_other_values_predicts_bits(values):
    X = np.random.default_rng(0).choice(values, (100, 9))
    model, queries = fit_estimator("forest", X, np.nan_to_num(X, nan=3).sum(axis=1)), make_data(0, 9, 0.5)[2]
    assert_same_predictions(collect_predictions(model, pack(queries)), collect_predictions(model, queries))


def test_sparse_fingerprints_give_the_same_forest_and_are_not_unpacked():
    X, y, _ = make_data(100, 2048, 0.02)
    forest = RandomForestRegressor(32, max_features=40, novelty=True, device="cpu", n_jobs=1, random_state=0)
    expected = forest.fit(X, y).predict(X)
    np.testing.assert_allclose(forest.fit(pack(X), y).predict(pack(X)), expected)
    queries = pack(np.tile(X, (20, 1)))
    forest.predict_uncertainty(queries[:2])
    tracemalloc.start()
    forest.predict_uncertainty(queries)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 2000 * 2048


def test_rows_can_be_selected_and_explained():
    X, y, queries = make_data(90, 20, 0.3)
    forest = RandomForestRegressor(32, device="cpu", random_state=0)
    np.testing.assert_array_equal(cross_val_predict(forest, pack(X), y, cv=2), cross_val_predict(forest, X, y, cv=2))
    forest.fit(pack(X), y, sample_weight=np.arange(90) % 3)
    np.testing.assert_allclose(forest.predict_contributions(pack(queries)), forest.predict_contributions(queries))
    np.testing.assert_array_equal(forest.apply(pack(queries)), forest.apply(queries))
    assert forest.predict(pack(X)[3]).shape == (1,)
    assert forest.predict(pack(X)[:0]).shape == (0,)


@pytest.mark.parametrize(
    ("array", "n_features", "message"),
    [
        (np.ones((2, 2), bool), None, "must be uint8 with 2 dimensions.*got bool"),
        (np.ones(2, np.uint8), None, r"shape \(2,\)"),
        (np.ones((2, 2), np.uint8), 8, "from 9 to 16 for rows of 2 bytes; got 8"),
        (np.ones((2, 2), np.uint8), 17, "got 17"),
    ],
)
def test_invalid_arguments_raise(array, n_features, message):
    with pytest.raises(ValueError, match=message):
        PackedBits(array, n_features)

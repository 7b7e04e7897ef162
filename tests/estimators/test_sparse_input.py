"""A sparse matrix gives the model of its dense form, in memory that follows its nonzeros."""

import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import gpuforest
from gpuforest.backends import choose_backend
from gpuforest.data.sparse_bins import SparseBins, to_dense_bins
from gpuforest.errors import CellError
from gpuforest.inference.inputs import open_input
from gpuforest.inference.training_data import BinnedDataset

ESTIMATORS = {
    "forest": lambda: gpuforest.RandomForestRegressor(32, bias_correction=True),
    "linear leaves": lambda: gpuforest.RandomForestRegressor(4, leaf_model="linear", min_samples_leaf=20),
    "classifier": lambda: gpuforest.RandomForestClassifier(32),
    "boosting": lambda: gpuforest.GradientBoostingRegressor(n_estimators=5, early_stopping=True),
    "bagging": lambda: gpuforest.BaggingRegressor(gpuforest.GradientBoostingRegressor(n_estimators=2), 3),
}


def make_matrix(n_rows, n_features, n_nonzeros, seed=0):
    rng = np.random.default_rng(seed)
    indices = rng.integers(0, n_rows, n_nonzeros), (n_features * rng.random(n_nonzeros) ** 3).astype(int)
    return sparse.csr_array((rng.normal(size=n_nonzeros), indices), (n_rows, n_features))


@given(st.integers(0, 1000), st.sampled_from([16, 255]), st.sampled_from([None, [1, 30]]))
def test_edges_bins_and_flags_equal_those_of_the_dense_table(seed, max_bins, categorical_features):
    X, queries = (make_matrix(1500, 40, 2500, seed + i).tolil() for i in range(2))
    X[:, 7], X[3, 2], queries[5, 3] = np.arange(1, 1501)[:, None], np.nan, np.nan
    X[:, [1]], queries[::2, 7] = X[:, [1]].toarray().round(), 4
    backend = choose_backend("cpu")
    actual, expected = (
        BinnedDataset.from_table(backend, open_input(table), categorical_features, max_bins)
        for table in (X, X.toarray())
    )
    for name, field in vars(expected.encoder.edges).items():
        assert_array_equal(getattr(actual.encoder.edges, name), field, err_msg=name)
    batch, dense_batch = (actual.encoder.bin_table(backend, open_input(Q)) for Q in (queries, queries.toarray()))
    assert isinstance(batch.X_binned, SparseBins)
    assert_array_equal(to_dense_bins(batch.X_binned), dense_batch.X_binned)
    assert_array_equal(batch.flags, dense_batch.flags)


@pytest.mark.parametrize("name", ESTIMATORS)
@pytest.mark.parametrize("n_nonzeros", [70, 600], ids=["very_sparse", "sparse"])
def test_model_equals_that_of_the_dense_table(device, name, n_nonzeros, monkeypatch):
    monkeypatch.setattr("gpuforest.inference.encoder._FEATURES_PER_TRAVERSAL", n_nonzeros // 100)
    X, queries = make_matrix(150, 60, n_nonzeros), make_matrix(40, 60, 200, seed=1)
    y = np.digitize(X @ np.linspace(1, 0, 60), [-0.2, 0.2])
    queries.data[::9] = np.nan
    actual = ESTIMATORS[name]().set_params(device=device, random_state=0).fit(X, y)
    expected = ESTIMATORS[name]().set_params(device="cpu", random_state=0).fit(X.toarray(), y)
    method = "predict_proba" if name == "classifier" else "predict"
    assert_allclose(getattr(actual, method)(queries), getattr(expected, method)(queries.toarray()), atol=1e-6)


@pytest.mark.parametrize("are_sparse", [(True, False), (False, True)])
def test_validation_rows_may_have_the_other_form(are_sparse):
    tables, y = [make_matrix(200, 60, 600, seed) for seed in range(2)], np.arange(200) % 7.0

    def fit_losses(X, X_val):
        model = gpuforest.GradientBoostingRegressor(n_estimators=3, early_stopping=False, device="cpu")
        return model.fit(X, y, X_val=X_val, y_val=y).model_.boosted.validation_loss

    mixed = (table if is_sparse else table.toarray() for table, is_sparse in zip(tables, are_sparse, strict=True))
    assert_array_equal(fit_losses(*mixed), fit_losses(*tables))


def test_duplicate_entries_are_summed_without_changing_the_input():
    X = sparse.csr_array(([1.0, 2.0, 3.0, 1.0], [0, 0, 0, 0], [0, 2, 3, *[4] * 38]), (40, 5))
    model = gpuforest.RandomForestRegressor(4, bootstrap=False, device="cpu").fit(X, X.toarray()[:, 0])
    assert_array_equal(model.predict(X)[:4], [3, 3, 1, 0])
    assert X.nnz == 4


def test_infinity_names_its_cell():
    X = make_matrix(50, 40, 30).tolil()
    X[17, 33] = np.inf
    with pytest.raises(CellError) as raised:
        gpuforest.RandomForestRegressor(2, device="cpu").fit(X, np.arange(50))
    assert (raised.value.row, raised.value.column) == (17, 33)


@pytest.mark.parametrize("name", ["forest", "classifier", "boosting"])
def test_memory_follows_the_nonzeros(device, name):
    X = make_matrix(5000, 20_000, 4000)
    model, y = ESTIMATORS[name]().set_params(device=device, n_jobs=1, max_depth=4), np.arange(5000) % 3
    model.fit(X, y).set_params(device="cpu").predict(X)  # Compiles the kernels.
    tracemalloc.start()
    model.set_params(device=device).fit(X, y).set_params(device="cpu").predict(X)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 5000 * 20_000 * 2 / 3  # A third of the dense bins.

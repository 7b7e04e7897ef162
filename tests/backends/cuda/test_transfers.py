"""A fit keeps its arrays by row on the device, by the emulator's counts of transferred bytes."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gpuforest

pytestmark = pytest.mark.cuda

SAMPLE_LIMITS = [
    "data.bootstrap.MAX_PERMUTED_GROUPS",
    "training.calibration.MAX_POOLED_ROWS",
    "training.class_calibration.MAX_POOLED_ROWS",
    "training.class_calibration.MAX_SCORED_ROWS",
    "training.error_model.MAX_SAMPLE_ROWS",
    "uncertainty.distribution_fit.MAX_DISTRIBUTION_ROWS",
    "uncertainty.label_sets.MAX_SCORED_ROWS",
    "uncertainty.label_sets._MIN_CLASS_ROWS",
]
ESTIMATORS = {
    # The bytes for each row that the model keeps, besides its trees: blocks, weights and out-of-bag means, and
    # a regressor's targets and out-of-bag standard deviations.
    "regressor": (gpuforest.RandomForestRegressor, 4 + 8 + 8 + 8 + 8),
    "classifier": (gpuforest.RandomForestClassifier, 4 + 8 + 8),
}


@pytest.mark.parametrize("name", ESTIMATORS)
def test_fit_transfers_only_the_rows_of_its_input_and_of_the_model(cupy, emulator, name, monkeypatch):
    for limit in SAMPLE_LIMITS:  # As for a table that is far larger than any sample.
        monkeypatch.setattr(f"gpuforest.{limit}", 256)
    estimator_class, kept_bytes = ESTIMATORS[name]
    parameters = {"max_features": "oob", "max_depth": 1, "n_blocks": 16, "categorical_features": [0], "random_state": 0}
    transfers = []
    for n_rows in (3000, 6000):
        rng = np.random.default_rng(0)
        X, weights = rng.integers(0, [5, 100, 100, 100], (n_rows, 4)).astype(np.float32), rng.random(n_rows) + 1
        y = X[:, 0] % 2 + rng.normal(size=n_rows)
        y = y > 0.5 if name == "classifier" else y
        model, device_X = estimator_class(32, device="cuda", **parameters), cupy.asarray(X)
        emulator.reset()
        tree_bytes = count_tree_downloads(monkeypatch)
        model.fit(device_X, y, weights)
        transfers.append([emulator.uploaded_bytes, emulator.downloaded_bytes - sum(tree_bytes)])
    uploaded, downloaded = np.diff(transfers, axis=0)[0] / 3000
    assert uploaded <= 8 + 8 + 4 + 1  # Targets and weights; or labels, and weights with and without class weights.
    assert downloaded <= kept_bytes + 4 + 1  # The levels of the category are read on the host.

    expected = estimator_class(32, device="cpu", **parameters).fit(X, y, weights)
    assert_array_equal(model.model_.ensemble.trees.nodes, expected.model_.ensemble.trees.nodes)
    method = "predict_set" if name == "classifier" else "predict_interval"
    assert_allclose(getattr(model, method)(X[:9]), getattr(expected, method)(X[:9]), atol=1e-6)


def count_tree_downloads(monkeypatch):
    """Return a list that receives the bytes that each forest downloads while it grows."""
    from gpuforest.backends.cuda import backend, forest

    sizes, emulator = [], backend.cupy.emulated

    def grow_forest(*arguments):
        before = emulator.downloaded_bytes
        result = forest.grow_forest(*arguments)
        sizes.append(emulator.downloaded_bytes - before)
        return result

    monkeypatch.setattr(backend.CudaBackend, "grow_forest", staticmethod(grow_forest))
    return sizes


def test_quantiles_take_few_launches_and_no_download(cupy, emulator, forest):
    model, X = (
        gpuforest.RandomForestRegressor(**forest.get_params()),
        cupy.asarray(np.random.default_rng(0).random((500, 3))),
    )
    model.fit(X.get(), forest.predict(X.get()).round()).set_params(device="cuda")
    counts = []
    for call in (
        model.predict,
        lambda X: model.predict_quantiles(X, np.linspace(0.1, 0.9, 9)),
        lambda X: model.predict_cdf(X, [1, 2]),
    ):
        call(X)  # Uploads the model.
        emulator.reset()
        call(X)
        counts.append(emulator.launches.total())
        assert emulator.downloaded_bytes < 100
    assert max(counts) <= counts[0] + 50

"""These tests use real worker processes, connected over loopback."""

import copy
import os

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pytest
from distributed import Client, LocalCluster, WorkerPlugin
from numpy.testing import assert_allclose, assert_array_equal
from safetensors.numpy import load_file
from sklearn.base import clone
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import gpuforest
from gpuforest import GradientBoostingRegressor, RandomForestClassifier, RandomForestRegressor


@pytest.fixture(scope="module")
def client():
    cluster = LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        silence_logs=50,
    )
    with cluster, Client(cluster) as client:
        yield client


class CountedForest(RandomForestRegressor):
    """Logs each process in which it is unpickled."""

    def __setstate__(self, state):
        super().__setstate__(state)
        with self.log.open("a") as file:
            print(os.getpid(), file=file)


class KillOneWorker(WorkerPlugin):
    """The first worker to start its second `task` exits immediately, with a result that has not been fetched."""

    def __init__(self, task, marker):
        self.task, self.marker, self.n_started = task, marker, 0

    def transition(self, key, start, finish, **_):
        self.n_started += finish == "executing" and str(key).lstrip("_").startswith(self.task)
        if self.n_started == 2 and not self.marker.exists():
            self.marker.touch()
            os._exit(1)


def test_the_model_is_not_sent_with_each_partition(client, forest, data, tmp_path):
    model = copy.copy(forest)
    model.__class__, model.log = CountedForest, tmp_path / "arrivals"
    result = gpuforest.dask.predict(model, da.from_array(data[2], (50, 2))).compute()
    assert_array_equal(result, forest.predict(data[2]))
    workers = [pid for pid in model.log.read_text().split() if int(pid) != os.getpid()]
    # Usually one for each worker, but the scheduler may move the model's task, or drop an idle replica.
    assert 1 <= len(workers) <= 6  # There are 20 partitions.


def test_frames_keep_their_index(client, frame_forest, measurements):
    table = measurements.set_index(measurements.index * 2)
    frame = dd.from_pandas(table, npartitions=4)
    assert_array_equal(gpuforest.dask.predict(frame_forest, frame).compute(), frame_forest.predict(table))
    result = gpuforest.dask.predict_uncertainty(frame_forest, frame, coverage=0.8).compute()
    assert_array_equal(result.index, table.index)
    assert_array_equal(result[["lower", "upper"]], frame_forest.predict_interval(table, 0.8))

    chosen = gpuforest.dask.screen(frame_forest, frame[frame.dose > 0.5], 5, maximize=False)
    assert_array_equal(chosen.rows, gpuforest.screen(frame_forest, table[table.dose > 0.5], 5, maximize=False).rows)


def test_arrays_give_error_bars(client, forest, data):
    result = gpuforest.dask.predict_uncertainty(forest, da.from_array(data[2], 300)).compute()
    assert_array_equal(result.std_mean, forest.predict_uncertainty(data[2]).std_mean)


def test_auto_ensemble_predicts_on_the_workers(client, data):
    model = gpuforest.AutoEnsembleRegressor(4, device="cpu", random_state=0).fit(*data[:2])
    assert_allclose(gpuforest.dask.predict(model, da.from_array(data[2], 300)).compute(), model.predict(data[2]))


def test_classifier_fits_from_collections(client, measurements):
    X, y = measurements[["dose", "y"]], measurements.country
    local = RandomForestClassifier(9, device="cpu", random_state=0).fit(X, y)
    distributed = gpuforest.dask.fit(clone(local), dd.from_pandas(X, 2), y, client)
    result = gpuforest.dask.predict(distributed, da.from_array(X.to_numpy(), 50), "predict_proba")
    assert result.shape == (120, 3)
    assert_array_equal(result.compute(), local.predict_proba(X))


def test_packed_bits_stay_lazy_and_give_the_results_of_unpacked_rows(client):
    X = np.random.default_rng(0).random((200, 21)) < 0.3
    y, array = X[:, :5].sum(axis=1) + X[:, -1], da.from_array(np.packbits(X, axis=1), (70, 2))
    bits = gpuforest.PackedBits(array, 21)
    assert bits.array is array
    local = RandomForestRegressor(32, novelty=True, device="cpu", random_state=0).fit(X[:90], y[:90])
    model = gpuforest.dask.fit(clone(local), bits[:90], y[:90], client)
    assert_allclose(gpuforest.dask.predict(model, bits).compute(), local.predict(X))
    assert_array_equal(gpuforest.dask.predict_uncertainty(model, bits).compute().novelty, local.predict_novelty(X))
    result = gpuforest.dask.screen(model, bits, 5, diverse=True, exclude=bits[:90])
    assert_array_equal(result.rows, gpuforest.screen(local, X, 5, diverse=True, exclude=X[:90]).rows)


def test_unsupported_estimator_and_collection_raise(client, forest, data):
    with pytest.raises(ValueError, match="forest must be a RandomForestRegressor"):
        gpuforest.dask.fit(GradientBoostingRegressor(), *data[:2], client)
    with pytest.raises(ValueError, match="must be a Dask"):
        gpuforest.dask.predict(forest, data[2])


def test_screen_takes_goals_a_pipeline_and_a_collection_to_exclude(client, data):
    X, y, X_test = data
    forest = RandomForestRegressor(32, device="cpu", random_state=0)
    model = make_pipeline(StandardScaler(), forest).fit(X, np.column_stack([y, X[:, 0]]))
    options = {"objectives": {0: "max", 1: "min"}, "constraints": {1: (None, 0.5)}, "diverse": True}
    candidates = da.from_array(X_test, ((400, 0, 600), 3))
    result = gpuforest.dask.screen(model, candidates, 8, exclude=candidates[:500], **options)
    expected = gpuforest.screen(model, X_test, 8, exclude=X_test[:500], **options)
    assert_array_equal(result.rows, expected.rows)
    assert_array_equal(result.scores, expected.scores)


# These run last, since a restarted worker takes seconds to import the library again.
def test_fit_gives_the_same_model_though_a_worker_dies(client, measurements, tmp_path):
    X, y, extras = measurements[["dose", "country"]], measurements.y, {"groups": np.arange(120) // 3}
    local = RandomForestRegressor(32, bias_correction=True, device="cpu", random_state=0).fit(X, y, **extras)
    client.register_plugin(KillOneWorker("grow", tmp_path / "killed"), name="killer")
    gpuforest.dask.fit(clone(local), X, y, client, **extras).save(tmp_path / "distributed")
    local.save(tmp_path / "local")
    assert (tmp_path / "killed").exists()
    np.testing.assert_equal(load_file(tmp_path / "distributed"), load_file(tmp_path / "local"))


def test_screen_gives_the_same_shortlist_though_a_worker_dies(client, forest, data, tmp_path):
    client.register_plugin(KillOneWorker("screen", tmp_path / "killed"), name="killer")
    result = gpuforest.dask.screen(forest, da.from_array(data[2], 50), 60)
    expected = gpuforest.screen(forest, data[2], 60)
    assert (tmp_path / "killed").exists()
    assert_array_equal(result.rows, expected.rows)
    assert_array_equal(result.scores, expected.scores)

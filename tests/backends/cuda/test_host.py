"""How the host drives the device: waits, memory, streaming, threads and checks."""

import gc
import multiprocessing
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from gpuforest.backends import as_native_array, choose_backend, to_input_device
from gpuforest.backends.cuda import get_device_name
from gpuforest.utils.arrays import to_host
from gpuforest.utils.progress import ignore_progress
from tests.backends.cuda.support import assert_same_arrays, grow_forest
from tests.backends.cuda.test_boosting import run_rounds
from tests.support.jobs import assert_same_forest, make_boosting_problem, make_forest_job

pytestmark = pytest.mark.cuda


def test_a_forest_waits_once_for_each_level_however_many_trees(cuda, emulator):
    forest = grow_forest(cuda, make_forest_job(300, n_trees=12))
    n_levels = emulator.launches["partition_medium_nodes"] + 1
    assert len(forest.trees.values) > 1500
    assert n_levels < 15
    assert emulator.synchronizations <= n_levels + 11  # 3 for sizes, 6 downloads, and 2 to keep the trees resident.


def test_boosting_on_a_small_table_waits_only_to_fetch_its_results(cuda, emulator):
    run_rounds(cuda, make_boosting_problem(200, sampled=True, n_levels=3), n_rounds=5)
    assert emulator.synchronizations == 3  # Splits, level bins and leaf values.


def test_trees_upload_once_and_are_freed_with_their_host_copy(cuda, cpu, emulator):
    job = make_forest_job(300)
    trees, X_binned = grow_forest(cpu, job).trees, cuda.asarray(job.X_binned)
    gc.collect()
    before = emulator.live_bytes
    for _ in range(3):
        cuda.predict_mean_variance(trees, X_binned)
    assert emulator.synchronizations == 2  # For the largest threshold, and for the upload.
    assert emulator.live_bytes - before >= trees.nodes.nbytes
    del trees
    assert emulator.live_bytes == before


@pytest.mark.parametrize("reports_free_memory", [True, False])
def test_a_forest_grows_in_little_memory(cuda, cpu, emulator, reports_free_memory):
    job, progress = make_forest_job(200, n_trees=16), []
    gc.collect()
    emulator.memory_limit = emulator.live_bytes + 100_000
    emulator.reported_free_bytes = None if reports_free_memory else 1 << 30
    assert_same_forest(grow_forest(cuda, job, progress.append), grow_forest(cpu, job))
    assert (emulator.failed_allocations == 0) == reports_free_memory
    assert sum(progress) == 16 > len(progress) - reports_free_memory


def test_a_large_forest_is_transferred_in_chunks(cuda, cpu, monkeypatch):
    monkeypatch.setattr("gpuforest.backends.cuda.transfers.CHUNK_BYTES", 200)
    monkeypatch.setattr("gpuforest.backends.cuda.forest.MAX_BATCH_SAMPLES", 400)
    job = make_forest_job(200, n_trees=5)
    forest = grow_forest(cuda, job)
    assert_same_forest(forest, grow_forest(cpu, job))
    assert_same_arrays(
        [cuda.predict_per_tree(forest.trees, cuda.asarray(job.X_binned))],
        [cpu.predict_per_tree(forest.trees, job.X_binned)],
    )


def test_a_tree_that_cannot_fit_is_an_error(cuda, emulator):
    gc.collect()
    emulator.memory_limit = emulator.live_bytes + 10_000
    with pytest.raises(MemoryError):
        grow_forest(cuda, make_forest_job(200))


def map_numbered_rows(cuda, table, report_progress=ignore_progress, traversals_per_row=1 << 22):
    def compute(values, rows):
        return values * 2, values[:, 0] + cuda.xp.arange(rows.start, rows.stop)

    return cuda.map_rows(
        compute,
        table.__getitem__,
        len(table),
        bytes_per_row=72,
        traversals_per_row=traversals_per_row,
        report_progress=report_progress,
    )


@pytest.mark.parametrize("n_rows", [0, 1, 5000])
@pytest.mark.parametrize("location", ["C", "F", "big-endian", "device"])
def test_results_are_on_the_device_of_the_input(cuda, n_rows, location, monkeypatch):
    monkeypatch.setattr("gpuforest.backends.cuda.transfers.CHUNK_BYTES", 10_000)
    table, progress = np.random.default_rng(0).random((n_rows, 3)), []
    inputs = {"C": table, "F": np.asfortranarray(table), "big-endian": table.astype(">f8")}
    input_array = cuda.asarray(table) if location == "device" else inputs[location]
    results = map_numbered_rows(cuda, input_array, progress.append)
    assert all(type(result) is type(input_array) for result in results)
    assert_same_arrays(results, (table * 2, table[:, 0] + np.arange(n_rows)))
    assert sum(progress) == n_rows
    assert len(progress) == max(1, n_rows // 1000)


@pytest.mark.parametrize("reports_free_memory", [True, False])
def test_a_table_larger_than_the_device_streams_through(cuda, emulator, reports_free_memory, monkeypatch):
    monkeypatch.setattr("gpuforest.backends.cuda.streaming._SMALL_BYTES", 0)  # The whole table is below the default.
    table = np.random.default_rng(0).random((20_000, 3))
    gc.collect()
    emulator.memory_limit = emulator.live_bytes + table.nbytes // 5
    emulator.reported_free_bytes = None if reports_free_memory else 1 << 30
    assert_same_arrays(
        map_numbered_rows(cuda, table, traversals_per_row=1), (table * 2, table[:, 0] + np.arange(20_000))
    )
    assert (emulator.failed_allocations == 0) == reports_free_memory


@pytest.mark.parametrize(
    "error",
    [
        MemoryError("std::bad_alloc"),
        RuntimeError("cudaErrorMemoryAllocation: out of memory"),
        RuntimeError("CUDA_ERROR_OUT_OF_MEMORY: out of memory"),
        RuntimeError("CUBLAS_STATUS_ALLOC_FAILED"),
        RuntimeError("cudaErrorIllegalAddress: an illegal memory access was encountered"),
    ],
    ids=str,
)
def test_every_out_of_memory_error_shrinks_the_tile_and_no_other_error_does(cuda, error):
    table = np.random.default_rng(0).random((100, 3))

    def compute(values, _):
        if len(values) > 30:
            raise error
        return (values * 2,)

    with pytest.raises(RuntimeError, match="Illegal") if "Illegal" in str(error) else nullcontext():
        options = {"bytes_per_row": 1, "traversals_per_row": 1, "report_progress": ignore_progress}
        assert_same_arrays(cuda.map_rows(compute, table.__getitem__, 100, **options), [table * 2])


def test_rows_stream_without_pinned_memory(cuda, cupy, monkeypatch):
    def refuse_to_pin(_):
        raise RuntimeError("cudaErrorMemoryAllocation: out of memory")

    monkeypatch.setattr(cupy.cuda, "alloc_pinned_memory", refuse_to_pin)
    table = np.asfortranarray(np.random.default_rng(0).random((5000, 3)))
    assert_same_arrays(map_numbered_rows(cuda, table), (table * 2, table[:, 0] + np.arange(5000)))


@pytest.mark.parametrize("uses_other_stream", [False, True])
def test_trees_are_freed_only_after_work_on_other_streams(cuda, cpu, cupy, emulator, uses_other_stream):
    job = make_forest_job(100)
    trees, X_binned = grow_forest(cpu, job).trees, cuda.asarray(job.X_binned)
    cuda.predict_mean_variance(trees, X_binned)
    with cupy.cuda.Stream(non_blocking=True) if uses_other_stream else nullcontext():
        cuda.predict_mean_variance(trees, X_binned)
    gc.collect()
    n_waits, live_bytes = emulator.synchronizations, emulator.live_bytes
    del trees
    assert (emulator.synchronizations > n_waits) == uses_other_stream
    assert emulator.live_bytes < live_bytes


def test_a_row_that_cannot_fit_is_an_error(cuda, emulator):
    gc.collect()
    emulator.memory_limit = emulator.live_bytes + 100
    with pytest.raises(MemoryError):
        map_numbered_rows(cuda, np.ones((10, 100)))


def test_an_interrupt_stops_a_stream_of_tiles(cuda):
    progress = []

    def interrupt(count):
        progress.append(count)
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        map_numbered_rows(cuda, np.ones((5000, 3)), interrupt)
    assert len(progress) == 1
    assert (map_numbered_rows(cuda, np.ones((5000, 3)))[0] == 2).all()


def test_threads_share_a_backend(cuda, cpu):
    def fit_and_predict(backend, seed):
        job = make_forest_job(150, seed=seed)
        with backend.activate():
            trees = grow_forest(backend, job).trees
            return backend.map_rows(
                lambda X_binned, rows: (backend.predict_mean_variance(trees, X_binned.T.copy()).variance,),
                job.X_binned.T.__getitem__,
                150,
                bytes_per_row=1,
                traversals_per_row=1 << 27,
                report_progress=ignore_progress,
            )[0]

    with ThreadPoolExecutor(4) as threads:
        actual = list(threads.map(fit_and_predict, [cuda] * 8, range(8)))
    assert_same_arrays(actual, [fit_and_predict(cpu, seed) for seed in range(8)])


@pytest.mark.parametrize("protocol", [["__cuda_array_interface__"], ["__dlpack__", "__dlpack_device__"]])
def test_foreign_device_arrays_are_viewed_without_a_copy(cupy, protocol):
    array = cupy.arange(6.0)
    foreign = type("Foreign", (), {name: getattr(array, name) for name in protocol})()
    view = as_native_array(foreign)
    assert view.data.ptr == array.data.ptr
    moved = to_input_device(np.ones(2), view)
    assert isinstance(moved, cupy.ndarray)
    assert_array_equal(to_host(moved), 1)


def test_a_launch_checks_its_arguments(cuda, cupy):
    from gpuforest.backends.cuda.device_trees import program

    nodes, result = cupy.zeros(4, np.uint64), cupy.zeros(1, np.uint32)
    rows = program.make_struct("BinnedRows", bins=None, n_rows=0, n_features=0)
    program.launch("find_max_threshold", 1, nodes, 4, result)
    for kernel, *arguments in [
        ("find_max_threshold", nodes, 4),
        ("find_max_threshold", nodes, 4.0, result),
        ("find_max_threshold", nodes, 4, nodes),
        ("find_max_threshold", nodes, 4, np.zeros(1, np.uint32)),
        ("find_max_threshold", nodes[::2], 2, result),
        ("pack_rows", rows),
    ]:
        with pytest.raises(TypeError):
            program.launch(kernel, 1, *arguments)
    with pytest.raises(OverflowError):
        program.launch("find_max_threshold", 1, nodes, 1 << 63, result)
    with pytest.raises(TypeError, match="n_features"):
        program.make_struct("BinnedRows", bins=None)


def test_the_emulator_is_not_named_as_a_gpu(cuda, emulator):
    assert "not a GPU" in get_device_name(cuda)


def test_a_missing_device_is_an_error(cupy):
    with pytest.raises(ValueError, match="no device cuda:99"):
        choose_backend("cuda:99")


def _open_in_child(messages):
    try:
        messages.put(choose_backend("cuda").name)
    except RuntimeError as error:
        messages.put(str(error))


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_gets_an_error_that_names_spawn(cuda):
    context = multiprocessing.get_context("fork")
    messages = context.Queue()
    child = context.Process(target=_open_in_child, args=(messages,))
    child.start()
    assert "spawn" in messages.get(timeout=60)
    child.join()


def test_without_cupy_the_package_imports_and_says_what_to_install():
    script = """
import sys
from gpuforest.backends import cuda
assert "cupy" not in sys.modules
sys.modules["cupy"] = None
assert not cuda.is_available()
cuda.open_device(None)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert 'pip install ".[cuda13]"' in done.stderr.splitlines()[-1]

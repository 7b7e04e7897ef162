"""Fitting, predicting and screening on a Dask cluster.

An object that all tasks need is itself a task of the graph, and is not scattered: Dask recomputes the results of
tasks when a worker dies, but scattered data is lost with the worker.
"""

import copy
import pickle
import uuid
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np
from sklearn.base import is_classifier

try:
    import dask
    import dask.array as da
    import dask.dataframe as dd
    import pandas as pd
    from dask.delayed import Delayed, delayed
    from distributed import Client, as_completed
except ImportError as error:
    raise ImportError('gpuforest.dask needs Dask. In a checkout of gpuforest, run `pip install ".[dask]"`.') from error

from gpuforest.backends import choose_backend
from gpuforest.backends.protocol import Backend, ForestJob, GrownForest, ProgressCallback
from gpuforest.data.packed_bits import PackedBits
from gpuforest.estimators.bagged import fit_on_backend
from gpuforest.estimators.base import Estimator, validate_parameters
from gpuforest.estimators.forest import Forest
from gpuforest.estimators.validation import require_one_of
from gpuforest.models.prediction import to_columns
from gpuforest.screening.plan import Plan, make_plan
from gpuforest.screening.pool import CandidatePool, Candidates, merge_pools
from gpuforest.screening.selection import Shortlist, select_shortlist
from gpuforest.utils.arrays import Array, is_on_device, to_host
from gpuforest.utils.progress import ignore_progress

__all__ = ["fit", "predict", "predict_uncertainty", "screen"]

ForestT = TypeVar("ForestT", bound=Forest)

_METHOD = require_one_of("predict", "predict_proba", "decision_function", "predict_novelty", "predict_out_of_range")
_TASKS_PER_THREAD = 3
"""A slow or failed worker then delays only a part of its trees."""
_MERGE_FAN_IN = 16


def _share_value(value: object) -> Delayed:
    """Return one task whose result is `value`. Each worker fetches it once, however many of its tasks need it."""
    return delayed(pickle.loads)(pickle.dumps(value), dask_key_name=f"gpuforest-shared-{uuid.uuid4().hex}")


def _copy_for_workers(model: Estimator) -> Estimator:
    """Dask runs a task on each of a worker's threads, so by default a task uses one thread."""
    return copy.copy(model).set_params(n_jobs=model.n_jobs or 1, verbose=False)


def _share_model(model: Estimator) -> Delayed:
    return _share_value(_copy_for_workers(model))


def _make_meta_inputs(model: Estimator, collection: Any) -> tuple[Any, Any]:
    """Return a model and an empty table from which to infer the type of the results, even without a GPU."""
    table = np.empty((0, collection.shape[1])) if _is_array(collection) else dd.utils.make_meta(collection)
    return copy.copy(model).set_params(device="cpu", verbose=False), table


def _unwrap_bits(value: Any) -> tuple[Any, int | None]:
    """Return the bytes and the number of features of `PackedBits`. For any other value, return it and None."""
    return (value.array, value.n_features) if isinstance(value, PackedBits) else (value, None)


def _wrap_bits(block: Any, n_bits: int | None) -> Any:
    return block if n_bits is None else PackedBits(block, n_bits)


def _is_array(collection: Any) -> bool:
    """Return True for a 2-dimensional Dask array, packed or not, and False for a Dask frame. Otherwise raise."""
    collection, _ = _unwrap_bits(collection)
    if isinstance(collection, dd.DataFrame) or (isinstance(collection, da.Array) and collection.ndim == 2):
        return isinstance(collection, da.Array)
    raise ValueError(f"collection must be a Dask frame or a 2-dimensional Dask array; got {type(collection).__name__}.")


def _split_partitions(collection: Any) -> list[Delayed]:
    """Return partitions of complete rows, in order."""
    if not _is_array(collection):
        return list(collection.to_delayed())
    array, n_bits = _unwrap_bits(collection)
    return [delayed(_wrap_bits)(block, n_bits) for block in array.rechunk({1: -1}).to_delayed().ravel()]


def _predict_block(block: Any, model: Estimator, method: str, n_bits: int | None = None) -> Array:
    return getattr(model, method)(_wrap_bits(block, n_bits))


def _predict_partition(partition: pd.DataFrame, model: Estimator, method: str) -> pd.Series | pd.DataFrame:
    result = _predict_block(partition, model, method)
    if result.ndim == 1:
        return pd.Series(result, partition.index, name="prediction")
    return pd.DataFrame(result, partition.index, model.classes_ if is_classifier(model) else None)


def predict(model: Estimator, collection: Any, method: str = "predict") -> Any:
    """Predict a Dask collection, lazily.

    Parameters
    ----------
    model : estimator
        A fitted gpuforest estimator.
    collection : dask.array.Array, dask.dataframe.DataFrame or PackedBits of shape (n_samples, n_features)
        The input samples.
    method : {"predict", "predict_proba", "decision_function"}, default="predict"
        The method of `model` to call. It may also be "predict_novelty" or "predict_out_of_range".

    Returns
    -------
    dask.array.Array, dask.dataframe.Series or dask.dataframe.DataFrame
        An array for an array; a series or a frame with the same index for a frame.

    Examples
    --------
    >>> import dask.array as da
    >>> import gpuforest.dask
    >>> forest = gpuforest.RandomForestRegressor(8, bootstrap=False).fit([[0], [1]], [0, 10])
    >>> gpuforest.dask.predict(forest, da.ones((4, 1), chunks=2)).compute().tolist()
    [10.0, 10.0, 10.0, 10.0]
    """
    _METHOD.check("method", method)
    local_model, empty_table = _make_meta_inputs(model, collection)
    if isinstance(collection, dd.DataFrame):
        meta = _predict_partition(empty_table, local_model, method)
        return collection.map_partitions(_predict_partition, _share_model(model), method, meta=meta)
    meta, (array, n_bits) = _predict_block(empty_table, local_model, method), _unwrap_bits(collection)
    return da.blockwise(
        *(_predict_block, "ik"[: meta.ndim]),
        *(array, "ij", _share_model(model), None, method, None, n_bits, None),
        new_axes={"k": meta.shape[1]} if meta.ndim == 2 else None,
        concatenate=True,
        meta=meta,
    )


def _predict_partition_uncertainty(partition: Any, model: Estimator, coverage: float | None) -> pd.DataFrame:
    columns = to_columns(model.predict_uncertainty(partition, coverage=coverage), model.schema_.target_names)
    return pd.DataFrame({name: to_host(values) for name, values in columns.items()}, getattr(partition, "index", None))


def predict_uncertainty(model: Estimator, collection: Any, coverage: float | None = None) -> dd.DataFrame:
    """Predict a Dask collection with error bars, lazily.

    Parameters
    ----------
    model : AutoEnsembleRegressor, RandomForestRegressor or BaggingRegressor
        A fitted model.
    collection : dask.array.Array, dask.dataframe.DataFrame or PackedBits of shape (n_samples, n_features)
        The input samples.
    coverage : float, default=None
        If given, also compute intervals with this coverage.

    Returns
    -------
    dask.dataframe.DataFrame
        The columns `mean`, `std_obs`, `std_mean` and `out_of_range`; with `coverage`, also `lower` and `upper`; with
        `novelty=True`, also `novelty`. With several targets, a column's name ends in the target's name or index.

    Examples
    --------
    >>> import dask.array as da
    >>> from sklearn.datasets import make_friedman1
    >>> import gpuforest.dask
    >>> X, y = make_friedman1(200, noise=1, random_state=0)
    >>> forest = gpuforest.RandomForestRegressor(32).fit(X, y)
    >>> list(gpuforest.dask.predict_uncertainty(forest, da.from_array(X, 100), coverage=0.9).compute())
    ['mean', 'std_obs', 'std_mean', 'lower', 'upper', 'out_of_range']
    """
    local_model, empty_table = _make_meta_inputs(model, collection)
    meta, shared_model = _predict_partition_uncertainty(empty_table, local_model, coverage), _share_model(model)
    if isinstance(collection, dd.DataFrame):
        return collection.map_partitions(_predict_partition_uncertainty, shared_model, coverage, meta=meta)
    task = delayed(_predict_partition_uncertainty)
    return dd.from_delayed(
        [task(partition, shared_model, coverage) for partition in _split_partitions(collection)], meta
    )


class _PartialResult(NamedTuple):
    """The pool of some consecutive candidates. Rows count from the first, so no length is needed in advance."""

    n_rows: int
    pool: Candidates


def _screen_partition(partition: Any, plan: Plan) -> _PartialResult:
    pool = CandidatePool(plan)
    pool.add_batch(partition)
    return _PartialResult(pool.n_rows, pool.get_candidates().map_arrays(to_host))


def _merge_results(results: Sequence[_PartialResult], rows_per_key: int) -> _PartialResult:
    n_rows, parts = 0, []
    for result in results:
        parts.append(result.pool._replace(rows=result.pool.rows + n_rows))
        n_rows += result.n_rows
    return _PartialResult(n_rows, merge_pools(parts, rows_per_key)[0])


def screen(
    model: Any, collection: Any, k: int, acquisition: str | None = None, maximize: bool = True, **options: Any
) -> Shortlist:
    """Select the `k` most promising candidates of a Dask collection. This computes immediately.

    The result is that of `gpuforest.screen` on the same rows.

    Parameters
    ----------
    model : estimator or sklearn.pipeline.Pipeline
        A fitted gpuforest estimator, or a pipeline that ends in one.
    collection : dask.array.Array, dask.dataframe.DataFrame or PackedBits of shape (n_samples, n_features)
        The candidates.
    k : int
        Number of candidates to select.
    acquisition : str, default=None
        The score, as in `gpuforest.screen`.
    maximize : bool, default=True
        Whether a high target is better than a low one.
    **options : dict
        The keyword arguments of `gpuforest.screen`. `exclude` may also be a Dask collection.

    Returns
    -------
    Shortlist
        The selected candidates. `rows` are positions in the whole collection, not index labels.

    Examples
    --------
    >>> import dask.array as da
    >>> import gpuforest.dask
    >>> forest = gpuforest.RandomForestRegressor(8, bootstrap=False).fit([[0], [1], [2]], [0, 10, 20])
    >>> candidates = da.from_array([[0], [1], [0], [2]], chunks=2)
    >>> gpuforest.dask.screen(forest, candidates, k=2, acquisition="mean").rows.tolist()
    [3, 1]
    """
    partitions = _split_partitions(collection)
    if dask.is_dask_collection(_unwrap_bits(options.get("exclude"))[0]):
        options["exclude"] = (part.compute() for part in _split_partitions(options["exclude"]))
    plan = make_plan(model, k, acquisition, maximize, **options)
    shared_plan = _share_value(replace(plan, estimator=_copy_for_workers(plan.estimator)))
    results = [delayed(_screen_partition)(partition, shared_plan) for partition in partitions]
    while len(results) > 1:
        groups = [results[start : start + _MERGE_FAN_IN] for start in range(0, len(results), _MERGE_FAN_IN)]
        results = [delayed(_merge_results)(group, plan.rows_per_key) for group in groups]
    return select_shortlist(plan, results[0].compute().pool)


def _grow_trees(X_binned: Array, job: ForestJob, start: int, stop: int, device: str, n_jobs: int) -> GrownForest:
    is_dense = isinstance(X_binned, np.ndarray)
    backend = choose_backend(device if is_dense else "cpu", n_jobs)
    with backend.activate():
        job = replace(job.select(start, stop), X_binned=backend.asarray(X_binned) if is_dense else X_binned)
        return backend.grow_forest(job, ignore_progress)


class _ClusterBackend:
    """Grows forests on the workers, and delegates every other operation to a local backend."""

    def __init__(self, client: Client, device: str, n_jobs: int | None) -> None:
        self._client, self._device, self._n_jobs = client, device, n_jobs or 1
        self._local_backend = choose_backend("cpu" if device == "cpu" else "auto", n_jobs)
        self._X_binned: Array = None
        self._X_binned_future: Any = None

    def __getattr__(self, name: str) -> Any:
        return getattr(self._local_backend, name)

    def grow_forest(self, job: ForestJob, report_progress: ProgressCallback) -> GrownForest:
        client, n_trees = self._client, len(job.bags)
        if job.X_binned is not self._X_binned:  # The tuning runs, the forest and its bias correction share one table.
            on_host = to_host(job.X_binned) if is_on_device(job.X_binned) else job.X_binned
            self._X_binned, self._X_binned_future = job.X_binned, client.compute(_share_value(on_host))
        host_job = replace(job, X_binned=None, targets=to_host(job.targets), bags=job.bags.to_host())
        job_future = client.compute(_share_value(host_job))
        n_tasks = min(n_trees, _TASKS_PER_THREAD * max(1, sum(client.nthreads().values())))
        shared, settings = (self._X_binned_future, job_future), (self._device, self._n_jobs)
        bounds = pairwise(n_trees * task // n_tasks for task in range(n_tasks + 1))
        futures = [client.submit(_grow_trees, *shared, start, stop, *settings) for start, stop in bounds]
        parts = {}
        try:
            # Each part is transferred while the workers grow the others.
            for future, part in as_completed(futures, loop=client.loop, with_results=True):
                parts[future] = part
                report_progress(len(part.trees))
            return GrownForest.join([parts[future] for future in futures])
        finally:
            client.cancel(futures)


def fit(forest: ForestT, X: Any, y: Any, client: Client, sample_weight: Any = None, groups: Any = None) -> ForestT:
    """Fit a forest in place, with its trees distributed over the workers. The result equals that of `forest.fit`.

    Every tree may use every row, so the table must fit in the client's memory, and its 16-bit bins in each worker's.

    Parameters
    ----------
    forest : RandomForestRegressor or RandomForestClassifier
        The estimator to fit.
    X : array-like, dataframe or Dask collection of shape (n_samples, n_features)
        The training samples.
    y : array-like or Dask collection of shape (n_samples,) or (n_samples, n_targets)
        The targets or labels.
    client : distributed.Client
        The client of the cluster.
    sample_weight : array-like or Dask collection of shape (n_samples,), default=None
        Non-negative weights.
    groups : array-like or Dask collection of shape (n_samples,), default=None
        Samples with the same value are resampled together.

    Returns
    -------
    RandomForestRegressor or RandomForestClassifier
        `forest`, fitted.

    Examples
    --------
    >>> from distributed import Client
    >>> import gpuforest.dask
    >>> with Client(processes=False, dashboard_address=None) as client:
    ...     forest = gpuforest.dask.fit(gpuforest.RandomForestRegressor(8), [[0], [1]], [0, 1], client)
    >>> forest.n_features_in_
    1
    """
    if not isinstance(forest, Forest):
        raise ValueError(
            f"forest must be a RandomForestRegressor or a RandomForestClassifier; got a {type(forest).__name__}."
        )
    validate_parameters(forest)  # Before any collection is computed.
    inputs = [
        _wrap_bits(client.compute(value, sync=True) if dask.is_dask_collection(value) else value, n_bits)
        for value, n_bits in map(_unwrap_bits, (X, y, sample_weight, groups))
    ]
    fit_on_backend(forest, cast(Backend, _ClusterBackend(client, forest.device, forest.n_jobs)), *inputs)
    return forest

"""The bounded pool of candidates from which the shortlist is selected.

It holds the best few candidates by each of some keys. A key depends only on its row, and a tie goes to the lower row
index, so the pool does not depend on how the candidates are batched or on the order in which pools are merged.
"""

import threading
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from gpuforest.backends.protocol import Backend
from gpuforest.data.cell_errors import renumber_error_rows
from gpuforest.estimators.base import make_context
from gpuforest.inference.batch import Batch
from gpuforest.inference.inputs import open_input
from gpuforest.screening.diversity import SAMPLING_STRIDES, sample_keys
from gpuforest.screening.hypervolume import Objectives
from gpuforest.screening.plan import Plan
from gpuforest.screening.row_identity import find_first_copies, hash_features
from gpuforest.screening.surrogates import make_surrogate
from gpuforest.utils.arrays import Array, get_namespace

_BYTES_PER_KEY = 48
_GREEDY_CHUNK_ROWS = 512
"""Greedy selection requires thousands of values for each candidate, so they are computed in chunks."""


class Candidates(NamedTuple):
    """Arrays by candidate, all on one device."""

    rows: Array
    keys: Array
    """(candidates, keys). NaN where a key does not rank the candidate."""
    details: dict[str, Array]
    """The fields of `Prediction`, and what else the plan requires: "log_feasibility", "dominance", "embedding" and
    "hash"."""

    @classmethod
    def join(cls, parts: Sequence["Candidates"]) -> "Candidates":
        concatenate, (rows, keys, details) = get_namespace(parts[0].rows).concatenate, zip(*parts, strict=True)
        joined = {name: concatenate([each[name] for each in details]) for name in details[0]}
        return cls(concatenate(rows), concatenate(keys), joined)

    def map_arrays(self, function: Callable[[Array], Array]) -> "Candidates":
        details = {name: function(values) for name, values in self.details.items()}
        return Candidates(function(self.rows), function(self.keys), details)

    def take(self, indices: Array) -> "Candidates":
        return self.map_arrays(lambda values: values[indices])


class _Cutoffs(NamedTuple):
    """For each key, the last candidate that the pool retains. The arrays are (keys, 1)."""

    keys: Array
    rows: Array

    def find_better_rows(self, keys: Array, rows: Array) -> Array:
        """Return indices into `keys`, which is (keys, rows)."""
        xp = get_namespace(keys)
        indices = xp.flatnonzero((keys >= self.keys).any(axis=0))
        keys, rows = keys[:, indices], rows[indices]
        return indices[((keys > self.keys) | ((keys == self.keys) & (rows < self.rows))).any(axis=0)]


def _find_best(keys: Array, rows: Array, hashes: Array | None, rows_per_key: int) -> tuple[Array, _Cutoffs]:
    """Return the indices of the best candidates by any of `keys`, (candidates, keys).

    `hashes` is given for a diverse batch. Only the first of several copies then counts. For the keys of `sample_keys`,
    so does only the first of several equal keys, which usually belong to rows that the model cannot tell apart.
    """
    xp, n_keys = get_namespace(keys), keys.shape[1]
    order = xp.argsort(rows)
    order = order if hashes is None else order[find_first_copies(hashes[order])]
    cutoffs = _Cutoffs(xp.full((n_keys, 1), -np.inf), xp.full((n_keys, 1), np.iinfo(np.int64).max))
    is_best = xp.zeros(len(rows), bool)
    for index, column in enumerate(keys.T):
        ranked = order[~xp.isnan(column[order])]
        if hashes is not None and index >= n_keys - len(SAMPLING_STRIDES):
            ranked = ranked[find_first_copies(column[ranked])]
        best = ranked[xp.argsort(-column[ranked], kind="stable")[:rows_per_key]]
        is_best[best] = True
        if len(best) == rows_per_key:
            cutoffs.keys[index], cutoffs.rows[index] = column[best[-1:]], rows[best[-1:]]
    return order[is_best[order]], cutoffs


def merge_pools(parts: Sequence[Candidates], rows_per_key: int) -> tuple[Candidates, _Cutoffs]:
    """Return the pool of all `parts`, ordered by row."""
    joined = Candidates.join(parts)
    indices, cutoffs = _find_best(joined.keys, joined.rows, joined.details.get("hash"), rows_per_key)
    return joined.take(indices), cutoffs


class CandidatePool:
    """Scores batches of candidates on the model's device, and retains only those that may be selected."""

    backend: Backend
    """The first batch determines it."""

    def __init__(self, plan: Plan) -> None:
        self._plan, self._context = plan, make_context(plan.estimator)
        self._surrogate = make_surrogate(plan.estimator.model_)
        self._parts: list[Candidates] = []
        self._cutoffs: _Cutoffs | None = None
        self._lock = threading.Lock()
        self.n_rows = 0
        self.input_array: object = None
        """Of the last batch. It determines the device of the result."""

    def add_batch(self, candidates: Any) -> None:
        plan = self._plan
        table = open_input(plan.transform_candidates(candidates))
        cost = self._surrogate.estimate_cost(bool(plan.goal.member_filters)).add_bytes(_BYTES_PER_KEY * plan.n_keys)
        if not self._parts:
            self.backend = self._context.choose_backend(table, cost)
            self._context = self._context._replace(device=self.backend.name)
            with self.backend.activate():
                self._excluded_hashes = self.backend.asarray(plan.excluded_hashes)
        with renumber_error_rows(lambda row: self.n_rows + row):
            self._context.map_tiles(self._surrogate.encoder, table, self._add_tile, cost, "Screening")
        self.n_rows += table.shape[0]
        self.input_array = table.input_array

    def _add_tile(self, batch: Batch, tile: slice) -> tuple[()]:
        plan, xp = self._plan, batch.backend.xp
        estimate = self._surrogate.estimate_outputs(batch, plan.goal.make_request())
        log_feasibility = plan.goal.constraints.compute_log_probability(estimate)
        keys = plan.goal.compute_keys(estimate, log_feasibility)
        keys = xp.concatenate([keys, sample_keys(keys[0])]) if plan.diverse else keys
        if plan.max_novelty is not None:
            keys = xp.where(self._surrogate.compute_novelty(batch) <= plan.max_novelty, keys, np.nan)
        rows = xp.arange(self.n_rows + tile.start, self.n_rows + tile.stop, dtype=np.int64)
        indices = self._cutoffs.find_better_rows(keys, rows) if self._cutoffs else xp.flatnonzero(~xp.isnan(keys[0]))
        if self._parts and not len(indices):
            return ()
        # The remaining steps are slower, but few rows reach them once the pool is full.
        indices, hashes = self._remove_excluded(batch, indices)
        candidates = Candidates(rows[indices], keys.T[indices], {"hash": hashes} if plan.diverse else {})
        if log_feasibility is not None:
            candidates.details["log_feasibility"] = log_feasibility[indices]
        if len(indices) > plan.rows_per_key * plan.n_keys:
            best, _ = _find_best(candidates.keys, candidates.rows, candidates.details.get("hash"), plan.rows_per_key)
            candidates, indices = candidates.take(best), indices[best]
        parts, chunk_rows = [], _GREEDY_CHUNK_ROWS if plan.is_greedy else plan.rows_per_key
        for start in range(0, max(1, len(indices)), chunk_rows):
            parts.append(candidates.take(slice(start, start + chunk_rows)))
            parts[-1].details.update(self._describe_rows(batch.take(indices[start : start + chunk_rows])))
        self._add_parts(parts)
        return ()

    def _remove_excluded(self, batch: Batch, indices: Array) -> tuple[Array, Array]:
        """Return those of `indices` that are not excluded, and their hashes if the plan uses any."""
        excluded = self._excluded_hashes
        hashes: Array = hash_features(batch.take(indices)) if self._plan.diverse or len(excluded) else None
        if not len(excluded):
            return indices, hashes
        kept = batch.backend.xp.flatnonzero(excluded[batch.backend.xp.searchsorted(excluded[:-1], hashes)] != hashes)
        return indices[kept], hashes[kept]

    def _describe_rows(self, batch: Batch) -> dict[str, Array]:
        plan, goal, surrogate = self._plan, self._plan.goal, self._surrogate
        details = dict(vars(surrogate.predict(batch, plan.interval_levels)))
        if isinstance(goal.criterion, Objectives):
            estimate = surrogate.estimate_outputs(batch, goal.make_request(includes_points=True))
            details["dominance"] = goal.criterion.compute_dominance(estimate.cdf[:, :, 2:])
        if plan.diverse:
            details["embedding"] = surrogate.embed_rows(batch, goal.outputs)
        return {name: values for name, values in details.items() if values is not None}

    def _add_parts(self, new_parts: list[Candidates]) -> None:
        with self._lock:
            parts = self._parts + new_parts
            n_retained, *n_added = (len(part.rows) for part in parts)
            # Merging only when the pool has doubled keeps a large k cheap.
            if sum(n_added) >= n_retained or self._cutoffs is None:
                merged, self._cutoffs = merge_pools(parts, self._plan.rows_per_key)
                parts = [merged]
            self._parts = parts  # Assigned last, since a tile that runs out of device memory is retried.

    def get_candidates(self) -> Candidates:
        """Return the pool so far, ordered by row, on `backend`."""
        if not self._parts:
            raise ValueError("candidates yielded no batches. An iterator can be screened only once.")
        if len(self._parts) > 1:
            with self.backend.activate():
                merged, self._cutoffs = merge_pools(self._parts, self._plan.rows_per_key)
            self._parts = [merged]
        return self._parts[0]

"""The round loop of gradient boosting. Scores stay on the backend from the first round to the last.

The loop trains a batch of independent *runs* on one table: one for each target of a boosted model, or of each
member of a bagged model. Each round grows one tree for each score of each run, and those trees share
every launch.
"""

import functools
import logging
from collections.abc import Callable
from typing import NamedTuple, cast

import numpy as np

from gpuforest.backends.protocol import Backend, BoostingGrower, HostBoostingGrower, ProgressCallback, TreeParams
from gpuforest.data.bootstrap import normalize_weights
from gpuforest.inference.batch import Batch
from gpuforest.losses import Leaves
from gpuforest.objectives import Objective
from gpuforest.training.level_codes import ROUNDS_PER_CODING, LevelCodes, find_crowded_features
from gpuforest.training.split_gains import ROUNDS_PER_NOISE_LEVEL, sum_gains
from gpuforest.training.subsampling import Subsampler
from gpuforest.trees.from_splits import BoostedSplits, build_trees
from gpuforest.trees.layout import Trees
from gpuforest.trees.level_sets import join_boosted_trees
from gpuforest.utils.arrays import Array, get_namespace, to_host
from gpuforest.utils.host_memory import require_host_memory

_BYTES_PER_SCORE, _BYTES_PER_LEAF = 25, 72
_MIN_IMPROVEMENT = 1e-7
"""As a fraction of the best validation loss."""
_ROUNDS_PER_INFO_RECORD = 10

_logger = logging.getLogger("gpuforest.boosting")


class BoostingParams(NamedTuple):
    n_rounds: int
    learning_rate: float
    subsample: float
    colsample: float
    max_features: float
    early_stopping_rounds: int | None
    """Stop after this many rounds without a lower validation loss. None disables early stopping."""
    tree_params: TreeParams
    seeds: list[int]
    """One for each run."""
    logs_losses: bool = False


class BoostingDataset(NamedTuple):
    """The first `n_training_rows` rows are for training, and the others for validation."""

    batch: Batch
    y: np.ndarray
    weights: np.ndarray | None
    """These two are (rows,), or (runs, rows). A run ignores its rows of weight 0."""
    n_training_rows: int
    objective: Objective
    previous_scores: Array | None = None
    """(scores, rows): the sums of the trees that a warm start continues."""
    offsets: np.ndarray | None = None
    """(rows,): a known term of each row's scores, which the trees do not include."""

    def split_rows(self, validation_mask: np.ndarray) -> "BoostingDataset":
        rows = np.argsort(validation_mask, kind="stable")
        device_rows, n_training_rows = self.batch.backend.asarray(rows), int(np.count_nonzero(~validation_mask))
        scores = None if self.previous_scores is None else self.previous_scores[:, device_rows]
        weights = None if self.weights is None else self.weights[rows]
        offsets = None if self.offsets is None else self.offsets[rows]
        return BoostingDataset(
            self.batch.take(device_rows), self.y[..., rows], weights, n_training_rows, self.objective, scores, offsets
        )


class BoostingResult(NamedTuple):
    """The new rounds, up to the last that some run keeps."""

    trees: Trees
    """By round, then run, then score. Those of round 0 include the initial scores, and those past a run's
    `n_kept_rounds` are 0."""
    gains: np.ndarray
    excess_gains: np.ndarray
    """These two are (runs, features), as `sum_gains` returns them."""
    train_loss: np.ndarray
    """(rounds, runs)"""
    validation_loss: np.ndarray
    """Likewise; without rounds if there are no validation rows."""
    n_kept_rounds: np.ndarray
    """(runs,): up to the lowest validation loss with early stopping, and otherwise all."""


def _sum_rows(values: Array) -> Array:
    # CuPy would sum a single long row with one block.
    return values.sum().reshape(1) if len(values) == 1 else values.sum(axis=1)


class _RowSet:
    """The training rows or the validation rows, on the backend."""

    def __init__(
        self, backend: Backend, y: np.ndarray, weights: np.ndarray | None, scores: Array, rows: slice, n_runs: int
    ) -> None:
        self.y, self.scores, self._n_runs = backend.asarray(y[:, rows]), scores[:, rows], n_runs
        self.weights = None if weights is None else backend.asarray(weights[:, rows])
        self.total_weights = self.y.shape[1] if weights is None else weights[:, rows].sum(axis=1)

    def evaluate(
        self, objective: Objective, tree_weights: Array | None = None, span: slice = slice(None)
    ) -> tuple[Array, ...]:
        """As `Objective.evaluate`, with the loss summed by run."""
        arrays = self.y, self.scores, self.weights, tree_weights
        terms, *derivatives = objective.evaluate(*(None if array is None else array[:, span] for array in arrays))
        return _sum_rows(terms.reshape(1, -1) if self._n_runs == 1 else terms), *derivatives

    def compute_mean_losses(self, objective: Objective, totals: list[Array]) -> np.ndarray:
        """Return (rounds, runs) on the host."""
        if not totals:
            return np.empty((0, self._n_runs))
        stacked = totals[0][None] if len(totals) == 1 else get_namespace(self.y).stack(totals)
        return to_host(stacked) / self.total_weights / objective.n_averaged_losses


class _BoostingIteration:
    """Grows a round of trees on the gradients, and computes the next gradients."""

    def __init__(self, objective: Objective, rows: _RowSet, subsampler: Subsampler, params: BoostingParams) -> None:
        self._objective, self._rows = objective, rows
        self._subsampler, self._params = subsampler, params
        self._evaluate: Callable[[], tuple[Array, ...]] = functools.partial(self._evaluate_spans, None)
        # Only the CPU divides the rows into spans, whose derivatives must be joined.
        self._buffers = np.empty((2, *rows.scores.shape) if isinstance(rows.y, np.ndarray) else 0)
        self._default_hessians = self._repeat_by_score(subsampler.tree_weights)

    def _repeat_by_score(self, by_run: Array | None) -> Array | None:
        n_scores = len(self._rows.scores) // len(self._params.seeds)
        return by_run if by_run is None or n_scores == 1 else get_namespace(by_run).repeat(by_run, n_scores, axis=0)

    def attach_grower(self, grower: BoostingGrower, all_scores: Array) -> None:
        """Compute further gradients on the threads of `grower`."""
        rows, kind = self._rows, self._objective.compiled_loss
        if kind is None or not isinstance(all_scores, np.ndarray):
            self._evaluate = functools.partial(self._evaluate_spans, grower)
            return
        arrays = rows.y, all_scores, rows.weights, self._subsampler.tree_weights
        self._evaluate = cast(HostBoostingGrower, grower).bind_loss(kind, *arrays)
        self.update_gradients()  # The kernel rounds differently, and a warm start must repeat a single run exactly.

    def update_gradients(self) -> Array:
        """Compute the gradients and hessians at the current scores. Return each run's total loss."""
        total, *derivatives = self._evaluate()
        self._gradients, self._hessians = [*derivatives, self._default_hessians][:2]
        return total

    def _evaluate_spans(self, grower: BoostingGrower | None) -> tuple[Array, ...]:
        rows = self._rows
        self._objective = self._objective.adapt_to_scores(rows.y, rows.scores, rows.weights)
        first, *others = grower.map_spans(self._evaluate_span) if grower else [self._evaluate_span(slice(None))]
        return sum((total for total, *_ in others), first[0]), *first[1:]

    def _evaluate_span(self, span: slice) -> tuple[Array, ...]:
        total, *derivatives = self._rows.evaluate(self._objective, self._subsampler.tree_weights, span)
        if derivatives[0].shape == self._rows.scores.shape:
            return total, *derivatives
        for buffer, part in zip(self._buffers, derivatives, strict=False):
            buffer[:, span] = part
        return total, *self._buffers[: len(derivatives)]

    def choose_level_codes(self, batch: Batch) -> LevelCodes:
        return LevelCodes.from_gradients(
            batch, self._gradients, self._hessians, self._params.tree_params.min_samples_leaf
        )

    def compute_noise_levels(self) -> Array:
        """Return, for each tree, the expected gain of a fixed split if the gradients are noise."""
        gradients: Array = self._gradients
        hessians = self._hessians
        total_hessians = gradients.shape[1] if hessians is None else _sum_rows(hessians) + 1e-300
        return _sum_rows(gradients * gradients) / total_hessians

    def grow_round(self, grower: BoostingGrower, round_index: int) -> Array:
        """Return the step of each leaf, (trees, leaves)."""
        rows, subsampler, params = self._rows, self._subsampler, self._params
        sampled_rows = self._repeat_by_score(subsampler.sample_rows(round_index))
        if features := subsampler.sample_features(round_index):
            features = features._replace(ranks=features.ranks.repeat(len(rows.scores) // len(params.seeds), axis=0))
        leaf_indices, *sums = grower.grow(self._gradients, self._hessians, sampled_rows, features)
        if l2_regularization := params.tree_params.l2_regularization:
            sums[1] += l2_regularization
        by_row = leaf_indices[:, : rows.scores.shape[1]], subsampler.tree_weights, sampled_rows
        leaves = Leaves(params.tree_params.max_leaves, *by_row, grower.sum_by_leaf, *sums)
        steps = self._objective.compute_steps(rows.y, rows.scores, leaves, params.learning_rate)
        if params.tree_params.monotonic_signs is not None:
            grower.clip_leaf_values(steps, sums[1])
        return steps


class _EarlyStopping:
    """Tracks the best round of each run. A run that has stopped ignores the rounds that others still need."""

    def __init__(self, n_stopping_rounds: int, n_runs: int, initial_losses: np.ndarray | None) -> None:
        self._n_stopping_rounds, self._best_losses = n_stopping_rounds, initial_losses
        self._n_rounds, self.n_kept_rounds = 0, np.zeros(n_runs, np.int64)

    def add_round(self, losses: np.ndarray) -> bool:
        """Return whether every run has stopped."""
        best, is_running = self._best_losses, self._n_rounds - self.n_kept_rounds < self._n_stopping_rounds
        improves = is_running if best is None else is_running & (losses < best - _MIN_IMPROVEMENT * abs(best))
        self._n_rounds += 1
        self.n_kept_rounds[improves] = self._n_rounds
        self._best_losses = losses if best is None else np.where(improves, losses, best)
        return bool(self._n_rounds - self.n_kept_rounds.max() >= self._n_stopping_rounds)


def _prepare_runs(dataset: BoostingDataset, n_runs: int) -> tuple[np.ndarray, np.ndarray | None, np.ndarray]:
    """Return `y`, the normalized weights, and the initial scores of all runs."""
    y, n_train, initial_scores = np.atleast_2d(dataset.y), dataset.n_training_rows, []
    weights = None if dataset.weights is None else np.broadcast_to(dataset.weights, (n_runs, y.shape[1])).copy()
    for run in range(n_runs):
        rows, run_weights = slice(n_train) if weights is None else np.flatnonzero(weights[run, :n_train]), None
        if weights is not None:
            weights[run, rows] = run_weights = normalize_weights(weights[run, rows])
        offsets = None if dataset.offsets is None else dataset.offsets[rows]
        initial_scores.append(dataset.objective.compute_initial_scores(y[run % len(y), rows], run_weights, offsets))
    return y, weights, np.concatenate(initial_scores)


def _require_memory(batch: Batch, params: BoostingParams, n_trees: int) -> None:
    if batch.backend.xp is np:
        remedy = "Use fewer rows, classes or quantiles."
        require_host_memory(_BYTES_PER_SCORE * n_trees * batch.n_rows, f"{n_trees:,} scores for each row", remedy)
    if not params.early_stopping_rounds:
        n_bytes = _BYTES_PER_LEAF * params.n_rounds * n_trees * params.tree_params.max_leaves
        require_host_memory(n_bytes, f"{params.n_rounds * n_trees:,} trees", "Lower n_estimators or max_leaf_nodes.")


def _log_losses(round_number: int, objective: Objective, curves: list[tuple[str, _RowSet, list[Array]]]) -> None:
    level = logging.INFO if round_number == 1 or round_number % _ROUNDS_PER_INFO_RECORD == 0 else logging.DEBUG
    if _logger.isEnabledFor(level):  # Reading a loss synchronizes with the device.
        losses = {name: rows.compute_mean_losses(objective, totals[-1:]) for name, rows, totals in curves if totals}
        text = ", ".join(f"{name} loss {values.mean():.6g}" for name, values in losses.items())
        _logger.log(level, "Round %d: %s", round_number, text)


def run_boosting(
    dataset: BoostingDataset, params: BoostingParams, report_progress: ProgressCallback, first_round: int = 0
) -> BoostingResult | None:
    """Run the rounds from `first_round`. Return None if there are none, or early stopping keeps none."""
    batch, n_train, objective, n_runs = dataset.batch, dataset.n_training_rows, dataset.objective, len(params.seeds)
    backend, xp = batch.backend, batch.backend.xp
    y, weights, initial_scores = _prepare_runs(dataset, n_runs)
    _require_memory(batch, params, len(initial_scores))
    n_trees, scores = len(initial_scores), xp.empty((len(initial_scores), batch.n_rows))
    offsets = 0.0 if dataset.offsets is None else backend.asarray(dataset.offsets)
    scores[:] = xp.asarray(initial_scores)[:, None] + offsets
    training, validation = (
        _RowSet(backend, y, weights, scores, rows, n_runs) for rows in (slice(n_train), slice(n_train, None))
    )
    # An adaptive loss is validated in its initial state, so that rounds are comparable.
    validation_objective = objective.adapt_to_scores(training.y, training.scores, training.weights)
    stopping = initial_losses = None
    if dataset.previous_scores is not None:
        scores[:] = dataset.previous_scores + offsets
    if params.early_stopping_rounds:
        if first_round:
            (initial_losses,) = validation.compute_mean_losses(
                objective, [validation.evaluate(validation_objective)[0]]
            )
        stopping = _EarlyStopping(params.early_stopping_rounds, n_runs, initial_losses)

    shape, training_weights = (n_train, batch.n_features), None if weights is None else weights[:, :n_train]
    subsampler = Subsampler(
        xp, shape, training_weights, params.seeds, params.subsample, params.colsample, params.max_features
    )
    iteration = _BoostingIteration(objective, training, subsampler, params)
    steps: list[Array] = []
    train_totals: list[Array] = []
    validation_totals: list[Array] = []
    noise_levels, phases = [], []
    curves = [("training", training, train_totals), ("validation", validation, validation_totals)]

    def run_rounds(grower: BoostingGrower, rounds: range) -> bool:
        """Return whether every run has stopped."""
        for round_index in rounds:
            if len(steps) % ROUNDS_PER_NOISE_LEVEL == 0:
                noise_levels.append(iteration.compute_noise_levels())
            steps.append(iteration.grow_round(grower, round_index))
            grower.add_leaf_values(scores, steps[-1])
            train_totals.append(iteration.update_gradients())
            if n_train < batch.n_rows:
                validation_totals.append(validation.evaluate(validation_objective)[0])
            report_progress(1)
            if params.logs_losses:
                _log_losses(round_index + 1, objective, curves)
            if stopping and stopping.add_round(validation.compute_mean_losses(objective, validation_totals[-1:])[0]):
                return True
        return False

    initial_train_total = iteration.update_gradients()
    phase_rounds = ROUNDS_PER_CODING if len(find_crowded_features(batch)) else params.n_rounds
    for start in range(first_round, params.n_rounds, phase_rounds):
        codes = iteration.choose_level_codes(batch)
        X_binned = codes.encode_bins(batch.X_binned)
        with backend.open_boosting_grower(X_binned, n_train, codes.code_starts, params.tree_params, n_trees) as grower:
            iteration.attach_grower(grower, scores)
            has_stopped = run_rounds(grower, range(start, min(start + phase_rounds, params.n_rounds)))
            phases.append((codes, grower.get_splits()))
        if has_stopped:
            break
    n_kept_rounds = stopping.n_kept_rounds if stopping else np.full(n_runs, len(steps))
    if not (n_rounds := int(n_kept_rounds.max())):
        return None

    leaf_values = to_host(xp.concatenate(steps[:n_rounds]))
    is_kept = np.repeat(np.arange(n_rounds)[:, None] < n_kept_rounds, n_trees // n_runs)
    leaf_values[~is_kept] = 0
    if not first_round:
        leaf_values[:n_trees] += initial_scores[:, None]
    if not np.isfinite(leaf_values).all():
        raise ValueError(
            f"Boosting produced leaf values that are not finite with learning_rate={params.learning_rate:g}. "
            "Lower learning_rate, or check the loss."
        )
    row_counts = np.full(n_runs, n_train) if training_weights is None else np.count_nonzero(training_weights, axis=1)
    trees, features, gains = _assemble_phases(phases, leaf_values)
    train_loss = training.compute_mean_losses(objective, train_totals[:n_rounds])
    validation_loss = validation.compute_mean_losses(objective, validation_totals[:n_rounds])
    if not is_kept.all():
        (initial_train_loss,) = training.compute_mean_losses(objective, [initial_train_total])
        train_loss = _hold_last_kept_loss(train_loss, initial_train_loss, n_kept_rounds)
        validation_loss = _hold_last_kept_loss(validation_loss, initial_losses, n_kept_rounds)
    return BoostingResult(
        trees,
        *sum_gains(features, gains * is_kept[:, None], to_host(xp.stack(noise_levels)), row_counts, batch.edges),
        train_loss,
        validation_loss,
        n_kept_rounds,
    )


def _hold_last_kept_loss(losses: np.ndarray, initial: np.ndarray | None, n_kept_rounds: np.ndarray) -> np.ndarray:
    """Return (rounds, runs). Only in a warm start, which has `initial` losses, can a run keep no round."""
    rounds = np.minimum(np.arange(1, len(losses) + 1)[:, None], n_kept_rounds)
    return np.take_along_axis(np.vstack([losses[0] if initial is None else initial, losses]), rounds, axis=0)


def _assemble_phases(
    phases: list[tuple[LevelCodes, BoostedSplits]], leaf_values: np.ndarray
) -> tuple[Trees, np.ndarray, np.ndarray]:
    """Return the trees that have `leaf_values`, and the feature and gain of each of their splits."""
    parts, features, gains = [], [], []
    for codes, splits in phases:
        values, leaf_values = np.split(leaf_values, [len(splits.leaf)])
        if len(values):
            splits, level_starts = codes.decode_splits(BoostedSplits(*(field[: len(values)] for field in splits)))
            parts.append(build_trees(splits, values, level_starts))
            features.append(splits.feature)
            gains.append(splits.gain)
    return join_boosted_trees(parts), np.concatenate(features), np.concatenate(gains)

"""Prepares forests for a backend to grow, prunes them, and tunes `max_features`."""

from dataclasses import replace

import numpy as np

from gpuforest.backends.protocol import Backend, ForestJob, ForestParams, GrownForest, ProgressCallback
from gpuforest.data.bootstrap import Bags
from gpuforest.inference.batch import Batch
from gpuforest.inference.training_data import BinnedDataset
from gpuforest.models.ensemble import Ensemble
from gpuforest.training.level_ordering import order_levels
from gpuforest.trees.layout import LeafRows
from gpuforest.trees.pruning import prune_trees
from gpuforest.utils.arrays import Array, compute_offsets, get_namespace, round_significand, to_host
from gpuforest.utils.progress import ignore_progress

NO_DEPTH_LIMIT = 2**31 - 1

_UNPRUNED_ROWS, _MIN_UNPRUNED_TREES = 1 << 25, 16
"""Trees times rows that are grown before they are pruned. Full trees may be far larger than the result."""
_ROWS_PER_PRUNING_TASK = 1 << 18
_DEPTH_PER_HALVING, _MAX_HALVINGS = 4, 3
"""Of `monotonic_gain_factor`. Set from the held-out errors on the benchmarks' regression sets."""
_TUNING_BUDGET = 500_000
"""Trees times rows, for `max_features="oob"`. A small table needs more tuning trees, and they cost little."""
_MIN_TUNING_TREES = 8
_MAX_TUNING_TREES = 64
_MAX_ERROR_RATIO = 1.01
"""Tuning chooses the largest `max_features` whose error is within this factor of the lowest."""


def compute_target_scales(targets: Array) -> np.ndarray | None:
    """Return the divisors that give several targets equal weight in the gain; None for a single target."""
    if targets.ndim == 1 or targets.shape[1] == 1:
        return None
    std = round_significand(to_host(targets.std(axis=0)), 20)
    return np.where(std > 0, std, 1.0)


def _scale_targets(targets: Array) -> tuple[Array, np.ndarray | None]:
    scales = compute_target_scales(targets)
    return targets if scales is None else targets / get_namespace(targets).asarray(scales), scales


def _choose_monotonic_gain_factor(params: ForestParams, n_rows: int) -> float:
    """Return a lower factor for deeper trees, which can split on the constrained features later.

    Such a split bounds all leaves on either side. Near the root, that would clip the effects of the other features.
    """
    max_leaves = min(
        n_rows * params.sample_fraction / max(params.min_samples_leaf, params.min_samples_split / 2),
        1 / (params.min_weight_fraction_leaf or 1 / n_rows),
        (params.pruning and params.pruning.max_leaves) or n_rows,
    )
    depth = min(params.max_depth, int(np.log2(max(max_leaves, 1))))
    return 0.5 ** min(depth // _DEPTH_PER_HALVING, _MAX_HALVINGS)


def _make_job(batch: Batch, targets: Array, bags: Bags, params: ForestParams, rng: np.random.Generator) -> ForestJob:
    n_features, n_levels = batch.n_features, batch.edges.n_levels
    n_outputs = int(targets.max()) + 1 if targets.ndim == 1 else targets.shape[1]
    if params.monotonic_signs is not None and n_outputs > 1:
        raise ValueError(f"monotonic_cst requires a single target for a forest or a bias correction; got {n_outputs}.")
    if params.monotonic_signs is not None:
        params = params._replace(monotonic_gain_factor=_choose_monotonic_gain_factor(params, batch.n_rows))
    if params.sample_fraction < 1:
        bags = bags.reseed_empty_samples(rng, params.sample_fraction)
    min_leaf_weights = None
    if params.min_weight_fraction_leaf:
        min_leaf_weights = params.min_weight_fraction_leaf * params.sample_fraction * bags.sum_weights()
    level_bins = order_levels(batch, targets, n_outputs, bags, rng)
    n_permutations = min(max(2**16 // n_features, 16), 256)
    feature_permutations = rng.permuted(np.tile(np.arange(n_features, dtype=np.int32), (n_permutations, 1)), axis=1)
    return ForestJob(
        batch.X_binned,
        targets,
        n_outputs,
        bags,
        compute_offsets(n_levels),
        level_bins,
        feature_permutations,
        params,
        min_leaf_weights,
    )


def _run_job(backend: Backend, job: ForestJob, report_progress: ProgressCallback) -> GrownForest:
    if job.params.pruning is None:
        return backend.grow_forest(job, report_progress)
    chunk_size = max(_MIN_UNPRUNED_TREES, _UNPRUNED_ROWS // job.X_binned.shape[1])
    chunks = (job.select(start, start + chunk_size) for start in range(0, len(job.bags), chunk_size))
    return GrownForest.join(
        [_prune_forest(backend, chunk, backend.grow_forest(chunk, report_progress)) for chunk in chunks]
    )


def _prune_forest(backend: Backend, job: ForestJob, grown: GrownForest) -> GrownForest:
    bags, limits, task_size = (
        job.bags.to_host(),
        job.params.pruning,
        max(1, _ROWS_PER_PRUNING_TASK // job.X_binned.shape[1]),
    )
    assert limits is not None

    def prune_task(start: int) -> GrownForest:
        stop = min(start + task_size, len(bags))
        rows, stops = zip(
            *(grown.leaf_rows.get_tree_rows(tree, grown.trees) for tree in range(start, stop)), strict=True
        )
        leaf_weights = [
            np.add.reduceat(bags.get_tree_weights(tree, tree_rows), np.append(0, tree_stops[:-1]))
            for tree, tree_rows, tree_stops in zip(range(start, stop), rows, stops, strict=True)
        ]
        leaf_rows = LeafRows(compute_offsets(list(map(len, rows))), np.concatenate(rows), np.concatenate(stops))
        return GrownForest(
            *prune_trees(grown.trees.select(start, stop), leaf_rows, np.concatenate(leaf_weights), limits)
        )

    return GrownForest.join(backend.map(prune_task, range(0, len(bags), task_size)))


def grow_forest(
    batch: Batch,
    targets: Array,
    bags: Bags,
    params: ForestParams,
    rng: np.random.Generator,
    report_progress: ProgressCallback = ignore_progress,
) -> GrownForest:
    """Grow one tree for each bag. `targets` is as in `ForestJob`."""
    targets, scales = _scale_targets(targets)
    grown = _run_job(batch.backend, _make_job(batch, targets, bags, params, rng), report_progress)
    if scales is None:
        return grown
    values = np.multiply(grown.trees.values, scales, out=grown.trees.values)  # They are most of the model.
    return grown._replace(trees=replace(grown.trees, values=values))


def tune_max_features(
    dataset: BinnedDataset, targets: Array, bags: Bags, params: ForestParams, rng: np.random.Generator
) -> int:
    """Choose a third, two thirds or all of the features, by the out-of-bag error of a few trees on all rows."""
    n_features = dataset.batch.n_features
    candidates = sorted({-(-n_features * thirds // 3) for thirds in (1, 2, 3)}, reverse=True)
    tuning_bags = bags.select(0, int(np.clip(_TUNING_BUDGET // len(targets), _MIN_TUNING_TREES, _MAX_TUNING_TREES)))
    if len(candidates) == 1 or not ((tuning_bags.counts == 0).sum(axis=0) >= 2).any():
        return n_features
    xp, targets, n_oob_members = dataset.backend.xp, _scale_targets(targets)[0], tuning_bags.count_oob_members()
    # A small ensemble has extra variance, which would penalize a small max_features.
    extra_variances = 1 / xp.maximum(n_oob_members, 1) - 1 / len(bags)
    job, errors = _make_job(dataset.batch, targets, tuning_bags, params, rng), []
    expected = targets[:, None] == xp.arange(job.n_outputs) if targets.ndim == 1 else targets
    for candidate in candidates:
        candidate_job = replace(job, params=params._replace(max_features=candidate))
        trees = _run_job(dataset.backend, candidate_job, ignore_progress).trees
        mean, variance = Ensemble.from_trees(trees).predict_out_of_bag(dataset, tuning_bags)
        squares = ((expected - mean) ** 2).sum(axis=1) - variance.sum(axis=1) * extra_variances
        errors.append(float((xp.where(n_oob_members >= 2, squares, 0) * bags.weights).sum()))
    max_error = min(errors) + (_MAX_ERROR_RATIO - 1) * abs(min(errors))
    return next(candidate for candidate, error in zip(candidates, errors, strict=True) if error <= max_error)

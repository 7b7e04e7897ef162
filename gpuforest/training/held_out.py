"""Chooses the held-out predictions that calibrate a bagged model.

The out-of-bag prediction of a replicate has seen the other replicates. Its error is that of a query which repeats
a training setting, and is far smaller than the error at a new setting. So the two are calibrated separately.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gpuforest.data.bootstrap import Bags, assign_blocks, normalize_weights
from gpuforest.models.ensemble import Ensemble
from gpuforest.training.bagged_dataset import BaggedDataset
from gpuforest.training.replicates import MIN_REPEATED_FRACTION, Settings
from gpuforest.utils.arrays import Array, to_host

_MIN_REPLICATED_ROWS = 16
_SUFFICIENT_SINGLE_ROWS = 1000
"""Rows without replicates stand in for new settings if they are half of the settings, or this many."""
_N_FOLDS, _FOLD_MEMBERS = 4, 8
"""Otherwise the settings are cross-validated."""
_N_SETTING_BLOCKS = 64
N_SAMPLE_TREES = 24


class HeldOut(NamedTuple):
    """The arrays are on the backend."""

    mean: Array
    variance: Array
    """These two are (training rows, outputs)."""
    rows: Array
    """The rows that are exchangeable with the queries."""
    bags: Bags
    group_ids: Array | None
    """These two keep together the rows that must not inform each other."""


class Replicated(NamedTuple):
    held_out: HeldOut
    mask: Array
    """bool (training rows,): whether a row has a replicate."""
    hashes: np.ndarray
    """uint64, ascending: the training settings whose queries `held_out` describes."""


def draw_sample_bags(bags: Bags, rows: Array, rng: np.random.Generator, n_trees: int = N_SAMPLE_TREES) -> Bags:
    """Return host bags for a small forest on a sample of `rows`, with the blocks of `bags`."""
    sample = bags.take(rows).to_host()
    return replace(sample, weights=normalize_weights(sample.weights)).redraw_counts(rng, n_trees)


def hold_out_rows(
    bagged: BaggedDataset,
    oob_mean: Array,
    oob_variance: Array,
    retrain: Callable[[Bags], Ensemble],
    rng: np.random.Generator,
) -> tuple[HeldOut, Replicated | None]:
    """Return the predictions for new settings, and any for repeated ones. `retrain` fits the model to other bags."""
    settings, xp, rows = bagged.settings, bagged.dataset.backend.xp, bagged.find_calibration_rows()
    out_of_bag = HeldOut(oob_mean, oob_variance, rows, bagged.bags, bagged.group_ids)
    if settings is None or len(settings.hashes) < _N_FOLDS:
        return out_of_bag, None
    # Copies are one observation.
    shares = None if bagged.group_ids is None else 1 / xp.bincount(bagged.group_ids)[bagged.group_ids]
    sizes = xp.rint(xp.bincount(settings.ids, shares))
    mask = (sizes > 1)[settings.ids]
    replicated_rows, single_rows = rows[mask[rows]], rows[~mask[rows]]
    if bagged.count_groups(replicated_rows) < max(_MIN_REPLICATED_ROWS, 2 * MIN_REPEATED_FRACTION * int(sizes.sum())):
        return out_of_bag, None
    # A replicate sees one row fewer of its setting than a query does.
    hashes = to_host(xp.sort(settings.hashes[sizes >= sizes[sizes > 1].min() - 1]))
    replicated = Replicated(out_of_bag._replace(rows=replicated_rows), mask, hashes)
    if bagged.count_groups(single_rows) >= np.clip(len(sizes) / 2, _MIN_REPLICATED_ROWS, _SUFFICIENT_SINGLE_ROWS):
        return out_of_bag._replace(rows=single_rows), replicated
    return _cross_validate_settings(bagged, settings, retrain, rng), replicated


def _cross_validate_settings(
    bagged: BaggedDataset, settings: Settings, retrain: Callable[[Bags], Ensemble], rng: np.random.Generator
) -> HeldOut:
    """Train a few members without each fold of the settings.

    They resample rows as the model's members do. Members that resampled settings would vary more than those.
    """
    bags, xp = bagged.bags.select(0, _N_FOLDS * _FOLD_MEMBERS), bagged.dataset.backend.xp
    setting_blocks, n_setting_blocks = assign_blocks(rng, settings.ids, _N_SETTING_BLOCKS)
    folds, n_blocks = setting_blocks % _N_FOLDS, bags.counts.shape[1]
    is_training_fold = np.arange(len(bags))[:, None] % _N_FOLDS != np.arange(_N_FOLDS)
    counts = np.tile(bags.counts, _N_FOLDS)
    fold_bags = replace(
        bags, counts=counts * is_training_fold.repeat(n_blocks, 1), blocks=folds * n_blocks + bags.blocks
    )
    is_empty = ~fold_bags.counts[:, fold_bags.find_nonempty_blocks()].any(axis=1)
    fold_bags.counts[is_empty] = counts[is_empty]
    evaluation_bags = replace(bags, counts=is_training_fold.astype(np.uint8), blocks=folds)
    mean, variance = retrain(fold_bags).predict_out_of_bag(bagged.dataset, evaluation_bags)
    setting_bags = replace(bags, counts=np.ones((len(bags), n_setting_blocks), np.uint8), blocks=setting_blocks)
    return HeldOut(mean, variance, xp.arange(len(mean)), setting_bags, settings.ids)

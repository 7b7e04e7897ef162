"""Chooses the rows that boosting holds out for early stopping."""

import numpy as np

from gpuforest.inference.training_data import BinnedDataset
from gpuforest.training.replicates import find_settings
from gpuforest.utils.arrays import to_host


def find_replicate_groups(dataset: BinnedDataset, y: np.ndarray) -> np.ndarray | None:
    """Return an index for each row, shared by the copies and replicates that must not validate each other."""
    settings, xp = find_settings(dataset), dataset.backend.xp
    if settings is None:
        return None
    copy_ids = settings.find_copies(dataset.backend.asarray(y))
    other_ids = xp.arange(len(y)) if copy_ids is None else copy_ids
    return to_host(xp.where(settings.find_indivisible_rows(), settings.ids, len(settings.hashes) + other_ids))


def draw_validation_mask(
    y: np.ndarray, group_ids: np.ndarray | None, n_validation_rows: int, is_classification: bool, seed: int
) -> np.ndarray:
    """Hold out whole groups, until they have `n_validation_rows`."""
    group_ids = np.arange(len(y)) if group_ids is None else group_ids
    sizes = np.bincount(group_ids)
    candidates = np.random.default_rng(seed).permutation(np.flatnonzero(sizes))
    if is_classification:  # Every class keeps the first group that has it.
        ranks, first_ranks = np.empty(len(sizes), np.int64), np.full(int(y.max()) + 1, len(candidates) - 1)
        ranks[candidates] = np.arange(len(candidates))
        np.minimum.at(first_ranks, y.astype(np.int64), ranks[group_ids])
        candidates = np.delete(candidates, first_ranks[np.bincount(y.astype(np.int64)) > 0])
    n_groups = np.searchsorted(np.cumsum(sizes[candidates]), n_validation_rows) + 1
    is_held_out = np.zeros(len(sizes), bool)
    is_held_out[candidates[: min(n_groups, np.count_nonzero(sizes) - 1)]] = True
    if not is_held_out.any():
        raise ValueError(
            f"Early stopping cannot hold out any of {len(y)} sample(s) in {np.count_nonzero(sizes)} group(s). "
            "Pass early_stopping=False."
        )
    return is_held_out[group_ids]

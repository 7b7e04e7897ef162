"""Trains a regression forest on rows that lack some of their targets.

Each target gets its own trees. Splits that all targets share would gain little where the targets are related, and
would raise the error by up to a third where they are not.
"""

from dataclasses import replace
from itertools import combinations
from typing import cast

import numpy as np

from gpuforest.backends.protocol import Backend
from gpuforest.data.bootstrap import Bags, cap_weights
from gpuforest.data.targets import find_exact_offset, read_targets
from gpuforest.errors import CellError
from gpuforest.inference.training_data import BinnedDataset, TrainingData
from gpuforest.models.bagged import MIN_CALIBRATION_GROUPS
from gpuforest.models.calibration import Calibration
from gpuforest.models.regression import RegressionModel
from gpuforest.models.separate_calibration import SeparateCalibration
from gpuforest.models.separate_ensemble import SeparateEnsemble
from gpuforest.models.separate_targets import SeparateTargetsModel
from gpuforest.training.bagged_dataset import BaggedDataset, BaggingConfig
from gpuforest.training.error_model import compute_correlation
from gpuforest.training.regression import MemberTrainer, train_on_bags
from gpuforest.training.replicates import find_settings
from gpuforest.trees.layout import LeafRows
from gpuforest.uncertainty.distribution import standardize_errors
from gpuforest.utils.progress import track_progress


def train_separate_targets(
    backend: Backend, data: TrainingData, config: BaggingConfig, trainer: MemberTrainer, rng: np.random.Generator
) -> SeparateTargetsModel:
    """Train and calibrate each target on the rows that have it. `trainer` must train a forest."""
    n_steps, parts = config.n_steps * data.y.shape[1], []
    with data.remap_error_rows(), track_progress("Fitting", n_steps, config.verbose) as report_progress:
        targets = read_targets(data.y, allow_missing=True)
        rows_by_target = _find_observed_rows(targets)
        bagged = BaggedDataset.from_data(backend, data, backend.asarray(targets), config, rng)
        bags, can_calibrate = _fill_empty_bags(bagged.bags.to_host(), rows_by_target, rng), bagged.can_calibrate()
        for target, rows in enumerate(rows_by_target):
            subset = _take_rows(bagged, bags, rows, config.bootstrap and data.groups is None)
            if can_calibrate and not subset.can_calibrate():
                raise ValueError(
                    f"y[{target}] must have values in at least {MIN_CALIBRATION_GROUPS} out-of-bag samples or groups; "
                    f"got {subset.count_groups(subset.find_calibration_rows())}."
                )
            column = backend.asarray(targets[rows, target][:, None])
            offset = find_exact_offset(column)
            column -= backend.asarray(offset)
            parts.append(train_on_bags(subset, column, offset, data, config, trainer, rng, report_progress))
    return _join_parts(parts, rows_by_target, bags)


def _find_observed_rows(targets: np.ndarray) -> list[np.ndarray]:
    """Return the rows that have each target. Raise for a row without a target, or a target with too few rows."""
    is_observed = ~np.isnan(targets)
    if len(empty_rows := np.flatnonzero(~is_observed.any(axis=1))):
        raise CellError("y", int(empty_rows[0]), "every target is NaN, but a row must have at least one.")
    for target, row_count in enumerate(is_observed.sum(axis=0).tolist()):
        if row_count < MIN_CALIBRATION_GROUPS:
            raise ValueError(
                f"y[{target}] has {row_count} value(s) other than NaN, but each target requires at least "
                f"{MIN_CALIBRATION_GROUPS} if any is missing."
            )
    return [np.flatnonzero(column) for column in is_observed.T]


def _fill_empty_bags(bags: Bags, rows_by_target: list[np.ndarray], rng: np.random.Generator) -> Bags:
    """Add a block to each bag that has no row of some target, since a tree requires one."""
    counts = bags.counts.copy()
    for rows in rows_by_target:
        blocks = np.unique(bags.blocks[rows])[bags.restrict_to_rows(rows).find_nonempty_blocks()]
        members = np.flatnonzero(~counts[:, blocks].any(axis=1))
        counts[members, rng.choice(blocks, len(members))] = 1
    return replace(bags, counts=counts)


def _take_rows(bagged: BaggedDataset, bags: Bags, rows: np.ndarray, find_replicates: bool) -> BaggedDataset:
    """`bags` is on the host, and replaces those of `bagged`."""
    backend, encoder, table = bagged.dataset.backend, bagged.dataset.encoder, bagged.dataset.table.take(rows)
    dataset, bags = BinnedDataset(table, encoder, encoder.bin_table(backend, table)), bags.restrict_to_rows(rows)
    return BaggedDataset(
        dataset,
        replace(bags, blocks=backend.asarray(bags.blocks), weights=backend.asarray(bags.weights)),
        None if bagged.group_ids is None else bagged.group_ids[backend.asarray(rows)],
        find_settings(dataset) if find_replicates else None,
    )


def _join_parts(parts: list[RegressionModel], rows_by_target: list[np.ndarray], bags: Bags) -> SeparateTargetsModel:
    def join_columns(columns: list) -> np.ndarray:
        joined = np.full((len(bags.blocks), len(parts)), np.nan)
        for target, (rows, column) in enumerate(zip(rows_by_target, columns, strict=True)):
            joined[rows, target] = column[:, 0]
        return joined

    calibration = oob_std = None
    if all(part.calibration for part in parts):
        oob_std = join_columns([part.oob_std for part in parts])
        correlation = _estimate_correlation(join_columns(list(map(_compute_scores, parts))), cap_weights(bags.weights))
        calibration = SeparateCalibration([cast(Calibration, part.calibration) for part in parts], correlation)
    # Each target's gains become fractions of its variance, so that neither its unit nor its row count matters.
    gains = [cast(np.ndarray, part.gains) / (len(part.targets) * part.targets.var() or 1) for part in parts]
    return SeparateTargetsModel(
        encoder=parts[0].encoder,
        ensemble=SeparateEnsemble(len(bags), len(parts), None, None, parts=[part.ensemble for part in parts]),
        bags=bags,
        bootstrap=parts[0].bootstrap,
        nonzero_weight_mask=parts[0].nonzero_weight_mask,
        gains=np.sum(gains, axis=0),
        leaf_rows=None,
        max_features=None,
        oob_mean=join_columns([part.oob_mean for part in parts]),
        offset=np.concatenate([part.offset for part in parts]),
        targets=join_columns([part.targets for part in parts]),
        y_is_1d=False,
        calibration=calibration,
        oob_std=oob_std,
        target_leaf_rows=[cast(LeafRows, part.leaf_rows) for part in parts],
        target_max_features=np.array([part.max_features for part in parts], np.int64),
    )


def _compute_scores(part: RegressionModel) -> np.ndarray:
    """Return the standardized out-of-bag errors; NaN for an outlier."""
    low, high = part.get_inlier_range()
    is_inlier = (low <= part.targets) & (part.targets <= high)
    return np.where(is_inlier, standardize_errors(part.targets - part.oob_mean, part.oob_std), np.nan)


def _estimate_correlation(scores: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Estimate each entry from the rows that have both scores. It is NaN if those are too few."""
    correlation, is_known = np.eye(scores.shape[1]), np.isfinite(scores)
    for first, second in combinations(range(len(correlation)), 2):
        rows, value = np.flatnonzero(is_known[:, first] & is_known[:, second]), np.nan
        if len(rows) >= MIN_CALIBRATION_GROUPS:
            value = compute_correlation(scores[rows[:, None], [first, second]], weights[rows])[0, 1]
        correlation[first, second] = correlation[second, first] = value
    if np.isnan(correlation).any():
        return correlation
    # Entries from different rows need not form a positive semidefinite matrix.
    eigenvalues, eigenvectors = np.linalg.eigh(correlation)
    factors = eigenvectors * np.sqrt(np.maximum(eigenvalues, 0))
    return compute_correlation(factors.T, np.ones(len(factors)))

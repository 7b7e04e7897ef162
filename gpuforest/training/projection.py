"""Learns oblique features: the directions along which the predictions of a small forest change most.

They are the leading eigenvectors of the expected outer product of its gradients (Trivedi and others, 2014).
"""

from dataclasses import dataclass, replace

import numpy as np

from gpuforest.backends.protocol import ForestParams, GrownForest, ProgressCallback
from gpuforest.data.bin_edges import find_bin_edges
from gpuforest.data.bootstrap import Bags
from gpuforest.data.sparse_bins import take_features
from gpuforest.inference.batch import Batch
from gpuforest.inference.training_data import BinnedDataset
from gpuforest.models.bagged import BaggedModel
from gpuforest.models.basis import Basis
from gpuforest.models.projection import Projection, project_columns
from gpuforest.training.basis import fit_basis, rank_features
from gpuforest.training.forest import NO_DEPTH_LIMIT, compute_target_scales, grow_forest
from gpuforest.training.held_out import draw_sample_bags
from gpuforest.training.regression import MemberTrainer, TrainedMembers
from gpuforest.utils.arrays import Array, round_significand, sample_indices, to_host

_MAX_ROWS, _MAX_GRADIENT_ROWS = 8192, 256
_MAX_COLUMNS, _ROWS_PER_COLUMN = 32, 20
"""The directions are fitted to every target, so they need many rows for each column, or out-of-bag errors would be
too small."""
_STEP = 0.5
"""Of the finite differences, in standard deviations."""
_MAX_BINS = 255


@dataclass(frozen=True)
class ProjectingTrainer:
    """Trains members on the features and their projections."""

    trainer: MemberTrainer
    n_projections: int
    previous: BaggedModel | None = None
    """A warm start keeps the projection of this model."""

    @property
    def is_shift_equivariant(self) -> bool:
        return self.trainer.is_shift_equivariant

    def train_members(
        self,
        dataset: BinnedDataset,
        targets: Array,
        bags: Bags,
        rng: np.random.Generator,
        report_progress: ProgressCallback,
    ) -> TrainedMembers:
        if self.previous is not None:
            projection = self.previous.ensemble.projection
        else:
            projection = fit_projection(dataset, targets, bags, self.n_projections, rng) if self.n_projections else None
        if projection is None:
            return self.trainer.train_members(dataset, targets, bags, rng, report_progress)
        extended = replace(dataset, batch=projection.extend_batch(dataset.batch))
        members = self.trainer.train_members(extended, targets, bags, rng, report_progress)
        return members._replace(
            ensemble=replace(members.ensemble, projection=projection),
            gains=None if members.gains is None else projection.distribute_gains(members.gains),
            retrain=lambda bags: replace(members.retrain(bags), projection=projection),
        )


def fit_projection(
    dataset: BinnedDataset, targets: Array, bags: Bags, n_projections: int, rng: np.random.Generator
) -> Projection | None:
    """Return None if the table has too few rows or numeric features."""
    backend, rows = dataset.backend, sample_indices(rng, dataset.batch.n_rows, _MAX_ROWS)
    max_columns = min(_MAX_COLUMNS, len(rows) // _ROWS_PER_COLUMN)
    features = rank_features(dataset, np.zeros(dataset.batch.n_features), include_categories=False)
    if min(max_columns, len(features)) < 2:
        return None
    sample, targets = dataset.take(rows), targets[backend.asarray(rows)]
    sample_bags, scales = draw_sample_bags(bags, backend.asarray(rows), rng), compute_target_scales(targets)

    def grow_small_forest(batch: Batch, max_features: int, min_samples_leaf: int) -> GrownForest:
        params = ForestParams(max_features, min_samples_leaf, NO_DEPTH_LIMIT, random_thresholds=True)
        return grow_forest(batch, targets, sample_bags, params, rng)

    if len(features) > max_columns:
        gains = grow_small_forest(sample, min(sample.n_features, 4 * _MAX_COLUMNS), 5).gains.sum(axis=0)
        features = rank_features(dataset, gains, include_categories=False)
    basis = fit_basis(dataset, features, max_columns, rng)
    sample = sample._replace(
        edges=sample.edges.select(basis.features), X_binned=take_features(sample.X_binned, basis.features)
    )
    trees = grow_small_forest(sample, len(basis), 1).trees

    points = _step_along_columns(basis, to_host(sample.X_binned)[:, sample_indices(rng, len(rows), _MAX_GRADIENT_ROWS)])
    means = to_host(backend.predict_mean_variance(trees, backend.asarray(points)).means[0]) / (
        1 if scales is None else scales
    )
    gradients = np.subtract(*means.reshape(2, len(basis), -1))
    if not gradients.any():
        return None
    gradients /= abs(gradients).max()
    directions = np.linalg.eigh(gradients @ gradients.T)[1][:, ::-1][:, :n_projections]
    directions = round_significand(directions, 20, np.ones(()))
    values = project_columns(basis, directions, dataset.batch)
    return Projection(basis, directions, find_bin_edges(values, _MAX_BINS, np.zeros(len(values), bool)))


def _step_along_columns(basis: Basis, bins: np.ndarray) -> np.ndarray:
    """Return (columns, 2 * columns * rows): copies of `bins` with one column raised by `_STEP`, then lowered."""
    points = np.tile(bins[:, None, None], (1, 2, len(basis), 1))
    for column, values in enumerate(np.split(basis.values, basis.starts[1:-1])):
        rows = np.flatnonzero(bins[column] < len(values) - 1)
        midpoints, present = (values[:-2] + values[1:-1]) / 2, bins[column, rows]
        points[column, 0, column, rows] = np.maximum(
            np.searchsorted(midpoints, values[present] + _STEP), np.minimum(present + 1, len(midpoints))
        )
        points[column, 1, column, rows] = np.minimum(
            np.searchsorted(midpoints, values[present] - _STEP), np.maximum(present, 1) - 1
        )
    return points.reshape(len(basis), -1)

"""The first steps of every bagged model: binning the table and drawing the bags."""

from typing import Any, NamedTuple

import numpy as np

from gpuforest.backends.protocol import Backend
from gpuforest.data.bin_edges import MAX_BINS
from gpuforest.data.bootstrap import Bags, draw_bags
from gpuforest.inference.training_data import BinnedDataset, TrainingData
from gpuforest.models.bagged import MIN_CALIBRATION_GROUPS, MIN_CALIBRATION_MEMBERS
from gpuforest.models.classification import ClassificationModel
from gpuforest.models.regression import RegressionModel
from gpuforest.training.forest_warm_start import continue_bags
from gpuforest.training.replicates import Settings, find_settings
from gpuforest.utils.arrays import Array


class BaggingConfig(NamedTuple):
    n_members: int
    bootstrap: bool
    n_blocks: int | None
    categorical_features: Any
    verbose: bool | None
    novelty: bool = False
    max_bins: int = MAX_BINS
    n_stages: int = 1
    """How many times the trainer reports each member's progress."""
    previous: RegressionModel | ClassificationModel | None = None
    """The forest that a warm start continues."""
    oob_fraction: float | None = None
    """If given, bags leave out this fraction of the blocks, and have each of the others once."""

    @property
    def n_steps(self) -> int:
        return self.n_members * self.n_stages


class BaggedDataset(NamedTuple):
    """Every array by row is on the backend."""

    dataset: BinnedDataset
    bags: Bags
    group_ids: Array | None
    """From `groups`, or else shared by copies. None if each row is a group."""
    settings: Settings | None
    """None if the table has no replicates, or if `groups` says which rows are independent."""

    @classmethod
    def from_data(
        cls, backend: Backend, data: TrainingData, targets: Array, config: BaggingConfig, rng: np.random.Generator
    ) -> "BaggedDataset":
        group_ids = None if data.groups is None else backend.asarray(data.compute_group_ids())
        dataset = BinnedDataset.from_table(
            backend, data.table, config.categorical_features, config.max_bins, data.target_names
        )
        settings = find_settings(dataset) if config.bootstrap and group_ids is None else None
        if settings and config.n_blocks is not None:
            group_ids = settings.find_copies(targets)
        units = backend.xp.arange(len(targets), dtype=np.int32) if group_ids is None else group_ids
        weights = None if data.weights is None else backend.asarray(data.weights)
        bags = draw_bags(rng, config.n_members, units, weights, config.n_blocks, config.bootstrap, config.oob_fraction)
        if config.previous is not None:
            bags = continue_bags(config.previous, dataset, targets, group_ids, bags, rng)
        return cls(dataset, bags, group_ids, settings)

    def find_calibration_rows(self) -> Array:
        """Return the rows with enough out-of-bag members for a variance."""
        return self.dataset.backend.xp.flatnonzero(self.bags.count_oob_members() >= 2)

    def count_groups(self, rows: Array) -> int:
        if self.group_ids is None or not len(rows):
            return len(rows)
        return int((self.dataset.backend.xp.bincount(self.group_ids[rows]) > 0).sum())

    def can_calibrate(self) -> bool:
        has_enough_members = len(self.bags) >= MIN_CALIBRATION_MEMBERS
        return has_enough_members and self.count_groups(self.find_calibration_rows()) >= MIN_CALIBRATION_GROUPS

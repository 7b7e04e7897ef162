"""The members of a bagged model, of any type."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol

import numpy as np

from gpuforest.data.bootstrap import Bags
from gpuforest.inference import traversal
from gpuforest.inference.batch import Batch, RowCost
from gpuforest.inference.training_data import BinnedDataset
from gpuforest.models.projection import Projection
from gpuforest.trees.layout import Trees
from gpuforest.utils.arrays import Array, get_namespace
from gpuforest.utils.caching import cache_weakly


class BaseMembers(Protocol):
    """Members that are not single trees with constant leaves."""

    def predict_members(self, batch: Batch) -> tuple[Array, Array]:
        """As `traversal.predict_per_tree`."""

    def predict_gradient(self, batch: Batch) -> Array:
        """Return the mean of the members' gradients, (rows, outputs, features)."""

    def estimate_member_cost(self) -> RowCost:
        """Return the cost of one row for one member."""


class EnsembleMoments(NamedTuple):
    """Each field is (rows, outputs)."""

    mean: Array
    """Includes `bias`."""
    variance: Array
    """Between members."""
    bias: Array
    """The mean of the bias correction."""
    missing_value_variance: Array

    @classmethod
    def from_stages(cls, stage_means: Array, variance: Array, missing_value_variance: Array) -> "EnsembleMoments":
        if len(stage_means) == 1:
            return cls(stage_means[0], variance, get_namespace(variance).zeros(variance.shape), missing_value_variance)
        return cls(stage_means[0] + stage_means[1], variance, stage_means[1], missing_value_variance)


class MomentPredictor(Protocol):
    """The part of `Ensemble` that calibration needs."""

    @property
    def n_outputs(self) -> int: ...

    def estimate_cost(self) -> RowCost: ...

    def predict_moments(self, batch: Batch, out_of_bag: tuple[Array, Array] | None = None) -> EnsembleMoments: ...


@dataclass(frozen=True, eq=False)
class Ensemble:
    """A member is a sum of stages: a base member or a tree, and optionally a tree that corrects its bias."""

    n_members: int
    n_outputs: int
    base_members: BaseMembers | None
    trees: Trees | None
    """Stage by stage, `n_members` in each."""
    projection: Projection | None = None
    """Appends the features that the members were also trained on."""

    @classmethod
    def from_trees(cls, trees: Trees) -> "Ensemble":
        return cls(len(trees), trees.n_outputs, None, trees)

    def add_stage(self, trees: Trees) -> "Ensemble":
        """Return an ensemble in which each member has one of `trees` added to it."""
        return replace(self, trees=trees if self.trees is None else Trees.join([self.trees, trees]))

    @property
    def n_tree_stages(self) -> int:
        return 0 if self.trees is None else len(self.trees) // self.n_members

    @cache_weakly
    def get_tree_stages(self) -> list[Trees]:
        if self.trees is None or self.n_tree_stages == 1:
            return [self.trees] if self.trees else []
        return [self.trees.select(start, start + self.n_members) for start in range(0, len(self.trees), self.n_members)]

    def estimate_cost(self, return_members: bool = False) -> RowCost:
        """Return the cost of one row in `predict`."""
        n_bytes, n_traversals = self.base_members.estimate_member_cost() if self.base_members else RowCost()
        if return_members or self.base_members:
            n_bytes += 8 * (3 + 2 * self.n_tree_stages) * self.n_outputs
        n_columns = len(self.projection.basis) if self.projection else 0
        return RowCost(
            n_bytes * self.n_members + 8 * 6 * self.n_outputs + 32 * n_columns,
            (n_traversals + self.n_tree_stages) * self.n_members,
        )

    def extend_batch(self, batch: Batch) -> Batch:
        return self.projection.extend_batch(batch) if self.projection else batch

    def predict_stages(self, batch: Batch) -> tuple[list[Array], Array]:
        """Return each stage's predictions, and the missing-value variance of the first."""
        batch = self.extend_batch(batch)
        results = [self.base_members.predict_members(batch)] if self.base_members else []
        results += [traversal.predict_per_tree(trees, batch) for trees in self.get_tree_stages()]
        return [values for values, _ in results], results[0][1]

    def predict_members(self, batch: Batch) -> Array:
        """Return (members, rows, outputs)."""
        stages, _ = self.predict_stages(batch)
        return sum(stages[1:], stages[0])

    def predict_moments(self, batch: Batch, out_of_bag: tuple[Array, Array] | None = None) -> EnsembleMoments:
        """`out_of_bag` is as in `Backend.predict_mean_variance`."""
        if self.base_members is None and self.trees is not None:
            moments = traversal.predict_mean_variance(
                self.trees, self.extend_batch(batch), self.n_tree_stages, out_of_bag
            )
            return EnsembleMoments.from_stages(*moments)
        oob_mask = None if out_of_bag is None else out_of_bag[0][:, out_of_bag[1]][:, :, None] == 0
        return self._reduce_members(batch, oob_mask)[0]

    def predict(self, batch: Batch, return_members: bool) -> tuple[EnsembleMoments, Array]:
        """Return the moments and, from the same traversal, the members' predictions if requested or else None."""
        return self._reduce_members(batch, None) if return_members else (self.predict_moments(batch), None)

    def _reduce_members(self, batch: Batch, oob_mask: Array | None) -> tuple[EnsembleMoments, Array]:
        stages, missing_value_variance = self.predict_stages(batch)
        stacked = stages[0][None] if len(stages) == 1 else batch.backend.xp.stack(stages)
        stage_means, variance = traversal.compute_mean_variance(stacked, oob_mask)
        return EnsembleMoments.from_stages(stage_means, variance, missing_value_variance), sum(stages[1:], stages[0])

    def predict_out_of_bag(self, dataset: BinnedDataset, bags: Bags) -> tuple[Array, Array]:
        """Return the mean and variance of each training row's out-of-bag members on the backend; NaN if it has none."""
        counts, blocks = dataset.backend.asarray(bags.counts), dataset.backend.asarray(bags.blocks)
        cost = self.estimate_cost()
        mean, variance = dataset.map_tiles(
            lambda batch, rows: self.predict_moments(batch, (counts, blocks[rows]))[:2],
            cost._replace(n_traversals=cost.n_traversals // 3),  # A row is out of bag for about a third of the members.
        )
        if bags.counts.all(axis=0).any():
            is_always_in_bag = bags.count_oob_members() == 0
            mean[is_always_in_bag] = variance[is_always_in_bag] = np.nan
        return mean, variance

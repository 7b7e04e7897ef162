"""The operations that a backend implements. `tests/support/reference.py` defines the trees that it must grow.

`X_binned` is a C-contiguous uint16 array of shape (features, rows) on the backend. If the backend `has_sparse_bins`,
it may also be `SparseBins`, except in `marginalize_missing`.
"""

from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from types import ModuleType
from typing import NamedTuple, Protocol, TypeAlias, TypeVar

import numpy as np

from gpuforest.backends.constants import CompiledLoss
from gpuforest.data.bin_edges import BinEdges
from gpuforest.data.bootstrap import Bags
from gpuforest.data.points import Queries, References
from gpuforest.trees.from_splits import BoostedSplits
from gpuforest.trees.layout import LeafRows, Trees
from gpuforest.trees.pruning import PruningLimits
from gpuforest.trees.split_paths import SplitPaths
from gpuforest.utils.arrays import Array

Item = TypeVar("Item")
Result = TypeVar("Result")
ProgressCallback: TypeAlias = Callable[[int], None]
"""Receives the number of trees or rows completed since its last call."""


class ForestParams(NamedTuple):
    max_features: int
    min_samples_leaf: int
    max_depth: int
    random_thresholds: bool
    min_samples_split: int = 2
    sample_fraction: float = 1.0
    """Multiplies the probability with which a tree keeps each row of its bag."""
    monotonic_signs: np.ndarray | None = None
    """As in `TreeParams`; only for one output. Each leaf's mean is clipped to its node's bounds."""
    monotonic_gain_factor: float = 1.0
    """A power of two. It scales a constrained feature's gain where a node of over `MAX_EXACT_ROWS` rows ranks it."""
    min_weight_fraction_leaf: float = 0.0
    pruning: PruningLimits | None = None
    """Backends ignore these two. `training/forest.py` applies them, before and after the trees grow."""


@dataclass(frozen=True, eq=False)
class ForestJob:
    """One tree to grow for each bag. No bag is empty."""

    X_binned: Array
    targets: Array
    """float64 (rows, outputs); or int32 (rows,) of class indices, which represent one-hot rows. Like the arrays by
    row of `bags`, it is on the host or on the backend."""
    n_outputs: int
    bags: Bags
    level_starts: np.ndarray
    level_bins: np.ndarray
    """As in `Trees`."""
    feature_permutations: np.ndarray
    """int32 (any, features). A node draws features from one permutation, starting at a random index."""
    params: ForestParams
    min_leaf_weights: np.ndarray | None = None
    """float64 (trees,): the least weight of a leaf. A node compares it with its quantized weights."""

    @property
    def has_labels(self) -> bool:
        """If so, the grown trees have sparse values."""
        return self.targets.ndim == 1

    def select(self, start: int, stop: int) -> "ForestJob":
        weights = None if self.min_leaf_weights is None else self.min_leaf_weights[start:stop]
        return replace(
            self, bags=self.bags.select(start, stop), level_bins=self.level_bins[start:stop], min_leaf_weights=weights
        )


class GrownForest(NamedTuple):
    trees: Trees
    leaf_rows: LeafRows
    gains: np.ndarray
    """float64 (trees, features): the decrease in weighted squared error from the splits on each feature."""

    @classmethod
    def join(cls, parts: Sequence["GrownForest"]) -> "GrownForest":
        trees, leaf_rows, gains = zip(*parts, strict=True)
        return cls(Trees.join(trees), LeafRows.join(leaf_rows), np.concatenate(gains))


class Moments(NamedTuple):
    """The moments of the members' predictions; NaN for a row that no member predicts."""

    means: Array
    """float64 (stages, rows, outputs): the mean prediction of each stage."""
    variance: Array
    """float64 (rows, outputs): between members, ddof 1; 0 for a single member."""


class TreeParams(NamedTuple):
    """The limits of one boosted tree."""

    max_leaves: int
    min_samples_leaf: int
    max_depth: int
    l2_regularization: float = 0.0
    """Is added to the hessian sum of each node in the gain."""
    monotonic_signs: np.ndarray | None = None
    """int32 (features,): 1 if the leaf values must not decrease with the feature, -1 if they must not increase."""

    def clamp_limits(self, n_rows: int) -> "TreeParams":
        """Return limits that grow the same trees on `n_rows` rows, and that fit the kernels' 32-bit integers."""
        return self._replace(
            min_samples_leaf=min(self.min_samples_leaf, n_rows + 1), max_depth=min(self.max_depth, self.max_leaves - 1)
        )


class FeatureSample(NamedTuple):
    """The features that the nodes of a batch of boosted trees may split on."""

    ranks: np.ndarray
    """int32 (trees, features): each tree's random order. A tree uses only the ranks below `n_tree_features`."""
    n_tree_features: int
    n_node_features: int
    """A node uses this many consecutive ranks, cyclically, from one that its seed draws."""
    seed: int
    """Each root derives its seed from this as a left child, and a child from its parent's, as in a forest."""


class LeafStatistics(NamedTuple):
    """The leaves of a batch of boosted trees. The arrays are valid until the next batch grows."""

    leaf_indices: Array
    """Unsigned integers (trees, rows): for every row, sampled or not."""
    gradient_sums: Array
    """float64 (trees, max_leaves): `sum_by_leaf(gradients)`."""
    hessian_sums: Array


class BoostingGrower(Protocol):
    """Grows batches of independent best-first trees on one table. Arrays by row are C-contiguous."""

    def grow(
        self, gradients: Array, hessians: Array | None, sampled_rows: Array | None, features: FeatureSample | None
    ) -> LeafStatistics:
        """Grow one batch from the training rows.

        `gradients` and `hessians` are float64 (trees, training rows), multiplied by the sample weights;
        `hessians=None` means 1. `sampled_rows` is a mask of the same shape. None means all rows or features.
        """

    def sum_by_leaf(self, values: Array, first_tree: int = 0) -> Array:
        """Sum float64 (any, training rows) exactly over the sampled rows of each leaf of the last batch.

        Row `i` of `values` belongs to tree `first_tree + i`.
        """

    def clip_leaf_values(self, values: Array, weights: Array) -> None:
        """Make the last batch obey `monotonic_signs`, in place. Both arguments are float64 (trees, max_leaves).

        The split search orders only the mean gradients, and a loss may give the leaves any values. So each constrained
        split gets a *separator*, at which the leaves on its two sides are clipped. That is the midpoint of the sides'
        weighted means, or their pooled mean if they are in the wrong order, moved to between the sides' facing
        extremes. Values that already obey the constraints do not change.
        """

    def add_leaf_values(self, scores: Array, values: Array) -> None:
        """`scores[t] += values[t, leaf_indices[t]]`, for float64 (trees, rows) and (trees, max_leaves)."""

    def map_spans(self, function: Callable[[slice], Result]) -> list[Result]:
        """Run array code on slices that cover the training rows, in parallel where that is faster."""

    def get_splits(self) -> BoostedSplits:
        """Return the splits of every tree grown so far, batch by batch, on the host.

        Unless `max_leaves` stopped a tree, the order of its splits, and so of its leaves, depends on the backend.
        """


class HostBoostingGrower(BoostingGrower, Protocol):
    """The grower of the CPU backend, which cannot fuse array code."""

    def bind_loss(
        self, kind: CompiledLoss, y: Array, scores: Array, weights: Array | None, tree_weights: Array | None
    ) -> Callable[[], tuple[Array, ...]]:
        """Return a function that computes `Objective.evaluate` on the training rows, with the loss summed by run.

        `scores` covers all rows, and may change in place. Each call overwrites the previous call's derivatives.
        """


class Backend(Protocol):
    name: str
    """"cpu", or "cuda:N"."""
    xp: ModuleType
    has_sparse_bins: bool

    def activate(self) -> AbstractContextManager[object]:
        """Return the context in which all other methods, and all array code on `xp`, must run."""

    def asarray(self, array: Array) -> Array:
        """Move a NumPy or CuPy array to this backend. An array that is already there is not copied."""

    def map(self, function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
        """Run independent tasks of array code, in parallel where that is faster."""

    def map_rows(
        self,
        compute: Callable[[Array, slice], tuple[Array, ...]],
        read: Callable[[slice], Array],
        n_rows: int,
        *,
        bytes_per_row: int,
        traversals_per_row: int,
        report_progress: ProgressCallback,
    ) -> tuple[Array, ...]:
        """Call `compute(asarray(read(rows)), rows)` on tiles of rows, and concatenate its results along axis 0.

        Results are NumPy arrays if `read` returns those, and on the backend otherwise. `bytes_per_row` and
        `traversals_per_row` estimate the cost of `compute`. If `n_rows` is 0, it runs once on an empty tile.
        """

    def choose_column_group_size(self, n_rows: int, n_features: int) -> int:
        """Return how many columns one task should read and sort to find their bin edges."""

    def bin_values(self, values: Array, edges: BinEdges) -> tuple[Array, Array]:
        """Bin real (rows, features) of any dtype and layout. Return `X_binned` and each row's uint8 flags."""

    def find_nearest_distances(self, queries: Queries, references: References) -> Array:
        """float32 (N_NEIGHBORS, queries): the smallest squared distances, ascending; infinite where none remains."""

    def grow_forest(self, job: ForestJob, report_progress: ProgressCallback) -> GrownForest: ...

    def predict_leaf_indices(self, trees: Trees, X_binned: Array) -> Array:
        """int32 (trees, rows): the leaf that each row reaches, indexed within its tree."""

    def predict_per_tree(self, trees: Trees, X_binned: Array) -> Array:
        """float64 (trees, rows, outputs): the value of the leaf that each row reaches."""

    def predict_mean_variance(
        self, trees: Trees, X_binned: Array, n_stages: int = 1, out_of_bag: tuple[Array, Array] | None = None
    ) -> Moments:
        """Accumulate mean and variance during traversal. Member `b` of `B` is tree `b`, plus tree `B + b`
        if `n_stages` is 2.

        With `out_of_bag = (counts, blocks)`, on the backend and typed as in `Bags`, row `i` uses only the members
        `b` with `counts[b, blocks[i]] == 0`.
        """

    def predict_raw_scores(self, trees: Trees, X_binned: Array, n_scores: int, has_byte_bins: bool = True) -> Array:
        """float64 (n_scores, rows): boosted tree `t` adds its one output to score `t % n_scores`, in order.

        `has_byte_bins` says that numeric bins are below `MISSING_BIN_8` or missing, which allows faster kernels.
        """

    def marginalize_missing(self, trees: Trees, X_binned: Array, marginalized: Array) -> tuple[Array, Array]:
        """Follow both children, by `left_fractions`, where the bin is missing and `marginalized[feature]` is true.

        Return the weighted mean and variance of the leaves reached, each float64 (trees, rows, outputs).
        A level that is missing only in one tree's `level_bins` follows that tree's default direction.
        """

    def predict_contributions(
        self, trees: Trees, paths: SplitPaths, X_binned: Array, marginalized: Array, n_scores: int
    ) -> Array:
        """float64 (rows, features, n_scores * outputs): SHAP values, to which tree `t` adds at score `t % n_scores`.

        `X_binned` is dense, and `marginalized` is as in `marginalize_missing`.
        """

    def choose_boosting_batch_size(self, n_rows: int, n_features: int, max_leaves: int) -> int:
        """Return how many independent boosted models should share a grower."""

    def open_boosting_grower(
        self, X_binned: Array, n_training_rows: int, level_starts: np.ndarray, params: TreeParams, n_trees: int
    ) -> AbstractContextManager[BoostingGrower]:
        """A batch has `n_trees` trees. The first `n_training_rows` rows train; the others are only assigned to leaves.

        Numeric bins are below `MISSING_BIN_8` or missing, and a feature has at most `MISSING_BIN_8` levels.
        """

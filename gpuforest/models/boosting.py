"""A fitted gradient boosting model, or an imported one. *Raw scores* are the sums of its trees, (n_scores, rows)."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from gpuforest.backends import to_input_device
from gpuforest.backends.protocol import Backend
from gpuforest.data.classes import Classes
from gpuforest.data.table import Table
from gpuforest.data.targets import read_offsets
from gpuforest.inference import traversal
from gpuforest.inference.batch import Batch, RowCost
from gpuforest.inference.context import InferenceContext
from gpuforest.inference.encoder import Encoder
from gpuforest.inference.inputs import open_input, read_row_array
from gpuforest.losses import logistic
from gpuforest.models.calibration import Calibration
from gpuforest.models.imported_encoder import ImportedEncoder
from gpuforest.models.probabilities import expand_probabilities
from gpuforest.objectives import apply_link
from gpuforest.trees.edge_pruning import prune_unused_edges
from gpuforest.trees.layout import Trees
from gpuforest.trees.level_sets import join_boosted_trees
from gpuforest.uncertainty.label_sets import LabelScores
from gpuforest.utils.arrays import Array, get_namespace
from gpuforest.utils.caching import cache_weakly


@dataclass(frozen=True, eq=False)
class BoostedTrees:
    """The trees and loss curves of a run of boosting."""

    trees: Trees
    """Round by round, `n_scores` in each. The leaves of the first round include the initial scores."""
    n_scores: int
    gains: np.ndarray
    excess_gains: np.ndarray
    """float64 (features,): of all splits, and without what noise would explain."""
    train_loss: np.ndarray
    """float64 (rounds,): after each round."""
    validation_loss: np.ndarray
    """As `train_loss`; empty without validation rows. An imported model has neither curve."""
    is_averaged: bool = False
    """If true, as for an imported forest, each tree has `n_scores` outputs, and the raw scores are their mean."""

    @property
    def n_rounds(self) -> int:
        return len(self.trees) * self.trees.n_outputs // self.n_scores

    def estimate_cost(self) -> RowCost:
        """Return the cost of one row. A small tree that is summed costs a fraction of a traversal."""
        return RowCost(48 * self.n_scores, len(self.trees) // (1 if self.is_averaged else 8))

    def append_rounds(self, later: "BoostedTrees") -> "BoostedTrees":
        """Return these rounds followed by those of `later`."""
        has_validation = len(self.validation_loss) and len(later.validation_loss)
        return BoostedTrees(
            join_boosted_trees([self.trees, later.trees]),
            self.n_scores,
            self.gains + later.gains,
            self.excess_gains + later.excess_gains,
            np.concatenate([self.train_loss, later.train_loss]),
            np.concatenate([self.validation_loss, later.validation_loss]) if has_validation else np.empty(0),
        )


@dataclass(frozen=True, eq=False)
class Response:
    """Converts raw scores to predictions."""

    link: str
    offset: float = 0.0
    quantiles: list[float] | None = None
    """None unless `quantile` was a list."""
    classes: Classes | None = None
    """None for a regressor."""
    target_offsets: np.ndarray | None = None
    """float64 (targets,): replaces `offset` if there are several targets."""

    @property
    def n_targets(self) -> int:
        return len(self.get_offsets())

    def get_offsets(self) -> np.ndarray:
        """Return the constant that the trees of each target omit."""
        return np.array([self.offset]) if self.target_offsets is None else self.target_offsets

    def require_classes(self) -> Classes:
        assert self.classes is not None, "a regressor has no classes"
        return self.classes

    @property
    def score_sign(self) -> int:
        """With two classes the trees score class index 1, and this sign converts that to a score for `classes_[1]`."""
        if self.classes is None or len(self.classes) != 2:
            return 1
        return -1 if self.classes.labels[1] < self.classes.labels[0] else 1

    def to_scores(self, raw_scores: Array) -> Array:
        """Return the scores before the link, in the shape and order of the estimator's results."""
        if self.classes is not None:
            is_binary = len(self.classes) == 2
            return self.score_sign * raw_scores[0] if is_binary else self.classes.sort_by_label(raw_scores.T)
        if self.target_offsets is not None:
            return raw_scores.T + get_namespace(raw_scores).asarray(self.target_offsets)
        if self.quantiles is None:
            return raw_scores[0] + self.offset
        # Sorting keeps quantiles from crossing, and never raises their summed loss.
        xp = get_namespace(raw_scores)
        quantile_ranks = xp.asarray(np.argsort(np.argsort(self.quantiles)))
        return xp.take(xp.sort(raw_scores.T, axis=1), quantile_ranks, axis=1) + self.offset

    def to_targets(self, raw_scores: Array) -> Array:
        return apply_link(self.link, self.to_scores(raw_scores))

    def to_probabilities(self, raw_scores: Array) -> Array:
        classes = self.require_classes()
        if self.link == "identity":  # An imported forest's scores are probabilities.
            return classes.sort_by_label(expand_probabilities(raw_scores.T, len(classes)))
        if len(classes) == 2:
            log_odds = get_namespace(raw_scores).stack([-raw_scores[0], raw_scores[0]], axis=1)
            return classes.sort_by_label(logistic(log_odds))
        return classes.sort_by_label(apply_link(self.link, raw_scores).T)

    def to_class_indices(self, raw_scores: Array) -> Array:
        is_binary = len(self.require_classes()) == 2
        boundary = 0.5 if self.link == "identity" else 0
        return (raw_scores[0] > boundary).astype(np.int64) if is_binary else raw_scores.argmax(axis=0)


@dataclass(frozen=True, eq=False)
class BoostingModel:
    """`transform` is always one of the `to_*` methods of `response`."""

    encoder: Encoder
    boosted: BoostedTrees
    response: Response
    seed: int
    """A warm start continues with the same seed."""
    rarely_missing_features: np.ndarray
    """int64: for a list of quantiles, the features that few training rows lacked."""
    monotonic_signs: np.ndarray | None = None
    """int32 (features,): the constraints that every tree obeys, as in `TreeParams`."""
    calibration: Calibration | LabelScores | None = None
    """From `calibrate`. Its trees use the edges of `encoder`, and its classes are in the order of `classes_`."""
    calibration_targets: np.ndarray | None = None
    """float64 (rows, targets): for a calibrated regressor, the results that screening tries to improve on."""

    @property
    def gains(self) -> np.ndarray:
        return self.boosted.excess_gains

    @cache_weakly
    def _get_pruned_trees(self) -> tuple[Trees, Encoder]:
        """For prediction, since fewer edges are faster."""
        if isinstance(self.encoder, ImportedEncoder):  # Its edges are the thresholds.
            return self.boosted.trees, self.encoder
        trees, edges = prune_unused_edges(self.boosted.trees, self.encoder.edges)
        return trees, Encoder(self.encoder.schema, edges)

    def compute_raw_scores(self, backend: Backend, table: Table) -> Array:
        """Return the scores that training continues from: every missing value takes one branch."""
        trees, encoder = self._get_pruned_trees()
        batch = encoder.bin_table(backend, table)._replace(has_unseen_missing=False)
        return traversal.predict_raw_scores(trees, batch, self.boosted.n_scores)

    def predict_raw_scores(self, batch: Batch) -> Array:
        """`encoder` must have binned `batch`."""
        return self._sum_trees(self.boosted.trees, batch)

    def _sum_trees(self, trees: Trees, batch: Batch) -> Array:
        """Return raw scores. Quantiles spread out for a missing value that the trees have learnt little about."""
        if self.boosted.is_averaged:
            return traversal.predict_mean_variance(trees, batch)[0][0].T
        scores, features = (
            traversal.predict_raw_scores(trees, batch, self.boosted.n_scores),
            self.rarely_missing_features,
        )
        has_spread = self.response.quantiles is not None and self.monotonic_signs is None  # A spread is not monotonic.
        if not has_spread or not (batch.has_unseen_missing or len(features)):
            return scores
        std = traversal.sum_missing_value_std(trees, batch.marginalize_features(features), self.boosted.n_scores)
        return scores + batch.backend.asarray(special.ndtri(self.response.quantiles)[:, None]) * std

    def _read_offsets(self, offset: Any, table: Table) -> np.ndarray | None:
        if offset is None:
            return None
        return read_offsets(read_row_array(offset, "offset", table.shape[0]), "offset", self.response.link == "exp")

    def predict(
        self, context: InferenceContext, X: Any, transform: Callable[[Array], Array], offset: Any = None
    ) -> Array:
        """Return the transformed raw scores of `X`."""
        (trees, encoder), table = self._get_pruned_trees(), open_input(X)
        offsets = self._read_offsets(offset, table)

        def compute(batch: Batch, rows: slice) -> tuple[Array]:
            raw_scores = self._sum_trees(trees, batch)
            return (transform(raw_scores if offsets is None else raw_scores + batch.backend.asarray(offsets[rows])),)

        return context.map_tiles(encoder, table, compute, self.boosted.estimate_cost(), "Predicting")[0]

    def predict_staged(
        self, context: InferenceContext, X: Any, transform: Callable[[Array], Array], offset: Any = None
    ) -> Iterator[Array]:
        """Yield the transformed raw scores of `X` after each round."""
        table, trees, n_scores = open_input(X), self.boosted.trees, self.boosted.n_scores
        backend = context.choose_backend(table, RowCost(n_traversals=n_scores // 8))  # Of one round.
        offsets = self._read_offsets(offset, table)
        with backend.activate():
            batch = self.encoder.bin_table(backend, table, context.estimator_name)
            raw_scores = 0.0 if offsets is None else backend.asarray(offsets)
        for start in range(0, len(trees), n_scores):
            with backend.activate():  # The caller's code between rounds runs outside this context.
                round_trees = trees.select(start, start + n_scores)
                raw_scores = raw_scores + self._sum_trees(round_trees, batch)
                result = to_input_device(transform(raw_scores), table.input_array)
            yield result

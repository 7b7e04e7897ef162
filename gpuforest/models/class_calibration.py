"""A classification forest's label sets and standard deviations."""

from dataclasses import dataclass
from statistics import NormalDist

from gpuforest.inference import traversal
from gpuforest.inference.batch import Batch
from gpuforest.models.known_settings import KnownSettings
from gpuforest.models.missing_values import RareMissingValues
from gpuforest.models.novelty import NoveltyModel
from gpuforest.models.probabilities import expand_probabilities
from gpuforest.trees.layout import Trees
from gpuforest.uncertainty.conformal import check_coverage
from gpuforest.uncertainty.label_sets import LabelScores
from gpuforest.uncertainty.pooled import PooledRatio
from gpuforest.utils.arrays import Array


@dataclass(frozen=True, eq=False)
class ClassCalibration:
    label_scores: list[LabelScores]
    """One for new rows; then, if the training rows have replicates, one for the rows of `known_settings`."""
    known_settings: KnownSettings | None
    coarse_trees: Trees | None
    """Trees with large leaves, whose probabilities rank the rows in which a rare class gets no votes. The scores are
    the mean of those and the votes. None if the votes suffice."""
    rare_missing_values: RareMissingValues | None
    """With one output, which applies to every class."""
    pooled_ratio: PooledRatio
    novelty: NoveltyModel | None = None

    def check_coverage(self, coverage: float) -> None:
        check_coverage(coverage, max(scores.overall.effective_size for scores in self.label_scores))

    def predict_set(
        self, batch: Batch, votes: Array, missing_value_variance: Array, coverage: float, class_conditional: bool
    ) -> Array:
        """Return a mask by class index. `votes` are the probabilities without shrinkage, (rows, classes)."""
        xp = batch.backend.xp
        thresholds, *others = (
            xp.asarray(each.get_thresholds(coverage, class_conditional)) for each in self.label_scores
        )
        if self.coarse_trees is not None:
            coarse_mean = traversal.predict_mean_variance(self.coarse_trees, batch)[0][0]
            votes = (votes + expand_probabilities(coarse_mean, votes.shape[1])) / 2
        if self.known_settings:
            thresholds = xp.where(self.known_settings.match_rows(batch)[:, None], others[0], thresholds)
        if self.rare_missing_values:
            missing_value_variance = missing_value_variance + self.rare_missing_values.predict_variance(batch)
        if self.rare_missing_values or batch.has_unseen_missing:  # The scores say little about such rows.
            votes = votes + max(NormalDist().inv_cdf(coverage), 0) * xp.sqrt(missing_value_variance)
        return votes >= thresholds

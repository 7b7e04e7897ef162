"""Keeps a gross outlier in the training targets from deciding the shortlist.

The outlier's neighbors have extreme predictions, and would outrank the real optimum. So scores ignore the members
that it has spoilt.
"""

from typing import NamedTuple

import numpy as np

from gpuforest.inference import traversal
from gpuforest.models.ensemble import EnsembleMoments
from gpuforest.models.regression import RegressionModel
from gpuforest.utils.arrays import Array, get_namespace

_MIN_CLEAN_MEMBERS = 4


class MemberFilter(NamedTuple):
    target: int
    offset: float
    is_clean: np.ndarray
    """bool (members,): those whose bag holds no outlier, or all if they are too few."""
    low: float
    high: float
    """The range of the other targets, without the offset. It is unbounded on a side that has no outlier."""
    is_local: bool
    """Whether an outlier moves only its neighbors' predictions, as in trees with constant leaves."""

    @classmethod
    def from_model(cls, model: RegressionModel, target: int) -> "MemberFilter | None":
        """Return None if the target has no outliers."""
        model, column = model.locate_target(target)
        (low, high), targets = model.get_inlier_range()[:, column], model.targets[:, column]
        is_low, is_high = targets < low, targets > high
        if not (is_low.any() or is_high.any()):
            return None
        is_clean = model.bags.get_oob_mask(np.flatnonzero(is_low | is_high)).all(axis=0)
        is_clean |= is_clean.sum() < _MIN_CLEAN_MEMBERS
        return cls(
            target,
            float(model.offset[column]),
            is_clean,
            low if is_low.any() else -np.inf,
            high if is_high.any() else np.inf,
            model.ensemble.base_members is None,
        )

    def is_inlier(self, value: float) -> bool:
        return self.low + self.offset <= value <= self.high + self.offset

    def filter_moments(self, moments: EnsembleMoments, members: Array) -> None:
        """Overwrite the moments of `target`. `members` is (members, rows, targets)."""
        xp, column = get_namespace(members), slice(self.target, self.target + 1)
        members = members[:, :, column][xp.asarray(np.flatnonzero(self.is_clean))]
        clipped = xp.clip(members, self.low, self.high)
        (mean,), variance = traversal.compute_mean_variance(clipped[None], clipped == members)
        moments.mean[:, column], moments.variance[:, column] = mean, variance

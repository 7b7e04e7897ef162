"""Converts `y` to the values and the objective that boosting trains on."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np
from sklearn.utils import column_or_1d

from gpuforest.data.classes import find_classes
from gpuforest.data.targets import find_exact_offset, read_targets
from gpuforest.losses import Gamma, LogLoss, Loss, Quantile, Tweedie
from gpuforest.models.boosting import Response
from gpuforest.objectives import Objective, SoftmaxObjective, make_objective


class EncodedTarget(NamedTuple):
    y: np.ndarray
    """As `objective` takes it: (rows,), or (targets, rows) for several targets."""
    objective: Objective
    response: Response


class TargetEncoder(Protocol):
    @property
    def quantile_levels(self) -> list[float]:
        """The level of each score; empty unless the loss is the pinball loss."""

    @property
    def has_biased_totals(self) -> bool:
        """Whether the predictions are means whose total the loss does not preserve."""

    @property
    def class_weight(self) -> Any:
        """None for a regressor."""

    def encode_target(self, y: np.ndarray, name: str, response: Response | None) -> EncodedTarget:
        """Validate the parameter `name`. Reuse `response` if it is given: for validation data, or a warm start."""


@dataclass(frozen=True)
class RegressionTargetEncoder:
    losses: list[Loss]
    """One for each score."""
    quantiles: list[float] | None = None
    """As in `Response`."""
    class_weight = None

    @property
    def quantile_levels(self) -> list[float]:
        return [loss.level for loss in self.losses if type(loss) is Quantile]

    @property
    def has_biased_totals(self) -> bool:
        return isinstance(self.losses[0], Gamma | Tweedie)

    def encode_target(self, y: np.ndarray, name: str, response: Response | None) -> EncodedTarget:
        targets = read_targets(column_or_1d(y, warn=True) if y.shape[1:] == (1,) else y, name)
        loss, n_targets = self.losses[0], targets.shape[1]
        self._check_targets(targets, name)
        if response is None:
            offsets = find_exact_offset(targets) if loss.follows_shift else np.zeros(n_targets)
            if n_targets == 1:
                response = Response(loss.link, float(offsets[0]), self.quantiles)
            else:
                response = Response(loss.link, target_offsets=offsets)
        if n_targets != response.n_targets:
            raise ValueError(f"{name} must have the model's {response.n_targets} target(s); got shape {y.shape}.")
        has_same_outputs = (response.link, response.quantiles) == (loss.link, self.quantiles)
        if not has_same_outputs or (response.get_offsets().any() and not loss.follows_shift):
            raise ValueError("With warm_start=True, loss and quantile must be the same as in the first fit.")
        centered = np.ascontiguousarray((targets - response.get_offsets()).T)
        return EncodedTarget(centered[0] if n_targets == 1 else centered, make_objective(self.losses), response)

    def _check_targets(self, targets: np.ndarray, name: str) -> None:
        if self.quantiles and targets.shape[1] > 1:
            raise ValueError(f"{name} must have one target if quantile is a list; got shape {targets.shape}.")
        for target in targets.T:
            self.losses[0].check_targets(target)


@dataclass(frozen=True)
class ClassTargetEncoder:
    class_weight: Any = None
    has_biased_totals = False

    @property
    def quantile_levels(self) -> list[float]:
        return []

    def encode_target(self, y: np.ndarray, name: str, response: Response | None) -> EncodedTarget:
        if response is None:
            classes, class_indices = find_classes(y)
        else:
            classes = response.require_classes()
            class_indices = classes.encode_labels(y, name)
        if len(classes) == 2:
            objective = make_objective([LogLoss()])
            return EncodedTarget(class_indices.astype(np.float64), objective, Response("logistic", classes=classes))
        return EncodedTarget(class_indices, SoftmaxObjective(len(classes)), Response("softmax", classes=classes))

"""What screening requires of a fitted model, for each type of record."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gpuforest.errors import NotCalibratedError
from gpuforest.inference.batch import Batch, RowCost
from gpuforest.inference.encoder import Encoder
from gpuforest.models import FittedModel
from gpuforest.models.bagged import BaggedModel
from gpuforest.models.boosting import BoostingModel
from gpuforest.models.calibration import Calibration
from gpuforest.models.classification import ClassificationModel
from gpuforest.models.distribution import DistributionModel
from gpuforest.models.ensemble import EnsembleMoments
from gpuforest.models.prediction import Prediction
from gpuforest.models.regression import RegressionModel
from gpuforest.models.split_calibration import CalibratedRegressor
from gpuforest.screening.outliers import MemberFilter
from gpuforest.trees.layout import Trees
from gpuforest.uncertainty.outliers import find_inlier_range
from gpuforest.utils.arrays import Array, get_namespace
from gpuforest.utils.hashing import draw_uint64

_MAX_EMBEDDING_SIZE = 256
"""For each output."""


class Estimate(NamedTuple):
    """The predictions that scores are computed from. An *output* is a target, or the probability of a label."""

    mean: Array
    """(rows, outputs)"""
    std: Array = None
    """As `mean`; None if it was not requested."""
    cdf: Array = None
    """(rows, outputs, values): the predictive distribution at `Request.values`."""


class Request(NamedTuple):
    """Which fields of an `Estimate` to compute."""

    std: str | None = None
    """Either "std_obs" or "std_mean". It must be given if `values` is."""
    values: np.ndarray | None = None
    """(outputs, values). The first column is a lower bound, so its probability is that of strictly less."""
    member_filters: Sequence[MemberFilter] = ()


class Surrogate(ABC):
    encoder: Encoder
    n_outputs: int
    labels: np.ndarray | None = None
    """A classifier's, sorted."""

    @abstractmethod
    def estimate_cost(self, return_members: bool) -> RowCost: ...

    @abstractmethod
    def estimate_outputs(self, batch: Batch, request: Request) -> Estimate: ...

    @abstractmethod
    def predict(self, batch: Batch, levels: np.ndarray | None) -> Prediction:
        """`levels` are those of the interval."""

    @abstractmethod
    def embed_rows(self, batch: Batch, outputs: list[int]) -> Array:
        """Return (rows, any): unit vectors whose dot products are the correlations between the rows' errors."""

    @abstractmethod
    def require_std(self, std: str) -> None:
        """Raise unless the model can predict `std`. With "std_obs", it has a predictive distribution too."""

    def require_novelty(self) -> None:
        raise NotCalibratedError("max_novelty requires a forest, bagging or an auto ensemble, with novelty=True.")

    def compute_novelty(self, batch: Batch) -> Array:
        return None

    def get_interval_levels(self, coverage: float) -> np.ndarray:
        raise ValueError(f"coverage must be None for a model that predicts no intervals; got {coverage!r}.")

    def get_known_targets(self) -> np.ndarray:
        """Return the results to improve on, (rows, targets), with NaN for a missing one or a gross outlier.

        It requires a model for which `require_std` succeeds.
        """
        raise NotImplementedError

    def make_member_filter(self, target: int) -> MemberFilter | None:
        return None


class _Bagged(Surrogate):
    _model: BaggedModel

    def estimate_cost(self, return_members: bool) -> RowCost:
        return self._model.estimate_cost(return_members)

    def require_novelty(self) -> None:
        self._model.require_novelty()

    def compute_novelty(self, batch: Batch) -> Array:
        return self._model.compute_novelty(batch)


class _BaggedRegressor(_Bagged):
    _model: RegressionModel

    def __init__(self, model: RegressionModel) -> None:
        self._model, self.encoder, self.n_outputs = model, model.encoder, model.ensemble.n_outputs

    def estimate_outputs(self, batch: Batch, request: Request) -> Estimate:
        model, member_filters = self._model, request.member_filters
        moments, members = model.ensemble.predict(batch, return_members=bool(member_filters))
        for member_filter in member_filters:
            member_filter.filter_moments(moments, members)
        estimate = _estimate_distribution(model, batch, moments, request)
        if request.std == "std_mean":
            return estimate._replace(std=model.compute_std_mean(batch, moments))
        for target in (each.target for each in member_filters if request.std and not each.is_local):
            estimate.std[:, target] = moments.variance[:, target] ** 0.5  # The calibration is spoilt too.
        return estimate

    def predict(self, batch: Batch, levels: np.ndarray | None) -> Prediction:
        return self._model.predict_batch(batch, levels)

    def embed_rows(self, batch: Batch, outputs: list[int]) -> Array:
        return _embed_members(self._model.ensemble.predict_members(batch), outputs)

    def require_std(self, std: str) -> None:
        if std == "std_obs" or self._model.bootstrap:
            self._model.require_calibration()

    def get_interval_levels(self, coverage: float) -> np.ndarray:
        return self._model.require_calibration().get_interval_levels(coverage)

    def get_known_targets(self) -> np.ndarray:
        return _mask_outliers(self._model.targets, self._model.get_inlier_range()) + self._model.offset

    def make_member_filter(self, target: int) -> MemberFilter | None:
        return MemberFilter.from_model(self._model, target)


class _BaggedClassifier(_Bagged):
    _model: ClassificationModel

    def __init__(self, model: ClassificationModel) -> None:
        self._model, self.encoder = model, model.encoder
        self.labels, self.n_outputs = model.classes.sorted_labels, len(model.classes)

    def estimate_outputs(self, batch: Batch, request: Request) -> Estimate:
        return Estimate(self._model.transform_outputs(self._model.ensemble.predict_moments(batch).mean))

    def predict(self, batch: Batch, levels: np.ndarray | None) -> Prediction:
        prediction = _make_point_prediction(batch, self.estimate_outputs(batch, Request()).mean)
        return replace(prediction, novelty=self.compute_novelty(batch))

    def embed_rows(self, batch: Batch, outputs: list[int]) -> Array:
        ensemble = self._model.ensemble
        if ensemble.trees is not None:  # The best candidates get every vote, so the votes cannot tell them apart.
            return _embed_leaves(ensemble.trees, ensemble.extend_batch(batch))
        return _embed_members(self._model.transform_outputs(ensemble.predict_members(batch)), outputs)

    def require_std(self, std: str) -> None:
        raise ValueError("A classifier has no predictive distribution of a number.")


class _Boosting(Surrogate):
    """A boosted or imported model without a predictive distribution."""

    def __init__(self, model: BoostingModel) -> None:
        self._model, self.encoder, response, trees = model, model.encoder, model.response, model.boosted.trees
        self.labels = None if response.classes is None else response.classes.sorted_labels
        self.n_outputs = len(response.classes or response.quantiles or response.get_offsets())
        self._embedded_trees = trees.select(0, min(len(trees), _MAX_EMBEDDING_SIZE))

    def estimate_cost(self, return_members: bool) -> RowCost:
        return self._model.boosted.estimate_cost()

    def _predict_mean(self, batch: Batch) -> Array:
        response, raw_scores = self._model.response, self._model.predict_raw_scores(batch)
        return response.to_targets(raw_scores) if self.labels is None else response.to_probabilities(raw_scores)

    def estimate_outputs(self, batch: Batch, request: Request) -> Estimate:
        return Estimate(self._predict_mean(batch).reshape(batch.n_rows, self.n_outputs))

    def predict(self, batch: Batch, levels: np.ndarray | None) -> Prediction:
        return _make_point_prediction(batch, self._predict_mean(batch))

    def embed_rows(self, batch: Batch, outputs: list[int]) -> Array:
        return _embed_leaves(self._embedded_trees, batch)

    def require_std(self, std: str) -> None:
        raise NotCalibratedError(
            "This goal needs error bars, which a boosted or imported regressor has only after calibrate(X, y). "
            "Without them, screen with acquisition='mean' and no constraints."
        )


class _CalibratedBoosting(_Boosting):
    def __init__(self, model: BoostingModel) -> None:
        super().__init__(model)
        self._regressor = CalibratedRegressor.from_model(model)

    def estimate_cost(self, return_members: bool) -> RowCost:
        return self._regressor.estimate_cost()

    def estimate_outputs(self, batch: Batch, request: Request) -> Estimate:
        return _estimate_distribution(self._regressor, batch, self._regressor.ensemble.predict_moments(batch), request)

    def predict(self, batch: Batch, levels: np.ndarray | None) -> Prediction:
        return self._regressor.predict_batch(batch, levels)

    def require_std(self, std: str) -> None:
        if std == "std_mean":
            raise ValueError("std must be 'std_obs' for a boosted or imported model; got 'std_mean'.")

    def get_interval_levels(self, coverage: float) -> np.ndarray:
        return self._regressor.calibration.get_interval_levels(coverage)

    def get_known_targets(self) -> np.ndarray:
        targets = self._model.calibration_targets
        assert targets is not None
        return _mask_outliers(targets, find_inlier_range(targets))


def make_surrogate(model: FittedModel) -> Surrogate:
    if isinstance(model, BoostingModel):
        return _CalibratedBoosting(model) if isinstance(model.calibration, Calibration) else _Boosting(model)
    return _BaggedRegressor(model) if isinstance(model, RegressionModel) else _BaggedClassifier(model)


def _estimate_distribution(
    model: DistributionModel, batch: Batch, moments: EnsembleMoments, request: Request
) -> Estimate:
    mean = model.transform_outputs(moments.mean)
    if request.values is not None:
        values = request.values - model.offset[:, None]
        values[:, 0] = np.nextafter(values[:, 0], -np.inf)
        return Estimate(
            mean, *model.require_calibration().predict_cdf(batch, moments, batch.backend.asarray(values[None]))
        )
    return Estimate(
        mean, model.require_calibration().predict_std_obs(batch, moments) if request.std == "std_obs" else None
    )


def _mask_outliers(targets: np.ndarray, inlier_range: np.ndarray) -> np.ndarray:
    return np.where((inlier_range[0] <= targets) & (targets <= inlier_range[1]), targets, np.nan)


def _make_point_prediction(batch: Batch, mean: Array) -> Prediction:
    return Prediction(mean, None, None, batch.out_of_range, batch.backend.xp.zeros(mean.shape))


def _embed_members(members: Array, outputs: list[int]) -> Array:
    """Standardize the members' deviations, (members, rows, outputs). The correlations of `outputs` are averaged."""
    xp, parts = get_namespace(members), []
    for output in outputs:
        values = members[:_MAX_EMBEDDING_SIZE, :, output]
        deviations = xp.ascontiguousarray((values - values[0]).T)  # Members that agree leave exact zeros.
        deviations -= deviations.mean(axis=1, keepdims=True)
        norms = xp.sqrt(len(outputs) * (deviations * deviations).sum(axis=1, keepdims=True))
        parts.append(deviations / xp.where(norms > 0, norms, 1))
    return xp.concatenate(parts, axis=1)


def _embed_leaves(trees: Trees, batch: Batch) -> Array:
    """Each leaf has a random sign, so a dot product estimates the fraction of trees in which two rows share a leaf."""
    xp = batch.backend.xp
    leaves = batch.backend.predict_leaf_indices(trees, batch.X_binned)[:_MAX_EMBEDDING_SIZE].T.astype(np.uint64)
    bits = draw_uint64(xp.arange(leaves.shape[1], dtype=np.uint64), leaves) >> np.uint64(63)
    return xp.ascontiguousarray(2.0 * bits - 1) / leaves.shape[1] ** 0.5

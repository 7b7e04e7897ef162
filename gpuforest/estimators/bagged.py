"""The base class of the bagged estimators: forests and `BaggingRegressor`."""

from abc import abstractmethod
from dataclasses import replace
from typing import Any, ClassVar, Self, TypeVar

import numpy as np

from gpuforest.backends import choose_backend
from gpuforest.backends.protocol import Backend
from gpuforest.backends.workload import Workload, estimate_forest_fit
from gpuforest.data.table import read_row_labels
from gpuforest.estimators import validation
from gpuforest.estimators.base import Estimator, make_context, validate_parameters
from gpuforest.estimators.export_mixin import ExportMixin
from gpuforest.estimators.validation import require_integer
from gpuforest.inference.training_data import TrainingData
from gpuforest.models.bagged import MIN_CALIBRATION_GROUPS
from gpuforest.models.classification import ClassificationModel
from gpuforest.models.regression import RegressionModel
from gpuforest.training.bagged_dataset import BaggingConfig
from gpuforest.utils.arrays import Array
from gpuforest.utils.host_memory import require_host_memory

MAX_MEMBERS = 100_000

BaggedModelT = TypeVar("BaggedModelT", bound=RegressionModel | ClassificationModel)


class BaggedEstimator(ExportMixin, Estimator[BaggedModelT]):
    _constraints: ClassVar = Estimator._constraints | {
        "n_estimators": require_integer(1, MAX_MEMBERS),
        "bootstrap": validation.BOOLEAN,
        "n_blocks": require_integer(MIN_CALIBRATION_GROUPS) | validation.NONE,
        "novelty": validation.BOOLEAN,
    }
    n_estimators: int
    bootstrap: bool
    n_blocks: int | None
    novelty: bool

    def _count_members(self, data: TrainingData) -> int:
        return self.n_estimators

    def _estimate_fit(self, data: TrainingData) -> Workload:
        return estimate_forest_fit(data.table, self.n_estimators)

    @abstractmethod
    def _train_model(
        self, backend: Backend, data: TrainingData, config: BaggingConfig, rng: np.random.Generator
    ) -> BaggedModelT: ...

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Train the members, and calibrate the error bars on their out-of-bag predictions.

        Parameters
        ----------
        X : array-like, sparse matrix or dataframe of shape (n_samples, n_features)
            The training samples, on the host or on a GPU. Missing values, text and dates are allowed.
        y : array-like of shape (n_samples,) or (n_samples, n_targets)
            The targets of a regressor, or the labels of a classifier. Only a regressor takes several targets.
            For `RandomForestRegressor`, NaN marks those of several targets that a sample lacks.
        sample_weight : array-like of shape (n_samples,), default=None
            Non-negative weights. Samples of weight 0 are dropped.
        groups : array-like of shape (n_samples,), default=None
            Samples with the same value are resampled together, so that the error bars hold for new groups.

        Returns
        -------
        self
            The fitted estimator.
        """
        fit_on_backend(self, None, X, y, sample_weight, groups)
        return self

    def predict_novelty(self, X: Any) -> Array:
        """Grade how far each sample is from the training data. This requires `novelty=True`.

        Parameters
        ----------
        X : array-like, sparse matrix or dataframe of shape (n_samples, n_features)
            The input samples.

        Returns
        -------
        ndarray of shape (n_samples,)
            The fraction of the training samples that are nearer to their neighbors than this sample is, from 0 to 1.
            It is uniform for samples like the training data, so 5% of those exceed 0.95.

        Raises
        ------
        NotCalibratedError
            If the model was fitted with `novelty=False`, or has too few members or out-of-bag samples.

        Examples
        --------
        >>> from sklearn.datasets import make_friedman1
        >>> from gpuforest import RandomForestRegressor
        >>> X, y = make_friedman1(200, noise=1, random_state=0)
        >>> RandomForestRegressor(32, novelty=True).fit(X, y).predict_novelty(X[:2] + 3).tolist()
        [1.0, 1.0]
        """
        return self.model_.predict_novelty(make_context(self), X)

    def bootstrap_counts(self) -> np.ndarray:
        """Return the number of times that each member drew each block of training samples.

        Returns
        -------
        ndarray of shape (n_estimators, n_blocks)
            The counts. `blocks_` gives the block of each training sample.
        """
        return self.model_.bags.counts.astype(np.int32)

    @property
    def blocks_(self) -> np.ndarray:
        """The bootstrap block of each training sample; -1 for a sample of weight 0."""
        return self.model_.scatter_to_input_rows(self.model_.bags.blocks, -1)


def fit_on_backend(
    estimator: BaggedEstimator, backend: Backend | None, X: Any, y: Any, sample_weight: Any, groups: Any
) -> None:
    """Fit `estimator` in place. `backend`, if it is given, replaces the one that its `device` selects."""
    validate_parameters(estimator)
    data, rng = TrainingData.from_inputs(X, y, sample_weight, groups), estimator._make_rng()
    config = BaggingConfig(
        n_members=estimator._count_members(data),
        bootstrap=bool(estimator.bootstrap),
        n_blocks=estimator.n_blocks,
        categorical_features=estimator.categorical_features,
        verbose=estimator.verbose,
        novelty=bool(estimator.novelty),
    )
    n_rows, n_features = data.table.shape
    member_bytes = 8 * n_features + (2 if data.weights is None else 0) * n_rows + 64  # At least: its gains and bag.
    require_host_memory(config.n_members * member_bytes, f"{config.n_members:,} members", "Lower n_estimators.")
    backend = backend or choose_backend(estimator.device, estimator.n_jobs, estimator._estimate_fit(data))
    with backend.activate():
        model = estimator._train_model(backend, data, config, rng)
    if model.is_forest and model is not estimator._model and (labels := read_row_labels(X)) is not None:
        model = replace(model, row_labels=labels)
    estimator._model = model

"""The base class of every estimator: common parameters, fitted attributes, saving and pickling."""

import os
from abc import ABC
from typing import Any, ClassVar, Generic, Self, SupportsIndex, TypeVar

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from gpuforest.backends import choose_backend
from gpuforest.data.schema import Schema
from gpuforest.estimators import validation
from gpuforest.estimators.validation import Constraint, require_instance, require_integer, require_one_of
from gpuforest.inference.batch import Batch, RowCost
from gpuforest.inference.context import InferenceContext
from gpuforest.losses import Loss
from gpuforest.models import FittedModel
from gpuforest.serialization.format import check_storable, write_model_file
from gpuforest.serialization.pickling import PublicClass, pack_state, unpack_state
from gpuforest.serialization.records import SavedEstimator
from gpuforest.utils.arrays import Array

ModelT = TypeVar("ModelT", bound=FittedModel)


class Estimator(BaseEstimator, Generic[ModelT], ABC):
    """All fitted state is one immutable record, which `fit` assigns last, so that a failed fit changes nothing."""

    _stored_name: ClassVar[str]
    """Defined by each public class: its name in model files, in pickles and in the `gpuforest` namespace."""
    _constraints: ClassVar[dict[str, Constraint]] = {
        "device": validation.DEVICE,
        "n_jobs": validation.N_JOBS,
        "random_state": validation.NONE
        | require_integer(0, 2**64 - 1)
        | require_instance(np.random.RandomState | np.random.Generator, "a NumPy generator"),
        "verbose": validation.NONE | validation.BOOLEAN | require_integer(0),
        "categorical_features": require_one_of("from_dtype") | validation.NONE | validation.SEQUENCE,
    }
    _legacy_parameters: ClassVar[dict[str, Any]] = {}
    """For a file or pickle that predates a parameter: the value that it trained with, if that is not the default."""
    _model: ModelT | None = None

    device: str
    n_jobs: int | None
    random_state: Any
    verbose: bool | None
    categorical_features: Any

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return self._model is not None

    def _make_rng(self) -> np.random.Generator:
        seed = self.random_state
        return np.random.default_rng(seed.randint(2**31, size=4) if isinstance(seed, np.random.RandomState) else seed)

    @property
    def model_(self) -> ModelT:
        """The immutable record that holds all fitted state. Its fields are not a stable API."""
        if self._model is None:
            check_is_fitted(self)  # Raises scikit-learn's standard error. It is too slow to call on every access.
        assert self._model is not None
        return self._model

    @property
    def device_(self) -> str:
        """The device on which the model predicts large inputs: "cpu" or "cuda:N"."""
        check_is_fitted(self)
        context = make_context(self)
        return choose_backend(context.device, context.n_jobs).name

    @property
    def schema_(self) -> Schema:
        """The names, kinds and levels of the training columns."""
        return self.model_.encoder.schema

    @property
    def n_features_in_(self) -> int:
        """The number of features seen during `fit`."""
        return len(self.schema_)

    @property
    def feature_names_in_(self) -> np.ndarray:
        """The names of the features seen during `fit`. Defined only if `X` had column names."""
        names = self.schema_.names
        if names is None or (not self.schema_.has_text_names and all(name.isdigit() for name in names)):
            raise AttributeError("feature_names_in_ is undefined, since the training table had no column names.")
        return np.array(names, object)

    @property
    def feature_importances_(self) -> np.ndarray:
        """Each feature's fraction of the decrease in error, without the part that fits noise."""
        gains = self.model_.gains
        if gains is None:
            raise AttributeError("feature_importances_ is undefined, since the base estimator does not define it.")
        return gains / (gains.sum() or 1)

    def predict_out_of_range(self, X: Any, by_feature: bool = False) -> Array:
        """Find the samples with a value outside its column's training range, or with an unseen level.

        An imported model does not know its training range, and reports only unseen levels.

        Parameters
        ----------
        X : array-like, sparse matrix or dataframe of shape (n_samples, n_features)
            The input samples.
        by_feature : bool, default=False
            Whether to return a result for each value, which shows the columns that are the cause.

        Returns
        -------
        ndarray of shape (n_samples,) or (n_samples, n_features)
            A boolean mask. Its columns are in training order.

        Examples
        --------
        >>> from gpuforest import RandomForestClassifier
        >>> forest = RandomForestClassifier(8).fit([[0, 0], [1, 1]], ["a", "b"])
        >>> forest.predict_out_of_range([[0.5, 0.5], [0.5, 2]], by_feature=True).tolist()
        [[False, False], [False, True]]
        """
        validation.BOOLEAN.check("by_feature", by_feature)
        n_features = self.n_features_in_

        def compute(batch: Batch) -> Array:
            return batch.find_out_of_range_values()[:, :n_features] if by_feature else batch.out_of_range

        cost = RowCost(12 * n_features if by_feature else 0)
        return make_context(self).predict_array(self.model_.encoder, X, compute, cost)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fitted model to one file, which `gpuforest.load` reads.

        Parameters
        ----------
        path : str or path-like
            The file to write. It is replaced atomically, so a failed write leaves an existing file intact.
        """
        check_storable(self.model_)
        write_model_file(path, self._describe(self.model_))

    @classmethod
    def _get_public_class(cls) -> type["Estimator"]:
        """Return this class or, for a user's subclass, the gpuforest estimator that it derives from."""
        return next(base for base in cls.__mro__ if "_stored_name" in vars(base))

    def _describe(self, model: FittedModel | None) -> SavedEstimator:
        """Return the root record of a model file, with each parameter reduced to data."""
        parameters = {name: getattr(self, name) for name in self._get_public_class()().get_params(deep=False)}
        for name, value in parameters.items():
            if isinstance(value, Estimator):
                parameters[name] = value._describe(None)
            elif isinstance(value, Loss) or callable(value):  # Prediction needs none of its code.
                parameters[name] = f"<{type(value).__name__}>"
            elif isinstance(value, np.random.Generator | np.random.RandomState):
                parameters[name] = None
            elif validation.SEQUENCE.allows(value):
                parameters[name] = list(value)
        if parameters["device"] != "cpu":  # The machine that loads the file may have no such device.
            parameters["device"] = "auto"
        return SavedEstimator(self._stored_name, parameters, model)

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        if type(self) is not self._get_public_class():
            return super().__reduce_ex__(protocol)
        return PublicClass(self._stored_name), (), self.__getstate__()

    def __getstate__(self) -> dict[str, Any]:
        return pack_state({name: value for name, value in vars(self).items() if name != "_model"}, self._model)

    def __setstate__(self, state: dict[str, Any]) -> None:
        attributes, model = unpack_state(state)
        defaults = vars(self._get_public_class()())  # For parameters that are newer than the pickle.
        self.__dict__.update(defaults | self._legacy_parameters | attributes, _model=model)

    def __copy__(self) -> Self:
        """Share the fitted record, and with it the caches that are keyed on it."""
        result = object.__new__(type(self))
        result.__dict__.update(vars(self))
        return result


def validate_parameters(estimator: Estimator) -> None:
    """Raise for the first invalid parameter of `estimator`, or of a gpuforest estimator that it wraps."""
    for name, constraint in estimator._constraints.items():
        value = getattr(estimator, name)
        constraint.check(name, value)
        if isinstance(value, Estimator):
            validate_parameters(value)


def make_context(estimator: Estimator) -> InferenceContext:
    """Return the settings under which `estimator.model_` predicts."""
    # These parameters may have changed since `fit` validated them.
    validation.DEVICE.check("device", estimator.device)
    validation.N_JOBS.check("n_jobs", estimator.n_jobs)
    return InferenceContext(estimator.device, estimator.n_jobs, estimator.verbose, type(estimator).__name__)

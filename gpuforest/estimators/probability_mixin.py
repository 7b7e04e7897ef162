"""The prediction methods and attributes that every bagged classifier has."""

from typing import TYPE_CHECKING, Any

import numpy as np

from gpuforest.estimators import validation
from gpuforest.estimators.base import make_context
from gpuforest.estimators.scoring import ClassifierMixin
from gpuforest.models.classification import ClassificationModel
from gpuforest.trees.leaf_values import to_dense
from gpuforest.utils.arrays import Array


class ProbabilityMixin(ClassifierMixin):
    """Results are CuPy arrays if `X` is on a GPU, and NumPy arrays otherwise."""

    if TYPE_CHECKING:

        @property
        def model_(self) -> ClassificationModel: ...

    def predict(self, X: Any) -> Array:
        """Predict the most probable label. A tie goes to the class that occurs first in the training data.

        Parameters
        ----------
        X : array-like, sparse matrix or dataframe of shape (n_samples, n_features)
            The input samples.

        Returns
        -------
        ndarray of shape (n_samples,)
            The labels.
        """
        return self.model_.predict_labels(make_context(self), X)

    def predict_proba(self, X: Any, return_std: bool = False) -> Array | tuple[Array, Array]:
        """Predict the probability of each class.

        Parameters
        ----------
        X : array-like, sparse matrix or dataframe of shape (n_samples, n_features)
            The input samples.
        return_std : bool, default=False
            Whether to also return `std_mean`.

        Returns
        -------
        probabilities : ndarray of shape (n_samples, n_classes)
            The probabilities, in the order of `classes_`.
        std_mean : ndarray of shape (n_samples, n_classes)
            Standard deviation of each probability over training sets. Returned only if `return_std=True`.
        """
        if return_std:
            return self.model_.predict_proba_std(make_context(self), X)
        return self.model_.predict_proba(make_context(self), X)

    def predict_set(self, X: Any, coverage: float = 0.9, class_conditional: bool = True) -> Array:
        """Predict conformal sets of labels.

        Parameters
        ----------
        X : array-like, sparse matrix or dataframe of shape (n_samples, n_features)
            The input samples.
        coverage : float, default=0.9
            The probability that the true label is in its set.
        class_conditional : bool, default=True
            Whether `coverage` holds for the samples of each class. A class with too few training samples for
            `coverage` is then in every set. If False, it holds on average, so the sets are smaller and may
            seldom contain a rare class.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            A boolean mask of `classes_`. It always includes the most probable label.

        Raises
        ------
        NotCalibratedError
            If the model has too few trees, or too few out-of-bag samples for `coverage`.
        """
        validation.BOOLEAN.check("class_conditional", class_conditional)
        return self.model_.predict_set(make_context(self), X, coverage, class_conditional)

    def predict_members(self, X: Any) -> Array:
        """Predict the probabilities with each tree separately.

        Parameters
        ----------
        X : array-like, sparse matrix or dataframe of shape (n_samples, n_features)
            The input samples.

        Returns
        -------
        ndarray of shape (n_samples, n_estimators, n_classes)
            The probabilities of each tree, in the order of `classes_`.
        """
        return self.model_.predict_members(make_context(self), X)

    @property
    def classes_(self) -> np.ndarray:
        """The class labels, sorted."""
        return self.model_.classes.sorted_labels

    @property
    def oob_decision_function_(self) -> np.ndarray:
        """The out-of-bag probabilities of each training sample; NaN if it has none."""
        model = self.model_
        model.require_oob_rows()
        return model.scatter_to_input_rows(model.transform_outputs(to_dense(model.oob_mean)))

    @property
    def oob_score_(self) -> float:
        """The weighted out-of-bag accuracy, unless a forest's `oob_score` is a function."""
        self.model_.require_oob_rows()
        score = self.model_.custom_oob_score
        return self.model_.oob_accuracy if score is None else score

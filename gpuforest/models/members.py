"""The members of a `BaggingRegressor`. Both classes implement `BaseMembers`."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from gpuforest.inference import traversal
from gpuforest.inference.batch import Batch, RowCost
from gpuforest.objectives import apply_link
from gpuforest.trees.layout import Trees
from gpuforest.utils.arrays import Array, to_host


@dataclass(frozen=True, eq=False)
class BoostedMembers:
    """Boosted models with the same number of rounds."""

    trees: Trees
    """Round by round; in each round, member by member; for each member, one tree per target."""
    n_members: int
    n_outputs: int
    link: str

    def predict_members(self, batch: Batch) -> tuple[Array, Array]:
        raw_scores = traversal.predict_raw_scores(self.trees, batch, self.n_members * self.n_outputs)
        raw_scores = raw_scores.reshape(self.n_members, self.n_outputs, batch.n_rows)
        values = apply_link(self.link, raw_scores.transpose(1, 0, 2)).transpose(1, 0, 2)
        missing_value_variance = batch.backend.xp.zeros(values.shape[1:])
        if batch.has_unseen_missing:
            # Successive trees mostly split a feature in the same direction, so their standard deviations add.
            std = traversal.sum_missing_value_std(self.trees, batch, self.n_outputs) / self.n_members
            mean = values.mean(axis=0)
            slope = 1 if self.link == "identity" else mean if self.link == "exp" else mean * (1 - mean)
            missing_value_variance = (std * slope) ** 2
        return values.transpose(0, 2, 1), missing_value_variance.T

    def predict_gradient(self, batch: Batch) -> Array:
        raise ValueError(
            "Boosted trees have no gradient. Bag a linear model, or use a forest with leaf_model='linear'."
        )

    def estimate_member_cost(self) -> RowCost:
        return RowCost(16 * self.n_outputs, len(self.trees) // self.n_members // 8 + 1)


@dataclass(frozen=True, eq=False)
class SklearnMembers:
    """Fitted clones of any scikit-learn regressor. They run on the host."""

    estimators: list[Any]
    n_outputs: int

    def predict_members(self, batch: Batch) -> tuple[Array, Array]:
        X, values = read_sklearn_input(batch), np.empty((len(self.estimators), batch.n_rows, self.n_outputs))
        for member, estimator in enumerate(self.estimators if batch.n_rows else ()):
            values[member] = np.reshape(estimator.predict(X), values.shape[1:])
        return batch.backend.asarray(values), batch.backend.xp.zeros(values.shape[1:])

    def predict_gradient(self, batch: Batch) -> Array:
        X, shape = read_sklearn_input(batch), (batch.n_rows, self.n_outputs, batch.n_features)
        total = np.zeros(shape)
        for estimator in self.estimators:
            if hasattr(estimator, "predict_gradient"):
                total += np.reshape(estimator.predict_gradient(X), shape)
            elif _is_linear(estimator, X[:1]):
                total += np.reshape(estimator.coef_, shape[1:])
            else:
                raise ValueError(
                    f"{type(estimator).__name__} has no gradient: estimator must be linear or have predict_gradient."
                )
        return batch.backend.asarray(total / len(self.estimators))

    def estimate_member_cost(self) -> RowCost:
        n_features = getattr(self.estimators[0], "n_features_in_", 0)  # A sparse table is read as dense tiles.
        return RowCost(8 * n_features // len(self.estimators), 1)


def _is_linear(estimator: Any, row: np.ndarray) -> bool:
    """A generalized linear model also has `coef_`, but predicts through a link, so test one `row`."""
    if not hasattr(estimator, "coef_") or sparse.issparse(estimator.coef_):
        return False
    intercept = getattr(estimator, "intercept_", 0)
    return not len(row) or np.allclose(estimator.predict(row), row @ estimator.coef_.T + intercept)


def read_sklearn_input(batch: Batch) -> np.ndarray:
    """Return the unbinned rows on the host. Categories are level indices, and an unseen level is NaN."""
    values, categorical = to_host(batch.read_values()), batch.edges.categorical
    return np.where(categorical & (values < 0), np.nan, values) if categorical.any() else values

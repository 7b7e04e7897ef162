"""Adapters that give each library's forest and boosting estimators one interface and equivalent parameters."""

from types import MappingProxyType
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn import ensemble

import gpuforest


class Params(NamedTuple):
    n_trees: int
    min_samples_leaf: int
    n_threads: int
    is_classification: bool = False
    max_features: int = 0
    """Only forests use this."""
    max_leaves: int = 31
    loss: str = "squared_error"
    """Only boosting uses these. A quantile loss is at 0.9."""


class UnsupportedInputError(Exception):
    """The library does not support this input."""


class Adapter:
    """`convert_input` is not timed, and returns the input in the library's fastest format."""

    def __init__(self, params):
        self.params, self.model = params, None

    def convert_input(self, X):
        return X

    def fit(self, X, y, weights):
        self.model = self.make_estimator().fit(X, y, sample_weight=weights)

    def predict(self, X):
        return self.model.predict_proba(X) if self.params.is_classification else self.model.predict(X)


class GpuforestForest(Adapter):
    """Predicts with error bars, whereas the peers predict the mean only."""

    library, prefix = gpuforest, "RandomForest"

    def make_estimator(self):
        estimator_class = getattr(
            self.library, self.prefix + ("Classifier" if self.params.is_classification else "Regressor")
        )
        n_trees, min_samples_leaf, n_threads, _, max_features, *_ = self.params
        return estimator_class(
            n_trees, max_features=max_features, min_samples_leaf=min_samples_leaf, n_jobs=n_threads, random_state=0
        )

    def predict(self, X):
        if self.params.is_classification:
            return self.model.predict_proba(X, return_std=True)[0]
        return self.model.predict_uncertainty(X).mean


class SklearnForest(GpuforestForest):
    library, predict = ensemble, Adapter.predict

    def convert_input(self, X):
        if isinstance(X, pd.DataFrame):
            X = X.apply(lambda column: column.cat.codes if column.dtype == "category" else column)
        return X


class IntelexForest(SklearnForest):
    @property
    def library(self):
        import sklearnex.ensemble

        return sklearnex.ensemble

    def convert_input(self, X):
        X = super().convert_input(X)
        if sparse.issparse(X) or np.isnan(np.asarray(X)).any():
            raise UnsupportedInputError("intelex falls back to scikit-learn for sparse input and missing values.")
        return X


class YdfForest(Adapter):
    def convert_input(self, X):
        if sparse.issparse(X):
            raise UnsupportedInputError("YDF does not support sparse input.")
        if isinstance(X, pd.DataFrame):
            return {name: X[name].to_numpy("S32" if X[name].dtype == "category" else np.float32) for name in X}
        return {"x": X.astype(np.float32)}

    def make_learner(self, ydf, **common_params):
        return ydf.RandomForestLearner(
            num_candidate_attributes=self.params.max_features,
            winner_take_all=False,
            compute_oob_performances=False,
            **common_params,
        )

    def fit(self, X, y, weights):
        import ydf

        ydf.verbose(0)
        n_trees, min_samples_leaf, n_threads, is_classification, *_ = self.params
        learner = self.make_learner(
            ydf,
            label="y",
            weights=None if weights is None else "w",
            task=ydf.Task.CLASSIFICATION if is_classification else ydf.Task.REGRESSION,
            num_trees=n_trees,
            min_examples=min_samples_leaf,
            max_depth=-1,
            num_threads=n_threads,
        )
        self.model = learner.train(X | {"y": y} | ({} if weights is None else {"w": weights}))

    def predict(self, X):
        predicted = self.model.predict(X, num_threads=self.params.n_threads)
        if not self.params.is_classification:
            return predicted
        predicted = np.stack([1 - predicted, predicted], axis=1) if predicted.ndim == 1 else predicted
        return predicted[:, np.argsort([int(label) for label in self.model.label_classes()])]


class BoostingAdapter(Adapter):
    loss_params = MappingProxyType({})
    """The parameters that select each loss other than the default."""

    def select_loss_params(self):
        if self.params.loss == "squared_error":
            return {}
        if self.params.loss not in self.loss_params:
            raise UnsupportedInputError(f"This library has no loss like {self.params.loss!r}.")
        return self.loss_params[self.params.loss]


class GpuforestBoosting(BoostingAdapter):
    loss_params = MappingProxyType({"quantile": {"loss": "quantile", "quantile": 0.9}, "huber": {"loss": "huber"}})

    def make_estimator(self):
        n_trees, min_samples_leaf, n_threads, is_classification, *_ = self.params
        estimator_class = (
            gpuforest.GradientBoostingClassifier if is_classification else gpuforest.GradientBoostingRegressor
        )
        return estimator_class(
            n_estimators=n_trees,
            learning_rate=0.1,
            max_leaf_nodes=self.params.max_leaves,
            min_samples_leaf=min_samples_leaf,
            n_jobs=n_threads,
            **self.select_loss_params(),
        )


class LightgbmBoosting(BoostingAdapter):
    loss_params = MappingProxyType(
        {"quantile": {"objective": "quantile", "alpha": 0.9}, "huber": {"objective": "huber"}}
    )

    def make_estimator(self):
        import lightgbm

        n_trees, min_samples_leaf, n_threads, is_classification, *_ = self.params
        estimator_class = lightgbm.LGBMClassifier if is_classification else lightgbm.LGBMRegressor
        return estimator_class(
            n_estimators=n_trees,
            num_leaves=self.params.max_leaves,
            min_child_samples=min_samples_leaf,
            n_jobs=n_threads,
            verbose=-1,
            **self.select_loss_params(),
        )


class XgboostBoosting(BoostingAdapter):
    loss_params = MappingProxyType({"quantile": {"objective": "reg:quantileerror", "quantile_alpha": 0.9}})

    def make_estimator(self):
        import xgboost

        n_trees, min_samples_leaf, n_threads, is_classification, *_ = self.params
        return (xgboost.XGBClassifier if is_classification else xgboost.XGBRegressor)(
            n_estimators=n_trees,
            learning_rate=0.1,
            grow_policy="lossguide",
            max_leaves=self.params.max_leaves,
            max_depth=0,
            min_child_weight=1 if is_classification else min_samples_leaf,
            enable_categorical=True,
            n_jobs=n_threads,
            **self.select_loss_params(),
        )


class SklearnBoosting(BoostingAdapter):
    loss_params = MappingProxyType({"quantile": {"loss": "quantile", "quantile": 0.9}})

    def convert_input(self, X):
        if sparse.issparse(X):
            raise UnsupportedInputError("scikit-learn's histogram boosting does not support sparse input.")
        return X

    def make_estimator(self):
        n_trees, min_samples_leaf, _, is_classification, *_ = self.params
        estimator_class = (
            ensemble.HistGradientBoostingClassifier if is_classification else ensemble.HistGradientBoostingRegressor
        )
        return estimator_class(
            max_iter=n_trees,
            max_leaf_nodes=self.params.max_leaves,
            min_samples_leaf=min_samples_leaf,
            early_stopping=False,
            **self.select_loss_params(),
        )


class YdfBoosting(YdfForest):
    def make_learner(self, ydf, **common_params):
        return ydf.GradientBoostedTreesLearner(
            growing_strategy="BEST_FIRST_GLOBAL",
            max_num_nodes=self.params.max_leaves,
            early_stopping="NONE",
            validation_ratio=0.0,
            discretize_numerical_columns=True,
            **common_params,
        )


FOREST_ADAPTERS = {
    "gpuforest": GpuforestForest,
    "scikit-learn": SklearnForest,
    "intelex": IntelexForest,
    "YDF": YdfForest,
}
BOOSTING_ADAPTERS = {
    "gpuforest": GpuforestBoosting,
    "LightGBM": LightgbmBoosting,
    "XGBoost": XgboostBoosting,
    "scikit-learn": SklearnBoosting,
    "YDF": YdfBoosting,
}

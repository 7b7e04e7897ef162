"""Each library's estimator for a case, with equal settings, and its fastest prediction functions."""

import math
from functools import partial

import gpuforest
from benchmarks.gpu.timing import time_call

_NVFOREST_CHUNK_SIZES = (1, 4, 16, 32)


def _get_forest_parameters(case):
    uses_square_root = case.n_classes or case.is_binary
    max_features = math.isqrt(case.n_features) if uses_square_root else case.n_features // 3
    return {"n_estimators": case.n_trees, "max_depth": case.max_depth, "max_features": max_features, "random_state": 0}


def _get_predict_method(model, case):
    return model.predict_proba if case.n_classes else model.predict


class Gpuforest:
    """Forests predict with error bars, where the peers predict without."""

    name = "gpuforest"

    @staticmethod
    def make_estimator(case):
        if case.family == "forest":
            forest = gpuforest.RandomForestClassifier if case.n_classes else gpuforest.RandomForestRegressor
            return forest(**_get_forest_parameters(case))
        boosting = gpuforest.GradientBoostingClassifier if case.n_classes else gpuforest.GradientBoostingRegressor
        max_leaves = 2**case.max_depth if case.max_depth else 31
        return boosting(n_estimators=case.n_trees, max_depth=case.max_depth, max_leaf_nodes=max_leaves)

    @classmethod
    def get_predictors(cls, model, case):
        if case.family == "boosting":
            predict = _get_predict_method(model, case)
        else:
            predict = partial(model.predict_proba, return_std=True) if case.n_classes else model.predict_uncertainty
        return {cls.name: lambda _: predict}


def _tune_nvforest(predict, X):
    """Bind the chunk size that is fastest on up to a million of the rows."""
    candidates = [partial(predict, chunk_size=size) for size in _NVFOREST_CHUNK_SIZES]
    return min(candidates, key=lambda candidate: time_call(partial(candidate, X[:1_000_000]), min_seconds=0.01))


class Cuml:
    name = "cuML"

    @staticmethod
    def make_estimator(case):
        from cuml.ensemble import RandomForestClassifier, RandomForestRegressor

        return (RandomForestClassifier if case.n_classes else RandomForestRegressor)(**_get_forest_parameters(case))

    @staticmethod
    def get_predictors(model, case):
        return {"nvForest": partial(_tune_nvforest, _get_predict_method(model.as_nvforest(), case))}


class Xgboost:
    name = "XGBoost"

    @staticmethod
    def make_estimator(case):
        import xgboost

        shape = {"max_depth": case.max_depth} if case.max_depth else {"max_depth": 0, "max_leaves": 31}
        return (xgboost.XGBClassifier if case.n_classes else xgboost.XGBRegressor)(
            n_estimators=case.n_trees,
            learning_rate=0.1,
            grow_policy="depthwise" if case.max_depth else "lossguide",
            min_child_weight=1 if case.n_classes else 5,
            device="cuda",
            **shape,
        )

    @classmethod
    def get_predictors(cls, model, case):
        import nvforest
        import treelite

        booster = model.get_booster()
        converted = nvforest.load_from_treelite_model(treelite.frontend.from_xgboost(booster), device="gpu")
        imported = gpuforest.import_model(model)
        return {
            cls.name: lambda _: booster.inplace_predict,
            Gpuforest.name: lambda _: _get_predict_method(imported, case),
            "nvForest": partial(_tune_nvforest, _get_predict_method(converted, case)),
        }


PEERS = {"forest": Cuml, "boosting": Xgboost}

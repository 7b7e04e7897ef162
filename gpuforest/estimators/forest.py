"""The base class of the regression and classification forests."""

import warnings
from abc import abstractmethod
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
from scipy import sparse

from gpuforest.backends.protocol import Backend
from gpuforest.estimators import validation
from gpuforest.estimators.bagged import BaggedEstimator, BaggedModelT
from gpuforest.estimators.base import make_context
from gpuforest.estimators.validation import (
    Constraint,
    require_integer,
    require_one_of,
    resolve_index,
    warn_if_too_few_members,
)
from gpuforest.inference.inputs import open_input, read_row_array
from gpuforest.inference.training_data import TrainingData
from gpuforest.inspection.influence import (
    ExplainedOutput,
    Explanation,
    compute_jackknife_scores,
    compute_leaf_scores,
    explain_predictions,
)
from gpuforest.inspection.tree_view import Tree, extract_tree
from gpuforest.models.classification import ClassificationModel
from gpuforest.models.leaf_nodes import predict_leaf_nodes
from gpuforest.models.regression import RegressionModel
from gpuforest.models.separate_targets import SeparateTargetsModel
from gpuforest.models.training_weights import predict_training_weights
from gpuforest.training.bagged_dataset import BaggingConfig
from gpuforest.training.forest_config import ForestConfig
from gpuforest.training.monotonic import read_monotonic_signs, require_obeyed_signs
from gpuforest.utils.arrays import Array

_METHOD = require_one_of("leaf", "pointwise")


class Forest(BaggedEstimator[BaggedModelT]):
    _constraints: ClassVar = BaggedEstimator._constraints | {
        "max_features": require_one_of("oob", "sqrt", "log2")
        | require_integer(1)
        | validation.FRACTION
        | validation.NONE,
        "min_samples_leaf": require_integer(1) | validation.PROBABILITY,
        "min_samples_split": require_integer(2) | validation.FLOAT_FRACTION,
        "min_weight_fraction_leaf": Constraint(
            lambda value: validation.NON_NEGATIVE.allows(value) and value <= 0.5, "a number in [0, 0.5]"
        ),
        "max_leaf_nodes": require_integer(2) | validation.NONE,
        "min_impurity_decrease": validation.NON_NEGATIVE,
        "ccp_alpha": validation.NON_NEGATIVE,
        "monotonic_cst": validation.MONOTONIC_CST,
        "max_samples": require_integer(1) | validation.FLOAT_FRACTION | validation.NONE,
        "oob_score": validation.BOOLEAN | Constraint(callable, "a function of y_true and y_pred"),
        "warm_start": validation.BOOLEAN,
        "max_depth": require_integer(1) | validation.NONE,
        "n_projections": require_integer(0),
        "splitter": require_one_of("best", "random"),
    }
    monotonic_cst: Any
    max_samples: float | None
    oob_score: Any
    warm_start: bool
    n_projections: int

    def _make_forest_config(self) -> ForestConfig:
        return ForestConfig(*(getattr(self, name) for name in ForestConfig._fields[:-1]))

    @abstractmethod
    def _train_forest(
        self, backend: Backend, data: TrainingData, config: BaggingConfig, rng: np.random.Generator
    ) -> BaggedModelT: ...

    @abstractmethod
    def _get_oob_results(self, model: BaggedModelT) -> tuple[np.ndarray, np.ndarray]:
        """Return `y` and its prediction, for the rows that have an out-of-bag prediction."""

    def _has_monotonic_constraints(self) -> bool:
        constraints = self.monotonic_cst
        return constraints is not None and any(constraints.values() if isinstance(constraints, dict) else constraints)

    def _train_model(
        self, backend: Backend, data: TrainingData, config: BaggingConfig, rng: np.random.Generator
    ) -> BaggedModelT:
        for name in ("max_samples", "oob_score"):
            if getattr(self, name) and not self.bootstrap:
                raise ValueError(f"{name}={getattr(self, name)!r} requires bootstrap=True; got bootstrap=False.")
        if self.n_projections and self._has_monotonic_constraints():
            raise ValueError(
                f"monotonic_cst requires n_projections=0, since a projection mixes columns; got {self.n_projections}."
            )
        if self.warm_start and self._model is not None:
            self._check_warm_start(self._model)
            if self.n_estimators == len(self._model.bags):
                warnings.warn(
                    f"With warm_start=True, fit adds no tree unless n_estimators exceeds {self.n_estimators}.",
                    stacklevel=4,
                )
                return self._model
            # The same random_state must not draw the first fit's bags again.
            config, rng = (
                config._replace(previous=self._model),
                np.random.default_rng([int(rng.integers(2**63)), len(self._model.bags)]),
            )
        model = self._train_forest(backend, data, config, rng)
        score = float(self.oob_score(*self._get_oob_results(model))) if callable(self.oob_score) else None
        signs = read_monotonic_signs(self.monotonic_cst, model.encoder.schema)
        return replace(model, monotonic_signs=signs, custom_oob_score=score)

    def _check_warm_start(self, previous: BaggedModelT) -> None:
        if self.n_estimators < len(previous.bags):
            raise ValueError(
                f"With warm_start=True, n_estimators must be at least the {len(previous.bags)} trees already grown; "
                f"got {self.n_estimators}."
            )
        if self.bootstrap != previous.bootstrap:
            raise ValueError(f"With warm_start=True, bootstrap must stay {previous.bootstrap}; got {self.bootstrap}.")
        if isinstance(previous, SeparateTargetsModel):
            raise ValueError("warm_start=True cannot continue a forest whose y had NaN. Set warm_start=False.")
        schema = previous.encoder.schema
        require_obeyed_signs(read_monotonic_signs(self.monotonic_cst, schema), previous.monotonic_signs, schema)

    @abstractmethod
    def _select_output(self, target: Any) -> ExplainedOutput:
        """Validate `target`, and return the output that it selects."""

    def _select_forest(self, target: Any) -> RegressionModel | ClassificationModel:
        """Return the model that holds the trees of `target`, which may be None if all targets share them."""
        if target is not None:
            return self._select_output(target).model
        if isinstance(self.model_, SeparateTargetsModel):
            raise ValueError(
                f"target must be an integer from 0 to {self.model_.ensemble.n_outputs - 1}, since y had NaN and each "
                "target has its own trees; got None."
            )
        return self.model_

    @property
    def max_features_(self) -> int | np.ndarray:
        """The number of features drawn at each node; for each target, if `y` had NaN."""
        if isinstance(self.model_, SeparateTargetsModel):
            return self.model_.target_max_features.copy()
        assert self.model_.max_features is not None
        return self.model_.max_features

    def apply(self, X: Any, target: Any = None) -> Array:
        """Find the leaf that each sample reaches in each tree.

        A missing value follows each split's `missing_left`, even where `predict` averages both branches.

        Parameters
        ----------
        X : array-like, sparse matrix or dataframe of shape (n_samples, n_features)
            The input samples.
        target : int, default=None
            The index of a regressor's target. It is required if `y` had NaN, since each target then has its own trees.

        Returns
        -------
        ndarray of shape (n_samples, n_estimators)
            The index of each leaf among the nodes of its `tree`.
        """
        return predict_leaf_nodes(self._select_forest(target), make_context(self), X)

    def tree(self, index: int, target: Any = None) -> Tree:
        """Return one tree, without any bias correction and with the mean in each leaf.

        Parameters
        ----------
        index : int
            Index of the tree. A negative index counts from the end.
        target : int, default=None
            The index of a regressor's target. It is required if `y` had NaN, since each target then has its own trees.

        Returns
        -------
        Tree
            The tree, with real thresholds. Print it to read its rules.
        """
        model = self._select_forest(target)
        trees = model.get_forest_trees()
        return extract_tree(
            trees, resolve_index("index", index, len(trees)), model.get_tree_encoder(), model.transform_outputs
        )

    def training_weights(self, X: Any, target: Any = None) -> sparse.csr_array:
        """Compute the weight of each training sample in each prediction.

        The weights describe the forest without any bias correction or linear leaves.

        Parameters
        ----------
        X : array-like, sparse matrix or dataframe of shape (n_samples, n_features)
            The input samples.
        target : int, default=None
            The index of a regressor's target. It is required if `y` had NaN, since each target then has its own trees.

        Returns
        -------
        scipy.sparse.csr_array of shape (n_samples, n_training_samples)
            The weights. Each row sums to 1.
        """
        return predict_training_weights(self._select_forest(target), make_context(self), X)

    def explain(self, X: Any, k: int = 10, target: Any = None) -> Explanation:
        """Find the training samples with the largest effect on each prediction.

        Parameters
        ----------
        X : array-like, sparse matrix or dataframe of shape (n_samples, n_features)
            The input samples.
        k : int, default=10
            Number of training samples to return for each prediction.
        target : int or label, default=None
            For a regressor with several targets, the index of the one to explain. For a classifier, the label whose
            probability to explain; by default the most probable one.

        Returns
        -------
        Explanation
            The training samples, with their weights and effects.
        """
        require_integer(1).check("k", k)
        return explain_predictions(self._select_output(target), make_context(self), X, k)

    def importance_scores(self, X: Any, method: str = "leaf", target: Any = None) -> Array:
        """Compute how far each training sample moves each prediction.

        Parameters
        ----------
        X : array-like, sparse matrix or dataframe of shape (n_samples, n_features)
            The input samples.
        method : {"leaf", "pointwise"}, default="leaf"
            "leaf" gives the absolute effects, as `explain` defines them. "pointwise" gives Lolo's jackknife
            importance, and requires `n_blocks=None`.
        target : int or label, default=None
            For a regressor with several targets, the index of the one to explain. For a classifier, the label whose
            probability to explain; by default the most probable one.

        Returns
        -------
        scipy.sparse.csr_array or ndarray of shape (n_samples, n_training_samples)
            The scores: sparse for "leaf", and dense for "pointwise".
        """
        return self._compute_row_scores(self._select_output(target), X, None, method)

    def influence_scores(self, X: Any, y: Any, method: str = "leaf", target: Any = None) -> Array:
        """Compute how far each training sample moves each prediction towards its true value.

        Parameters
        ----------
        X : array-like, sparse matrix or dataframe of shape (n_samples, n_features)
            The input samples.
        y : array-like of shape (n_samples,) or (n_samples, n_targets)
            The true targets or labels of `X`.
        method : {"leaf", "pointwise"}, default="leaf"
            "leaf" gives the signed effects, as `explain` defines them. "pointwise" gives Lolo's jackknife
            influence, and requires `n_blocks=None`.
        target : int, default=None
            For a regressor with several targets, the index of the one to explain.

        Returns
        -------
        scipy.sparse.csr_array or ndarray of shape (n_samples, n_training_samples)
            The scores, positive where a training sample reduces the error: sparse for "leaf", and dense for
            "pointwise".
        """
        output = self._select_output(target)
        y_true = output.encode_y(read_row_array(y, "y", open_input(X).shape[0]))
        return self._compute_row_scores(output, X, y_true, method)

    def _compute_row_scores(self, output: ExplainedOutput, X: Any, y_true: np.ndarray | None, method: str) -> Array:
        _METHOD.check("method", method)
        if method == "leaf":
            return compute_leaf_scores(output, make_context(self), X, y_true)
        bags = self.model_.bags
        if not self.model_.bootstrap or not np.array_equal(bags.blocks, np.arange(len(bags.blocks))):
            raise ValueError(
                "method='pointwise' scores single rows, so it requires a fit with n_blocks=None, bootstrap=True "
                "and no groups."
            )
        warn_if_too_few_members(output.model.bags, stacklevel=3)
        return compute_jackknife_scores(output, make_context(self), X, y_true)

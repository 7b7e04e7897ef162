"""A fitted model as a sum of trees followed by a link: the form that SHAP values and every export need."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from gpuforest.data.classes import Classes
from gpuforest.inference.encoder import Encoder
from gpuforest.inspection.tree_view import Tree, extract_tree
from gpuforest.models import FittedModel
from gpuforest.models.boosting import BoostingModel
from gpuforest.models.classification import ClassificationModel
from gpuforest.models.ensemble import Ensemble
from gpuforest.models.imported_encoder import ImportedEncoder
from gpuforest.models.linear_leaves import LinearLeaves
from gpuforest.models.members import BoostedMembers
from gpuforest.models.regression import RegressionModel
from gpuforest.models.stack import StackedMembers
from gpuforest.trees.layout import Trees


class TreeSum(NamedTuple):
    """Tree `t` adds its outputs to group `t % n_scores` of `n_scores * trees.n_outputs` columns."""

    trees: Trees
    n_scores: int
    columns: np.ndarray
    scales: np.ndarray
    """Both (outputs of the model,): output `i` receives `scales[i]` times column `columns[i]`."""

    def find_outputs(self, tree_index: int) -> np.ndarray:
        """Return the outputs of the model that one tree adds to."""
        is_in_group = self.columns // self.trees.n_outputs == tree_index % self.n_scores
        return np.flatnonzero(is_in_group & (self.scales != 0))


@dataclass(frozen=True, eq=False)
class AdditiveTrees:
    """The model's outputs are `link(intercept + sum(terms))`: by target, or in the order of `classes_`.

    With two classes and the logistic link there is one output, the probability of `classes_[1]`.
    """

    encoder: Encoder
    terms: list[TreeSum]
    intercept: np.ndarray
    """float64 (outputs,)"""
    link: str
    classes: Classes | None
    has_output_axis: bool
    """False if the model returns its only output as a vector."""

    @property
    def n_outputs(self) -> int:
        return len(self.intercept)

    @property
    def source_features(self) -> np.ndarray:
        """The column of the table that each feature of the trees reads. No tree reads a column by two features."""
        if isinstance(self.encoder, ImportedEncoder):
            return self.encoder.source_features
        return np.arange(len(self.encoder.schema))

    def extract_tree(self, trees: Trees, index: int) -> Tree:
        """Return a tree of a term, with unscaled values, and with the columns of the table as its features."""
        tree = extract_tree(trees, index, self.encoder, np.asarray)
        return replace(tree, feature=self.source_features[tree.feature])

    def list_tree_outputs(self) -> list[np.ndarray]:
        """Return the outputs that each tree of each term adds to."""
        return [term.find_outputs(index) for term in self.terms for index in range(len(term.trees))]

    def iterate_trees(self) -> Iterator[tuple[Tree, np.ndarray]]:
        """Yield each tree with the outputs that it adds to. It has one scaled value for each of those."""
        for term in self.terms:
            for index in range(len(term.trees)):
                tree, outputs = self.extract_tree(term.trees, index), term.find_outputs(index)
                values = tree.value[:, term.columns[outputs] % term.trees.n_outputs] * term.scales[outputs]
                yield replace(tree, value=values), outputs


class _NotAdditiveError(Exception):
    """Its message names what the model has."""


def describe_additive_trees(model: FittedModel, method: str, advice: str = "") -> AdditiveTrees:
    """Raise ValueError for a model without this form. Its message names `method`, and ends with `advice`."""
    try:
        if isinstance(model, BoostingModel):
            return _describe_boosting(model)
        return _describe_classifier(model) if isinstance(model, ClassificationModel) else _describe_regressor(model)
    except _NotAdditiveError as error:
        message = f"{method} requires a sum of trees with constant leaves; this model has {error}. {advice}"
        raise ValueError(message.rstrip()) from None


def _describe_boosting(model: BoostingModel) -> AdditiveTrees:
    response, trees, n_scores = model.response, model.boosted.trees, model.boosted.n_scores
    if len(response.quantiles or ()) > 1:
        raise _NotAdditiveError("several quantiles, which are sorted after the trees are summed")
    if response.classes and response.link == "identity":  # An imported forest.
        columns, scales, intercept = _describe_probabilities(response.to_probabilities, response.classes, n_scores)
    else:
        columns = np.argsort(response.classes.labels) if response.classes and n_scores > 1 else np.arange(n_scores)
        scales, intercept = np.full(n_scores, float(response.score_sign)), np.zeros(n_scores) + response.get_offsets()
    term = TreeSum(
        trees, n_scores // trees.n_outputs, columns, scales / (len(trees) if model.boosted.is_averaged else 1)
    )
    has_output_axis = len(columns) > 1 or response.quantiles is not None or response.target_offsets is not None
    return AdditiveTrees(model.encoder, [term], intercept, response.link, response.classes, has_output_axis)


def _describe_classifier(model: ClassificationModel) -> AdditiveTrees:
    columns, scales, intercept = _describe_probabilities(
        lambda outputs: model.transform_outputs(outputs.T), model.classes, model.ensemble.n_outputs
    )
    terms = _describe_ensemble(model.ensemble, columns, scales)
    return AdditiveTrees(model.encoder, terms, intercept, "identity", model.classes, True)


def _describe_probabilities(
    transform: Callable[[np.ndarray], np.ndarray], classes: Classes, n_columns: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the columns, scales and intercept of `transform`, from (columns, rows) to a forest's (rows, classes).

    Each probability is an affine function of one column, and two classes share the only column.
    """
    at_zero, at_one = transform(np.tile([0.0, 1.0], (n_columns, 1)))
    return np.argsort(classes.labels) % n_columns, at_one - at_zero, at_zero


def _describe_regressor(model: RegressionModel) -> AdditiveTrees:
    terms, locations = [], [model.locate_target(target) for target in range(len(model.offset))]
    for part in model.get_parts():
        columns, scales = np.array([(column, owner is part) for owner, column in locations]).T
        terms += _describe_ensemble(part.ensemble, columns, scales)
    return AdditiveTrees(model.encoder, terms, model.offset, "identity", None, not model.y_is_1d)


def _describe_ensemble(ensemble: Ensemble, columns: np.ndarray, scales: np.ndarray) -> list[TreeSum]:
    """Return the terms of the mean of the members."""
    members, scales = ensemble.base_members, scales / ensemble.n_members
    terms = [] if ensemble.trees is None else [TreeSum(ensemble.trees, 1, columns, scales)]
    if isinstance(members, StackedMembers):
        raise _NotAdditiveError("the linear models and projections of an auto ensemble")
    if ensemble.projection:
        raise _NotAdditiveError("projections, each of which combines several features")
    if isinstance(members, LinearLeaves):
        raise _NotAdditiveError("linear leaves")
    if isinstance(members, BoostedMembers):
        if members.link != "identity":
            raise _NotAdditiveError(f"members that are averaged after their {members.link} link")
        return [TreeSum(members.trees, members.n_outputs, columns, scales), *terms]
    if members is not None:
        raise _NotAdditiveError("a base estimator other than GradientBoostingRegressor")
    return terms

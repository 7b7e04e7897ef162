"""Immutable fitted records of host arrays, and prediction from them."""

from typing import TypeAlias

from gpuforest.models.boosting import BoostingModel
from gpuforest.models.classification import ClassificationModel
from gpuforest.models.regression import RegressionModel

FittedModel: TypeAlias = RegressionModel | ClassificationModel | BoostingModel
"""The record that holds all fitted state of an estimator."""

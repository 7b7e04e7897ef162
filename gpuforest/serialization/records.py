"""Converts fitted records to and from *descriptions*, which refer to no class or module.

A description is `{"record": name, "fields": {...}}` for a record and `{"pairs": [[key, value], ...]}` for a
dictionary. A list of records becomes a list of descriptions, and any other value is unchanged.

The stored names below are the format. Classes and fields can be renamed or moved freely, if this table keeps
their stored names. Any other change requires a new version in `migrations.py`.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from scipy import sparse

from gpuforest.data.bin_edges import BinEdges
from gpuforest.data.bootstrap import Bags
from gpuforest.data.classes import Classes
from gpuforest.data.points import References
from gpuforest.data.schema import Schema
from gpuforest.inference.encoder import Encoder
from gpuforest.models import FittedModel
from gpuforest.models.basis import Basis
from gpuforest.models.boosting import BoostedTrees, BoostingModel, Response
from gpuforest.models.calibration import Calibration
from gpuforest.models.class_calibration import ClassCalibration
from gpuforest.models.classification import ClassificationModel
from gpuforest.models.ensemble import Ensemble
from gpuforest.models.error_model import ErrorModel
from gpuforest.models.imported_encoder import ImportedEncoder
from gpuforest.models.known_settings import KnownSettings
from gpuforest.models.linear_leaves import LinearLeaves
from gpuforest.models.members import BoostedMembers, SklearnMembers
from gpuforest.models.missing_values import RareMissingValues
from gpuforest.models.novelty import Embedding, NoveltyModel
from gpuforest.models.projection import Projection
from gpuforest.models.regression import RegressionModel
from gpuforest.models.separate_calibration import SeparateCalibration
from gpuforest.models.separate_ensemble import SeparateEnsemble
from gpuforest.models.separate_targets import SeparateTargetsModel
from gpuforest.models.stack import LinearMembers, StackedMembers
from gpuforest.serialization.migrations import REPLACED_RECORDS, migrate_fields
from gpuforest.trees.layout import LeafRows, Trees
from gpuforest.uncertainty.conformal import ConformalScores
from gpuforest.uncertainty.distribution import HeldOutCoverage, PredictiveDistribution
from gpuforest.uncertainty.label_sets import LabelScores
from gpuforest.uncertainty.noise import NoiseModel
from gpuforest.uncertainty.pooled import PooledRatio
from gpuforest.uncertainty.shrinkage import Shrinkage


@dataclass(frozen=True)
class SavedEstimator:
    """The root record of a model file."""

    class_name: str
    parameters: dict[str, Any]
    model: FittedModel | None
    """None for the base estimator of a `BaggingRegressor`."""


class _RecordType(NamedTuple):
    cls: type
    stored_field_names: Mapping[str, str] = {}
    """By field, where the stored name differs from the name in the code."""


_BAGGED_FIELDS = {"nonzero_weight_mask": "kept", "oob_mean": "out_of_bag_mean"}
_REGRESSION_FIELDS = _BAGGED_FIELDS | {"y_is_1d": "flat", "oob_std": "out_of_bag_std"}
_RECORD_TYPES = {
    "Bags": _RecordType(Bags),
    "Basis": _RecordType(Basis),
    "Boosted": _RecordType(BoostedTrees),
    "BoostedMembers": _RecordType(BoostedMembers),
    "BoostingModel": _RecordType(BoostingModel),
    "Calibration": _RecordType(Calibration),
    "ClassCalibration": _RecordType(ClassCalibration),
    "Classes": _RecordType(Classes, {"labels": "by_appearance"}),
    "ClassificationModel": _RecordType(
        ClassificationModel,
        _BAGGED_FIELDS | {"class_indices": "labels", "oob_accuracy": "out_of_bag_accuracy"},
    ),
    "Edges": _RecordType(BinEdges),
    "Embedding": _RecordType(Embedding),
    "Encoder": _RecordType(Encoder),
    "Ensemble": _RecordType(Ensemble, {"base_members": "base"}),
    "ErrorModel": _RecordType(ErrorModel),
    "ForeignMembers": _RecordType(SklearnMembers, {"estimators": "models"}),  # Only in pickles.
    "HeldOutCoverage": _RecordType(HeldOutCoverage),
    "ImportedEncoder": _RecordType(ImportedEncoder),
    "KnownSettings": _RecordType(KnownSettings),
    "LabelScores": _RecordType(LabelScores),
    "LeafRows": _RecordType(LeafRows),
    "LinearLeaves": _RecordType(LinearLeaves, {"centers": "centres"}),
    "LinearMembers": _RecordType(LinearMembers),
    "NoiseModel": _RecordType(NoiseModel, {"variance_coefficient": "per_variance", "scale_coefficient": "per_size"}),
    "NoveltyModel": _RecordType(NoveltyModel),
    "PooledRatio": _RecordType(PooledRatio),
    "PredictiveDistribution": _RecordType(PredictiveDistribution),
    "Projection": _RecordType(Projection),
    "RareMissingValues": _RecordType(RareMissingValues),
    "References": _RecordType(References),
    "RegressionModel": _RecordType(RegressionModel, _REGRESSION_FIELDS),
    "Response": _RecordType(Response),
    "Saved": _RecordType(SavedEstimator, {"class_name": "estimator", "model": "fitted"}),
    "Schema": _RecordType(Schema),
    "Scores": _RecordType(ConformalScores, {"cdf": "shares", "effective_size": "n_units"}),
    "SeparateCalibration": _RecordType(SeparateCalibration),
    "SeparateEnsemble": _RecordType(SeparateEnsemble, {"base_members": "base"}),
    "SeparateTargetsModel": _RecordType(SeparateTargetsModel, _REGRESSION_FIELDS),
    "Shrinkage": _RecordType(Shrinkage),
    "StackedMembers": _RecordType(StackedMembers),
    "Trees": _RecordType(Trees, {"left_fractions": "left_shares", "level_bins": "level_ranks"}),
}
_STORED_NAMES = {record_type.cls: name for name, record_type in _RECORD_TYPES.items()}


def describe_value(value: Any) -> Any:
    """Return the description of `value` in the current version. Arrays are not copied."""
    if name := _STORED_NAMES.get(type(value)):
        stored_names = _RECORD_TYPES[name].stored_field_names
        fields = {stored_names.get(field, field): describe_value(item) for field, item in vars(value).items()}
        return {"record": name, "fields": fields}
    if isinstance(value, sparse.csr_array):
        fields = {"values": value.data, "columns": value.indices, "starts": value.indptr, "shape": list(value.shape)}
        return {"record": "SparseMatrix", "fields": fields}
    if isinstance(value, dict):
        return {"pairs": [[key, describe_value(item)] for key, item in value.items()]}
    # Lists are homogeneous, so long lists of column names and levels need no iteration.
    if isinstance(value, list) and value and type(value[0]) in _STORED_NAMES:
        return [describe_value(item) for item in value]
    return value


def restore_value(description: Any, version: int) -> Any:
    """Build the value that `description`, of format `version`, describes. Only the record types above are built."""
    match description:
        case {"record": "SparseMatrix", "fields": fields}:
            return sparse.csr_array((fields["values"], fields["columns"], fields["starts"]), tuple(fields["shape"]))
        case {"record": name, "fields": dict(stored_fields)}:
            fields = {field: restore_value(item, version) for field, item in stored_fields.items()}
            if (version, name) in REPLACED_RECORDS:
                return fields
            record_type = _RECORD_TYPES[name]
            field_names = {stored: field for field, stored in record_type.stored_field_names.items()}
            fields = migrate_fields(name, fields, version)
            return record_type.cls(**{field_names.get(stored, stored): item for stored, item in fields.items()})
        case {"pairs": pairs}:
            return {key: restore_value(item, version) for key, item in pairs}
        case [{"record": _}, *_]:
            return [restore_value(item, version) for item in description]
    return description

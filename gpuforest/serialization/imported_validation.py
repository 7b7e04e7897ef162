"""Checks the record of a loaded model that was imported from another library."""

from typing import cast

import numpy as np

from gpuforest.models.boosting import BoostingModel
from gpuforest.models.imported_encoder import ImportedEncoder
from gpuforest.serialization.array_validation import (
    check_columns,
    require,
    require_array,
    require_finite,
    require_indices,
)
from gpuforest.serialization.model_validation import check_scores


def check_imported_model(model: BoostingModel, is_classifier: bool) -> None:
    require(type(model) is BoostingModel and type(model.encoder) is ImportedEncoder, "type of model")
    encoder = cast(ImportedEncoder, model.encoder)
    schema, n_features = encoder.schema, len(encoder.schema)
    for features in (encoder.copied_features, encoder.coded_features):
        require_array(features, np.int64, (None,), "copied or coded features")
        require_indices(features, n_features, "copied or coded features")
    require(len(schema.names or schema.kinds) == len(schema.levels) == n_features, "column names or levels")
    check_columns(schema.select(encoder.source_features.tolist()), encoder.edges)
    for feature in encoder.coded_features:
        codes = np.array(schema.levels[feature], np.float64)
        require(len(codes) and (np.diff(codes, prepend=-1) > 0).all() and codes[-1] <= 2**32, "category codes")
    if encoder.missing_ranges is not None:
        require_finite(encoder.missing_ranges, (2, n_features), "missing values")
    require_finite(model.gains, (n_features,), "gains")
    check_scores(model, is_classifier)

"""Trains a boosted model: binning, the validation split and warm starts, around the round loop."""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from gpuforest.backends.protocol import Backend, TreeParams
from gpuforest.data.sparse_bins import join_rows
from gpuforest.data.targets import read_offsets
from gpuforest.inference.batch import Batch
from gpuforest.inference.encoder import Encoder
from gpuforest.inference.training_data import BinnedDataset, TrainingData
from gpuforest.models.boosting import BoostedTrees, BoostingModel, Response
from gpuforest.training.boosting import BoostingDataset, BoostingParams, run_boosting
from gpuforest.training.boosting_defaults import FIXED_DEFAULTS, choose_defaults
from gpuforest.training.boosting_targets import TargetEncoder
from gpuforest.training.class_weights import apply_class_weight
from gpuforest.training.forest import NO_DEPTH_LIMIT
from gpuforest.training.mean_calibration import match_totals
from gpuforest.training.monotonic import orient_class_signs, read_monotonic_signs, require_obeyed_signs
from gpuforest.training.quantile_calibration import find_rarely_missing_features, shift_quantiles
from gpuforest.training.split_gains import weigh_target_gains
from gpuforest.training.validation_split import draw_validation_mask, find_replicate_groups
from gpuforest.training.warm_start import extend_encoder, merge_edges
from gpuforest.utils.progress import track_progress

# The number of rounds for `n_estimators=None`.
_MAX_ROUNDS_WITH_EARLY_STOPPING = 2000
_ROUNDS_WITHOUT_EARLY_STOPPING = 200

_MIN_ROWS_FOR_VALIDATION_SPLIT = 50
_MIN_CALIBRATION_ROWS, _PREFERRED_CALIBRATION_ROWS = 5, 50
"""Validation rows for quantiles. A small table gives up to a quarter of its rows."""


class BoostingConfig(NamedTuple):
    """The fields that `FIXED_DEFAULTS` names may be "auto", until `fill_defaults` replaces that."""

    n_estimators: int | None
    learning_rate: float
    max_leaf_nodes: int
    min_samples_leaf: int
    max_depth: int | None
    subsample: float
    colsample: float
    max_features: float
    l2_regularization: float
    max_bins: int
    early_stopping: str | bool
    validation_fraction: float
    n_iter_no_change: int
    categorical_features: Any
    verbose: bool | None
    monotonic_cst: Any = None

    def fill_defaults(self, defaults: dict[str, Any]) -> "BoostingConfig":
        return self._replace(**{name: value for name, value in defaults.items() if getattr(self, name) == "auto"})

    def uses_early_stopping(self, n_rows: int, has_validation_data: bool, has_quantiles: bool = False) -> bool:
        if self.early_stopping == "auto":
            min_rows = 4 * _MIN_CALIBRATION_ROWS if has_quantiles else _MIN_ROWS_FOR_VALIDATION_SPLIT
            return has_validation_data or (self.n_estimators is None and n_rows >= min_rows)
        return bool(self.early_stopping)

    def count_validation_rows(self, n_rows: int, has_quantiles: bool) -> int:
        min_rows = min(_PREFERRED_CALIBRATION_ROWS, n_rows // 4) if has_quantiles else 0
        return max(math.ceil(self.validation_fraction * n_rows), min_rows)

    def get_max_rounds(self, early_stopping: bool) -> int:
        default = _MAX_ROUNDS_WITH_EARLY_STOPPING if early_stopping else _ROUNDS_WITHOUT_EARLY_STOPPING
        return self.n_estimators or default

    def resolve_params(
        self, n_training_rows: int, early_stopping: bool, seeds: list[int], monotonic_signs: np.ndarray | None
    ) -> BoostingParams:
        max_leaves = max(2, min(self.max_leaf_nodes, n_training_rows // self.min_samples_leaf))
        return BoostingParams(
            n_rounds=self.get_max_rounds(early_stopping),
            learning_rate=float(self.learning_rate),
            subsample=self.subsample,
            colsample=self.colsample,
            max_features=self.max_features,
            early_stopping_rounds=self.n_iter_no_change if early_stopping else None,
            tree_params=TreeParams(
                int(max_leaves),
                int(self.min_samples_leaf),
                int(self.max_depth or NO_DEPTH_LIMIT),
                float(self.l2_regularization),
                monotonic_signs,
            ),
            seeds=seeds,
        )


def train_boosting_model(
    backend: Backend,
    data: TrainingData,
    validation_data: TrainingData | None,
    config: BoostingConfig,
    target_encoder: TargetEncoder,
    seed: int,
    previous: BoostingModel | None,
    estimator_name: str,
) -> BoostingModel:
    """Continue from `previous` if it is given. `estimator_name` is for error messages."""
    response = previous.response if previous else None
    if target_encoder.class_weight is not None:
        with data.remap_error_rows():  # The classes include those of weight 0.
            response = response or target_encoder.encode_target(data.y, "y", None).response
        classes = response.require_classes()
        data, validation_data = apply_class_weight(target_encoder.class_weight, classes, data, validation_data)
    with data.remap_error_rows():
        y, objective, response = target_encoder.encode_target(data.y, "y", response)
        offsets = _read_offsets(data, "offset", response)
        if previous:
            encoder = extend_encoder(backend, previous.encoder, data.table, config.max_bins, estimator_name)
            binned = BinnedDataset(data.table, encoder, encoder.bin_table(backend, data.table, estimator_name))
        else:
            binned = BinnedDataset.from_table(
                backend, data.table, config.categorical_features, config.max_bins, data.target_names
            )
        group_ids = None if data.groups is None else data.compute_group_ids()
    n_rows, n_targets = binned.batch.n_rows, response.n_targets
    encoder, levels = binned.encoder, target_encoder.quantile_levels * n_targets
    dataset, tables = BoostingDataset(binned.batch, y, data.weights, n_rows, objective, None, offsets), [data.table]
    validation_mask = validation_groups = None
    early_stopping = config.uses_early_stopping(n_rows, validation_data is not None, has_quantiles=bool(levels))
    if validation_data is not None:
        with validation_data.remap_error_rows():
            y_val = target_encoder.encode_target(validation_data.y, "y_val", response).y
            offsets_val = _read_offsets(validation_data, "offset_val", response)
            batch_val = encoder.bin_table(backend, validation_data.table, estimator_name)
        dataset = _append_validation_rows(dataset, batch_val, y_val, validation_data.weights, offsets_val)
        tables.append(validation_data.table)
    elif early_stopping:
        group_ids = find_replicate_groups(binned, np.ascontiguousarray(y.T)) if group_ids is None else group_ids
        n_held_out = config.count_validation_rows(n_rows, has_quantiles=bool(levels))
        validation_mask = draw_validation_mask(y.T, group_ids, n_held_out, response.classes is not None, seed)
        validation_groups = None if group_ids is None else group_ids[validation_mask]
    if previous:
        scores = [previous.compute_raw_scores(backend, table) for table in tables]
        dataset = dataset._replace(previous_scores=backend.xp.concatenate(scores, axis=1))
    if validation_mask is not None:
        dataset = dataset.split_rows(validation_mask)

    signs = orient_class_signs(read_monotonic_signs(config.monotonic_cst, encoder.schema), response.classes)
    if previous:
        require_obeyed_signs(signs, previous.monotonic_signs, encoder.schema)
    has_automatic_rounds = early_stopping and config.n_estimators is None
    defaults = choose_defaults(n_rows, objective.has_unit_hessians) if has_automatic_rounds else FIXED_DEFAULTS
    params = config.fill_defaults(defaults).resolve_params(
        dataset.n_training_rows, early_stopping, [seed] * n_targets, signs
    )
    n_previous_rounds = previous.boosted.n_rounds if previous else 0
    if params.n_rounds < n_previous_rounds:
        raise ValueError(
            f"With warm_start=True, n_estimators must be at least the {n_previous_rounds} rounds already run; "
            f"got {config.n_estimators}."
        )
    with track_progress("Fitting", params.n_rounds - n_previous_rounds, config.verbose) as report_progress:
        result = run_boosting(dataset, params._replace(logs_losses=True), report_progress, n_previous_rounds)
    if result is None:
        assert previous is not None
        return previous
    trees, n_scores = result.trees, len(result.trees) // len(result.train_loss)
    if levels and dataset.batch.n_rows - dataset.n_training_rows >= _MIN_CALIBRATION_ROWS:
        trees = shift_quantiles(trees, dataset, validation_groups, levels, seed)
    if target_encoder.has_biased_totals:
        trees = match_totals(trees, dataset)
    curves = result.train_loss.mean(axis=1), result.validation_loss.mean(axis=1)
    gain_weights = weigh_target_gains(y, objective) if n_targets > 1 else np.ones(1)
    boosted = BoostedTrees(trees, n_scores, gain_weights @ result.gains, gain_weights @ result.excess_gains, *curves)
    if previous:
        old_trees, trees, edges = merge_edges(previous.boosted.trees, previous.encoder.edges, trees, encoder.edges)
        boosted = replace(previous.boosted, trees=old_trees).append_rounds(replace(boosted, trees=trees))
        encoder = Encoder(encoder.schema, edges)
    rarely_missing = find_rarely_missing_features(binned.batch) if response.quantiles else np.empty(0, np.int64)
    return BoostingModel(encoder, boosted, response, seed, rarely_missing, signs)


def _read_offsets(data: TrainingData, name: str, response: Response) -> np.ndarray | None:
    if data.offsets is not None and response.classes is not None:
        raise ValueError(f"{name} must be None for a classifier; only GradientBoostingRegressor takes one.")
    return None if data.offsets is None else read_offsets(data.offsets, name, response.link == "exp")


def _append_validation_rows(
    dataset: BoostingDataset,
    batch_val: Batch,
    y_val: np.ndarray,
    weights_val: np.ndarray | None,
    offsets_val: np.ndarray | None,
) -> BoostingDataset:
    all_weights = None
    if dataset.weights is not None or weights_val is not None:
        parts = [(dataset.weights, dataset.y), (weights_val, y_val)]
        all_weights = np.concatenate([np.ones(y.shape[-1]) if weights is None else weights for weights, y in parts])
    X_binned = join_rows([dataset.batch.X_binned, batch_val.X_binned])
    batch = dataset.batch._replace(
        X_binned=X_binned, flags=batch_val.backend.xp.concatenate([dataset.batch.flags, batch_val.flags])
    )
    offsets = None if offsets_val is None else np.concatenate([dataset.offsets, offsets_val])
    return dataset._replace(batch=batch, y=np.hstack([dataset.y, y_val]), weights=all_weights, offsets=offsets)

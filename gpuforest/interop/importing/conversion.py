"""Converts a `SourceModel` to a fitted record."""

from dataclasses import replace

import numpy as np

from gpuforest.data.bin_edges import MISSING_BIN_16, BinEdges
from gpuforest.data.schema import Schema
from gpuforest.interop.importing.levels import SourceLevels, find_levels, find_right_levels
from gpuforest.interop.importing.nodes import SourceNodes
from gpuforest.interop.importing.outputs import SourceOutputs
from gpuforest.interop.importing.source import SourceModel
from gpuforest.interop.importing.thresholds import BinnedSplits, find_upper_bounds
from gpuforest.models.boosting import BoostedTrees, BoostingModel
from gpuforest.models.imported_encoder import ImportedEncoder
from gpuforest.trees.from_children import NodeNumbering
from gpuforest.trees.layout import FEATURE_MASK, NodeFields, Trees
from gpuforest.utils.arrays import compute_offsets


def convert_model(source: SourceModel) -> BoostingModel:
    """Raise `NotImplementedError`, with the reason, for a model that cannot be represented."""
    outputs, n_features = SourceOutputs.from_source(source), source.trees.num_feature
    nodes = SourceNodes.from_treelite(source.trees, outputs.tree_order, outputs.n_leaf_outputs)
    numbering = NodeNumbering.from_children(nodes.tree_starts[:-1], nodes.left, nodes.right)
    levels, splits = find_levels(source, nodes), numbering.splits
    features = nodes.feature[splits]
    bounds = find_upper_bounds(nodes.threshold[splits], nodes.is_strict[splits], source)
    is_numeric = ~np.isin(features, list(levels))
    # A split on a level's bit has threshold 0, which is the index of an infinite bound that has no other edges.
    binned = BinnedSplits.from_bounds(
        np.where(is_numeric, bounds, np.inf), features, nodes.find_trees(splits), n_features
    )
    encoder = _make_encoder(source, nodes, levels, binned)
    trees = _build_trees(nodes, numbering, binned, encoder.edges.n_levels)
    if levels:
        trees = replace(trees, level_sets=_build_level_sets(nodes, numbering, bounds, levels))
    gains = np.bincount(features, np.nan_to_num(nodes.gain[splits], posinf=0).clip(0), n_features).astype(np.float64)
    trees, no_losses = outputs.convert_values(trees), np.empty(0)
    boosted = BoostedTrees(trees, outputs.n_scores, gains, gains, no_losses, no_losses, outputs.is_averaged)
    return BoostingModel(encoder, boosted, outputs.response, seed=0, rarely_missing_features=np.empty(0, np.int64))


def _make_encoder(
    source: SourceModel, nodes: SourceNodes, levels: dict[int, SourceLevels], binned: BinnedSplits
) -> ImportedEncoder:
    n_features, n_binned = source.trees.num_feature, len(binned.edge_starts) - 1
    if n_binned > FEATURE_MASK:
        raise NotImplementedError(f"it has {n_binned:,} features, but at most {FEATURE_MASK:,} are allowed.")
    names = None if source.feature_names is None else list(source.feature_names)
    schema = Schema(
        names,
        ["category" if feature in levels else "number" for feature in range(n_features)],
        [levels[feature].names if feature in levels else [] for feature in range(n_features)],
        has_text_names=names is not None and not all(name.isdigit() for name in names),
    )
    # The training range is unknown. No column is `complete`, so a missing value follows each split's direction.
    low, high, categorical = np.full(n_binned, -np.inf), np.full(n_binned, np.inf), np.zeros(n_binned, bool)
    for feature, (level_names, _) in levels.items():
        low[feature], high[feature], categorical[feature] = 0, len(level_names) - 1, True
    edges = BinEdges(binned.edge_starts, binned.edge_values, low, high, np.zeros(n_binned, bool), categorical)
    return ImportedEncoder(
        schema,
        edges,
        copied_features=binned.copied_features,
        coded_features=np.array(sorted(set(levels) - set(source.categories)), np.int64),
        arrays_hold_codes=source.arrays_hold_codes,
        missing_ranges=_find_missing_ranges(source, nodes),
        absent_is_missing=source.absent_is_missing,
    )


def _find_missing_ranges(source: SourceModel, nodes: SourceNodes) -> np.ndarray | None:
    if np.isnan(source.missing_value):
        return None
    bounds = find_upper_bounds(np.full(2, source.missing_value), np.array([True, False]), source)
    ranges = np.tile(bounds[:, None], source.trees.num_feature)
    if not source.codes_can_be_missing:
        ranges[:, nodes.feature[nodes.is_categorical]] = 0
    return ranges


def _build_trees(nodes: SourceNodes, numbering: NodeNumbering, binned: BinnedSplits, n_levels: np.ndarray) -> Trees:
    offsets, splits, leaves = numbering.offsets, numbering.splits, numbering.leaves
    left, right = nodes.left[splits], nodes.right[splits]
    own_indices = np.arange(2 * offsets[-1]) - np.repeat(2 * offsets[:-1], 2 * np.diff(offsets))
    packed = NodeFields(MISSING_BIN_16, 0, 0, own_indices).pack()  # type: ignore[arg-type]
    fields = NodeFields(binned.threshold, nodes.missing_left[splits], binned.feature, numbering.node_indices[left])
    packed[numbering.locate_nodes(splits)] = fields.pack()

    covers, left_fractions = np.maximum([nodes.cover[left], nodes.cover[right]], 0), np.zeros(offsets[-1], np.float32)
    covers[:, ~covers.any(axis=0)] = 1
    left_fractions[numbering.locate_nodes(left) // 2] = covers[0] / covers.sum(axis=0)
    values = np.empty((offsets[-1], nodes.leaf_values.shape[1]))
    values[numbering.locate_nodes(leaves) // 2] = nodes.leaf_values[np.cumsum(nodes.left < 0)[leaves] - 1]
    no_level_bins = np.empty((len(offsets) - 1, 0), np.uint16)
    return Trees(offsets, packed, values, left_fractions, compute_offsets(n_levels), no_level_bins)


def _build_level_sets(
    nodes: SourceNodes,
    numbering: NodeNumbering,
    bounds: np.ndarray,
    levels: dict[int, SourceLevels],
) -> np.ndarray:
    level_sets = np.zeros((numbering.offsets[-1], -(-max(len(codes) for _, codes in levels.values()) // 8)), np.uint8)
    for feature, (_, codes) in levels.items():
        is_on_feature = nodes.feature[numbering.splits] == feature
        splits = numbering.splits[is_on_feature]
        packed = np.packbits(find_right_levels(nodes, splits, bounds[is_on_feature], codes), axis=1, bitorder="little")
        level_sets[numbering.locate_nodes(nodes.left[splits]) // 2, : packed.shape[1]] = packed
    return level_sets

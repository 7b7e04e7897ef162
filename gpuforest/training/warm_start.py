"""Continues a boosted model on rows that may have new ranges and new levels.

The new rounds train on bins that are fitted to the new rows. The model then holds the edges that either part uses.
"""

from dataclasses import replace

import numpy as np

from gpuforest.backends.constants import MISSING_BIN_8
from gpuforest.backends.protocol import Backend
from gpuforest.data.bin_edges import MAX_BINS, BinEdges
from gpuforest.data.schema import Schema
from gpuforest.data.table import Table, match_columns
from gpuforest.inference.encoder import Encoder
from gpuforest.trees.edge_pruning import prune_unused_edges
from gpuforest.trees.layout import NodeFields, Trees
from gpuforest.utils.arrays import compute_offsets


def extend_encoder(backend: Backend, previous: Encoder, table: Table, max_bins: int, estimator_name: str) -> Encoder:
    """Return an encoder with the edges of `table`, and the levels and ranges of both it and `previous`."""
    schema = _append_levels(previous.schema, table, estimator_name)
    old, new = previous.edges, Encoder.fit(backend, table, schema, max_bins).edges
    ranges = {"low": np.minimum(old.low, new.low), "high": np.maximum(old.high, new.high)}
    return Encoder(schema, replace(new, **ranges, complete=old.complete & new.complete))


def _append_levels(schema: Schema, table: Table, estimator_name: str) -> Schema:
    columns, levels = match_columns(table, schema, estimator_name), list(schema.levels)
    for feature in np.flatnonzero(schema.categorical).tolist():
        from gpuforest.data.columns import MAX_LEVELS, find_levels, normalize  # Imports Arrow.

        label = schema.get_label(feature)
        new_levels = find_levels(normalize(table.get_column(columns[feature]), label), label)
        levels[feature] = list(dict.fromkeys(levels[feature] + new_levels))[:MAX_LEVELS]
    return replace(schema, levels=levels)


def merge_edges(old: Trees, old_edges: BinEdges, new: Trees, new_edges: BinEdges) -> tuple[Trees, Trees, BinEdges]:
    """Return equivalent trees that share their edges. Those have the ranges of `new_edges`."""
    if np.array_equal(old_edges.starts, new_edges.starts) and np.array_equal(old_edges.values, new_edges.values):
        return old, new, new_edges
    (old, old_edges), (new, new_edges) = prune_unused_edges(old, old_edges), prune_unused_edges(new, new_edges)
    n_features, values = len(new_edges.low), np.concatenate([old_edges.values, new_edges.values])
    features = np.concatenate([np.repeat(np.arange(n_features), np.diff(e.starts)) for e in (old_edges, new_edges)])
    pairs, indices = np.unique(features + 1j * values, return_inverse=True)  # Complex numbers sort as pairs.
    starts = compute_offsets(np.bincount(pairs.real.astype(np.int64), minlength=n_features))
    merged = replace(new_edges, starts=starts, values=pairs.imag.copy())
    if merged.max_edges >= MAX_BINS:
        raise ValueError(f"With warm_start=True, a column may have at most {MAX_BINS - 1:,} thresholds over all fits.")
    old_indices, new_indices = np.split(indices, [len(old_edges.values)])
    return (
        _move_thresholds(old, old_edges, merged, old_indices),
        _move_thresholds(new, new_edges, merged, new_indices),
        merged,
    )


def _move_thresholds(trees: Trees, edges: BinEdges, merged: BinEdges, indices: np.ndarray) -> Trees:
    """`indices` holds the index in `merged` of each of `edges`."""
    nodes = NodeFields.unpack(trees.nodes)
    uses_edge = nodes.threshold < np.diff(edges.starts)[nodes.feature]
    features = nodes.feature[uses_edge]
    nodes.threshold[uses_edge] = indices[edges.starts[features] + nodes.threshold[uses_edge]] - merged.starts[features]
    # A split that only separates the missing values has a threshold above every edge.
    separates_missing = ~(uses_edge | nodes.is_leaf | edges.categorical[nodes.feature])
    nodes.threshold[separates_missing] = np.maximum(np.diff(merged.starts), MISSING_BIN_8 - 1)[
        nodes.feature[separates_missing]
    ]
    return replace(trees, nodes=nodes.pack())

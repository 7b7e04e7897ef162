"""Drops the bin edges that no split uses. Small trees use few edges, and fewer edges make binning faster."""

from dataclasses import replace

import numpy as np

from gpuforest.data.bin_edges import BinEdges
from gpuforest.trees.layout import NodeFields, Trees


def prune_unused_edges(trees: Trees, edges: BinEdges) -> tuple[Trees, BinEdges]:
    """Return equivalent trees and edges: every row reaches the same leaves."""
    nodes = NodeFields.unpack(trees.nodes)
    # The other nodes are leaves, categorical splits, and splits that only separate the missing values.
    uses_edge = nodes.threshold < np.diff(edges.starts)[nodes.feature]
    features = nodes.feature[uses_edge]
    used, new_indices = np.unique(edges.starts[features] + nodes.threshold[uses_edge], return_inverse=True)
    starts = np.searchsorted(used, edges.starts)
    nodes.threshold[uses_edge] = new_indices - starts[features]
    return replace(trees, nodes=nodes.pack()), replace(edges, starts=starts, values=edges.values[used])

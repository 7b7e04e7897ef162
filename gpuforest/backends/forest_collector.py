"""Concatenates a forest incrementally. Concatenating at the end would hold two copies of every tree."""

from collections.abc import Mapping

import numpy as np

from gpuforest.backends.growable_array import OVERALLOCATION_FACTOR, GrowableArray
from gpuforest.backends.protocol import ForestJob, GrownForest
from gpuforest.trees.layout import LeafRows, Trees
from gpuforest.trees.leaf_values import build_sparse_values
from gpuforest.utils.arrays import Array, compute_offsets
from gpuforest.utils.host_memory import require_host_memory


class ForestCollector:
    """Collects consecutive parts of the forest of `job`.

    A part is the arrays of `GrownForest` by name, with `leaf_counts` and `bag_sizes` in place of the offsets. For
    classes, `value_counts`, `value_outputs` and `values` are the arguments of `build_sparse_values`.
    """

    def __init__(self, job: ForestJob) -> None:
        self._job, self._n_collected = job, 0
        self._arrays: dict[str, GrowableArray] = {}

    def reserve_part(self, part: Mapping[str, Array]) -> dict[str, np.ndarray]:
        """Return the host arrays into which the caller must copy `part`, before its next call."""
        self._n_collected += len(part["gains"])
        fraction_done = self._n_collected / len(self._job.bags)
        if not self._arrays:  # The size of a tree depends on the data, so the first trees give the estimate.
            n_bytes = sum(array.nbytes for array in part.values()) / fraction_done * OVERALLOCATION_FACTOR
            remedy = "Lower n_estimators or max_depth, or raise min_samples_leaf."
            require_host_memory(n_bytes, f"{len(self._job.bags):,} trees", remedy)
            self._arrays = {name: GrowableArray(array.shape[1:], array.dtype) for name, array in part.items()}
        return {name: self._arrays[name].reserve_rows(len(array), fraction_done) for name, array in part.items()}

    def finish(self) -> GrownForest:
        job, arrays = self._job, {name: array.finish() for name, array in self._arrays.items()}
        values = arrays["values"]
        if job.has_labels:
            values = build_sparse_values(arrays["value_counts"], arrays["value_outputs"], values, job.n_outputs)
        offsets = compute_offsets(arrays["leaf_counts"])
        trees = Trees(offsets, arrays["nodes"], values, arrays["left_fractions"], job.level_starts, job.level_bins)
        leaf_rows = LeafRows(compute_offsets(arrays["bag_sizes"]), arrays["rows"], arrays["stops"])
        return GrownForest(trees, leaf_rows, arrays["gains"])

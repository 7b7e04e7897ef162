"""The device copies of fitted trees, in the forms that the prediction kernels read."""

from collections.abc import Mapping
from typing import NamedTuple

import cupy
import numpy as np

from gpuforest.backends.cuda.launch import Program, Struct
from gpuforest.backends.cuda.launch_config import THREADS, count_blocks
from gpuforest.backends.cuda.memory import DeviceCache
from gpuforest.backends.cuda.transfers import Transfers
from gpuforest.trees.layout import Trees
from gpuforest.utils.arrays import Array

program = Program("predict")


class DeviceTrees(NamedTuple):
    struct: Struct
    max_leaves: int
    max_bin: int
    """The trees do not distinguish higher bins from this one."""

    @property
    def log2_bin_bits(self) -> int:
        """The width that distinguishes all bins that the trees do, and missing values."""
        return max(1, ((self.max_bin + 1).bit_length() - 1).bit_length())


def _upload_trees(trees: Trees, resident: Mapping[str, Array] = {}) -> DeviceTrees:
    """`resident` holds the fields that are on the device already."""
    fields, values = dict(vars(trees)), trees.values
    arrays: dict[str, Array] = {"value_starts": None, "value_outputs": None}
    if not isinstance(values, np.ndarray):
        starts, outputs = values.indptr.astype(np.int64), values.indices.astype(np.int32, copy=False)
        fields |= {"values": values.data, "value_starts": starts, "value_outputs": outputs}
    if trees.level_sets is None:
        arrays["level_sets"] = fields.pop("level_sets")
    with Transfers() as transfers:
        arrays |= {name: resident[name] if name in resident else transfers.upload(fields[name]) for name in fields}
        transfers.wait()
    max_threshold, n_nodes = cupy.zeros(1, np.uint32), len(trees.nodes)
    program.launch("find_max_threshold", count_blocks(n_nodes, 64 * THREADS), arrays["nodes"], n_nodes, max_threshold)
    max_bin = max(int(max_threshold.get()[0]) + 1, int(np.diff(trees.level_starts).max()))
    return DeviceTrees(
        program.make_struct(
            "Trees",
            **arrays,
            n_levels=trees.level_starts[-1],
            set_size=0 if trees.level_sets is None else trees.level_sets.shape[1],
            n_outputs=trees.n_outputs,
        ),
        int(np.diff(trees.offsets).max()),
        max_bin,
    )


get_device_trees = DeviceCache[Trees, DeviceTrees](_upload_trees)


def _compact_trees(trees: Trees, bin_bits: int) -> Struct:
    source = get_device_trees(trees)
    chunks = program.allocate_records("TreeChunk", len(trees) * source.max_leaves)
    small = program.make_struct("SmallTrees", chunks=chunks, n_trees=len(trees), max_leaves=source.max_leaves)
    program.launch(f"compact_{bin_bits}_bit_trees", len(trees), source.struct, small)
    return small


get_small_trees = DeviceCache[Trees, Struct](_compact_trees)

"""Finds the distances from queries to their nearest references."""

import cupy
import numpy as np

from gpuforest.backends.constants import N_NEIGHBORS
from gpuforest.backends.cuda.launch import Program, Struct
from gpuforest.backends.cuda.launch_config import REFERENCES_PER_PASS, count_blocks
from gpuforest.backends.cuda.memory import DeviceCache, to_device
from gpuforest.data.points import Queries, References
from gpuforest.utils.arrays import Array

program = Program("neighbors")


def _upload_references(references: References) -> Struct:
    n_padding = -len(references) % REFERENCES_PER_PASS
    arrays = {"coordinates": references.coordinates, "words": references.words, "sizes": references.count_bits()[None]}
    return program.make_struct(
        "References",
        **{name: to_device(np.pad(array, [(0, 0), (0, n_padding)])) for name, array in arrays.items()},
        caps=to_device(references.caps),
        bit_weight=references.bit_weight,
        n_references=len(references),
        stride=len(references) + n_padding,
        n_coordinates=len(references.coordinates),
        n_words=len(references.words),
    )


_get_device_references = DeviceCache[References, Struct](_upload_references)


def find_nearest_distances(queries: Queries, references: References) -> Array:
    groups, reference_groups = queries.groups or (None, None)
    struct = program.make_struct(
        "Queries",
        coordinates=queries.coordinates,
        words=queries.words,
        groups=groups,
        reference_groups=reference_groups,
        n_queries=len(queries),
    )
    nearest = cupy.empty((N_NEIGHBORS, len(queries)), np.float32)
    grid = count_blocks(len(queries))
    program.launch("find_nearest_distances", grid, struct, _get_device_references(references), nearest)
    return nearest

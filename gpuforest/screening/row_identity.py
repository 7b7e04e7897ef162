"""Recognizes rows with the same features: the copies among the candidates, and the rows of `exclude`."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from gpuforest.data.cell_errors import renumber_error_rows
from gpuforest.inference.batch import Batch, RowCost
from gpuforest.inference.context import InferenceContext
from gpuforest.inference.encoder import Encoder
from gpuforest.inference.inputs import open_input
from gpuforest.utils.arrays import Array, get_namespace, to_host
from gpuforest.utils.hashing import hash_rows

_SPLIT_FACTOR = 2.0**29 + 1
"""In Veltkamp's splitting, it leaves the 24 significant bits of a float32."""
_BYTES_PER_VALUE = 48


def _round_fractions(values: Array) -> Array:
    """Round to the precision of float32. Integers, such as times and level indices, stay exact."""
    if values.dtype.kind != "f" or values.dtype.itemsize <= 4:
        return values
    xp = get_namespace(values)
    with np.errstate(over="ignore", invalid="ignore"):
        scaled = values * _SPLIT_FACTOR
        return xp.where(values == xp.rint(values), values, scaled - (scaled - values))


def hash_features(batch: Batch) -> Array:
    """Return a uint64 hash of each row that a conversion to float32, or to text and back, does not change."""
    if batch.words is not None:
        return batch.hash_rows()
    if batch.nonzeros is None:
        return hash_rows(_round_fractions(batch.read_values()))
    nonzeros = batch.nonzeros.copy()
    nonzeros.data = _round_fractions(nonzeros.data)
    return batch.backend.asarray(hash_rows(nonzeros))


def hash_tables(encoder: Encoder, context: InferenceContext, tables: Iterable[Any]) -> np.ndarray:
    """Return the hash of each row of `tables`, on the host."""
    hashes, n_rows = [np.empty(0, np.uint64)], 0
    for table in map(open_input, tables):
        cost = RowCost(int(_BYTES_PER_VALUE * len(encoder.schema) * getattr(table, "density", 1)))
        with renumber_error_rows(n_rows.__add__):
            results = context.map_tiles(encoder, table, lambda batch, _: (hash_features(batch),), cost, "Excluding")
        hashes.append(to_host(results[0]))
        n_rows += table.shape[0]
    return np.concatenate(hashes)


def find_first_copies(values: Array) -> Array:
    """Return the index of the first occurrence of each value, ascending."""
    xp = get_namespace(values)
    return xp.sort(xp.unique(values, return_index=True)[1])

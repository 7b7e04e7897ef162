"""A default forest on 2,048-bit fingerprints, as `PackedBits`. No peer takes packed input."""

from functools import partial

import numpy as np

import gpuforest
from benchmarks.gpu.timing import time_call
from benchmarks.synthetic import make_fingerprints

_MAX_DISTINCT_QUERIES = 100_000
"""Larger inputs repeat these, since generating them would take longer than the benchmark."""


def time_fingerprints(locations, n_rows=5000, n_queries=10_000_000, n_bits=2048, n_trees=256):
    """Yield one record for each timed call."""
    import cupy

    packed, y = make_fingerprints(n_rows + min(n_queries, _MAX_DISTINCT_QUERIES), seed=0, n_bits=n_bits)
    forest = gpuforest.RandomForestRegressor(n_trees, device="cuda", random_state=0)
    forest.fit(gpuforest.PackedBits(packed[:n_rows]), y[:n_rows])
    host_queries = np.resize(packed[n_rows:], (n_queries, packed.shape[1]))
    calls = {
        "predict": forest.predict,
        "predict_uncertainty": forest.predict_uncertainty,
        "screen": partial(gpuforest.screen, forest, k=20, diverse=True),
    }
    for location in locations:
        queries = gpuforest.PackedBits(cupy.asarray(host_queries) if location == "device" else host_queries)
        for name, function in calls.items():
            function(queries[:_MAX_DISTINCT_QUERIES])
            seconds = time_call(partial(function, queries))
            yield {
                "table": f"packed fingerprints, {location} input",
                "row": f"`{name}`, {n_rows:,} x {n_bits:,} bits: {n_queries:,} rows",
                "library": "gpuforest",
                "seconds": seconds,
                "note": f"{n_queries / seconds / 1e6:.3g} million rows/s",
            }

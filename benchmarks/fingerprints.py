"""Prediction from 2,048-bit fingerprints on the CPU, beside scikit-learn. Run `python -m benchmarks.fingerprints`."""

import argparse

import numpy as np
import pandas as pd
from sklearn.ensemble import RandomForestRegressor as SklearnForest

import gpuforest
from benchmarks.synthetic import make_fingerprints
from benchmarks.timing import add_n_jobs_option, time_after_warm_up

SKLEARN_TREES = 100
"""Its default. It fits fewer trees here and repeats them, since its fit would take minutes."""


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=3000, help="For training.")
    parser.add_argument("--queries", type=int, default=30_000)
    add_n_jobs_option(parser)
    options = parser.parse_args()
    packed, y = make_fingerprints(options.rows + options.queries, seed=0)
    bits, X = gpuforest.PackedBits(packed), np.unpackbits(packed, axis=1).astype(np.float32)
    train, test = slice(options.rows), slice(options.rows, None)

    peer = SklearnForest(10, n_jobs=options.n_jobs, random_state=0).fit(X[train], y[train])
    peer.estimators_, peer.n_estimators = peer.estimators_ * (SKLEARN_TREES // 10), SKLEARN_TREES
    forest, with_novelty = (
        gpuforest.RandomForestRegressor(novelty=novelty, device="cpu", n_jobs=options.n_jobs, random_state=0)
        for novelty in (False, True)
    )
    calls = {
        "scikit-learn predict, float32, 100 trees": (peer.predict, X),
        "predict, float32, 256 trees": (forest.fit(bits[train], y[train]).predict, X),
        "predict, PackedBits": (forest.predict, bits),
        "predict_uncertainty, PackedBits": (forest.predict_uncertainty, bits),
        "the same with novelty": (with_novelty.fit(bits[train], y[train]).predict_uncertainty, bits),
    }
    seconds = pd.Series(
        {name: time_after_warm_up(function, rows[test], options.n_jobs) for name, (function, rows) in calls.items()}
    )
    table = pd.DataFrame({"rows/s": options.queries / seconds, "speedup": seconds.iloc[0] / seconds})
    print(table.to_markdown(floatfmt=("", ",.0f", ".1f")))

"""The time of `screen`, relative to `predict_uncertainty`. Run `python -m benchmarks.screening`."""

import argparse
from functools import partial

import numpy as np
import pandas as pd

import gpuforest
from benchmarks.timing import add_n_jobs_option, time_after_warm_up

CONSTRAINTS = {"cost": (None, 60)}
GOALS = {
    "one target": {"target": "gap"},
    "constraints, diverse": {"target": "gap", "constraints": CONSTRAINTS, "diverse": True},
    "two objectives, constraints, diverse": {
        "objectives": {"gap": "max", "cost": "min"},
        "constraints": CONSTRAINTS,
        "diverse": True,
    },
}


def make_training_data(rng):
    X = rng.random((2000, 10))
    gap = np.sin(np.pi * X[:, 0] * X[:, 1]) + 2 * (X[:, 2] - 0.5) ** 2 + X[:, 3]
    y = pd.DataFrame({"gap": gap, "cost": 80 * X[:, 3] + 40 * X[:, 4]})
    return X, y + [0.1, 3] * rng.normal(size=y.shape)


def make_table(options):
    rng, seconds = np.random.default_rng(0), {}
    (X, y), candidates = make_training_data(rng), rng.random((options.rows, 10), np.float32)
    for novelty in (False, True):
        parameters = {"novelty": novelty, "device": options.device, "n_jobs": options.n_jobs}
        model = gpuforest.RandomForestRegressor(random_state=0, **parameters).fit(X, y)
        calls = {"`predict_uncertainty`": model.predict_uncertainty} if options.all or not novelty else {}
        for name in GOALS if options.all and not novelty else ["constraints, diverse"]:
            goal = GOALS[name] | {"exclude": X, "max_novelty": 0.99 if novelty else None}
            calls[f"`screen`: {name}"] = partial(gpuforest.screen, model, k=20, **goal)
        for name, call in calls.items():
            seconds[name + ", novelty" * novelty] = time_after_warm_up(call, candidates, options.n_jobs)
    table = pd.DataFrame({"Seconds": seconds})
    return table.assign(Ratio=table.Seconds / table.Seconds.iloc[0])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--device", default="cpu")
    add_n_jobs_option(parser)
    parser.add_argument("--all", action="store_true", help="Time the other goals too.")
    print(make_table(parser.parse_args()).to_markdown(floatfmt=".2f"))

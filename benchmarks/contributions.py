"""Times `predict_contributions` beside shap and XGBoost. Run `python -m benchmarks.contributions`."""

import argparse
import timeit

import numpy as np
import pandas as pd
import shap
import xgboost
from sklearn.datasets import make_friedman1

import gpuforest
from benchmarks.timing import add_n_jobs_option, choose_clock


def time_per_row(function, X, clock):
    """Return the microseconds for each row of `X` in the faster of two calls, and the result of a warm-up call."""
    result = function(X)
    return 1e6 * min(timeit.repeat(lambda: function(X), timer=clock, number=1, repeat=2)) / len(X), result


def compare(name, model, peer, explain, X, n_peer_rows, clock):
    """`explain` returns the peer's contributions without the base value."""
    own_time, contributions = time_per_row(model.predict_contributions, X, clock)
    peer_time, expected = time_per_row(explain, X[:n_peer_rows], clock)
    return {
        "model": name,
        "rows": len(X),
        "gpuforest, us/row": f"{own_time:,.1f}",
        "peer": peer,
        "peer, us/row": f"{peer_time:,.1f}",
        "speedup": f"{peer_time / own_time:.1f}",
        "largest difference": f"{abs(contributions[:n_peer_rows, :-1] - expected).max():.0e}",
    }


def iterate_results(device, n_jobs):
    clock = choose_clock(n_jobs)
    X, y = make_friedman1(10_000, 20, noise=1, random_state=0)
    queries = make_friedman1(20_000, 20, random_state=1)[0].astype(np.float32)
    forest = gpuforest.RandomForestRegressor(device=device, n_jobs=n_jobs, random_state=0).fit(X, y)
    explainer = shap.TreeExplainer(forest.to_shap())
    for n_rows in (1, 256):
        peer = "shap, 1 thread"
        yield compare("default forest", forest, peer, explainer.shap_values, queries[:n_rows], 2, clock)
    for max_depth, n_peer_rows in ((3, 10_000), (6, 1000), (10, 100)):
        trained = xgboost.XGBRegressor(max_depth=max_depth, device=device, n_jobs=n_jobs, random_state=0).fit(X, y)
        imported = gpuforest.import_model(trained).set_params(device=device, n_jobs=n_jobs)

        def explain(rows, trained=trained):
            return trained.get_booster().predict(xgboost.DMatrix(rows, nthread=n_jobs), pred_contribs=True)[:, :-1]

        name, peer = f"XGBoost, 100 trees of depth {max_depth}", f"XGBoost {xgboost.__version__}"
        n_peer_rows = n_peer_rows if device == "cpu" else len(queries)
        yield compare(name, imported, peer, explain, queries[: 10 * n_peer_rows], n_peer_rows, clock)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    add_n_jobs_option(parser)
    arguments = parser.parse_args()
    results = pd.DataFrame(iterate_results(arguments.device, arguments.n_jobs))
    print(results.to_markdown(index=False, disable_numparse=True))

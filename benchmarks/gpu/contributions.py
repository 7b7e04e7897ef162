"""SHAP values of an XGBoost model: after `import_model`, and from XGBoost itself."""

from functools import partial

import gpuforest
from benchmarks.gpu.cases import generate_features
from benchmarks.gpu.timing import time_call
from gpuforest.utils.arrays import to_host

_WARM_UP_ROWS = 100


def time_contributions(model, case, move, location):
    """Yield a record for each library. XGBoost returns a host array, so both times include that transfer."""
    import xgboost

    X = move(generate_features(case.n_explained_rows, case.n_features, case.is_binary, 2))
    imported, booster = gpuforest.import_model(model).set_params(device="cuda"), model.get_booster()
    explainers = {
        "XGBoost": lambda rows: booster.predict(xgboost.DMatrix(rows), pred_contribs=True),
        "gpuforest": lambda rows: to_host(imported.predict_contributions(rows)),
    }
    expected, actual = (explain(X[:_WARM_UP_ROWS]) for explain in explainers.values())
    difference = abs(actual - expected.swapaxes(1, -1)).max()
    for library, explain in explainers.items():
        yield {
            "table": f"SHAP values, {location} input",
            "row": f"{case.name}: {len(X):,} rows",
            "library": library,
            "seconds": time_call(partial(explain, X)),
            "note": f"largest difference {difference:.0e}",
        }

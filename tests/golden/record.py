"""Record small models in a new format version: `python -m tests.golden.record`.

The models of a released version are never recorded again.
"""

import pickle

import numpy as np
from sklearn.linear_model import Ridge

from gpuforest import BaggingRegressor
from gpuforest.serialization.migrations import FORMAT_VERSION
from tests.support.golden import GOLDEN_DIRECTORY
from tests.support.models import KINDS, collect_predictions, fit_small_estimator, make_mixed_data, make_regression_data


def record_model_files(directory):
    directory.mkdir()
    X = make_mixed_data(24)[2]
    for kind in KINDS:
        model, name = fit_small_estimator(kind), kind.replace(" ", "-")
        model.save(directory / f"{name}.gpuforest")
        np.savez(directory / f"{name}.npz", X=X, **collect_predictions(model, X))


def record_pickle(directory):
    """Pickles and model files share every record but that of scikit-learn members, so one model suffices."""
    directory.mkdir()
    X, y, X_test = make_regression_data(24)
    model = BaggingRegressor(Ridge(), 32, n_blocks=16, device="cpu", random_state=0).fit(X, y)
    (directory / "bagged-ridge.pkl").write_bytes(pickle.dumps(model))
    np.savez(directory / "bagged-ridge.npz", X=X_test[:6], **collect_predictions(model, X_test[:6]))


if __name__ == "__main__":
    record_model_files(GOLDEN_DIRECTORY / f"format-{FORMAT_VERSION}")
    record_pickle(GOLDEN_DIRECTORY / f"pickles-format-{FORMAT_VERSION}")

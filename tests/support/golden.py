"""The recorded models in `tests/golden/`."""

from pathlib import Path

import numpy as np

from tests.support.models import assert_same_predictions, collect_predictions

GOLDEN_DIRECTORY = Path(__file__).parents[1] / "golden"


def assert_recorded_predictions(model, path):
    """`path` is an `.npz` file with the input `X`, and the results that `collect_predictions` gave for it."""
    with np.load(path) as recorded:
        expected = dict(recorded)
    X = expected.pop("X")
    actual = collect_predictions(model, X)
    if "set" in expected:  # Sets have since grown for a row with a missing value.
        sets, old_sets = model.predict_set(X, 0.8, class_conditional=False), expected.pop("set")
        assert np.where(np.isnan(X).any(axis=1, keepdims=True), sets >= old_sets, sets == old_sets).all()
    if "interval" in expected:  # The migration from format 1 calibrates intervals again, from the same few rows.
        (old_lower, old_upper), (lower, upper) = expected.pop("interval").T, actual["interval"].T
        assert (np.maximum(lower, old_lower) < np.minimum(upper, old_upper)).all()
        assert 0.5 < np.mean((upper - lower) / (old_upper - old_lower)) < 2
    assert_same_predictions({key: actual[key] for key in expected}, expected)

"""The values of the boosting parameters that are left at "auto"."""

import math

FIXED_DEFAULTS: dict[str, float] = {
    "learning_rate": 0.1,
    "max_leaf_nodes": 31,
    "min_samples_leaf": 5,
    "subsample": 1.0,
    "max_features": 1.0,
    "l2_regularization": 0.0,
    "n_iter_no_change": 30,
}
"""For a fixed number of rounds, which smaller steps would underfit, and for a large table."""

_LARGE_TABLE_ROWS = 100_000
_MIN_LEARNING_RATE = 0.04


def choose_defaults(n_rows: int, has_unit_hessians: bool) -> dict[str, float]:
    """Return the values for early stopping. A small table can afford more rounds, and needs more regularization."""
    if n_rows >= _LARGE_TABLE_ROWS:
        return FIXED_DEFAULTS
    learning_rate = max(_MIN_LEARNING_RATE, FIXED_DEFAULTS["learning_rate"] * math.cbrt(n_rows / _LARGE_TABLE_ROWS))
    return {
        "learning_rate": round(learning_rate, 3),
        "max_leaf_nodes": min(max(math.isqrt(n_rows) // 2, 4), FIXED_DEFAULTS["max_leaf_nodes"]),
        "min_samples_leaf": 2,
        "subsample": 0.8,
        "max_features": 0.3,
        # Other hessians may have the unit of the target, so that no constant suits them.
        "l2_regularization": 3.0 if has_unit_hessians else 0.0,
        "n_iter_no_change": round(3 / learning_rate),
    }

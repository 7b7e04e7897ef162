"""The benchmark cases and their generated data."""

from functools import cache
from typing import NamedTuple

import numpy as np

N_TEST_ROWS = 100_000


class Case(NamedTuple):
    family: str
    """"forest" or "boosting"."""
    n_rows: int
    n_features: int = 20
    max_depth: int | None = None
    """For boosting, None means 31 leaves, and a depth means up to `2**max_depth` leaves."""
    n_classes: int = 0
    is_binary: bool = False
    n_trees: int = 100
    query_counts: tuple[int, ...] = (1_000_000,)
    n_explained_rows: int = 0
    """The rows whose SHAP values are computed, for XGBoost's model."""

    @property
    def name(self):
        unlimited = "full depth" if self.family == "forest" else "31 leaves"
        parts = [
            f"{self.n_rows:,} x {self.n_features:,}{' binary' * self.is_binary}",
            f"depth {self.max_depth}" if self.max_depth else unlimited,
            f"{self.n_classes} classes" * bool(self.n_classes),
            f"{self.n_trees} trees" * (self.n_trees != 100),
        ]
        return ", ".join(filter(None, parts))

    def shrink(self):
        """A size that the emulator can run."""
        return self._replace(
            n_rows=60,
            n_features=min(self.n_features, 8),
            n_classes=min(self.n_classes, 3),
            n_trees=32 if self.family == "forest" else 2,
            query_counts=(min(self.query_counts[-1], 50),) if self.query_counts else (),
            n_explained_rows=min(self.n_explained_rows, 10),
        )


_ALL_QUERY_COUNTS = (1, 10_000, 10_000_000)
CASES = [
    Case("forest", 5000),
    Case("forest", 100_000, n_trees=256, query_counts=_ALL_QUERY_COUNTS),
    Case("forest", 1_000_000, max_depth=10, query_counts=(10_000_000,)),
    Case("forest", 1_000_000, max_depth=16),
    Case("forest", 1_000_000, query_counts=()),
    Case("forest", 10_000_000, max_depth=10, query_counts=()),
    Case("forest", 100_000, 300, max_depth=16),
    Case("forest", 50_000, 2048, is_binary=True, query_counts=(200_000,)),
    Case("forest", 1_000_000, max_depth=16, n_classes=2),
    Case("forest", 100_000, n_classes=26),
    Case("boosting", 5000),
    Case("boosting", 100_000, n_trees=300, query_counts=_ALL_QUERY_COUNTS, n_explained_rows=100_000),
    Case("boosting", 10_000_000, query_counts=()),
    Case("boosting", 1_000_000, max_depth=6, query_counts=(10_000_000,), n_explained_rows=100_000),
    Case("boosting", 1_000_000, max_depth=8),
    Case("boosting", 1_000_000, max_depth=10, n_explained_rows=10_000),
    Case("boosting", 200_000, 500),
    Case("boosting", 500_000, n_classes=7, n_explained_rows=100_000),
]


@cache
def generate_features(n_rows, n_features, is_binary, seed):
    """float32, which is the native type of all the peers."""
    X = np.random.default_rng(seed).random((n_rows, n_features), np.float32)
    return (X < 0.2).astype(np.float32) if is_binary else X


def generate_data(case, n_rows, seed):
    """Friedman #1 with unit noise, or a sum of bit interactions. Classes are fixed intervals of that target."""
    X = generate_features(n_rows, case.n_features, case.is_binary, seed)
    if case.is_binary:
        y = X[:, :40] @ np.linspace(3, 0, min(40, case.n_features)) + 5 * X[:, 0] * X[:, 1] + 4 * X[:, 2] * X[:, 3]
    else:
        y = 10 * np.sin(np.pi * X[:, 0] * X[:, 1]) + 20 * (X[:, 2] - 0.5) ** 2 + 10 * X[:, 3] + 5 * X[:, 4]
    y = y + np.random.default_rng(seed + 100).standard_normal(n_rows)
    if case.n_classes:
        return X, np.digitize(y, np.linspace(4, 25, case.n_classes + 1)[1:-1]).astype(np.int32)
    return X, y.astype(np.float32)

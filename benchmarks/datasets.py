"""Public data sets, read from the directory `GPUFOREST_DATA`. docs/benchmarks.md lists their sources."""

import os
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

WITH_PUBLISHED_SPLITS = ("concrete", "energy", "yacht", "wine", "power", "kin8nm", "protein")
REGRESSION = (*WITH_PUBLISHED_SPLITS, "california", "bandgap", "tower")
N_TRAINING_ROWS = {"adult": 32_561, "letter": 16_000, "tower": 3_136}
"""These data sets have a conventional split, in which the first rows train."""


class Dataset(NamedTuple):
    X: object
    y: np.ndarray
    X_test: object
    y_test: np.ndarray
    weights: np.ndarray | None = None


def load_dataset(name):
    path = Path(os.environ.get("GPUFOREST_DATA", "../shared/data")) / f"{name}.csv.gz"
    if not path.exists():
        raise FileNotFoundError(f"{path} does not exist. Set GPUFOREST_DATA to the directory of the data sets.")
    frame = pd.read_csv(path)
    return frame.iloc[:, :-1], frame.iloc[:, -1].to_numpy()


def encode_one_hot(X):
    return pd.get_dummies(X).to_numpy(float)


def iterate_random_splits(name, n_rows):
    """Yield 90/10 splits of the row indices. For `WITH_PUBLISHED_SPLITS` they equal those of the published results."""
    rng, n_training_rows = np.random.RandomState(1), round(0.9 * n_rows)
    for _ in range(20 if name in WITH_PUBLISHED_SPLITS and name != "protein" else 5):
        order = rng.permutation(n_rows)
        yield order[:n_training_rows], order[n_training_rows:]


def load_default_split(name):
    """Return `X, y, X_test, y_test`."""
    X, y = load_dataset(name)
    if name in N_TRAINING_ROWS:
        train, test = np.split(np.arange(len(y)), [N_TRAINING_ROWS[name]])
    else:
        train, test = next(iterate_random_splits(name, len(y)))
    return X.iloc[train], y[train], X.iloc[test], y[test]


def load_encoded_split(name):
    """Return the default split in a form that every library accepts: categorical text columns and integer labels."""
    X, y, X_test, y_test = load_default_split(name)
    if text_columns := X.select_dtypes(exclude="number").columns.tolist():
        dtypes = {column: pd.CategoricalDtype(X[column].dropna().unique()) for column in text_columns}
        X, X_test = X.astype(dtypes), X_test.astype(dtypes)
    else:
        X, X_test = (np.ascontiguousarray(part, float) for part in (X, X_test))
    if y.dtype == object:
        y, y_test = (np.searchsorted(np.unique(y), part) for part in (y, y_test))
    return Dataset(X, y, X_test, y_test)

"""Synthetic data sets of any shape and column type."""

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.datasets import make_friedman1

from benchmarks.datasets import Dataset


def make_friedman(n_rows, n_test_rows=100_000):
    return Dataset(
        *make_friedman1(n_rows, 20, noise=1, random_state=0), *make_friedman1(n_test_rows, 20, noise=1, random_state=1)
    )


def make_dataset(
    n_rows=20_000, n_columns=50, kind="continuous", n_classes=0, n_targets=1, weighted=False, n_test_rows=10_000
):
    """The target is a sum of sines of the first 8 columns, one interaction term, and Gaussian noise."""
    rng, size = np.random.default_rng(7), n_rows + n_test_rows
    X = rng.standard_normal((size, n_columns))
    if kind in ("binary", "sparse"):
        X = np.heaviside(X - 2 * (kind == "sparse"), 0)
    elif kind in ("low-cardinality", "categorical"):
        X = np.clip(np.round(2 * X), -5, 5) / 2
    elif kind == "200 levels":
        X = np.clip(np.round(40 * X), -100, 99) / 40
    informative = X[:, :8]
    y = (
        np.sin(informative * np.linspace(1, 2, informative.shape[1]) + 1).sum(1)
        + informative[:, 0] * informative[:, 1]
        + 0.3 * rng.normal(size=size)
    )
    if n_classes:
        y = np.argsort(np.argsort(y)) * n_classes // size
    if n_targets > 1:
        y = y[:, None] + np.sin(informative @ rng.normal(0, 0.3, (informative.shape[1], n_targets)))
    if kind == "20% missing in queries only":
        X[n_rows:][rng.random((n_test_rows, n_columns)) < 0.2] = np.nan
    elif kind == "30% missing":
        X[rng.random(X.shape) < 0.3] = np.nan
    elif kind == "sparse":
        X = sparse.csr_matrix(X)
    elif kind in ("data frame", "categorical", "200 levels"):
        X = pd.DataFrame(X).add_prefix("x")
        X = X if kind == "data frame" else (40 * X).round().astype(int).astype(str).astype("category")
    return Dataset(X[:n_rows], y[:n_rows], X[n_rows:], y[n_rows:], rng.uniform(0.5, 1.5, n_rows) if weighted else None)


def make_fingerprints(n_rows, seed, n_bits=2048):
    """Return packed rows and a target. As in Morgan fingerprints, about 50 bits are set, and most bits are rare."""
    rng, common = np.random.default_rng(seed), np.random.default_rng(0)
    frequencies, effects = common.permutation(1 / np.arange(8, n_bits + 8)), common.normal(size=n_bits)
    features = rng.choice(n_bits, (n_rows, 56), p=frequencies / frequencies.sum())
    packed = np.zeros((n_rows, n_bits // 8), np.uint8)
    np.bitwise_or.at(packed, (np.arange(n_rows)[:, None], features // 8), (128 >> features % 8).astype(np.uint8))
    return packed, effects[features].sum(axis=1) + rng.normal(size=n_rows)

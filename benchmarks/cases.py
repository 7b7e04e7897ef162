"""The cases of the timing grid: named data sets, and variations that each change one property of a base case."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import joblib

from benchmarks import datasets, synthetic

N_CORES = joblib.cpu_count()
DEFAULT_QUERY_COUNTS = (10_000,)


class Case(NamedTuple):
    name: str
    load_data: Callable[[], datasets.Dataset]
    n_trees: int
    min_samples_leaf: int
    n_threads: int = N_CORES
    is_classification: bool = False
    max_leaves: int = 31
    loss: str = "squared_error"
    query_counts: tuple[int, ...] = DEFAULT_QUERY_COUNTS
    skipped_peers: tuple[str, ...] = ()
    """Peers that are not the fastest on similar cases, and would take many minutes on this one."""
    times_fit: bool = True
    """False if the training rows are those of the base case."""


def _make_synthetic_cases(n_trees, min_samples_leaf, slow_fit_peers, slow_predict_peers):
    def make_case(name, overrides=None, **data_options):
        load_data = partial(synthetic.make_dataset, **data_options)
        case = Case(name, load_data, n_trees, min_samples_leaf, is_classification="n_classes" in data_options)
        return case._replace(**overrides or {})

    large = {"skipped_peers": slow_fit_peers}
    other_min_samples_leaf = 20 if min_samples_leaf == 1 else 1
    return [
        make_case("base case", {"query_counts": (1, 100, 10_000)}),
        make_case(
            "10 columns",
            {"query_counts": (10_000_000,), "n_trees": n_trees // 2, "skipped_peers": slow_predict_peers},
            n_columns=10,
        ),
        make_case("200 rows", n_rows=200),
        make_case("5,000 rows", n_rows=5000),
        make_case("100,000 rows", large, n_rows=100_000),
        make_case("2 million rows", large | {"n_trees": n_trees // 2}, n_rows=2_000_000, n_columns=10),
        make_case("3 columns", n_columns=3),
        make_case("2,000 columns", large, n_rows=2000, n_columns=2000),
        *(
            make_case(kind, kind=kind)
            for kind in ("binary", "low-cardinality", "categorical", "200 levels", "30% missing", "data frame")
        ),
        make_case("20% missing in queries only", {"times_fit": False}, kind="20% missing in queries only"),
        make_case("sparse", n_rows=5000, n_columns=1000, kind="sparse"),
        make_case(f"`min_samples_leaf={other_min_samples_leaf}`", {"min_samples_leaf": other_min_samples_leaf}),
        make_case("2 classes", n_classes=2),
        make_case("26 classes", {"skipped_peers": ("YDF",), "n_trees": 32}, n_classes=26),
        make_case("sample weights", weighted=True),
        make_case("one thread", {"n_threads": 1}),
    ]


def _make_public_case(name, n_trees, min_samples_leaf, **options):
    load_data = partial(datasets.load_encoded_split, name)
    return Case(name, load_data, n_trees, min_samples_leaf, is_classification=name != "protein", **options)


def _make_friedman_case(n_rows, n_trees, min_samples_leaf, *remarks, **options):
    load_data = partial(synthetic.make_friedman, n_rows)
    return Case(", ".join([f"Friedman {n_rows:,} x 20", *remarks]), load_data, n_trees, min_samples_leaf, **options)


FOREST_CASES = [
    _make_friedman_case(100_000, 256, 1, query_counts=(1, 100_000), skipped_peers=("YDF",)),
    _make_public_case("protein", 256, 1, query_counts=(100_000,), skipped_peers=("YDF",)),
    _make_public_case("adult", 256, 1, skipped_peers=("YDF",)),
    _make_public_case("letter", 256, 1, skipped_peers=("YDF",)),
    *_make_synthetic_cases(64, 1, ("scikit-learn", "YDF"), ("scikit-learn", "YDF")),
    Case(
        "100 targets", partial(synthetic.make_dataset, 5000, 20, n_targets=100), 64, 1, skipped_peers=("YDF", "intelex")
    ),
]
BOOSTING_CASES = [
    _make_friedman_case(500_000, 300, 20, query_counts=(100_000,)),
    _make_friedman_case(
        500_000, 50, 20, "1,024 leaves", max_leaves=1024, query_counts=(100_000,), skipped_peers=("YDF",)
    ),
    _make_friedman_case(500_000, 100, 20, "quantile loss", loss="quantile", skipped_peers=("YDF",)),
    _make_friedman_case(500_000, 100, 20, "Huber loss", loss="huber", skipped_peers=("YDF",)),
    _make_public_case("protein", 300, 20, query_counts=(100_000,)),
    _make_public_case("adult", 300, 20, query_counts=(100_000,)),
    _make_public_case("letter", 300, 20, skipped_peers=("YDF", "scikit-learn")),
    *_make_synthetic_cases(100, 20, ("YDF",), ("scikit-learn", "LightGBM")),
]

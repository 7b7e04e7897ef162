"""The division of boosted trees among threads."""

import numpy as np
import pytest

from gpuforest.backends.cpu.boosting.dataset import build_dataset
from gpuforest.backends.cpu.boosting.planning import TreeCost, count_groups, plan_group
from gpuforest.backends.protocol import TreeParams


def estimate_cost(n_rows, n_features, scans_columns=False):
    X_binned = np.random.default_rng(0).integers(0, 255, (n_features, n_rows), np.uint16)
    dataset = build_dataset(X_binned, n_rows, np.zeros(n_features + 1, np.int64), TreeParams(31, 1, 100))
    return TreeCost.estimate(dataset, scans_columns)


@pytest.mark.parametrize(
    ("shape", "expected"), [((100, 3), (1, False)), ((200_000, 3), (8, True)), ((1000, 400), (8, False))]
)
def test_threads_divide_the_longer_axis_of_a_large_table(shape, expected):
    assert plan_group(estimate_cost(*shape), 8) == expected


def test_column_scan_never_divides_the_rows():
    assert not plan_group(estimate_cost(200_000, 3, scans_columns=True), 8)[1]


def test_trees_grow_side_by_side_within_the_memory_limit():
    cost = estimate_cost(5000, 10)
    assert [count_groups(cost, n_trees, 8) for n_trees in (1, 4, 24)] == [1, 4, 8]
    assert count_groups(cost._replace(histogram_bytes=1 << 30), 24, 8) == 1

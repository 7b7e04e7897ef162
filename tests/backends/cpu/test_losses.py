"""Compares the loss kernels with the array code of the objectives."""

from unittest import mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from gpuforest.backends import choose_backend
from gpuforest.backends.cpu.boosting import grower as cpu_grower
from gpuforest.losses import LogLoss, SquaredError
from gpuforest.objectives import SoftmaxObjective, make_objective
from tests.support.jobs import make_boosting_problem

N_TREES = 3


def evaluate_kernel(objective, n_threads, y, scores, weights, tree_weights):
    grower_args, _ = make_boosting_problem(y.shape[1], n_trees=N_TREES)
    with (
        mock.patch.object(cpu_grower, "plan_group", return_value=(n_threads, False)),
        choose_backend("cpu", 1).open_boosting_grower(*grower_args) as grower,
    ):
        return grower.bind_loss(objective.compiled_loss, y, scores, weights, tree_weights)()


@pytest.mark.parametrize(
    "objective",
    [make_objective([SquaredError()]), make_objective([LogLoss()]), SoftmaxObjective(N_TREES)],
    ids=["squared_error", "log_loss", "softmax"],
)
@given(st.sampled_from([1, 17, 64, 200]), st.sampled_from([0.1, 10, 1000]), st.booleans(), st.booleans())
def test_kernel_matches_the_objective_with_any_thread_count(objective, n_rows, scale, is_weighted, shares_targets):
    rng, is_softmax = np.random.default_rng(0), objective.link == "softmax"
    n_runs = 1 if is_softmax else N_TREES
    y = rng.integers(0, N_TREES if is_softmax else 2, (1 if shares_targets else n_runs, n_rows))
    scores = scale * rng.normal(size=(N_TREES, n_rows + n_rows // 10))
    weights = rng.random((2, n_runs, n_rows)) if is_weighted else (None, None)
    terms, *derivatives = objective.adapt_to_scores(y, scores, None).evaluate(y, scores[:, :n_rows], *weights)
    expected = terms.reshape(n_runs, -1).sum(axis=1), *derivatives
    serial, parallel = (evaluate_kernel(objective, n_threads, y, scores, *weights) for n_threads in (1, 3))
    for serial_array, parallel_array, expected_array in zip(serial, parallel, expected, strict=True):
        assert_allclose(serial_array, expected_array, rtol=1e-14, atol=2e-15 * max(1, scale))
        assert_array_equal(parallel_array, serial_array)

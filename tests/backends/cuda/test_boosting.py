"""CUDA grows the same boosted trees as the CPU."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from gpuforest.trees.from_splits import build_trees
from gpuforest.utils.arrays import to_host
from tests.backends.cuda.support import assert_same_arrays
from tests.support.jobs import make_boosting_problem

pytestmark = pytest.mark.cuda

VARIATIONS = {
    "plain": {"n_rows": 5000},
    "everything": {"n_rows": 5000, "n_trees": 2, "weighted": True, "sampled": True, "missing": 0.15, "n_levels": 9},
    "several groups": {"n_rows": 900, "n_features": 19, "sampled": True, "missing": 0.1, "max_leaves": 5},
    "rare levels": {"n_rows": 900, "n_features": 2, "n_levels": 254, "min_samples_leaf": 4},
    "shallow": {"n_rows": 500, "max_depth": 2, "weighted": True},
    "limited by depth alone": {"n_rows": 500, "n_trees": 3, "max_depth": 4, "max_leaves": 16, "n_features": 3},
    "L2 penalty": {"n_rows": 400, "n_levels": 40, "missing": 0.1, "l2_regularization": 7.5, "max_leaves": 20},
    "L2 penalty and weights": {"n_rows": 400, "weighted": True, "sampled": True, "l2_regularization": 2.0},
    "monotonic": {"n_rows": 400, "n_trees": 2, "missing": 0.1, "n_levels": 9, "max_leaves": 16, "monotonic": True},
    "monotonic with weights": {"n_rows": 400, "weighted": True, "l2_regularization": 2.0, "monotonic": True},
    "stumps": {"n_rows": 100, "max_leaves": 2},
    "stops early": {"n_rows": 100, "min_samples_leaf": 20, "max_leaves": 12},
    "no split": {"n_rows": 3, "min_samples_leaf": 5},
}


@pytest.fixture(params=["one block", "waves"])
def launch_mode(request, cuda, monkeypatch):
    if request.param == "waves":
        monkeypatch.setattr("gpuforest.backends.cuda.boosting.MAX_SINGLE_BLOCK_ROWS", 0)


def run_rounds(backend, problem, n_rounds=2):
    """Return results that do not depend on the order of the leaves, and the splits."""
    (X_binned, n_rows, level_starts, params, n_trees), (*by_row, features) = problem
    gradients, hessians, sampled = (None if array is None else backend.asarray(array) for array in by_row)
    scores, arrays, leaf_values = backend.xp.zeros((n_trees, X_binned.shape[1])), [], []
    with backend.open_boosting_grower(backend.asarray(X_binned), n_rows, level_starts, params, n_trees) as grower:
        for _ in range(n_rounds):
            leaf_indices, *sums = grower.grow(gradients - scores[:, :n_rows], hessians, sampled, features)
            leaf_values.append(sums[0] / (sums[1] + 1))
            if params.monotonic_signs is not None:
                grower.clip_leaf_values(leaf_values[-1], sums[1])
            grower.add_leaf_values(scores, leaf_values[-1])
            sums += [grower.sum_by_leaf(gradients), grower.sum_by_leaf(gradients[-1:], n_trees - 1)]
            arrays += [backend.xp.take_along_axis(s, leaf_indices[-len(s) :].astype(int), axis=1) for s in sums]
        splits = grower.get_splits()
    trees = build_trees(splits, to_host(backend.xp.concatenate(leaf_values)), level_starts)
    return [*arrays, scores, *(field for field in vars(trees).values() if field is not None)], splits


def assert_backends_agree(cuda, cpu, problem, n_rounds=2):
    (arrays, splits), (cpu_arrays, cpu_splits) = (run_rounds(backend, problem, n_rounds) for backend in (cuda, cpu))
    assert_same_arrays(arrays, cpu_arrays)
    assert_allclose(np.sort(splits.gain), np.sort(cpu_splits.gain), rtol=1e-12)
    return splits


@pytest.mark.parametrize("variation", VARIATIONS)
def test_boosted_trees(cuda, cpu, variation, launch_mode):
    assert_backends_agree(cuda, cpu, make_boosting_problem(**VARIATIONS[variation]))


@settings(max_examples=12)
@given(max_leaves=st.integers(3, 45), max_depth=st.sampled_from([3, 5, 100]), seed=st.integers(0, 1000))
def test_tied_gains_are_taken_in_best_first_order(cuda, cpu, max_leaves, max_depth, seed):
    table, (gradients, *rest) = make_boosting_problem(150, 2, max_leaves=max_leaves, max_depth=max_depth, seed=seed)
    signs = np.random.default_rng(seed).choice([-1.0, 1.0], gradients.shape)
    assert_backends_agree(cuda, cpu, (table, (signs, *rest)), 1)


def test_speculation_leaves_capacity_for_the_certain_splits(cuda, cpu, monkeypatch):
    monkeypatch.setattr("gpuforest.backends.cuda.boosting._EXPANSIONS_PER_SPLIT", 2)
    table, (gradients, *rest) = make_boosting_problem(250, 1, max_leaves=12)
    table[0][0, :250] = np.arange(250)
    gradients[0] = (-1.03) ** np.arange(250)  # The best tree is a chain.
    assert_backends_agree(cuda, cpu, (table, (gradients, *rest)), 1)


@pytest.mark.parametrize("n_slots", [0, 12])
def test_without_memory_to_cache_histograms(cuda, cpu, n_slots, launch_mode, monkeypatch):
    monkeypatch.setattr("gpuforest.backends.cuda.boosting.get_free_bytes", lambda: n_slots * 4 * 6 * 4096)
    assert_backends_agree(cuda, cpu, make_boosting_problem(**VARIATIONS["everything"] | {"n_rows": 700}))


def test_a_block_that_sums_several_chunks(cuda, cpu, monkeypatch):
    monkeypatch.setattr("gpuforest.backends.cuda.boosting.BLOCKS_PER_MULTIPROCESSOR", 1)
    assert_backends_agree(cuda, cpu, make_boosting_problem(12_000, max_leaves=4))


def test_more_leaves_than_shared_memory_holds(cuda, cpu):
    splits = assert_backends_agree(cuda, cpu, make_boosting_problem(1500, n_features=2, max_leaves=1060), 1)
    assert (splits.leaf >= 0).all()


def test_clipping_more_leaves_than_shared_memory_holds(cuda, cpu):
    table, (_, *rest) = make_boosting_problem(400, n_features=2, max_leaves=300, monotonic=True)
    table[0][:] = np.divmod(np.arange(440), 20)
    gradients = (table[0][1:, :400] - 20.0 * table[0][:1, :400]) ** 3
    assert (assert_backends_agree(cuda, cpu, (table, (gradients, *rest)), 1).leaf >= 0).sum() > 256


def test_a_gradient_of_zero_gives_no_split(cuda, cpu, launch_mode):
    table, (gradients, *rest) = make_boosting_problem(100)
    assert (assert_backends_agree(cuda, cpu, (table, (0 * gradients, *rest))).leaf == -1).all()

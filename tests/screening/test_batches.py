"""`diverse`, `exclude`, and the independence of every goal from batching and from the device."""

import copy
import warnings

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.spatial.distance import pdist
from sklearn.decomposition import PCA
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from gpuforest import GradientBoostingRegressor, PackedBits, RandomForestClassifier, RandomForestRegressor, screen
from gpuforest.screening.diversity import Posterior
from gpuforest.screening.plan import make_plan
from gpuforest.screening.pool import CandidatePool
from gpuforest.utils.arrays import is_on_device, to_host

GOALS = [
    {"target": "gap", "constraints": {"cost": (None, 40)}, "diverse": True},
    {"target": "gap", "acquisition": "probability_of_improvement"},
    {"target": "cost", "target_range": (10, 90)},
    {"target": "cost", "acquisition": "mean", "diverse": True},
    {"objectives": {"gap": "max", "cost": "min"}, "constraints": {"gap": (1, None)}, "diverse": True},
]


def test_posterior_matches_a_gaussian_process():
    embeddings = np.random.default_rng(0).normal(size=(30, 8))
    embeddings /= np.linalg.norm(embeddings, axis=1, keepdims=True)
    posterior, kernel, selected = Posterior(embeddings), embeddings @ embeddings.T, np.arange(12)
    for index in selected:
        posterior.add_selection(index[None])
    weights = np.linalg.solve(kernel[:12, :12] + 1e-4 * np.eye(12), kernel[selected])
    assert_allclose(posterior.variances, 1 - (weights * kernel[selected]).sum(axis=0), rtol=1e-6)


@pytest.mark.parametrize("kind", ["improvement", "range", "classifier", "boosting"])
def test_diverse_batch_avoids_near_copies(forest, data, kind):
    X, y, X_test = data
    model, options = {
        "improvement": lambda: (forest, {}),
        "range": lambda: (forest, {"target_range": (2.5, 3.5)}),
        "classifier": lambda: (RandomForestClassifier(32, random_state=0).fit(X, y > 3), {}),
        "boosting": lambda: (GradientBoostingRegressor(n_estimators=99).fit(X, y), {"acquisition": "mean"}),
    }[kind]()
    candidates = X_test[:300].repeat(100, axis=0) + np.random.default_rng(0).random((30_000, 1)) * [0, 0, 1e-5]
    plain, diverse = (screen(model, candidates, 5, diverse=flag, **options) for flag in (False, True))
    assert diverse.rows[0] == plain.rows[0]
    assert pdist(candidates[plain.rows]).min() < 1e-4
    assert pdist(candidates[diverse.rows]).min() > 0.01
    assert diverse.scores.min() > screen(model, X_test[:300], 150, **options).scores.min()


def test_diverse_batch_holds_only_first_copies_even_if_it_is_then_short(forest, data):
    assert sorted(screen(forest, np.tile(data[2][:50], (40, 1)), 60, diverse=True).rows) == list(range(50))


@settings(max_examples=8)
@given(st.sampled_from(GOALS), st.lists(st.integers(0, 4000), max_size=6), st.integers(1, 12))
def test_result_is_independent_of_batching(campaign, goal, cuts, k):
    model, _, _, candidates = campaign
    candidates, options = np.vstack([candidates, candidates[:1000]]), goal | {"exclude": candidates[::7]}
    expected = screen(model, candidates, k, **options)
    result = screen(model, np.split(candidates, sorted(cuts)), k, **options)
    assert_array_equal(result.rows, expected.rows)
    assert_array_equal(result.scores, expected.scores)
    assert (result.rows % 3000 % 7).all()


@pytest.mark.parametrize("goal", [GOALS[0], GOALS[-1]])
def test_pool_stays_bounded(campaign, goal):
    plan = make_plan(campaign[0], 5, **goal)
    pool = CandidatePool(plan)
    for seed in range(10):
        pool.add_batch(np.random.default_rng(seed).random((2000, 3)))
        assert sum(len(part.rows) for part in pool._parts) <= 2 * plan.n_keys * plan.rows_per_key <= 1300


@pytest.mark.cuda
@pytest.mark.parametrize("goal", GOALS)
def test_device_gives_the_same_result(campaign, cupy, goal):
    model, candidates = campaign[0], campaign[3][:80]
    expected = screen(model, candidates, 4, exclude=candidates[:9], coverage=0.8, **goal)
    on_device = cupy.asarray(candidates)
    model = copy.copy(model).set_params(device="cuda")
    result = screen(model, [on_device[:50], on_device[50:]], 4, exclude=on_device[:9], coverage=0.8, **goal)
    assert is_on_device(result.rows)
    assert_array_equal(to_host(result.rows), expected.rows)
    assert_allclose(to_host(result.scores), expected.scores)
    assert_allclose(to_host(result.predictions.interval), expected.predictions.interval)


@pytest.mark.parametrize(
    "convert",
    [np.asarray, np.float32, sparse.csr_array, pd.DataFrame, np.ndarray.tolist, lambda X: iter([X[:1], X[1:]])],
)
def test_exclude_matches_rows_in_any_form(forest, data, convert):
    candidates = np.where(data[2] < 0.2, 0, data[2])
    ranking = screen(forest, candidates, 10).rows
    assert_array_equal(screen(forest, candidates, 6, exclude=convert(candidates[ranking[:4]])).rows, ranking[4:])
    assert_array_equal(screen(forest, convert(candidates), 6, exclude=candidates[ranking[:4]]).rows, ranking[4:])


def test_exclude_matches_levels_and_missing_values_by_column_name(frame_forest):
    candidates = pd.DataFrame({"dose": [0.5, 0.5, None, 2**30, 2**30 + 1], "country": ["NA", "FR", "FR", "DE", "DE"]})
    measured = candidates.iloc[[1, 2, 3], ::-1].assign(y=1.0)
    assert sorted(screen(frame_forest, candidates, 5, exclude=measured).rows) == [0, 4]
    assert len(screen(frame_forest, candidates, 5, exclude=candidates, diverse=True).rows) == 0
    assert len(screen(frame_forest, candidates, 5, exclude=[]).rows) == 5


def test_pipeline_transforms_candidates_and_excluded_rows(data):
    X, y, X_test = data
    inner = make_pipeline(PCA(), "passthrough", RandomForestRegressor(32, random_state=0))
    pipeline = make_pipeline(StandardScaler(), inner).fit(X, y)
    ranking = np.argsort(-pipeline.predict(X_test), kind="stable")
    result = screen(pipeline, np.split(X_test, [0, 300]), 5, "mean", exclude=X_test[ranking[:1]])
    assert_array_equal(result.rows, ranking[1:6])
    for convert in (np.float32, lambda X: pd.DataFrame(X, dtype=np.float32)):
        with pytest.warns(UserWarning, match="Only one of exclude and the candidates is float32"):
            screen(pipeline, convert(X_test), 5, exclude=X_test)
    with warnings.catch_warnings(action="error"):
        assert not len(screen(pipeline, np.float32(X_test), 5, exclude=np.float32(X_test)).rows)


def test_packed_bits_give_the_result_of_unpacked_rows(device, request):
    bits = np.random.default_rng(0).random((160, 70)) < 0.3
    model = RandomForestRegressor(32, device="cpu", random_state=0).fit(bits[:100], bits[:100, :6].sum(axis=1))
    candidates = np.vstack([bits[80:], bits[80:]])
    expected = screen(model, candidates, 8, diverse=True, exclude=bits[:100]).rows
    xp = request.getfixturevalue("cupy") if device == "cuda" else np
    packed, measured = (PackedBits(xp.asarray(np.packbits(rows, axis=1)), 70) for rows in (candidates, bits[:100]))
    for rows, exclude in [(packed, measured), ([packed[:30], packed[30:]], bits[:100] * 1.0), (candidates, measured)]:
        result = screen(model.set_params(device=device), rows, 8, diverse=True, exclude=exclude)
        assert_array_equal(to_host(result.rows), expected)

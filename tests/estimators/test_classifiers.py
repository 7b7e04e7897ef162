import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import log_loss

from gpuforest import RandomForestClassifier, load
from tests.support.models import make_estimator, make_regression_data

each_classifier = pytest.mark.parametrize("kind", ["forest classifier", "boosting classifier"])


def make_three_class_data(n_rows=300):
    X, y, X_test = make_regression_data(n_rows)
    return X, np.digitize(y, [1.5, 3.5]), X_test


@each_classifier
@pytest.mark.parametrize("labels", [[-3, 0, 4], ["low", "mid", "high"]])
def test_predict_returns_the_original_labels(device, kind, labels):
    X, classes, _ = make_three_class_data(60)
    y = np.r_[np.take(labels, classes), np.take([labels[0] * 2], [0])]  # The last class has one row.
    model = make_estimator(kind, device).fit(np.r_[X, X[:1]], y)
    assert_array_equal(model.classes_, np.unique(y))
    assert np.mean(model.predict(X) == y[:-1]) > 0.8


@pytest.mark.parametrize("voting", ["soft", "hard"])
def test_predictions_are_invariant_to_renaming_labels(device, voting):
    X, y, X_test = make_three_class_data(60)
    first, second = (make_estimator("forest classifier", device, voting=voting, max_depth=3) for _ in range(2))
    renamed = np.array([2, 0, 1])
    for old, new in zip(
        first.fit(X, y).predict_proba(X_test, True), second.fit(X, renamed[y]).predict_proba(X_test, True), strict=True
    ):
        assert_array_equal(new[:, renamed], old)
    assert_array_equal(second.predict(X_test), renamed[first.predict(X_test)])


@pytest.mark.parametrize("voting", ["soft", "hard"])
def test_tie_goes_to_the_first_label_in_the_data(voting):
    model = RandomForestClassifier(4, bootstrap=False, voting=voting)
    assert [model.fit([[0], [0]], y).predict([[0]])[0] for y in (["a", "b"], ["b", "a"])] == ["a", "b"]
    assert_array_equal(model.predict_proba([[0]]), [[0.5, 0.5]])


def test_hard_voting_gives_the_fraction_of_trees():
    X, y, X_test = make_three_class_data()
    model = make_estimator("forest classifier", voting="hard", max_depth=1).fit(X, y)
    votes = model.predict_members(X_test)
    assert set(np.unique(votes)) <= {0, 0.5, 1}
    assert_allclose(model.predict_proba(X_test), votes.mean(1))


@pytest.mark.parametrize("n_classes", [2, 6])
def test_label_sets_have_their_nominal_coverage(n_classes):
    rng = np.random.default_rng(0)
    X = rng.random((6000, 3))
    y = np.clip((X[:, 0] + 0.25 * rng.normal(size=6000)) * n_classes, 0, n_classes - 1).astype(int)
    model = RandomForestClassifier(random_state=0).fit(X[:2000], y[:2000])
    for class_conditional in (False, True):
        sets = model.predict_set(X[2000:], class_conditional=class_conditional)
        assert 0.88 < sets[np.arange(4000), y[2000:]].mean() < 0.93
        assert (model.predict_set(X[2000:], 0.8, class_conditional) <= sets).all()
    assert min(sets[y[2000:] == label, label].mean() for label in range(n_classes)) > 0.84  # 3 standard errors.
    assert model.oob_score_ == pytest.approx(model.score(X[2000:], y[2000:]), abs=0.04)


def test_probability_std_matches_the_std_over_training_sets():
    result, X_test = [], make_regression_data()[2]
    for seed in range(25):
        rng = np.random.default_rng(seed)
        X = rng.random((400, 3))
        y = np.digitize(X[:, 0] + 0.2 * rng.normal(size=400), [0.3, 0.7])
        result.append(RandomForestClassifier(random_state=seed).fit(X, y).predict_proba(X_test, return_std=True))
    probabilities, stds = np.swapaxes(result, 0, 1)
    assert 0.7 < np.mean(stds**2) / probabilities.var(0, ddof=1).mean() < 1.4


def test_class_weights_shift_the_probabilities():
    rng = np.random.default_rng(0)
    X, y = rng.random((3000, 2)), rng.random(3000) < 0.1
    probabilities = [
        make_estimator("forest classifier", class_weight=weights, min_samples_leaf=50)
        .fit(X, y)
        .predict_proba(X)[:, 1]
        .mean()
        for weights in (None, "balanced", {True: 9}, {True: 0})
    ]
    assert_allclose(probabilities, [0.1, 0.5, 0.5, 0], atol=0.06)


@each_classifier
def test_missing_label_error_names_the_row(kind):
    with pytest.raises(ValueError, match="'y', row 1"):
        make_estimator(kind).fit([[0], [1], [2]], ["a", None, "b"])


def make_rare_class_data():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(20_000, 3))
    y = rng.random(len(X)) < 1 / (1 + np.exp(4 - 1.5 * X[:, 0]))
    return X[:4000], y[:4000], X[4000:], y[4000:]


def test_label_sets_cover_a_rare_class_without_always_holding_it():
    X, y, X_test, y_test = make_rare_class_data()
    model = RandomForestClassifier(random_state=0).fit(X, y)
    sets, average_sets = model.predict_set(X_test), model.predict_set(X_test, class_conditional=False)
    assert 0.86 < sets[y_test, 1].mean() < 0.96
    assert sets[~y_test, 0].mean() > 0.88
    assert sets[~y_test, 1].mean() < 0.6
    assert average_sets[y_test, 1].mean() < 0.5


def test_class_that_is_too_rare_to_calibrate_is_in_every_set():
    X, y, X_test = make_three_class_data()
    model = make_estimator("forest classifier").fit(X, np.r_[[7] * 5, y[5:]])
    assert model.predict_set(X_test, 0.9)[:, -1].all()
    assert not model.predict_set(X_test, 0.9)[:, 0].all()


@pytest.mark.parametrize("has_signal", [True, False])
def test_soft_votes_are_never_zero_and_never_worse_than_the_prior(has_signal):
    X, y, X_test, y_test = make_rare_class_data()
    columns = slice(0 if has_signal else 1, None)
    model = RandomForestClassifier(random_state=0).fit(X[:, columns], y)
    probabilities, std = model.predict_proba(X_test[:, columns], return_std=True)
    assert min(probabilities.min(), std.min()) > 0
    prior_loss = log_loss(y_test, np.full(len(y_test), y.mean()))
    assert log_loss(y_test, probabilities) < prior_loss * (0.9 if has_signal else 1.002)
    assert_allclose(probabilities.sum(axis=1), 1)


def test_soft_votes_without_bootstrap_are_not_zero():
    assert RandomForestClassifier(2, bootstrap=False).fit([[0], [1]], [0, 1]).predict_proba([[0]]).min() > 0


def test_rare_classes_give_the_same_sets_on_each_device_and_from_a_file(device, tmp_path):
    X, _, X_test = make_regression_data(120)
    y = np.r_[np.arange(24) % 2 + 1, np.zeros(96, int)]
    expected = make_estimator("forest classifier").fit(X, y).predict_set(X_test, 0.6)
    make_estimator("forest classifier", device).fit(X, y).save(tmp_path / "model")
    loaded = load(tmp_path / "model").set_params(device=device)
    assert loaded.model_.calibration.coarse_trees is not None
    assert_array_equal(loaded.predict_set(X_test, 0.6), expected)

"""The L2 penalty, feature sampling by node, and sets of levels."""

import numpy as np
import pandas as pd
from numpy.testing import assert_allclose, assert_array_equal

from gpuforest import GradientBoostingRegressor


def make_model(device, **parameters):
    defaults = {"n_estimators": 1, "learning_rate": 1, "subsample": 1, "max_features": 1, "l2_regularization": 0}
    return GradientBoostingRegressor(device=device, random_state=0, **defaults | parameters)


def test_l2_penalty_shrinks_each_leaf_by_its_size(device):
    X = np.repeat([[0.0], [1.0]], [10, 30], axis=0)
    model = make_model(device, l2_regularization=10).fit(X, 4 * X[:, 0])
    assert_allclose(model.predict([[0], [1]]), [3 - 3 * 10 / 20, 3 + 30 / 40])


def test_nodes_of_one_tree_draw_different_features(device):
    X = np.random.default_rng(0).random((300, 6))

    def list_features(**parameters):
        tree = make_model(device, max_leaf_nodes=20, **parameters).fit(X, X[:, 0]).tree(0)
        return set(tree.feature[tree.left >= 0])

    assert list_features() == {0}
    assert len(list_features(max_features=0.1)) > 3
    assert len(list_features(max_features=0.1, colsample=0.3)) == 2


def test_each_node_chooses_its_own_set_of_levels(device):
    X = pd.DataFrame({"side": np.repeat([0, 1], 80), "level": [*"abcd"] * 40})
    y = 10 * X.side + np.where(X.side, X.level.isin([*"ab"]), X.level.isin([*"ac"]))
    model = make_model(device, max_leaf_nodes=4).fit(X, y)
    assert_allclose(model.predict(X), y, atol=1e-9)
    tree = model.tree(0)
    children = tree.left[0], tree.left[0] + 1
    assert_array_equal([tree.left_levels(node) for node in children], [[*"ac"], [*"ab"]])

import pandas as pd

from gpuforest import GradientBoostingRegressor


def test_tree_prints_as_rules():
    table = pd.DataFrame({"dose": [1, 2, 1, 2, 1.0], "site": list("aabba")})
    model = GradientBoostingRegressor(n_estimators=1, learning_rate=1, min_samples_leaf=1, random_state=0).fit(
        table, [1, 2, 10, 10, 1]
    )
    assert str(model.tree(0)).splitlines() == [
        "if site in {'b'}:",
        "    10",
        "else:",
        "    if dose <= 1.5 or missing:",
        "        1",
        "    else:",
        "        2",
    ]

import logging

from gpuforest import BaggingRegressor, GradientBoostingClassifier, GradientBoostingRegressor


def test_each_round_logs_its_losses_at_debug_level(caplog, data, device):
    X, y, _ = data
    model = GradientBoostingRegressor(n_estimators=3, max_leaf_nodes=3, early_stopping=True, device=device)
    with caplog.at_level(logging.DEBUG, "gpuforest"):
        model.fit(X, y)
    assert caplog.messages == [
        f"Round {index + 1}: training loss {model.train_loss_[index]:.6g}, validation loss {loss:.6g}"
        for index, loss in enumerate(model.validation_loss_)
    ]


def test_info_level_has_every_tenth_round_and_no_bagged_members(caplog, data):
    X, y, _ = data
    with caplog.at_level(logging.INFO, "gpuforest"):
        BaggingRegressor(GradientBoostingRegressor(n_estimators=2), 2).fit(X, y)
        model = GradientBoostingClassifier(n_estimators=25).fit(X, y > 3)
    assert caplog.messages == [f"Round {n}: training loss {model.train_loss_[n - 1]:.6g}" for n in (1, 10, 20)]

"""Fills Numba's cache while an image is built, by fitting and predicting each kind of model on the CPU."""

import numpy as np

import gpuforest

rng = np.random.default_rng(0)
X = rng.random((3000, 4))
X[::10, 0] = np.nan
X[:, 3] = rng.integers(5, size=len(X))
y, labels = X[:, 1] + rng.normal(size=len(X)), (3 * X[:, 2]).astype(int)
queries = np.vstack([X, np.full(4, np.nan)])  # The last row compiles `marginalize_missing`.

for model, target in [
    (gpuforest.RandomForestRegressor(32, bias_correction=True), y),
    (gpuforest.RandomForestRegressor(32, leaf_model="linear", splitter="random"), y),
    (gpuforest.RandomForestRegressor(32), np.column_stack([y, -y])),
    (gpuforest.RandomForestClassifier(32), labels),
    (gpuforest.GradientBoostingRegressor(n_estimators=5), y),
    (gpuforest.GradientBoostingRegressor(n_estimators=5, quantile=0.5, subsample=0.5), y),
    (gpuforest.GradientBoostingClassifier(n_estimators=5), labels),
]:
    model.set_params(device="cpu", categorical_features=[3]).fit(X, target).predict(queries)
    if isinstance(model, gpuforest.RandomForestRegressor):
        model.predict_uncertainty(queries, coverage=0.9)

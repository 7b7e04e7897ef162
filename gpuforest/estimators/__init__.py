"""The scikit-learn API: parameters, their validation, and delegation to `training`, `models` and `inspection`."""

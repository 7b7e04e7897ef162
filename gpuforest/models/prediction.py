"""Predictions with error bars, and their layout as the columns of a table."""

from dataclasses import dataclass

from gpuforest.utils.arrays import Array


@dataclass(frozen=True)
class Prediction:
    """Predictions with error bars, as `predict_uncertainty` returns them.

    Arrays are CuPy arrays if the input was on a GPU, and NumPy arrays otherwise. They have an `n_targets` axis
    only if `y` had two dimensions.

    Attributes
    ----------
    mean : ndarray of shape (n_samples,) or (n_samples, n_targets)
        The prediction, including `bias`.
    std_obs : ndarray of shape (n_samples,) or (n_samples, n_targets), or None
        Standard deviation of a new observation around `mean`. None if `bootstrap=False`.
    std_mean : ndarray of shape (n_samples,) or (n_samples, n_targets), or None
        Standard deviation of `mean` over training sets. It excludes noise and the model's bias. None unless the model
        is bagged.
    out_of_range : ndarray of shape (n_samples,)
        True where a sample has a value outside the training range, or an unseen level.
    bias : ndarray of shape (n_samples,) or (n_samples, n_targets)
        The term that `bias_correction=True` added to `mean`; otherwise 0.
    interval : ndarray of shape (n_samples, 2) or (n_samples, n_targets, 2), or None
        The result of `predict_interval`. None unless `coverage` was given.
    novelty : ndarray of shape (n_samples,), or None
        The result of `predict_novelty`. None unless the model has `novelty=True`.

    Examples
    --------
    >>> from sklearn.datasets import make_friedman1
    >>> from gpuforest import RandomForestRegressor
    >>> X, y = make_friedman1(200, noise=1, random_state=0)
    >>> prediction = RandomForestRegressor(64, random_state=0).fit(X, y).predict_uncertainty(X[:3], coverage=0.9)
    >>> prediction.std_obs.shape, prediction.interval.shape
    ((3,), (3, 2))
    """

    mean: Array
    std_obs: Array | None
    std_mean: Array
    out_of_range: Array
    bias: Array
    interval: Array | None = None
    novelty: Array | None = None


def to_columns(prediction: Prediction, target_names: list[str] | None) -> dict[str, Array]:
    """Return the columns that the command line and Dask output."""
    arrays = {"mean": prediction.mean, "std_obs": prediction.std_obs, "std_mean": prediction.std_mean}
    if prediction.interval is not None:
        arrays |= {"lower": prediction.interval[..., 0], "upper": prediction.interval[..., 1]}
    arrays |= {"out_of_range": prediction.out_of_range, "novelty": prediction.novelty}
    return split_targets(arrays, target_names)


def split_targets(arrays: dict[str, Array | None], target_names: list[str] | None) -> dict[str, Array]:
    """Return one column for each array and target. With several targets, names end in the target's name or index."""
    columns: dict[str, Array] = {}
    for name, values in arrays.items():
        if values is None:
            continue
        if values.ndim == 1:
            columns[name] = values
        else:
            suffixes = target_names or range(values.shape[1])
            columns |= {f"{name}_{suffix}": column for suffix, column in zip(suffixes, values.T, strict=True)}
    return columns

"""Fits an `ErrorModel` to held-out predictions.

The forests and the noise model are fitted to a bounded sample. Only their predictions for all rows, which stay on
the backend, take time in proportion to the table.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from gpuforest.backends.protocol import ForestParams
from gpuforest.data.bootstrap import cap_weights
from gpuforest.inference.batch import RowCost
from gpuforest.inference.training_data import BinnedDataset
from gpuforest.models.ensemble import Ensemble
from gpuforest.models.error_model import ErrorModel, ErrorMoments
from gpuforest.models.novelty import Widening
from gpuforest.training.forest import NO_DEPTH_LIMIT, grow_forest
from gpuforest.training.held_out import N_SAMPLE_TREES, HeldOut, draw_sample_bags
from gpuforest.training.missing_values import RareColumns
from gpuforest.trees.layout import Trees
from gpuforest.uncertainty.distribution import PredictiveDistribution, standardize_errors
from gpuforest.uncertainty.distribution_fit import fit_distribution
from gpuforest.uncertainty.noise import fit_noise_model
from gpuforest.uncertainty.outliers import find_inlier_range
from gpuforest.utils.arrays import Array, get_namespace, round_significand, sample_indices, to_host

MAX_SAMPLE_ROWS = 30_000
_MIN_FEATURES = 8
"""With fewer features per node, small trees underfit an error that depends on a single feature."""
_SCALE_MAX_DEPTH = 8
_SCALE_MIN_LEAF_ROWS = 12
_SCALE_MAX_LEAVES, _SHIFT_MAX_LEAVES = 1000, 500
"""These set the minimum size of a leaf in a large sample."""
_MIN_SHIFT_GAIN = 0.01
"""The signed error is predicted only if that removes this fraction of the squared error."""
_MAX_STEP = 2.0
_PRIOR_ROWS = 8
_RARE_MISSING_WEIGHT = 0.01
"""Rows with a rarely missing value have a term of their own, so the noise model hardly counts them."""


def fit_step_sizes(errors: Array, predicted: Array, weights: Array) -> np.ndarray:
    """Return the factor by which each column of `predicted` best predicts that of `errors`."""
    weighted = predicted * weights[:, None]
    sum_of_squares, products = (to_host((weighted * factor).sum(axis=0)) for factor in (predicted, errors))
    steps = products / np.where(sum_of_squares > 0, sum_of_squares, np.inf)
    # The errors of a row's neighbors depend on its own target. On noise, that leak makes the best step negative.
    return round_significand(np.clip(steps, 0, _MAX_STEP), 20)


class _ErrorSample:
    """A sample of the held-out rows without outliers. Its arrays are on the host."""

    def __init__(
        self, dataset: BinnedDataset, targets: Array, held_out: HeldOut, rng: np.random.Generator, n_trees: int
    ) -> None:
        asarray, (low, high) = dataset.backend.asarray, find_inlier_range(targets)
        rows = held_out.rows[asarray(sample_indices(rng, len(held_out.rows), MAX_SAMPLE_ROWS))]
        sample_targets = to_host(targets[rows])
        is_inlier = ((low <= sample_targets) & (sample_targets <= high)).all(axis=1)
        is_inlier |= not is_inlier.any()
        self.rows = to_host(rows)[is_inlier]
        self._dataset, self._rng, self._device_rows = dataset, rng, asarray(self.rows)
        self.errors = sample_targets[is_inlier] - self.gather(held_out.mean)
        self._bags = draw_sample_bags(held_out.bags, self._device_rows, rng, n_trees)
        self.weights = self._tree_weights = cap_weights(self._bags.weights)
        if bool((targets.min(axis=0) < asarray(low)).any() | (targets.max(axis=0) > asarray(high)).any()):
            # An outlier also spoils its neighbors' predictions. Their variance shows that, so the trees ignore them.
            is_clean = (self.gather(held_out.variance) <= (high - low) ** 2 / 4).all(axis=1)
            if is_clean.mean() > 0.5:
                bags = replace(self._bags, weights=self._bags.weights * is_clean)
                self._bags, self._tree_weights = (
                    draw_sample_bags(bags, slice(None), rng, n_trees),
                    self.weights * is_clean,
                )
        self._all_bags = replace(held_out.bags, counts=self._bags.counts)
        self._batch = dataset.take(self.rows)

    def gather(self, values: Array) -> np.ndarray:
        return to_host(values[self._device_rows])

    def grow_trees(self, targets: np.ndarray, min_samples_leaf: int, max_depth: int) -> tuple[Trees, Array]:
        """Return a forest, and its out-of-bag predictions for all training rows."""
        xp, n_features = self._dataset.backend.xp, self._batch.n_features
        params = ForestParams(max(n_features // 3, min(n_features, _MIN_FEATURES)), min_samples_leaf, max_depth, False)
        trees = grow_forest(self._batch, targets, self._bags, params, self._rng).trees
        predicted = Ensemble.from_trees(trees).predict_out_of_bag(self._dataset, self._all_bags)[0]
        return trees, xp.where(xp.isnan(predicted), xp.asarray(targets.mean(axis=0)), predicted)

    def fit_shift(self) -> tuple[Trees, Array] | None:
        """As `grow_trees`, for the signed error. Return None if it is not predictable."""
        errors, weights = self.errors, self._tree_weights
        trees, predicted = self.grow_trees(errors, max(1, len(errors) // _SHIFT_MAX_LEAVES), NO_DEPTH_LIMIT)
        sample_predicted = self.gather(predicted)
        steps = fit_step_sizes(errors, sample_predicted, weights)
        steps *= weights @ (steps * sample_predicted) ** 2 > _MIN_SHIFT_GAIN * (weights @ errors**2)
        if not steps.any():
            return None
        return replace(trees, values=trees.values * steps), predicted * get_namespace(predicted).asarray(steps)


def fit_error_model(
    dataset: BinnedDataset,
    targets: Array,
    held_out: HeldOut,
    simulate_missing: Callable[[RareColumns], np.ndarray] | None,
    rng: np.random.Generator,
    prior_std: np.ndarray | None = None,
    widening: Widening | None = None,
    n_trees: int = N_SAMPLE_TREES,
) -> tuple[ErrorModel, Array]:
    """Return the model, and its held-out `std_obs` for all training rows.

    `simulate_missing` is None for the errors at repeated settings. A query's replicates are then in the training
    rows, with other errors than those of the sample's replicates, so the signed error is not predicted either.
    A few replicates may all agree by chance, so the noise also counts some rows with an error of `prior_std`.
    `widening` is by training row. The noise model is fitted to the errors without its inflation.
    Each stage grows `n_trees` for its out-of-bag predictions, and the model keeps `N_SAMPLE_TREES` of them.
    """
    xp, sample = dataset.backend.xp, _ErrorSample(dataset, targets, held_out, rng, n_trees)
    shift_trees, shift = (simulate_missing and sample.fit_shift()) or (None, None)
    errors = sample.errors if shift is None else sample.errors - sample.gather(shift)
    deflated = errors if widening is None else errors / np.sqrt(sample.gather(widening.inflation))
    min_leaf_rows = max(_SCALE_MIN_LEAF_ROWS, len(errors) // _SCALE_MAX_LEAVES)
    trees, scale = sample.grow_trees(np.abs(deflated), min_leaf_rows, _SCALE_MAX_DEPTH)

    rare_columns = RareColumns.from_sample(dataset, sample.rows)
    weights = np.where(rare_columns.n_missing_by_row, _RARE_MISSING_WEIGHT, 1) * sample.weights
    by_target = zip(deflated.T, sample.gather(held_out.variance).T, sample.gather(scale).T, strict=True)
    noise_models = [fit_noise_model(*columns, weights) for columns in by_target]
    if prior_std is not None:
        extra_variances = (prior_std**2 * _PRIOR_ROWS / len(errors)).tolist()
        noise_models = [replace(n, constant=n.constant + v) for n, v in zip(noise_models, extra_variances, strict=True)]
    variances = [noise.predict_variance(held_out.variance[:, i], scale[:, i]) for i, noise in enumerate(noise_models)]
    variance, rare_missing, missing_variance = xp.stack(variances, axis=1), None, None
    if simulate_missing and len(rare_columns.features):
        rare_missing = rare_columns.estimate_variances(simulate_missing(rare_columns), errors, sample.gather(variance))
        (missing_variance,) = dataset.map_tiles(
            lambda batch, _: (rare_missing.predict_variance(batch),), RowCost(12 * len(rare_missing.features))
        )
    mean_variances = None
    if widening:
        mean_variances = sample.gather(held_out.mean).var(axis=0)
        variance, missing_variance = widening.widen_variances(variance, missing_variance, mean_variances)
    center, spread, std_obs, _ = ErrorMoments.from_variances(held_out.mean, shift, variance, missing_variance)

    rows = held_out.rows
    row_weights, group_ids = (
        held_out.bags.weights[rows],
        None if held_out.group_ids is None else held_out.group_ids[rows],
    )
    rngs = [rng, *map(np.random.default_rng, rng.integers(0, 2**63, targets.shape[1] - 1))]

    def fit_target(target: int) -> PredictiveDistribution:
        columns = center[rows, target], spread[rows, target], targets[rows, target]
        return fit_distribution(*columns, row_weights, group_ids, rngs[target])

    distributions = dataset.backend.map(fit_target, range(len(rngs)))
    correlation = compute_correlation(standardize_errors(sample.errors, sample.gather(std_obs)), sample.weights)
    stages = [trees] if shift_trees is None else [trees, shift_trees]
    model = ErrorModel(
        Trees.join([stage.select(0, N_SAMPLE_TREES) for stage in stages]),
        len(stages),
        noise_models,
        rare_missing,
        distributions,
        correlation,
        mean_variances,
    )
    return model, std_obs


def compute_correlation(errors: np.ndarray, weights: np.ndarray) -> np.ndarray:
    products = (errors * weights[:, None]).T @ errors
    norms = np.sqrt(np.diag(products))
    correlation = standardize_errors(products, np.outer(norms, norms))
    np.fill_diagonal(correlation, 1)
    return correlation

"""Calibrates the error bars of a bagged regressor on its out-of-bag predictions."""

from collections.abc import Callable

import numpy as np

from gpuforest.data.bootstrap import Bags
from gpuforest.models.calibration import Calibration
from gpuforest.models.ensemble import Ensemble
from gpuforest.models.known_settings import KnownSettings
from gpuforest.training.bagged_dataset import BaggedDataset
from gpuforest.training.error_model import fit_error_model
from gpuforest.training.held_out import hold_out_rows
from gpuforest.training.missing_values import RareColumns
from gpuforest.training.novelty import NoveltyTrainer
from gpuforest.uncertainty.pooled import (
    MAX_POOLED_ROWS,
    MAX_POOLED_VALUES,
    PooledRatio,
    fit_pooled_ratio,
    make_pooled_jackknife,
)
from gpuforest.utils.arrays import Array, sample_indices, to_host

_CANCELED_FRACTION = 0.25
"""When new data moves the first forest, its errors move the other way, and the bias correction moves less by about
this fraction. The jackknife holds the errors fixed, so it omits that. Set from benchmarks/std_mean.py."""


def calibrate_regressor(
    ensemble: Ensemble,
    retrain: Callable[[Bags], Ensemble],
    bagged: BaggedDataset,
    targets: Array,
    oob_moments: tuple[Array, Array],
    correction_steps: np.ndarray,
    novelty_trainer: NoveltyTrainer | None,
    rng: np.random.Generator,
) -> tuple[Calibration, Array]:
    """Return the calibration, and the out-of-bag `std_obs`. `correction_steps` are the bias correction's step sizes."""
    dataset = bagged.dataset

    def simulate_missing(columns: RareColumns) -> np.ndarray:
        return columns.simulate_variances(ensemble, dataset, bagged.bags, lambda mean, _: mean, rng)

    pooled_ratios = _fit_pooled_ratios(ensemble, bagged, correction_steps, rng)
    held_out, replicated = hold_out_rows(bagged, *oob_moments, retrain, rng)
    novelty, widening = novelty_trainer.fit(dataset, held_out) if novelty_trainer else (None, None)
    error_model, oob_std = fit_error_model(dataset, targets, held_out, simulate_missing, rng, widening=widening)
    if replicated is None:
        return Calibration([error_model], None, pooled_ratios, novelty), oob_std
    prior_std = to_host(dataset.backend.xp.median(oob_std[held_out.rows], axis=0))
    replicate_model, replicate_std = fit_error_model(dataset, targets, replicated.held_out, None, rng, prior_std)
    calibration = Calibration([error_model, replicate_model], KnownSettings(replicated.hashes), pooled_ratios, novelty)
    return calibration, dataset.backend.xp.where(replicated.mask[:, None], replicate_std, oob_std)


def _fit_pooled_ratios(
    ensemble: Ensemble, bagged: BaggedDataset, correction_steps: np.ndarray, rng: np.random.Generator
) -> list[PooledRatio]:
    n_rows = MAX_POOLED_VALUES // (ensemble.n_members * ensemble.n_outputs)
    sample = sample_indices(
        rng, bagged.dataset.batch.n_rows, int(np.clip(n_rows, MAX_POOLED_ROWS // 16, MAX_POOLED_ROWS))
    )
    members, blocks = to_host(ensemble.predict_members(bagged.dataset.take(sample))), bagged.bags.get_blocks(sample)
    jackknife = make_pooled_jackknife(bagged.bags)
    dampings = (1 - _CANCELED_FRACTION * correction_steps / (1 + correction_steps)) ** 2
    return [fit_pooled_ratio(jackknife, members[:, :, i].T, blocks, damping) for i, damping in enumerate(dampings)]

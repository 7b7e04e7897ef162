"""Selects the shortlist from the pool, on the pool's device."""

from dataclasses import dataclass, fields

import numpy as np

from gpuforest.backends import to_input_device
from gpuforest.models.prediction import Prediction
from gpuforest.screening.diversity import Posterior
from gpuforest.screening.hypervolume import HypervolumeGains, Objectives
from gpuforest.screening.plan import Plan
from gpuforest.screening.pool import Candidates
from gpuforest.utils.arrays import Array, get_namespace

_MIN_LOG_GAIN = -1e300


@dataclass(frozen=True)
class Shortlist:
    """The selected candidates, best first. A tie goes to the lower row index.

    Arrays are CuPy arrays if the candidates were on a GPU, and NumPy arrays otherwise.

    Attributes
    ----------
    rows : ndarray of shape (k,)
        Indices among all the candidates, counted across batches.
    scores : ndarray of shape (k,)
        Greater is better, also with `maximize=False`. They exclude the discount of `diverse=True`, so they then
        need not descend.
    predictions : Prediction
        The predictions, error bars and novelty of these candidates. A field that the model lacks is None. For a
        classifier, `mean` is the result of `predict_proba`.
    feasibility : ndarray of shape (k,), or None
        The probability that a candidate meets all `constraints`. None if there are none.

    Examples
    --------
    >>> from gpuforest import RandomForestRegressor, screen
    >>> forest = RandomForestRegressor(8, bootstrap=False).fit([[0], [1], [2]], [0, 10, 20])
    >>> shortlist = screen(forest, [[0], [2], [1]], k=2, acquisition="mean")
    >>> shortlist.rows.tolist(), shortlist.predictions.mean.tolist()
    ([1, 2], [20.0, 10.0])
    """

    rows: Array
    scores: Array
    predictions: Prediction
    feasibility: Array | None = None


def select_shortlist(plan: Plan, pool: Candidates, input_array: object = None) -> Shortlist:
    """`pool` is ordered by row. The result is on the device of `input_array`."""
    xp = get_namespace(pool.rows)
    pool = pool.take(xp.argsort(-pool.keys[:, 0], kind="stable"))
    indices, keys = slice(None), pool.keys[:, 0]
    if plan.is_greedy and len(keys):
        indices, keys = _select_greedily(plan, pool)
    rows, _, details = pool.take(indices)
    details["scores"] = xp.exp(keys) if plan.goal.has_log_keys else keys
    if plan.goal.constraints.targets:
        details["feasibility"] = xp.exp(details["log_feasibility"])

    def get_result(name: str) -> Array:
        return to_input_device(details[name], input_array) if name in details else None

    predictions = Prediction(*(get_result(field.name) for field in fields(Prediction)))
    return Shortlist(to_input_device(rows, input_array), get_result("scores"), predictions, get_result("feasibility"))


def _select_greedily(plan: Plan, pool: Candidates) -> tuple[Array, Array]:
    """Return the index and the key of each selection. `pool` is best first. No step waits for the device."""
    xp, criterion, details = get_namespace(pool.rows), plan.goal.criterion, pool.details
    keys = log_gains = pool.keys[:, 0]
    if not plan.goal.has_log_keys:  # A discount applies to the gain over the last candidate.
        log_gains = xp.log(xp.maximum(keys - keys[-1], np.finfo(np.float64).tiny))
    posterior = Posterior(details["embedding"]) if plan.diverse else None
    hypervolume = None
    if isinstance(criterion, Objectives):
        hypervolume = HypervolumeGains(criterion, details["dominance"], details.get("log_feasibility"))
    is_selected, indices, selected_keys = xp.zeros(len(keys), bool), [], []
    for _ in range(min(plan.k, len(keys))):
        if hypervolume:
            keys = log_gains = hypervolume.compute_log_gains()
        priorities = log_gains + posterior.compute_log_discounts() if posterior else log_gains
        index = xp.where(is_selected, -np.inf, xp.maximum(priorities, _MIN_LOG_GAIN)).argmax(keepdims=True)
        is_selected[index] = True
        indices.append(index)
        selected_keys.append(keys[index])
        if hypervolume:
            hypervolume.add_selection(index)
        if posterior:
            posterior.add_selection(index)
    return xp.concatenate(indices), xp.concatenate(selected_keys)

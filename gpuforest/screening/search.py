"""`gpuforest.screen`."""

from collections.abc import Mapping
from typing import Any

from gpuforest.screening.plan import iterate_tables, make_plan
from gpuforest.screening.pool import CandidatePool
from gpuforest.screening.selection import Shortlist, select_shortlist


def screen(
    model: Any,
    candidates: Any,
    k: int,
    acquisition: str | None = None,
    maximize: bool = True,
    *,
    best: float | None = None,
    std: str = "std_obs",
    beta: float = 2.0,
    target: Any = None,
    objectives: Mapping[Any, str] | None = None,
    constraints: Mapping[Any, tuple[float | None, float | None]] | None = None,
    target_range: tuple[float | None, float | None] | None = None,
    diverse: bool = False,
    exclude: Any = None,
    max_novelty: float | None = None,
    coverage: float | None = None,
) -> Shortlist:
    """Select the `k` most promising candidates.

    Only a bounded pool of candidates is retained, on the model's device, so memory does not grow with their number.
    A target is given by its name, if `y` had names, or by its index.

    Parameters
    ----------
    model : estimator or sklearn.pipeline.Pipeline
        A fitted gpuforest estimator, or a pipeline that ends in one. A regressor without error bars supports only
        `acquisition="mean"`.
    candidates : array-like, dataframe, or iterator or list of those
        The samples to score, in one table or in batches.
    k : int
        Number of candidates to select.
    acquisition : str, default=None
        The score of one target: "expected_improvement", which None stands for, "probability_of_improvement",
        "upper_bound" or "mean".
    maximize : bool, default=True
        Whether a high target is better than a low one.
    best : float, default=None
        The value to improve on. If None, the best training target that meets `constraints` and is not a gross outlier.
    std : {"std_obs", "std_mean"}, default="std_obs"
        The standard deviation that `acquisition` uses.
    beta : float, default=2.0
        Number of standard deviations that "upper_bound" adds to the mean.
    target : str, int or label, default=None
        The target to score; required if there are several. For a classifier, the label whose probability is the
        score; required unless the labels are 0 and 1, -1 and 1, or booleans.
    objectives : dict, default=None
        For each target to optimize, "max" or "min". With several, the score is the expected gain in the hypervolume
        of the Pareto front, so the selection spreads along that front.
    constraints : dict, default=None
        For each target to bound, an inclusive `(low, high)`, in which None is no bound. The score is multiplied by
        the probability of meeting all of them.
    target_range : tuple of (float or None, float or None), default=None
        An inclusive `(low, high)`. The score is the probability that `target` is within it.
    diverse : bool, default=False
        Whether to discount each score by what measuring the previous selections would reveal about the candidate.
        Of several candidates with the same features, only the first can then be selected.
    exclude : array-like, dataframe, or iterator or list of those, default=None
        Samples, such as those already measured. A candidate with the features of one of them is never selected.
    max_novelty : float, default=None
        A candidate whose `predict_novelty` is higher is never selected. Requires a model with `novelty=True`.
    coverage : float, default=None
        If given, the predictions include intervals with this coverage.

    Returns
    -------
    Shortlist
        The selected candidates, with their scores and predictions. They are fewer than `k` if fewer are eligible.

    Examples
    --------
    >>> import numpy as np
    >>> from gpuforest import RandomForestRegressor, screen
    >>> rng = np.random.default_rng(0)
    >>> X, candidates = rng.random((200, 2)), rng.random((10_000, 2))
    >>> forest = RandomForestRegressor(64, random_state=0).fit(X, np.column_stack([X.sum(axis=1), X[:, 0]]))
    >>> shortlist = screen(forest, candidates, k=3, target=0)
    >>> bool(candidates[shortlist.rows].min() > 0.8)
    True
    >>> shortlist = screen(forest, candidates, k=3, target=0, constraints={1: (None, 0.5)}, diverse=True, exclude=X)
    >>> bool(candidates[shortlist.rows, 0].max() < 0.6)
    True
    """
    plan = make_plan(
        model,
        k,
        acquisition,
        maximize,
        best=best,
        std=std,
        beta=beta,
        target=target,
        objectives=objectives,
        constraints=constraints,
        target_range=target_range,
        diverse=diverse,
        exclude=exclude,
        max_novelty=max_novelty,
        coverage=coverage,
    )
    pool = CandidatePool(plan)
    for batch in iterate_tables(candidates):
        pool.add_batch(batch)
    retained = pool.get_candidates()
    with pool.backend.activate():
        return select_shortlist(plan, retained, pool.input_array)

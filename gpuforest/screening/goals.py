"""What a screen looks for: the validated arguments of `screen` that determine a candidate's score."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from gpuforest.estimators import validation
from gpuforest.estimators.validation import require_one_of
from gpuforest.screening.acquisition import ACQUISITION_NAMES, Acquisition
from gpuforest.screening.bounds import Bounds, read_interval
from gpuforest.screening.hypervolume import MAX_OBJECTIVES, Objectives
from gpuforest.screening.outliers import MemberFilter
from gpuforest.screening.surrogates import Estimate, Request, Surrogate
from gpuforest.utils.arrays import Array, get_namespace
from gpuforest.utils.text import format_list

_REFERENCE_MARGIN = 0.1
_DIRECTION = require_one_of("max", "min")
_MAPPING = validation.require_instance(Mapping, "a dictionary") | validation.NONE


@dataclass(frozen=True)
class Goal:
    criterion: Acquisition | Bounds | Objectives
    """Scores one output, the probability of a range, or several targets."""
    outputs: list[int]
    """Those that `criterion` scores."""
    constraints: Bounds
    std: str | None
    """The standard deviation that the keys use, if any."""
    member_filters: list[MemberFilter] = field(default_factory=list)

    @property
    def n_keys(self) -> int:
        return 1 + self.criterion.anchors.shape[1] if isinstance(self.criterion, Objectives) else 1

    @property
    def has_log_keys(self) -> bool:
        return not isinstance(self.criterion, Acquisition) or self.criterion.has_log_keys

    def make_request(self, includes_points: bool = False) -> Request:
        """Request the CDF at the bounds of each target, and then optionally at the integration points of objectives."""
        criterion, bounds = self.criterion, self.constraints
        if isinstance(criterion, Bounds):  # It bounds another target than `constraints`.
            bounds = Bounds(np.maximum(bounds.low, criterion.low), np.minimum(bounds.high, criterion.high))
        values = np.column_stack(bounds)
        if includes_points and isinstance(criterion, Objectives):
            values = np.pad(values, [(0, 0), (0, len(criterion.volumes))])
            values[criterion.targets, 2:] = criterion.points
        return Request(self.std, values if bounds.targets or includes_points else None, self.member_filters)

    def compute_keys(self, estimate: Estimate, log_feasibility: Array | None) -> Array:
        """Return (n_keys, rows). The first key is the overall one, and each other is for a part of the Pareto front."""
        criterion = self.criterion
        if isinstance(criterion, Acquisition):
            std = None if estimate.std is None else estimate.std[:, self.outputs[0]]
            return criterion.compute_keys(estimate.mean[:, self.outputs[0]], std, log_feasibility)[None]
        if isinstance(criterion, Bounds):
            keys = criterion.compute_log_probability(estimate)[None]  # type: ignore[index]
        else:
            keys = criterion.compute_keys(estimate)
            keys = get_namespace(keys).concatenate([keys.max(axis=0, keepdims=True), keys])
        return keys if log_feasibility is None else keys + log_feasibility


class GoalOptions(NamedTuple):
    """The arguments of `screen`, which documents them."""

    acquisition: str | None = None
    maximize: bool = True
    best: float | None = None
    std: str = "std_obs"
    beta: float = 2.0
    target: Any = None
    objectives: Mapping[Any, str] | None = None
    constraints: Mapping[Any, Any] | None = None
    target_range: Any = None

    def reject_options(self, names: list[str], condition: str) -> None:
        """Raise if one of the arguments `names` differs from its default."""
        for name in names:
            value, default = getattr(self, name), self._field_defaults[name]
            if value is not None if default is None else value != default:
                raise ValueError(f"{name} does not apply {condition}; got {name}={value!r}.")


def make_goal(surrogate: Surrogate, options: GoalOptions) -> Goal:
    (require_one_of(*ACQUISITION_NAMES) | validation.NONE).check("acquisition", options.acquisition)
    validation.BOOLEAN.check("maximize", options.maximize)
    (validation.FINITE | validation.NONE).check("best", options.best)
    require_one_of("std_obs", "std_mean").check("std", options.std)
    validation.FINITE.check("beta", options.beta)
    if surrogate.labels is not None:
        return _make_label_goal(surrogate.labels, options)
    constraints = read_constraints(surrogate, options.constraints)
    if constraints.targets:
        surrogate.require_std("std_obs")
    if options.objectives is not None:
        options.reject_options(["target", "maximize", "target_range"], "together with objectives")
        signs = read_objectives(surrogate, options.objectives)
        if len(signs) > 1:
            options.reject_options(["acquisition", "best", "std"], "to several objectives")
            return _make_pareto_goal(surrogate, signs, constraints)
        ((target, sign),) = signs.items()
        return _make_acquisition_goal(surrogate, target, sign, constraints, options)
    target = find_target(surrogate, options.target, "target")
    if options.target_range is None:
        return _make_acquisition_goal(surrogate, target, 1 if options.maximize else -1, constraints, options)
    options.reject_options(["acquisition", "maximize", "best", "std"], "together with target_range")
    if target in constraints.targets:
        raise ValueError("constraints must not include the target that target_range bounds.")
    surrogate.require_std("std_obs")
    intervals = {target: read_interval("target_range", options.target_range)}
    return Goal(Bounds.from_intervals(intervals, surrogate.n_outputs), [target], constraints, "std_obs")


def find_target(surrogate: Surrogate, target: Any, parameter: str) -> int:
    """Return the index of a target that is given by name or by index. It may be None if there is only one."""
    names, n_targets = surrogate.encoder.schema.target_names or [], surrogate.n_outputs
    if len(names) == n_targets and isinstance(target, str) and target in names:
        return names.index(target)
    if validation.require_integer(0, n_targets - 1).allows(target) or (target is None and n_targets == 1):
        return int(target or 0)
    by_name = f"one of {format_list(names)}, or " if len(names) == n_targets else ""
    reason = " The targets have no names, since y had none." if isinstance(target, str) and not names else ""
    raise ValueError(f"{parameter} must be {by_name}an index from 0 to {n_targets - 1}; got {target!r}.{reason}")


def _index_by_target(surrogate: Surrogate, by_target: Mapping[Any, Any] | None, parameter: str) -> dict[int, Any]:
    """Return the keys of `by_target`, by the index of their target."""
    _MAPPING.check(parameter, by_target)
    keys = {find_target(surrogate, key, f"A key of {parameter}"): key for key in by_target or {}}
    if len(keys) < len(by_target or {}):
        raise ValueError(f"{parameter} must name each target once; got {by_target!r}.")
    return keys


def read_constraints(surrogate: Surrogate, constraints: Any) -> Bounds:
    keys = _index_by_target(surrogate, constraints, "constraints")
    intervals = {target: read_interval(f"constraints[{key!r}]", constraints[key]) for target, key in keys.items()}
    return Bounds.from_intervals(intervals, surrogate.n_outputs)


def read_objectives(surrogate: Surrogate, objectives: Any) -> dict[int, int]:
    """Return 1 for each target to maximize, and -1 for each to minimize."""
    keys = _index_by_target(surrogate, objectives, "objectives")
    if not 1 <= len(keys) <= MAX_OBJECTIVES:
        raise ValueError(f"objectives must have 1 to {MAX_OBJECTIVES} targets; got {len(keys)}.")
    for key in keys.values():
        _DIRECTION.check(f"objectives[{key!r}]", objectives[key])
    return {target: 1 if objectives[key] == "max" else -1 for target, key in keys.items()}


def _make_label_goal(labels: np.ndarray, options: GoalOptions) -> Goal:
    names = ["best", "std", "objectives", "constraints", "target_range"]
    options.reject_options(names + ["acquisition"] * (options.acquisition != "mean"), "to a classifier")
    choices = labels.tolist()
    label = 1 if options.target is None and choices in ([0, 1], [-1, 1]) else options.target
    if not np.isscalar(label) or label not in choices:
        raise ValueError(f"target must be the label to screen for, one of {format_list(choices)}; got {label!r}.")
    acquisition = Acquisition("mean", 1 if options.maximize else -1, np.nan, np.nan, 0.0)
    return Goal(acquisition, [choices.index(label)], Bounds.from_intervals({}, len(choices)), None)


def _make_acquisition_goal(
    surrogate: Surrogate, target: int, sign: int, constraints: Bounds, options: GoalOptions
) -> Goal:
    name, best, worst = options.acquisition or "expected_improvement", options.best, np.nan
    std = options.std if name != "mean" else "std_obs" if constraints.targets else None
    member_filter = surrogate.make_member_filter(target)
    if member_filter and best is not None and not member_filter.is_inlier(best):
        member_filter = None  # The caller takes the outliers for real.
    if std:
        surrogate.require_std(std)
        y = surrogate.get_known_targets()
        values = sign * y[:, target]
        worst = sign * np.nanmin(values)
        if best is None:
            best = sign * np.nanmax(values, where=constraints.find_feasible_rows(y), initial=sign * worst)
    acquisition = Acquisition(name, sign, np.nan if best is None else float(best), float(worst), float(options.beta))
    return Goal(acquisition, [target], constraints, std, [member_filter] if member_filter else [])


def _make_pareto_goal(surrogate: Surrogate, signs_by_target: dict[int, int], constraints: Bounds) -> Goal:
    surrogate.require_std("std_obs")
    y, targets, signs = surrogate.get_known_targets(), list(signs_by_target), list(signs_by_target.values())
    results = y[:, targets]
    extremes = np.array([np.nanmin(results, axis=0), np.nanmax(results, axis=0)])
    low, high = extremes.clip(constraints.low[targets], constraints.high[targets])
    scale = np.select([high > low, extremes[1] > extremes[0]], [high - low, extremes[1] - extremes[0]], 1.0)
    # The reference point has the worst allowed values. Without a margin, a result near a bound would add no volume.
    margin = _REFERENCE_MARGIN * scale
    low, high = np.maximum(low - margin, extremes[0]), np.minimum(high + margin, extremes[1])
    reference = np.array([(low if sign > 0 else high)[index] for index, sign in enumerate(signs)])
    results = results[constraints.find_feasible_rows(y) & ~np.isnan(results).any(axis=1)]
    criterion = Objectives.from_results(targets, signs, results, reference, scale)
    member_filters = list(filter(None, map(surrogate.make_member_filter, targets)))
    return Goal(criterion, targets, constraints, "std_obs", member_filters)

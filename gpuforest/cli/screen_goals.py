"""Parses the options of `gpuforest screen` that refer to targets."""

import math
from typing import Any, NamedTuple

from sklearn.base import is_classifier

from gpuforest.cli.header import Header
from gpuforest.estimators.base import Estimator
from gpuforest.utils.text import format_list


class GoalTexts(NamedTuple):
    """The text of `--target`, `--objective` and `--constraint`."""

    target: str | None
    objectives: list[str]
    constraints: list[str]

    def parse(self, estimator: Estimator) -> dict[str, Any]:
        """Return the corresponding arguments of `gpuforest.screen`."""
        if not is_classifier(estimator):
            return self._parse_for_regressor(Header("", estimator.schema_.target_names or []))
        if self.objectives or self.constraints:
            raise ValueError("--objective and --constraint require a regressor. Pass a classifier's label as --target.")
        labels = estimator.classes_.tolist()
        matches = Header("", list(map(str, labels))).find_matches(self.target or "")
        return {"target": labels[matches[0]] if len(matches) == 1 else self.target}

    def _parse_for_regressor(self, names: Header) -> dict[str, Any]:
        objectives: dict[int, str] = {}
        for text in self.objectives:
            name, _, direction = text.rpartition("=")
            if not name or direction.strip().lower() not in ("max", "min"):
                raise ValueError(f"--objective must be TARGET=max or TARGET=min; got {text!r}.")
            if (target := _find_target(names, name, "--objective")) in objectives:
                raise ValueError(f"--objective must name each target once; got {format_list(self.objectives)}.")
            objectives[target] = direction.strip().lower()
        constraints: dict[int, tuple[float, float]] = {}
        for name, is_upper, bound in map(_parse_inequality, self.constraints):
            target = _find_target(names, name, "--constraint")
            low, high = constraints.get(target, (-math.inf, math.inf))
            low, high = constraints[target] = (low, min(high, bound)) if is_upper else (max(low, bound), high)
            if low > high:
                raise ValueError(f"--constraint allows no value of {name.strip()!r}: from {low:g} to {high:g}.")
        scored = None if self.target is None else _find_target(names, self.target, "--target")
        return {"target": scored, "objectives": objectives or None, "constraints": constraints}


def _parse_inequality(text: str) -> tuple[str, bool, float]:
    """Return the target's name, whether the bound is an upper one, and the bound."""
    name, operator, bound = text.rpartition("<=" if text.rfind("<=") > text.rfind(">=") else ">=")
    try:
        if name and math.isfinite(float(bound)):
            return name, operator == "<=", float(bound)
    except ValueError:
        pass
    raise ValueError(f'--constraint must be "TARGET<=NUMBER" or "TARGET>=NUMBER", in quotes; got {text!r}.')


def _find_target(names: Header, text: str, option: str) -> int:
    """A name takes precedence over an index."""
    if len(matches := names.find_matches(text)) == 1:
        return matches[0]
    if text.strip().isdecimal():
        return int(text)
    choices = f"one of {format_list(names.names)}, or " if names.names else ""
    raise ValueError(f"The target in {option} must be {choices}an index from 0; got {text!r}.")

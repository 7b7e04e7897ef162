"""The expected gain in hypervolume, for several objectives.

The hypervolume of some results is the volume that they dominate, from a reference point. A candidate's expected gain
is the integral, over the points that no result dominates yet, of the probability that it dominates the point. The
integration points lie on rays from the reference point, and are densest just beyond the Pareto front.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy.stats import qmc

from gpuforest.screening.acquisition import MAX_Z_SCORE, MIN_STD
from gpuforest.screening.surrogates import Estimate
from gpuforest.utils.arrays import Array, get_namespace

MAX_OBJECTIVES = 8
_N_RAYS_IN_PLANE, _N_RAYS_IN_SPACE = 64, 128
_RAYS_PER_ANCHOR = 4
_RAY_OFFSETS = np.append(0, np.geomspace(0.002, 1, 12))
"""The edges of the segments of a ray beyond the front, as fractions of the range of the training targets."""


@dataclass(frozen=True)
class Objectives:
    targets: list[int]
    signs: list[int]
    """1 to maximize a target, and -1 to minimize it."""
    anchors: np.ndarray
    """float64 (objectives, anchors): points that are spread over the Pareto front of the training rows."""
    points: np.ndarray
    """float64 (objectives, points): the integration points."""
    volumes: np.ndarray
    """float64 (points,): their weights."""

    @classmethod
    def from_results(
        cls, targets: list[int], signs: list[int], results: np.ndarray, reference: np.ndarray, scale: np.ndarray
    ) -> "Objectives":
        """`results` is (rows, objectives). `reference` and the positive `scale` are (objectives,)."""
        n_objectives, units = len(targets), np.multiply(signs, scale)
        directions = _make_directions(n_objectives)
        normalized = np.ascontiguousarray(((results - reference) / units).T)
        radii = np.array([(normalized / direction[:, None]).min(axis=0).max(initial=0) for direction in directions])
        edges = radii[:, None] + n_objectives * _RAY_OFFSETS
        points = directions.T[:, :, None] * (edges[:, :-1] + edges[:, 1:]) / 2
        # The rays divide the simplex of radius `t`, whose volume is `t**n / n!`, equally.
        volumes = np.diff(edges**n_objectives).ravel() * scale.prod() / math.factorial(n_objectives) / len(radii)
        anchors = (directions.T * radii)[:, : len(radii) // _RAYS_PER_ANCHOR]
        anchors, points = (reference[:, None] + units[:, None] * a.reshape(n_objectives, -1) for a in (anchors, points))
        return cls(targets, signs, anchors, points, volumes)

    def compute_keys(self, estimate: Estimate) -> Array:
        """Return (anchors, rows): a cheap approximation to the logarithm of the gain near each anchor."""
        xp, log_volume = get_namespace(estimate.mean), 0.0
        z: Array = MAX_Z_SCORE
        for target, sign, anchors in zip(self.targets, self.signs, xp.asarray(self.anchors), strict=True):
            std = xp.maximum(estimate.std[:, target], MIN_STD)
            with np.errstate(over="ignore"):
                z = xp.minimum(z, (xp.ascontiguousarray(estimate.mean[:, target]) - anchors[:, None]) * (sign / std))
            log_volume = log_volume + xp.log(std)
        shortfall = (-z).clip(0, MAX_Z_SCORE)
        return log_volume + len(self.targets) * xp.log1p(xp.maximum(z, 0)) - shortfall * (shortfall / 2 + 2)

    def compute_dominance(self, cdf: Array) -> Array:
        """Return (rows, points): the probability of dominating each of `points`, from the CDF of all targets there."""
        probability = 1.0
        for target, sign in zip(self.targets, self.signs, strict=True):
            probability = probability * (1 - cdf[:, target] if sign > 0 else cdf[:, target]).clip(0, 1)
        return probability


def _make_directions(n_objectives: int) -> np.ndarray:
    """Return (rays, objectives), evenly spread inside the unit simplex. The first quarter is evenly spread too."""
    n_rays = _N_RAYS_IN_PLANE if n_objectives == 2 else _N_RAYS_IN_SPACE
    shifts = np.arange(1, n_objectives) / n_objectives / n_rays  # They keep the coordinates of a point distinct.
    cuts = np.sort(qmc.Sobol(n_objectives - 1, scramble=False).random(n_rays) + shifts, axis=1)
    return np.diff(cuts, axis=1, prepend=0, append=1)


class HypervolumeGains:
    """The gain that each candidate adds to the training rows and to the candidates selected so far."""

    def __init__(self, objectives: Objectives, dominance: Array, log_feasibility: Array | None) -> None:
        self._xp = get_namespace(dominance)
        self._dominance, self._volumes = dominance, self._xp.asarray(objectives.volumes)
        self._log_feasibility = self._xp.zeros(len(dominance)) if log_feasibility is None else log_feasibility

    def compute_log_gains(self) -> Array:
        with np.errstate(divide="ignore"):
            return self._xp.log(self._dominance @ self._volumes) + self._log_feasibility

    def add_selection(self, index: Array) -> None:
        """Weight each point by the probability that the candidate at `index`, of shape (1,), does not dominate it."""
        self._volumes = self._volumes * (1 - self._xp.exp(self._log_feasibility[index]) * self._dominance[index][0])

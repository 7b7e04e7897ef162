"""The values that a target takes with positive probability: the 0 of a mostly-zero target, or every rating."""

from typing import NamedTuple

import numpy as np

from gpuforest.utils.arrays import Array, get_namespace

_MIN_COUNT = 3
_MIN_FRACTION = 0.01


class Atoms(NamedTuple):
    """A quantile in `(lower[i], upper[i]]`, which is nearer to `values[i]` than to any other target, snaps to it.

    The arrays are float64 and ascending, and end in a sentinel of infinity. They are on the device of the queries.
    """

    values: Array
    lower: Array
    upper: Array

    @classmethod
    def from_targets(cls, y: np.ndarray, group_ids: np.ndarray | None) -> "Atoms":
        if group_ids is not None:  # A value that only one group repeats will not recur in a new group.
            y = np.unique(y + 1j * group_ids).real
        values, counts = np.unique(y, return_counts=True)
        is_atom = counts >= max(_MIN_COUNT, _MIN_FRACTION * len(y))
        # Only a frequent minimum or maximum is evidence of a bound.
        ends = np.where(is_atom[[0, -1]], [-np.inf, np.inf], values[[0, -1]])
        bounds = np.concatenate([ends[:1], values[:-1] / 2 + values[1:] / 2, ends[1:]])
        is_atom |= 2 * is_atom.sum() >= len(values) or len(values) == 1  # In a discrete target, rare values are too.
        return cls(*(np.append(array[is_atom], np.inf) for array in (values, bounds[:-1], bounds[1:])))

    def _find_nearest(self, values: Array) -> tuple[Array, Array]:
        """Return the index of an atom for each of `values`, and whether the value snaps to it."""
        indices = get_namespace(values).searchsorted(self.upper[:-1], values)
        return indices, values > self.lower[indices]

    def contains(self, values: Array) -> Array:
        return self.values[self._find_nearest(values)[0]] == values

    def snap_quantiles(self, quantiles: Array) -> Array:
        if len(self.values) == 1:
            return quantiles
        indices, snaps = self._find_nearest(quantiles)
        return get_namespace(quantiles).where(snaps, self.values[indices], quantiles)

    def invert_snapping(self, values: Array, is_strict: bool = False) -> Array:
        """Return the largest quantile that snaps to at most each of `values`; with `is_strict`, to less than it."""
        if len(self.values) == 1:
            return values
        xp, (indices, snaps) = get_namespace(values), self._find_nearest(values)
        includes_atom = self.values[indices] < values if is_strict else self.values[indices] <= values
        return xp.where(snaps, xp.where(includes_atom, self.upper[indices], self.lower[indices]), values)

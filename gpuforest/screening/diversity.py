"""Diverse batches: a candidate's score is discounted by what the candidates selected before it would reveal."""

import numpy as np

from gpuforest.utils.arrays import Array, get_namespace
from gpuforest.utils.hashing import draw_uint64

SAMPLING_STRIDES = (1, 16, 16**2, 16**3, 16**4)
_NOISE_VARIANCE = 1e-4
"""Of a measurement, relative to the prior. It keeps a batch larger than the ensemble from exhausting the variance."""
_REDUNDANT_VARIANCE, _REDUNDANCY_PENALTY = 0.01, 1e6
"""Scores span many orders of magnitude, so a factor alone would not keep a near-copy of the best candidate out."""


def sample_keys(keys: Array) -> Array:
    """Return (strides, rows): `keys` on pseudorandom samples of the rows, and NaN elsewhere.

    The best few of millions of candidates are often all alike, whereas the best of a sample are further apart. A hash
    of the key draws the samples, so that they do not depend on the position of a row.
    """
    xp = get_namespace(keys)
    with np.errstate(over="ignore"):
        keys = keys.astype(np.float32)  # The last bits of a matrix product depend on the size of the tile.
    hashes = draw_uint64(keys.view(np.uint32).astype(np.uint64), np.uint64(1))
    masks = xp.asarray(np.array(SAMPLING_STRIDES, np.uint64)[:, None] - np.uint64(1))
    return xp.where(hashes & masks == 0, keys, np.nan)


class Posterior:
    """A Gaussian process whose prior correlation between two candidates is the dot product of their embeddings."""

    def __init__(self, embeddings: Array) -> None:
        """`embeddings` is (candidates, any). A row has a norm of 1, or 0 if it is correlated with no other."""
        self._xp, self._embeddings = get_namespace(embeddings), embeddings
        self._weight_covariance = self._xp.eye(embeddings.shape[1])
        self.variances = self._xp.ones(len(embeddings))

    def compute_log_discounts(self) -> Array:
        """The discount is the fraction of the standard deviation that remains. A redundant candidate ranks last."""
        return self._xp.log(self.variances) / 2 - _REDUNDANCY_PENALTY * (self.variances < _REDUNDANT_VARIANCE)

    def add_selection(self, index: Array) -> None:
        """Condition on a measurement of the candidate at `index`, of shape (1,)."""
        embedding = self._embeddings[index][0]
        gain = self._weight_covariance @ embedding
        gain /= self._xp.sqrt((gain * embedding).sum() + _NOISE_VARIANCE)
        self._weight_covariance -= gain[:, None] * gain
        self.variances -= (self._embeddings @ gain) ** 2

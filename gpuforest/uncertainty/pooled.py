"""The pooled jackknife: `std_mean**2` as a ratio times the variance between members.

At one point the jackknife is mostly Monte Carlo noise. Summed over many training rows it is not, so the
ratio is estimated once, at fit time, from out-of-bag predictions.
"""

from dataclasses import dataclass

import numpy as np

from gpuforest.data.bootstrap import Bags
from gpuforest.jackknife import Jackknife
from gpuforest.utils.arrays import Array, get_namespace

MAX_POOLED_MEMBERS = 2048
"""The ratio does not depend on the number of members, and its cost grows with their square."""
MAX_POOLED_ROWS, MAX_POOLED_VALUES = 2048, 1 << 22
"""These bound the sample of training rows for which every member's prediction is held."""
_N_KNOTS = 4
_MIN_OOB_MEMBERS = 5
"""A row is used only if it is out of bag for at least this many members."""


@dataclass(frozen=True, eq=False)
class PooledRatio:
    """The ratio at some values of the variance between members; linear in between."""

    variances: np.ndarray
    """float64 (knots,), ascending."""
    ratios: np.ndarray
    """float64 (knots,), with the members' own sampling error, `1 / members`, included."""

    def predict_std_mean(self, variance: Array) -> Array:
        xp = get_namespace(variance)
        ratio = xp.interp(xp.ascontiguousarray(variance), xp.asarray(self.variances), xp.asarray(self.ratios))
        return xp.sqrt(ratio * variance)


def compute_unbiased_jackknife(
    jackknife: Jackknife, members: np.ndarray, blocks: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's jackknife variance and its variance between members, from its out-of-bag members only.

    U-centering (Szekely and Rizzo) the members' part of the Gram matrix removes the Monte Carlo bias. On centered
    predictions it changes only the diagonal, so no block needs a matrix of its own.
    """
    gram, (used_blocks, blocks) = jackknife.gram[0], np.unique(blocks, return_inverse=True)
    masks = (jackknife.counts.T[used_blocks] == 0).astype(np.float64)
    counts = masks.sum(axis=1, keepdims=True)
    margins = (masks @ gram - np.diag(gram)) / (counts - 2)
    diagonals = np.diag(gram) - 2 * margins + (margins * masks).sum(axis=1, keepdims=True) / (counts - 1)

    mask, n_oob_members = masks[blocks], counts[blocks, 0]
    centered = members - members[:, :1]
    centered -= (np.einsum("ij,ij->i", centered, mask) / n_oob_members)[:, None]
    centered *= mask
    quadratic_form = jackknife.evaluate_gram(centered) - np.einsum("ij,ij,ij->i", centered, centered, diagonals[blocks])
    jackknife_variance = quadratic_form * n_oob_members / (n_oob_members - 3) * (len(gram) / n_oob_members) ** 2
    return jackknife_variance, np.einsum("ij,ij->i", centered, centered) / (n_oob_members - 1)


def make_pooled_jackknife(bags: Bags) -> Jackknife:
    """Return the jackknife of as many of the first members as `fit_pooled_ratio` needs."""
    return Jackknife(bags.counts[:MAX_POOLED_MEMBERS], np, bags.with_replacement)


def fit_pooled_ratio(
    jackknife: Jackknife, members: np.ndarray, blocks: np.ndarray, damping: float = 1.0
) -> PooledRatio:
    """`members` is (sampled training rows, members), and `blocks` are the blocks of those rows.

    `jackknife` may cover only the first members. `damping` multiplies its variance.
    """
    n_members = members.shape[1]
    is_usable = ((jackknife.counts == 0).sum(axis=0) >= _MIN_OOB_MEMBERS)[blocks]
    jackknife_variances, variances = compute_unbiased_jackknife(
        jackknife, members[is_usable, : jackknife.n_bags], blocks[is_usable]
    )
    order = np.argsort(variances, kind="stable")
    order = order[variances[order] > 0]
    if len(order) < _N_KNOTS:
        return PooledRatio(np.zeros(1), np.ones(1))
    ratios, knots, sampling_variances = np.empty((3, _N_KNOTS))
    for knot, rows in enumerate(np.array_split(order, _N_KNOTS)):
        total_variance = variances[rows].sum()
        ratios[knot], knots[knot] = jackknife_variances[rows].sum() / total_variance, np.median(variances[rows])
        residuals = (jackknife_variances[rows] - ratios[knot] * variances[rows]) / total_variance
        sampling_variances[knot] = (residuals**2).sum() + 1 / len(rows) ** 2
    # A quartile moves away from the overall ratio only as far as the quartiles differ beyond their noise.
    overall_ratio = jackknife_variances.sum() / variances.sum()
    signal = max(((ratios - overall_ratio) ** 2 - sampling_variances).mean(), 0)
    shrunk = overall_ratio + (ratios - overall_ratio) * signal / (signal + sampling_variances)
    # The ratio is highest for members that are linear in the blocks, as a mean is.
    max_ratio = 1 if jackknife.with_replacement else jackknife.counts.mean() / (1 - jackknife.counts.mean())
    floor = min(max(np.sqrt(sampling_variances.mean() / _N_KNOTS), 1 / n_members), 1)
    return PooledRatio(knots, np.clip(shrunk * damping, floor, max_ratio) + 1 / n_members)

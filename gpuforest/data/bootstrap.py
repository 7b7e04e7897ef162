"""Assigns rows to blocks, and draws each member's bootstrap sample of blocks."""

import math
from dataclasses import dataclass, replace

import numpy as np

from gpuforest.utils.arrays import Array, find_order_statistics, fuse_elementwise, get_namespace, to_host
from gpuforest.utils.hashing import draw_uint64

_MAX_RELATIVE_WEIGHT = 1e30
"""Trees store weights as float32."""
_WEIGHT_SUM_UNIT = 2.0**35
"""Weights are summed as integers, so that every device normalizes them alike."""
_NONEMPTY_SAMPLE_SIZE = 50
"""A sample of this expected size is empty with a probability below `exp(-50)`."""
MAX_PERMUTED_GROUPS = 1 << 16
"""More groups are assigned to blocks by a hash, on the backend. So many fill the blocks about equally."""


@dataclass(frozen=True, eq=False)
class Bags:
    """The bootstrap sample of each member. During training, the arrays by row may be on the backend."""

    counts: np.ndarray
    """uint8 (members, blocks): the number of times that a member draws each block."""
    blocks: Array
    """int32 (rows,): the block of each row."""
    weights: Array
    """float64 (rows,). A tree keeps a drawn row with probability `min(1, w)`, at weight `count * max(1, w)`."""
    seeds: np.ndarray
    """uint64 (members,)"""
    with_replacement: bool = True
    """If false, the counts are 0 or 1, and the jackknife has another scale."""

    def __len__(self) -> int:
        return len(self.counts)

    def select(self, start: int, stop: int) -> "Bags":
        return replace(self, counts=self.counts[start:stop], seeds=self.seeds[start:stop])

    def take(self, rows: Array) -> "Bags":
        return replace(self, blocks=self.blocks[rows], weights=self.weights[rows])

    def restrict_to_rows(self, rows: np.ndarray) -> "Bags":
        """As `take` on the host, but drop the blocks that become empty, and normalize the weights again."""
        used_blocks, blocks = np.unique(self.blocks[rows], return_inverse=True)
        counts = self.counts.take(used_blocks, axis=1)
        weights = normalize_weights(self.weights[rows])
        return replace(self, counts=counts, blocks=blocks.astype(np.int32), weights=weights)

    def to_host(self) -> "Bags":
        return replace(self, blocks=to_host(self.blocks), weights=to_host(self.weights))

    def get_tree_weights(self, member: int, rows: np.ndarray) -> np.ndarray:
        """Return the weights, rounded to float32 as in a tree, of `rows` that the tree's subsampling kept."""
        weights = self.counts[member, self.blocks[rows]] * np.maximum(self.weights[rows], 1)
        return weights.astype(np.float32).astype(np.float64)

    def get_sample_weights(self, member: int) -> np.ndarray:
        """Return the weight of every row, for a member that uses sample weights without subsampling."""
        return self.counts[member, self.blocks] * self.weights

    def get_blocks(self, rows: np.ndarray) -> np.ndarray:
        """Return the blocks of `rows` on the host."""
        return to_host(self.blocks[get_namespace(self.blocks).asarray(rows)])

    def get_oob_mask(self, rows: np.ndarray) -> np.ndarray:
        """Return bool (rows, members) on the host: whether each of `rows` is out of bag for each member."""
        return self.counts.T[self.get_blocks(rows)] == 0

    def count_oob_members(self) -> Array:
        """Return, for every row, the number of members for which it is out of bag."""
        return get_namespace(self.blocks).asarray((self.counts == 0).sum(axis=0))[self.blocks]

    def find_nonempty_blocks(self) -> np.ndarray:
        """Return a mask of the blocks that have a row which weighted subsampling always keeps."""
        sums = get_namespace(self.blocks).bincount(self.blocks, self.weights >= 1, self.counts.shape[1])
        return to_host(sums > 0)

    def sum_weights(self) -> np.ndarray:
        """Return the total weight of each bag; with weighted subsampling, its expectation."""
        block_weights = np.bincount(to_host(self.blocks), to_host(self.weights), self.counts.shape[1])
        return np.array([(counts * block_weights).sum() for counts in self.counts])

    def reseed_empty_samples(self, rng: np.random.Generator, sample_fraction: float) -> "Bags":
        """Return bags whose trees each keep a row, if `sample_fraction` multiplies the probability of that."""
        blocks, probabilities = to_host(self.blocks), np.minimum(to_host(self.weights), 1) * sample_fraction
        seeds, block_sizes = self.seeds.copy(), np.bincount(blocks, probabilities, self.counts.shape[1])
        for member, counts in enumerate(self.counts):
            if block_sizes[counts > 0].sum() < _NONEMPTY_SAMPLE_SIZE:
                rows = np.flatnonzero(counts[blocks]).astype(np.uint64)
                while not ((draw_uint64(~seeds[[member]], rows) >> 11) * 2.0**-53 < probabilities[rows]).any():
                    seeds[member] = rng.integers(0, 2**64, dtype=np.uint64)
        return replace(self, seeds=seeds)

    def redraw_counts(self, rng: np.random.Generator, n_members: int, bootstrap: bool = True) -> "Bags":
        """Return new members, with Poisson(1) counts of the same blocks. No bag is empty."""
        seeds, n_blocks = rng.integers(0, 2**64, n_members, np.uint64), self.counts.shape[1]
        counts, is_nonempty = np.ones((n_members, n_blocks), np.uint8), self.find_nonempty_blocks()
        assert is_nonempty.any(), "normalized weights reach 1"
        pending = np.arange(n_members if bootstrap else 0)
        while len(pending):
            for members in np.array_split(pending, len(pending) * n_blocks // 2**22 + 1):
                counts[members] = rng.poisson(1, (len(members), n_blocks))
            pending = pending[~counts[pending][:, is_nonempty].any(axis=1)]
        return replace(self, counts=counts, seeds=seeds, with_replacement=True)

    def redraw_subsamples(self, rng: np.random.Generator, n_members: int, oob_fraction: float) -> "Bags":
        """Return bags without replacement. Each block is out of the same number of them, unless one would be empty."""
        seeds = rng.integers(0, 2**64, n_members, np.uint64)
        counts = np.ones((n_members, self.counts.shape[1]), np.uint8)
        counts[: round(oob_fraction * n_members)] = 0
        counts = rng.permuted(counts, axis=0)
        counts[~counts[:, self.find_nonempty_blocks()].any(axis=1)] = 1
        return replace(self, counts=counts, seeds=seeds, with_replacement=False)


def cap_weights(weights: Array) -> Array:
    """Cap the largest `sqrt(rows)` weights, so that a few outliers cannot dominate a weighted estimate."""
    rank = np.array([len(weights) - math.isqrt(len(weights))])
    return get_namespace(weights).minimum(weights, find_order_statistics(weights[None], rank))


def normalize_weights(weights: Array) -> Array:
    """Scale `weights` so that the mean of the capped weights is 1."""
    xp = get_namespace(weights)
    if weights.min() == weights.max():
        return xp.ones(len(weights))
    capped = cap_weights(weights)
    max_weight = capped.max()
    total = xp.rint(capped / max_weight * _WEIGHT_SUM_UNIT).astype(np.int64).sum()
    capped_mean = total / (_WEIGHT_SUM_UNIT * len(weights)) * max_weight
    return xp.minimum(weights, capped_mean * _MAX_RELATIVE_WEIGHT) / capped_mean


def assign_blocks(rng: np.random.Generator, group_ids: Array, n_blocks: int | None) -> tuple[Array, int]:
    """Return each row's random int32 block, which the rows of a group share, and the number of blocks."""
    xp, n_groups = get_namespace(group_ids), int(group_ids.max()) + 1
    if n_blocks is None:
        blocks = group_ids
    elif n_groups <= MAX_PERMUTED_GROUPS:
        blocks = xp.asarray(rng.permutation(n_groups) % n_blocks)[group_ids]
    else:
        seed = xp.asarray(rng.integers(0, 2**64, 1, np.uint64))
        blocks = fuse_elementwise(draw_uint64, xp)(seed, group_ids.astype(np.uint64)) % np.uint64(
            min(n_blocks, n_groups)
        )
    return blocks.astype(np.int32), min(n_blocks or n_groups, n_groups)


def draw_bags(
    rng: np.random.Generator,
    n_members: int,
    group_ids: Array,
    weights: Array | None,
    n_blocks: int | None,
    bootstrap: bool,
    oob_fraction: float | None = None,
) -> Bags:
    """Draw Poisson(1) counts of blocks, or subsamples that leave out `oob_fraction` of them.

    Rows with the same value in `group_ids` are in the same block.
    """
    blocks, n_blocks = assign_blocks(rng, group_ids, n_blocks)
    weights = get_namespace(blocks).ones(len(blocks)) if weights is None else normalize_weights(weights)
    no_members = Bags(np.empty((0, n_blocks), np.uint8), blocks, weights, np.empty(0, np.uint64))
    if oob_fraction is not None:
        return no_members.redraw_subsamples(rng, n_members, oob_fraction)
    return no_members.redraw_counts(rng, n_members, bootstrap)

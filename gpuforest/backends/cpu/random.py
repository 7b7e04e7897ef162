"""Stateless random draws in compiled code. Each is a pure function of a node's seed, and so equal on every backend."""

from gpuforest.backends.cpu.jit import inline_function, int64, uint64
from gpuforest.utils import hashing

draw_uint64 = inline_function(hashing.draw_uint64)


@inline_function
def scale_to_range(bits: int, stop: int) -> int:
    """Map the low 32 bits uniformly to `range(stop)`."""
    return (int64(bits) & 0xFFFFFFFF) * stop >> 32


@inline_function
def derive_child_seed(seed: int, is_right: int) -> int:
    return draw_uint64(seed, uint64(1 + is_right))

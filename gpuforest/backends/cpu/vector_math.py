"""Elementary functions of float64 vectors, accurate to a few ulps. LLVM would call the C library for each lane."""

import math

import numpy as np

from gpuforest.backends.cpu import simd
from gpuforest.backends.cpu.jit import inline_function
from gpuforest.backends.cpu.simd import Vector

MAX_EXPONENT = 700.0
_MANTISSA_BITS, _EXPONENT_BIAS = 52, 1023
_LN2_HIGH, _LN2_LOW = float.fromhex("0x1.62e42fee00000p-1"), float.fromhex("0x1.a39ef35793c76p-33")
"""They sum to log(2), and the product of the first with any exponent is exact."""
_EXP_COEFFICIENTS = tuple(1 / math.factorial(power) for power in range(13, -1, -1))
_ATANH_COEFFICIENTS = tuple(1 / power for power in range(19, 0, -2))
_SQRT_HALF_BITS = int(np.float64(math.sqrt(0.5)).view(np.int64))


@inline_function
def _evaluate_polynomial(coefficients: tuple[float, ...], x: Vector) -> Vector:
    """`coefficients` is descending, and of even length. Separate odd and even terms halve the latency."""
    square, odd, even = x * x, simd.full(coefficients[0], np.float64, x), simd.full(coefficients[1], np.float64, x)
    for index in range(2, len(coefficients), 2):
        odd, even = odd * square + coefficients[index], even * square + coefficients[index + 1]
    return odd * x + even


@inline_function
def exp(x: Vector) -> Vector:
    """Requires `abs(x) <= MAX_EXPONENT`."""
    exponent = simd.rint(x * (1 / math.log(2)))
    power_bits = simd.astype(simd.astype(exponent, np.int32), np.int64) + _EXPONENT_BIAS << _MANTISSA_BITS
    remainder = x - exponent * _LN2_HIGH - exponent * _LN2_LOW
    return _evaluate_polynomial(_EXP_COEFFICIENTS, remainder) * simd.reinterpret(power_bits, np.float64)


@inline_function
def log(x: Vector) -> Vector:
    """Requires positive normal numbers."""
    exponent = simd.reinterpret(x, np.int64) - _SQRT_HALF_BITS >> _MANTISSA_BITS
    mantissa = simd.reinterpret(simd.reinterpret(x, np.int64) - (exponent << _MANTISSA_BITS), np.float64)
    ratio = (mantissa - 1) / (mantissa + 1)  # log(mantissa) is 2 * atanh(ratio).
    atanh = ratio * _evaluate_polynomial(_ATANH_COEFFICIENTS, ratio * ratio)
    return simd.astype(exponent, np.float64) * math.log(2) + 2 * atanh

"""Scalar machine instructions that Numba does not expose."""

import platform
import sys
from typing import Any

from llvmlite import ir
from numba import types

from gpuforest.backends.cpu.simd import call_llvm, llvm_intrinsic

_INT8, _INT32, _INT64 = ir.IntType(8), ir.IntType(32), ir.IntType(64)

sleep_thread: Any = types.ExternalFunction("Sleep" if sys.platform == "win32" else "usleep", types.void(types.uint32))
SHORT_SLEEP = 0 if sys.platform == "win32" else 20
"""The argument of `sleep_thread`: milliseconds on Windows, where 0 yields the core, and microseconds elsewhere."""
_HAS_PAUSE = platform.machine().lower() in ("x86_64", "amd64")
SPINS_PER_MILLISECOND = 50_000 if _HAS_PAUSE else 2_000_000
"""Roughly, for a loop that calls `pause_spinning`."""


@llvm_intrinsic
def count_trailing_zeros(_: Any) -> Any:
    """Return the index of the lowest set bit of an int64, or 64 if no bit is set."""
    return types.int64, lambda _, builder, bits: builder.cttz(bits, ir.IntType(1)(0))


@llvm_intrinsic
def count_set_bits(_: Any) -> Any:
    return types.int64, lambda _, builder, bits: builder.ctpop(bits)


@llvm_intrinsic
def bit_length(_: Any) -> Any:
    return types.int64, lambda _, builder, bits: builder.sub(_INT64(64), builder.ctlz(bits, ir.IntType(1)(0)))


@llvm_intrinsic
def prefetch(_: Any) -> Any:
    def emit_ir(_: Any, builder: ir.IRBuilder, pointer: ir.Value) -> ir.Value:
        address = builder.bitcast(pointer, _INT8.as_pointer())
        for_reading, max_locality, data_cache = _INT32(0), _INT32(3), _INT32(1)
        return call_llvm(builder, "llvm.prefetch.p0", ir.VoidType(), address, for_reading, max_locality, data_cache)

    return types.void, emit_ir


@llvm_intrinsic
def disable_unrolling() -> Any:
    """Keep LLVM from unrolling or vectorizing the enclosing loop, which slows one of a few iterations."""

    def emit_ir(_: Any, builder: ir.IRBuilder) -> ir.Value:
        no_op = ir.InlineAsm(ir.FunctionType(ir.VoidType(), []), "", "", side_effect=True)
        return builder.call(no_op, [], attrs=("convergent", "nounwind", "readnone"))

    return types.void, emit_ir


@llvm_intrinsic
def pause_spinning() -> Any:
    """Leave the core's execution units to its other hardware thread for a few nanoseconds."""
    return types.void, lambda _, builder: _HAS_PAUSE and call_llvm(builder, "llvm.x86.sse2.pause", ir.VoidType())


@llvm_intrinsic
def cast_pointer(_: Any, element: Any) -> Any:
    """Return the same address as a pointer to the type of `element`."""
    pointer = types.CPointer(element)
    return pointer, lambda context, builder, address, _: builder.bitcast(address, context.get_value_type(pointer))


@llvm_intrinsic
def atomic_load(_: Any) -> Any:
    return types.int64, lambda _, builder, pointer: builder.load_atomic(pointer, "acquire", 8)


@llvm_intrinsic
def atomic_increment(_: Any) -> Any:
    """Increment an int64, and return its previous value."""
    return types.int64, lambda _, builder, pointer: builder.atomic_rmw("add", pointer, _INT64(1), "acq_rel")

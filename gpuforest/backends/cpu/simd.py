"""Fixed-width SIMD vectors for compiled code. LLVM lowers them to AVX-512, AVX2 or NEON.

Arithmetic, bitwise and comparison operators are elementwise. A scalar operand is converted to the vector's element
type and broadcast. Comparisons return masks, which are vectors of booleans. A function that has a counterpart in
NumPy has the same name.
"""

import operator
from collections.abc import Callable
from typing import Any, TypeAlias

from llvmlite import ir
from numba import types
from numba.core import cgutils, config
from numba.core.codegen import get_host_cpu_features
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

Vector: TypeAlias = Any
_Lowering: TypeAlias = tuple[types.Type, Callable[..., ir.Value | None]]
_LANE_INDEX = ir.IntType(32)
_ALIGNMENT = ir.IntType(32)(1)

_CPU_FEATURES = getattr(config, "CPU_FEATURES", None)  # Set by NUMBA_CPU_FEATURES.
HAS_COMPRESS = "+avx512f" in (get_host_cpu_features() if _CPU_FEATURES is None else _CPU_FEATURES)
"""Whether `compress` is a machine instruction. If not, a scalar loop is faster than LLVM's emulation of it."""


class VectorType(types.Type):
    def __init__(self, dtype: Any, n_lanes: int) -> None:
        self.dtype, self.n_lanes = dtype, n_lanes
        super().__init__(f"Vector({dtype}, {n_lanes})")

    @property
    def is_float(self) -> bool:
        return isinstance(self.dtype, types.Float)

    @property
    def llvm_type(self) -> ir.VectorType:
        if self.is_float:
            return ir.VectorType(ir.FloatType() if self.dtype.bitwidth == 32 else ir.DoubleType(), self.n_lanes)
        return ir.VectorType(ir.IntType(getattr(self.dtype, "bitwidth", 1)), self.n_lanes)

    @property
    def llvm_suffix(self) -> str:
        return f"v{self.n_lanes}{'f' if self.is_float else 'i'}{self.dtype.bitwidth}"

    def select_by_dtype(self, if_float: Any, if_signed: Any, if_unsigned: Any) -> Any:
        return if_float if self.is_float else if_signed if getattr(self.dtype, "signed", False) else if_unsigned


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: VectorType) -> None:
        super().__init__(manager, vector, vector.llvm_type)


def llvm_intrinsic(definition: Callable[..., _Lowering]) -> Any:
    """Define a function of compiled code in LLVM IR.

    `definition` takes the argument types, and returns the result type and `emit_ir(context, builder, *values)`.
    """

    def infer_signature(_: Any, *args: Any) -> Any:
        arg_types: Any = args[0] if len(args) == 1 and isinstance(args[0], types.BaseTuple) else args
        result_type, emit_ir = definition(*arg_types)

        def lower_call(context: Any, builder: ir.IRBuilder, _: Any, packed_args: Any) -> ir.Value:
            value = emit_ir(context, builder, *cgutils.unpack_tuple(builder, packed_args[0]))
            return context.get_dummy_value() if result_type is types.void else value

        return result_type(types.StarArgTuple.from_types(arg_types)), lower_call

    infer_signature.__name__, infer_signature.__doc__ = definition.__name__, definition.__doc__
    return intrinsic(prefer_literal=True)(infer_signature)


def call_llvm(builder: ir.IRBuilder, name: str, result_type: ir.Type, *args: ir.Value, **options: Any) -> ir.Value:
    signature = ir.FunctionType(result_type, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), args, **options)


def _shuffle_lanes(builder: ir.IRBuilder, first: ir.Value, second: ir.Value, lanes: list[int]) -> ir.Value:
    return builder.shuffle_vector(first, second, ir.Constant(ir.VectorType(_LANE_INDEX, len(lanes)), lanes))


def _broadcast(context: Any, builder: ir.IRBuilder, value: ir.Value, value_type: Any, vector: VectorType) -> ir.Value:
    if isinstance(value_type, VectorType):
        return value
    zeros = vector.llvm_type(None)
    first = builder.insert_element(zeros, context.cast(builder, value, value_type, vector.dtype), _LANE_INDEX(0))
    return _shuffle_lanes(builder, first, zeros, [0] * vector.n_lanes)


def _find_vector_type(*operands: types.Type) -> VectorType | None:
    """Return the type of the vector operands, or None if there are none or their types differ."""
    vectors = {operand for operand in operands if isinstance(operand, VectorType)}
    return vectors.pop() if len(vectors) == 1 else None


def _define_operator(function: Any, emit_ir: Callable[..., ir.Value], returns_mask: bool = False) -> None:
    def infer_result_type(left: Any, right: Any) -> VectorType | None:
        vector = _find_vector_type(left, right)
        return VectorType(types.boolean, vector.n_lanes) if vector and returns_mask else vector

    def lower_call(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> ir.Value:
        vector: Any = _find_vector_type(*signature.args)
        operands = zip(args, signature.args, strict=True)
        return emit_ir(builder, vector, *(_broadcast(context, builder, *operand, vector) for operand in operands))

    type_callable(function)(lambda _: infer_result_type)
    for operand_types in [(VectorType, VectorType), (VectorType, types.Number), (types.Number, VectorType)]:
        lower_builtin(function, *operand_types)(lower_call)


def _define_arithmetic(name: str, *instructions: str | None) -> None:
    for function in (getattr(operator, f"__{name}__"), getattr(operator, f"__i{name}__")):
        _define_operator(
            function, lambda builder, vector, *args: getattr(builder, vector.select_by_dtype(*instructions))(*args)
        )


def _define_comparison(function: Any, symbol: str) -> None:
    def emit_ir(builder: ir.IRBuilder, vector: VectorType, *args: ir.Value) -> ir.Value:
        return vector.select_by_dtype(builder.fcmp_ordered, builder.icmp_signed, builder.icmp_unsigned)(symbol, *args)

    _define_operator(function, emit_ir, returns_mask=True)


_define_arithmetic("add", "fadd", "add", "add")
_define_arithmetic("sub", "fsub", "sub", "sub")
_define_arithmetic("mul", "fmul", "mul", "mul")
_define_arithmetic("truediv", "fdiv", None, None)
_define_arithmetic("and", None, "and_", "and_")
_define_arithmetic("or", None, "or_", "or_")
_define_arithmetic("lshift", None, "shl", "shl")
_define_arithmetic("rshift", None, "ashr", "lshr")
for _name, _symbol in {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="}.items():
    _define_comparison(getattr(operator, _name), _symbol)


def _resolve_lane_count(lanes: Any) -> int:
    """`lanes` is an integer literal, or a vector of that width, since an `inline_function` strips literals."""
    return lanes.n_lanes if isinstance(lanes, VectorType) else lanes.literal_value


@llvm_intrinsic
def count_lanes(vector: Any) -> _Lowering:
    return types.int64, lambda *_: ir.IntType(64)(vector.n_lanes)


@llvm_intrinsic
def load(pointer: Any, lanes: Any) -> _Lowering:
    vector = VectorType(pointer.dtype, _resolve_lane_count(lanes))
    return vector, lambda _, builder, address, __: builder.load(
        builder.bitcast(address, vector.llvm_type.as_pointer()), align=1
    )


@llvm_intrinsic
def gather(pointer: Any, _: Any, lanes: Any) -> _Lowering:
    """Load `pointer[indices[lane]]`, where `indices` is a pointer too. Scalar loads beat the gather instructions."""
    vector = VectorType(pointer.dtype, _resolve_lane_count(lanes))

    def emit_ir(_: Any, builder: ir.IRBuilder, address: ir.Value, indices: ir.Value, __: ir.Value) -> ir.Value:
        result = vector.llvm_type(None)
        for lane in map(_LANE_INDEX, range(vector.n_lanes)):
            index = builder.load(builder.gep(indices, [lane]))
            result = builder.insert_element(result, builder.load(builder.gep(address, [index])), lane)
        return result

    return vector, emit_ir


@llvm_intrinsic
def store(pointer: Any, vector: Any) -> _Lowering:
    assert pointer.dtype == vector.dtype
    return types.void, lambda _, builder, address, value: builder.store(
        value, builder.bitcast(address, vector.llvm_type.as_pointer()), align=1
    )


@llvm_intrinsic
def load_masked(pointer: Any, mask: Any) -> _Lowering:
    """Lanes outside the mask are 0, and their memory is not accessed."""
    vector = VectorType(pointer.dtype, mask.n_lanes)
    name, llvm_type = f"llvm.masked.load.{vector.llvm_suffix}.p0", vector.llvm_type
    return vector, lambda _, builder, address, selected: call_llvm(
        builder,
        name,
        llvm_type,
        builder.bitcast(address, llvm_type.as_pointer()),
        _ALIGNMENT,
        selected,
        llvm_type(None),
    )


@llvm_intrinsic
def store_masked(pointer: Any, _: Any, vector: Any) -> _Lowering:
    assert pointer.dtype == vector.dtype
    name, pointer_type = f"llvm.masked.store.{vector.llvm_suffix}.p0", vector.llvm_type.as_pointer()
    return types.void, lambda _, builder, address, selected, value: call_llvm(
        builder, name, ir.VoidType(), value, builder.bitcast(address, pointer_type), _ALIGNMENT, selected
    )


@llvm_intrinsic
def full(scalar: Any, dtype: Any, lanes: Any) -> _Lowering:
    vector = VectorType(dtype.instance_type, _resolve_lane_count(lanes))
    return vector, lambda context, builder, value, *_: _broadcast(context, builder, value, scalar, vector)


@llvm_intrinsic
def arange(lanes: Any) -> _Lowering:
    vector = VectorType(types.int32, _resolve_lane_count(lanes))
    return vector, lambda *_: vector.llvm_type(list(range(vector.n_lanes)))


def _convert_int64_to_float64(builder: ir.IRBuilder, value: ir.Value, float_type: ir.VectorType) -> ir.Value:
    """AVX2 lacks this conversion. Add the integer to the mantissa of 1.5 * 2**52, whose ulp is 1, and subtract that."""
    bias = float_type([1.5 * 2**52] * float_type.count)
    return builder.fsub(builder.bitcast(builder.add(value, builder.bitcast(bias, value.type)), float_type), bias)


@llvm_intrinsic
def astype(source: Any, dtype: Any) -> _Lowering:
    """Convert the element type. Integers are truncated or extended; floats become integers by rounding toward zero.

    A conversion from int64 to float64 requires magnitudes below 2**51.
    """
    target = VectorType(dtype.instance_type, source.n_lanes)
    if (source.dtype, target.dtype) == (types.int64, types.float64):
        return target, lambda _, builder, value, __: _convert_int64_to_float64(builder, value, target.llvm_type)
    widens = target.dtype.bitwidth > source.dtype.bitwidth
    if source.is_float:
        instruction = ("fpext" if widens else "fptrunc") if target.is_float else "fptosi"
    elif target.is_float:
        instruction = "sitofp"
    else:
        instruction = source.select_by_dtype(None, "sext", "zext") if widens else "trunc"
    return target, lambda _, builder, value, __: getattr(builder, instruction)(value, target.llvm_type)


@llvm_intrinsic
def reinterpret(source: Any, dtype: Any) -> _Lowering:
    """Return the same bits as another element type of the same size."""
    target = VectorType(dtype.instance_type, source.n_lanes)
    return target, lambda _, builder, value, __: builder.bitcast(value, target.llvm_type)


@llvm_intrinsic
def where(mask: Any, if_true: Any, if_false: Any) -> _Lowering:
    vector: Any = _find_vector_type(if_true, if_false)
    return vector, lambda context, builder, condition, first, second: builder.select(
        condition,
        _broadcast(context, builder, first, if_true, vector),
        _broadcast(context, builder, second, if_false, vector),
    )


@llvm_intrinsic
def rint(vector: Any) -> _Lowering:
    """Round to the nearest integer, with ties to even."""
    return vector, lambda _, builder, value: call_llvm(
        builder, f"llvm.rint.{vector.llvm_suffix}", vector.llvm_type, value
    )


@llvm_intrinsic
def bitwise_count(vector: Any) -> _Lowering:
    return vector, lambda _, builder, value: call_llvm(
        builder, f"llvm.ctpop.{vector.llvm_suffix}", vector.llvm_type, value
    )


@llvm_intrinsic
def cumsum(vector: Any) -> _Lowering:
    def emit_ir(_: Any, builder: ir.IRBuilder, value: ir.Value) -> ir.Value:
        n_lanes = vector.n_lanes
        for distance in (1 << power for power in range(n_lanes.bit_length() - 1)):
            shifted_lanes = list(range(n_lanes - distance, 2 * n_lanes - distance))
            value = builder.add(value, _shuffle_lanes(builder, vector.llvm_type(None), value, shifted_lanes))
        return value

    return vector, emit_ir


@llvm_intrinsic
def interleave(first: Any, _: Any) -> _Lowering:
    """Return the lanes `first[0], second[0], first[1], ...` as two vectors."""
    result_type, n_lanes = types.UniTuple(first, 2), first.n_lanes
    lanes = [lane // 2 + lane % 2 * n_lanes for lane in range(2 * n_lanes)]
    return result_type, lambda context, builder, left, right: context.make_tuple(
        builder,
        result_type,
        [_shuffle_lanes(builder, left, right, half) for half in (lanes[:n_lanes], lanes[n_lanes:])],
    )


@llvm_intrinsic
def tile(source: Any, lanes: Any) -> _Lowering:
    """Repeat the lanes of `source` until they fill `lanes`."""
    vector = VectorType(source.dtype, _resolve_lane_count(lanes))
    indices = [lane % source.n_lanes for lane in range(vector.n_lanes)]
    return vector, lambda _, builder, value, __: _shuffle_lanes(builder, value, value, indices)


@llvm_intrinsic
def broadcast_last_lane(vector: Any) -> _Lowering:
    return vector, lambda _, builder, value: _shuffle_lanes(
        builder, value, value, [vector.n_lanes - 1] * vector.n_lanes
    )


def _lower_reduction(vector: VectorType, *operations: str | None) -> _Lowering:
    name = f"llvm.vector.reduce.{vector.select_by_dtype(*operations)}.{vector.llvm_suffix}"
    flags = ("nnan", "nsz") if vector.is_float else ()
    return vector.dtype, lambda _, builder, value: call_llvm(
        builder, name, vector.llvm_type.element, value, fastmath=flags
    )


@llvm_intrinsic
def reduce_min(vector: Any) -> _Lowering:
    """No lane may hold NaN."""
    return _lower_reduction(vector, "fmin", "smin", "umin")


@llvm_intrinsic
def reduce_max(vector: Any) -> _Lowering:
    """No lane may hold NaN."""
    return _lower_reduction(vector, "fmax", "smax", "umax")


@llvm_intrinsic
def reduce_sum(vector: Any) -> _Lowering:
    """Floats are added in any order."""
    if not vector.is_float:
        return _lower_reduction(vector, None, "add", "add")
    name, element = f"llvm.vector.reduce.fadd.{vector.llvm_suffix}", vector.llvm_type.element
    return vector.dtype, lambda _, builder, value: call_llvm(
        builder, name, element, element(-0.0), value, fastmath=("reassoc",)
    )


@llvm_intrinsic
def sum_in_order(vector: Any) -> _Lowering:
    """Add floats from the first lane to the last, so that rounding is the same on every CPU."""
    name, element = f"llvm.vector.reduce.fadd.{vector.llvm_suffix}", vector.llvm_type.element
    return vector.dtype, lambda _, builder, value: call_llvm(builder, name, element, element(0), value)


@llvm_intrinsic
def pack_mask(mask: Any) -> _Lowering:
    """Return an int64 whose bit `i` is lane `i` of the mask."""
    return types.int64, lambda _, builder, value: builder.zext(
        builder.bitcast(value, ir.IntType(mask.n_lanes)), ir.IntType(64)
    )


@llvm_intrinsic
def unpack_mask(bits: Any, lanes: Any) -> _Lowering:
    """The inverse of `pack_mask`."""
    mask = VectorType(types.boolean, _resolve_lane_count(lanes))
    return mask, lambda _, builder, value, __: builder.bitcast(
        builder.trunc(value, ir.IntType(mask.n_lanes)), mask.llvm_type
    )


@llvm_intrinsic
def compress(mask: Any, vector: Any) -> _Lowering:
    """Move the selected lanes to the front. Without `HAS_COMPRESS`, this returns the vector unchanged."""

    def emit_ir(_: Any, builder: ir.IRBuilder, selected: ir.Value, value: ir.Value) -> ir.Value:
        name = f"llvm.x86.avx512.mask.compress.{vector.llvm_suffix}"
        return call_llvm(builder, name, vector.llvm_type, value, value, selected) if HAS_COMPRESS else value

    return vector, emit_ir

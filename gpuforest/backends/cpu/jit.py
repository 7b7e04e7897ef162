"""The decorators that compile Python functions with Numba.

Compiled code receives every array as a raw pointer. It is therefore compiled once per element type, regardless of
the array's shape and writability, and has no overhead from reference counts or negative indices. In exchange it
cannot allocate, and has no bounds checks.
"""

import contextlib
import functools
import gc
import hashlib
import operator
import sys
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeAlias, cast

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import config, event
from numba.core.compiler_lock import global_compiler_lock
from numba.extending import NativeValue, lower_builtin, models, register_model, type_callable, unbox

from gpuforest.backends import constants
from gpuforest.backends.cpu.compiler import InlineCompiler, KernelCompiler
from gpuforest.backends.cpu.kernel_cache import KernelCache
from gpuforest.data import bin_edges, sparse_bins
from gpuforest.trees import layout
from gpuforest.utils import hashing

Pointer: TypeAlias = Any
"""A C-contiguous array to the caller. Compiled code supports `pointer[index]` and `pointer + offset`."""

# Casts to machine types. To a type checker, the result is still a plain int or float.
int32, int64, uint8, uint16, uint32, uint64 = cast(
    list[Callable[[Any], int]], [np.int32, np.int64, np.uint8, np.uint16, np.uint32, np.uint64]
)
float32, float64 = cast(list[Callable[[Any], float]], [np.float32, np.float64])


class Constant(int):
    """A compile-time constant argument. Each value compiles its own specialization of the kernel."""


class PointerType(types.CPointer):
    pass


register_model(PointerType)(models.PointerModel)


@unbox(PointerType)
def _unbox_array(pointer_type: PointerType, array: ir.Value, unbox_context: Any) -> NativeValue:
    # Equivalent to NumPy's PyArray_DATA: the data pointer follows the object header.
    builder = unbox_context.builder
    field = builder.gep(array, [ir.IntType(64)(object.__basicsize__)])
    data_type = unbox_context.context.get_value_type(pointer_type)
    return NativeValue(builder.load(builder.bitcast(field, data_type.as_pointer())))


@type_callable(operator.add)
def _infer_pointer_add_type(_: Any) -> Callable[..., Any]:
    return lambda pointer, offset: pointer if isinstance(pointer, PointerType) else None


@lower_builtin(operator.add, PointerType, types.Integer)
def _lower_pointer_add(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> ir.Value:
    return builder.gep(args[0], [context.cast(builder, args[1], signature.args[1], types.int64)])


_JIT_OPTIONS: dict[str, Any] = {"error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}


@contextlib.contextmanager
def _enable_jit() -> Iterator[None]:
    """Override `NUMBA_DISABLE_JIT`, since code that uses pointers and intrinsics cannot run uncompiled."""
    settings: Any = config
    with global_compiler_lock:
        was_disabled, settings.DISABLE_JIT = settings.DISABLE_JIT, False
        try:
            yield
        finally:
            settings.DISABLE_JIT = was_disabled


@contextlib.contextmanager
def _pause_garbage_collection() -> Iterator[None]:
    """The compiler allocates so many objects that collections would take a tenth of its time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _make_dispatcher(function: Callable[..., Any], **options: Any) -> Any:
    with _enable_jit():
        return numba.njit(function, **_JIT_OPTIONS, **options)


def inline_function(function: Callable[..., Any]) -> Any:
    """Compile a function that is inlined into the kernels that call it. It cannot be called from Python."""
    return _make_callee(function, is_inlined=True)


def noinline_function(function: Callable[..., Any]) -> Any:
    """As `inline_function`, for a hot loop that needs the registers that a large caller would occupy."""
    return _make_callee(function, is_inlined=False)


def _make_callee(function: Callable[..., Any], is_inlined: bool) -> Any:
    dispatcher = _make_dispatcher(
        function, pipeline_class=InlineCompiler, forceinline=is_inlined, no_cpython_wrapper=True
    )
    get_template = dispatcher.get_call_template
    # Numba would otherwise recompile the function for each literal argument, such as a counter that starts at 0.
    dispatcher.get_call_template = lambda args, keywords: get_template(tuple(map(_strip_literal, args)), keywords)
    return dispatcher


def _strip_literal(numba_type: types.Type) -> types.Type:
    return numba_type.literal_type if isinstance(numba_type, types.Literal) else numba_type


class kernel:  # Lower case because it is used as a decorator.
    """A compiled function that Python calls with arrays, numbers and named tuples of those.

    An argument may also be None. Numba then compiles none of the code under `if argument is not None`.
    A kernel releases the GIL, and its machine code is cached on disk.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        # Numba keys its cache on the function's name, and does not detect changes in other files.
        function.__qualname__ += f"_{_hash_sources()}"
        self._dispatcher = _make_dispatcher(function, pipeline_class=KernelCompiler, nogil=True)
        with contextlib.suppress(RuntimeError):  # No cache directory is writable, so each process compiles.
            self._dispatcher._cache = KernelCache(function)
        self._get_specialization = functools.cache(self._compile)

    def _compile(self, type_keys: tuple[Any, ...]) -> Callable[..., Any]:
        with _enable_jit(), _pause_garbage_collection(), event.install_listener("numba:compile", _COMPILE_LISTENER):
            return self._dispatcher.compile(tuple(map(_to_numba_type, type_keys)))

    def __call__(self, *args: Any) -> Any:
        return self.specialize(*args)(*args)

    def bind(self, first: Any) -> Callable[..., Any]:
        """Like `functools.partial`, but the type of `first` is inspected only once."""
        type_key = _get_type_key(first)
        return lambda *args: self._get_specialization((type_key, *map(_get_type_key, args)))(first, *args)

    def specialize(self, *args: Any) -> Callable[..., Any]:
        """Return the machine code for the types of `args`. Calling that is faster, but checks no array."""
        return self._get_specialization(tuple(map(_get_type_key, args)))


def _get_type_key(argument: Any) -> Any:
    """Return a cheaply hashable key that determines the Numba type of `argument`."""
    if isinstance(argument, np.ndarray):
        if not argument.flags.c_contiguous:
            raise TypeError(
                f"Kernel arguments must be C-contiguous; got shape {argument.shape} with strides {argument.strides}."
            )
        return argument.dtype.char
    if isinstance(argument, tuple):
        return (type(argument), *map(_get_type_key, argument))
    if argument is None or isinstance(argument, float):
        return types.none if argument is None else types.float64
    return argument if isinstance(argument, Constant) else None


def _to_numba_type(type_key: Any) -> types.Type:
    match type_key:
        case str():
            return PointerType(numba.from_dtype(np.dtype(type_key)))
        case (named_tuple, *fields):
            return types.NamedTuple([_to_numba_type(field) for field in fields], named_tuple)
        case types.Type():
            return type_key
        case Constant():
            return types.IntegerLiteral(int(type_key))
    return types.int64


@functools.cache
def _hash_sources() -> str:
    """Hash every source file that compiled code depends on."""
    dependencies = [Path(str(module.__file__)) for module in (constants, bin_edges, sparse_bins, hashing, layout)]
    sources = dependencies + sorted(Path(__file__).parent.rglob("*.py"))
    return hashlib.sha256(b"".join(source.read_bytes() for source in sources)).hexdigest()[:12]


class _CompileListener(event.Listener):
    """Prints a message when the first compilation of the process starts."""

    def __init__(self) -> None:
        self._print_once = threading.Lock()

    def on_start(self, _: event.Event) -> None:
        if self._print_once.acquire(blocking=False):
            print("gpuforest: compiling for this CPU; later runs will reuse the result.", file=sys.stderr)

    def on_end(self, _: event.Event) -> None:
        pass


_COMPILE_LISTENER = _CompileListener()

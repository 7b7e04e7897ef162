"""Checks names and keywords against the real CuPy, which imports without a GPU."""

import functools
import inspect
import re
import sys
from unittest import mock

import numpy as np

try:
    import cupy as real_cupy
except ImportError:
    real_cupy = None

UFUNC_KEYWORDS = {"out", "dtype", "casting"}


@functools.cache
def check_name(path):
    """Raises AttributeError unless CuPy has `path`, such as "linalg.solve"."""
    return real_cupy and functools.reduce(getattr, path.split("."), real_cupy)


@functools.cache
def check_call(path, n_positional, keywords):
    """Raises TypeError unless CuPy's `path` takes such arguments."""
    if (function := check_name(path)) is None:
        return
    if isinstance(function, real_cupy.ufunc):
        known = UFUNC_KEYWORDS
    elif inspect.isfunction(function):
        inspect.signature(function).bind(*range(n_positional), **dict.fromkeys(keywords))
        return
    else:  # Cython puts the signature in the first line of the docstring.
        signature = (function.__doc__ or "").strip().partition("\n")[0]
        if "(" not in signature or "**" in signature:
            return
        known = set(re.findall(r"\w+", signature.partition("(")[2]))
    if unknown := set(keywords) - known:
        raise TypeError(f"cupy.{path} takes no {sorted(unknown)}")


def check_fusion(function, arguments):
    """Raises unless CuPy can trace `function` into one elementwise kernel. Tracing needs no device."""
    if real_cupy is not None:
        _trace_function(function, tuple((a.dtype, a.ndim) if isinstance(a, np.ndarray) else type(a) for a in arguments))


@functools.cache
def _trace_function(function, signature):
    cuda, fusion = real_cupy.cuda, real_cupy._core.fusion
    pointer = cuda.MemoryPointer(cuda.UnownedMemory(0, 0, None, device_id=0), 0)
    arguments = [
        real_cupy.ndarray((0,) * kind[1], kind[0], pointer) if isinstance(kind, tuple) else kind() for kind in signature
    ]
    history, state = fusion._FusionHistory(), fusion._thread_local
    with mock.patch.dict(sys.modules, cupy=real_cupy):
        state.history, state.is_old_fusing = history, True
        try:
            kernel, _ = history.get_fusion(function, tuple(arguments), "traced")
        finally:
            state.history, state.is_old_fusing = None, False
    if not isinstance(kernel, real_cupy.ElementwiseKernel):
        raise TypeError(f"{function.__name__} is not elementwise")

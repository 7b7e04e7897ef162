"""A device array that is backed by NumPy, but that never mixes with host arrays."""

import threading
from types import SimpleNamespace

import numpy as np

from tests.emulator import api_checks
from tests.emulator.device import POISON_BYTE, Device, emulator

# CuPy must read a result back before it knows the shape of these, or before it returns a Python object.
SYNCHRONIZING = {
    *("argwhere", "bincount", "compress", "extract", "flatnonzero", "histogram", "nonzero", "unique"),
    *("item", "tobytes", "tolist", "__bool__", "__float__", "__format__", "__int__"),
}
NEVER_LAUNCHING = {"empty", "empty_like", "item", "tolist", "__bool__", "__float__", "__format__", "__int__"}
MAYBE_VIEWS = {"ascontiguousarray", "astype", "broadcast_to", "ravel", "reshape", "transpose", "view"}
BINARY_OPERATORS = ["add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul"]
BINARY_OPERATORS += ["and", "or", "xor", "lshift", "rshift"]
OTHER_OPERATORS = ["lt", "le", "gt", "ge", "eq", "ne", "neg", "pos", "abs", "invert", "divmod"]
OTHER_OPERATORS += ["bool", "int", "float", "format"]


def unwrap(value):
    if isinstance(value, ndarray):
        return value._data
    if isinstance(value, np.ndarray):
        raise TypeError("a host array was given to a device operation")
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(map(unwrap, value))
    return value


def wrap(value):
    if isinstance(value, np.ndarray | np.generic):
        return ndarray(np.asarray(value))  # Even a reduction stays on the device.
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(map(wrap, value))
    return value


class _FusionState(threading.local):
    is_active = False


_fusion = _FusionState()


def _count_launch(name):
    """One for each operation, though a reduction or a sort may take several on a device."""
    if not _fusion.is_active:
        emulator.launches[f"cupy.{name}"] += 1


def _is_view(result, function, arguments):
    source = getattr(function, "__self__", None)
    source = source if isinstance(source, np.ndarray) else unwrap(arguments[0])
    return isinstance(result, np.ndarray) and np.may_share_memory(result, source)


def fuse(function):
    """As `cupy.fuse`: the whole function is one launch."""

    def call(*arguments):
        api_checks.check_fusion(function, unwrap(arguments))
        _count_launch(function.__name__)
        _fusion.is_active = True
        try:
            return function(*arguments)
        finally:
            _fusion.is_active = False

    return call


def wrap_function(path, function):
    """NumPy's `function` as CuPy's `path`."""
    name = path.rpartition(".")[2]

    def call(*arguments, **keywords):
        if not name.startswith("__"):
            api_checks.check_call(path, len(arguments), tuple(keywords))
        if name in SYNCHRONIZING:
            emulator.synchronize()
        if name in ("sort", "argsort"):
            if keywords.get("kind") not in (None, "stable"):
                raise ValueError("CuPy's only kind of sort is 'stable'")
            keywords["kind"] = "stable"
        with np.errstate(all="ignore"):
            result = function(*unwrap(arguments), **{key: unwrap(value) for key, value in keywords.items()})
        if name not in NEVER_LAUNCHING and not (name in MAYBE_VIEWS and _is_view(result, function, arguments)):
            _count_launch(name)
        return wrap(result)

    return call


class ndarray:
    __slots__ = ("__weakref__", "_data")
    __array_ufunc__ = None
    __hash__ = None
    device = Device(0)

    def __init__(self, data):
        if data.dtype.kind not in "biufc" or data.dtype in (np.longdouble, np.clongdouble):
            raise ValueError(f"Unsupported dtype {data.dtype}")
        emulator.track_allocation(data)
        self._data = data

    def __array__(self, *arguments, **keywords):
        raise TypeError("Implicit conversion to a NumPy array is not allowed. Please use `.get()`.")

    def __reduce__(self):
        raise TypeError("a device array was pickled")

    def __repr__(self):
        return f"emulated {self._data!r}"

    def __len__(self):
        return len(self._data)

    def __iter__(self):
        return (self[index] for index in range(len(self)))

    def __getitem__(self, index):
        parts = index if isinstance(index, tuple) else (index,)
        if any(isinstance(part, ndarray | list) for part in parts):
            _count_launch("__getitem__")
        return wrap(self._data[_unwrap_index(index)])

    def __setitem__(self, index, value):
        if isinstance(value, list | tuple):
            raise TypeError("a host sequence was assigned to a device array")
        _count_launch("__setitem__")
        self._data[_unwrap_index(index)] = unwrap(value)

    def __getattr__(self, name):
        if name.startswith("_"):
            raise AttributeError(name)
        api_checks.check_name(f"ndarray.{name}")
        value = getattr(self._data, name)
        return wrap_function(f"ndarray.{name}", value) if callable(value) else wrap(value)

    @property
    def data(self):
        return SimpleNamespace(ptr=self._data.ctypes.data)

    @property
    def __cuda_array_interface__(self):
        return {**self._data.__array_interface__, "version": 3}

    def __dlpack__(self, **keywords):
        return self._data.__dlpack__()

    def __dlpack_device__(self):
        return 2, 0

    def get(self, stream=None, order="C", out=None, blocking=True):
        if out is None:
            out = np.empty_like(self._data, order=order)
        self._copy(self._data, out, stream)
        emulator.count_transfer(downloaded=out.nbytes)
        if blocking:
            (stream.synchronize if stream else emulator.synchronize)()
        return out

    def set(self, arr, stream=None):
        self._copy(arr, self._data, stream)
        emulator.count_transfer(uploaded=arr.nbytes)

    @staticmethod
    def _copy(source, target, stream):
        if not isinstance(source, np.ndarray) or not isinstance(target, np.ndarray):
            raise TypeError("the host's side of a copy must be a NumPy array")
        if source.dtype != target.dtype or source.shape != target.shape:
            raise TypeError(f"cannot copy {source.dtype} {source.shape} to {target.dtype} {target.shape}")
        if not target.flags.forc:
            raise RuntimeError("the target of a copy must be contiguous")
        if stream is None:
            np.copyto(target, source)
        else:
            stream.enqueue(lambda: np.copyto(target, source))


def _unwrap_index(index):
    index = unwrap(index)
    parts = index if isinstance(index, tuple) else (index,)
    n_masks = sum(isinstance(part, np.ndarray) and part.dtype == bool for part in parts)
    if n_masks > 1:
        raise IndexError("CuPy takes only one boolean array in an index")
    if n_masks:
        emulator.synchronize()
    return index


def _add_operators():
    binary = [prefix + name for name in BINARY_OPERATORS for prefix in ("", "r", "i")]
    for name in (f"__{name}__" for name in binary + OTHER_OPERATORS):
        setattr(ndarray, name, wrap_function(f"ndarray.{name}", getattr(np.ndarray, name)))


_add_operators()


def poison_memory(array):
    """Fresh device memory is not zero."""
    array.ravel("K").view(np.uint8).fill(POISON_BYTE)
    return array


def array(obj, dtype=None, copy=True, order="K", *, blocking=False):
    if blocking:
        emulator.synchronize()
    if isinstance(obj, ndarray):
        return ndarray(np.array(obj._data, dtype, copy=copy or None, order=order))
    if hasattr(obj, "__cuda_array_interface__"):
        foreign = SimpleNamespace(__array_interface__=obj.__cuda_array_interface__, owner=obj)
        return ndarray(np.array(foreign, dtype, copy=copy or None))
    if isinstance(obj, list | tuple) and any(isinstance(item, ndarray) for item in obj):
        obj = unwrap(obj)
    data = np.array(obj, dtype, order=order)
    emulator.count_transfer(uploaded=data.nbytes)
    return ndarray(data)


def asarray(a, dtype=None, order=None, *, blocking=False):
    if isinstance(a, ndarray) and dtype is None and order is None:
        return a
    return array(a, dtype, False, order or "K", blocking=blocking)


def asnumpy(a):
    return a.get() if isinstance(a, ndarray) else np.asarray(a)


def from_dlpack(array):
    capsule = array.__dlpack__()

    class OnHost:
        def __dlpack__(self, **keywords):
            return capsule

    return ndarray(np.from_dlpack(OnHost()))

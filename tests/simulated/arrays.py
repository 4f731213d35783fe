"""An array over NumPy's that refuses what `cupy.ndarray` refuses."""

import ctypes
import functools
import operator
import sys
from typing import ClassVar

import numpy as np

from tests.simulated import ledger


class Device:
    compute_capability = "90"
    attributes: ClassVar = {"MultiProcessorCount": 2, "MaxSharedMemoryPerBlockOptin": 227 << 10}
    __hash__ = None

    def __init__(self, device=None):
        self.id = int(device or 0)

    def __int__(self):
        return self.id

    def __eq__(self, other):
        return isinstance(other, Device) and other.id == self.id

    def __enter__(self):
        return self

    def __exit__(self, *_):
        pass

    def synchronize(self):
        ledger.wait()


class MemoryPointer:
    def __init__(self, address):
        self.ptr, self.device = address, Device()

    def copy_from_host_async(self, mem, size, stream=None):
        ledger.send(size)
        ctypes.memmove(self.ptr, mem, size)


def on_device(result):
    """NumPy's arrays and scalars as the device's, with no copy."""
    if isinstance(result, tuple | list):
        return (list if isinstance(result, list) else tuple)(map(on_device, result))
    if not isinstance(result, np.ndarray | np.generic):
        return result
    if result.dtype.kind not in "biufc" and result.dtype.name != "bfloat16":
        raise ValueError(f"Unsupported dtype {result.dtype}")
    array = object.__new__(ndarray)
    array.memory = np.asarray(result)
    ledger.POOL.hold(array.memory)
    return array


def memory_of(operand):
    """The inverse of `on_device`. Another library's array is refused."""
    if isinstance(operand, ndarray):
        return operand.memory
    if hasattr(operand, "__array_namespace__") and not isinstance(operand, np.generic | type):
        raise TypeError(f"Unsupported type {type(operand)}")
    return type(operand)(map(memory_of, operand)) if type(operand) in (tuple, list) else operand


def run(function, *arguments, **options):
    """A function of NumPy's, on the device."""
    with np.errstate(all="ignore"):
        result = function(*memory_of(arguments), **{k: memory_of(v) for k, v in options.items()})
    return on_device(result) if options.get("out") is None else options["out"]


@functools.cache
def _taking(parameters):
    return eval(f"lambda {parameters}: None")


def limited_to(parameters, function):
    """The function, taking only the parameters of CuPy's. NumPy's has more."""
    bind = _taking(parameters)

    def limited(*arguments, **options):
        bind(*arguments, **options)
        return function(*arguments, **options)

    return limited


def elementwise(ufunc):
    def apply(*operands, out=None, dtype=None, casting="same_kind"):
        for operand in operands:
            if not isinstance(operand, ndarray | int | float | complex | np.generic):
                raise TypeError(f"Unsupported type {type(operand)}")
        out = operands[ufunc.nin] if len(operands) > ufunc.nin else out
        options = {} if out is None else {"out": out}
        # CuPy's results are in C order, whatever their operands are in.
        return run(ufunc, *operands[: ufunc.nin], order="C", dtype=dtype, **options)

    apply.__name__ = ufunc.__name__
    return apply


def _index(at):
    """NumPy's index for a view with no scalars, and whether it holds arrays."""
    parts = [getattr(part, "memory", part) for part in (at if isinstance(at, tuple) else (at,))]
    arrays = [np.asarray(part) for part in parts if isinstance(part, np.ndarray | list)]
    if any(array.dtype == bool for array in arrays):
        ledger.wait()  # For the number of elements that a mask selects.
    return (*parts, *[...] * all(part is not ... for part in parts)), bool(arrays)


class ndarray:
    __slots__ = ("__weakref__", "memory")
    __module__, __array_priority__, __hash__ = "cupy", 100, None

    @property
    def data(self):
        return MemoryPointer(self.memory.ctypes.data)

    @property
    def device(self):
        return Device()

    def __array__(self, dtype=None, copy=None):
        raise TypeError("Implicit conversion to a NumPy array is not allowed.")

    def __array_ufunc__(self, ufunc, method, *operands, out=(None,), **options):
        own = getattr(sys.modules["cupy"], ufunc.__name__)
        return own(*operands, out=out[0], **options) if method == "__call__" else NotImplemented

    def __array_function__(self, function, types, arguments, options):
        module = sys.modules.get(function.__module__.replace("numpy", "cupy"))
        own = getattr(module, function.__name__, function)
        if own is function or set(types) != {ndarray}:
            return NotImplemented
        return own(*arguments, **options)

    def __dlpack__(self, *, stream=None, **options):
        return self.memory.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.memory.__dlpack_device__()

    def get(self, stream=None, order="C"):
        ledger.wait(self.nbytes)
        return np.array(self.memory, order=order)

    def set(self, arr, stream=None):
        ledger.send(self.nbytes)
        self.memory[...] = arr

    def __repr__(self):
        return f"cupy.{self.memory!r}"

    def __reduce__(self):
        return on_device, (self.get(),)

    def __len__(self):
        return len(self.memory)

    def __iter__(self):
        return map(self.__getitem__, range(len(self)))

    def __getitem__(self, at):
        at, gathers = _index(at)  # Out of bounds raises here, where CuPy would wrap round.
        return on_device(np.asarray(self.memory[at], order="C" if gathers else None))

    def __setitem__(self, at, value):
        at, scatters = _index(at)
        if not (isinstance(value, ndarray) or scatters) and np.ndim(value):
            raise ValueError("non-scalar numpy.ndarray cannot be used for fill")
        self.memory[at] = getattr(value, "memory", value)

    def fill(self, value):
        self[...] = value

    def astype(self, dtype, order="K", *, copy=True):
        converted = run(np.ndarray.astype, self, dtype, order=order, copy=bool(copy))
        return self if converted.memory is self.memory else converted

    def copy(self, order="C"):
        return run(np.array, self, order=order)

    def nonzero(self):
        ledger.wait()
        return run(np.nonzero, self)


def _binary(ufunc, reflected=False):
    def apply(a, b):
        if hasattr(b, "tocsr"):
            return NotImplemented
        return ufunc(b, a) if reflected else ufunc(a, b)

    return apply


def _members():
    for name in ("shape", "dtype", "ndim", "size", "nbytes", "itemsize", "strides", "flags"):
        yield name, property(operator.attrgetter(f"memory.{name}"))
    for name in ("T", "mT", "real", "imag"):
        yield name, property(lambda a, name=name: on_device(getattr(a.memory, name)))
    for name in ("item", "tolist", "tobytes", "__bool__", "__int__", "__float__", "__format__"):
        yield name, lambda a, *given, name=name: getattr(a.get(), name)(*given)
    for names, parameters in _METHODS.items():
        for name in names.split():
            method = getattr(np.ndarray, name)
            own = limited_to(f"self, {parameters}", lambda *a, f=method, **k: run(f, *a, **k))
            yield name, own
    for symbol, name in _ARITHMETIC.items():
        ufunc = elementwise(getattr(np, name))
        yield f"__{symbol}__", _binary(ufunc)
        yield f"__r{symbol}__", _binary(ufunc, reflected=True)
        yield f"__i{symbol}__", lambda a, b, ufunc=ufunc: ufunc(a, b, out=a)
    for symbol, name in _OTHER_OPERATORS.items():
        ufunc = getattr(np, name)
        own = elementwise(ufunc)
        yield f"__{symbol}__", _binary(own) if ufunc.nin == 2 else own


_METHODS = {
    "reshape": "*shape, order=0, copy=0",
    "transpose": "*axes",
    "swapaxes": "axis1, axis2",
    "view": "dtype",
    "flatten ravel": "order=0",
    "squeeze": "axis=0",
    "take": "indices, axis=0, out=0",
    "diagonal": "offset=0, axis1=0, axis2=0",
    "max min all any argmax argmin": "axis=0, out=0, keepdims=0",
    "sum mean prod": "axis=0, dtype=0, out=0, keepdims=0",
    "cumsum": "axis=0, dtype=0, out=0",
    "var std": "axis=0, dtype=0, out=0, ddof=0, keepdims=0",
    "round": "decimals=0, out=0",
    "clip": "min=0, max=0, out=0",
    "sort argsort": "axis=0, kind=0",
    "dot": "b, out=0",
    "conj": "",
    "repeat": "repeats, axis=0",
}
_ARITHMETIC = {
    "add": "add",
    "sub": "subtract",
    "mul": "multiply",
    "truediv": "divide",
    "floordiv": "floor_divide",
    "mod": "remainder",
    "pow": "power",
    "matmul": "matmul",
    "lshift": "left_shift",
    "rshift": "right_shift",
    "and": "bitwise_and",
    "or": "bitwise_or",
    "xor": "bitwise_xor",
}
_OTHER_OPERATORS = {
    "eq": "equal",
    "ne": "not_equal",
    "lt": "less",
    "le": "less_equal",
    "gt": "greater",
    "ge": "greater_equal",
    "neg": "negative",
    "pos": "positive",
    "abs": "absolute",
    "invert": "invert",
}
for _name, _member in _members():
    setattr(ndarray, _name, _member)

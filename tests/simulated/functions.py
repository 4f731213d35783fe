"""The functions of `cupy`: NumPy's, but only those that CuPy has, with only its parameters."""

import functools
import json
import operator
import types

import numpy as np

from tests.simulated import cuda, ledger, signatures
from tests.simulated.arrays import elementwise, limited_to, memory_of, ndarray, on_device, run

_REAL = json.loads(signatures.FILE.read_text())
#: The host needs a size from each of these, or cuSOLVER waits inside it.
_WAITING = ("nonzero", "flatnonzero", "unique", "bincount", "eigh")
_IN_C_ORDER = ("where", "concatenate", "stack", "take", "tril")


def array(obj, dtype=None, copy=True, order="K", *, blocking=False):
    if isinstance(obj, ndarray):
        return obj.astype(dtype or obj.dtype, order or "K", copy=copy)
    if isinstance(obj, list | tuple) and obj and isinstance(obj[0], ndarray):
        return run(np.array, obj, dtype)
    sent = np.array(obj, dtype, order=order or "K")
    ledger.send(sent.nbytes)
    return on_device(sent if sent.flags.forc else sent.copy())


def asarray(a, dtype=None, order=None, *, copy=None, blocking=False):
    return array(a, dtype, copy, order)


def asnumpy(a, stream=None, order="C"):
    return a.get(order=order) if isinstance(a, ndarray) else np.asarray(a, order=order)


def from_dlpack(array, *, device=None, copy=None):
    """JAX's buffers are read-only to NumPy, so a kernel that wrote to one would fail."""
    return on_device(np.asarray(array) if hasattr(array, "sharding") else np.from_dlpack(array))


def ascontiguousarray(a, dtype=None):
    return run(np.ascontiguousarray, on_device(memory_of(a)), dtype)


def _dirty(allocate):
    """Fresh memory holds NaN, as a GPU's may."""

    def dirty(*arguments, **options):
        fresh = allocate(*arguments, **{k: v for k, v in options.items() if v is not None})
        fresh.fill(np.nan if fresh.dtype.kind == "f" else 1)
        return fresh

    return dirty


def _silent(function):
    """cuSOLVER's failures are not raised. They leave NaN in the matrix that failed."""

    def silent(a, *rest):
        try:
            return function(a, *rest)
        except np.linalg.LinAlgError:
            if a.ndim > 2 and not rest:
                return np.stack([silent(matrix) for matrix in a])
            return np.full_like((a, *rest)[-1], np.nan)

    return silent


def _arange(start, stop=None, step=1, dtype=None):
    return np.arange(*((0, start) if stop is None else (start, stop)), step, dtype=dtype)


_UNLIKE_NUMPY = {
    "empty": _dirty(np.empty),
    "empty_like": _dirty(np.empty_like),
    "arange": _arange,
    "count_nonzero": lambda a, axis=None: np.asarray(np.count_nonzero(a, axis)),
    "sign": lambda a: np.nan_to_num(np.sign(a)),
    **{name: _silent(getattr(np.linalg, name)) for name in ("cholesky", "inv", "solve")},
}


def _on_device(name, function):
    def in_order(*arguments, **options):
        result = function(*arguments, **options)
        return np.asarray(result, order="C") if name in _IN_C_ORDER else result

    def own(*arguments, **options):
        if name in _WAITING:
            ledger.wait()
        return run(in_order, *arguments, **options)

    return own


def _counterpart(numpys, name, parameters):
    value = _UNLIKE_NUMPY.get(name) or getattr(numpys, name)
    if parameters == "numpy" or isinstance(value, type) or name in ("can_cast", "result_type"):
        return value
    if isinstance(value, np.ufunc):
        return elementwise(value)
    return limited_to(parameters, _on_device(name, value)) if callable(value) else value


class _Generator:
    def __init__(self, seed=None):
        self._generator = np.random.default_rng(seed)

    def __getattr__(self, name):
        return functools.partial(run, getattr(self._generator, name))


def _module(name, parameters):
    numpys = operator.attrgetter(name.replace("cupy", "np"))(types.SimpleNamespace(np=np))
    return {k: _counterpart(numpys, k, v) for k, v in parameters.items() if k in vars(numpys)}


MODULES = {name: _module(name, parameters) for name, parameters in _REAL["modules"].items()}
MODULES["cupy"] |= {f.__name__: f for f in (array, asarray, asnumpy, ascontiguousarray)} | {
    "__version__": f"{_REAL['version']}+simulated",
    "simulated": True,
    "ndarray": ndarray,
    "RawModule": cuda.RawModule,
    "from_dlpack": from_dlpack,
    "get_default_memory_pool": lambda: ledger.POOL,
}
MODULES["cupy.random"] = {"default_rng": _Generator}

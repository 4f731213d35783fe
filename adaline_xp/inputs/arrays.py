"""Arrays on the way in and on the way out. Nothing here copies a large numeric array."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

import numpy as np
from array_api_compat import array_namespace, device

from adaline_xp._types import Array
from adaline_xp.data.jax_settings import imported_jax, our_settings
from adaline_xp.data.libraries import is_sparse, is_tracer, library_of, to_host
from adaline_xp.data.placement import load
from adaline_xp.inputs import chunks, columns

#: The types whose every value is a float32 too.
_NARROW = ("float32", "float16", "bfloat16", "int8", "uint8", "bool")


def exact_arithmetic() -> contextlib.AbstractContextManager[Any]:
    """Outside this context, JAX rounds its float64 arrays to float32 whenever they are used."""
    jax = imported_jax()
    return our_settings(jax) if jax else contextlib.nullcontext()


@contextlib.contextmanager
def working_on(X: Any) -> Iterator[None]:
    """`exact_arithmetic`, with X's GPU as CuPy's current one."""
    if is_tracer(X):  # The caller's own settings must hold for the whole trace.
        yield
        return
    library = library_of(X)
    on_gpu = library == "cupy" or (library == "torch" and X.is_cuda)
    with exact_arithmetic(), load("cupy").device_of(X) if on_gpu else contextlib.nullcontext():
        yield


@functools.lru_cache(64, typed=True)
def _name(dtype: Any) -> str:
    return dtype.name if isinstance(dtype, np.dtype) else str(dtype).rpartition(".")[2]


def dtype_name(array: Array) -> str:
    return _name(array.dtype)


def working_dtype(X: Array) -> np.dtype[Any]:
    return np.dtype(np.float32 if dtype_name(X) in _NARROW else np.float64)


def _from_torch(tensor: Any, name: str) -> Array:
    import ml_dtypes  # NumPy and CuPy have no bfloat16 of their own.
    import torch

    if tensor.layout != torch.strided:
        raise ValueError(f"{name} is a sparse tensor. Pass a SciPy or CuPy sparse matrix instead.")
    tensor = tensor.detach().resolve_neg()
    if tensor.is_cuda:
        return load("cupy").from_dlpack(tensor)
    if tensor.dtype == torch.bfloat16:
        return np.from_dlpack(tensor.cpu().view(torch.int16)).view(ml_dtypes.bfloat16)
    return np.from_dlpack(tensor.cpu())


def unwrap(value: Any, name: str) -> Any:
    """An array of a library that a backend knows, if `value` is an array at all."""
    if isinstance(value, np.ma.MaskedArray) and np.ma.is_masked(value):
        raise ValueError(f"{name} has masked entries. Drop or fill them.")
    if chunks.is_lazy(value):
        return chunks.checked(_as_array, value, name)
    match library_of(value):
        case "torch":
            return _from_torch(value, name)
        case "jax" if not is_tracer(value):
            return load("jax").workable(value)
        case "numpy" if not isinstance(value, np.ndarray):
            return columns.as_frame(value)
    return value


def _as_array(chunk: Any, name: str) -> Array:
    chunk = unwrap(chunk, name)
    return to_host(_dense(chunk)) if library_of(chunk) == "numpy" else _dense(chunk)


def _dense(array: Array) -> Array:
    return array.toarray() if is_sparse(array) else array


def numeric(value: Any, name: str, keep_sparse: bool = False) -> Array:
    """A real array of any shape. Lists and frames become NumPy's."""
    if chunks.is_lazy(value):
        return chunks.checked(numeric, value, name, keep_sparse)
    value = unwrap(value, name)
    if library_of(value) == "numpy" and not is_sparse(value):
        is_array = isinstance(value, np.ndarray)
        if not (is_array and (value.dtype.kind in "biuf" or dtype_name(value) in _NARROW)):
            value = columns.as_numbers(value, name)
        value = to_host(value)
        if value.dtype.kind in "biuf" and (
            not value.dtype.isnative or value.dtype == np.longdouble
        ):
            value = value.astype(working_dtype(value))
    if getattr(value.dtype, "kind", "") in ("m", "M", "S", "U", "T"):
        raise ValueError(f"{name} holds dates, durations or text. Convert them to numbers.")
    if "complex" in dtype_name(value):
        raise ValueError(f"Complex data not supported: {name} is {dtype_name(value)}.")
    if not (keep_sparse and is_sparse(value) and value.ndim == 2):
        return _dense(value)
    value = value.tocsr()
    if not value.has_canonical_format:
        value = value.copy()
        value.sum_duplicates()
    return value


def features(X: Any) -> Array:
    """X as a matrix with rows and columns. Its finiteness is checked by the pass that uses it."""
    X = numeric(X, "X", keep_sparse=True)
    if X.ndim != 2:
        raise ValueError(
            f"X must be 2D, (rows, features), but has shape {tuple(X.shape)}. Reshape "
            "your data with "
            "X.reshape(-1, 1) if it has one feature, or X.reshape(1, -1) if it is one row."
        )
    for size, what in zip(X.shape, ("sample", "feature"), strict=True):
        if size == 0:
            raise ValueError(
                f"X has 0 {what}(s) (shape={tuple(X.shape)}) while a minimum of 1 is required."
            )
    return X


def require_finite(array: Array, name: str) -> None:
    xp = array_namespace(array)
    if "float" in dtype_name(array) and not xp.all(xp.isfinite(array)):
        what = (
            "NaN"
            if xp.any(xp.isnan(array))
            else f"infinity, or a value too large for {dtype_name(array)}"
        )
        raise ValueError(f"{name} contains {what}. Drop or replace those entries.")


def as_dtype(array: Array, dtype: Any) -> Array:
    xp = array_namespace(array)
    with np.errstate(over="ignore"):
        return xp.astype(array, getattr(xp, np.dtype(dtype).name), copy=False)


def beside(array: Array, other: Array) -> Array:
    """The array in the library, and on the device, of another."""
    match library_of(other):
        case "other":
            return array_namespace(other).asarray(to_host(array), device=device(other))
        case "jax":
            return load("jax").beside(array, other)
        case library:
            return load(library).moved(array)


def returned(result: Array, X: Any) -> Array:
    """`result` as the holder of X expects it. Call this outside `exact_arithmetic`."""
    if library_of(X) == "torch" and (library_of(result) == "cupy" or result.dtype.kind in "biuf"):
        import torch

        return torch.from_dlpack(result).to(X.device)
    if library_of(result) == "jax" and not is_tracer(result):
        result = result if is_tracer(X) else load("jax").on_mesh_of(result, X)
        return result if dtype_name(X) == "float64" else load("jax").usable(result)
    return result

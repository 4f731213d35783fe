"""Tells array libraries apart, and brings their arrays to the host, without importing any."""

import sys
from typing import Any, NamedTuple

import array_api_compat as compat
import numpy as np
import scipy.sparse

from adaline_xp._types import Array, Host


class _Kind(NamedTuple):
    library: str
    sparse: bool = False
    tracer: bool = False


def _find_kind(array: Any) -> _Kind:
    cupy_sparse, jax = map(sys.modules.get, ("cupyx.scipy.sparse", "jax"))
    if isinstance(array, np.ndarray | np.generic) or scipy.sparse.issparse(array):
        return _Kind("numpy", sparse=scipy.sparse.issparse(array))
    if cupy_sparse and cupy_sparse.issparse(array):
        return _Kind("cupy", sparse=True)
    names = (
        name
        for name in ("cupy", "jax", "dask", "torch")
        if getattr(compat, f"is_{name}_array")(array)
    )
    library = next(names, "other" if compat.is_array_api_obj(array) else "numpy")
    return _Kind(library, tracer=jax is not None and isinstance(array, jax.core.Tracer))


_kinds: dict[type, _Kind] = {}


def _kind(array: Any) -> _Kind:
    """Remembered by class, since a small prediction asks dozens of times."""
    return _kinds.get(array.__class__) or _kinds.setdefault(array.__class__, _find_kind(array))


def is_sparse(array: Any) -> bool:
    return _kind(array).sparse


def is_tracer(array: Any) -> bool:
    """Whether it stands for an array inside a JAX transformation."""
    return _kind(array).tracer


def library_of(array: Any) -> str:
    """ "numpy", "cupy", "jax", "dask", "torch" or "other". What is not an array counts as NumPy."""
    return _kind(array).library


def _platform_version(jax_device: Any) -> str:
    return str(jax_device.client.platform_version)


def on_one_gpu(array: Array) -> bool:
    """Whether one NVIDIA GPU holds all of it."""
    if library_of(array) == "jax":
        return ["cuda" in _platform_version(device).lower() for device in array.devices()] == [True]
    return library_of(array) == "cupy"


def to_host(array: Array) -> Host:
    """The array as NumPy's, or as SciPy's if it is sparse."""
    match library_of(array):
        case "cupy":
            array = array.get()
        case "dask":
            array = to_host(array.compute())
        case "torch":
            array = array.detach().cpu()
        case "jax" if not (array.is_fully_addressable or array.is_fully_replicated):
            from jax.experimental.multihost_utils import process_allgather

            array = process_allgather(array, tiled=True)
        case "other":
            xp: Any = compat.array_namespace(array)
            info = xp.__array_namespace_info__()
            array = np.from_dlpack(compat.to_device(array, info.default_device()))
    return array if is_sparse(array) else np.asarray(array)

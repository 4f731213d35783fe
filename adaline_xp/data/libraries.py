"""Tells array libraries apart, and brings their arrays to the host, without importing any."""

import sys
from typing import Any

import array_api_compat as compat
import numpy as np
import scipy.sparse

from adaline_xp._types import Array, Host


def is_sparse(array: Any) -> bool:
    cupy_sparse = sys.modules.get("cupyx.scipy.sparse")
    return bool(scipy.sparse.issparse(array) or (cupy_sparse and cupy_sparse.issparse(array)))


def is_tracer(array: Any) -> bool:
    """Whether it stands for an array inside a JAX transformation."""
    jax = sys.modules.get("jax")
    return jax is not None and isinstance(array, jax.core.Tracer)


def library_of(array: Any) -> str:
    """ "numpy", "cupy", "jax", "dask", "torch" or "other". What is not an array counts as NumPy."""
    if isinstance(array, np.ndarray | np.generic):
        return "numpy"
    if is_sparse(array):
        return "numpy" if scipy.sparse.issparse(array) else "cupy"
    for name in ("cupy", "jax", "dask", "torch"):
        if getattr(compat, f"is_{name}_array")(array):
            return name
    return "other" if compat.is_array_api_obj(array) else "numpy"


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
            info = compat.array_namespace(array).__array_namespace_info__()
            array = np.from_dlpack(compat.to_device(array, info.default_device()))
    return array if is_sparse(array) else np.asarray(array)

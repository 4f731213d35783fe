"""Puts data on the backend that was asked for. No library is imported before it is needed."""

import functools
import importlib
import sys
import warnings
from typing import Any

import numpy as np
from array_api_compat import array_namespace, device

from adaline_xp.data.dataset import Arrays, Dataset
from adaline_xp.data.dense import DenseDataset
from adaline_xp.data.device import Device
from adaline_xp.data.interrupts import uninterrupted
from adaline_xp.data.jax_settings import OLDEST_JAX, imported_jax
from adaline_xp.data.libraries import is_sparse, library_of, to_host
from adaline_xp.errors import BackendError
from adaline_xp.rule.gradient import Coding

BACKENDS = ("numpy", "cupy", "jax")
_MODULES = {"numpy": "host", "cupy": "cuda", "jax": "xla", "dask": "dask"}
_EXTRAS = {
    "cupy": '".[cuda12]" (or ".[cuda13]", for CUDA 13)',
    "jax": '".[jax]" (or ".[jax-cuda12]" or ".[jax-cuda13]", for a GPU)',
}


def _require_recent_jax() -> None:
    version = importlib.import_module("jax").__version__
    if not imported_jax():
        raise ImportError(f"it needs JAX {'.'.join(map(str, OLDEST_JAX))} or later, not {version}")


def load(name: str) -> Any:
    """A backend's module. It has `place`, `moved` and `devices`."""
    module = f"adaline_xp.data.{_MODULES[name]}"
    try:
        if module not in sys.modules:
            with uninterrupted():
                if name == "jax":
                    _require_recent_jax()
                importlib.import_module(module)
        return importlib.import_module(module)
    except ImportError as error:
        raise BackendError(
            f'backend="{name}" cannot be loaded: {error}. In a clone of adaline_xp, '
            f"install it with: pip install {_EXTRAS.get(name, '.[dask]')}"
        ) from error


def place(backend: str, arrays: Arrays, coding: Coding, dtype: np.dtype[Any]) -> Dataset:
    """ "auto" leaves X where it is, and brings the rest to it."""
    X, library = arrays.X, library_of(arrays.X)
    data: Dataset
    if library == "dask":
        backend = library_of(X._meta) if backend == "auto" else backend
        local = functools.partial(place, backend, coding=coding, dtype=dtype)
        data = load("dask").DaskDataset(arrays, coding, dtype, backend, local)
    elif backend == "auto" and library == "other":
        xp = array_namespace(X)
        where = Device(xp, device(X), xp.__name__.rpartition(".")[2])
        beside = arrays.map(lambda part: part if part is X else where.put(to_host(part)))
        data = DenseDataset(beside, coding, dtype, where)
    else:
        if backend == "jax" and is_sparse(X):
            load("jax").devices()
            backend = library
            message = f'JAX has no fast sparse products, so X trains on backend="{backend}".'
            warnings.warn(message, stacklevel=2)
        data = load(library if backend == "auto" else backend).place(arrays, coding, dtype)
    return data

"""How to place, compile, loop and sum over rows. Never what to compute."""

import importlib
from typing import Any

import numpy as np

from adaline_xp.backends.libraries import library_of, to_host
from adaline_xp.backends.rows import Data, Rows
from adaline_xp.errors import BackendError
from adaline_xp.rule.gradient import Coding

BACKENDS = ("numpy", "cupy", "jax")
_MODULES = {"numpy": "cpu.rows", "cupy": "gpu.placement", "jax": "xla.placement", "dask": "dask"}
_EXTRAS = {"cupy": '".[cuda12]" (or ".[cuda13]", for CUDA 13)', "jax": '".[jax]"'}


def load(name: str) -> Any:
    """A backend's module. It has `place`, `moved` and `devices`."""
    try:
        return importlib.import_module(f"{__name__}.{_MODULES[name]}")
    except ImportError as error:
        raise BackendError(
            f'backend="{name}" cannot be loaded: {error}. In a clone of adaline_xp, '
            f"install it with: pip install {_EXTRAS.get(name, '.[dask]')}"
        ) from error


def place(backend: str, data: Data, coding: Coding, dtype: np.dtype[Any]) -> Rows:
    """Put data on a backend. "auto" leaves X where it is, and brings the rest to it."""
    library = library_of(data.X)
    rows: Rows
    if library == "dask":
        rows = load("dask").place(data, coding, dtype, backend)
    elif backend == "auto" and library == "other":
        rows = Rows(data, coding, dtype)
        rows.data = Data(data.X, *rows.put_all(None if a is None else to_host(a) for a in data[1:]))
    else:
        rows = load(library if backend == "auto" else backend).place(data, coding, dtype)
    return rows

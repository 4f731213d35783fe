"""The hardware and versions that a measurement was made with."""

from __future__ import annotations

import functools
import platform
import sys

from adaline_xp.data.placement import BACKENDS, load
from adaline_xp.errors import BackendError

_LIBRARIES = ("adaline_xp", "numpy", "sklearn", "numba", "jax", "cupy", "triton", "torch", "dask")


def versions() -> dict[str, str]:
    """Of Python, and of the libraries that are in use."""
    loaded = {
        name: str(sys.modules[name].__version__) for name in _LIBRARIES if sys.modules.get(name)
    }
    return {"python": platform.python_version(), **loaded}


def versions_line() -> str:
    return ", ".join(map(" ".join, versions().items()))


@functools.cache
def find_backends() -> tuple[dict[str, list[str]], dict[str, str]]:
    """The devices of each backend that works, and why each of the others does not."""
    working, broken = {}, {}
    for name in BACKENDS:
        try:
            working[name] = load(name).devices()
        except BackendError as error:
            broken[name] = str(error)
    return working, broken


def on_gpu(backend: str) -> bool:
    if backend == "jax":
        return str(load("jax").default_device().platform) != "cpu"
    return backend == "cupy"

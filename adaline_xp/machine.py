"""The hardware and versions that a measurement was made with."""

from __future__ import annotations

import contextlib
import datetime
import functools
import importlib.metadata
import platform
import sys
from collections.abc import Iterable
from typing import Any

import psutil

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


def memory(backend: str) -> int:
    """All the bytes of a backend's device. The free ones would differ from run to run."""
    if backend == "cupy":
        return int(load("cupy").cupy.cuda.runtime.memGetInfo()[1])
    usage = load("jax").default_device().memory_stats() if backend == "jax" else None
    return int(usage["bytes_limit"] if usage else psutil.virtual_memory().total)


def describe(backends: Iterable[str]) -> dict[str, Any]:
    """What is published beside a measurement. Compilers that a worker loads are listed too."""
    hardware, found = {name: load(name).devices() for name in backends}, versions()
    for name in ("scipy", "numba", "triton", "torch"):
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            found[name] = importlib.metadata.version(name)
    cpu = load("numpy").devices()[0]
    if "cupy" in hardware:
        driver = load("cupy").cupy.cuda.runtime.driverGetVersion()
        found["CUDA driver"] = f"{driver // 1000}.{driver % 1000 // 10}"
    return {
        "date": datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds"),
        "hardware": hardware,
        "host": f"{cpu}, {memory('numpy') / 2**30:.0f} GiB, {platform.system()}",
        "gibibytes": {name: round(memory(name) / 2**30) for name in hardware},
        "versions": dict(sorted(found.items())),
    }

"""What a device can do at best: how fast it reads memory, and how fast it multiplies."""

from __future__ import annotations

import functools
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from adaline_xp._types import Array
from adaline_xp.data.placement import load
from adaline_xp.data.threads import in_parallel, thread_limit
from adaline_xp.inputs.arrays import exact_arithmetic
from adaline_xp.machine import memory, on_gpu
from adaline_xp.measuring.data import Shape, waited


def seconds(function: Callable[[], object]) -> float:
    """The time of one call, which must wait for its device."""
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def _best(function: Callable[[], Array], calls: int) -> float:
    """Several calls are queued before the wait, so that its latency does not count."""

    def queued() -> None:
        for _ in range(calls):
            result = function()
        waited(result)

    return min(seconds(queued) for _ in range(5)) / calls


def _reading(backend: str, most_bytes: int) -> tuple[Callable[[], Array], int]:
    data = load(backend).moved(np.ones(min(most_bytes, memory(backend) // 16) // 4, np.float32))
    if backend != "numpy":
        return data.sum, data.nbytes
    return lambda: max(in_parallel(np.max, np.array_split(data, thread_limit()))), data.nbytes


@functools.cache
def _bytes_per_second(backend: str) -> float:
    gpu = backend != "numpy"
    read, n_bytes = _reading(backend, 1 << (31 if gpu else 30))
    return n_bytes / _best(read, 20 if gpu else 1)


@functools.cache
def _flops(backend: str, dtype: str) -> float:
    gpu = backend != "numpy"
    size = min(6144 if gpu else 2048, int((memory(backend) / 2048) ** 0.5) // 128 * 128)

    def rate(kind: Any) -> float:
        a = np.random.default_rng(0).standard_normal((size, size), np.float32)
        a = load(backend).moved(a).astype(kind)
        return 2 * size**3 / _best(lambda: a @ a, 4 if gpu else 1)

    # A GPU reaches float32's accuracy soonest by three products of float16 halves.
    return rate(np.float16) / 3 if gpu and dtype == "float32" else rate(dtype)


def _device(backend: str) -> str:
    return backend if on_gpu(backend) else "numpy"


def floor(backend: str, shape: Shape, products: int) -> tuple[float, str]:
    """The least seconds for one read of X and so many products with it, and what sets them."""
    elements, device = shape.rows * shape.features, _device(backend)
    with exact_arithmetic():
        reading = elements * np.dtype(shape.dtype).itemsize / _bytes_per_second(device)
        arithmetic = 2 * products * elements * shape.n_outputs / _flops(device, shape.working_dtype)
    return max((reading, "memory"), (arithmetic, "arithmetic"))


@functools.cache
def control(backend: str) -> Callable[[], object]:
    """A fixed read, whose time changes with the machine's load and never with our code."""
    read, _ = _reading(_device(backend), 1 << (28 if on_gpu(backend) else 26))
    return lambda: waited(read())

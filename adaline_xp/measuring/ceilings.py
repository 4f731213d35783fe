"""What a device can do at best: how fast it reads memory, and how fast it multiplies."""

from __future__ import annotations

import functools
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from adaline_xp._types import Array
from adaline_xp.data.placement import load
from adaline_xp.data.threads import in_parallel, thread_limit
from adaline_xp.inputs.arrays import exact_arithmetic
from adaline_xp.machine import on_gpu


class Ceilings(NamedTuple):
    bytes_per_second: float
    flops: float

    def floor(
        self, n_rows: int, n_features: int, n_outputs: int, itemsize: int
    ) -> tuple[float, str]:
        """The least seconds for an epoch, and what sets them."""
        memory = n_rows * n_features * itemsize / self.bytes_per_second, "memory"
        return max(memory, (4 * n_rows * n_features * n_outputs / self.flops, "arithmetic"))


def seconds(function: Callable[[], object]) -> float:
    """The time of one call, which must wait for its device."""
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def _best(function: Callable[[], Array], calls: int) -> float:
    """Several calls are queued before the wait, so that its latency does not count."""

    def queued() -> float:
        for _ in range(calls):
            result = function()
        return float(result[(0,) * result.ndim])

    return min(seconds(queued) for _ in range(8)) / calls


@functools.cache
def _ceilings(backend: str, dtype: str) -> Ceilings:
    gpu, move = backend != "numpy", load(backend).moved
    data = move(np.ones(1 << (29 if gpu else 28), np.float32))

    def read() -> Array:
        return data.sum() if gpu else max(in_parallel(np.max, np.array_split(data, thread_limit())))

    def rate(kind: Any) -> float:
        size = 6144 if gpu else 2048
        a = move(np.random.default_rng(0).standard_normal((size, size), np.float32)).astype(kind)
        return 2 * size**3 / _best(lambda: a @ a, 4 if gpu else 1)

    # A GPU reaches float32's accuracy soonest by three products of float16 halves.
    flops = rate(np.float16) / 3 if gpu and dtype == "float32" else rate(dtype)
    return Ceilings(data.nbytes / _best(read, 20 if gpu else 1), flops)


def ceilings(backend: str, dtype: str) -> Ceilings:
    with exact_arithmetic():
        return _ceilings(backend if on_gpu(backend) else "numpy", dtype)

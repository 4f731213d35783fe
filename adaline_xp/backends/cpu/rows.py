"""The plain rule on NumPy and SciPy arrays."""

from __future__ import annotations

import platform
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from adaline_xp._types import Array, Host
from adaline_xp.backends.cpu.threads import count_tasks, in_parallel, thread_limit
from adaline_xp.backends.libraries import is_sparse, to_host
from adaline_xp.backends.rows import Data, Job, Rows, Speed, Sums, combined, spans
from adaline_xp.backends.sparse import Sparse
from adaline_xp.rule.gradient import Coding

#: A job of fewer seconds is not worth loading Numba for, even if it comes again and again.
_WORTH_COMPILING = 0.003


class NumpyRows(Rows):
    xp = np
    backend = "numpy"
    device = "cpu"
    speed = Speed(4e-5, 6e-10, 4e-11)
    block_elements = 1 << 18

    def put(self, array: Host) -> Array:
        return array

    def get(self, array: Array) -> Host:
        return np.asarray(array)

    def select(self, array: Array, at: slice | Array) -> Array:
        return array[at]  # `take` would first copy the whole of a strided array.

    def like(self, data: Data, dtype: np.dtype[Any]) -> Rows:
        return NumpyRows(data, self.coding, dtype)

    def block_rows(self, n_outputs: int, copies_features: bool) -> int:
        # A view is cut for BLAS, which has its own threads. A copy should stay in a core's cache.
        scale, least = (1, 256) if copies_features else (16, 1024)
        return max(scale * super().block_rows(n_outputs, True), least)

    def over_blocks(self, function: Callable[[slice], Sums], n_rows: int, size: int) -> Sums:
        if n_rows <= size:
            return function(slice(0, n_rows))
        blocks = spans(0, n_rows, size)
        tasks = spans(0, len(blocks), -(-len(blocks) // count_tasks(len(blocks) * 4e-4)))
        parts = in_parallel(lambda task: combined(map(function, blocks[task])), tasks)
        return combined(parts)

    def map_blocks(self, function: Callable[[slice], Sums], size: int) -> list[Sums]:
        return list(in_parallel(function, spans(0, self.n_rows, size)))

    def worth_compiling(self, job: Job) -> bool:
        many_updates = self.n_rows >= 16 * job.batch_size
        return many_updates or job.n_epochs * self.epoch_seconds(job) > _WORTH_COMPILING

    def tuned(self, job: Job) -> Rows:
        if not self.worth_compiling(job):
            return self
        from adaline_xp.backends.cpu.fused import fused

        return fused(self, job)


class ScipyRows(Sparse, NumpyRows):
    speed = Speed(3e-4, 2e-9, 6e-10)

    def worth_compiling(self, job: Job) -> bool:
        return not job.predicts and super().worth_compiling(job)


moved = to_host


def place(data: Data, coding: Coding, dtype: np.dtype[Any]) -> Rows:
    data = Data(*(None if part is None else to_host(part) for part in data))
    return (ScipyRows if is_sparse(data.X) else NumpyRows)(data, coding, dtype)


def devices() -> list[str]:
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return [f"{next(names, platform.processor() or platform.machine())}, {thread_limit()} threads"]

"""`Device`: how one library's arrays are made, fetched and worked through in blocks."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, Literal

import numpy as np

from adaline_xp._types import Array, Host, MaybeNone, Namespace
from adaline_xp.data.blocks import Sums, combined, spans
from adaline_xp.data.libraries import to_host
from adaline_xp.data.threads import count_tasks, in_parallel, serial_blas, thread_limit

#: What can run kernels: a CPU, a GPU with tensor cores through CuPy, XLA, or the library alone.
type Platform = Literal["cpu", "cuda", "xla", "xla on a gpu", "other"]


def wait_until(ready: Callable[[], bool]) -> None:
    """Wait for a device. Unlike a blocking read, this hears Ctrl-C."""
    while not ready():
        time.sleep(1e-3)


class Device:
    """One of any Array API library. `handle` is that library's own name for it."""

    platform: Platform = "other"
    #: The most elements in a temporary made from one block.
    block_elements = 1 << 22

    def __init__(self, xp: Namespace, handle: Any, backend: str) -> None:
        self.xp, self.handle, self.backend = xp, handle, backend

    def active(self) -> AbstractContextManager[Any]:
        """The context in which its arrays must be used."""
        return np.errstate(all="ignore")  # Overflow is looked for in the results.

    def free_bytes(self) -> int:
        """Unbounded, where the library does not say."""
        return sys.maxsize

    def put(self, array: Host) -> Array:
        return self.xp.asarray(array, device=self.handle)

    def get(self, array: Array) -> Host:
        return to_host(array)

    def get_all(self, *arrays: Array) -> tuple[Host, ...]:
        """With one wait for the device."""
        return tuple(map(self.get, arrays))

    def put_all(self, arrays: Iterable[Any]) -> list[Array | MaybeNone]:
        return [None if array is None else self.put(array) for array in arrays]

    def select(self, array: Array, at: slice | Array) -> Array:
        return array[at, ...] if isinstance(at, slice) else self.xp.take(array, at, axis=0)

    def block_rows(self, n_features: int, n_outputs: int, copies_features: bool) -> int:
        return max(1, self.block_elements // (n_outputs + n_features * copies_features))

    def map_blocks[Result](
        self, function: Callable[[slice], Result], blocks: Sequence[slice]
    ) -> list[Result]:
        return list(map(function, blocks))

    def sum_blocks(self, function: Callable[[slice], Sums], blocks: Sequence[slice]) -> Sums:
        return combined(map(function, blocks))


class HostDevice(Device):
    """NumPy, on the cores that the user allows."""

    platform = "cpu"
    block_elements = 1 << 18

    def put(self, array: Host) -> Array:
        return array

    def get(self, array: Array) -> Host:
        return np.asarray(array)

    def select(self, array: Array, at: slice | Array) -> Array:
        return array[at]  # `take` would first copy the whole of a strided array.

    def block_rows(self, n_features: int, n_outputs: int, copies_features: bool) -> int:
        # A view is cut for BLAS, which has its own threads. A copy should stay in a core's cache.
        scale, least = (1, 256) if copies_features else (16, 1024)
        return max(scale * super().block_rows(n_features, n_outputs, True), least)

    def map_blocks[Result](
        self, function: Callable[[slice], Result], blocks: Sequence[slice]
    ) -> list[Result]:
        return list(in_parallel(function, blocks))

    def sum_blocks(self, function: Callable[[slice], Sums], blocks: Sequence[slice]) -> Sums:
        tasks = spans(0, len(blocks), -(-len(blocks) // count_tasks(len(blocks) * 4e-4)))
        busy = len(tasks) > 1 and len(tasks) >= thread_limit()  # Then BLAS has no core to spare.
        with serial_blas(0, 0) if busy else nullcontext():
            return combined(in_parallel(lambda task: combined(map(function, blocks[task])), tasks))


HOST = HostDevice(np, "cpu", "numpy")

"""Copies host rows to a GPU at the speed of the bus, which reads only pinned memory."""

from __future__ import annotations

import contextlib
import itertools
import mmap
import operator
import sys
import weakref
from collections.abc import Iterable, Iterator
from typing import Any

import cupy
import cupyx
import numpy as np

from adaline_xp._types import Array, Host
from adaline_xp.data.blocks import spans
from adaline_xp.data.dataset import Arrays
from adaline_xp.data.threads import in_parallel, thread_limit

_PINNED_BYTES = 1 << 26


def _count(at: slice | Host) -> int:
    return len(at) if isinstance(at, np.ndarray) else int(at.stop - at.start)


class Conveyor:
    """While the bus empties one pinned buffer, all the cores fill the other."""

    def __init__(self, row_bytes: int) -> None:
        self.size = max(_PINNED_BYTES, row_bytes)
        buffers = [(cupyx.empty_pinned(self.size, np.uint8), cupy.cuda.Event()) for _ in range(2)]
        self.buffers = itertools.cycle(buffers)

    def copy(self, array: Host, at: slice | Host, out: Array, stream: Any) -> None:
        """Queue `out[...] = array[at]` on a stream."""
        for span in spans(0, len(out), self.size // (out.nbytes // len(out))):
            buffer, emptied = next(self.buffers)
            staged = buffer[: out[span].nbytes].view(array.dtype).reshape(out[span].shape)
            rows, which = (array[at][span], None) if isinstance(at, slice) else (array, at[span])

            def fill(
                part: slice, staged: Host = staged, rows: Host = rows, which: Any = which
            ) -> None:
                staged[part] = rows[part if which is None else which[part]]

            emptied.synchronize()
            n_parts = min(thread_limit(), 1 + staged.nbytes // (1 << 21))
            list(in_parallel(fill, spans(0, len(staged), -(-len(staged) // n_parts))))
            out[span].data.copy_from_host_async(staged.ctypes.data, staged.nbytes, stream)
            emptied.record(stream)


def upload(array: Host) -> Array:
    """A C-ordered copy on the current device."""
    if array.nbytes < _PINNED_BYTES // 4:
        return cupy.asarray(np.asarray(array, order="C"))
    out, stream = cupy.empty(array.shape, array.dtype), cupy.cuda.get_current_stream()
    conveyor = Conveyor(array[:1].nbytes)
    try:
        conveyor.copy(array, slice(None), out, stream)
    finally:
        stream.synchronize()
    return out


def _maps_a_file(array: Any) -> bool:
    base = getattr(array, "base", None)
    return isinstance(array, np.memmap | mmap.mmap) or (base is not None and _maps_a_file(base))


def _unpin(rows: Host) -> None:
    cupy.cuda.runtime.hostUnregister(rows.ctypes.data)


class Streamer:
    """Sends the rows of one fit, pass after pass.

    The cores fill a buffer more slowly than the bus empties it. So rows that come round again are
    pinned where they lie, until the fit ends.
    """

    def __init__(self) -> None:
        #: The first row of X that has been sent, and the first of those that are pinned.
        self.first_sent = self.first_pinned = sys.maxsize
        self.may_pin = True

    def _pin(self, X: Host) -> None:
        rows, self.may_pin = X[self.first_sent :], False
        if not rows.flags.c_contiguous or _maps_a_file(rows):
            return
        with contextlib.suppress(cupy.cuda.runtime.CUDARuntimeError):  # The system may refuse.
            cupy.cuda.runtime.hostRegister(rows.ctypes.data, rows.nbytes, 0)
            weakref.finalize(self, _unpin, rows).atexit = False
            self.first_pinned = self.first_sent

    def __call__(
        self, data: Arrays, selections: Iterable[slice | Host], size: int
    ) -> Iterator[Arrays]:
        """Each selection of at most `size` rows, on the device.

        The next travels while one is in use.
        """
        compute, bus = cupy.cuda.get_current_stream(), cupy.cuda.Stream(non_blocking=True)
        conveyor = Conveyor(max(part[:1].nbytes for part in data if part is not None))
        rooms = [data.map(lambda a: cupy.empty((size, *a.shape[1:]), a.dtype)) for _ in range(2)]
        vacated = [compute.record(), compute.record()]
        try:
            for number, at in enumerate(selections):
                piece = rooms[number % 2].map(operator.itemgetter(slice(_count(at))))
                if isinstance(at, slice):
                    if at.start == self.first_sent and self.may_pin:
                        self._pin(data.X)
                    self.first_sent = min(self.first_sent, at.start)
                bus.wait_event(vacated[number % 2])
                for array, out in zip(data, piece, strict=True):
                    if out is piece.X and isinstance(at, slice) and at.start >= self.first_pinned:
                        out.data.copy_from_host_async(data.X[at].ctypes.data, out.nbytes, bus)
                    elif array is not None and out is not None:
                        conveyor.copy(array, at, out, bus)
                compute.wait_event(bus.record())
                yield piece
                vacated[number % 2] = compute.record()
        finally:
            bus.synchronize()

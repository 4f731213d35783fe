"""Host rows that are too many for a device. What fits stays there, and the rest passes through."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any

from adaline_xp._types import Host
from adaline_xp.data import host
from adaline_xp.data.blocks import Sums, combined, spans
from adaline_xp.data.dataset import Arrays, InMemory
from adaline_xp.data.device import HOST
from adaline_xp.data.libraries import to_host

#: `(arrays, selections, most rows) -> each selection's rows on the device`.
Sender = Callable[[Arrays, Iterable[Any], int], Iterator[Arrays]]
_PIECE_BYTES = 1 << 28
#: What a solver may hold for each row on the device: its place in an order, its norm, its chance.
ROW_SCRATCH_BYTES = 32


def _row_bytes(arrays: Arrays) -> int:
    """With the row's scratch."""
    stored = sum(int(part.nbytes) for part in arrays if part is not None)
    return stored // len(arrays.X) + ROW_SCRATCH_BYTES


def _room(free: int) -> int:
    """What rows may take. The rest is for blocks, the curvature, and two pieces on their way."""
    return free - min(free // 2, max(4 << 30, free // 16))


def fits(arrays: Arrays, free_bytes: Callable[[], int]) -> bool:
    needed = _row_bytes(arrays) * len(arrays.X)
    return needed < 1 << 24 or needed <= _room(free_bytes())


class StreamedDataset:
    def __init__(
        self, arrays: Arrays, free: int, place: Callable[[Arrays], InMemory], send: Sender
    ) -> None:
        self.arrays = arrays = arrays.map(to_host)
        row_bytes, n_rows = _row_bytes(arrays), len(arrays.X)
        self.piece_rows = min(_PIECE_BYTES, free // 16) // row_bytes
        if not self.piece_rows:
            raise MemoryError(
                f"The device has {free} bytes free, which is too little for rows of {row_bytes}."
            )
        self._place, self._send = place, send
        self.kept = kept = place(arrays.map(lambda part: part[: _room(free) // row_bytes]))
        self.coding, self.dtype, self.backend = kept.coding, kept.dtype, kept.backend
        self.device = kept.device
        self.algebra = HOST
        self.shape = kept.shape._replace(
            n_rows=n_rows, n_stored=arrays.X.size, travel_seconds=arrays.X.itemsize * 1e-10
        )

    def active(self) -> AbstractContextManager[Any]:
        return self.kept.active()

    def like(self, arrays: Arrays) -> InMemory:
        return self.kept.like(arrays)

    def pieces(self, selections: Iterable[Any] | None = None) -> Iterator[InMemory]:
        """Each selection of at most `piece_rows` rows, by default of those that are not kept."""
        if selections is None:
            selections = spans(self.kept.shape.n_rows, self.shape.n_rows, self.piece_rows)
        return map(self._place, self._send(self.arrays, selections, self.piece_rows))

    def map_parts[Result](self, task: Callable[[InMemory], Result]) -> Sequence[Result]:
        return [task(self.kept), *map(task, self.pieces())]

    def reduce(
        self,
        function: Callable[..., Sums],
        *arrays: Host,
        sample: int | None = None,
        **options: Any,
    ) -> tuple[Host, ...]:
        if sample:
            local = host.place(self.arrays, self.coding, self.dtype)
            return local.reduce(function, *arrays, sample=sample, **options)
        parts = (piece for group in ([self.kept], self.pieces()) for piece in group)
        return combined(part.reduce(function, *arrays, **options) for part in parts)

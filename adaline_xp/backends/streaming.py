"""Host rows that are too many for a device. What fits stays there, and the rest passes through."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from adaline_xp._types import Array, Host, Namespace
from adaline_xp.backends.cpu.rows import NumpyRows
from adaline_xp.backends.libraries import to_host
from adaline_xp.backends.rows import (
    Data,
    Importance,
    Job,
    Ran,
    Rows,
    Stretch,
    Sums,
    combined,
    joined,
    spans,
)
from adaline_xp.rule.gradient import Block
from adaline_xp.rule.losses import Loss
from adaline_xp.rule.update import State, Steps

#: `(data, selections, most rows) -> each selection's rows on the device`.
Sender = Callable[[Data, Iterable[Any], int], Iterator[Data]]
_PIECE_BYTES = 1 << 28


def _bytes(data: Data) -> int:
    return sum(int(part.nbytes) for part in data if part is not None)


def _room(free: int) -> int:
    """What data may take. The rest is for scratch, and for two pieces on their way."""
    return free - min(free // 2, 4 << 30)


def fits(data: Data, free_bytes: Callable[[], int]) -> bool:
    return _bytes(data) < 1 << 24 or _bytes(data) <= _room(free_bytes())


class Streamed(Rows):
    def __init__(
        self, data: Data, free: int, rows_of: Callable[[Data], Rows], send: Sender
    ) -> None:
        data = Data(*(None if part is None else to_host(part) for part in data))
        row_bytes = _bytes(data) // len(data.X)
        self.size = min(_PIECE_BYTES, free // 16) // row_bytes
        if not self.size:
            raise MemoryError(
                f"The device has {free} bytes free, which is too little for rows of {row_bytes}."
            )
        kept = min(_room(free) // row_bytes, len(data.X))
        self.rows_of, self.send = rows_of, send
        self.resident = first = rows_of(
            Data(*(None if part is None else part[:kept] for part in data))
        )
        super().__init__(data, first.coding, first.dtype)
        self.job: Job | None = None
        self.xp = first.xp
        self.speed = first.speed._replace(element=data.X.itemsize * 1e-10)

    @property
    def backend(self) -> str:
        return self.resident.backend

    @property
    def device(self) -> Any:
        return self.resident.device

    def active(self) -> Any:
        return self.resident.active()

    def put(self, array: Host) -> Array:
        return self.resident.put(array)

    def like(self, data: Data, dtype: np.dtype[Any]) -> Rows:
        return self.resident.like(data, dtype)

    def on_host(self) -> Block:
        return NumpyRows(self.data, self.coding, self.dtype).on_host()

    def tuned(self, job: Job) -> Rows:
        rows = self.recast(Streamed)
        rows.job, rows.resident = (
            job._replace(n_epochs=1),
            self.resident.tuned(job._replace(n_epochs=1)),
        )
        return rows

    def _pieces(self, selections: Iterable[Any]) -> Iterator[Rows]:
        for data in self.send(self.data, selections, self.size):
            piece = self.rows_of(data)
            piece = piece if self.job is None else piece.tuned(self.job)
            yield piece
            self.algorithm = piece.algorithm

    def _all(self) -> Iterator[Rows]:
        yield self.resident
        yield from self._pieces(spans(self.resident.n_rows, self.n_rows, self.size))

    def reduce(self, function: Callable[..., Sums], *arrays: Host, **options: Any) -> Sums:
        if options.get("sample"):
            return NumpyRows(self.data, self.coding, self.dtype).reduce(
                function, *arrays, **options
            )
        return combined(piece.reduce(function, *arrays, **options) for piece in self._all())

    def largest_norm(self, centre: Host | None, scale: Host) -> float:
        return max(piece.largest_norm(centre, scale) for piece in self._all())

    @property
    def algebra(self) -> tuple[Namespace, Any]:
        return np, "cpu"

    def to_algebra(self, array: Array) -> Array:
        return to_host(array)

    def draw(self, importance: Importance | None, size: int) -> Block:
        def drawn(piece: Rows) -> Block:
            own = -(-size * piece.n_rows // self.n_rows)
            return Block(*map(to_host, piece.draw(importance, own)))

        return joined(np, map(drawn, self._all()))

    def gradient(
        self, loss: Loss, W: Array, centre: Array | None, batch: slice | Array | None = None
    ) -> Sums:
        if batch is None or (isinstance(batch, slice) and batch == slice(0, self.n_rows)):
            pieces = self._all()
        elif isinstance(batch, slice):
            pieces = self._pieces(spans(batch.start, batch.stop, self.size))
        else:
            batch = self.get(batch)
            pieces = self._pieces(batch[at] for at in spans(0, len(batch), self.size))
        return combined(piece.gradient(loss, W, centre) for piece in pieces)

    def run(
        self, job: Job, state: State, steps: Steps, centre: Array | None, stretch: Stretch
    ) -> Ran:
        size = job.batch_size
        if size > self.size or size == self.n_rows:
            return super().run(job, state, steps, centre, stretch)
        # Whole batches travel together, in the epoch's order, and train as an epoch of their own.
        cuts = spans(0, self.n_rows, self.size // size * size)
        costs = np.zeros((stretch.n_epochs, job.n_models))
        pace = np.broadcast_to(stretch.pace, (stretch.n_epochs, -(-self.n_rows // size), 2))
        for epoch in range(stretch.n_epochs):
            selections = (
                cuts if stretch.order is None else [stretch.order[epoch, at] for at in cuts]
            )
            for piece, at in zip(self._pieces(selections), cuts, strict=True):
                own = Stretch(1, pace[epoch : epoch + 1, at.start // size : -(-at.stop // size)])
                state, cost, _ = piece.run(
                    job._replace(batch_size=min(size, piece.n_rows)), state, steps, centre, own
                )
                costs[epoch] += cost[0]
        return Ran(state, costs)

"""Dense rows, run by the Numba loops."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from adaline_xp._types import Array, Host
from adaline_xp.backends.cpu import loops
from adaline_xp.backends.cpu.launch import SMALL, Compiled, aligned, frozen
from adaline_xp.backends.cpu.loops import RUN, Scratch, Source
from adaline_xp.backends.cpu.simd import VECTOR_BYTES
from adaline_xp.backends.cpu.team import BOARD_SIZE, CLOSED, Team
from adaline_xp.backends.cpu.threads import count_tasks, in_background, in_parallel, thread_limit
from adaline_xp.backends.cpu.training_loops import Model, train_batches, train_samples
from adaline_xp.backends.rows import Job, Ran, Speed, Stretch, Sums, combined, round_up, spans
from adaline_xp.rule.gradient import Block
from adaline_xp.rule.losses import Loss
from adaline_xp.rule.update import State, Steps

_TILE_BYTES, _MOST_TILE_BYTES = 1 << 12, 1 << 20
#: The least work in a part of a batch, and the most in a batch that a team shares.
_PART_SECONDS, _TEAM_SECONDS = 8e-6, 2e-2


class FusedRows(Compiled):
    speed = Speed(5e-8, 2e-10, 3e-11)

    def _dense_source(self, centre: Host | None, order: Host | None = None) -> Source:
        X, table = self.data.X, None
        if X.dtype.itemsize == 2 and X.dtype.kind not in "iu":
            table = np.arange(1 << 16, dtype=np.uint16).view(X.dtype)
            X = X.view(np.uint16)
        return self._source(
            frozen(X.view(np.uint8) if X.dtype == bool else X), table, centre, order
        )

    def _padded(self, n_outputs: int) -> tuple[int, int]:
        lanes = VECTOR_BYTES // self.dtype.itemsize
        return round_up(n_outputs, self._group(n_outputs)), round_up(1 + self.n_features, lanes)

    def _tile_scratch(self, shape: tuple[int, ...]) -> Scratch:
        n_outputs, width = shape
        # With few outputs the tile should stay in the first-level cache, and with many in the
        # second.
        fitting = min(_TILE_BYTES * (2 * n_outputs if n_outputs > 2 else 4), _MOST_TILE_BYTES) // (
            width * self.dtype.itemsize
        )
        n_rows = min(256, 1 << max(16, fitting).bit_length() - 1)
        return self._scratch(n_rows, width, n_outputs, shape)

    def _weights(self, W: Host) -> Host:
        weights = aligned(self._padded(len(W)), self.dtype)
        weights[: len(W), : W.shape[1]] = W
        return weights

    def _seconds(self, n_rows: int, n_outputs: int) -> float:
        each = self.speed.element + self.speed.product * n_outputs
        return n_rows * (self.n_features + 32) * each

    def _tasks(self, n_rows: int, n_outputs: int) -> int:
        # Setting a task up costs as much as some two hundred rows.
        return min(
            count_tasks(self._seconds(n_rows, n_outputs)), 1 << (n_rows // 128).bit_length() // 2
        )

    def _part_rows(self, n_rows: int, n_outputs: int) -> int:
        """The leader adds the parts up alone, so their number grows as the root of the rows."""
        worthwhile = max(1, int(self._seconds(n_rows, n_outputs) / _PART_SECONDS))
        n_parts = 1 << min(worthwhile.bit_length() - 1, (n_rows // 64).bit_length() // 2)
        return min(RUN, round_up(-(-n_rows // n_parts), 16))

    def gradient(
        self, loss: Loss, W: Array, centre: Array | None, batch: slice | Array | None = None
    ) -> Sums:
        batch = slice(0, self.n_rows) if batch is None else batch
        order = None if isinstance(batch, slice) else batch[None, :]
        start, stop = (batch.start, batch.stop) if isinstance(batch, slice) else (0, len(batch))
        n_models, m, width = W.shape
        if self.n_stored <= SMALL and self._tasks(stop - start, n_models * m) == 1:
            return super().gradient(loss, W, centre, batch)  # A rare call, not worth compiling for.
        source = self._dense_source(centre, order)
        weights = self._weights(W.reshape(-1, width))
        add_gradient = self._loop(
            loops.add_gradient, source, loss, variant=self._group(len(weights))
        )

        def part(at: slice) -> Sums:
            scratch, cost = self._tile_scratch(weights.shape), np.zeros(n_models)
            add_gradient(source, scratch, weights, scratch.spare, cost, at.start, at.stop)
            return scratch.total, cost

        size = -(-(stop - start) // self._tasks(stop - start, n_models * m))
        total, cost = combined(in_parallel(part, spans(start, stop, round_up(size, 16))))
        return total[: n_models * m, :width].reshape(W.shape), cost

    def run(
        self, job: Job, state: State, steps: Steps, centre: Array | None, stretch: Stretch
    ) -> Ran:
        n_models, m, width = state.W.shape
        long = job.batch_size > 1 and self._seconds(job.batch_size, n_models * m) > _TEAM_SECONDS
        if long or state.W.dtype != self.dtype:
            return super().run(job, state, steps, centre, stretch)
        shape = self._padded(n_models * m)
        cells = aligned((5, *shape), state.W.dtype)
        planes = cells[:, : n_models * m, :width].reshape(5, n_models, m, width)
        source = self._dense_source(centre, stretch.order)
        rest = cells, planes, job, state, steps, stretch
        if job.batch_size == 1:
            scratch = self._scratch(1, shape[1], shape[0], (0, 0))
            return self._train(train_samples, source, scratch, *rest)
        return self._train(train_batches, source, self._tile_scratch(shape), *rest, self._in_team)

    def _in_team(
        self,
        train: Callable[..., None],
        source: Source,
        scratch: Scratch,
        model: Model,
        size: int,
        first: int,
        last: int,
    ) -> None:
        shape = scratch.total.shape
        part_rows = self._part_rows(size, shape[0])
        n_parts = -(-size // part_rows)
        seconds = self._seconds(size, shape[0]) * (last - first)
        n_helpers = min(n_parts, thread_limit()) - 1 if seconds > 5e-4 else 0
        team = Team(
            aligned((BOARD_SIZE,), np.dtype(np.int64)),
            aligned((n_parts, *shape), self.dtype),
            np.zeros((n_parts, model.costs.shape[1] + 16)),
            part_rows,
            leads=False,
        )

        def work(own: Scratch, leads: bool = False) -> None:
            own = own._replace(skip=n_helpers * part_rows)
            train(source, own, model, size, first, last, team._replace(leads=leads))

        in_background(work, [self._tile_scratch(shape) for _ in range(n_helpers)])
        work(scratch, leads=True)
        team.board[CLOSED] = 1

    def map_blocks(self, function: Callable[[slice], Sums], size: int) -> list[Sums]:
        # No block of X is copied, so only the scores bound a block's size.
        n_outputs = self.coding.n_outputs
        share = -(-self.n_rows // self._tasks(self.n_rows, n_outputs))
        return super().map_blocks(function, max(16, min(share, self.block_elements // n_outputs)))

    def block_scores(self, at: slice, W: Array) -> Array:
        source, weights = self._dense_source(None), self._weights(W)
        z = np.empty((at.stop - at.start, len(W)), self.dtype)
        write_scores = self._loop(
            loops.write_scores, source, None, variant=self._group(len(weights))
        )
        write_scores(source, self._tile_scratch(weights.shape), weights, z, at.start)
        return z


class BlasRows(Compiled):
    """BLAS makes the two products, and only the loss between them is compiled."""

    def block_rows(self, n_outputs: int, copies_features: bool) -> int:
        return 4112  # Whole vectors, but no power of two, whose multiples would share cache sets.

    def block_gradient(self, loss: Loss, block: Block, W: Array, centre: Array | None) -> Sums:
        X, weights = block.X if centre is None else block.X - centre, W.reshape(-1, W.shape[2])
        weights, cost, count = weights.astype(self.dtype, copy=False), np.zeros(len(W)), len(X)
        scratch = self._scratch(round_up(count, 16), 1, len(weights), (0, 0))
        z = np.matmul(weights[:, 1:], X.T, out=scratch.Z[:, :count])
        z += weights[:, :1]
        source = self._source(np.empty((0, 0)), None, None, None, *block[1:])
        self._loop(loops.apply_loss, source, loss)(source, scratch, cost, 0, count)
        return np.column_stack([z.sum(axis=1, dtype=float), z @ X]).reshape(W.shape), cost

    def gradient(self, loss: Loss, W: Array, centre: Array | None, batch: Any = None) -> Sums:
        rows = self.recast(BlasRows)
        rows.read = rows._read_labels  # type: ignore[method-assign, assignment]
        return super(BlasRows, rows).gradient(loss, W, centre, batch)

    def _read_labels(self, at: slice | Array) -> Block:
        """Labels stay labels: the compiled loss expands them itself."""
        return Block(self.features(at), *(None if a is None else a[at] for a in self.data[1:]))

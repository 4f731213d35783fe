"""Dense rows, run by the Numba loops."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from adaline_xp._types import Array, Host
from adaline_xp.data.blocks import Sums, combined, round_up, spans
from adaline_xp.data.dataset import InMemory
from adaline_xp.data.threads import count_tasks, in_background, in_parallel, thread_limit
from adaline_xp.kernels.numba import loops
from adaline_xp.kernels.numba.launch import NumbaKernel, aligned_zeros, frozen
from adaline_xp.kernels.numba.loops import RUN, Scratch, Source
from adaline_xp.kernels.numba.simd import GROUPS, VECTOR_BYTES
from adaline_xp.kernels.numba.team import CLOSED, QUEUE_SIZE, Team
from adaline_xp.kernels.numba.training_loops import (
    L1,
    L2,
    RATE,
    VELOCITY,
    Model,
    W,
    train_batches,
    train_samples,
)
from adaline_xp.kernels.protocol import EpochChunk, EpochResult, Job
from adaline_xp.rule.gradient import Block
from adaline_xp.rule.update import Hyperparameters, State

#: An X of so few elements does not get loops compiled for its own layout.
_SMALL = 1 << 17
_TILE_BYTES, _MOST_TILE_BYTES = 1 << 12, 1 << 20
#: The least work in a part of a batch.
_PART_SECONDS = 8e-6


class _Dense(NumbaKernel):
    def __init__(self, data: InMemory, job: Job, centre: Host | None) -> None:
        super().__init__(data, job, centre)
        (X, y, weight), n_outputs = data.arrays, self.n_outputs
        X = np.ascontiguousarray(X, self.dtype) if X.size <= _SMALL else X
        self.source = self._source(X, y, weight, centre)
        # Each size is compiled apart, so only larger data get the one that suits them best.
        sizes = GROUPS if X.size > _SMALL // 4 else GROUPS[-1:]
        self.group = min(sizes, key=lambda size: round_up(n_outputs, size) * (1 + 1 / size))
        lanes = VECTOR_BYTES // self.dtype.itemsize
        self.padded = round_up(n_outputs, self.group), round_up(1 + self.n_features, lanes)

    def _tile_scratch(self, n_rows: int = 0) -> Scratch:
        n_outputs, width = self.padded
        # The tile should stay in the first-level cache or, with many outputs, in the second.
        room = min(_TILE_BYTES * (2 * n_outputs if n_outputs > 2 else 4), _MOST_TILE_BYTES)
        fitting = max(16, room // (width * self.dtype.itemsize))
        group, n_rows = (
            1 if n_rows else self.group,
            n_rows or min(256, 1 << fitting.bit_length() - 1),
        )
        scratch = self._scratch((n_rows, width), (n_outputs, n_rows), self.padded, group)
        scratch.tile[:, 0] = 1
        return scratch._replace(only_bias=self.job.only_bias)

    def _seconds(self, n_rows: int) -> float:
        return n_rows * (self.n_features + 32) * (2e-10 + 3e-11 * self.n_outputs)

    def _train(
        self,
        launch: Callable[[Model, Source, int, int], None],
        state: State,
        hyper: Hyperparameters,
        chunk: EpochChunk,
        update_seconds: float,
    ) -> EpochResult:
        job, cells = self.job, aligned_zeros((5, *self.padded), self.held)
        planes = cells[:, : self.n_outputs, : 1 + self.n_features].reshape(5, *self.weights_shape)
        given = {W: state.W, VELOCITY: state.velocity, RATE: hyper.rate, L2: hyper.l2, L1: hyper.l1}
        for plane, values in given.items():
            if values is not None:
                planes[plane] = values
        model = Model(
            cells=cells,
            rounded=cells[W] if self.held == self.dtype else self._laid_out(state.W),
            momentum=self.held.type(hyper.momentum or 0),
            factors=frozen(chunk.factors, self.held),
            costs=np.zeros((chunk.n_epochs, job.n_models)),
            scores=np.empty((self.n_rows * job.records, self.n_outputs), self.dtype),
        )
        self._run(functools.partial(launch, model), self.source, chunk, update_seconds)
        velocity = None if state.velocity is None else planes[VELOCITY].copy()
        scores = model.scores if job.records else None
        return EpochResult(State(planes[W].copy(), velocity), model.costs, scores)

    def _laid_out(self, W: Host) -> Host:
        weights = aligned_zeros(self.padded, self.dtype)
        weights[: self.n_outputs, : W.shape[-1]] = W.reshape(self.n_outputs, -1)
        return weights


class DenseGradient(_Dense):
    """Gives gradients or, for a job that predicts, scores."""

    def __init__(self, data: InMemory, job: Job, centre: Host | None) -> None:
        super().__init__(data, job, centre)
        weights, none = aligned_zeros(self.padded, self.dtype), slice(0, 0)
        if job.predicts:
            self._compile(
                loops.write_scores, self.source, self.group, lambda: self._z(weights, none)
            )
        else:
            self._compile(
                loops.add_gradient,
                self.source,
                self.group,
                lambda: self._sums(self.source, weights, none),
            )

    def _task_rows(self, n_rows: int) -> int:
        # Setting a task up costs as much as some two hundred rows.
        n_tasks = min(count_tasks(self._seconds(n_rows)), 1 << (n_rows // 128).bit_length() // 2)
        return round_up(-(-n_rows // n_tasks), 16)

    def _sums(self, source: Source, weights: Host, at: slice) -> Sums:
        scratch, cost = self._tile_scratch(), np.zeros(self.job.n_models)
        self.loop(
            source,
            scratch,
            weights,
            aligned_zeros(self.padded, self.dtype),
            cost,
            at.start,
            at.stop,
        )
        return cost, scratch.total

    def _of_batch(self, W: Array, batch: slice | Array) -> Sums:
        source, weights = self.source, self._laid_out(W)
        if not isinstance(batch, slice):
            source, batch = (
                source._replace(order=frozen(batch[None, :], np.intp)),
                slice(0, len(batch)),
            )
        tasks = spans(batch.start, batch.stop, self._task_rows(batch.stop - batch.start))
        cost, total = combined(in_parallel(lambda at: self._sums(source, weights, at), tasks))
        return cost, total[: self.n_outputs, : W.shape[2]].reshape(W.shape)

    def _z(self, weights: Host, at: slice) -> Host:
        z = np.empty((at.stop - at.start, self.n_outputs), self.dtype)
        self.loop(self.source, self._tile_scratch(), weights, z, at.start)
        return z

    def _scores_at(self, at: slice | Array, W: Array) -> Array:
        return self._z(self._laid_out(W), at)

    def _block_rows(self, copies_features: bool) -> int:
        # No block of X is copied, so only the scores bound a block's size.
        most = self.data.device.block_elements // self.n_outputs
        return max(16, min(self._task_rows(self.n_rows), most))


class DenseBatches(_Dense):
    """Whole epochs in one loop, in which a team of threads shares each batch."""

    def __init__(self, data: InMemory, job: Job, centre: Host | None) -> None:
        super().__init__(data, job, centre)
        self.size = size = job.rows_per_batch(self.n_rows)
        # The leader adds the parts up alone, so their number grows as the root of the rows.
        worthwhile = max(1, int(self._seconds(size) / _PART_SECONDS))
        n_parts = 1 << min(worthwhile.bit_length() - 1, (size // 64).bit_length() // 2)
        self.part_rows = min(RUN, round_up(-(-size // n_parts), 16))
        self._compile(train_batches, self.source, self.group, self._no_epochs)

    def _in_team(self, model: Model, source: Source, first: int, last: int) -> None:
        n_parts = -(-self.size // self.part_rows)
        long = self._seconds(self.size) * (last - first) > 5e-4
        n_helpers = min(n_parts, thread_limit()) - 1 if long else 0
        team = Team(
            work_queue=aligned_zeros((QUEUE_SIZE,), np.dtype(np.int64)),
            sums=aligned_zeros((n_parts, *self.padded), self.dtype),
            costs=np.zeros((n_parts, model.costs.shape[1] + 16)),
            part_rows=self.part_rows,
            leads=False,
        )

        def work(own: Scratch, leads: bool = False) -> None:
            own = own._replace(skip=n_helpers * self.part_rows)
            self.loop(source, own, model, self.size, first, last, team._replace(leads=leads))

        if n_helpers:
            in_background(work, [self._tile_scratch() for _ in range(n_helpers)])
        work(self._tile_scratch(), leads=True)
        team.work_queue[CLOSED] = 1

    def run_epochs(self, state: State, hyper: Hyperparameters, chunk: EpochChunk) -> EpochResult:
        seconds = self._seconds(self.size + 8)
        return self._train(self._in_team, state, hyper, chunk, seconds)


class DenseSamples(_Dense):
    """Whole epochs of per-sample updates in one loop."""

    def __init__(self, data: InMemory, job: Job, centre: Host | None) -> None:
        super().__init__(data, job, centre)
        self._compile(train_samples, self.source, None, self._no_epochs)

    def run_epochs(self, state: State, hyper: Hyperparameters, chunk: EpochChunk) -> EpochResult:
        def launch(model: Model, source: Source, first: int, last: int) -> None:
            self.loop(source, self._tile_scratch(1), model, first, last)

        return self._train(launch, state, hyper, chunk, self._seconds(8))


class AroundBlas(NumbaKernel):
    """BLAS makes the two products, and only the loss between them is compiled."""

    def __init__(self, data: InMemory, job: Job, centre: Host | None) -> None:
        super().__init__(data, job, centre)
        block, zeros = self._read(slice(0, 1)), np.zeros(self.weights_shape, self.dtype)
        self._compile(
            loops.apply_loss, self._targets(block), None, lambda: self._of_block(block, zeros)
        )

    def _targets(self, block: Block) -> Source:
        return self._source(np.empty((0, 0)), block.Y, block.weight)

    def _block_rows(self, copies_features: bool) -> int:
        return 4112  # Whole vectors, but no power of two, whose multiples would share cache sets.

    def _read(self, at: slice | Array) -> Block:
        """Labels stay labels: the compiled loss expands them itself."""
        y: Any = self.data.arrays.y
        return self.data.read(at, targets=False)._replace(Y=y[at])

    def _of_block(self, block: Block, W: Array) -> Sums:
        X = block.X if self.centre is None else block.X - self.centre
        weights, cost = W.reshape(-1, W.shape[2]).astype(self.dtype, copy=False), np.zeros(len(W))
        scratch = self._scratch((0, 0), (len(weights), round_up(len(X), 16)), (0, 0))
        z = np.matmul(weights[:, 1:], X.T, out=scratch.Z[:, : len(X)])
        z += weights[:, :1]
        self.loop(self._targets(block), scratch, cost, 0, len(X))
        return cost, np.column_stack([z.sum(axis=1, dtype=float), z @ X]).reshape(W.shape)

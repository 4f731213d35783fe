"""Runs another kernel on each part of the rows, and adds up what they give."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from adaline_xp._types import Array
from adaline_xp.data.blocks import Sums, combined, spans
from adaline_xp.data.dataset import Dataset, InMemory
from adaline_xp.data.streamed import StreamedDataset
from adaline_xp.kernels.protocol import EpochChunk, EpochResult, Job, Kernel
from adaline_xp.kernels.reference import loop_over_batches
from adaline_xp.rule.update import Hyperparameters, State

#: Makes the kernel for one part. It is sent to Dask's workers.
Builder = Callable[[InMemory, Job], Kernel]


def _of_part(build: Builder, job: Job, W: Array, part: InMemory) -> tuple[Sums, str]:
    kernel = build(part, job)
    device = kernel.data.device
    return tuple(map(device.get, kernel.value_and_grad(device.put(W)))), kernel.algorithm


class RemoteKernel:
    """For Dask. The weights are on the host, and every batch is all rows."""

    algorithm = "plain"

    def __init__(self, data: Dataset, job: Job, build: Builder) -> None:
        self.data, self.job = data, job
        self._task = functools.partial(_of_part, build, job._replace(n_epochs=1))

    def value_and_grad(self, W: Array, batch: Any = None) -> tuple[Array, Array]:
        parts = self.data.map_parts(functools.partial(self._task, W))
        self.algorithm = parts[0][1]
        cost, gradient = combined(sums for sums, _ in parts)
        return cost, gradient

    def run_epochs(self, state: State, hyper: Hyperparameters, chunk: EpochChunk) -> EpochResult:
        return loop_over_batches(self.data, self.job, self.value_and_grad, state, hyper, chunk)


class StreamedKernel:
    """The weights stay on the device, so the next piece travels while one is computed."""

    def __init__(
        self, data: StreamedDataset, job: Job, build: Builder, build_gradient: Builder
    ) -> None:
        self.data, self.job, self.build, self.build_gradient = data, job, build, build_gradient
        self.batch_size = job.rows_per_batch(data.shape.n_rows)
        #: Whether whole batches travel together, and train as an epoch of their own.
        self.grouped = self.batch_size <= data.piece_rows and self.batch_size < data.shape.n_rows
        self._whole = job._replace(batch_size=None, update=None, n_epochs=1, shuffled=False)
        self.kept = build_gradient(data.kept, self._whole._replace(n_epochs=job.n_epochs))
        self.algorithm = self.kept.algorithm

    def _kernels(self, selections: Iterable[Any] | None) -> Iterator[Kernel]:
        return (self.build_gradient(piece, self._whole) for piece in self.data.pieces(selections))

    def _of_batch(self, W: Array, batch: slice | Array) -> Sums:
        size = self.data.piece_rows
        if not isinstance(batch, slice):
            kernels = self._kernels(batch[at] for at in spans(0, len(batch), size))
        elif batch != slice(0, self.data.shape.n_rows):
            kernels = self._kernels(spans(batch.start, batch.stop, size))
        else:
            kernels = itertools.chain([self.kept], self._kernels(None))
        return combined(kernel.value_and_grad(W) for kernel in kernels)

    def value_and_grad(self, W: Array) -> tuple[Array, Array]:
        cost, gradient = self._of_batch(W, slice(0, self.data.shape.n_rows))
        return cost, gradient

    def run_epochs(self, state: State, hyper: Hyperparameters, chunk: EpochChunk) -> EpochResult:
        if not self.grouped:
            return loop_over_batches(self.data, self.job, self._of_batch, state, hyper, chunk)
        size, n_rows = self.batch_size, self.data.shape.n_rows
        per_epoch, length = -(-n_rows // size), self.data.piece_rows // size * size
        job = self.job._replace(n_epochs=1, shuffled=False)
        costs = np.zeros((chunk.n_epochs, job.n_models))
        factors = np.broadcast_to(chunk.factors, (chunk.n_epochs, per_epoch, 2))
        for epoch in range(chunk.n_epochs):
            batches = chunk.batches(per_epoch, epoch)
            cuts = spans(batches.start * size, min(batches.stop * size, n_rows), length)
            selections = cuts if chunk.order is None else [chunk.order[epoch, at] for at in cuts]
            for piece, at in zip(self.data.pieces(selections), cuts, strict=True):
                own = factors[epoch : epoch + 1, at.start // size : -(-at.stop // size)]
                state, cost, _ = self.build(piece, job).run_epochs(state, hyper, EpochChunk(1, own))
                costs[epoch] += cost[0]
        return EpochResult(state, costs)

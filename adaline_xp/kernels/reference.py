"""The rule itself, run eagerly on any Array API library. Every other kernel is held to it."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from adaline_xp._types import Array, Host, MaybeNone
from adaline_xp.data.blocks import Sums, combined, spans
from adaline_xp.data.dataset import Dataset, InMemory
from adaline_xp.kernels.protocol import EpochChunk, EpochResult, Job
from adaline_xp.rule import gradient as rule
from adaline_xp.rule.gradient import Block
from adaline_xp.rule.update import Hyperparameters, State, update


def loop_over_batches(
    data: Dataset,
    job: Job,
    value_and_grad: Callable[[Array, slice | Array], Sums],
    state: State,
    hyper: Hyperparameters,
    chunk: EpochChunk,
) -> EpochResult:
    """The epochs in Python, for a kernel that gives the cost and gradient of a batch.

    A batch is a slice, or some of the chunk's order, wherever the kernel has put that.
    """
    device, n_rows, costs = data.device, data.shape.n_rows, []
    factors, order = device.put(chunk.factors), chunk.order
    batches = spans(0, n_rows, job.rows_per_batch(n_rows))
    nesterov = job.update is not None and job.update.nesterov
    nothing = device.put(np.zeros(job.n_models))
    for epoch in range(chunk.n_epochs):
        total = nothing
        for number in chunk.batches(len(batches), epoch):
            span = batches[number]
            cost, gradient = value_and_grad(state.W, span if order is None else order[epoch, span])
            own = factors[epoch % factors.shape[0], number % factors.shape[1], :]
            state = update(device.xp, state, gradient, hyper, own, nesterov)
            total = cost if total is nothing else total + cost
        costs.append(total)
    return EpochResult(state, device.get(device.xp.stack(costs)))


class ReferenceKernel:
    algorithm = "plain"

    def __init__(self, data: InMemory, job: Job, centre: Host | None) -> None:
        self.data, self.job, self.xp, self.n_rows = data, job, data.device.xp, data.shape.n_rows
        self.centre: Array | MaybeNone = None if centre is None else data.device.put(centre)
        self._all = slice(0, self.n_rows)

    @functools.cached_property
    def _converts(self) -> bool:
        return bool(self.data.arrays.X.dtype != getattr(self.xp, self.data.shape.dtype))

    def _block_rows(self, copies_features: bool) -> int:
        n_outputs = self.job.n_models * self.data.shape.n_outputs
        return self.data.block_rows(n_outputs, copies_features or self._converts)

    @functools.cached_property
    def _only_block(self) -> Block | None:
        """Rows that make one block are read once."""
        fits = self.n_rows <= self._block_rows(self.centre is not None)
        return self._read(self._all) if fits else None

    def _read(self, at: slice | Array) -> Block:
        return self.data.read(at)

    def _of_block(self, block: Block, W: Array) -> Sums:
        folds = self.data.shape.sparse and self.centre is not None
        function = rule.folded_value_and_grad if folds else rule.stacked_value_and_grad
        return function(self.xp, block, W, self.centre, loss=self.job.loss.function)

    def _of_batch(self, W: Array, batch: slice | Array) -> Sums:
        """A batch is a slice, or an array of positions."""
        if not isinstance(batch, slice):
            blocks = [batch[at] for at in spans(0, batch.shape[0], self._block_rows(True))]
        elif batch == self._all and self._only_block:
            return self._of_block(self._only_block, W)
        else:
            blocks = spans(batch.start, batch.stop, self._block_rows(self.centre is not None))
        return combined(self._of_block(self._read(at), W) for at in blocks)

    def value_and_grad(self, W: Array) -> tuple[Array, Array]:
        cost, gradient = self._of_batch(W, self._all)
        return cost, gradient

    def run_epochs(self, state: State, hyper: Hyperparameters, chunk: EpochChunk) -> EpochResult:
        scores: list[Array] = []

        def recording(W: Array, batch: slice | Array) -> Sums:
            scores.append(self._scores_at(batch, W[0, ...]))
            return self._of_batch(W, batch)

        function = recording if self.job.records else self._of_batch
        chunk = chunk._replace(order=self.data.device.put_all([chunk.order])[0])
        result = loop_over_batches(self.data, self.job, function, state, hyper, chunk)
        return result._replace(scores=self.xp.concat(scores)) if scores else result

    def _scores_at(self, at: slice | Array, W: Array) -> Array:
        return rule.scores(self.xp, self.data.read(at, targets=False).X, W)

    def scores(self, W: Host, finish: Callable[..., Array], **options: Any) -> tuple[Array, bool]:
        xp, weights = self.xp, self.data.device.put(W)

        def part(at: slice) -> Sums:
            z = self._scores_at(at, weights)
            return finish(xp, z, **options), xp.count_nonzero(xp.isfinite(z[:, 0])) == z.shape[0]

        if self.n_rows == 1 or (size := self._block_rows(False)) >= self.n_rows:
            result, finite = part(self._all)
            return result, bool(finite)
        parts = self.data.device.map_blocks(part, spans(0, self.n_rows, size))
        results, flags = zip(*parts, strict=True)
        return xp.concat(results), all(flags)

"""Takes gradients and makes updates with the kernels of one spec."""

from __future__ import annotations

import functools
from collections.abc import Hashable
from typing import Any

import numpy as np

from adaline_xp._types import Array, Host
from adaline_xp.data.blocks import Sums, spans
from adaline_xp.data.device import wait_until
from adaline_xp.kernels.protocol import EpochChunk, EpochResult, Job
from adaline_xp.kernels.traced import update_program
from adaline_xp.kernels.tracing import Program
from adaline_xp.kernels.triton import passes, tiles
from adaline_xp.kernels.triton.compiler import Call, Gpu, Launch
from adaline_xp.kernels.triton.programs import small_updates, update
from adaline_xp.kernels.triton.spec import Model, Source, Spec
from adaline_xp.rule.update import Hyperparameters, State

#: The updates queued at a time. The host waits between such runs in a way that hears Ctrl-C.
_QUEUED = 1 << 15


class Engine:
    """The kernels, bound to one set of rows. It keeps the weights in an array of its own."""

    def __init__(self, gpu: Gpu, spec: Spec, source: Source, job: Job) -> None:
        self.gpu, self.spec, self.source, self.job = gpu, spec, source, job
        self.W = gpu.xp.empty((spec.n_models, spec.m, 1 + spec.n), spec.held)
        self.small_updates = job.update and tiles.small_updates(
            spec, source.batch_size, job.records
        )

    def prepare(self) -> Hashable:
        """Compile, or raise `Unsuitable`. Gives the tile that was chosen."""
        return self.small_updates or self._pass.tile

    def _update(self, model: Model, program: Program) -> list[Launch]:
        apply_update = self._over_cells(update.apply_update, (self.source, model), program)
        return [*self._pass.launches, apply_update]

    @functools.cached_property
    def _pass(self) -> passes.Pass:
        return passes.gradient(self.gpu, self.spec, self.source, self.W)

    def _over_cells(self, kernel: Any, arguments: tuple[Any, ...], *constants: Any) -> Launch:
        spec, partial_sums = self.spec, self._pass.partial_sums
        tile = tiles.cells(len(partial_sums))
        call = Call(kernel, (partial_sums, len(partial_sums), *arguments), (*constants, spec, tile))
        return self.gpu.bind(call, -(-spec.outputs * (spec.n + 2) // tile.cells))

    @functools.cached_property
    def _total(self) -> tuple[Array, Launch]:
        total = self.gpu.xp.empty((self.spec.n_models, self.spec.m, self.spec.n + 2))
        return total, self._over_cells(update.add_partial_sums, (total,))

    def value_and_grad(self, W: Array) -> Sums:
        self.W[...] = W
        total, add_partial_sums = self._total
        for launch in (*self._pass.launches, add_partial_sums):
            launch()
        return total[..., -1].sum(axis=1), total[..., :-1].copy()

    def _follow(self, order: Host) -> None:
        """The bound kernels point at one array of row numbers, kept while it is big enough."""
        order = self.gpu.xp.asarray(order, np.int64).ravel()
        if self.source.order is self.source.counter or len(self.source.order) < len(order):
            self.source = self.source._replace(order=order)
            vars(self).pop("_pass", None)
        else:
            self.source.order[: len(order)] = order

    def run_epochs(self, state: State, hyper: Hyperparameters, chunk: EpochChunk) -> EpochResult:
        gpu, xp, spec, job = self.gpu, self.gpu.xp, self.spec, self.job
        if chunk.order is not None:
            self._follow(chunk.order)
        source = self.source
        updates = chunk.updates(-(-source.n_rows // source.batch_size))
        source.counter.fill(updates.start)
        self.W[...] = state.W
        terms = xp.zeros((3, spec.n_models, 1, 1 + spec.n), spec.held)
        for plane, values in enumerate((hyper.rate, hyper.l2, hyper.l1)):
            if values is not None:
                terms[plane] = values
        model = Model(
            W=self.W,
            velocity=xp.zeros_like(self.W) if state.velocity is None else state.velocity.copy(),
            terms=terms,
            momentum=terms if hyper.momentum is None else hyper.momentum,
            factors=xp.ascontiguousarray(xp.asarray(chunk.factors, spec.held)),
            factor_epochs=chunk.factors.shape[0],
            factor_batches=chunk.factors.shape[1],
            costs=xp.zeros((chunk.n_epochs, spec.n_models, spec.m)),
        )
        scores = xp.empty((source.n_rows if job.records else 1, spec.outputs), spec.dtype)
        program = update_program(job.update)
        tile, graphs = self.small_updates, []
        launches = [] if tile else self._update(model, program)
        for at in spans(updates.start, updates.stop, _QUEUED):
            if at.start > updates.start:
                wait_until(gpu.idle)
            if tile:
                arguments = source, model, scores, at.start, at.stop
                call = Call(
                    small_updates.small_updates, arguments, (program, spec, tile), tile.warps
                )
                gpu.bind(call, 1)()
            elif self._pass.calls_cublas:  # Which no graph can hold.
                for launch in launches * (at.stop - at.start):
                    launch()
            else:
                graphs.append(gpu.repeat(launches, at.stop - at.start))
        state = State(self.W.copy(), None if state.velocity is None else model.velocity)
        chunk.meanwhile()
        return EpochResult(state, gpu.get(model.costs).sum(axis=2), scores if job.records else None)

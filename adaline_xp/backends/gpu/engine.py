"""Takes gradients and makes updates with the kernels of one spec."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from adaline_xp._types import Array, Host
from adaline_xp.backends import traced
from adaline_xp.backends.gpu import passes, tiles
from adaline_xp.backends.gpu.compiler import Call
from adaline_xp.backends.gpu.kernels import resident, update
from adaline_xp.backends.gpu.spec import Model, Source, Spec
from adaline_xp.backends.rows import Data, Job, Ran, Stretch, Sums, spans, wait_until
from adaline_xp.backends.tracing import Program
from adaline_xp.rule.update import State, Steps

#: The updates queued at a time. The host waits between such runs in a way that hears Ctrl-C.
_QUEUED = 1 << 15


def source_of(xp: Any, spec: Spec, data: Data, centre: Array | None, size: int) -> Source:
    X, counter = data.X, xp.zeros(2, np.int64)
    absent = counter.view(spec.dtype)
    y, weight, centre = (
        absent if a is None else xp.ascontiguousarray(a) for a in (*data[1:], centre)
    )
    row_stride, column_stride = (stride // (X.itemsize * spec.unit) for stride in X.strides)
    return Source(X, row_stride, column_stride, y, weight, centre, counter, len(X), size, counter)


def feature_moments(gpu: Any, spec: Spec, data: Data, shift: Host) -> Sums:
    """`statistics.feature_moments` of all rows."""
    source = source_of(gpu.xp, spec, data, None, len(data.X))
    lines = gpu.get(passes.column_statistics(gpu, spec, source, gpu.xp.asarray(shift)))
    return lines[0, 0], lines[1], lines[2]


class Engine:
    """The kernels, bound to one set of rows. It keeps the weights in an array of its own."""

    def __init__(self, gpu: Any, spec: Spec, data: Data, centre: Array | None, job: Job) -> None:
        self.gpu, self.spec, self.job = gpu, spec, job
        self.source = source_of(gpu.xp, spec, data, centre, job.batch_size)
        self.W = gpu.xp.empty((spec.n_models, spec.m, 1 + spec.n), spec.held)
        self.resident = tiles.resident(spec, job.batch_size, job.records)
        self.one_pass = tiles.one_pass(spec)

    @functools.cached_property
    def _columns(self) -> Array:
        xp, spec = self.gpu.xp, self.spec
        shift = self.source.centre.astype(float) if spec.centred else xp.zeros(spec.n)
        return passes.column_statistics(self.gpu, spec, self.source, shift)

    @functools.cached_property
    def takes_gradients(self) -> bool:
        if self.one_pass or not tiles.covers(self.spec):
            return self.one_pass is not None
        return passes.splits_well(self.gpu.get(self._columns))

    @property
    def makes_updates(self) -> bool:
        return self.resident is not None or (not self.job.records and self.takes_gradients)

    def _update(self, model: Model, program: Program) -> list[Callable[[], None]]:
        settle = self._over_cells(update.settle, (self.source, model), program)
        return [*self._pass.launches, settle]

    @functools.cached_property
    def _pass(self) -> passes.Pass:
        if self.one_pass:
            return passes.few_outputs(self.gpu, self.spec, self.source, self.W, self.one_pass)
        whole = self.job.batch_size == self.source.n_rows and not self.spec.ordered
        keep = whole and self.job.n_epochs > 1
        largest = self._columns[5].astype(np.float32)
        return passes.many_outputs(self.gpu, self.spec, self.source, self.W, largest, keep)

    def _over_cells(
        self, kernel: Any, arguments: tuple[Any, ...], *constants: Any
    ) -> Callable[[], None]:
        spec, shares = self.spec, self._pass.shares
        tile = tiles.cells(len(shares))
        call = Call(kernel, (shares, len(shares), *arguments), (*constants, spec, tile))
        return self.gpu.bind(call, -(-spec.outputs * (spec.n + 2) // tile.cells))  # type: ignore[no-any-return]

    @functools.cached_property
    def _total(self) -> tuple[Array, Callable[[], None]]:
        total = self.gpu.xp.empty((self.spec.n_models, self.spec.m, self.spec.n + 2))
        return total, self._over_cells(update.add_shares, (total,))

    def gradient(self, W: Array) -> Sums:
        self.W[...] = W
        total, add_shares = self._total
        for launch in (*self._pass.launches, add_shares):
            launch()
        return total[..., :-1].copy(), total[..., -1].sum(axis=1)

    def _follow(self, order: Host) -> None:
        """The bound kernels point at one array of row numbers, kept while it is big enough."""
        order = self.gpu.xp.asarray(order, np.int64).ravel()
        if self.source.order is self.source.counter or len(self.source.order) < len(order):
            self.source = self.source._replace(order=order.copy())
            vars(self).pop("_pass", None)
        self.source.order[: len(order)] = order

    def run(self, state: State, steps: Steps, stretch: Stretch) -> Ran:
        gpu, xp, spec, job = self.gpu, self.gpu.xp, self.spec, self.job
        if stretch.order is not None:
            self._follow(stretch.order)
        source = self.source
        source.counter.fill(0)
        self.W[...] = state.W
        terms = xp.zeros((3, spec.n_models, 1, 1 + spec.n), spec.held)
        for plane, values in enumerate(steps[:3]):
            if values is not None:
                terms[plane] = values
        model = Model(
            self.W,
            xp.zeros_like(self.W) if state.velocity is None else state.velocity.copy(),
            terms,
            terms if steps.momentum is None else steps.momentum,
            xp.ascontiguousarray(xp.asarray(stretch.pace, spec.held)),
            stretch.pace.shape[0],
            stretch.pace.shape[1],
            xp.zeros((stretch.n_epochs, spec.n_models, spec.m)),
        )
        scores = xp.empty((source.n_rows if job.records else 1, spec.outputs), spec.dtype)
        program = traced.update_program(steps, job.nesterov)
        tile, graphs = self.resident, []
        launches = [] if tile else self._update(model, program)
        for at in spans(0, stretch.n_epochs * -(-source.n_rows // job.batch_size), _QUEUED):
            if at.start:
                wait_until(gpu.idle)
            if tile:
                arguments = source, model, scores, at.start, at.stop
                call = Call(resident.resident, arguments, (program, spec, tile), tile.warps)
                gpu.bind(call, 1)()
            else:
                graphs.append(gpu.repeat(launches, at.stop - at.start))
        state = State(self.W.copy(), None if state.velocity is None else model.velocity)
        return Ran(state, gpu.get(model.costs).sum(axis=2), scores if job.records else None)

"""Lays NumPy data out for the Numba loops, and launches them."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from adaline_xp._types import Array, Host
from adaline_xp.backends import traced
from adaline_xp.backends.cpu.compiler import compiled
from adaline_xp.backends.cpu.loops import Scratch, Source
from adaline_xp.backends.cpu.rows import NumpyRows
from adaline_xp.backends.cpu.simd import GROUPS
from adaline_xp.backends.cpu.sparse_loops import Csr
from adaline_xp.backends.cpu.training_loops import VELOCITY, Model, W
from adaline_xp.backends.rows import Job, Ran, Rows, Stretch, round_up, spans
from adaline_xp.backends.traced import loss_program
from adaline_xp.backends.tracing import Program
from adaline_xp.rule.losses import Loss
from adaline_xp.rule.update import State, Steps

#: An X of so few elements does not get loops compiled for its own layout.
SMALL = 1 << 17
#: Compiled code does not see Ctrl-C, so it returns this often.
_CALL_SECONDS = 0.1


def aligned(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Host:
    """Zeros that start on a cache line."""
    size = math.prod(shape) * dtype.itemsize
    raw = np.zeros(size + 64, np.uint8)
    skip = -raw.ctypes.data % 64
    return raw[skip : skip + size].view(dtype).reshape(shape)


def frozen(array: Array | None, dtype: Any = None, ndim: int = 1) -> Host:
    """A read-only view, or an empty array: either way of the one type that was compiled for."""
    view = np.empty((0,) * ndim, dtype) if array is None else np.asarray(array).view()
    if dtype is not None:
        view = np.ascontiguousarray(view, dtype)
    view.flags.writeable = False
    return view


class Compiled(NumpyRows):
    """What the dense and the sparse loops share."""

    algorithm = "fused"

    def tuned(self, job: Job) -> Rows:
        return self

    def _source(
        self, X: Any, table: Host | None, centre: Host | None, order: Host | None, *targets: Any
    ) -> Source:
        (y, weight), dtype = targets or self.data[1:], self.dtype
        labels, Y = (y, None) if y is not None and y.ndim == 1 else (None, y)
        return Source(
            X,
            None if table is None else frozen(table, dtype),
            frozen(np.zeros(self.n_features) if centre is None else centre, dtype),
            frozen(labels, np.int32),
            frozen(Y, dtype, 2),
            frozen(weight, dtype),
            frozen(order, np.intp, 2),
            float(self.coding.off),
        )

    def _group(self, n_outputs: int) -> int:
        """Each size is compiled apart, so only larger data get the one that suits them best."""
        sizes = GROUPS if self.n_stored > SMALL // 4 else GROUPS[-1:]
        return min(sizes, key=lambda size: round_up(n_outputs, size) * (1 + 1 / size))

    def _scratch(self, n_rows: int, width: int, n_outputs: int, total: tuple[int, ...]) -> Scratch:
        tile = aligned((n_rows, width), self.dtype)
        tile[:, :1] = 1
        Z, Y = (aligned((size, n_rows), self.dtype) for size in (n_outputs, self.coding.n_outputs))
        group = (0,) * (self._group(n_outputs) if n_rows > 1 and width > 1 else 1)
        spare = aligned(total if width > 1 else (0, 0), self.dtype)
        return Scratch(
            tile, Z, Y, np.zeros(n_rows, self.dtype), np.zeros(total), spare, np.full(1, -1), group
        )

    def _loop(
        self,
        loop: Callable[..., None],
        source: Source,
        loss: Loss | None,
        *more: Program,
        variant: Hashable = None,
    ) -> Any:
        arrays = source.X[:3] if isinstance(source.X, Csr) else [source.X]
        kinds = [
            (a.dtype.str, a.flags.c_contiguous, a.flags.f_contiguous, a.flags.aligned)
            for a in arrays
        ]
        programs = () if loss is None else (loss_program(loss), *more)
        return compiled(
            loop,
            programs,
            (self.dtype.str, variant, source.table is None, *kinds),
            loss is None or loss.built_in,
        )

    def _train(
        self,
        loop: Callable[..., None],
        source: Source,
        scratch: Scratch,
        cells: Host,
        planes: Host,
        job: Job,
        state: State,
        steps: Steps,
        stretch: Stretch,
        launch: Callable[..., None] = operator.call,
    ) -> Ran:
        """Run a whole stretch in `loop`. `planes` views `cells` in the layout of the weights."""
        for plane, values in zip(planes, (*state, *steps[:3]), strict=False):
            plane[...] = 0 if values is None else values
        n_outputs = job.n_models * self.coding.n_outputs
        model = Model(
            cells,
            cells.dtype.type(steps.momentum or 0),
            frozen(stretch.pace, cells.dtype),
            np.zeros((stretch.n_epochs, job.n_models)),
            np.empty((self.n_rows * job.records, n_outputs), self.dtype),
        )
        update = traced.update_program(steps, job.nesterov)
        train = self._loop(loop, source, job.loss, update, variant=(cells.dtype.str, scratch.group))
        n_batches = -(-self.n_rows // job.batch_size)
        seconds = self.epoch_seconds(job) / n_batches + self._sweep_seconds(steps, cells)
        for call in spans(0, stretch.n_epochs * n_batches, math.ceil(_CALL_SECONDS / seconds)):
            launch(train, source, scratch, model, job.batch_size, call.start, call.stop)
        state = State(planes[W].copy(), None if state.velocity is None else planes[VELOCITY].copy())
        return Ran(state, model.costs, model.scores if job.records else None)

    def _sweep_seconds(self, steps: Steps, cells: Host) -> float:
        return float(cells[0].size) * 2e-10

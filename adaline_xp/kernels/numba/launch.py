"""Lays NumPy data out for the Numba loops, and launches them."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from adaline_xp._types import Array, Host
from adaline_xp.data.blocks import spans
from adaline_xp.data.dataset import InMemory
from adaline_xp.kernels.clock import compiling
from adaline_xp.kernels.numba.compiler import compiled
from adaline_xp.kernels.numba.loops import Scratch, Source
from adaline_xp.kernels.numba.sparse_loops import Csr
from adaline_xp.kernels.protocol import EpochChunk, Job
from adaline_xp.kernels.reference import ReferenceKernel
from adaline_xp.kernels.traced import loss_program, update_program
from adaline_xp.kernels.tracing import Program
from adaline_xp.rule.update import Hyperparameters, State

#: Compiled code does not see Ctrl-C, so it returns this often.
_CALL_SECONDS = 0.1


def aligned_zeros(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Host:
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


class NumbaKernel(ReferenceKernel):
    """What the dense and the sparse loops share. `_compile` makes `loop` ready."""

    algorithm = "fused"
    loop: Callable[..., None]

    def __init__(self, data: InMemory, job: Job, centre: Host | None) -> None:
        super().__init__(data, job, centre)
        self.dtype, self.n_features = data.dtype, data.shape.n_features
        self.held = np.dtype(float) if job.wide_weights else data.dtype
        self.n_outputs = job.n_models * data.shape.n_outputs
        self.weights_shape = job.n_models, data.shape.n_outputs, 1 + self.n_features

    def _source(
        self, X: Any, y: Array | None, weight: Array | None, centre: Host | None = None
    ) -> Source:
        dtype, table = self.dtype, None
        if isinstance(X, np.ndarray):
            if X.dtype.itemsize == 2 and X.dtype.kind not in "iu":
                table = frozen(np.arange(1 << 16, dtype=np.uint16).view(X.dtype), dtype)
                X = X.view(np.uint16)
            X = frozen(X.view(np.uint8) if X.dtype == bool else X)
        labels, Y = (y, None) if y is not None and y.ndim == 1 else (None, y)
        return Source(
            X=X,
            table=table,
            centre=frozen(np.zeros(self.n_features) if centre is None else centre, dtype),
            labels=frozen(labels, np.int32),
            Y=frozen(Y, dtype, 2),
            weight=frozen(weight, dtype),
            order=frozen(None, np.intp, 2),
            off=float(self.data.coding.off),
        )

    def _scratch(
        self, tile: tuple[int, int], z: tuple[int, int], total: tuple[int, ...], group: int = 1
    ) -> Scratch:
        """From the shapes of the tile, of Z and of the total."""
        return Scratch(
            tile=aligned_zeros(tile, self.dtype),
            Z=aligned_zeros(z, self.dtype),
            Y=aligned_zeros((self.data.shape.n_outputs, z[1]), self.dtype),
            weight=np.zeros(z[1], self.dtype),
            total=np.zeros(total),
            held=np.full(1, -1),
            group=(0,) * group,
        )

    def _compile(
        self,
        loop: Callable[..., None],
        source: Source,
        variant: Hashable,
        rehearse: Callable[[], object],
        *more: Program,
    ) -> None:
        """`rehearse` calls the loop with nothing to do, so that any failure comes now."""
        job, X = self.job, source.X
        arrays = [X.values, X.columns, X.starts] if isinstance(X, Csr) else [X]
        kinds = [
            (a.dtype.str, a.flags.c_contiguous, a.flags.f_contiguous, a.flags.aligned)
            for a in arrays
        ]
        programs = [] if job.predicts else [loss_program(job.loss)]
        if loop.__name__.startswith("train") and job.update is not None:
            programs.append(update_program(job.update))
            variant = variant, self.held.str
        key = self.dtype.str, variant, source.table is None, *kinds
        self.loop = found = compiled(loop, (*programs, *more), key, job.loss.built_in)
        if not found.func.signatures:  # type: ignore[attr-defined]
            with compiling():
                rehearse()

    def _no_epochs(self) -> None:
        zeros = np.zeros(self.weights_shape, self.held)
        self.run_epochs(State(zeros), Hyperparameters(zeros), EpochChunk(0, np.ones((1, 1, 2))))

    def _run(
        self,
        launch: Callable[[Source, int, int], None],
        source: Source,
        chunk: EpochChunk,
        update_seconds: float,
    ) -> None:
        """Launch the updates of a whole chunk, some at a time."""
        if chunk.order is not None:
            source = source._replace(order=frozen(chunk.order, np.intp))
        per_epoch = -(-self.n_rows // self.job.rows_per_batch(self.n_rows))
        own, end = chunk.updates(per_epoch), chunk.n_epochs * per_epoch
        for call in spans(own.start, own.stop, math.ceil(_CALL_SECONDS / update_seconds)):
            launch(source, call.start, call.stop)
        if not own or own.stop < end:  # Lazy updates catch up at the end of a chunk.
            launch(source, end, end)

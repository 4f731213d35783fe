"""Lays NumPy data out for the Numba loops, and launches them."""

from __future__ import annotations

import functools
import math
import warnings
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from adaline_xp._types import Array, Host
from adaline_xp.backends import traced
from adaline_xp.backends.cpu import loops
from adaline_xp.backends.cpu.compiler import compiled
from adaline_xp.backends.cpu.loops import Model, Scratch, Source
from adaline_xp.backends.cpu.rows import NumpyRows, ScipyRows
from adaline_xp.backends.cpu.simd import GROUPS, VECTOR_BYTES
from adaline_xp.backends.cpu.sparse_loops import Csr, add_sparse_gradient, train_sparse
from adaline_xp.backends.cpu.threads import count_tasks, in_parallel
from adaline_xp.backends.rows import Job, Ran, Rows, Speed, Stretch, Sums, combined, round_up, spans
from adaline_xp.backends.traced import loss_program
from adaline_xp.backends.tracing import Program
from adaline_xp.errors import KernelWarning
from adaline_xp.rule.gradient import Block, recentred, uncentred
from adaline_xp.rule.losses import Loss
from adaline_xp.rule.update import State, Steps

#: With more weights than this, BLAS's products are faster than ours.
_MOST_WEIGHTS = 1 << 20
#: So small an X is copied into the usual layout, which saves compiling a loop for its own.
_TIDIED = 1 << 17
_TILE_BYTES, _MOST_TILE_BYTES = 1 << 12, 1 << 20
#: Compiled code does not see Ctrl-C, so it returns this often.
_CALL_SECONDS = 0.1


def fused(rows: NumpyRows, job: Job) -> Rows:
    """`rows`, run by the Numba loops if they suit the job."""
    sparse = isinstance(rows, ScipyRows)
    n_weights = job.n_models * rows.coding.n_outputs * rows.n_features
    large = not sparse and n_weights > _MOST_WEIGHTS and job.batch_size > 64
    if large and job.predicts:
        return rows
    try:
        loss_program(job.loss)
    except (AttributeError, TypeError, ValueError) as error:
        message = f"The loss cannot be compiled ({error}), so it runs on NumPy, which is slower."
        warnings.warn(message, KernelWarning, stacklevel=2)
        return rows
    rows = rows.recast(FusedSparseRows if sparse else BlasRows if large else FusedRows)
    if not sparse and rows.n_stored <= _TIDIED:
        rows.data = rows.data._replace(X=np.ascontiguousarray(rows.data.X, rows.dtype))
    return rows


def _aligned(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Host:
    """Zeros that start on a cache line."""
    size = math.prod(shape) * dtype.itemsize
    raw = np.zeros(size + 64, np.uint8)
    skip = -raw.ctypes.data % 64
    return raw[skip : skip + size].view(dtype).reshape(shape)


def _frozen(array: Array | None, dtype: Any = None, ndim: int = 1) -> Host:
    """A read-only view, or an empty array: either way of the one type that was compiled for."""
    view = np.empty((0,) * ndim, dtype) if array is None else np.asarray(array).view()
    if dtype is not None:
        view = np.ascontiguousarray(view, dtype)
    view.flags.writeable = False
    return view


class _Compiled(NumpyRows):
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
            None if table is None else _frozen(table, dtype),
            _frozen(np.zeros(self.n_features) if centre is None else centre, dtype),
            _frozen(labels, np.int32),
            _frozen(Y, dtype, 2),
            _frozen(weight, dtype),
            _frozen(order, np.intp, 2),
            float(self.coding.off),
        )

    def _group(self, n_outputs: int) -> int:
        """Each size is compiled apart, so only larger data get the one that suits them best."""
        sizes = GROUPS if self.n_stored > _TIDIED // 4 else GROUPS[-1:]
        return min(sizes, key=lambda size: round_up(n_outputs, size) * (1 + 1 / size))

    def _scratch(self, n_rows: int, width: int, n_outputs: int, total: tuple[int, ...]) -> Scratch:
        tile = _aligned((n_rows, width), self.dtype)
        tile[:, :1] = 1
        Z, Y = (_aligned((size, n_rows), self.dtype) for size in (n_outputs, self.coding.n_outputs))
        group = (0,) * (self._group(n_outputs) if n_rows > 1 and width > 1 else 1)
        spare = _aligned((2, *total) if width > 1 else (0, 0, 0), self.dtype)
        return Scratch(tile, Z, Y, np.zeros(n_rows, self.dtype), np.zeros(total), spare, group)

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
    ) -> Ran:
        """Run a whole stretch in `loop`. `planes` views `cells` in the layout of the weights."""
        for plane, values in zip(planes, (state.W, state.memory, *steps[:3]), strict=False):
            plane[...] = 0 if values is None else values
        n_outputs = job.n_models * self.coding.n_outputs
        model = Model(
            cells,
            cells.dtype.type(steps.momentum or 0),
            _frozen(stretch.pace, cells.dtype),
            np.zeros((stretch.n_epochs, job.n_models)),
            np.empty((self.n_rows * job.records, n_outputs), self.dtype),
            traced.status(np, state, steps) if state.guided else np.empty((0, 5)),
        )
        programs = traced.update_programs(state, steps, job.nesterov)
        train = self._loop(
            loop, source, job.loss, *programs, variant=(cells.dtype.str, scratch.group)
        )
        n_batches = -(-self.n_rows // job.batch_size)
        seconds = self.epoch_seconds(job) / n_batches + self._sweep_seconds(steps, cells)
        for call in spans(0, stretch.n_epochs * n_batches, math.ceil(_CALL_SECONDS / seconds)):
            train(source, scratch, model, job.batch_size, call.start, call.stop)
        state = traced.advanced(state, planes[loops.W], planes[loops.VELOCITY], model.status)
        return Ran(state, model.costs, model.scores if job.records else None)

    def _sweep_seconds(self, steps: Steps, cells: Host) -> float:
        return float(cells[0].size) * 2e-10


class FusedRows(_Compiled):
    speed = Speed(5e-8, 2e-10, 3e-11)

    def _dense_source(self, centre: Host | None, order: Host | None = None) -> Source:
        X, table = self.data.X, None
        if X.dtype.itemsize == 2 and X.dtype.kind not in "iu":
            table = np.arange(1 << 16, dtype=np.uint16).view(X.dtype)
            X = X.view(np.uint16)
        return self._source(
            _frozen(X.view(np.uint8) if X.dtype == bool else X), table, centre, order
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
        weights = _aligned(self._padded(len(W)), self.dtype)
        weights[: len(W), : W.shape[1]] = W
        return weights

    def _tasks(self, n_rows: int, n_outputs: int) -> int:
        each = self.speed.element + self.speed.product * n_outputs
        # Setting a task up costs as much as some two hundred rows.
        return min(
            count_tasks(n_rows * (self.n_features + 32) * each),
            1 << (n_rows // 128).bit_length() // 2,
        )

    def gradient(
        self, loss: Loss, W: Array, centre: Array | None, batch: slice | Array | None = None
    ) -> Sums:
        batch = slice(0, self.n_rows) if batch is None else batch
        order = None if isinstance(batch, slice) else batch[None, :]
        start, stop = (batch.start, batch.stop) if isinstance(batch, slice) else (0, len(batch))
        n_models, m, width = W.shape
        if self.n_stored <= _TIDIED and self._tasks(stop - start, n_models * m) == 1:
            return super().gradient(loss, W, centre, batch)  # A rare call, not worth compiling for.
        source = self._dense_source(centre, order)
        weights = self._weights(W.reshape(-1, width))
        add_gradient = self._loop(
            loops.add_gradient, source, loss, variant=self._group(len(weights))
        )

        def part(at: slice) -> Sums:
            scratch, cost = self._tile_scratch(weights.shape), np.zeros(n_models)
            add_gradient(source, scratch, weights, scratch.spare[0], cost, at.start, at.stop)
            return scratch.total, cost

        size = -(-(stop - start) // self._tasks(stop - start, n_models * m))
        total, cost = combined(in_parallel(part, spans(start, stop, round_up(size, 16))))
        return total[: n_models * m, :width].reshape(W.shape), cost

    def run(
        self, job: Job, state: State, steps: Steps, centre: Array | None, stretch: Stretch
    ) -> Ran:
        n_models, m, width = state.W.shape
        threaded = job.batch_size > 1 and self._tasks(job.batch_size, n_models * m) > 1
        if (
            threaded
            or steps.whitener is not None
            or not (state.guided or state.W.dtype == self.dtype)
        ):
            return super().run(job, state, steps, centre, stretch)
        cells = _aligned((6, *self._padded(n_models * m)), state.W.dtype)
        planes = cells[:, : n_models * m, :width].reshape(6, n_models, m, width)
        loop, shape = loops.train_guided if state.guided else loops.train_batches, cells[0].shape
        if job.batch_size == 1 and not state.guided:
            loop, scratch = loops.train_samples, self._scratch(1, shape[1], shape[0], (0, 0))
        else:
            scratch = self._tile_scratch(shape)
        source = self._dense_source(centre, stretch.order)
        return self._train(loop, source, scratch, cells, planes, job, state, steps, stretch)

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


class BlasRows(_Compiled):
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

    def read(self, at: slice | Array) -> Block:
        """Labels stay labels: the compiled loss expands them itself."""
        return Block(self.features(at), *(None if a is None else a[at] for a in self.data[1:]))


class FusedSparseRows(_Compiled, ScipyRows):
    speed = Speed(1e-7, 5e-9, 3e-9)

    @staticmethod
    def _rests(steps: Steps) -> bool:
        return steps.l2 is None and steps.l1 is None and steps.momentum is None

    def _sweep_seconds(self, steps: Steps, cells: Host) -> float:
        return 0.0 if self._rests(steps) else cells[0].size * 3e-9

    @functools.cached_property
    def _longest(self) -> int:
        return int(np.diff(self.data.X.indptr).max())

    def _csr(self, centre: Host | None, rests: bool) -> Csr:
        X, centred = self.data.X, np.flatnonzero([] if centre is None else centre)
        slots = np.zeros(self.n_features, np.intp)
        slots[centred] = np.arange(1, len(centred) + 1)
        lines = np.concatenate([[0], centred + 1, np.zeros(self._longest, np.intp)])
        values, columns, starts = map(_frozen, (X.data, X.indices, X.indptr))
        return Csr(
            values,
            columns,
            starts,
            lines,
            1 + len(centred),
            slots,
            np.zeros(len(lines), self.dtype),
            rests,
        )

    def gradient(
        self, loss: Loss, W: Array, centre: Array | None, batch: slice | Array | None = None
    ) -> Sums:
        batch = slice(0, self.n_rows) if batch is None else batch
        if not isinstance(batch, slice):
            return super().gradient(loss, W, centre, batch)
        # The centre is folded into the weights, where its terms cancel, so this runs in float64.
        longest, wide, W = self._longest, self.recast(FusedSparseRows), W.astype(float)
        wide.dtype = W.dtype
        weights = (
            (W if centre is None else uncentred(np, W, centre)).reshape(-1, W.shape[2]).T.copy()
        )
        source = wide._source(wide._csr(None, True), None, None, None)
        add_gradient = wide._loop(add_sparse_gradient, source, loss)

        def part(at: slice) -> Sums:
            scratch, cost = wide._scratch(1, 1, weights.shape[1], weights.shape), np.zeros(len(W))
            own = source.X._replace(
                lines=np.zeros(1 + longest, np.intp), entries=np.zeros(1 + longest)
            )
            add_gradient(source._replace(X=own), scratch, weights, cost, at.start, at.stop)
            return scratch.total, cost

        count = batch.stop - batch.start
        # Each task makes a dense gradient, so it must hold enough entries to pay for one.
        entries = count * (8 + self.n_stored / self.n_rows)
        tasks = min(
            count_tasks(entries * weights.shape[1] * 1e-9), 1 + int(entries / (8 * len(weights)))
        )
        total, cost = combined(
            in_parallel(part, spans(batch.start, batch.stop, -(-count // tasks)))
        )
        G = total.T.reshape(W.shape)
        return G if centre is None else recentred(np, G, centre), cost

    def run(
        self, job: Job, state: State, steps: Steps, centre: Array | None, stretch: Stretch
    ) -> Ran:
        if job.batch_size == self.n_rows or state.W.dtype != self.dtype:
            return super().run(job, state, steps, centre, stretch)
        csr, (n_models, m, width) = self._csr(centre, self._rests(steps)), state.W.shape
        cells = np.zeros((6, width, n_models * m), self.dtype)
        planes = cells.reshape(6, width, n_models, m).transpose(0, 2, 3, 1)
        source = self._source(csr, None, centre, stretch.order)
        scratch = self._scratch(1, 1, n_models * m, cells[0].shape)
        return self._train(train_sparse, source, scratch, cells, planes, job, state, steps, stretch)

"""CSR rows, run by the Numba loops."""

from __future__ import annotations

import functools
import operator
from typing import Any

import numpy as np

from adaline_xp._types import Array, Host
from adaline_xp.data.blocks import Sums, spans
from adaline_xp.data.dataset import InMemory
from adaline_xp.data.threads import count_tasks, in_parallel
from adaline_xp.kernels.numba.launch import NumbaKernel, frozen
from adaline_xp.kernels.numba.loops import Source
from adaline_xp.kernels.numba.sparse_loops import Csr, add_sparse_gradient, train_sparse
from adaline_xp.kernels.numba.training_loops import Model
from adaline_xp.kernels.protocol import EpochChunk, EpochResult, Job
from adaline_xp.rule.gradient import recentred, uncentred
from adaline_xp.rule.update import Hyperparameters, State


def _csr(X: Any, dtype: np.dtype[Any], centre: Host | None, rests: bool) -> Csr:
    centred = np.flatnonzero([] if centre is None else centre)
    slots = np.zeros(X.shape[1], np.intp)
    slots[centred] = np.arange(1, len(centred) + 1)
    lines = np.concatenate([[0], centred + 1, np.zeros(np.diff(X.indptr).max(), np.intp)])
    return Csr(
        values=frozen(X.data),
        columns=frozen(X.indices),
        starts=frozen(X.indptr),
        lines=lines,
        n_shared=1 + len(centred),
        slots=slots,
        entries=np.zeros(len(lines), dtype),
        rests=rests,
    )


class SparseGradient(NumbaKernel):
    """For a full batch. The centre is folded into the weights, where it cancels, hence float64."""

    def __init__(self, data: InMemory, job: Job, centre: Host | None) -> None:
        super().__init__(data, job, centre)
        (X, y, weight), self.dtype = data.arrays, np.dtype(float)
        self.source = self._source(_csr(X, self.dtype, None, True), y, weight)
        # Each task makes a dense gradient, so it must hold enough entries to pay for one.
        entries = 8 * self.n_rows + X.nnz
        n_tasks = min(count_tasks(entries * self.n_outputs * 1e-9), 1 + entries // (8 * X.shape[1]))
        self.tasks = spans(0, self.n_rows, -(-self.n_rows // n_tasks))
        none = np.zeros((1, self.n_outputs)), slice(0, 0)
        self._compile(add_sparse_gradient, self.source, None, lambda: self._sums(*none))

    def _sums(self, weights: Host, at: slice) -> Sums:
        scratch = self._scratch((1, self.n_outputs), (self.n_outputs, 32), weights.shape)
        cost = np.zeros(self.job.n_models)
        self.loop(self.source, scratch, weights, cost, at.start, at.stop)
        return cost, scratch.total

    def _of_batch(self, W: Array, batch: slice | Array) -> Sums:
        centre, W = self.centre, W.astype(float, copy=False)
        lines = (W if centre is None else uncentred(np, W, centre)).reshape(-1, W.shape[2])
        parts = in_parallel(
            functools.partial(self._sums, np.ascontiguousarray(lines.T)), self.tasks
        )
        cost, total = functools.reduce(lambda a, b: tuple(map(operator.iadd, a, b)), parts)
        G = total.T.reshape(W.shape)
        return cost, G if centre is None else recentred(np, G, centre)


class SparseBatches(NumbaKernel):
    def __init__(self, data: InMemory, job: Job, centre: Host | None) -> None:
        super().__init__(data, job, centre)
        X, y, weight = data.arrays
        self.rests = not any(job.update or ())
        self.source = self._source(_csr(X, self.dtype, centre, self.rests), y, weight, centre)
        self._compile(train_sparse, self.source, None, self._no_epochs)

    def run_epochs(self, state: State, hyper: Hyperparameters, chunk: EpochChunk) -> EpochResult:
        (n_models, m, width), size = self.weights_shape, self.job.rows_per_batch(self.n_rows)
        cells = np.zeros((6, width, self.n_outputs), self.dtype)
        planes = cells.reshape(6, width, n_models, m).transpose(0, 2, 3, 1)
        scratch = self._scratch((0, 0), (self.n_outputs, 1), cells[0].shape)

        def launch(source: Source, model: Model, first: int, last: int) -> None:
            self.loop(source, scratch, model, size, first, last)

        lines = size * (8 + self.data.shape.n_stored / self.n_rows) + (0 if self.rests else width)
        seconds = lines * (5e-9 + 3e-9 * self.n_outputs)
        return self._train(launch, self.source, cells, planes, state, hyper, chunk, seconds)

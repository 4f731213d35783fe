"""CSR rows, run by the Numba loops."""

from __future__ import annotations

import functools
import operator
from typing import Any

import numpy as np

from adaline_xp._types import Array, Host
from adaline_xp.data.blocks import Sums, round_up, spans
from adaline_xp.data.dataset import InMemory
from adaline_xp.data.threads import count_tasks, in_parallel
from adaline_xp.kernels.numba.launch import NumbaKernel, frozen
from adaline_xp.kernels.numba.lazy import Lines, backlog_for, kind_of
from adaline_xp.kernels.numba.loops import Source
from adaline_xp.kernels.numba.sparse_loops import Csr, add_sparse_gradient
from adaline_xp.kernels.numba.sparse_training import SparseModel, train_sparse
from adaline_xp.kernels.protocol import EpochChunk, EpochResult, Job
from adaline_xp.kernels.traced import loss_program
from adaline_xp.kernels.tracing import REDUCTIONS, trace
from adaline_xp.rule.gradient import recentred, uncentred
from adaline_xp.rule.update import Hyperparameters, State, UpdateTerms, l1_shrinkage

_SHRINKAGE = trace(lambda xp, w, l1, step: [l1_shrinkage(xp, w, l1, step)], 3)


def _csr(X: Any, dtype: np.dtype[Any], centre: Host | None) -> Csr:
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
    )


class SparseGradient(NumbaKernel):
    """For a full batch. The centre is folded into the weights, where it cancels, hence float64."""

    def __init__(self, data: InMemory, job: Job, centre: Host | None) -> None:
        super().__init__(data, job, centre)
        (X, y, weight), self.dtype = data.arrays, np.dtype(float)
        self.source = self._source(_csr(X, self.dtype, None), y, weight)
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
        self.source = self._source(_csr(X, self.dtype, centre), y, weight, centre)
        self.kind = kind_of(job.update or UpdateTerms(), job.automatic)
        # A loss that treats outputs apart can take those of one row as the lanes of a vector.
        apart = not any(name in REDUCTIONS for name, *_ in loss_program(job.loss).operations)
        self.in_lanes = apart and job.loss.built_in and job.n_models == 1 < self.n_outputs
        variant = self.kind, self.n_outputs == 1
        self._compile(train_sparse, self.source, variant, self._no_epochs, _SHRINKAGE)

    def _by_feature(self, W: Host | None) -> Host:
        if W is None:
            return np.empty((0, 0), self.held)
        return np.array(W.reshape(self.n_outputs, -1).T, self.held, order="C")

    def _terms(self, hyper: Hyperparameters) -> Host:
        given = hyper.rate, hyper.l2, hyper.l1
        uniform = all(part is None or (part[..., 1:] == part[..., 1:2]).all() for part in given)
        terms = np.zeros((2 if uniform else 1 + self.n_features, self.job.n_models, 3), self.held)
        for column, part in enumerate(given):
            if part is not None:
                terms[..., column] = part[:, 0, : len(terms)].T
        return terms

    def run_epochs(self, state: State, hyper: Hyperparameters, chunk: EpochChunk) -> EpochResult:
        size, factors = self.job.rows_per_batch(self.n_rows), frozen(chunk.factors, self.held)
        lines = Lines(
            W=self._by_feature(state.W),
            velocity=self._by_feature(state.velocity),
            terms=self._terms(hyper),
            momentum=self.held.type(hyper.momentum or 0),
            kind=(0,) * self.kind,
            lone=(0,) * (self.n_outputs == 1),
        )
        model = SparseModel(
            lines=lines,
            backlog=backlog_for(lines, factors),
            factors=factors,
            costs=np.zeros((chunk.n_epochs, self.job.n_models)),
            met=np.empty(len(lines.W), np.intp),
            scores=np.zeros(self.n_outputs, self.held),
            zeros=np.zeros(self.n_outputs, self.held),
            lanes=np.zeros((3, 1, round_up(self.n_outputs, 16) * self.in_lanes), self.dtype),
        )
        scratch = self._scratch((0, 0), (self.n_outputs, 1), lines.W.shape)

        def launch(source: Source, first: int, last: int) -> None:
            self.loop(source, scratch, model, size, first, last)

        n_lines = size * (8 + self.data.shape.n_stored / self.n_rows)
        n_lines += len(lines.W) * model.backlog.replays
        self._run(launch, self.source, chunk, n_lines * (5e-9 + 3e-9 * self.n_outputs))
        W, velocity = (
            part.T.reshape(self.weights_shape) if part.size else None
            for part in (lines.W, lines.velocity)
        )
        return EpochResult(State(W, velocity), model.costs)

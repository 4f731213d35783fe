"""CSR rows, run by the Numba loops."""

from __future__ import annotations

import functools
import itertools
import math
import operator
from typing import Any

import numpy as np

from adaline_xp._types import Array, Host
from adaline_xp.data.blocks import Sums, combined, round_up, spans
from adaline_xp.data.dataset import InMemory
from adaline_xp.data.threads import count_tasks, in_parallel, thread_limit
from adaline_xp.kernels.numba.launch import NumbaKernel, aligned_zeros, frozen
from adaline_xp.kernels.numba.lazy import Lines, backlog_for, kind_of
from adaline_xp.kernels.numba.loops import Source
from adaline_xp.kernels.numba.sparse_loops import Csr, Task, add_sparse_gradient
from adaline_xp.kernels.numba.sparse_simd import layout
from adaline_xp.kernels.numba.sparse_training import SparseModel, train_sparse
from adaline_xp.kernels.protocol import EpochChunk, EpochResult, Job
from adaline_xp.kernels.traced import loss_program
from adaline_xp.kernels.tracing import REDUCTIONS, trace
from adaline_xp.rule.gradient import recentred, uncentred
from adaline_xp.rule.update import Hyperparameters, State, UpdateTerms, l1_shrinkage

_SHRINKAGE = trace(lambda xp, w, l1, step: [l1_shrinkage(xp, w, l1, step)], 3)
#: The most numbers in a gradient that each task has for itself, and in a block's Δ.
_MOST_PRIVATE, _MOST_DELTAS = 1 << 18, 1 << 20
#: The rows whose loss is taken together.
_TILE = 32
#: The fewest entries of an average row that are worth a thread of their own.
_LEAST_ENTRIES = 4
_UNCUT = np.empty((0, 2), np.int32)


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
    """For a full batch. A centre is folded into the weights, where it cancels, hence float64.

    While a gradient fits in a core's cache, each task of rows has one of its own. A larger one is
    shared: the threads find Δ for a block of rows, and then each adds it to some of the columns.
    A column's terms are added in the order of the rows, however many threads there are.
    """

    def __init__(self, data: InMemory, job: Job, centre: Host | None) -> None:
        super().__init__(data, job, centre)
        X, y, weight = data.arrays
        self.dtype = data.dtype if centre is None else np.dtype(float)
        self.source = self._source(_csr(X, self.dtype, None), y, weight)
        n_lines = 1 + self.n_features
        self.width, forward = layout(n_lines, self.n_outputs, self.dtype.itemsize)
        total_width, backward = layout(n_lines, self.n_outputs, 8)
        self.total_shape, self.unrolling = (n_lines, total_width), (forward, backward)
        self.shared = math.prod(self.total_shape) > _MOST_PRIVATE and X.has_sorted_indices
        weights, none = np.zeros((1, 1), self.dtype), Task(0, 0, False, 0, 0, _UNCUT)
        total = np.zeros((1, 1))
        self._compile(
            add_sparse_gradient,
            self.source,
            self.unrolling,
            lambda: self._run_task(weights, total, total, none),
        )

    def _run_task(self, weights: Host, delta: Host, total: Host, task: Task) -> Sums:
        scratch = self._scratch((1, weights.shape[1]), (self.n_outputs, _TILE), (0, 0))
        cost, bias = np.zeros(self.job.n_models), np.zeros(self.n_outputs)
        scratch = scratch._replace(total=total)
        self.loop(self.source, scratch, weights, delta, cost, bias, task, *self.unrolling)
        return cost, bias

    def _row_tasks(self, rows: slice, least_entries: int) -> list[slice]:
        n_rows, starts = rows.stop - rows.start, self.source.X.starts
        entries = 8 * n_rows + int(starts[rows.stop] - starts[rows.start])
        n_tasks = min(count_tasks(entries * self.n_outputs * 1e-9), 1 + entries // least_entries)
        return spans(rows.start, rows.stop, -(-n_rows // n_tasks))

    def _private_sums(self, weights: Host) -> Sums:
        def sums(at: slice) -> Sums:
            total, delta = (
                aligned_zeros((size, self.total_shape[1]), np.dtype(float))
                for size in (self.total_shape[0], _TILE)
            )
            task = Task(at.start, at.stop, True, 0, self.n_features, _UNCUT)
            return *self._run_task(weights, delta, total, task), total

        # Each task must hold enough entries to pay for its gradient.
        parts = in_parallel(sums, self._row_tasks(slice(0, self.n_rows), 8 * self.n_features))
        return functools.reduce(lambda a, b: tuple(map(operator.iadd, a, b)), parts)

    @functools.cached_property
    def _column_ranges(self) -> list[tuple[int, int, Host]]:
        """One for each thread, with about equal numbers of entries, and room for its `cuts`."""
        columns = self.source.X.columns
        n_threads = min(thread_limit(), 1 + len(columns) // (_LEAST_ENTRIES * self.n_rows))
        if n_threads == 1:
            return [(0, self.n_features, _UNCUT)]
        sample = np.sort(columns[:: 1 + len(columns) // 4001])
        ends = sample[np.arange(1, n_threads) * len(sample) // n_threads].tolist()
        ranges = itertools.pairwise([0, *ends, self.n_features])
        return [(*own, np.full((self.n_rows, 2), -1, np.int32)) for own in ranges]

    def _shared_sums(self, weights: Host) -> Sums:
        width = self.total_shape[1]
        parts: list[Sums] = []
        total = aligned_zeros(self.total_shape, np.dtype(float))
        delta = aligned_zeros((min(self.n_rows, 1 + _MOST_DELTAS // width), width), total.dtype)
        run = functools.partial(self._run_task, weights, delta, total)
        for block in spans(0, self.n_rows, len(delta)):
            by_rows = [
                Task(at.start, at.stop, True, 0, 0, _UNCUT)
                for at in self._row_tasks(block, 1 << 14)
            ]
            parts += in_parallel(run, by_rows)
            by_columns = [Task(block.start, block.stop, False, *own) for own in self._column_ranges]
            list(in_parallel(run, by_columns))
        return *combined(parts), total

    def _of_batch(self, W: Array, batch: slice | Array) -> Sums:
        centre = self.centre
        raw = W if centre is None else uncentred(np, W.astype(float, copy=False), centre)
        weights = aligned_zeros((W.shape[2], self.width), self.dtype)
        weights[:, : self.n_outputs] = raw.reshape(self.n_outputs, -1).T
        cost, bias, total = (self._shared_sums if self.shared else self._private_sums)(weights)
        total[0, : self.n_outputs] = bias
        G = total[:, : self.n_outputs].T.reshape(W.shape)
        return cost, G if centre is None else recentred(np, G, centre)


class SparseBatches(NumbaKernel):
    def __init__(self, data: InMemory, job: Job, centre: Host | None) -> None:
        super().__init__(data, job, centre)
        X, y, weight = data.arrays
        self.source = self._source(_csr(X, self.dtype, centre), y, weight, centre)
        self.kind = kind_of(job.update or UpdateTerms(), job.automatic or job.penalty_varies)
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
        assert W is not None
        return EpochResult(State(W, velocity), model.costs)

"""CSR rows, run by the Numba loops."""

from __future__ import annotations

import functools

import numpy as np

from adaline_xp._types import Array, Host
from adaline_xp.backends.cpu.launch import Compiled, frozen
from adaline_xp.backends.cpu.rows import ScipyRows
from adaline_xp.backends.cpu.sparse_loops import Csr, add_sparse_gradient, train_sparse
from adaline_xp.backends.cpu.threads import count_tasks, in_parallel
from adaline_xp.backends.rows import Job, Ran, Speed, Stretch, Sums, combined, spans
from adaline_xp.rule.gradient import recentred, uncentred
from adaline_xp.rule.losses import Loss
from adaline_xp.rule.update import State, Steps


class FusedSparseRows(Compiled, ScipyRows):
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
        values, columns, starts = map(frozen, (X.data, X.indices, X.indptr))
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
        wide, W = self.recast(FusedSparseRows), W.astype(float, copy=False)
        wide.dtype = W.dtype
        weights = (W if centre is None else uncentred(np, W, centre)).reshape(-1, W.shape[2])
        weights = np.ascontiguousarray(weights.T)
        source = wide._source(wide._csr(None, True), None, None, None)
        add_gradient = wide._loop(add_sparse_gradient, source, loss)

        def part(at: slice) -> Sums:
            scratch, cost = wide._scratch(32, 1, weights.shape[1], weights.shape), np.zeros(len(W))
            scratch = scratch._replace(tile=np.empty((1, weights.shape[1])))
            add_gradient(source, scratch, weights, cost, at.start, at.stop)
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

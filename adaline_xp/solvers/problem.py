"""`Problem`: the data of a fit, and the job that its settings ask for."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from adaline_xp._types import Host
from adaline_xp.data.dataset import Dataset
from adaline_xp.data.libraries import to_host
from adaline_xp.kernels.protocol import Job
from adaline_xp.rule.update import UpdateTerms
from adaline_xp.settings import Settings
from adaline_xp.solvers.factor import Factor


class Problem(NamedTuple):
    data: Dataset
    total_weight: float
    #: ΣsY²/2, the cost of saying nothing, which sets the scale of divergence and of rounding.
    null_cost: float
    target_means: Callable[[], Host]
    #: How many observations the weighted rows amount to.
    n_observations: float
    #: Gives the factor of the rows, if there is a quicker way to it than a pass over them.
    factor: Callable[[], Factor] | None = None

    def heaviest_batch(self, size: int) -> float:
        """The most sample weight that so many rows can have."""
        weight = self.data.arrays.weight
        if size == self.data.shape.n_rows:
            return self.total_weight
        return float(size if weight is None else np.sort(to_host(weight))[-size:].sum())

    def _most_decay(self, run: Settings) -> float:
        if run.batch_size != 1 or not run.l2:
            return 0.0
        if run.eta is None or run.schedule:
            return math.inf
        mean_weight = self.total_weight / self.data.shape.n_rows
        return run.eta * run.l2 * self.heaviest_batch(1) / (mean_weight if run.mean else 1)

    def job(self, runs: Sequence[Settings], online: bool) -> Job:
        first, n_rows = runs[0], self.data.shape.n_rows
        in_batches = first.rows_per_batch(n_rows) < n_rows
        watched = first.tol is not None and not online
        return Job(
            loss=first.loss,
            batch_size=first.batch_size if in_batches else None,
            n_epochs=1 if online else min(first.n_iter, 100) if watched else first.n_iter,
            n_models=len(runs),
            algorithm=first.algorithm,
            update=UpdateTerms(
                l2=any(run.l2 for run in runs),
                l1=any(run.l1 for run in runs),
                momentum=first.momentum > 0,
                nesterov=first.nesterov and first.momentum > 0,
            ),
            automatic=first.eta is None,
            online=online,
            watched=watched,
            shuffled=in_batches and first.shuffle,
            most_decay=self._most_decay(first),
        )

"""`Problem`: the data of a fit, and the job that its settings ask for."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from array_api_compat import array_namespace

from adaline_xp._types import Array, Host
from adaline_xp.data.dataset import Dataset
from adaline_xp.data.libraries import to_host
from adaline_xp.kernels.protocol import Job
from adaline_xp.rule.gradient import Block
from adaline_xp.rule.update import UpdateTerms
from adaline_xp.settings import Settings
from adaline_xp.solvers.factor import Factor

#: Sample weights that are at most this multiple of the least may count as repeats.
_MOST_REPEATS = 16


def count_observations(weight: Array | None, total: float) -> float:
    """How many rows the weighted ones amount to, whatever the unit of the weights.

    Small multiples of the least weight count as repeats, and others as Kish's effective size.
    """
    if weight is None:
        return total
    xp = array_namespace(weight)
    most = float(xp.max(weight))
    least = float(xp.min(xp.where(weight > 0, weight, most)))
    if most <= _MOST_REPEATS * least:
        repeats = weight / least
        if float(xp.max(xp.abs(repeats - xp.round(repeats)))) < 1e-5:
            return total / least
    return (total / most) ** 2 / float(xp.sum((weight / most) ** 2, dtype=xp.float64))


class Problem(NamedTuple):
    data: Dataset
    total_weight: float
    #: ΣsY²/2, the cost of saying nothing, which sets the scale of divergence and of rounding.
    null_cost: float
    target_means: Callable[[], Host]
    #: Each is found once: `drawing.some_rows`, and Huber's `epsilon="auto"`.
    some_rows: Callable[[], Block]
    automatic_epsilon: Callable[[], float]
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
        return run.eta * run.largest_l2 * self.heaviest_batch(1) / (mean_weight if run.mean else 1)

    def job(self, runs: Sequence[Settings], online: bool) -> Job:
        first, n_rows = runs[0], self.data.shape.n_rows
        in_batches = first.rows_per_batch(n_rows) < n_rows
        watched = first.tol is not None and not online
        n_epochs = -(-first.n_updates(n_rows) // first.per_epoch(n_rows))
        return Job(
            loss=first.loss,
            batch_size=first.batch_size if in_batches else None,
            n_epochs=1 if online else min(n_epochs, 100) if watched else n_epochs,
            n_models=len(runs),
            algorithm=first.algorithm,
            update=UpdateTerms(
                l2=any(run.l2 for run in runs),
                l1=any(run.kinked for run in runs),
                momentum=first.momentum > 0,
                nesterov=first.nesterov and first.momentum > 0,
            ),
            automatic=first.eta is None,
            chooses_strength=first.chooses_strength,
            penalty_varies=first.penalty_factor is not None,
            kinked=first.kinked,
            online=online,
            watched=watched,
            shuffled=in_batches and first.shuffle,
            most_decay=self._most_decay(first),
        )

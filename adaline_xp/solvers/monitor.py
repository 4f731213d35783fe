"""Watches a fit epoch by epoch: held-out rows, early stopping and a callback."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from adaline_xp._types import Host
from adaline_xp.solvers.driver import Outcome, Solution
from adaline_xp.solvers.held_out import Evaluation, HeldOut

#: `(epoch, its cost, W, the held-out rows' verdict) -> whether to stop`.
Listener = Callable[[int, float, Host, Evaluation | None], bool]


class _Best(NamedTuple):
    epoch: int
    cost: float
    solution: Solution


class EpochMonitor:
    def __init__(
        self, held_out: HeldOut | None, n_iter_no_change: int | None, listener: Listener | None
    ) -> None:
        self.held_out, self.n_iter_no_change, self.listener = held_out, n_iter_no_change, listener
        self._evaluations: list[Evaluation] = []
        self._best: _Best | None = None

    def stops(self, epoch: int, cost: float, solution: Solution) -> bool:
        found, stale = None, False
        if self.held_out:
            self._evaluations.append(found := self.held_out.evaluate(solution.W[None])[0])
            if self._best is None or found.cost < self._best.cost:
                self._best = _Best(epoch, found.cost, solution)
            stale = epoch - self._best.epoch == self.n_iter_no_change
        return bool(self.listener and self.listener(epoch, cost, solution.W, found)) or stale

    def finished(self, outcome: Outcome) -> Outcome:
        if self._best is None:
            return outcome
        if self.n_iter_no_change:
            outcome = outcome._replace(solution=self._best.solution)
        costs, scores = np.array(self._evaluations).T.copy()
        return outcome._replace(eval_costs=costs, eval_scores=scores)

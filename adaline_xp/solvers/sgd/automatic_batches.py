"""`batch_size` with `eta="auto"`: safe steps that fade, and full batches for what they leave."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from adaline_xp._types import Host
from adaline_xp.dispatch.build import make_plan
from adaline_xp.dispatch.choose import Plan
from adaline_xp.kernels.protocol import Job
from adaline_xp.settings import Settings
from adaline_xp.solvers import stopping
from adaline_xp.solvers.checkpoints import Checkpoints
from adaline_xp.solvers.driver import Outcome, Report, Solution, drive
from adaline_xp.solvers.full_batch import FullBatch
from adaline_xp.solvers.preparation import Prepared
from adaline_xp.solvers.problem import Problem
from adaline_xp.solvers.sgd import step_sizes
from adaline_xp.solvers.sgd.gradient_descent import Descent, GradientDescent
from adaline_xp.solvers.start import Start

_MOST_ITERATIONS = 1000


class AutomaticBatches:
    """Batches cannot tell how near the optimum they are, nor which strength the data ask for.

    So the full-batch solver chooses the default penalty before the first epoch. After the last,
    unless `tol` is None or there is a budget of updates, it goes on from the batches' weights until
    the fit is within `tol`.
    """

    def __init__(
        self,
        problem: Problem,
        plan: Plan,
        job: Job,
        runs: Sequence[Settings],
        starts: Sequence[Start],
        checkpoints: Checkpoints[Any] | None,
    ) -> None:
        self.runs, first = runs, runs[0]
        self.tol = stopping.default_tol(first, False) if first.default_tol else first.tol
        self.tol = None if first.max_updates else self.tol
        self._whole = [
            run._replace(batch_size=None, n_iter=_MOST_ITERATIONS, max_updates=None, verbose=False)
            for run in runs
        ]
        whole = problem.job(self._whole[:1], False)
        self.prepared = Prepared(problem, make_plan(problem.data, whole), whole, self._whole[0])
        self._finished: dict[int, Solution] = {}
        self._chosen: Outcome | None = None
        l2_scale: Host | float = 1.0
        if first.chooses_strength:
            run = self._whole[0]._replace(default_tol=first.default_tol or first.tol is None)
            solver = FullBatch(self.prepared, run, Start())
            (self._chosen,) = drive(solver, problem, False)
            assert solver.strength is not None
            scale = self.prepared.coordinates.scale
            l2_scale = (solver.strength.sizes.values / np.where(scale > 0, scale, 1))[1:] ** 2
            runs = [run._replace(l2=solver.strength.strength, penalty_factor=None) for run in runs]
        runs = [run._replace(tol=None) for run in runs]
        sizes = step_sizes.scaled(
            problem, runs, self.prepared.columns, self.prepared.null, l2_scale
        )
        job = problem.job(runs, False)
        self.descent = GradientDescent(problem, plan, job, runs, starts, sizes, checkpoints)

    def init(self) -> Descent:
        return self.descent.init()

    def first_cost(self, model: int) -> float:
        return self.descent.first_cost(model)

    def step(self, state: Descent, most_epochs: int) -> tuple[Descent, Report]:
        state, report = self.descent.step(state, most_epochs)
        if self.tol is None or not self.descent.batches.finished or report.overflowed:
            return state, report
        converged = []
        for model, run in enumerate(self._whole):
            W = self.descent.solution(state, model, report.costs[:, model]).W
            solver = FullBatch(self.prepared, run, Start(W[:, 1:], W[:, 0]))
            outcome = self._chosen or drive(solver, self.prepared.problem, False)[0]
            self._finished[model] = outcome.solution
            converged += [model] * (outcome.warning is None)
        return state, report._replace(converged=converged, stalled=True)

    def solution(self, state: Descent, model: int, costs: Host) -> Solution:
        solution = self.descent.solution(state, model, costs)
        finished = self._finished.get(model)
        return solution._replace(W=finished.W, gap=finished.gap) if finished else solution

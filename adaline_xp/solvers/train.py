"""Gives each fit its solver."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from adaline_xp.dispatch.build import make_plan
from adaline_xp.dispatch.choose import SolverName
from adaline_xp.rule.losses import PERCEPTRON
from adaline_xp.settings import Settings
from adaline_xp.solvers import diagnosis
from adaline_xp.solvers.driver import Outcome, Solver, drive
from adaline_xp.solvers.first_order import first_order_solver
from adaline_xp.solvers.newton.least_squares import LeastSquares
from adaline_xp.solvers.newton.preparation import Prepared
from adaline_xp.solvers.newton.proximal_newton import ProximalNewton
from adaline_xp.solvers.newton.quasi_newton import QuasiNewton
from adaline_xp.solvers.problem import Problem
from adaline_xp.solvers.start import Start

_NEWTON: dict[SolverName, Callable[[Prepared, Settings, Start], Solver[Any]]] = {
    "least squares": LeastSquares,
    "quasi-Newton": QuasiNewton,
    "proximal Newton": ProximalNewton,
}


def stacking_key(settings: Settings, n_rows: int) -> object | None:
    """Runs with equal keys can share their work on X. None means that this one runs alone."""
    in_batches = settings.rows_per_batch(n_rows) < n_rows
    automatic = settings.eta is None
    if (in_batches and settings.tol is not None) or (settings.loss is PERCEPTRON and automatic):
        return None
    shares_order = in_batches and settings.shuffle
    if shares_order and not isinstance(settings.random_state, int | np.integer):
        return None
    return settings._replace(
        eta=automatic,
        # With "auto", whether a penalty is on chooses the method.
        l1=automatic and settings.l1 > 0,
        l2=automatic and settings.l2 > 0,
        random_state=settings.random_state if shares_order else None,
    )


def train(
    problem: Problem, runs: Sequence[Settings], starts: Sequence[Start], online: bool = False
) -> list[Outcome]:
    """Train one model for each of `runs`, which share a `stacking_key`.

    `online` is `partial_fit`.
    """
    data, job = problem.data, problem.job(runs, online)
    if data.shape.scattered and job.batch_size:
        raise ValueError(
            f"batch_size={job.batch_size} needs the rows in one order, but {data.shape.scattered}. "
            "Use batch_size=None, or call partial_fit on one piece after another."
        )
    with data.active():
        diagnosis.check_loss(job.loss, data)
        plan = make_plan(data, job)
        if plan.solver == "gradient descent":
            return drive(first_order_solver(problem, plan, job, runs, starts), problem, online)
        prepared, solver = Prepared(problem, plan, job, runs[0]), _NEWTON[plan.solver]
        return [
            drive(solver(prepared, *own), problem, online)[0]
            for own in zip(runs, starts, strict=True)
        ]

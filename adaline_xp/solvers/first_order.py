"""The solver for the textbook rule, for batches and for streams."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from adaline_xp.dispatch.choose import Plan
from adaline_xp.kernels.protocol import Job
from adaline_xp.settings import Settings
from adaline_xp.solvers.driver import Solver
from adaline_xp.solvers.gradient_descent import GradientDescent
from adaline_xp.solvers.problem import Problem
from adaline_xp.solvers.start import Start


def first_order_solver(
    problem: Problem, plan: Plan, job: Job, runs: Sequence[Settings], starts: Sequence[Start]
) -> Solver[Any]:
    return GradientDescent(problem, plan, job, runs, starts)

"""The solver for the textbook rule, and for batches."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from adaline_xp.dispatch.choose import Plan
from adaline_xp.kernels.protocol import Job
from adaline_xp.rule.losses import PERCEPTRON
from adaline_xp.settings import Settings
from adaline_xp.solvers.checkpoints import Checkpoints
from adaline_xp.solvers.driver import Solver
from adaline_xp.solvers.problem import Problem
from adaline_xp.solvers.sgd import step_sizes
from adaline_xp.solvers.sgd.automatic_batches import AutomaticBatches
from adaline_xp.solvers.sgd.gradient_descent import GradientDescent
from adaline_xp.solvers.start import Start


def first_order_solver(
    problem: Problem,
    plan: Plan,
    job: Job,
    runs: Sequence[Settings],
    starts: Sequence[Start],
    checkpoints: Checkpoints[Any] | None,
) -> Solver[Any]:
    if runs[0].eta is None and job.loss is not PERCEPTRON:
        return AutomaticBatches(problem, plan, job, runs, starts, checkpoints)
    if runs[0].half_life is not None:
        what = "The perceptron" if runs[0].eta is None else "A numeric eta"
        raise ValueError(
            f'half_life needs the curvature that partial_fit keeps under eta="auto". {what} keeps '
            "none: its constant step forgets old rows by itself. Use half_life=None."
        )
    sizes = step_sizes.given(problem, runs)
    return GradientDescent(problem, plan, job, runs, starts, sizes, checkpoints)

"""Gives each fit its solver."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from adaline_xp.data.threads import serial_blas
from adaline_xp.dispatch.build import make_plan
from adaline_xp.rule.losses import PERCEPTRON
from adaline_xp.settings import Settings
from adaline_xp.solvers import diagnosis
from adaline_xp.solvers.checkpoints import Checkpoints
from adaline_xp.solvers.driver import Monitor, Outcome, Progress, drive
from adaline_xp.solvers.full_batch import FullBatch
from adaline_xp.solvers.path import Path
from adaline_xp.solvers.preparation import Prepared
from adaline_xp.solvers.problem import Problem
from adaline_xp.solvers.sgd.choice import first_order_solver
from adaline_xp.solvers.start import Start


def stacking_key(settings: Settings, n_rows: int) -> object | None:
    """Runs with equal keys can share their work on X. None means that this one runs alone."""
    in_batches = settings.rows_per_batch(n_rows) < n_rows
    automatic = settings.eta is None
    if (in_batches and settings.tol is not None) or (settings.loss is PERCEPTRON and automatic):
        return None
    if settings.n_iter_no_change:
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


def _along_path(
    prepared: Prepared,
    runs: Sequence[Settings],
    starts: Sequence[Start],
    progress: Progress | None,
) -> list[Outcome]:
    """From the strongest penalty to the weakest."""

    def fit(at: int, path: Path | None) -> Outcome:
        return drive(FullBatch(prepared, runs[at], starts[at], path), prepared.problem, False)[0]

    # Only where the optimum is unique may the start differ from that of a fit by itself.
    unique = runs[0].alpha > 0 and runs[0].loss.convex
    shares = unique and not runs[0].max_updates and prepared.plan.solver != "least squares"
    path, outcomes = Path() if shares else None, {}
    for at in sorted(range(len(runs)), key=lambda at: -runs[at].alpha):
        outcomes[at] = fit(at, path)
        if path and outcomes[at].warning:  # Short of the optimum, the start does matter.
            path, outcomes[at] = None, fit(at, None)
        if progress:
            progress(len(outcomes))
    return [outcomes[at] for at in range(len(runs))]


def train(
    problem: Problem,
    runs: Sequence[Settings],
    starts: Sequence[Start],
    online: bool = False,
    *,
    monitor: Monitor | None = None,
    checkpoints: Checkpoints[Any] | None = None,
    resumable: bool = False,
    progress: Progress | None = None,
) -> list[Outcome]:
    """Train one model for each of `runs`, which share a `stacking_key`.

    `online` is `partial_fit`. A `monitor` watches a lone run. If that is `resumable`, it keeps
    what a stream needs to go on from it. With `checkpoints`, the automatic solver takes a lone run.
    """
    data, job = problem.data, problem.job(runs, online)
    if data.shape.scattered and job.batch_size:
        raise ValueError(
            f"batch_size={job.batch_size} needs the rows in one order, but {data.shape.scattered}. "
            "Use batch_size=None, or call partial_fit on one piece after another."
        )
    plan, shape = make_plan(data, job), data.shape
    stacked = plan.solver == "gradient descent"
    n_columns = shape.n_features + shape.n_outputs * (len(runs) if stacked else 1)
    with data.active(), serial_blas(shape.n_rows, n_columns):
        diagnosis.check_loss(runs[0], problem)
        if stacked:
            solver = first_order_solver(problem, plan, job, runs, starts, checkpoints)
            return drive(solver, problem, online, monitor, progress)
        prepared = Prepared(problem, plan, job, runs[0])
        # A factor is a small table, however many rows went into it.
        compiled = prepared.plan.kernel in ("numba gradient", "numba sparse gradient")
        with serial_blas(prepared.size.n_rows, n_columns, compiled):
            if monitor is None and len(runs) > 1:
                return _along_path(prepared, runs, starts, progress)
            lone = FullBatch(prepared, runs[0], starts[0], None, checkpoints)
            (outcome,) = drive(lone, problem, online, monitor, progress)
            solution, restored = outcome.solution, monitor and runs[0].n_iter_no_change
            if not resumable or restored or outcome.error:
                return [outcome]
            carry = solution.carry._replace(stream=lone.stream(solution.W))
            return [outcome._replace(solution=solution._replace(carry=carry))]

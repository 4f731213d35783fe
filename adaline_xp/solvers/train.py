"""Gives each fit its solver."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from adaline_xp.rule.losses import PERCEPTRON
from adaline_xp.solvers.driver import Outcome, drive
from adaline_xp.solvers.gradient_descent import GradientDescent
from adaline_xp.solvers.newton.least_squares import LeastSquares
from adaline_xp.solvers.newton.preparation import Prepared
from adaline_xp.solvers.newton.proximal_newton import ProximalNewton
from adaline_xp.solvers.newton.quasi_newton import QuasiNewton
from adaline_xp.training import diagnosis
from adaline_xp.training.plan import Problem
from adaline_xp.training.settings import Settings
from adaline_xp.training.start import Start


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
    rows, first = problem.rows, runs[0]
    in_batches = first.rows_per_batch(rows.n_rows) < rows.n_rows
    if rows.scattered and in_batches:
        raise ValueError(
            f"batch_size={first.batch_size} needs the rows in one order, but {rows.scattered}. "
            "Use batch_size=None, or call partial_fit on one piece after another."
        )
    with rows.active():
        diagnosis.check_loss(first.loss, rows)
        if first.eta is not None or first.loss is PERCEPTRON or in_batches or online:
            return drive(GradientDescent(problem, runs, starts, online), problem, online)
        prepared = Prepared(problem, first)
        kind = LeastSquares if prepared.whitens else ProximalNewton if first.l1 else QuasiNewton
        solvers: Any = (kind(prepared, *pair) for pair in zip(runs, starts, strict=True))
        return [drive(solver, problem, online)[0] for solver in solvers]

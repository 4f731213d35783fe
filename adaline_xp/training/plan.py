"""Turns settings and data into the rows, steps and coordinates of a fit."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from adaline_xp._types import Host
from adaline_xp.backends.rows import Job, Rows
from adaline_xp.rule.losses import LEAST_SQUARES, PERCEPTRON
from adaline_xp.training import conditioning, factor, survey
from adaline_xp.training.settings import Settings


class Problem(NamedTuple):
    rows: Rows
    total_weight: float
    #: ΣsY²/2, the cost of saying nothing, which sets the scale of divergence and of rounding.
    idle_cost: float
    target_means: Callable[[], Host]
    #: How many observations the weighted rows amount to.
    n_observations: float


class Plan(NamedTuple):
    #: The rows to train on: the data or its factor.
    rows: Rows
    on_factor: bool
    #: Each model's `eta_`, and its step in each column, `(K, 1 + n)`.
    eta: Host
    rate: Host
    #: The weights are those of X − centre.
    centre: Host | None = None
    #: Whether the steps are for scaled features, and the bias to start from.
    scaled: bool = False
    bias: Host | None = None
    largest_norm: float = 0.0


def worth_factoring(rows: Rows, n_epochs: int) -> bool:
    p = factor.width(rows)
    if p * p > factor.MOST_ELEMENTS or rows.n_rows < 4 * p:
        return False
    if rows.scattered:  # An epoch also costs a round trip.
        return n_epochs > 2
    saved = n_epochs * (1 - p / rows.n_rows)
    return rows.n_stored > 1 << 17 and saved > 1.5 * factor.passes_to_build(rows)


def can_whiten(rows: Rows, penalised: bool) -> bool:
    p = factor.width(rows)
    height = factor.height(rows) + p * penalised
    work = max(rows.n_rows, height) * p * min(height, p)
    return height * p <= factor.MOST_ELEMENTS and work <= max(4e9, 8000 * rows.n_stored)


def _textbook(rows: Rows, runs: Sequence[Settings], eta: Host, n_epochs: int) -> Plan:
    first = runs[0]
    rate = eta[:, None] * survey.unscaled(rows, first)
    full = first.rows_per_batch(rows.n_rows) == rows.n_rows
    if first.loss is LEAST_SQUARES and full and not first.plain and worth_factoring(rows, n_epochs):
        small = rows.like(factor.reduce_rows(rows).data(None), np.dtype(float))
        return Plan(small, True, eta, rate)
    return Plan(rows, False, eta, rate)


def _online(problem: Problem, settings: Settings, seen: float) -> Plan:
    """For `partial_fit`: a step that is safe for any batch of rows as long as those seen so far."""
    rows, scale = problem.rows, survey.unscaled(problem.rows, settings)
    norm = max(rows.largest_norm(None, scale), seen)
    survey.require_in_range(rows, np.array(norm, rows.dtype))
    size = settings.rows_per_batch(rows.n_rows)
    load = _heaviest_batch(problem, size) if settings.l2 else 0.0
    curvature = survey.MARGIN * (settings.loss.curvature or 1) * size * norm + load * settings.l2
    eta = np.array([1 / curvature if curvature else 0.0])
    return Plan(rows, False, eta, eta[:, None] * scale, largest_norm=norm)


def _heaviest_batch(problem: Problem, size: int) -> float:
    rows, weight = problem.rows, problem.rows.data.weight
    if size == rows.n_rows:
        return problem.total_weight
    return float(size if weight is None else np.sort(rows.get(weight))[-size:].sum())


def _scaled(problem: Problem, runs: Sequence[Settings]) -> Plan:
    """For batches: centre and scale the features, and take the largest safe step."""
    rows, first = problem.rows, runs[0]
    size, l2 = first.rows_per_batch(rows.n_rows), np.array([run.l2 for run in runs])
    columns = survey.describe(rows, first.plain)
    centre, scale = conditioning.standardise(columns, rows.dtype, first.fit_intercept, 32**-0.5)
    bias = problem.target_means() if first.loss is LEAST_SQUARES and first.fit_intercept else None
    eigenvalue = survey.batch_eigenvalue(rows, first, centre, scale)
    survey.require_in_range(rows, np.array(eigenvalue))
    eta = 1 / (survey.MARGIN * (first.loss.curvature or 1) * eigenvalue) if eigenvalue > 0 else 0.0
    # Dividing by 1 + step·l2 makes the L2 term a proximal step, which is stable at any strength.
    load = _heaviest_batch(problem, size) if l2.any() else 0.0
    rate = eta * scale / (1 + eta * scale * (np.arange(len(scale)) > 0) * load * l2[:, None])
    return Plan(rows, False, np.full(len(runs), eta), rate, centre, True, bias)


def make_plan(
    problem: Problem, runs: Sequence[Settings], online: bool, largest_norm: float
) -> Plan:
    first = runs[0]
    if first.eta is not None or first.loss is PERCEPTRON:
        etas = np.array([run.eta or 1.0 for run in runs])
        return _textbook(problem.rows, runs, etas, 1 if online else first.n_iter)
    return _online(problem, first, largest_norm) if online else _scaled(problem, runs)


def make_job(plan: Plan, runs: Sequence[Settings], n_epochs: int) -> Job:
    first, n_rows = runs[0], plan.rows.n_rows
    size = n_rows if plan.on_factor else first.rows_per_batch(n_rows)
    likely = n_epochs if first.tol is None else min(n_epochs, 100)
    return Job(first.loss, size, likely, len(runs), first.nesterov and first.momentum > 0)

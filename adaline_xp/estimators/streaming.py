"""`partial_fit`, for both estimators."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from adaline_xp._types import Host
from adaline_xp.data.libraries import to_host
from adaline_xp.estimators.base import Adaline
from adaline_xp.inputs.problem import make_problem, matched
from adaline_xp.settings import Settings
from adaline_xp.solvers import huber_epsilon
from adaline_xp.solvers.driver import Outcome
from adaline_xp.solvers.problem import Problem
from adaline_xp.solvers.start import Start
from adaline_xp.solvers.stream import window
from adaline_xp.solvers.stream.learn import faded, learn
from adaline_xp.solvers.stream.state import Stream
from adaline_xp.solvers.train import train


def partial_fit(model: Adaline, X: Any, y: Any, sample_weight: Any, classes: Any = None) -> None:
    with model._all_or_nothing(X):
        resumes = hasattr(model, "coef_")
        problem = model._problem(X, y, sample_weight, resumes=resumes, online=True, classes=classes)
        start = model._start(problem, resumes, None, None)
        settings = model._settings(problem, functools.partial(_epsilon, model, problem, start))
        if resumes and not start.carry.total_weight:
            weight = _weight_behind(model.cost_, start.carry.first_cost) or problem.total_weight
            start = start._replace(carry=start.carry._replace(total_weight=weight))
        if settings.eta is None and settings.loss.hessian is not None:
            outcome = _automatic(model.backend, problem, settings, start)
        else:
            (outcome,) = train(problem, [settings], [start], online=True)
        costs = _extended(model.cost_, outcome.costs[0]) if resumes else outcome.costs
        model._adopt(outcome, problem, settings, costs)


def _epsilon(model: Adaline, problem: Problem, start: Start) -> float:
    """Huber's stays as it is, once some rows have been summarised under it.

    Until then, it is found again whenever the rows have doubled.
    """
    if (known := getattr(model, "epsilon_", None)) is None:
        return problem.automatic_epsilon()
    stream = start.carry.stream and Stream(**start.carry.stream)
    if stream and stream.anchor is None and (held := window.rows_of(stream)):
        n_rows = int(stream.n_rows)
        if (n_rows + problem.data.shape.n_rows).bit_length() > n_rows.bit_length():
            rows = window.joined(held, problem.some_rows())
            assert rows is not None
            return huber_epsilon.automatic(rows)
    return float(known)


def _weight_behind(costs: Host, first_cost: float | None) -> float:
    """The sample weight of a fit: `first_cost` is its first cost for a unit of that."""
    return float(costs[0] / first_cost) if first_cost else 0.0


def _automatic(backend: str, problem: Problem, settings: Settings, start: Start) -> Outcome:
    data, aged = problem.data, problem
    X, y, weight = data.arrays
    weight = None if weight is None else to_host(weight)
    n_rows = data.shape.n_rows if weight is None else int(np.count_nonzero(weight))
    if settings.half_life is not None:
        weight = np.ones(n_rows) if weight is None else weight
        weight = weight * faded(n_rows - np.cumsum(weight > 0), settings.half_life)
        aged = make_problem(backend, matched(X, y, weight), data.coding, data.dtype)
    return learn(problem, aged, n_rows, settings, start)


def _extended(costs: Host, cost: float) -> Host:
    """`costs` and one more, in constant time: a stream may call `partial_fit` millions of times."""
    n, room = len(costs), costs.base
    # The spare places hold NaN, so a shallow copy of the model cannot overwrite a cost.
    ours = isinstance(room, np.ndarray) and room.ndim == 1 and room.size > n and np.isnan(room[n])
    if room is None or not ours:
        room = np.concatenate([costs, np.full(n + 1, np.nan)])
    room[n] = cost
    return room[: n + 1]

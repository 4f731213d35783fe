"""`partial_fit`, for both estimators."""

from __future__ import annotations

from typing import Any

import numpy as np

from adaline_xp._types import Host
from adaline_xp.estimators.base import Adaline
from adaline_xp.solvers.train import train


def partial_fit(model: Adaline, X: Any, y: Any, sample_weight: Any, classes: Any = None) -> None:
    with model._all_or_nothing(X):
        resumes = hasattr(model, "coef_")
        problem = model._problem(X, y, sample_weight, resumes=resumes, online=True, classes=classes)
        start = model._start(problem, resumes, None, None)
        (outcome,) = train(problem, [model._settings(problem)], [start], online=True)
        costs = _extended(model.cost_, outcome.costs[0]) if resumes else outcome.costs
        model._adopt(outcome, problem, costs)


def _extended(costs: Host, cost: float) -> Host:
    """`costs` and one more, in constant time: a stream may call `partial_fit` millions of times."""
    n, room = len(costs), costs.base
    # The spare places hold NaN, so a shallow copy of the model cannot overwrite a cost.
    ours = isinstance(room, np.ndarray) and room.ndim == 1 and room.size > n and np.isnan(room[n])
    if room is None or not ours:
        room = np.concatenate([costs, np.full(n + 1, np.nan)])
    room[n] = cost
    return room[: n + 1]

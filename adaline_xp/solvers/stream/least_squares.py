"""Least squares and ridge on a stream, whose factor holds all that its rows do."""

from __future__ import annotations

from typing import Any

import numpy as np

from adaline_xp.data.device import HOST
from adaline_xp.rule.gradient import Block
from adaline_xp.rule.losses import LEAST_SQUARES
from adaline_xp.settings import Settings
from adaline_xp.solvers import coordinates, penalties, stopping
from adaline_xp.solvers.coordinates import Coordinates
from adaline_xp.solvers.cost import Size
from adaline_xp.solvers.least_squares import LeastSquares, NormalEquations
from adaline_xp.solvers.objective import Objective
from adaline_xp.solvers.rows import Table
from adaline_xp.solvers.stream import moments
from adaline_xp.solvers.stream.state import Stepper, Stream

#: Up to this many features, every call solves anew. Beyond it, a solve waits for rows to repay it.
MOST_SOLVED_AT_ONCE = 256


def table_of(stream: Stream, where: Coordinates) -> tuple[Block, Table]:
    """Centred rows that have the moments of all."""
    whole = stream.factored()
    assert whole is not None
    rows, scaled = Block(*whole.data(stream.centre)), Coordinates(None, where.scale)
    return rows, Table(HOST, rows, scaled, LEAST_SQUARES, stream.total_weight)


def solved(stream: Stream, settings: Settings, dtype: np.dtype[Any]) -> Stream:
    whole = stream.factored()
    assert whole is not None
    columns = moments.remembered(whole.columns(), settings)
    where = coordinates.standardised(columns, dtype, settings.fit_intercept)
    stream = stream.recentred(where.centre)
    rows, table = table_of(stream, where)
    size = Size(len(rows.Y), len(where.scale), len(stream.W), rows.X.size, False)
    penalty = penalties.named(HOST, settings, where.scale)
    objective = Objective(HOST, settings.loss, [table], penalty, size, 0.0, table.eps)
    equations = NormalEquations(rows.X, where, columns, dtype, max(stream.n_rows, 1))
    start, tol = objective.at(np.zeros(stream.W.shape[::-1])), stopping.default_tol(settings, True)
    search = LeastSquares(objective, start, tol, equations, refines=True)
    while not search.done:
        search.iterate()
    W = where.weights(search.point.theta)
    waits = len(stream.centre) > MOST_SOLVED_AT_ONCE
    stepper = Stepper(search.inverse, where.scale, stream.total_weight, W) if waits else None
    return stream._replace(W=W, stepper=stepper)

"""`epsilon="auto"`: a multiple of the noise, whose scale is found along with a pilot fit."""

from __future__ import annotations

import numpy as np

from adaline_xp._types import Host
from adaline_xp.data.device import HOST
from adaline_xp.rule.gradient import Block
from adaline_xp.rule.losses import huber
from adaline_xp.solvers import coordinates, feature_statistics
from adaline_xp.solvers.cost import Size
from adaline_xp.solvers.minimiser import Minimiser
from adaline_xp.solvers.null_model import weighted_median
from adaline_xp.solvers.objective import Objective
from adaline_xp.solvers.penalties import Penalty
from adaline_xp.solvers.problem import count_observations
from adaline_xp.solvers.rows import Table
from adaline_xp.solvers.stream.window import as_dataset

#: For 95% of the efficiency of least squares on normal noise, whose median magnitude is 0.6745.
_MULTIPLE = 1.345 / 0.6745
#: The pilot is fitted again until the scale falls by less than a tenth, or to this share of y's.
_SETTLED, _LEAST_SHARE = 0.9, 1e-4
_TOL, _RIDGE = 1e-3, 1e-8


def _magnitude(errors: Host, weight: Host) -> float:
    """The median, of the output whose is largest."""
    return float(np.max(weighted_median(np.abs(errors), weight)))


@np.errstate(all="ignore")
def automatic(rows: Block) -> float:
    """From the residuals of some float64 rows, or from y itself if they are too few to fit."""
    (X, Y, weight), (n_rows, n) = rows, rows.X.shape
    assert weight is not None
    total, centred = float(weight.sum()), Y - weighted_median(Y, weight)
    unit = _magnitude(centred, weight) or float(np.max(weight @ np.abs(centred))) / total
    spare = 1 - (1 + n) / count_observations(weight, total)
    if spare < 1 / 2 or not unit:
        return _MULTIPLE * (unit or float(np.abs(Y).max()) or 1.0)
    data, scale, theta = as_dataset(rows), 1.0, np.zeros((1 + n, Y.shape[1]))
    columns, sparse = feature_statistics.describe(data, "plain"), data.shape.sparse
    where = coordinates.standardised(columns, data.dtype, True, float(sparse))
    table = Table(HOST, Block(X, centred / unit, weight), where, huber(_MULTIPLE), total)
    size = Size(n_rows, 1 + n, Y.shape[1], data.shape.n_stored, sparse)
    penalty = Penalty(np, np.full((1 + n, 1), _RIDGE))
    while scale > _LEAST_SHARE:
        table = table.with_loss(huber(_MULTIPLE * scale))
        objective = Objective(HOST, table.loss, [table], penalty, size, scale**2, table.eps)
        theta = Minimiser(objective, objective.at(theta), _TOL, rough=True).finish().theta
        found = _magnitude(table.sample.scores(theta) - table.Y, weight) / spare**0.5
        scale, before = max(found, _LEAST_SHARE), scale
        if scale > _SETTLED * before:
            break
    return _MULTIPLE * scale * unit

"""Tells an optimum from a stall behind outliers.

While a far-out row has curvature, it dwarfs that of the other rows, and the quadratic model
predicts next to no gain in its column. Once its unit has saturated, much may be left to gain.
"""

from __future__ import annotations

from adaline_xp._types import Array
from adaline_xp.data.libraries import is_sparse
from adaline_xp.rule.losses import LEAST_SQUARES
from adaline_xp.solvers.newton.line_search import Step
from adaline_xp.solvers.newton.objective import Objective, Point
from adaline_xp.solvers.newton.sample import Sample, localise

_ROUNDING, _MOST_CHANGE = 1e-13, 0.4


def hide_progress(
    objective: Objective,
    sample: Sample,
    point: Point,
    G: Array,
    step: Step,
    gap: float,
    borrowed: bool = False,
) -> bool:
    """Whether the step, or some weight's own Newton step, would change the curvature it rests on.

    The measure is the change of score that it makes, averaged over the rows by their part in it.
    A `borrowed` curvature may rest on outliers that the sample lacks, so under one it is also
    enough that some weight's own step would gain the gap.
    """
    xp, hessian = objective.xp, objective.loss.hessian
    if hessian is None or objective.loss is LEAST_SQUARES:
        return False
    outputs, moves = localise(sample, hessian, point.theta).outputs, sample.scores(step.direction)
    if outputs.coupling is not None:  # A shift of all of a softmax's scores changes nothing.
        shares = outputs.diagonal
        moves = moves - (xp.vecdot(shares, moves) / xp.sum(shares, axis=1))[:, None]
    weight, moves = outputs.variances(), xp.abs(moves)
    cubes = float(xp.sum(weight * moves * moves * moves))
    if step.slope > _ROUNDING * point.value and cubes > _MOST_CHANGE * step.slope:
        return True
    # L2 alone keeps the other weights from gaining as much as the gap.
    doubtful = 2 * gap * objective.l2 + _ROUNDING**2 < G * G
    doubtful[0, :] = False
    (features,) = xp.nonzero(xp.any(doubtful, axis=1))
    if not features.shape[0]:
        return False
    X = sample.columns(features)
    g, l2, doubtful = (xp.take(part, features, axis=0) for part in (G, objective.l2, doubtful))
    if objective.has_bias and not is_sparse(X):  # An outlier drags the plain mean along.
        total = xp.sum(weight, axis=1)
        mean = total @ X / xp.sum(total)
        X, g = X - mean, g - mean[:, None] * G[:1, :]
    squares, weight = X * X, sample.rounded(weight)
    h = squares.T @ weight + l2
    if borrowed and xp.any(doubtful & (g * g > 2 * gap * h)):
        return True
    return bool(
        xp.any(doubtful & (xp.abs(g) * ((squares * abs(X)).T @ weight) > _MOST_CHANGE * h * h))
    )

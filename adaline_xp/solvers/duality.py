"""Duality gaps: bounds on how far a point lies above the optimum of a convex, penalised loss.

A dual point is a Δ for each row that sums to zero, and whose gradient G the penalty can balance.
Its gap is the sum of two of Fenchel and Young's: the loss's, and the penalty's.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from adaline_xp._types import Array
from adaline_xp.rule.losses import LEAST_SQUARES
from adaline_xp.solvers.curvature import Curvature
from adaline_xp.solvers.objective import Objective, Point, Step
from adaline_xp.solvers.penalties import inner
from adaline_xp.solvers.rows import Table
from adaline_xp.solvers.sample import MOST_FLOAT64

#: The margin for what is left of the biases' gradient, as a multiple of what they would gain.
_BIAS_MARGIN = 10


class NewtonStep(NamedTuple):
    """One that has been taken from `theta`, with this share of its length."""

    theta: Array
    curvature: Curvature
    length: float
    predicted: float


def exists(objective: Objective) -> bool:
    return objective.loss.convex and objective.penalty.coercive


def of_gradient(
    objective: Objective,
    point: Point,
    step: Step | None,
    curvature: Curvature,
    rows: Array | None = None,
) -> float:
    """For the rows' own Δ, once it sums to zero. It needs no row.

    That correction is the biases' own Newton step, so it adds at most the model's whole decrease.
    With no `step`, the curvature may be that of the last. If there are `rows` of theta, the kink
    holds all the others at zero with ease.
    """
    xp, penalty, theta, G = objective.xp, objective.penalty, point.theta, point.gradient
    if not exists(objective):
        return math.inf
    if rows is None:
        means = curvature.means
    else:
        means = curvature.sample.sums_among(rows, curvature.variances / curvature.totals)
        penalty, theta, G = penalty.among(rows), *(xp.take(a, rows, axis=0) for a in (theta, G))
    of_biases = (
        2 * step.predicted if step else _BIAS_MARGIN * xp.sum(G[0, :] ** 2 / curvature.totals)
    )
    excess, power = point.cost - objective.loss.least, 1 + (objective.loss is LEAST_SQUARES)
    whole, scaled, share = penalty.duality_gaps(theta, G - means * G[:1, :])
    # By convexity, scaling Δ gives the loss a gap of at most (1 − share) times its excess.
    gap = xp.minimum(whole, scaled + (1 - share) ** power * excess)
    return float(xp.maximum(gap, 0.0) + of_biases)


def all_rows(objective: Objective) -> Table | None:
    """Those from which `of_newton_step` can make a dual point."""
    return objective.table if objective.loss.conjugate and exists(objective) else None


def of_newton_step(objective: Objective, point: Point, table: Table, last: NewtonStep) -> float:
    """For the Δ that the quadratic model of the last step has at its minimum.

    The penalty balances that one as exactly as the step was solved for, so this gap is about as
    small as the true one. That of the rows' own Δ is, with a kink, only as small as its root.
    """
    xp, conjugate, penalty = objective.xp, objective.loss.conjugate, objective.penalty
    assert conjugate is not None
    before, now, weight = table.at(last.theta), table.at(point.theta), table.sample.weight[:, None]
    z, Y = (xp.astype(a, xp.float64, copy=False) for a in (now.z, table.Y))
    change = last.curvature.outputs.times(xp, z - before.z) / (last.length * weight + 1e-300)
    delta = conjugate.feasible(xp, before.delta + change, Y)
    if table.has_biases:
        delta = conjugate.balanced(xp, delta, Y, table.sample.weight)
    change, theta, G = delta - now.delta, point.theta, point.gradient
    rows = None
    if penalty.kink and objective.size.n_stored > MOST_FLOAT64:
        # By Cauchy and Schwarz, no gradient changes by more than this.
        reach = table.longest * xp.sqrt(inner(xp, change, weight * change))
        rows = penalty.within_reach(theta, G, reach)
    if rows is None:
        G = G + table.sample.sums(weight * change)
    else:
        penalty, theta, G = penalty.among(rows), *(xp.take(a, rows, axis=0) for a in (theta, G))
        G = G + table.sample.sums_among(rows, weight * change)
    whole, scaled, share = penalty.duality_gaps(theta, G)
    delta = xp.where(whole <= scaled, 1.0, share) * delta
    of_loss = now.cost + xp.sum(table.sample.weight @ (conjugate.value(xp, delta, Y) - z * delta))
    gap = xp.minimum(whole, scaled) + xp.abs(of_loss)
    return float(gap) + 4 * table.rounding * abs(point.value)

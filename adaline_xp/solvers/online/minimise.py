"""Minimises what a stream knows of its objective: some rows, a quadratic, and the penalties."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from adaline_xp._types import Host
from adaline_xp.data.blocks import combined
from adaline_xp.solvers.newton.lbfgs import History
from adaline_xp.solvers.online import curvature
from adaline_xp.solvers.online.prior import Penalty

#: From weights, to the cost of some rows and its gradient.
Term: TypeAlias = Callable[[Host], tuple[float, Host]]

#: The predicted decrease at which to stop, as a share of the rows' cost. What is left of the
#: gradient stays in the quadratic, so it is made up for later.
_TOL = 3e-4
_ITERATIONS, _ROUNDS, _TRIALS = 12, 6, 20


class Point(NamedTuple):
    W: Host
    #: The cost and the gradient of the rows alone, and then of the whole objective.
    cost: float
    of_rows: Host
    value: float
    gradient: Host


class Objective(NamedTuple):
    terms: Sequence[Term]
    penalty: Penalty
    #: The quadratic, by its gradient at the first weights, which keeps its value small.
    first: Host
    slope: Host | None
    hessian: Host | None

    def at(self, W: Host) -> Point:
        value, gradient = self.penalty.value_and_grad(W)
        if self.hessian is not None and self.slope is not None:
            move = W - self.first
            change = curvature.times(self.hessian, move)
            value += float(np.vdot(move, self.slope + change / 2))
            gradient += self.slope + change
        cost, of_rows = combined(term(W) for term in self.terms)
        return Point(W, cost, of_rows, value + cost, gradient + of_rows)


def _search(objective: Objective, point: Point, steepest: Host, direction: Host) -> Point | None:
    """Backtracking. Under L1 a weight stops at zero, and leaves it only downhill (OWL-QN)."""
    l1, length, slope = objective.penalty.l1, 1.0, float(np.vdot(steepest, direction))
    for _ in range(_TRIALS):
        W = point.W - length * direction
        if l1 is not None:
            orthant = np.sign(np.where(point.W == 0, -steepest, point.W))
            W = np.where((W * orthant > 0) | (l1 == 0), W, 0.0)
        trial = objective.at(W)
        change = trial.value - point.value
        if change <= -1e-4 * length * slope:
            return trial
        lowest = length * slope / (2 * (change + length * slope))  # Of the parabola through both.
        length *= min(lowest, 0.5) if lowest > 0.1 else 0.1
    return None


def free_weights(penalty: Penalty, point: Point) -> Host:
    """Those that are not held: by a constant column, or at zero by L1."""
    if penalty.l1 is None:
        return np.broadcast_to(penalty.moves, point.W.shape)
    pulled = penalty.steepest(point.W, point.gradient) != 0
    return np.asarray(penalty.moves & ((point.W != 0) | pulled | (penalty.l1 == 0)))


def _descend(objective: Objective, point: Point, inverse: Host) -> tuple[Point, bool]:
    """Some iterations of L-BFGS from one preconditioner, and whether they converged."""
    penalty, history = objective.penalty, History(np, point.W)
    for _ in range(_ITERATIONS):
        steepest, free = penalty.steepest(point.W, point.gradient), free_weights(penalty, point)
        direction = history.apply(lambda G: curvature.times(inverse, G), steepest) * free
        slope = float(np.vdot(steepest, direction))
        if 0 <= slope / 2 <= _TOL * point.cost:
            return point, True
        found = _search(objective, point, steepest, direction) if slope > 0 else None
        if found is None:
            break
        history.add(found.W - point.W, (found.gradient - point.gradient) * free)
        point = found
    return point, False


def minimise(objective: Objective, inverse: Host | None, measure: Callable[[Point], Host]) -> Point:
    """`inverse` is an earlier preconditioner, and `measure` makes one for a point."""
    point = objective.at(objective.first)
    for _ in range(_ROUNDS):
        before, fresh = point, inverse is None
        point, converged = _descend(
            objective, point, measure(point) if inverse is None else inverse
        )
        # A preconditioner does not see the weights that L1 held when it was made.
        if (converged and (fresh or objective.penalty.l1 is None)) or (fresh and point is before):
            break
        inverse = None
    return point

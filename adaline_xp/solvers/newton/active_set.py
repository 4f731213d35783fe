"""The proximal Newton step: the minimum of the quadratic model plus L1, on a working set.

An active-set method finds it. It solves for the weights that are free, stops those that reach zero,
and frees others only when none has stopped, so that it ends at exact zeros.
"""

from __future__ import annotations

from typing import NamedTuple

from adaline_xp._types import Array, Namespace
from adaline_xp.rule.update import l1_subgradient
from adaline_xp.solvers.newton import quadratics
from adaline_xp.solvers.newton.line_search import Step
from adaline_xp.solvers.newton.objective import Objective, Point
from adaline_xp.solvers.newton.quadratics import Quadratic
from adaline_xp.solvers.newton.sample import Local

#: The weights that may join the working set at once, if fewer are in it.
_LEAST_GROWTH = 64


class ProximalStep(NamedTuple):
    step: Step
    #: Whether it leaves the zeros as they are, to within a hundredth of the nonzeros.
    zeros_settled: bool
    #: Whether it is the model's minimum, and not just on the way there.
    exact: bool


def steepest(objective: Objective, point: Point) -> Array:
    return l1_subgradient(objective.xp, point.theta, point.gradient, objective.l1)


def _minimise(xp: Namespace, H: Quadratic, w: Array, g: Array, l1: Array) -> tuple[Array, float]:
    """Where the model with gradient g at w is lowest, and by how much it is lower there."""
    penalised, gain, frees = l1 > 0, 0.0, True
    for _ in range(20 + w.shape[0] if H.exact else 3):
        v = l1_subgradient(xp, w, g, l1)
        signs = xp.sign(xp.where(w == 0, -v, w) if frees else w)
        free = (signs != 0) | ~penalised
        step = H.solve(-v, free)
        while xp.any(wrong := (w == 0) & penalised & (step * signs < 0)):
            free = free & ~wrong
            step = H.solve(-v, free) if H.exact else xp.where(free, step, 0.0)
        crosses = penalised & ((w + step) * signs < 0)
        frees = not xp.any(crosses)
        reach = xp.where(crosses, -w / xp.where(crosses, step, 1.0), 2.0)
        length, shortest = 1.0, min(1.0, float(xp.min(reach)))
        while True:  # The step to the first zero is sure to gain.
            move = xp.where(reach <= length, -w, length * step)
            change = H.times(move)
            gained = -float(move @ (v + change / 2))
            if gained > 0 or length == shortest:
                break
            length = max(length / 4 if length > 1e-2 else 0.0, shortest)
        w, g, gain = w + move, g + change, gain + gained
        if frees and not xp.any((w == 0) & (xp.abs(g) > l1 * (1 + 1e-9)) & penalised):
            break
    return w, gain


def _working_set(objective: Objective, point: Point) -> tuple[Array, bool]:
    """The nonzeros and the zeros that pull hardest, and whether those are all that pull at all."""
    xp, l1 = objective.xp, objective.l1
    chosen = (point.theta != 0) | (l1 == 0)
    excess = xp.where(chosen, 0.0, xp.abs(point.gradient) - l1)
    pulling = excess[excess > 0]
    room = max(_LEAST_GROWTH, 2 * int(xp.count_nonzero(chosen)))
    if pulling.shape[0] <= room:
        return chosen | (excess > 0), True
    return chosen | (excess >= xp.sort(pulling)[-room]), False


def newton_step(objective: Objective, local: Local, point: Point) -> ProximalStep:
    xp, theta = objective.xp, point.theta
    chosen, complete = _working_set(objective, point)
    features = xp.nonzero(chosen)[0]
    assert objective.l1 is not None
    l1, l2 = (xp.take(strength[:, 0], features) for strength in (objective.l1, objective.l2))
    w, g = theta[chosen], point.gradient[chosen]
    H, count = quadratics.among(local, chosen, l2), w.shape[0]
    landed, gain = _minimise(xp, H, w, g, l1)
    direction = xp.zeros_like(theta)
    direction[chosen] = w - landed
    slope = float(g @ (w - landed) + l1 @ (xp.abs(w) - xp.abs(landed)))
    changed = int(xp.count_nonzero((w == 0) != (landed == 0)))
    settled = complete and 100 * changed <= count
    return ProximalStep(Step(direction, slope, gain), settled, H.exact)

"""What `tol` is a share of, and when an estimate may stand in for a duality gap."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from adaline_xp.data.libraries import to_host
from adaline_xp.rule.losses import LEAST_SQUARES
from adaline_xp.settings import Settings
from adaline_xp.solvers.curvature import Curvature
from adaline_xp.solvers.objective import Objective, Point, Step
from adaline_xp.solvers.sample import TINY

#: By how much the true gap may exceed the decrease that the quadratic model predicts.
SAFETY_FACTOR = 1000
#: With no penalty, classes may separate and the objective tend to 0. A gap is then a share of at
#: least this much of the cost of saying nothing.
_LEAST_SCALE = 1e-3
_MOST_ENTRIES, _MOST_MOVE = 1 << 15, 0.1


def default_tol(settings: Settings, small: bool) -> float:
    """What `tol="auto"` stands for. Unless the table is `small`, each digit takes a pass over X."""
    if settings.loss is not LEAST_SQUARES:
        return 1e-3
    if settings.kinked:  # Its duality gap is about the root of the true one.
        return 1e-10 if small else 1e-4
    return 1e-12 if small else 1e-6


class Gap(NamedTuple):
    """P(θ) − min P, as a share of P."""

    relative: float
    #: Whether it is a bound, and not an estimate.
    certified: bool


def scale(objective: Objective, point: Point) -> float:
    """That of which a gap is a share: the objective, unless most of it is beyond any model."""
    loss, size = objective.loss, abs(point.value)
    if loss.bend_width is not None and loss.dispersion is None:
        size = min(size, objective.null_cost)
    tends_to_zero = not objective.penalty.coercive or loss.least < 0
    return max(size, tends_to_zero * _LEAST_SCALE * objective.null_cost, TINY**2)


def model_holds(objective: Objective, step: Step, curvature: Curvature) -> bool:
    """Whether the step leaves the curvature that it rests on about as it is (Bach, 2010).

    Rows on their way to saturation have scores that move by about 1 in every step.
    """
    if not objective.loss.fades:
        return True
    xp, moves = objective.xp, curvature.sample.scores(step.direction)
    if curvature.outputs.coupling is not None:
        shares = curvature.outputs.diagonal
        moves = moves - (xp.sum(shares * moves, axis=1) / (xp.sum(shares, axis=1) + TINY))[:, None]
    return float(xp.sum(curvature.variances * xp.abs(moves) ** 3)) <= _MOST_MOVE * step.slope


def hidden_gain(objective: Objective, point: Point, curvature: Curvature) -> float:
    """The most that one weight would gain if its column had only its usual values.

    While a far-out row has curvature, it dwarfs that of the others, and the quadratic model
    predicts next to no gain in its column. Once its output has saturated, much may be left to gain.
    """
    if not objective.loss.fades:
        return 0.0
    n_rows, d = curvature.sample.shape
    stride = 1 if curvature.sample.sparse else max(1, n_rows // max(64, _MOST_ENTRIES // d))
    entries = curvature.sample.entries(stride=stride)
    usual = entries.total(1.0) * np.exp(2 * entries.mean(np.log(entries.magnitude)))
    G = to_host(objective.penalty.subgradient(point.theta, point.gradient))
    bend = np.where(usual > 0, usual, 1.0)[:, None] * to_host(curvature.totals)
    return float(np.max(G * G / (bend + to_host(curvature.plus(objective.penalty.ridge))))) / 2

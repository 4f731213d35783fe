"""A regularisation path: fits of falling strength, each started from the optima before it."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from adaline_xp._types import Array
from adaline_xp.data.device import Device
from adaline_xp.solvers.coordinates import Coordinates
from adaline_xp.solvers.cost import MOST_ELEMENTS
from adaline_xp.solvers.lbfgs import Measured
from adaline_xp.solvers.objective import Objective, Point
from adaline_xp.solvers.preconditioners.protocol import Preconditioner

#: A parabola through the last optima is followed for at most this many of their last interval.
_N_OPTIMA, _REACH = 3, 1.5
#: Past this ratio of strengths the weights move as far as they do from a cold start.
_FAR = 12
#: A preconditioner is lent to strengths within this ratio of its own.
_NEAR = 1.6


class _Converted(NamedTuple):
    """Another fold's preconditioner. Its features are `ratio` times this one's, plus `shift`."""

    theirs: Preconditioner
    ratio: Array
    shift: Array
    #: 1 for a feature that is constant on its rows.
    unseen: Array

    def apply(self, G: Array) -> Array:
        step = self.theirs.apply(self.ratio * G + self.shift * G[:1, :])
        own = self.ratio * step + self.unseen * G
        own[:1, :] += self.shift.T @ step
        return own

    def determined(self) -> Array:
        return self.theirs.determined()

    def with_ridge(self, ridge: Array) -> None:
        return None


class Lender:
    """The preconditioners near the optima of other folds, by their strength.

    They set how fast a fit moves, and its own duality gap says when it has arrived. Weights are
    never lent: a fit remembers its start to within its `tol`, and so would its held-out rows.
    """

    def __init__(self) -> None:
        self._loans: dict[float, tuple[Measured, Coordinates]] = {}

    def offer(self, alpha: float, measured: Measured, where: Coordinates, n_outputs: int) -> None:
        if len(self._loans) * len(where.scale) ** 2 * n_outputs <= MOST_ELEMENTS:
            # With no cost, it never passes for one that was measured at the borrower's weights.
            self._loans[alpha] = measured._replace(curvature=None, cost=math.nan), where

    def near(self, alpha: float, ours: Coordinates, algebra: Device) -> Measured | None:
        nearest = min(self._loans, key=lambda own: abs(math.log(alpha / own)), default=math.inf)
        if not 1 / _NEAR < nearest / alpha < _NEAR:
            return None
        measured, theirs = self._loans[nearest]
        own, other = (
            np.zeros(len(c.scale) - 1) if c.centre is None else c.centre for c in (ours, theirs)
        )
        ratio = np.divide(theirs.scale, ours.scale, np.zeros_like(ours.scale), where=ours.scale > 0)
        parts = ratio, np.r_[0, own - other] * theirs.scale, 1.0 * (theirs.scale == 0)
        converted = _Converted(measured.preconditioner, *(algebra.put(p[:, None]) for p in parts))
        return measured._replace(preconditioner=converted)


class _Optimum(NamedTuple):
    log_alpha: float
    objective: Objective
    point: Point


class Path:
    def __init__(self, lender: Lender | None) -> None:
        self.lender = lender
        #: The last fit's preconditioner, and its strength.
        self.measured: tuple[Measured, float] | None = None
        self._optima: list[_Optimum] = []

    def add(self, alpha: float, objective: Objective, point: Point) -> None:
        others = [optimum for optimum in self._optima if optimum.log_alpha != math.log(alpha)]
        self._optima = [*others, _Optimum(math.log(alpha), objective, point)][-_N_OPTIMA:]

    def is_near(self, alpha: float) -> bool:
        return bool(self._optima) and self._optima[-1].log_alpha < math.log(alpha * _FAR)

    def _extrapolated(self, log_alpha: float) -> Array:
        """Lagrange's polynomial. Under L2 the weights are smooth in the log of the strength."""
        known = [optimum.log_alpha for optimum in self._optima]
        at = max(log_alpha, known[-1] + _REACH * (known[-1] - known[-2]))
        return sum(
            point.theta * math.prod((at - other) / (own - other) for other in known if other != own)
            for own, _, point in self._optima
        )

    def first_point(self, alpha: float, objective: Objective) -> Point | None:
        if not self._optima:
            return None
        last = objective.adopted(self._optima[-1].point, self._optima[-1].objective.penalty)
        if len(self._optima) == 1 or objective.penalty.kink:
            return last
        ahead = objective.at(self._extrapolated(math.log(alpha)))
        return ahead if ahead.value < last.value else last

"""A regularisation path: fits of falling strength, each started from the optima before it."""

from __future__ import annotations

import math
from typing import NamedTuple

from adaline_xp._types import Array
from adaline_xp.solvers.lbfgs import Measured
from adaline_xp.solvers.objective import Objective, Point

#: A parabola through the last optima is followed for at most this many of their last interval.
_N_OPTIMA, _REACH = 3, 1.5
#: Past this ratio of strengths the weights move as far as they do from a cold start.
_FAR = 12


class _Optimum(NamedTuple):
    log_alpha: float
    objective: Objective
    point: Point


class Path:
    def __init__(self) -> None:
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

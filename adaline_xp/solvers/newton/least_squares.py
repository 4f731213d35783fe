"""Least squares and ridge: Newton's step, with the Hessian's pseudo-inverse from the factor."""

from __future__ import annotations

import functools
import math

from adaline_xp._types import Array
from adaline_xp.solvers.driver import Report
from adaline_xp.solvers.newton.base import Iterate, Newton
from adaline_xp.solvers.newton.line_search import Step
from adaline_xp.solvers.newton.objective import dot


class LeastSquares(Newton):
    """The first step lands on the answer. Any later one takes out its rounding error."""

    @functools.cached_property
    def _whitener(self) -> Array:
        return self.objective.array(self.prepared.whitener(self.runs[0]))

    def init(self) -> Iterate:
        return Iterate(self.first_point())

    def step(self, state: Iterate, most_epochs: int) -> tuple[Iterate, Report]:
        point = state.point
        white = self._whitener.T @ point.gradient
        slope = dot(self.xp, white, white)
        last = state.predictions[-1] if state.predictions else math.inf
        # The first step is always taken: a signal may be far smaller than the residual.
        if state.iteration and not self.allowed_gap(point) < slope / 2 < last / 4:
            return state, self.report(point, converged=True)
        step = Step(self._whitener @ white, slope, slope / 2)
        state.advance(self.objective.at(point.theta - step.direction), step)
        return state, self.report(point)

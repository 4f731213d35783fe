"""Least squares and ridge: Newton's step, with the Hessian's pseudo-inverse from the factor."""

from __future__ import annotations

import math

from adaline_xp.solvers.driver import Report
from adaline_xp.solvers.newton.base import Iterate, Newton
from adaline_xp.solvers.newton.line_search import Step
from adaline_xp.solvers.newton.objective import dot


class LeastSquares(Newton):
    """The first step lands on the answer. Any later one takes out its rounding error."""

    def init(self) -> Iterate:
        prepared, run = self.prepared, self.runs[0]
        quick = prepared.ridge_whitener(run) if run.l2 and prepared.scaling.scale.any() else None
        self._whitener = self.objective.array(prepared.whitener(run) if quick is None else quick)
        # Always taken: a signal may be far smaller than the residual, and so may Cholesky's error.
        self._least_steps = 1 if quick is None else 2
        return Iterate(self.first_point())

    def step(self, state: Iterate, most_epochs: int) -> tuple[Iterate, Report]:
        point = state.point
        white = self._whitener.T @ point.gradient
        slope = dot(self.xp, white, white)
        last = state.predictions[-1] if state.predictions else math.inf
        gains = self.allowed_gap(point) < slope / 2 < last / 4
        if state.iteration >= min(self._least_steps, max(1, self.runs[0].n_iter - 1)) and not gains:
            return state, self.report(point, converged=True)
        step = Step(self._whitener @ white, slope, slope / 2)
        state.advance(self.objective.at(point.theta - step.direction), step)
        return state, self.report(point)

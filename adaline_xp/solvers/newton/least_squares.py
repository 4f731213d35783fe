"""Least squares and ridge: Newton's step, with the Hessian's pseudo-inverse from the factor."""

from __future__ import annotations

import functools
import math

from adaline_xp._types import Array
from adaline_xp.data.libraries import to_host
from adaline_xp.solvers.driver import Report
from adaline_xp.solvers.newton.base import Iterate, Newton
from adaline_xp.solvers.newton.line_search import Step
from adaline_xp.solvers.newton.objective import dot


class LeastSquares(Newton):
    """The first step lands on the answer. Any later one takes out its rounding error."""

    def init(self) -> Iterate:
        run = self.runs[0]
        self._cholesky = self.prepared.cholesky_solver(run)
        # Always taken: a signal may be far smaller than the residual, and so may Cholesky's error.
        self._least_steps = 2 if self._cholesky and run.n_iter > 2 else 1
        return Iterate(self.first_point())

    @functools.cached_property
    def _whitener(self) -> Array:
        return self.objective.array(self.prepared.whitener(self.runs[0]))

    def _newton_step(self, G: Array) -> Step:
        if self._cholesky:
            direction = self.objective.array(self._cholesky(to_host(G)))
            slope = dot(self.xp, G, direction)
        else:
            white = self._whitener.T @ G
            direction, slope = self._whitener @ white, dot(self.xp, white, white)
        return Step(direction, slope, slope / 2)

    def step(self, state: Iterate, most_epochs: int) -> tuple[Iterate, Report]:
        point, step = state.point, self._newton_step(state.point.gradient)
        last = state.predictions[-1] if state.predictions else math.inf
        gains = self.allowed_gap(point) < step.predicted < last / 4
        if state.iteration >= self._least_steps and not gains:
            return state, self.report(point, converged=True)
        state.advance(self.objective.at(point.theta - step.direction), step)
        return state, self.report(point)

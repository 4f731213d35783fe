"""The one loop of the automatic solver: a step, a test for the optimum, and a line search."""

from __future__ import annotations

import math
from typing import Protocol

from adaline_xp.solvers import line_search, stopping
from adaline_xp.solvers.curvature import Curvature
from adaline_xp.solvers.lbfgs import Lbfgs, Measured
from adaline_xp.solvers.line_search import Trial
from adaline_xp.solvers.objective import Objective, Point, Step
from adaline_xp.solvers.prox_newton import ProximalNewton
from adaline_xp.solvers.stopping import Gap
from adaline_xp.solvers.strength import StrengthSearch
from adaline_xp.solvers.survey import Survey

#: Newton's steps take fewer iterations than this to saturate any outlier.
_PATIENCE = 40
#: After an exact Newton step, a few more passes are cheaper than another curvature.
_NEWTON_FLATNESS, _FLATNESS = 0.2, 0.9
#: A step that is cut to under this share of its length refutes its curvature.
_SHORT = 1 / 8


class Method(Protocol):
    """Makes the steps."""

    #: Whether its curvature is of the present weights, and whether it must be measured again.
    fresh: bool
    stale: bool

    @property
    def is_newtons(self) -> bool: ...

    @property
    def sees_every_direction(self) -> bool:
        """If not, its steps may be far too long for no fault of the curvature."""

    def step(self, point: Point) -> Step: ...

    def curvature(self, point: Point) -> Curvature: ...

    def advance(self, point: Point, found: Point, step: Step) -> None: ...

    def is_trusted(self, point: Point, thorough: bool) -> bool:
        """Whether a fit may stop on its last step's prediction. If not, the next will be better."""


class Minimiser:
    """`iterate` until `done`. Then `gap` says how near the optimum `point` is.

    A `rough` one stops on the predicted decrease alone. A warm one passes its `iteration` and what
    was `measured` for a like objective.
    """

    def __init__(
        self,
        objective: Objective,
        point: Point,
        tol: float,
        strength: StrengthSearch | None = None,
        iteration: int = 0,
        measured: Measured | None = None,
        rough: bool = False,
    ) -> None:
        self.objective, self.point, self.tol, self.rough = objective, point, tol, rough
        self.survey, self.strength = Survey(objective), strength
        self.method: Method = (
            ProximalNewton(self.survey)
            if objective.penalty.kink
            else Lbfgs(self.survey, point, iteration, measured)
        )
        self.gap, self.done, self.converged = Gap(math.inf, False), False, False
        self._values: list[float] = []
        if strength and isinstance(self.method, Lbfgs) and not measured:
            self.point = strength.begin(self.method, point)

    def _allowed(self) -> float:
        objective, point = self.objective, self.point
        return max(self.tol * stopping.scale(objective, point), objective.noise(point))

    def _is_stagnant(self) -> bool:
        least = max(self._allowed() / stopping.SAFETY_FACTOR, self.objective.noise(self.point))
        values = self._values
        return len(values) >= _PATIENCE and values[-_PATIENCE] - self.point.value <= least

    def _gap(self, step: Step, stuck: bool) -> tuple[float, bool] | None:
        """The gap, and whether it is a bound. None if the step must be made again to tell."""
        objective, point, method, allowed = self.objective, self.point, self.method, self._allowed()
        if (excess := point.value - objective.loss.least) <= allowed:
            return excess, True
        if self.rough or 2 * step.predicted > allowed:
            return 2 * step.predicted, False
        if self.strength and not method.is_trusted(point, thorough=False):
            return None
        bound = stopping.bound(objective, point, step, method.curvature(point))
        closes = bound < math.inf and step.predicted > objective.noise(point) and not stuck
        if bound <= allowed or closes:
            return bound, True
        if (estimate := stopping.SAFETY_FACTOR * step.predicted) > allowed and not stuck:
            return estimate, False
        if (
            self.survey.damping > allowed / stopping.SAFETY_FACTOR and not stuck
        ):  # It understates what is left to gain.
            self.survey.ease(10)
            method.stale = True
            return None
        if not method.is_trusted(point, thorough=True):
            return None
        hidden = stopping.hidden_gain(objective, point, method.curvature(point))
        method.stale |= hidden > allowed
        return max(min(estimate, allowed), hidden), False

    def _step(self, stuck: bool) -> Step:
        """The next step, with the strength and the gap brought up to date."""
        while True:
            step, moved = self.method.step(self.point), None
            if self.strength and isinstance(self.method, Lbfgs):
                moved = self.strength.revised(self.method, self.point, step)
            if moved:
                self.point, self._values, self.converged = moved, [], False
                return self.method.step(self.point)
            if found := self._gap(step, stuck):
                self.gap = Gap(found[0] / stopping.scale(self.objective, self.point), found[1])
                self.converged = found[0] <= self._allowed()
                return step

    def _search(self, step: Step) -> Trial[Point] | None:
        point, direction = self.point, step.direction

        def probe(length: float) -> Trial[Point]:
            move = direction if length == 1 else length * direction
            found = self.objective.at(point.theta - move, direction)
            return Trial(length, found.value - point.value, -found.along - step.kink_slope, found)

        flatness = _NEWTON_FLATNESS if self.method.is_newtons else _FLATNESS
        noise = self.objective.noise(point)
        return line_search.search(probe, step.slope, noise, flatness, step.longest)

    def iterate(self) -> None:
        """Move `point` once, unless the fit is done."""
        stuck = self._is_stagnant()
        while True:
            step, method, point = self._step(stuck), self.method, self.point
            if self.converged or stuck:
                self.done = True
                return
            trial, survey = self._search(step), self.survey
            length, before = trial.length if trial else 0.0, (survey.damping, survey.rounding)
            if length >= 1:
                survey.ease(length)
            elif (
                length < _SHORT
                and (method.sees_every_direction or not trial)
                and not abs(step.slope) <= self.objective.noise(point)
            ):
                method.stale = True
                if method.fresh:
                    survey.mend(step, length, method.curvature(point))
            if trial:
                break
            stuck, method.stale = method.fresh and before == (survey.damping, survey.rounding), True
        self._values.append(point.value)
        method.advance(point, trial.result, step)
        self.point = trial.result

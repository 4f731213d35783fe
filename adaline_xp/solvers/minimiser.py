"""The one loop of the automatic solver: a step, a test for the optimum, and a line search."""

from __future__ import annotations

import itertools
import math
from typing import Protocol

from adaline_xp._types import Array
from adaline_xp.rule.losses import LEAST_SQUARES
from adaline_xp.solvers import duality, line_search, stopping
from adaline_xp.solvers.curvature import Curvature
from adaline_xp.solvers.duality import NewtonStep
from adaline_xp.solvers.lbfgs import Lbfgs, Measured
from adaline_xp.solvers.line_search import Trial
from adaline_xp.solvers.objective import Objective, Point, Step
from adaline_xp.solvers.prox_newton import ProximalNewton
from adaline_xp.solvers.sample import MOST_FLOAT64
from adaline_xp.solvers.stopping import Gap
from adaline_xp.solvers.strength import StrengthSearch
from adaline_xp.solvers.survey import Survey

#: Newton's steps take fewer iterations than this to saturate any outlier.
_PATIENCE, _MOST_ITERATIONS = 40, 100
#: After an exact Newton step, a few more passes are cheaper than another curvature.
_NEWTON_FLATNESS, _FLATNESS = 0.2, 0.9
#: A step that is cut to under this share of its length refutes its curvature. One that is not
#: Newton's may be several times too long by its own approximation.
_NEWTON_SHORT, _SHORT = 1 / 8, 1 / 64
#: A step that promises this share of the objective may be far from the best length.
_LONG = 0.03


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

    def advance(self, point: Point, found: Point, step: Step, length: float) -> None: ...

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
        if strength and strength.bounds:  # The strength is that of the model without them.
            bounds, strength.bounds = strength.bounds, None
            free = Minimiser(objective, point, tol, strength, iteration, measured, rough).finish()
            objective.penalty = bounds._replace(ridge=objective.penalty.ridge, coercive=True)
            point, strength = objective.at(free.theta), None
        self.objective, self.point, self.tol, self.rough = objective, point, tol, rough
        self.survey, self.strength = Survey(objective), strength
        self.method: Method = (
            ProximalNewton(self.survey, tol)
            if objective.penalty.kink
            else Lbfgs(self.survey, point, iteration, measured, tol)
        )
        self.gap, self.done, self.converged = Gap(math.inf, False), False, False
        self._values: list[float] = []
        #: Whether no step gains any more.
        self._stuck = False
        self._newtons: NewtonStep | None = None
        if strength and isinstance(self.method, Lbfgs) and not strength.begun:
            self.point = strength.begin(self.method, point)

    def _allowed(self) -> float:
        objective, point = self.objective, self.point
        scale = stopping.scale(objective, point)
        return max(self.tol, objective.noise(point) / max(abs(point.value), scale)) * scale

    def _is_stagnant(self) -> bool:
        if len(self._values) < _PATIENCE:
            return False
        least = max(self._allowed() / stopping.SAFETY_FACTOR, self.objective.noise(self.point))
        return self._values[-_PATIENCE] - self.point.value <= least

    def _gap(self, step: Step, stuck: bool) -> tuple[float, bool] | None:
        """The gap, and whether it is a bound. None if the step must be made again to tell."""
        objective, point, method, allowed = self.objective, self.point, self.method, self._allowed()
        if (excess := point.value - objective.loss.least) <= allowed:
            return excess, True
        if self.rough or 2 * step.predicted > allowed:
            return 2 * step.predicted, False
        if self.strength and not method.is_trusted(point, thorough=False):
            return None
        bound = duality.of_gradient(objective, point, step, method.curvature(point), self._rows())
        measurable = step.predicted > objective.noise(point) and not stuck
        if bound <= allowed or (bound < math.inf and measurable):
            return bound, True
        # A fit that crawls has a curvature that predicts too little, so its last gain counts too.
        gained = self._values[-1] - point.value if len(self._values) > _PATIENCE else 0.0
        estimate = stopping.SAFETY_FACTOR * max(step.predicted, gained)
        if estimate > allowed and not stuck:
            return estimate, False
        understates = self.survey.damping > allowed / stopping.SAFETY_FACTOR
        if understates and stuck and bound < math.inf:
            return bound, True
        if understates and not stuck:
            self.survey.ease(10)
            method.stale = True
            return None
        if not method.is_trusted(point, thorough=True):
            return None
        doubtful = measurable or understates
        if doubtful and not stopping.model_holds(objective, step, method.curvature(point)):
            return math.inf, False
        hidden = stopping.hidden_gain(objective, point, method.curvature(point))
        method.stale |= hidden > allowed
        return max(min(estimate, allowed), hidden), False

    def _rows(self) -> Array | None:
        """Those of theta that may move, if that is known of the others."""
        method = self.method
        return method.moving_rows(self.point) if isinstance(method, ProximalNewton) else None

    def _is_certified(self) -> bool:
        """From the last step, if it was Newton's. Another would be expensive."""
        objective, point, last = self.objective, self.point, self._newtons
        if last is None or self.rough or (self.strength and not self.strength.stands):
            return False
        scale, table = stopping.scale(objective, point), duality.all_rows(objective)
        allowed = self._allowed()
        if table and last.curvature.complete:
            if last.predicted**2 > allowed * scale:  # Such a step about squares the gap.
                return False
            bound = duality.of_newton_step(objective, point, table, last)
        elif (rows := self._rows()) is not None:
            bound = duality.of_gradient(objective, point, None, last.curvature, rows)
        else:
            return False
        if certified := bound <= allowed:
            self.gap = Gap(max(bound, 0.0) / scale, True)
        return certified

    def _step(self) -> Step:
        """The next step, with the strength and the gap brought up to date."""
        while True:
            step, moved = self.method.step(self.point), None
            if self.strength and isinstance(self.method, Lbfgs):
                moved = self.strength.revised(self.method, self.point, step)
            if moved:
                self.point, self._values, self._stuck = moved, [], False
                return self.method.step(self.point)
            if found := self._gap(step, self._stuck):
                gap = max(found[0], 0.0) if found[0] < math.inf else math.inf
                self.gap = Gap(gap / stopping.scale(self.objective, self.point), found[1])
                self.converged = gap <= self._allowed()
                return step

    def _search(self, step: Step) -> Trial[Point] | None:
        objective, point, direction = self.objective, self.point, step.direction

        def probe(length: float) -> Trial[Point]:
            move = direction if length == 1 else length * direction
            found = objective.at(point.theta - move, direction)
            return Trial(length, found.value - point.value, -found.along - step.kink_slope, found)

        def glance(length: float) -> Trial[Array]:
            value, along = objective.along(theta := point.theta - length * direction, direction)
            return Trial(length, value - point.value, -along - step.kink_slope, theta)

        flatness = _NEWTON_FLATNESS if self.method.is_newtons else _FLATNESS
        terms = step.slope, objective.noise(point), flatness, step.longest
        # A long step takes several trials, and those among a working set need no pass.
        long = objective.loss is not LEAST_SQUARES and step.predicted > _LONG * abs(point.value)
        sparse = objective.penalty.kink and objective.size.n_stored > MOST_FLOAT64
        if not (long and sparse and objective.table):
            return line_search.search(probe, *terms)
        best = line_search.search(glance, *terms)
        return best and Trial(*best[:3], objective.at(best.result))

    def _learn(self, step: Step, length: float) -> bool:
        """From a search that took this share of its step. False if no other step would come."""
        method, survey = self.method, self.survey
        before, measurable = (
            (survey.damping, survey.rounding),
            not abs(step.slope) <= self.objective.noise(self.point),
        )
        short = _NEWTON_SHORT if method.is_newtons else _SHORT
        refuted = length < short and measurable and (method.sees_every_direction or not length)
        if length >= 1:
            survey.ease(length)
        elif refuted and method.fresh:
            survey.mend(step, length, method.curvature(self.point))
        method.stale |= refuted or not length
        return not method.fresh or before != (survey.damping, survey.rounding)

    def iterate(self) -> None:
        """Move `point` once, unless the fit is done."""
        if self._is_certified():
            self.done = self.converged = True
            return
        self._stuck = self._is_stagnant()
        for attempt in itertools.count():
            step = self._step()
            if self.converged or self._stuck:
                self.done = True
                return
            trial = self._search(step)
            self._newtons, theta = None, self.point.theta
            if trial and self.method.is_newtons:
                curvature = self.method.curvature(self.point)
                self._newtons = NewtonStep(theta, curvature, trial.length, step.predicted)
            hopeful = self._learn(step, trial.length if trial else 0.0)
            if trial:
                self._values.append(self.point.value)
                self.method.advance(self.point, trial.result, step, trial.length)
                self.point = trial.result
                return
            self._stuck = not hopeful or attempt >= _PATIENCE

    def finish(self) -> Point:
        """For a minimum that is only a part of some fit."""
        for _ in range(_MOST_ITERATIONS):
            self.iterate()
            if self.done:
                break
        return self.point

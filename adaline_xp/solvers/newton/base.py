"""What the Newton-type solvers share: one model, a line search, and when to call it done."""

from __future__ import annotations

import math
from dataclasses import dataclass, field

import numpy as np

from adaline_xp._types import Host
from adaline_xp.data.libraries import to_host
from adaline_xp.rule.losses import LEAST_SQUARES
from adaline_xp.settings import Settings
from adaline_xp.solvers.driver import Report, Solution
from adaline_xp.solvers.newton import line_search
from adaline_xp.solvers.newton.line_search import Step
from adaline_xp.solvers.newton.objective import Point
from adaline_xp.solvers.newton.path import Path
from adaline_xp.solvers.newton.preparation import Prepared
from adaline_xp.solvers.newton.sample import SAMPLING_MARGIN, Local
from adaline_xp.solvers.start import Start, raw_weights

#: The relative gap to the optimum that `tol="auto"` stands for.
_TOL, _LEAST_SQUARES_TOL, _LARGE_LASSO_TOL = 1e-3, 1e-12, 1e-6
#: The Gauss–Newton curvature knows nothing of a plateau, so its predictions count for less.
_GAUSS_NEWTON_CAUTION = 30
#: Newton's steps take fewer iterations than this to saturate any outlier.
_PATIENCE = 40


class BlindSpot(Exception):
    """A step rested on too few rows. The next curvature will have more, so try again."""


@dataclass
class Iterate:
    point: Point
    iteration: int = 0
    #: The objective after each iteration, and the decrease that was predicted for it.
    values: list[float] = field(default_factory=list)
    predictions: list[float] = field(default_factory=list)

    def advance(self, point: Point, step: Step) -> None:
        self.values.append(self.point.value)
        self.predictions.append(step.predicted)
        self.point, self.iteration = point, self.iteration + 1


class Newton:
    def __init__(
        self, prepared: Prepared, run: Settings, start: Start, path: Path | None = None
    ) -> None:
        self.prepared, self.runs, self.start, self.path = prepared, [run], start, path
        self.objective = prepared.objective(run)
        self.xp, self.eps = self.objective.xp, float(np.finfo(prepared.data.dtype).eps)
        default = _LEAST_SQUARES_TOL if run.loss is LEAST_SQUARES else _TOL
        if run.l1 and not prepared.copied:  # Each further digit would take another pass.
            default = max(default, _LARGE_LASSO_TOL)
        self.tol = default if run.default_tol else run.tol
        self.caution = _GAUSS_NEWTON_CAUTION if run.loss.saturates else 1
        self.alpha = run.alpha

    def first_point(self) -> Point:
        if self.path and (point := self.path.first_point(self.alpha, self.objective)):
            return point
        theta = self.prepared.first_theta(self.runs[0], self.start)
        return self.objective.at(self.objective.array(theta))

    def first_cost(self, model: int) -> float:
        return math.inf  # No step is taken that raises the objective.

    def allowed_gap(self, point: Point) -> float:
        return (self.tol or 0.0) * point.value

    def noise(self, point: Point) -> float:
        """The rounding error of the objective."""
        scale = max(point.value, self.prepared.null_cost)
        return 4 * self.eps * math.sqrt(abs(point.value) * scale) + self.eps**2 * scale

    def is_negligible(self, point: Point, step: Step) -> bool:
        return step.predicted <= max(self.allowed_gap(point), self.noise(point)) < math.inf

    def at_rounding_level(self, state: Iterate, step: Step) -> bool:
        """Whether the gains are too small to measure, and have stopped shrinking too."""
        earlier = state.predictions[-3] if len(state.predictions) >= 3 else math.inf
        noise = self.noise(state.point)
        tiny = step.predicted <= noise * self.eps
        return tiny or earlier / 2 <= step.predicted <= noise / 4

    def recent_gain(self, state: Iterate, n_iterations: int) -> float:
        known = len(state.values) >= n_iterations
        return state.values[-n_iterations] - state.point.value if known else math.inf

    def stagnant(self, state: Iterate) -> bool:
        """Whether so many iterations have gained so little that any doubt may be put aside."""
        least = max(self.allowed_gap(state.point) / 100, self.noise(state.point))
        return self.recent_gain(state, _PATIENCE) <= least

    def search(
        self, point: Point, step: Step, exact: bool, local: Local, subsampled: bool = False
    ) -> Point | None:
        """After an `exact` Newton step, a few more passes are cheaper than another curvature.

        Raises `BlindSpot` if the step is far too long because of rows that `local` lacks, or that a
        `subsampled` curvature has left out of it.
        """
        if absurd := step.predicted > SAMPLING_MARGIN * point.value:
            self._check_rows(step, local, subsampled)
        before, flatness = self.objective.n_passes, 0.2 if exact else 0.9
        found = line_search.search(self.objective, point, step, self.noise(point), flatness)
        if not absurd and self.objective.n_passes > before + 2:
            self._check_rows(step, local, subsampled)
        return found

    def _check_rows(self, step: Step, local: Local, subsampled: bool) -> None:
        prepared = self.prepared
        blind = prepared.sampler.include_missed_rows(self.objective, local.sample, step.direction)
        if subsampled and not blind:
            moves = local.sample.scores(step.direction)
            along = float(self.xp.sum(local.outputs.variances() * moves * moves))
            blind = along > SAMPLING_MARGIN * step.slope
        if blind:
            prepared.size = prepared.size._replace(thorough=True)
            raise BlindSpot

    def report(self, point: Point, converged: bool = False, stalled: bool = False) -> Report:
        if converged and self.path:
            self.path.add(self.alpha, self.objective, point)
        costs = np.array([[point.cost * self.objective.total_weight]])
        return Report(costs, [0] if converged else [], [], stalled)

    def solution(self, state: Iterate, model: int, costs: Host) -> Solution:
        prepared, carry = self.prepared, self.start.carry
        W = to_host(self.objective.weights(state.point.theta))
        W = np.where(prepared.crushed(self.runs[0]), 0, W)
        first_cost = float(costs[0]) / self.objective.total_weight
        carry = carry._replace(
            t=carry.t + len(costs),
            velocity=None,
            stream=None,
            total_weight=self.objective.total_weight,
            first_cost=first_cost if carry.first_cost is None else carry.first_cost,
        )
        algorithm = "factor" if prepared.plan.table == "factor" else prepared.kernel.algorithm
        W = raw_weights(W, prepared.centre, prepared.problem.data.dtype)
        return Solution(W, 1.0, self.alpha, algorithm, carry)

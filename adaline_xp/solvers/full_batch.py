"""A fit with `eta="auto"` and a full batch: the minimiser, as the driver sees it."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from adaline_xp._types import Host
from adaline_xp.data.libraries import to_host
from adaline_xp.settings import Settings
from adaline_xp.solvers import penalties, stopping
from adaline_xp.solvers.checkpoints import Checkpoints
from adaline_xp.solvers.driver import Report, Solution
from adaline_xp.solvers.lbfgs import WARM_ITERATION, Lbfgs
from adaline_xp.solvers.least_squares import LeastSquares
from adaline_xp.solvers.minimiser import Minimiser
from adaline_xp.solvers.path import Path
from adaline_xp.solvers.preparation import Prepared
from adaline_xp.solvers.start import Start, given_weights, raw_weights
from adaline_xp.solvers.stream.after_fit import stream_after
from adaline_xp.solvers.stream.state import checksum
from adaline_xp.solvers.strength import StrengthSearch

#: Standardised weights up to this size lose nothing to float32, and no gap below this is its fault.
_MOST_EXACT_WEIGHT, _LEAST_FLOAT32_GAP = 1e3, 1e-3

Search = Minimiser | LeastSquares


class FullBatch:
    def __init__(
        self,
        prepared: Prepared,
        run: Settings,
        start: Start,
        path: Path | None = None,
        checkpoints: Checkpoints[Any] | None = None,
    ) -> None:
        self.checkpoints, self._n_updates = checkpoints, 0
        self.prepared, self.runs, self.start, self.path = prepared, [run], start, path
        self.objective = prepared.objective(run)
        exact = prepared.plan.table != "data" or not (run.kinked or run.chooses_strength)
        self.tol = stopping.default_tol(run, exact) if run.default_tol else run.tol
        self._curvature = 1.0
        self.strength: StrengthSearch | None = None

    def init(self) -> Search:
        prepared, objective, path, (run,) = self.prepared, self.objective, self.path, self.runs
        if run.chooses_strength:
            count, null = prepared.n_observations, prepared.null.cost
            self.strength = StrengthSearch(objective, prepared.sizes, count, null)
            if self.start.coef is not None:
                self.strength.resume(0.0, objective.algebra.put(prepared.first_theta(run, Start())))
        point = path and path.first_point(run.alpha, objective)
        point = point or objective.at(objective.algebra.put(prepared.first_theta(run, self.start)))
        tol = self.tol or 0.0
        if prepared.plan.solver == "least squares":
            return LeastSquares(objective, point, tol, prepared.normal_equations, run.n_iter > 2)
        if path is None:
            return Minimiser(objective, point, tol, self.strength)
        warm = path.is_near(run.alpha)
        measured, alpha = path.measured if warm and path.measured else (None, run.alpha)
        search = Minimiser(objective, point, tol, None, WARM_ITERATION * warm, measured)
        if isinstance(search.method, Lbfgs):
            search.method.follow_ridge(run.alpha / alpha)
        return search

    def _hand_on(self, path: Path, search: Minimiser) -> None:
        alpha, measured = self.runs[0].alpha, getattr(search.method, "measured", None)
        path.add(alpha, self.objective, search.point)
        if measured:
            path.measured = measured, alpha

    def step(self, state: Search, most_epochs: int) -> tuple[Search, Report]:
        self.search = state
        costs = np.array([[state.point.cost * self.prepared.problem.total_weight]])
        objective, (run,), cost = self.objective, self.runs, state.point.cost
        if self.prepared.rounds(run) and run.loss.bounded and cost < self._curvature / 100:
            # A bounded loss's curvature falls with its cost, and so does the harm of rounding.
            before, objective.penalty = objective.penalty, self.prepared.penalty(run, cost)
            state.point, self._curvature = objective.adopted(state.point, before), cost
        state.iterate()
        if state.converged and self.prepared.rounds(run) and isinstance(state, Minimiser):
            self._allow_for_rounding(state)
        if self.path and state.converged and isinstance(state, Minimiser):
            self._hand_on(self.path, state)
        self._n_updates += 1
        if self.checkpoints and self.checkpoints.after(self._n_updates - 1, self._n_updates):
            self.checkpoints.record(self._n_updates, self.solution(state, 0, costs[0]).W[None])
        ends = state.converged or self._n_updates == run.max_updates
        return state, Report(costs, [0] if ends else [], [], state.done and not ends)

    def _allow_for_rounding(self, state: Minimiser) -> None:
        """Weights that must cancel to many digits lose their optimum when they become float32."""
        where, objective, point = self.prepared.coordinates, self.objective, state.point
        if np.abs(theta := to_host(point.theta)).max() > _MOST_EXACT_WEIGHT:
            W = raw_weights(where.weights(theta), where.centre, np.dtype(np.float32)).astype(float)
            rounded = where.theta(given_weights(W, Start(W[:, 1:], W[:, 0]), where.centre))
            loss = max(objective.at(objective.algebra.put(rounded)).value - point.value, 0.0)
            gap = state.gap.relative + loss / stopping.scale(objective, point)
            state.gap = state.gap._replace(relative=gap)
            state.converged = gap <= max(state.tol, _LEAST_FLOAT32_GAP)

    def first_cost(self, model: int) -> float:
        return math.inf  # No step is taken that raises the objective.

    def stream(self, W: Host) -> dict[str, Any]:
        """What `partial_fit` needs to go on from the weights W that this fit has given."""
        strength = self.strength.strength if self.strength else 0.0
        return stream_after(
            self.prepared, self.runs[0], self.search, checksum=checksum(W), strength=strength
        )._asdict()

    def solution(self, state: Search, model: int, costs: Host) -> Solution:
        prepared, carry, total = self.prepared, self.start.carry, self.prepared.problem.total_weight
        theta, ridge = self.objective.algebra.get_all(
            state.point.theta, self.objective.penalty.ridge
        )
        # What is left of a weight whose ridge was capped is large in X's units.
        W = prepared.coordinates.weights(np.where(ridge >= penalties.STRONGEST, 0, theta))
        carry = carry._replace(
            t=carry.t + len(costs),
            velocity=None,
            stream=None,
            total_weight=total,
            first_cost=float(costs[0]) / total if carry.first_cost is None else carry.first_cost,
        )
        algorithm = "factor" if prepared.plan.table == "factor" else prepared.kernel.algorithm
        W = raw_weights(W, prepared.coordinates.centre, prepared.problem.data.dtype)
        alpha = self.strength.strength if self.strength else self.runs[0].alpha
        return Solution(W, 1.0, alpha, algorithm, carry, state.gap.relative)

"""`batch_size` with `eta="auto"`: safe steps that fade, on scaled or whitened features."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from adaline_xp._types import Host
from adaline_xp.dispatch.build import make_plan
from adaline_xp.dispatch.choose import Plan
from adaline_xp.kernels.protocol import Job
from adaline_xp.rule.losses import LEAST_SQUARES
from adaline_xp.rule.update import penalty, penalty_slope
from adaline_xp.settings import Settings
from adaline_xp.solvers import feature_statistics, step_sizes, whitening
from adaline_xp.solvers.driver import Report, Solution
from adaline_xp.solvers.gradient_descent import Descent, GradientDescent
from adaline_xp.solvers.problem import Problem
from adaline_xp.solvers.start import Start, given_weights, raw_weights

#: `tol="auto"`: the share of the objective that one Newton step may still gain at the end.
_TOL = 0.01
#: The curvature of a classifier's loss near its optimum, as a share of the largest.
_TYPICAL_CURVATURE = 0.1


class AutomaticBatches:
    def __init__(
        self,
        problem: Problem,
        plan: Plan,
        job: Job,
        runs: Sequence[Settings],
        starts: Sequence[Start],
    ) -> None:
        self.runs, self.dtype, first = runs, problem.data.dtype, runs[0]
        self.tol = _TOL if first.default_tol else first.tol
        sizes, self.spectrum = self._survey(problem, 1.0)
        curvature = 1 if first.loss is LEAST_SQUARES else _TYPICAL_CURVATURE
        reach = sizes.eta[0] * curvature * (first.loss.curvature or 1) * problem.total_weight
        self.white, n_rows = None, problem.data.shape.n_rows
        # L1 is a sum over the weights only in the user's own coordinates.
        if not first.l1 and self.spectrum.hides_signal(reach * first.n_iter / 2, n_rows):
            self.white = whitening.whitened(problem.data, first.fit_intercept)
        if self.white:
            problem = problem._replace(data=self.white.data)
            plan, starts = make_plan(problem.data, job), list(map(self._in_white, starts))
            sizes, self.spectrum = self._survey(problem, self.white.l2_scale)
        self.descent = GradientDescent(problem, plan, job, runs, starts, sizes)

    def _survey(
        self, problem: Problem, l2_scale: Host | float
    ) -> tuple[step_sizes.StepSizes, whitening.Spectrum]:
        columns = feature_statistics.describe(problem.data, self.runs[0].algorithm)
        sizes, scale = step_sizes.scaled(problem, self.runs, columns, l2_scale)
        return sizes, whitening.measure(problem, columns, sizes.centre, scale)

    def _in_white(self, start: Start) -> Start:
        assert self.white is not None
        if start.coef is None:
            return start
        zeros = np.zeros((len(start.coef), 1 + start.coef.shape[1]))
        W = given_weights(zeros, start, self.white.centre)
        return Start(W[:, 1:] @ self.white.inverse.T, W[:, 0], start.carry)

    def init(self) -> Descent:
        return self.descent.init()

    def first_cost(self, model: int) -> float:
        return self.descent.first_cost(model)

    def step(self, state: Descent, most_epochs: int) -> tuple[Descent, Report]:
        state, report = self.descent.step(state, most_epochs)
        if self.runs[0].default_tol and self.descent.batches.finished and not report.overflowed:
            report = report._replace(converged=np.flatnonzero(~self._is_short(state.W)).tolist())
        return state, report

    def _is_short(self, W: Host) -> Host:
        """Whether a Newton step would gain each model more than `_TOL`. It is tried, not taken."""
        descent, total = self.descent, self.descent.problem.total_weight
        l2, l1 = (0 if part is None else part for part in (descent.hyper.l2, descent.hyper.l1))

        def objective(W: Host) -> tuple[Host, Host]:
            costs, G = descent.value_and_grad(W.astype(descent.dtype))
            value = costs / total + np.sum(penalty(np, W, l2, l1), axis=(1, 2))
            return value, G / total + penalty_slope(np, W, l2, l1)

        W, curvature = W.astype(float), self.runs[0].loss.curvature or 1
        values, gradients = objective(W)
        steps = np.array(
            [
                self.spectrum.newton_step(G, curvature, 0.0 if self.white else run.l2)
                for G, run in zip(gradients, self.runs, strict=True)
            ]
        )
        null_cost = self.spectrum.variance / (2 if self.runs[0].loss.saturates else 2 * curvature)
        allowed = _TOL * np.maximum(values, null_cost)
        predicted, short = np.sum(steps * gradients, axis=(1, 2)), np.zeros(len(W), bool)
        # The step allows for the loss's largest curvature, which a confident model is far below.
        for length in (16, 4, 1, 1 / 4, 1 / 16):
            if (~short & (length * predicted > allowed)).any():
                short |= values - objective(W - length * steps)[0] > allowed
        return short

    def solution(self, state: Descent, model: int, costs: Host) -> Solution:
        solution = self.descent.solution(state, model, costs)
        if not self.white:
            return solution
        W = np.column_stack([solution.W[:, 0], solution.W[:, 1:] @ self.white.T.T])
        return solution._replace(W=raw_weights(W, self.white.centre, self.dtype))

"""For smooth objectives: L-BFGS, started from a curvature that is measured now and then."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from adaline_xp.solvers.driver import Report
from adaline_xp.solvers.newton import evidence, outliers
from adaline_xp.solvers.newton.base import BlindSpot, Iterate, Newton
from adaline_xp.solvers.newton.damping import Damping
from adaline_xp.solvers.newton.estimate import Borrowed, Estimate, Measured
from adaline_xp.solvers.newton.lbfgs import History
from adaline_xp.solvers.newton.line_search import Step
from adaline_xp.solvers.newton.objective import Point, dot
from adaline_xp.solvers.newton.path import Path
from adaline_xp.solvers.newton.schedule import NEEDED_PASSES, Form, earned_passes

#: By how much the true gap may exceed the decrease that each form predicts.
_CAUTION = {Form.WHOLE: 10, Form.BLOCKS: 8, Form.KRONECKER: 30, Form.DIAGONAL: 1000}
#: A curvature that suits the problem gets there in no more iterations than this.
_PROMPT = 28
#: A strength has settled when it would move by less than this ratio, or has moved this many times.
_SETTLED, _MOST_MOVES = 1.25, 20
#: Without a penalty, classes that separate have no optimum. This share of the null cost is none.
_NO_COST = 1e-6
#: A fit that starts near its optimum is as far along as a cold one after so many iterations.
_WARM_AGE = 16
#: On a path, the passes that a good curvature saves each fold that uses it.
_SAVED_PASSES = 5
#: A warm fit has made too few steps for L-BFGS to have learnt where its curvature errs.
_WARM_CAUTION, _BORROWED_CAUTION = 3, 1.5
#: Other rows have other rare directions, in each of which about one row's cost may go unseen. So a
#: fit borrows a curvature only if its allowed gap is the cost of this many rows.
_ROWS_IN_GAP = 2


@dataclass(kw_only=True)
class Search(Iterate):
    estimate: Estimate
    history: History
    #: While the penalty's strength is being chosen: how many more times it may move, and by what
    #: ratio it has moved since the curvature last took it in.
    moves_left: int = 0
    drift: float = 1.0
    #: The logarithm of its last move.
    last_move: float = 0.0
    #: Whether it is held until the first optimum.
    held: bool = False

    @property
    def fresh(self) -> bool:
        return self.estimate.measured and self.estimate.iteration == self.iteration


class QuasiNewton(Newton):
    _age = 0
    #: The folds that each of its curvatures will serve.
    _n_users = 1
    _damping = Damping()

    def _estimate(
        self, point: Point, iteration: int, passes: float, last: Estimate | None, spectral: bool
    ) -> Estimate:
        prepared, passes = self.prepared, max(passes, earned_passes(self.objective.n_passes - 1))
        if self.path:
            passes = max(passes, earned_passes(_SAVED_PASSES * self._n_users))
        return Measured(
            self.objective,
            prepared.sampler,
            prepared.size,
            point.theta,
            iteration,
            iteration + self._age,
            passes,
            last,
            spectral,
            self._damping.strength,
        )

    def _on_path(self, path: Path, point: Point) -> Estimate:
        size, last, problem = self.prepared.size, path.estimate, self.prepared.problem
        if path.is_near(self.alpha):
            self._age, self.caution = _WARM_AGE, self.caution * _WARM_CAUTION
        gap, loan = self.allowed_gap(point) * problem.total_weight, None
        if gap >= _ROWS_IN_GAP * self.prepared.heaviest_row:
            loan, self._n_users = path.lender.near(self.alpha), path.lender.n_folds
        if loan is None or (last and not self._age):
            return self._estimate(point, 0, 0.0, last, False)
        n_rows, sampler = size.sample_rows(Form.DIAGONAL), self.prepared.sampler
        local = last.local if last else sampler.at(self.objective, point.theta, n_rows)
        return Borrowed(self.objective, size, _WARM_AGE, loan, self.alpha, local)

    def _hand_on(self, path: Path, estimate: Estimate) -> None:
        path.estimate, size = estimate, self.prepared.size
        # A diagonal, or a Hessian that is measured at every other step, is not worth keeping.
        dear = estimate.form > Form.DIAGONAL and size.lifetime(estimate.form, _WARM_AGE) > 2
        if estimate.measured and dear:
            path.lender.offer(self.alpha, estimate.loan(), size.elements(estimate.form))

    def init(self) -> Search:
        return self._begin(self.first_point())

    def _begin(self, point: Point) -> Search:
        chooses = self.runs[0].chooses_strength
        passes = self.prepared.size.passes_for_evidence() if chooses else 0.0
        if self.path:
            estimate = self._on_path(self.path, point)
        else:
            estimate = self._estimate(point, 0, passes, None, chooses)
        state = Search(point, estimate=estimate, history=History(self.xp, point.theta))
        if chooses:
            assert estimate.diagonal is not None
            found = evidence.first_strength(
                estimate.diagonal,
                point.theta,
                self.objective.loss_gradient(point),
                self._n_observations,
                float(np.finfo(self.prepared.problem.data.dtype).eps),
            )
            # Until outliers have saturated, their curvature makes any signal look like none.
            state.held = self.prepared.sizes.has_outliers
            state.moves_left = 0 if state.held else _MOST_MOVES
            found = min(found, 1 / self._n_observations) if state.held else found
            self._set_strength(state, found)
        return state

    @property
    def _n_observations(self) -> float:
        return self.prepared.problem.n_observations / (self.runs[0].loss.dispersion or 1)

    def _measure(self, state: Search, passes: float = 0.0) -> Step:
        state.estimate = self._estimate(state.point, state.iteration, passes, state.estimate, False)
        state.history.clear()
        state.drift = 1.0
        return self._direction(state)

    def _direction(self, state: Search) -> Step:
        xp, G, estimate = self.xp, state.point.gradient, state.estimate
        direction = xp.astype(state.history.apply(estimate.curvature.apply, G), G.dtype, copy=False)
        if estimate.local.outputs.coupling is not None:
            # A shift of all of a softmax's scores changes nothing.
            direction -= direction @ xp.full((G.shape[1], 1), 1 / G.shape[1], device=G.device)
        slope = dot(xp, G, direction)
        # A direction that rounding has turned uphill says nothing of the gap.
        return Step(direction, slope, slope / 2 if slope >= -self.noise(state.point) else math.inf)

    def _set_strength(self, state: Search, strength: float) -> None:
        if not state.estimate.penalty_changed():
            state.drift *= strength / self.alpha
        self.alpha, state.point = strength, self.objective.set_l2(strength, state.point)
        state.history.clear()
        state.values.clear()

    def _revise_strength(self, state: Search, step: Step) -> Step:
        """Move the strength towards MacKay's, once the weights say enough about it."""
        near = step.predicted <= 0.01 * state.point.value
        newton = state.estimate.form is Form.WHOLE and state.fresh
        if not (near or newton):
            return step
        theta, gamma = state.point.theta - step.direction, state.estimate.curvature.determined()
        determined = evidence.discounted(gamma, state.point.cost, self.prepared.cost_of_shares)
        found = evidence.next_strength(self.xp, self.alpha, determined, theta, self._n_observations)
        state.moves_left -= 1
        move = math.log(found / self.alpha)
        if move * state.last_move < 0:  # It has overshot, so the answer lies within the last move.
            move = math.copysign(min(abs(move), abs(state.last_move) / 2), move)
            found = self.alpha * math.exp(move)
        if not 1 / _SETTLED < found / self.alpha < _SETTLED:
            self._set_strength(state, found)
            state.last_move = move
            still_fits = newton or 1 / 4 < state.drift < 4
            return self._direction(state) if still_fits else self._measure(state)
        if near and state.iteration and not state.estimate.iteration:
            return self._measure(state)  # The curvature of the cold start overstates γ.
        if near:
            state.moves_left = 0
        return step

    def _certified(self, state: Search, step: Step) -> bool:
        """With L2, a convex objective lies within ‖g‖²/2λ of its optimum."""
        objective, G = self.objective, state.point.gradient[1:, :]
        if not objective.has_l2 or objective.loss.saturates:
            return False
        bound = float(self.xp.vecdot(G, G) @ (1 / (objective.l2[1:, 0] + 1e-300))) / 2
        # That leaves out the biases, which are free.
        caution = 10 if state.estimate.form >= Form.BLOCKS else 1.5
        return bound + caution * step.predicted <= self.allowed_gap(state.point)

    def _looks_converged(self, state: Search, step: Step) -> bool:
        form, gap = state.estimate.form, self.allowed_gap(state.point)
        caution = self.caution * (1 if state.estimate.measured else _BORROWED_CAUTION)
        if _CAUTION[form] * caution * step.predicted <= gap:
            # A fit that has taken long converges slowly, so a lull in its gains says little.
            overtime = max(0, len(state.values) - _PROMPT) // 2
            if state.fresh and (form is Form.WHOLE or (form is Form.BLOCKS and not overtime)):
                return True
            if self.recent_gain(state, 1 + state.iteration // 16 + overtime) <= gap:
                return True
        return self.at_rounding_level(state, step)

    def _is_optimal(self, state: Search, step: Step) -> bool:
        point, estimate, gap = state.point, state.estimate, self.allowed_gap(state.point)
        if state.moves_left or not self.is_negligible(point, step):
            return False
        if estimate.damping:  # It understates what is left to gain.
            self._damping, estimate.doubted = self._damping.eased(100), True
            return False
        if self._certified(state, step):
            return True
        if not self._looks_converged(state, step):
            return False
        if not estimate.sees_every_direction and self.prepared.size.can_see_all(NEEDED_PASSES):
            return self._is_optimal(state, self._measure(state, NEEDED_PASSES))
        if outliers.hide_progress(
            self.objective,
            estimate.local.sample,
            point,
            point.gradient,
            step,
            gap,
            borrowed=not estimate.measured,
        ):
            estimate.doubted = True
            return False
        return True

    def _next_step(self, state: Search) -> Step | None:
        """None at the optimum."""
        estimate, gap = state.estimate, self.allowed_gap(state.point)
        overdue = state.iteration - estimate.expires
        recent = state.predictions[-4:]
        # A diagonal under which the fit gains a digit in three iterations is good enough.
        quick = len(recent) == 4 and recent[-1] < recent[0] / 20
        if estimate.doubted or estimate.misleads(state.iteration):
            step = self._measure(state)
        elif overdue < 0 or (estimate.form is Form.DIAGONAL and estimate.iteration and quick):
            step = self._direction(state)
        elif state.moves_left or state.predictions[-1] > 30 * gap or overdue > 3:
            step = self._measure(state)
        else:  # A fit that is about to end has no use for a new curvature.
            step = self._direction(state)
            if self._is_optimal(state, step):
                return None
            if estimate is state.estimate and estimate.lasts and step.predicted <= gap / 2:
                return step
            step = self._measure(state)
        if state.moves_left:
            step = self._revise_strength(state, step)
        estimate = state.estimate
        if self._is_optimal(state, step):
            return None
        return step if estimate is state.estimate else self._direction(state)

    def step(self, state: Search, most_epochs: int) -> tuple[Search, Report]:
        state, report = self._iterate(state)
        if state.held and (report.converged or report.stalled):
            state.held, state.moves_left = False, _MOST_MOVES
            self._measure(state)
            state, report = self._iterate(state)
        if self.path and report.converged:
            self._hand_on(self.path, state.estimate)
        return state, report

    def _search(self, state: Search, step: Step, exact: bool) -> Point | None:
        estimate = state.estimate
        subsampled = (
            state.fresh and estimate.form is Form.BLOCKS and not self.prepared.size.thorough
        )
        return self.search(state.point, step, exact, estimate.local, subsampled)

    def _iterate(self, state: Search) -> tuple[Search, Report]:
        no_cost = min(_NO_COST, self.tol or self.eps**2) * self.prepared.null_cost
        if not self.objective.has_l2 and state.point.value <= no_cost:
            return state, self.report(state.point, converged=True)
        step, point = self._next_step(state), state.point
        if step is None:
            return state, self.report(point, converged=True)
        if self.stagnant(state) and self.is_negligible(point, step):
            return state, self.report(point, converged=True)
        try:
            found = self._search(state, step, state.fresh and state.estimate.form is Form.WHOLE)
            if found is None and not state.fresh:
                found = self._search(state, step := self._measure(state), False)
        except BlindSpot:
            if state.iteration == 0 and self.runs[0].chooses_strength:
                return self._iterate(self._begin(point))  # It has misled the evidence too.
            state.estimate.basis = None
            self._measure(state)
            return self._iterate(state)
        if found is None and not state.moves_left:
            return state, self.report(
                point, converged=self.is_negligible(point, step), stalled=True
            )
        found = found or point
        moved = dot(self.xp, point.gradient, point.theta - found.theta)
        self._damping = self._damping.after(moved / step.slope if step.slope > 0 else 1)
        state.advance(found, step)
        if state.estimate.lasts:
            state.history.add(found.theta - point.theta, found.gradient - point.gradient)
        return state, self.report(point)

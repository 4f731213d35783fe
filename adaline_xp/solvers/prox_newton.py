"""The step for a penalty with a kink: proximal Newton on a working set."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from adaline_xp._types import Array, Host
from adaline_xp.data.device import HOST
from adaline_xp.rule.losses import LEAST_SQUARES
from adaline_xp.solvers import duality, subproblem
from adaline_xp.solvers.curvature import Curvature
from adaline_xp.solvers.objective import Objective, Point, Step
from adaline_xp.solvers.penalties import Kink
from adaline_xp.solvers.preconditioners import whole
from adaline_xp.solvers.sample import TINY
from adaline_xp.solvers.subproblem import Landing, Model
from adaline_xp.solvers.survey import Survey
from adaline_xp.solvers.working_columns import WorkingColumns, runs_of

#: The weights that may join the working set at once, if fewer are in it: so many, or this share.
_LEAST_GROWTH, _LEAST_SHARE = 64, 1 / 64
#: A zero is screened out unless its gradient has reached this share of the kink's slope.
_NEAR = 0.9
#: By what a step shrinks the subgradient, and the most if that may end the fit.
_FORCING, _LAST_FORCING = 3e-2, 3e-4
#: The penalty is taken to be at least this share of the objective.
_LEAST_PART = 0.05
#: The most weights in the Hessian of one output, and in one that couples the outputs.
_MOST_IN_BLOCK, _MOST_COUPLED = 2048, 512
#: Those Hessians are formed if they take at most so many products for each entry of their columns.
_MOST_PRODUCTS_PER_ENTRY = 2500
#: What sweeps over the outputs cost, for each output and each element of the columns.
_PAIRS_PER_SCORE = 100
#: Solving with a Hessian costs as much as forming it from so many rows.
_ROWS_PER_SOLVE = 500
#: Visiting an entry in a sweep takes as long as so many of those products: dense, and sparse.
_PRODUCTS_PER_VISIT = 24, 72
#: A Hessian of so many products is made in float32, for as many steps as most fits take.
_MANY_PRODUCTS, _ROUGH_STEPS = 1 << 24, 8
_SWEEPS, _THOROUGH_SWEEPS = 30, 1000


class WorkingSet(NamedTuple):
    """The nonzeros, and the zeros that pull hardest: `theta[features, outputs]`."""

    features: Host
    outputs: Host
    model: Model
    ridge: Host
    #: Whether all that pull have found room.
    complete: bool


def _working_set(objective: Objective, point: Point) -> WorkingSet:
    own = objective.penalty
    assert own.kink is not None
    fetched = objective.algebra.get_all(point.theta, point.gradient, own.ridge, *own.kink)
    theta, G, ridge, above, below = map(np.ascontiguousarray, fetched)
    chosen = theta != 0
    pull = np.abs(G) if own.floor is None else np.where(below > 0, -G, np.abs(G))
    excess = pull - _NEAR * above
    pulling = np.flatnonzero((excess > 0) & ~chosen)
    room = max(_LEAST_GROWTH, int(_LEAST_SHARE * len(theta)), 2 * int(np.count_nonzero(chosen)))
    if crowded := len(pulling) > room:
        pulling = pulling[np.argpartition(excess.ravel()[pulling], -room)[-room:]]
    chosen.ravel()[pulling] = True
    chosen |= (below == 0) & (G != 0)
    if objective.loss.shift_invariant:  # Levelling such a feature moves all its weights.
        chosen[np.count_nonzero(theta, axis=1) > theta.shape[1] / 2] = True
    chosen[:2, 0] = True  # So that it always has a bias and a slope.
    outputs, features = np.divmod(np.flatnonzero(chosen.T), len(theta))
    at, kink = (features, outputs), Kink(above[features, 0], below[features, 0])
    return WorkingSet(*at, Model(theta[at], G[at], kink), ridge[features, 0], not crowded)


class ProximalNewton:
    is_newtons = sees_every_direction = fresh = True

    def __init__(self, survey: Survey, tol: float) -> None:
        self.survey, self.objective, self.tol, self.stale = survey, survey.objective, tol, False
        self._curvature: Curvature | None = None
        self._n_sweeps, self._exact, self._n_steps = _SWEEPS, False, 0
        self._working: tuple[Point, WorkingSet] | None = None
        #: Whether coordinate descent has been found too slow without a matrix.
        self._crawls = self.objective.algebra is not HOST

    def curvature(self, point: Point) -> Curvature:
        if self._curvature is None:
            self.step(point)
        assert self._curvature is not None
        return self._curvature

    def _measure(self, theta: Array, n_weights: int) -> Curvature:
        size = self.survey.size
        # Least squares has one curvature everywhere, so one sample should serve every working set.
        most = size.width if self.objective.loss is LEAST_SQUARES else n_weights
        n_rows = size.sample_size(size.n_rows, False) if size.sparse else 0
        self._curvature = self.survey.at(theta, n_rows or whole.sample_size(size, most))
        return self._curvature

    def _landing(self, point: Point, working: WorkingSet, model: Model) -> Landing:
        features, outputs, _, ridge, _ = working
        curvature, count = self._measure(point.theta, len(features)), len(features)
        columns = WorkingColumns(self.objective.algebra, curvature, features, outputs)
        if curvature.diagonal is not None:
            ridge = ridge + curvature.diagonal[features, outputs]
        counts, (n_rows, _) = np.bincount(outputs), curvature.sample.shape
        coupled, thorough = curvature.outputs.coupling is not None, self._n_sweeps > _SWEEPS
        joint = counts.max() == count or count <= (_MOST_COUPLED if coupled else _LEAST_GROWTH)
        n_pairs = (
            count**2 if joint else counts @ counts + _PAIRS_PER_SCORE * len(counts) * columns.n_used
        )
        per_entry = n_pairs * n_rows / columns.n_entries
        if counts.max() > _MOST_IN_BLOCK or per_entry > _MOST_PRODUCTS_PER_ENTRY:
            return subproblem.with_columns(*columns.on_host(), ridge, model, self._n_sweeps)
        visit = _PRODUCTS_PER_VISIT[curvature.sample.sparse]
        n_sweeps = int(per_entry * (1 + _ROWS_PER_SOLVE / n_rows) / visit)
        if n_sweeps >= _SWEEPS and not (self._crawls or thorough):
            # Descent converges linearly, so a last step's further digits take further sweeps.
            n_sweeps = int(n_sweeps * math.log(model.forcing) / math.log(_FORCING**2))
            landing = subproblem.with_columns(*columns.on_host(), ridge, model, n_sweeps)
            self._crawls = not landing.arrived
            return landing
        runs, rounding = [(0, slice(None))] if joint else runs_of(outputs), self.survey.rounding
        early = self._n_steps < _ROUGH_STEPS and not (thorough or coupled)
        if early and n_pairs * n_rows > _MANY_PRODUCTS:
            rounding = max(rounding, whole.FLOAT32_EPS)
        blocks = [
            subproblem.Block(k, at, *whole.to_unit_diagonal(np, H, ridge[at], rounding))
            for (k, at), H in zip(runs, columns.hessians(joint, rounding), strict=True)
        ]
        if joint:
            found = subproblem.with_matrix(blocks[0].H, blocks[0].scale, model, thorough)
        else:
            rounds = self._n_sweeps // 10
            found = subproblem.with_blocks(*columns.on_host(), blocks, ridge, model, rounds)
        return found._replace(exact=found.exact and rounding == self.survey.rounding)

    def _forcing(self, point: Point, working: WorkingSet) -> float:
        """The duality gap is about the penalty, times the subgradient as a share of its slope."""
        if not working.complete:
            return _FORCING
        objective, slopes = self.objective, working.model.kink.above
        shares = np.abs(working.model.subgradient()[slopes > 0]) / slopes[slopes > 0]
        tight = objective.loss is LEAST_SQUARES or duality.all_rows(objective)
        part = max(1 - point.cost / (point.value + TINY), _LEAST_PART) if tight else 1.0
        needed = self.tol / 4 / (part * shares.max(initial=0) + TINY)
        return min(needed, _FORCING) if needed > _LAST_FORCING else _FORCING

    def working_set(self, point: Point) -> WorkingSet:
        if self._working is None or self._working[0] is not point:
            self._working = point, _working_set(self.objective, point)
        return self._working[1]

    def moving_rows(self, point: Point) -> Array | None:
        """Those of theta in the working set, if all that pull have found room there."""
        working = self.working_set(point)
        return self.objective.algebra.put(np.unique(working.features)) if working.complete else None

    def step(self, point: Point) -> Step:
        features, outputs, model, _, _ = working = self.working_set(point)
        model = model._replace(forcing=self._forcing(point, working) ** 2)
        w, bend, self._exact, _ = self._landing(point, working, model)
        direction, move = np.zeros(point.theta.shape), model.w - w
        direction[features, outputs] = move
        if self.objective.loss.shift_invariant:
            direction[0] -= direction[0].mean()
        kink_slope = model.kink_decrease(w)
        slope = float(model.gradient @ move) + kink_slope
        shrinks = (model.w * move > 0) & (model.kink.above + model.kink.below > 0)
        longest = max(1.0, float(np.min(model.w[shrinks] / move[shrinks], initial=math.inf)))
        predicted = max(slope - bend, abs(slope) / 2) if math.isfinite(slope) else math.inf
        return Step(self.objective.algebra.put(direction), slope, predicted, kink_slope, longest)

    def advance(self, point: Point, found: Point, step: Step, length: float) -> None:
        self._n_steps += 1

    def is_trusted(self, point: Point, thorough: bool) -> bool:
        trusted = self._exact or self._n_sweeps == _THOROUGH_SWEEPS
        self._n_sweeps = self._n_sweeps if trusted else _THOROUGH_SWEEPS
        return trusted

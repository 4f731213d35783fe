"""The step for smooth objectives: L-BFGS, from a preconditioner that is measured now and then."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

from adaline_xp._types import Array, Namespace
from adaline_xp.data.threads import all_of_blas
from adaline_xp.solvers import preconditioners
from adaline_xp.solvers.curvature import Curvature
from adaline_xp.solvers.objective import Point, Step
from adaline_xp.solvers.penalties import inner
from adaline_xp.solvers.preconditioners.protocol import Inputs, Preconditioner, Recipe
from adaline_xp.solvers.sample import TINY
from adaline_xp.solvers.survey import Survey

_MOST_PAIRS, _LEAST_PAIRS, _MOST_ELEMENTS = 30, 4, 1 << 23
#: Longer vectors are kept in float32.
_MOST_FLOAT64 = 1 << 17
#: The passes that a preconditioner may cost: at first, more for each that the fit has made, and
#: if the default penalty or a safe stop depends on it.
_FIRST_PASSES, _PASSES_PER_PASS, NEEDED_PASSES = 8, 2.5, 40
#: While the objective has fallen by less than this share, the curvature has hardly changed.
_SETTLED = 0.05
#: A fit that starts near its optimum is as far along as a cold one after so many iterations.
WARM_ITERATION = 8
#: A gap closes once the predicted decrease is about so many times smaller.
_BEYOND_TOL = 100
#: A ridge may move by this ratio before a preconditioner must follow it.
_MOST_DRIFT = 4


class History:
    """The latest steps s and changes y of the gradient, in a ring."""

    def __init__(self, xp: Namespace, like: Array) -> None:
        self.xp, size = xp, math.prod(like.shape)
        self.capacity = max(_LEAST_PAIRS, min(_MOST_PAIRS, _MOST_ELEMENTS // size))
        self.dtype = xp.float64 if size <= _MOST_FLOAT64 else xp.float32
        self.steps, self.changes = (
            xp.empty((self.capacity, size), dtype=self.dtype, device=like.device) for _ in range(2)
        )
        #: sᵢ·yⱼ where pair i is no newer than pair j, and otherwise 0.
        self.products = xp.zeros((self.capacity,) * 2, dtype=self.dtype, device=like.device)
        self.count = 0

    def _flat(self, array: Array) -> Array:
        return self.xp.reshape(self.xp.astype(array, self.dtype, copy=False), (-1,))

    def add(self, step: Array, change: Array) -> None:
        """s·y must be positive."""
        xp, step, change = self.xp, self._flat(step), self._flat(change)
        slot = self.count % self.capacity
        self.count += 1
        used = min(self.count, self.capacity)
        self.steps[slot, :], self.changes[slot, :] = step, change
        self.products[slot, :] = 0.0
        self.products[:used, slot] = self.steps[:used, :] @ change
        self.products[slot, slot] = xp.abs(self.products[slot, slot]) + TINY

    def apply(self, precondition: Callable[[Array], Array], G: Array) -> Array:
        """The two-loop recursion, in which each loop is a triangular system."""
        if not self.count:
            return precondition(G)
        xp, used = self.xp, min(self.count, self.capacity)
        S, Y, R = self.steps[:used, :], self.changes[:used, :], self.products[:used, :used]
        newest = (self.count - 1) % self.capacity
        g, change = self._flat(G), Y[newest, :]
        bend = change @ self._flat(precondition(xp.reshape(change, G.shape)))
        alpha = xp.linalg.solve(R, S @ g)
        step = self._flat(precondition(xp.reshape(g - alpha @ Y, G.shape)))
        step *= R[newest, newest] / (bend + TINY)
        step += xp.linalg.solve(R.T, xp.linalg.diagonal(R) * alpha - Y @ step) @ S
        return xp.reshape(step, G.shape)


class Measured(NamedTuple):
    recipe: Recipe
    preconditioner: Preconditioner
    #: None if it has been dropped to save memory.
    curvature: Curvature | None
    #: The loss where it was measured, and by what ratio the ridge has moved since.
    cost: float
    drift: float = 1.0


class Lbfgs:
    """A fit that starts near its optimum passes the iteration of a cold one that is as near."""

    def __init__(
        self,
        survey: Survey,
        point: Point,
        iteration: int = 0,
        given: Measured | None = None,
        tol: float = 0.0,
    ) -> None:
        self.survey, self.objective, self.tol = survey, survey.objective, tol
        self.history, self.iteration = History(self.objective.xp, point.theta), iteration
        self._head_start, self._predictions = iteration, list[float]()
        self.measured, self.stale, self.fresh = given, False, False
        self._since = iteration, self.objective.n_passes
        #: Whether some step has been far too long, as a diagonal's are among correlated features.
        self._correlated = False

    @property
    def flop_budget(self) -> float:
        """The longer a fit has gone on, the longer it is likely to."""
        passes = _PASSES_PER_PASS * (self.objective.n_passes - 1 + self._head_start)
        return (_FIRST_PASSES + passes) * self.objective.size.one_pass

    def _flops_to_go(self, point: Point) -> float:
        """Those of the passes that the fit would yet take, at its recent rate."""
        recent, goal = self._predictions[-4:], self.tol * abs(point.value) / _BEYOND_TOL
        if len(recent) < 4 or not 0 < goal < math.inf or not 0 < recent[-1] < recent[0]:
            return math.inf
        n_passes = 3 * math.log(max(recent[-1] / goal, 3)) / math.log(recent[0] / recent[-1])
        return n_passes * self.objective.size.one_pass

    def _affordable(self, point: Point) -> Recipe:
        return self._recipe(min(self.flop_budget, self._flops_to_go(point)))

    def _recipe(self, flop_budget: float) -> Recipe:
        size = self.survey.size
        held = self.measured.recipe.cost if self.measured else 0.0
        found = preconditioners.best(size, max(flop_budget, held))
        recipes = preconditioners.recipes(size)
        patience = _FIRST_PASSES * (1 if self._correlated else 3)
        if found.name == "low rank" and self.iteration < patience and found.cost > held:
            return recipes[0]  # It helps only correlated features, on which this takes longer.
        if found.name == "blocks" and not (self.iteration or self.measured) and size.n_outputs > 1:
            # At a cold start every row has the same curvature, and the Kronecker form is exact.
            full = (r for r in recipes if r.name == "Kronecker" and r.cost <= flop_budget)
            return next(full, found)
        return found

    def measure(self, point: Point, recipe: Recipe | None = None, scalable: bool = False) -> None:
        recipe, last = recipe or self._affordable(point), self.measured
        curvature = self.survey.at(point.theta, recipe.n_rows)
        previous = last.preconditioner if last and not self.stale else None
        ridge, rounding = self.objective.penalty.ridge, self.survey.rounding
        if self.stale or recipe.exact or not self._is_settled(point):
            self.history.count = 0
        with all_of_blas(recipe.cost):
            preconditioner = recipe.build(Inputs(curvature, ridge, rounding, previous, scalable))
        self.measured = Measured(recipe, preconditioner, curvature, point.cost)
        self.stale, self.fresh, self._since = False, True, (self.iteration, self.objective.n_passes)

    def _is_settled(self, point: Point, share: float = _SETTLED) -> bool:
        last = self.measured
        return last is not None and abs(last.cost - point.cost) <= share * abs(point.value)

    def _lifetime(self, recipe: Recipe) -> int:
        """The iterations for which to keep one. The weights move less and less."""
        longest = 3 + 2 * self._since[0] // 3
        passes = recipe.cost / self.objective.size.one_pass
        return max(1, min(longest, int(passes / 2))) if recipe.exact else longest

    def _is_due(self, point: Point, last: Measured) -> bool:
        age, lifetime = self.iteration - self._since[0], self._lifetime(last.recipe)
        wasted = self.objective.n_passes - self._since[1] - age
        if self.stale or wasted > max(1, last.recipe.cost / self.objective.size.one_pass / 2):
            return True
        if age < lifetime or lifetime == 1:
            return age >= lifetime
        if self._flops_to_go(point) < 2 * last.recipe.cost:
            return False
        recent = self._predictions[-4:]
        quick = len(recent) == 4 and recent[-1] < recent[0] / 20  # A digit in three iterations.
        if not self._is_settled(point):
            return not (quick and last.recipe.name == "diagonal" and self._since[0])
        better = self._affordable(point).name != last.recipe.name
        return not quick and (better or age >= 3 * lifetime)

    def curvature(self, point: Point) -> Curvature:
        if self.measured is None:
            self.measure(point)
        assert self.measured is not None
        if (found := self.measured.curvature) is None:
            found = self.survey.at(point.theta, preconditioners.recipes(self.survey.size)[0].n_rows)
            self.measured = self.measured._replace(curvature=found)
        return found

    @property
    def is_newtons(self) -> bool:
        return self.fresh and self.measured is not None and self.measured.recipe.exact

    @property
    def sees_every_direction(self) -> bool:
        return self.measured is not None and self.measured.recipe.sees_every_direction

    def step(self, point: Point) -> Step:
        if self.measured is None or self._is_due(point, self.measured):
            self.measure(point)
        assert self.measured is not None
        xp, G = self.objective.xp, point.gradient
        direction = self.history.apply(self.measured.preconditioner.apply, G)
        direction = xp.astype(direction, G.dtype, copy=False)
        if self.objective.loss.shift_invariant:
            direction -= direction @ xp.full((G.shape[1], 1), 1 / G.shape[1], device=G.device)
        slope = float(inner(xp, G, direction))
        # A direction that rounding has turned uphill says nothing of the gap.
        known = slope >= -self.objective.noise(point)
        return Step(direction, slope, abs(slope) / 2 if known else math.inf)

    def advance(self, point: Point, found: Point, step: Step, length: float) -> None:
        self._correlated |= length < 1 / _FIRST_PASSES
        self._predictions.append(step.predicted)
        self.iteration, self.fresh = self.iteration + 1, False
        lasts = self.measured is not None and self._lifetime(self.measured.recipe) > 1
        if lasts and found.along < step.slope:  # Then s·y is positive.
            self.history.add(found.theta - point.theta, found.gradient - point.gradient)

    def is_trusted(self, point: Point, thorough: bool) -> bool:
        """Whether it is of these weights and, if `thorough`, the best within reach."""
        assert self.measured is not None
        budget = max(self.flop_budget, thorough * NEEDED_PASSES * self.objective.size.one_pass)
        wanted, own = self._recipe(budget), self.measured.recipe
        blind = thorough and wanted.sees_every_direction and not own.sees_every_direction
        recent = self._is_settled(point, _SETTLED if thorough else 4 * _SETTLED)
        # A far-out row saturates while the cost hardly moves, and only a new Hessian shows that.
        if (self.fresh if thorough and own.exact else recent) and not blind:
            return True
        self.measure(point, wanted)
        return False

    def follow_ridge(self, ratio: float) -> None:
        """The ridge has been multiplied by `ratio`."""
        self.history.count = 0
        if (last := self.measured) is None:
            return
        if found := last.preconditioner.with_ridge(self.objective.penalty.ridge):
            self.measured = last._replace(preconditioner=found)
        else:
            self.measured = last._replace(drift=last.drift * ratio)
            self.stale |= not (self.fresh or 1 / _MOST_DRIFT < self.measured.drift < _MOST_DRIFT)

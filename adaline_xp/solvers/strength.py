"""The default penalty's strength: the one under which the data are most probable.

The penalty is a normal prior on the weights, and the loss is taken to be quadratic around the
present ones. At its maximum, this evidence meets MacKay's (1992) condition: N·λ‖w‖² is γ times the
dispersion, where γ = Σ h/(h + λ) counts the directions that the data determine.
"""

from __future__ import annotations

import math

import numpy as np

from adaline_xp._types import Array, Host
from adaline_xp.data.libraries import to_host
from adaline_xp.solvers import penalties, preconditioners
from adaline_xp.solvers.cost import Size, work
from adaline_xp.solvers.feature_sizes import Sizes
from adaline_xp.solvers.lbfgs import NEEDED_PASSES, Lbfgs
from adaline_xp.solvers.objective import Objective, Point, Step
from adaline_xp.solvers.penalties import Penalty, inner
from adaline_xp.solvers.preconditioners.kronecker import Kronecker
from adaline_xp.solvers.preconditioners.protocol import Preconditioner, Recipe
from adaline_xp.solvers.survey import Survey

#: Found by held-out log loss on real tables. More gains where classes separate, and loses
#: where they only seem to.
_DISCOUNT = 0.43
#: MacKay's update closes only part of the distance, so its ratio is raised to this power.
_OVERRELAXATION, _MOST_RATIO = 1.4, 10
#: A strength has settled when it would move by less than this ratio, or has moved this many times.
_SETTLED, _MOST_MOVES, _LEAST_GAIN = 1.25, 20, 1 / 4
#: The weights say enough of the strength once the predicted decrease is this share of their value.
_NEAR = 0.01
#: The range of a score's prior variance.
_LEAST_VARIANCE, _MOST_VARIANCE = 1e-2, 1e14
#: A weight is out of the prior's reach beyond so many of its standard deviations.
_REACH = 10
#: However small the problem, its spectrum may cost this much.
_SPECTRUM_FLOPS = work(calls=1e5)


class StrengthSearch:
    """The penalty is ½·`strength`·Σ(sizeⱼ·θⱼ)².

    `cost_of_shares` is the loss of a model with no slopes.
    """

    def __init__(
        self,
        objective: Objective,
        sizes: Sizes,
        n_observations: float,
        cost_of_shares: float,
    ) -> None:
        self.objective, self.sizes, self._others = objective, sizes, objective.penalty.ridge
        #: The penalty as it was given, if it bounds the weights. The search leaves that out.
        self.bounds = objective.penalty if objective.penalty.kink else None
        self.n_observations, self.cost_of_shares = n_observations, cost_of_shares
        #: The strength under which a score has a prior variance of 1.
        self._unit = (objective.loss.dispersion or 1.0) * max(sizes.length, 1.0) / n_observations
        self._moves_left, self._last_move, self._gain = _MOST_MOVES, 0.0, 1.0
        self._confirmed_by: Preconditioner | None = None
        self.begun = False
        #: Whether the last step ends near the optimum, and its end has been found to bear it out.
        self.stands = False
        self._set(self._unit)

    def resume(self, strength: float, cold: Array | None) -> None:
        """For a warm start. If there are `cold` weights, the sizes are first tested at them."""
        if cold is not None and any(
            r.name == "Kronecker" for r in self._bases(self.objective.size)
        ):
            point = self.objective.at(cold)
            self.begin(Lbfgs(Survey(self.objective), point), point)
        self.begun = True
        self._set(strength or self.strength)

    def _clipped(self, strength: float) -> float:
        return min(max(strength, self._unit / _MOST_VARIANCE), self._unit / _LEAST_VARIANCE)

    def _set(self, strength: float) -> None:
        objective, self.strength = self.objective, self._clipped(strength)
        ridge = np.minimum(self.strength * self.sizes.values**2, penalties.STRONGEST)[:, None]
        objective.penalty = Penalty(objective.xp, self._others + objective.algebra.put(ridge))

    def _move(self, strength: float, lbfgs: Lbfgs, point: Point) -> Point:
        before, penalty = self.strength, self.objective.penalty
        self._set(strength)
        lbfgs.follow_ridge(self.strength / before)
        return self.objective.adopted(point, penalty)

    def _dispersion(self, cost: float, determined: float) -> float:
        """The cost that stands for a nat. For least squares, it is the variance of the noise."""
        if (known := self.objective.loss.dispersion) is not None:
            return known
        N, m = self.n_observations, self.objective.size.n_outputs
        found = 2 * max(cost, 0.0) * N / max(m * (N - 1) - determined, 1.0)
        return min(found, (self.objective.loss.bend_width or math.inf) ** 2)  # For outliers' sake.

    def _updated(
        self, strength: float, determined: float, twice_penalty: float, cost: float
    ) -> float:
        """By MacKay's rule.

        Where classes nearly separate, the posterior leans towards larger weights than its mode,
        which the quadratic does not see. So γ is lowered by a share of the cost that is explained.
        """
        if not (twice_penalty > 0 and determined > 0):
            return strength
        ratio = (
            determined * self._dispersion(cost, determined) / self.n_observations / twice_penalty
        )
        if self.objective.loss.dispersion is not None:
            ratio *= 1 - _DISCOUNT * min(max(1 - cost / (self.cost_of_shares + 1e-300), 0), 1)
        ratio = min(min(ratio, _MOST_RATIO) ** _OVERRELAXATION, _MOST_RATIO)
        return self._clipped(strength * max(ratio, 1 / _MOST_RATIO))

    def revised(self, lbfgs: Lbfgs, point: Point, step: Step) -> Point | None:
        """The point under a better strength. None if this one stands, or it is too soon to say."""
        assert lbfgs.measured is not None
        newtons, self.stands = lbfgs.is_newtons and not lbfgs.survey.damping, False
        if not self._moves_left or step.predicted > (1 if newtons else _NEAR) * point.value:
            return None
        if lbfgs.measured.preconditioner is self._confirmed_by:
            return None
        objective, theta = self.objective, point.theta - step.direction
        determined, twice_penalty = objective.numbers(
            lbfgs.measured.preconditioner.determined(),
            inner(objective.xp, theta, (objective.penalty.ridge - self._others) * theta),
        )
        cost = point.value - step.predicted - twice_penalty / 2
        move = math.log(
            self._updated(self.strength, determined, twice_penalty, cost) / self.strength
        )
        if (
            move * self._last_move < 0
        ):  # It has overshot, so later moves are shorter (Kesten, 1958).
            self._gain, self._last_move = max(self._gain / 2, _LEAST_GAIN), 0.0
        if abs(move := move * self._gain) < math.log(_SETTLED):
            self.stands = step.predicted <= _NEAR * point.value
            if step.predicted <= _NEAR**1.5 * point.value:  # The weights will not change its mind.
                self._confirmed_by = lbfgs.measured.preconditioner
            return None
        self._moves_left, self._last_move = self._moves_left - 1, move
        return self._move(self.strength * math.exp(move), lbfgs, point)

    @staticmethod
    def _bases(size: Size) -> list[Recipe]:
        """The preconditioners with a basis that it can afford. Only a whole one tests the sizes."""
        budget, names = (
            max(NEEDED_PASSES * size.one_pass, _SPECTRUM_FLOPS),
            ("Kronecker", "low rank"),
        )
        return [r for r in preconditioners.recipes(size) if r.name in names and r.cost <= budget]

    def _spectrum(self, lbfgs: Lbfgs, point: Point) -> tuple[Kronecker, Host, Host] | None:
        """Each direction's curvature h, in units of the ridge, and h times its best weight."""
        objective = self.objective
        if not (affordable := self._bases(lbfgs.survey.size)):
            return None
        lbfgs.stale = True
        lbfgs.measure(point, affordable[-1], scalable=True)
        assert lbfgs.measured is not None
        form = lbfgs.measured.preconditioner
        assert isinstance(form, Kronecker) and form.basis is not None
        if not form.basis.spans_rows or form.diagonal is not None:
            return None
        G = objective.penalty.loss_gradient(point.theta, point.gradient)
        h, weights, gradient = objective.algebra.get_all(
            form.spectrum, *form.along_directions(point.theta, G)
        )
        return form, h.astype(float), (h * weights - gradient).astype(float)

    def _settled(self, h: Host, pull: Host) -> tuple[float, float]:
        """The strength's ratio after MacKay's updates, and the cost, were the loss quadratic."""
        ratio, squares = 1.0, pull * pull
        for _ in range(_MOST_MOVES):
            inverse = 1 / (h + ratio)
            twice_penalty = ratio * float(np.vdot(squares, inverse * inverse))
            cost = self.cost_of_shares - (float(np.vdot(squares, inverse)) + twice_penalty) / 2
            found = self._updated(
                self.strength * ratio, float(np.vdot(h, inverse)), twice_penalty, cost
            )
            before, ratio = ratio, found / self.strength
            if 1 / _SETTLED < ratio / before < _SETTLED:
                break
        return ratio, cost

    def _out_of_reach(self, form: Kronecker, h: Host, pull: Host, cost: float) -> Array | None:
        """Weights along the directions where a score test finds a signal that the prior suppresses.

        They are in the prior's standard deviations, `(n, directions)`.
        """
        assert form.basis is not None
        nats = self.n_observations / (self._dispersion(cost, 0.0) + 1e-300)
        # Where columns cancel, as one-hot ones do, both the curvature and the pull are rounding.
        eps = max(self.objective.eps, float(form.xp.finfo(form.dtype).eps))
        h = np.where(h > (8 * eps) ** 2 * h.max(), h, np.inf)
        # Laurent and Massart's bound on a χ², for a false alarm in under 1% of fits.
        freedom, surprise = h.shape[1], math.log(len(h)) + 5
        least = freedom + 2 * math.sqrt(freedom * surprise) + 2 * surprise
        statistic = nats * np.sum(pull * pull / h, axis=1)
        needed = np.sqrt(statistic / (np.sum(h, axis=1, where=h < np.inf) + 1e-300))
        needed *= (statistic > least) & (needed > _REACH)
        return form.basis.vectors * self.objective.algebra.put(needed) if needed.any() else None

    def begin(self, lbfgs: Lbfgs, point: Point) -> Point:
        """Settle the strength on the quadratic model, and free the columns that need huge weights.

        A signal in the difference of two nearly equal columns needs them. One strength for all
        would either hide it, or leave every other column unpenalised. The `point` must have
        no slopes: only there is the Kronecker form exact.
        """
        xp, freed, self.begun = self.objective.xp, False, True
        while found := self._spectrum(lbfgs, point):
            form, h, pull = found
            ratio, cost = self._settled(h, pull)
            needed = self._out_of_reach(form, h / ratio, pull / math.sqrt(ratio), cost)
            excess = 0 if needed is None else to_host(xp.linalg.vector_norm(needed, axis=1))
            if freed or needed is None or not np.any(excess > _REACH):
                return self._move(self.strength * ratio, lbfgs, point)
            curvature = lbfgs.curvature(point)
            if not curvature.complete and lbfgs.survey.size.oversampling == 1:
                assert (
                    form.basis is not None
                )  # Perhaps the sample only lacks that direction's rows.
                direction = xp.zeros_like(point.theta)
                direction[1:, :1] = form.basis.metric * xp.sum(needed, axis=1, keepdims=True)
                lbfgs.survey.redraw(direction, curvature)
                continue
            freeing = np.r_[1, np.where(excess > _REACH, excess, 1)]
            self.sizes = self.sizes._replace(values=self.sizes.values / freeing)
            point, freed = self._move(self.strength * ratio, lbfgs, point), True
        return point

"""The step for a penalty with a kink: proximal Newton on a working set."""

from __future__ import annotations

import itertools
import math
from typing import NamedTuple

import numpy as np

from adaline_xp._types import Array, Host
from adaline_xp.data.device import HOST
from adaline_xp.data.libraries import to_host
from adaline_xp.data.threads import all_of_blas
from adaline_xp.rule.losses import LEAST_SQUARES, OutputHessian
from adaline_xp.solvers import subproblem
from adaline_xp.solvers.curvature import Curvature
from adaline_xp.solvers.objective import Objective, Point, Step
from adaline_xp.solvers.penalties import Kink
from adaline_xp.solvers.preconditioners import whole
from adaline_xp.solvers.preconditioners.protocol import Inputs
from adaline_xp.solvers.sample import TINY
from adaline_xp.solvers.subproblem import Landing, Model
from adaline_xp.solvers.survey import Survey

#: The weights that may join the working set at once, if fewer are in it: so many, or this share.
_LEAST_GROWTH, _LEAST_SHARE = 64, 1 / 64
#: A zero is screened out unless its gradient has reached this share of the kink's slope.
_NEAR = 0.9
#: By what a step shrinks the subgradient, and the most if that may end the fit.
_FORCING, _LAST_FORCING = 3e-2, 3e-4
#: The most weights in the Hessian of one output, and in one that couples the outputs.
_MOST_IN_BLOCK, _MOST_COUPLED = 2048, 512
#: Those Hessians are formed if they take at most so many flops for each entry of their columns.
_MOST_FLOPS_PER_ENTRY = 2500
#: What sweeps over the outputs cost, for each output and each element of the columns.
_FLOPS_PER_SCORE = 100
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
        self.last_curvature: Curvature | None = None
        self._n_sweeps, self._exact = _SWEEPS, False
        self._working: tuple[Point, WorkingSet] | None = None
        #: Whether coordinate descent has been found too slow without a matrix.
        self._crawls = self.objective.algebra is not HOST

    def curvature(self, point: Point) -> Curvature:
        if self.last_curvature is None:
            self.step(point)
        assert self.last_curvature is not None
        return self.last_curvature

    def _landing(
        self, theta: Array, features: Host, outputs: Host, ridge: Host, model: Model
    ) -> Landing:
        algebra, size = self.objective.algebra, self.survey.size
        n_rows = size.sample_size(size.n_rows, False) if size.sparse else 0
        # Least squares has one curvature everywhere, so one sample should serve every working set.
        most = size.width if self.objective.loss is LEAST_SQUARES else len(features)
        curvature = self.survey.at(theta, n_rows or whole.sample_size(size, most))
        self.last_curvature = curvature
        if curvature.diagonal is not None:
            ridge = ridge + curvature.diagonal[features, outputs]
        used, places = np.unique(features, return_inverse=True)
        A, count = curvature.sample.columns(algebra.put(used)), len(features)
        entries = np.diff(A.indptr)[places].sum() if curvature.sample.sparse else count * A.shape[0]
        counts = np.bincount(outputs, minlength=size.n_outputs)
        coupled, most = (
            curvature.outputs.coupling is not None,
            _MOST_FLOPS_PER_ENTRY * entries / A.shape[0],
        )
        joint = counts.max() == count or count <= (_MOST_COUPLED if coupled else _LEAST_GROWTH)
        flops = count**2 if joint else counts @ counts + _FLOPS_PER_SCORE * len(counts) * len(used)
        thorough, at = self._n_sweeps == _THOROUGH_SWEEPS, (places, outputs)
        if counts.max() > _MOST_IN_BLOCK or flops > most:
            return subproblem.with_columns(curvature, A, at, ridge, model, self._n_sweeps)
        n_sweeps = int(flops * A.shape[0] / entries) // subproblem.WEIGHTS_PER_SWEEP
        if n_sweeps >= _SWEEPS and not (self._crawls or thorough):
            landing = subproblem.with_columns(curvature, A, at, ridge, model, n_sweeps)
            self._crawls = not landing.arrived
            return landing
        A, xp = A.toarray() if curvature.sample.sparse else A, algebra.xp

        def hessian(own: Curvature, at: slice) -> tuple[Array, Array]:
            weights = whole.Weights.of(xp, algebra.put(places[at]), algebra.put(outputs[at]))
            inputs = Inputs(own, algebra.put(ridge[at]), self.survey.rounding)
            alone = own is not curvature
            with all_of_blas(flops * A.shape[0]):
                rows = xp.take(A, weights.features, axis=1) if alone else A
                return whole.hessian_among(inputs, rows, weights)

        if joint:
            H, scale = algebra.get_all(*hessian(curvature, slice(None)))
            return subproblem.with_matrix(H, scale, model, thorough)
        ends, parts = counts.cumsum(), {}
        for k in np.flatnonzero(counts).tolist():
            own = Curvature(curvature.sample, OutputHessian(curvature.variances[:, k : k + 1]))
            parts[k] = hessian(own, slice(ends[k] - counts[k], ends[k]))
        A, *fetched = algebra.get_all(A, *itertools.chain(*parts.values()))
        blocks = [
            subproblem.Block(k, slice(ends[k] - counts[k], ends[k]), *fetched[2 * at : 2 * at + 2])
            for at, k in enumerate(parts)
        ]
        diagonal, coupling = curvature.outputs
        own_outputs = OutputHessian(
            to_host(diagonal), None if coupling is None else to_host(coupling)
        )
        return subproblem.with_blocks(
            own_outputs, A, blocks, (places, outputs), ridge, model, self._n_sweeps // 10
        )

    def _forcing(self, model: Model, complete: bool) -> float:
        """The duality gap is about the subgradient as a share of the kink's slope."""
        slopes = model.kink.above
        shares = np.abs(model.subgradient()[slopes > 0]) / slopes[slopes > 0]
        needed = self.tol / 4 / (shares.max(initial=0) + TINY)
        return min(needed, _FORCING) if complete and needed > _LAST_FORCING else _FORCING

    def working_set(self, point: Point) -> WorkingSet:
        if self._working is None or self._working[0] is not point:
            self._working = point, _working_set(self.objective, point)
        return self._working[1]

    def step(self, point: Point) -> Step:
        features, outputs, model, ridge, complete = self.working_set(point)
        model = model._replace(forcing=self._forcing(model, complete) ** 2)
        w, bend, self._exact, _ = self._landing(point.theta, features, outputs, ridge, model)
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
        """Each step has a curvature of its own."""

    def is_trusted(self, point: Point, thorough: bool) -> bool:
        trusted = self._exact or self._n_sweeps == _THOROUGH_SWEEPS
        self._n_sweeps = self._n_sweeps if trusted else _THOROUGH_SWEEPS
        return trusted

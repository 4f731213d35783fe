"""The step for a penalty with a kink: proximal Newton on a working set (Lee and others, 2014)."""

from __future__ import annotations

import itertools
import math

import numpy as np

from adaline_xp._types import Array, Host
from adaline_xp.data.libraries import to_host
from adaline_xp.rule.losses import LEAST_SQUARES, OutputHessian
from adaline_xp.solvers import subproblem
from adaline_xp.solvers.curvature import Curvature
from adaline_xp.solvers.objective import Point, Step
from adaline_xp.solvers.penalties import Kink, Penalty
from adaline_xp.solvers.preconditioners import whole
from adaline_xp.solvers.preconditioners.protocol import Inputs
from adaline_xp.solvers.subproblem import Landing, Model
from adaline_xp.solvers.survey import Survey

#: The weights that may join the working set at once, if fewer are in it.
_LEAST_GROWTH = 64
#: The most weights in the Hessian of one output, and in one that couples the outputs.
_MOST_IN_BLOCK, _MOST_COUPLED = 2048, 512
#: Those Hessians are formed if they take at most so many flops for each entry of their columns.
_MOST_FLOPS_PER_ENTRY = 2500
#: What sweeps over the outputs cost, for each output and each element of the columns.
_FLOPS_PER_SCORE = 100
_SWEEPS, _THOROUGH_SWEEPS = 30, 1000


def _working_set(penalty: Penalty, theta: Host, G: Host) -> Host:
    """The nonzeros, and the zeros that pull hardest."""
    assert penalty.kink is not None
    chosen = (theta != 0) | ((penalty.kink.above + penalty.kink.below == 0) & (G != 0))
    excess = np.abs(penalty.beyond_kink(G))
    pulling = np.flatnonzero((excess > 0) & ~chosen)
    room = max(_LEAST_GROWTH, 2 * int(np.count_nonzero(chosen)))
    if len(pulling) > room:
        pulling = pulling[np.argpartition(excess.ravel()[pulling], -room)[-room:]]
    chosen.ravel()[pulling] = True
    return np.asarray(chosen)


class ProximalNewton:
    is_newtons = sees_every_direction = fresh = True

    def __init__(self, survey: Survey) -> None:
        self.survey, self.objective, self.stale = survey, survey.objective, False
        self._n_sweeps = _SWEEPS
        self._curvature: Curvature | None = None
        self._exact = False

    def curvature(self, point: Point) -> Curvature:
        if self._curvature is None:
            self.step(point)
        assert self._curvature is not None
        return self._curvature

    def _landing(
        self, theta: Array, features: Host, outputs: Host, ridge: Host, model: Model
    ) -> Landing:
        algebra, size = self.objective.algebra, self.survey.size
        n_rows = size.sample_size(size.n_rows, False) if size.sparse else 0
        # Least squares has one curvature everywhere, so one sample should serve every working set.
        most = size.width if self.objective.loss is LEAST_SQUARES else len(features)
        curvature = self.survey.at(theta, n_rows or whole.sample_size(size, most))
        self._curvature = curvature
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
        if counts.max() > _MOST_IN_BLOCK or flops > most:
            return subproblem.with_columns(
                curvature, A, (places, outputs), ridge, model, self._n_sweeps
            )
        A, xp = A.toarray() if curvature.sample.sparse else A, algebra.xp

        def hessian(own: Curvature, at: slice) -> tuple[Array, Array]:
            weights = whole.Weights.of(xp, algebra.put(places[at]), algebra.put(outputs[at]))
            inputs = Inputs(own, algebra.put(ridge[at]), self.survey.rounding)
            return whole.hessian_among(inputs, A, weights)

        if joint:
            H, scale = algebra.get_all(*hessian(curvature, slice(None)))
            return subproblem.with_matrix(H, scale, model)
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

    def step(self, point: Point) -> Step:
        algebra, own = self.objective.algebra, self.objective.penalty
        assert own.kink is not None
        fetched = algebra.get_all(point.theta, point.gradient, own.ridge, *own.kink)
        theta, G, ridge, *sides = map(np.ascontiguousarray, fetched)
        penalty = Penalty(np, ridge, Kink(*sides))
        chosen = _working_set(penalty, theta, G)
        if self.objective.loss.shift_invariant:  # Levelling such a feature moves all its weights.
            chosen[np.count_nonzero(theta, axis=1) > theta.shape[1] / 2] = True
        chosen[0, 0] = True  # So that it is never empty.
        outputs, features = np.nonzero(chosen.T)
        features, outputs = np.ascontiguousarray(features), np.ascontiguousarray(outputs)
        at = features, outputs
        model = Model(theta[at], G[at], Kink(*(side[features, 0] for side in sides)))
        w, bend, self._exact = self._landing(
            point.theta, features, outputs, ridge[features, 0], model
        )
        direction, move = np.zeros_like(theta), model.w - w
        direction[at] = move
        if self.objective.loss.shift_invariant:
            direction[0] -= direction[0].mean()
        kink_slope = model.kink_decrease(w)
        slope = float(model.gradient @ move) + kink_slope
        shrinks = (model.w * move > 0) & (model.kink.above + model.kink.below > 0)
        longest = max(1.0, np.min(model.w[shrinks] / move[shrinks], initial=math.inf))
        predicted = max(slope - bend, abs(slope) / 2) if math.isfinite(slope) else math.inf
        return Step(algebra.put(direction), slope, predicted, kink_slope, float(longest))

    def advance(self, point: Point, found: Point, step: Step) -> None:
        """Each step has a curvature of its own."""

    def is_trusted(self, point: Point, thorough: bool) -> bool:
        trusted = self._exact or self._n_sweeps == _THOROUGH_SWEEPS
        self._n_sweeps = self._n_sweeps if trusted else _THOROUGH_SWEEPS
        return trusted

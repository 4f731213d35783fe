"""The minimum of a quadratic model plus the penalty's kink, among the weights of a working set.

All of it is on the host, where coordinate descent is compiled.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import scipy.sparse

from adaline_xp._types import Array, Host
from adaline_xp.data.libraries import to_host
from adaline_xp.dispatch.loading import resolved
from adaline_xp.rule.losses import OutputHessian
from adaline_xp.solvers.curvature import TINY, Curvature
from adaline_xp.solvers.penalties import Kink, Penalty
from adaline_xp.solvers.preconditioners import cholesky

#: Coordinate descent ends when its steps have shrunk to this share of the first, squared.
_FORCING = 1e-3
#: The Cholesky factors that one solve may make: a few, and as many more as these flops pay for.
_LEAST_FACTORS, _FACTOR_FLOPS, _MOST_FACTORS = 4, 1e9, 50
_SWEEPS_PER_FACTOR, _CG_STEPS = 10, 15


class Model(NamedTuple):
    """The weights at which the model is taken, its gradient there, and their penalty's kink."""

    w: Host
    gradient: Host
    kink: Kink

    def subgradient(self) -> Host:
        return np.asarray(Penalty(np, 0.0, self.kink).subgradient(self.w, self.gradient))

    def kink_decrease(self, w: Host) -> float:
        before, after = (
            np.where(v > 0, self.kink.above, -self.kink.below) * v for v in (self.w, w)
        )
        return float(np.sum(before - after))


class Landing(NamedTuple):
    w: Host
    #: What the model's quadratic part adds to the linear one.
    bend: float
    exact: bool


class Block(NamedTuple):
    """One output's weights, and their Hessian scaled to a unit diagonal."""

    output: int
    at: slice
    H: Host
    scale: Host


def _newton_step(H: Host, model: Model) -> None:
    """Among the nonzeros, in place."""
    w, g, (above, below) = model
    (free,) = np.nonzero((w != 0) | (above + below == 0))
    if not len(free):
        return
    lines, own = H[free], w[free]
    R = cholesky.with_shift(cholesky.root, np, lines[:, free]).T.copy()
    v = g[free] + np.where(own > 0, above[free], -below[free])
    _compiled("among_nonzeros")(R, own, v, above[free] + below[free] > 0, np.empty(len(free)))
    g += (own - w[free]) @ lines
    w[free] = own


def with_matrix(H: Host, scale: Host, model: Model) -> Landing:
    """Coordinate descent finds the zeros, and Newton's steps the other weights.

    Alone, it would crawl among correlated columns. H has been scaled to a unit diagonal.
    """
    unit = Model(model.w / scale, model.gradient * scale, Kink(*(s * scale for s in model.kink)))
    first, size = unit.w.copy(), len(scale)
    enough, descend = _FORCING * np.max(unit.subgradient() ** 2), _compiled("on_matrix")
    for _ in range(min(_LEAST_FACTORS + int(_FACTOR_FLOPS / size**3), _MOST_FACTORS)):
        descend(H, unit.w, unit.gradient, *unit.kink, enough, _SWEEPS_PER_FACTOR)
        _newton_step(H, unit)
        if exact := np.max(unit.subgradient() ** 2 * (unit.w == 0)) <= 1e-12 * enough:
            break
    move = unit.w - first
    return Landing(unit.w * scale, float(move @ H @ move) / 2, bool(exact))


def _level(w: Host, model: Model, columns: Host, ridge: Host, n_outputs: int) -> None:
    """Shift each feature's weights to a median of zero, in place, if that lowers the penalty.

    A softmax does not notice, and one output at a time would take long to get there.
    """
    (whole,) = np.nonzero(np.bincount(columns)[columns] == n_outputs)
    at = whole.reshape(n_outputs, -1)
    shifted = w[at] - np.sort(w[at], axis=0)[n_outputs // 2]
    above, below = (side[at] for side in model.kink)
    before, after = (
        np.sum(v * (np.where(v > 0, above, -below) + ridge[at] * v / 2), axis=0)
        for v in (w[at], shifted)
    )
    w[at] = np.where(after < before, shifted, w[at])


def _conjugate_gradients(
    times: Callable[[Host], Host], blocks: Sequence[Block], model: Model
) -> Host:
    """Newton's step among the nonzeros, roughly, with the blocks as its preconditioner."""
    free, roots = (model.w != 0) | (model.kink.above + model.kink.below == 0), []
    for _, at, H, scale in blocks:
        if len(own := np.flatnonzero(free[at])):
            root = cholesky.with_shift(cholesky.inverse_root, np, H[own][:, own]) * scale[own]
            roots.append((at.start + own, root))

    def precondition(v: Host) -> Host:
        found = np.zeros_like(v)
        for at, root in roots:
            found[at] = root @ v[at] @ root
        return found

    step, residual = np.zeros_like(model.w), -model.subgradient()
    direction = precondition(residual)
    size = first = residual @ direction
    for _ in range(_CG_STEPS):
        if not (size > _FORCING * first and (bend := direction @ (image := times(direction))) > 0):
            break
        step, residual = step + size / bend * direction, residual - size / bend * image
        size, before = residual @ (steepest := precondition(residual)), size
        direction = steepest + size / before * direction
    return step


def with_blocks(
    outputs: OutputHessian,
    A: Host,
    blocks: Sequence[Block],
    places: tuple[Host, Host],
    ridge: Host,
    model: Model,
    n_rounds: int,
) -> Landing:
    """Each output's own minimum finds the zeros, and conjugate gradients how the outputs compete.

    Weight i joins column `places[0][i]` of A to output `places[1][i]`.
    """
    diagonal, coupling = (None if part is None else part.T.astype(A.dtype) for part in outputs)
    now, m = Model(model.w.copy(), model.gradient.copy(), model.kink), outputs.diagonal.shape[1]

    def times(v: Host) -> Host:
        V = np.zeros((m, A.shape[1]), A.dtype)
        V.T[places] = v
        z = V @ A.T
        pull = diagonal * z - (0 if coupling is None else coupling * np.sum(coupling * z, axis=0))
        return np.asarray((pull @ A).T[places] + ridge * v)

    def advance(step: Host, stops: Host | bool) -> float:
        """Backtracking, in which the weights that `stops` marks stop at zero. Gives the gain."""
        for length in (1, 1 / 2, 1 / 4, 1 / 16, 1 / 64):
            w = now.w + length * step
            w[stops & (w * now.w < 0)] = 0
            change = times(w - now.w)
            if (gain := now.kink_decrease(w) - (w - now.w) @ (now.gradient + change / 2)) > 0:
                now.w[:], now.gradient[:] = w, now.gradient + change
                return float(gain)
        return 0.0

    total = 0.0
    for _ in range(n_rounds):
        own = [
            with_matrix(
                H, scale, Model(now.w[at], now.gradient[at], Kink(*(s[at] for s in now.kink)))
            )
            for _, at, H, scale in blocks
        ]
        gain = advance(np.concatenate([landing.w for landing in own]) - now.w, False)
        if coupling is None:
            break
        before = now.w.copy()
        _level(now.w, now, places[0], ridge, m)
        now.gradient[:] += ridge * (now.w - before)
        gain += advance(
            _conjugate_gradients(times, blocks, now), now.kink.above + now.kink.below > 0
        )
        if gain <= 30 * _FORCING * (total := total + gain):
            break
    bend = float((now.w - model.w) @ (now.gradient - model.gradient)) / 2
    return Landing(now.w, bend, coupling is None and all(landing.exact for landing in own))


def with_columns(
    curvature: Curvature,
    A: Array,
    places: tuple[Host, Host],
    ridge: Host,
    model: Model,
    n_sweeps: int,
) -> Landing:
    """Coordinate descent alone. A has the working set's columns of the curvature's sample."""
    X = scipy.sparse.csc_array(to_host(A)).astype(float)
    diagonal, coupling = (
        np.zeros((0, 0)) if part is None else np.ascontiguousarray(to_host(part).T)
        for part in curvature.outputs
    )
    bend = ((X * X).T @ to_host(curvature.variances))[places] + ridge + TINY
    pulls, shared = np.zeros_like(diagonal), np.zeros(X.shape[0])
    w, enough = model.w.copy(), _FORCING * np.max(model.subgradient() ** 2 / bend)
    _compiled("on_columns")(
        (X.data, X.indices.astype(np.uint32), X.indptr.astype(np.int64)),
        places,
        (diagonal, coupling, ridge, bend),
        (pulls, shared),
        w,
        model.gradient.copy(),
        *model.kink,
        enough,
        n_sweeps,
    )
    of_rows = np.vdot(pulls, pulls / (diagonal + 1e-300)) - shared @ shared
    return Landing(w, float(of_rows + ridge @ (w - model.w) ** 2) / 2, False)


def _compiled(name: str) -> Callable[..., bool]:
    loop: Callable[..., bool] = resolved("numba.coordinate_descent:loop")(name)
    return loop

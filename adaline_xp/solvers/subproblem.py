"""The minimum of a quadratic model plus the penalty's kink, among the weights of a working set.

All of it is on the host, where coordinate descent is compiled.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from adaline_xp._types import Array, Host
from adaline_xp.data.libraries import is_sparse, to_host
from adaline_xp.dispatch.loading import resolved
from adaline_xp.rule.losses import OutputHessian
from adaline_xp.solvers.curvature import Curvature
from adaline_xp.solvers.penalties import Kink, Penalty
from adaline_xp.solvers.preconditioners import cholesky
from adaline_xp.solvers.sample import MOST_FLOAT64, TINY

#: Conjugate gradients end when the residual has shrunk to this share of the first, squared.
_FORCING, _CG_STEPS = 1e-3, 15
#: The Cholesky factors that one solve may make: a few, and as many more as these flops pay for.
_LEAST_FACTORS, _FACTOR_FLOPS, _MOST_FACTORS = 4, 1e9, 50
#: Forming or factoring a matrix costs as much as a sweep for each so many weights.
WEIGHTS_PER_SWEEP = 10
#: The sweeps from which each extrapolation is made.
_MEMORY = 5


class Model(NamedTuple):
    """The weights at which the model is taken, its gradient there, and their penalty's kink."""

    w: Host
    gradient: Host
    kink: Kink
    #: The minimum is near enough when the squared steps have shrunk to this share of the first.
    forcing: float = _FORCING

    def subgradient(self) -> Host:
        return np.asarray(Penalty(np, 0.0, self.kink).subgradient(self.w, self.gradient))

    def kink_decrease(self, w: Host) -> float:
        slopes = np.where(w < 0, self.kink.below, self.kink.above)
        return float(np.sum(self.kink.above * np.abs(self.w) - slopes * np.abs(w)))


class Landing(NamedTuple):
    w: Host
    #: What the model's quadratic part adds to the linear one.
    bend: float
    #: Whether it is the minimum but for rounding, and whether it is near enough.
    exact: bool
    arrived: bool = True


class Block(NamedTuple):
    """One output's weights, and their Hessian scaled to a unit diagonal."""

    output: int
    at: slice
    H: Host
    scale: Host


def _newton_step(H: Host, model: Model) -> None:
    """Among the nonzeros, in place."""
    w, g, (above, below) = model[:3]
    (free,) = np.nonzero((w != 0) | (above + below == 0))
    if not len(free):
        return
    lines, own = H[free], w[free]
    R = cholesky.with_shift(cholesky.root, np, lines[:, free]).T.copy()
    v = g[free] + np.where(own > 0, above[free], -below[free])
    _compiled("among_nonzeros")(R, own, v, above[free] + below[free] > 0, np.empty(len(free)))
    g += (own - w[free]) @ lines
    w[free] = own


def _descend(
    sweep: Callable[[bool], float],
    state: Host,
    model: Model,
    bend_of: Callable[[Host], float],
    enough: float,
    n_sweeps: int,
) -> bool:
    """Sweeps with Anderson's extrapolation. False if they did not arrive.

    `state` begins with the weights, and all else in it is affine in them. `bend_of` gives the
    quadratic part of the model at such a state.
    """
    size, history = len(model.w), np.empty((1 + _MEMORY, len(state)))

    def value(at: Host) -> float:
        w = at[:size]
        return bend_of(at) + float((w - model.w) @ model.gradient) - model.kink_decrease(w)

    for left in reversed(range(-(-n_sweeps // _MEMORY))):
        history[0] = state
        for number in range(1, 1 + _MEMORY):
            if sweep(number == 1) <= enough:
                break
            history[number] = state
        else:
            steps = history[1:, :size] - history[:-1, :size]
            *_, mixture, failed = lapack.dgesv(steps @ steps.T, np.ones(_MEMORY))
            guess = mixture / mixture.sum() @ history[1:]
            if left and not failed and value(guess) < value(state):
                state[:] = guess
        if number == 1:  # The zeros have been visited too.
            return True
    return False


def with_matrix(H: Host, scale: Host, model: Model, exactly: bool = True) -> Landing:
    """Coordinate descent finds the zeros, and Newton's steps the other weights.

    Alone, it would crawl among correlated columns. Unless the minimum is wanted `exactly`, it goes
    alone while that costs less than a factor. H has been scaled to a unit diagonal.
    """
    first = Model(model.w / scale, model.gradient * scale, Kink(*(s * scale for s in model.kink)))
    size, state = len(scale), np.concatenate(first[:2])
    now, n_sweeps = Model(state[:size], state[size:], first.kink), size // WEIGHTS_PER_SWEEP
    steepest, exact = np.max(first.subgradient() ** 2), False
    sweep = functools.partial(_compiled("on_matrix"), H, now.w, now.gradient, *now.kink)

    def bend_of(at: Host) -> float:
        return float((at[:size] - first.w) @ (at[size:] - first.gradient)) / 2

    for _ in range(min(_LEAST_FACTORS + int(_FACTOR_FLOPS / size**3), _MOST_FACTORS)):
        arrived = _descend(sweep, state, first, bend_of, model.forcing * steepest, 1 + n_sweeps)
        if arrived and not exactly and n_sweeps > 2 * _MEMORY:
            break
        _newton_step(H, now)
        if exact := np.max(now.subgradient() ** 2 * (now.w == 0)) <= 1e-15 * steepest:
            break
    move = now.w - first.w
    return Landing(now.w * scale, float(move @ H @ move) / 2, bool(exact))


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
    n_rows, size = A.shape[0], len(model.w)
    matrix: tuple[Host, Host | None, Host]
    if is_sparse(A):
        matrix = A.data, A.indices.astype(np.uint32), A.indptr.astype(np.int64)
    else:
        A = np.asarray(to_host(A), None if A.size <= MOST_FLOAT64 else np.float32, "F")
        matrix = A.ravel("F"), None, np.arange(0, A.size + 1, n_rows)
    diagonal, coupling, variances = (
        np.zeros((0, 0)) if part is None else np.ascontiguousarray(to_host(part).T)
        for part in (*curvature.outputs, curvature.variances)
    )
    kind, bend = f"{A.dtype} {is_sparse(A)}", ridge + TINY
    _compiled("diagonal_of_columns", kind)(*matrix, places, variances, bend)
    state = np.concatenate([model.w, model.gradient, np.zeros(diagonal.size + coupling.shape[1])])
    ends, inverse = np.cumsum([size, size, diagonal.size]), 1 / (diagonal.ravel() + 1e-300)
    w, g, pulls, shared = np.split(state, ends)

    def bend_of(at: Host) -> float:
        move, pulls, shared = at[:size] - model.w, at[ends[1] : ends[2]], at[ends[2] :]
        return float(pulls @ (pulls * inverse) - shared @ shared + ridge @ (move * move)) / 2

    terms, changes = (diagonal, coupling, ridge, bend), (pulls.reshape(diagonal.shape), shared)
    sweep = functools.partial(
        _compiled("on_columns", kind), *matrix, places, terms, changes, w, g, *model.kink
    )
    enough = model.forcing * np.max(model.subgradient() ** 2 / bend)
    arrived = _descend(sweep, state, model, bend_of, enough, n_sweeps)
    return Landing(w, bend_of(state), False, arrived)


def _compiled(name: str, kind: str = "") -> Callable[..., float]:
    loop: Callable[..., float] = resolved("numba.coordinate_descent:loop")(name, kind)
    return loop

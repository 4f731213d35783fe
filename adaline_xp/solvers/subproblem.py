"""The minimum of a quadratic model plus the penalty's kink, among the weights of a working set.

All of it is on the host, where coordinate descent is compiled.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from adaline_xp._types import Host
from adaline_xp.dispatch.loading import resolved
from adaline_xp.rule.losses import OutputHessian
from adaline_xp.solvers.column_store import ColumnStore
from adaline_xp.solvers.penalties import Kink, Penalty
from adaline_xp.solvers.preconditioners import cholesky
from adaline_xp.solvers.sample import TINY

#: Conjugate gradients end when the residual has shrunk to this share of the first, squared.
_FORCING, _CG_STEPS = 1e-3, 15
#: The Cholesky factors that one solve may make: a few, and as many more as these flops pay for.
_LEAST_FACTORS, _FACTOR_FLOPS, _MOST_FACTORS = 4, 1e9, 50
#: Forming or factoring a matrix costs as much as a sweep for each so many weights.
WEIGHTS_PER_SWEEP = 10
#: The sweeps from which each extrapolation is made.
_MEMORY = 5
#: What rounding leaves of a column's curvature, once it is centred.
_LEAST_UNCENTRED = 1e-6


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
    loops, R = resolved("numba.active_set"), np.empty((len(free),) * 2)
    if any(loops.factor(H, free, shift, R) for shift in cholesky.SHIFTS):
        loops.step(H, free, R, w, g, above, below, np.empty((3, len(free))))


def _descend(
    sweep: Callable[[bool], float],
    state: Host,
    model: Model,
    metric: Host,
    enough: float,
    n_sweeps: int,
) -> bool:
    """Sweeps with Anderson's extrapolation. False if they did not arrive."""
    history, system = np.empty((1 + _MEMORY, len(state))), np.empty((_MEMORY, 1 + _MEMORY))
    for left in reversed(range(-(-n_sweeps // _MEMORY))):
        history[0] = state
        for number in range(1, 1 + _MEMORY):
            if sweep(number == 1) <= enough:
                break
            history[number] = state
        else:
            if left:
                _loops().extrapolate(history, state, (*model[:2], *model.kink), metric, system)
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
    sweep, enough = _loops().on_matrix.bound(H, *now[:2], *now.kink), model.forcing * steepest
    for _ in range(min(_LEAST_FACTORS + int(_FACTOR_FLOPS / size**3), _MOST_FACTORS)):
        arrived = _descend(sweep, state, first, np.zeros(0), enough, 1 + n_sweeps)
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
    store: ColumnStore,
    outputs: OutputHessian,
    places: tuple[Host, Host],
    blocks: Sequence[Block],
    ridge: Host,
    model: Model,
    n_rounds: int,
) -> Landing:
    """Each output's own minimum finds the zeros, and conjugate gradients how the outputs compete.

    Weight i joins slot `places[0][i]` to output `places[1][i]`.
    """
    used, columns = np.unique(places[0], return_inverse=True)
    lines, at_line = store.lines(used)
    A, places = lines[at_line].T, (columns, places[1])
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


def _on_columns(
    store: ColumnStore,
    outputs: OutputHessian,
    places: tuple[Host, Host],
    ridge: Host,
    tilt: Host,
    model: Model,
    n_sweeps: int,
) -> Landing:
    size, loops = len(model.w), _loops()
    diagonal, coupling, variances = (
        np.zeros((0, 0)) if part is None else np.ascontiguousarray(part.T)
        for part in (*outputs, outputs.variances())
    )
    bend = ridge + TINY
    loops.diagonal_of_columns(*store.matrix, places, variances, bend)
    bend = np.maximum(bend - tilt * tilt, _LEAST_UNCENTRED * bend)
    metric = np.concatenate([1 / (diagonal.ravel() + 1e-300), np.full(coupling.shape[1] + 1, -1)])
    state = np.concatenate([model.w, model.gradient, np.zeros(len(metric))])
    w, g, rest = state[:size], state[size : 2 * size], state[2 * size :]
    changes = rest[: diagonal.size].reshape(diagonal.shape), rest[diagonal.size : -1], rest[-1:]
    terms = diagonal, coupling, tilt, ridge, bend
    sweep = loops.on_columns.bound(*store.matrix, places, terms, changes, w, g, *model.kink)
    enough = model.forcing * np.max(model.subgradient() ** 2 / bend)
    arrived = _descend(sweep, state, model, metric, enough, n_sweeps)
    twice_bend = rest @ (rest * metric) + (w - model.w) @ (g - model.gradient)
    return Landing(w, float(twice_bend) / 2, False, arrived)


def with_columns(
    store: ColumnStore,
    outputs: OutputHessian,
    places: tuple[Host, Host],
    ridge: Host,
    model: Model,
    n_sweeps: int,
) -> Landing:
    """Coordinate descent alone. Weight i joins slot `places[0][i]` to output `places[1][i]`.

    A lone output's bias, which is the first weight, is eliminated. That centres each column on
    the curvature, as glmnet does, and halves the sweeps where columns have a mean.
    """
    if outputs.diagonal.shape[1] > 1:
        return _on_columns(store, outputs, places, ridge, 0 * ridge, model, n_sweeps)
    ones = store.scores(places[0][:1], np.ones((1, 1)))
    with_bias = store.sums(places[0], ones * outputs.diagonal)[:, 0]
    root = float(with_bias[0] + ridge[0] + TINY) ** 0.5
    tilt, pull = with_bias[1:] / root, model.gradient[0] / root
    kink = Kink(*(side[1:] for side in model.kink))
    slopes = Model(model.w[1:], model.gradient[1:] - tilt * pull, kink, model.forcing)
    own = places[0][1:], places[1][1:]
    found = _on_columns(store, outputs, own, ridge[1:], tilt, slopes, n_sweeps)
    bias = model.w[0] - (pull + tilt @ (found.w - slopes.w)) / root
    return found._replace(w=np.append(bias, found.w), bend=found.bend + pull * pull / 2)


def _loops() -> Any:
    return resolved("numba.coordinate_descent")

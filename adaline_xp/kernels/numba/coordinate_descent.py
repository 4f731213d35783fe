"""Cyclic coordinate descent on a quadratic plus a kink at zero.

A sweep changes `w` in place, and gives the largest squared step in the metric of the diagonal. It
visits the zeros only if it is for `everyone`.
"""

from __future__ import annotations

from adaline_xp._types import Host
from adaline_xp.kernels.numba.columns import add, dot
from adaline_xp.kernels.numba.compiler import Loop, helper, summing


@helper
def _shrunk(target: float, above: float, below: float) -> float:
    return target - above if target > above else target + below if target < -below else 0.0


@summing
def _weighted_dot(a: Host, at: Host | None, weight: Host, v: Host) -> float:
    total = 0.0
    for k in range(len(a)):
        place = k if at is None else at[k]
        total += a[k] * weight[place] * v[place]
    return total


@summing
def _add_weighted(v: Host, factor: float, a: Host, at: Host | None, weight: Host) -> None:
    for k in range(len(a)):
        place = k if at is None else at[k]
        v[place] += factor * a[k] * weight[place]


@summing
def _weighted_square(a: Host, at: Host | None, weight: Host) -> float:
    total = 0.0
    for k in range(len(a)):
        total += a[k] * (a[k] * weight[k if at is None else at[k]])
    return total


@Loop
def on_matrix(H: Host, w: Host, g: Host, above: Host, below: Host, everyone: bool) -> float:
    """H has a unit diagonal. The gradient `g` follows w."""
    largest = 0.0
    for i in range(len(w)):
        if w[i] == 0 and not everyone:
            continue
        new = _shrunk(w[i] - g[i], above[i], below[i])
        move = new - w[i]
        if move != 0:
            w[i], largest = new, max(largest, move * move)
            add(g, move, H[i], None)
    return largest


@Loop
def diagonal_of_columns(
    values: Host,
    rows: Host | None,
    starts: Host,
    places: tuple[Host, Host],
    variances: Host,
    bend: Host,
) -> None:
    """Add the Hessian's diagonal to `bend`. The arguments are as for `on_columns`."""
    for i in range(len(bend)):
        first, last = starts[places[0][i]], starts[places[0][i] + 1]
        at = None if rows is None else rows[first:last]
        bend[i] += _weighted_square(values[first:last], at, variances[places[1][i]])


@Loop
def on_columns(
    values: Host,
    rows: Host | None,
    starts: Host,
    places: tuple[Host, Host],
    curvature: tuple[Host, Host, Host, Host, Host],
    changes: tuple[Host, Host, Host],
    w: Host,
    g: Host,
    above: Host,
    below: Host,
    everyone: bool,
) -> float:
    """The Hessian is that of the rows of a CSC matrix, less `tilt`·`tilt`ᵀ.

    Weight i joins column `places[0][i]` to output `places[1][i]`. `curvature` has each output's
    diagonal and coupling for each row, and each weight's tilt, ridge and whole curvature. `changes`
    follow w: diagonal ⊙ scores, Σ coupling ⊙ scores, and tilt·w. `g` follows only the ridge.
    """
    (diagonal, coupling, tilt, ridge, bend), (pulls, shared, tilted) = curvature, changes
    largest = 0.0
    for i in range(len(w)):
        if w[i] == 0 and not everyone:
            continue
        first, last, output = starts[places[0][i]], starts[places[0][i] + 1], places[1][i]
        a, at = values[first:last], None if rows is None else rows[first:last]
        slope = g[i] + dot(a, at, pulls[output]) - tilt[i] * tilted[0]
        if len(coupling):
            slope -= _weighted_dot(a, at, coupling[output], shared)
        new = _shrunk(w[i] * bend[i] - slope, above[i], below[i]) / bend[i]
        move = new - w[i]
        if move != 0:
            w[i], largest = new, max(largest, move * move * bend[i])
            g[i] += ridge[i] * move
            tilted[0] += tilt[i] * move
            _add_weighted(pulls[output], move, a, at, diagonal[output])
            if len(coupling):
                _add_weighted(shared, move, a, at, coupling[output])
    return largest


@summing
def _value(state: Host, model: tuple[Host, Host, Host, Host], metric: Host) -> float:
    (first, gradient, above, below), size = model, len(model[0])
    rest = state[2 * size :]
    total = _weighted_square(rest, None, metric) / 2
    for i in range(size):
        total += (state[i] - first[i]) * (state[size + i] + gradient[i]) / 2
        total += state[i] * (above[i] if state[i] > 0 else -below[i])
    return total


@Loop
def extrapolate(
    history: Host, state: Host, model: tuple[Host, Host, Host, Host], metric: Host, system: Host
) -> None:
    """Replace the `state`, which ends the `history`, by Anderson's mixture if that is lower.

    A state is the weights, their gradient, and a rest whose squares add to the model by `metric`.
    `model` has the first weights and gradient, and the kink. `system` is scratch space.
    """
    size, depth, guess = len(model[0]), len(history) - 1, history[0]
    for i in range(depth):
        for j in range(i, depth):
            system[i, j] = 0.0
            for k in range(size):
                step = history[i + 1, k] - history[i, k]
                system[i, j] += step * (history[j + 1, k] - history[j, k])
        system[i, depth] = 1.0
    for i in range(depth):
        for j in range(i + 1, depth):
            add(system[j, j:], -system[i, j] / system[i, i], system[i, j:], None)
    mixture, total = system[:, depth], 0.0
    for i in range(depth - 1, -1, -1):
        mixture[i] -= dot(system[i, i + 1 : depth], None, mixture[i + 1 :])
        mixture[i] /= system[i, i]
        total += mixture[i]
    for k in range(len(guess)):
        guess[k] = 0.0
    for i in range(depth):
        add(guess, mixture[i] / total, history[i + 1], None)
    if _value(guess, model, metric) < _value(state, model, metric):
        for k in range(len(guess)):
            state[k] = guess[k]

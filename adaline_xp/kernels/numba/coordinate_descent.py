"""Cyclic coordinate descent on a quadratic plus a kink at zero.

A sweep changes `w` in place, and gives the largest squared step in the metric of the diagonal. It
visits the zeros only if it is for `everyone`.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

from adaline_xp._types import Host
from adaline_xp.kernels.numba.compiler import compiled, helper, summing


@helper
def _shrunk(target: float, above: float, below: float) -> float:
    return target - above if target > above else target + below if target < -below else 0.0


@summing
def _dot(a: Host, at: Host | None, v: Host) -> float:
    """`a` lies at those places of v, or at all of them."""
    total = 0.0
    for k in range(len(a)):
        total += a[k] * v[k if at is None else at[k]]
    return total


@summing
def _weighted_dot(a: Host, at: Host | None, weight: Host, v: Host) -> float:
    total = 0.0
    for k in range(len(a)):
        place = k if at is None else at[k]
        total += a[k] * weight[place] * v[place]
    return total


@summing
def _add(v: Host, factor: float, a: Host) -> None:
    for k in range(len(a)):
        v[k] += factor * a[k]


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
            _add(g, move, H[i])
    return largest


@helper
def _pin(R: Host, i: int) -> None:
    """Take weight i out of a Cholesky factor, by Givens rotations. It keeps a 1 as its line."""
    for j in range(i + 1, len(R)):
        if R[i, j] != 0:
            line, tail, length = R[j, j:], R[i, j:], math.hypot(R[j, j], R[i, j])
            cosine, sine = line[0] / length, tail[0] / length
            for k in range(len(line)):
                line[k], tail[k] = (
                    cosine * line[k] + sine * tail[k],
                    cosine * tail[k] - sine * line[k],
                )
    for j in range(len(R)):
        R[i, j] = R[j, i] = 0.0
    R[i, i] = 1.0


def among_nonzeros(R: Host, w: Host, v: Host, kinked: Host, step: Host) -> None:
    """Newton's step for the Hessian RᵀR and the gradient v. A `kinked` weight stops at zero.

    Each time one does, it is left out and the others go on (the active-set method).
    """
    size = len(w)
    while True:
        for i in range(size):
            step[i] = -v[i]
        for i in range(size):
            step[i] /= R[i, i]
            _add(step[i + 1 :], -step[i], R[i, i + 1 :])
        for i in range(size - 1, -1, -1):
            step[i] = (step[i] - _dot(R[i, i + 1 :], None, step[i + 1 :])) / R[i, i]
        length, first = 1.0, -1
        for i in range(size):
            if kinked[i] and (w[i] + length * step[i]) * w[i] < 0:
                length, first = -w[i] / step[i], i
        for i in range(size):
            w[i] += length * step[i]
            v[i] *= 1 - length
        if first < 0:
            return
        w[first] = v[first] = 0.0
        _pin(R, first)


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


def on_columns(
    values: Host,
    rows: Host | None,
    starts: Host,
    places: tuple[Host, Host],
    curvature: tuple[Host, Host, Host, Host],
    changes: tuple[Host, Host],
    w: Host,
    g: Host,
    above: Host,
    below: Host,
    everyone: bool,
) -> float:
    """The Hessian is that of the rows of a CSC matrix, which has no `rows` if it is dense.

    Weight i joins column `places[0][i]` to output `places[1][i]`. `curvature` has each output's
    diagonal and coupling for each row, and each weight's ridge and whole curvature. `changes`
    follow w: diagonal ⊙ scores, and Σ coupling ⊙ scores. `g` follows only the ridge.
    """
    (diagonal, coupling, ridge, bend), (pulls, shared), largest = curvature, changes, 0.0
    for i in range(len(w)):
        if w[i] == 0 and not everyone:
            continue
        first, last, output = starts[places[0][i]], starts[places[0][i] + 1], places[1][i]
        a, at = values[first:last], None if rows is None else rows[first:last]
        slope = g[i] + _dot(a, at, pulls[output])
        if len(coupling):
            slope -= _weighted_dot(a, at, coupling[output], shared)
        new = _shrunk(w[i] * bend[i] - slope, above[i], below[i]) / bend[i]
        move = new - w[i]
        if move != 0:
            w[i], largest = new, max(largest, move * move * bend[i])
            g[i] += ridge[i] * move
            _add_weighted(pulls[output], move, a, at, diagonal[output])
            if len(coupling):
                _add_weighted(shared, move, a, at, coupling[output])
    return largest


@functools.cache
def loop(name: str, kind: str = "") -> Callable[..., Any]:
    """`kind` tells the types of its arguments apart."""
    return compiled(globals()[name], (), kind, True)

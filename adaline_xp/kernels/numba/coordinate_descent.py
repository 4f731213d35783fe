"""Cyclic coordinate descent on a quadratic plus a kink at zero.

Each loop changes `w` in place, until no weight's step has a squared length of over `enough` in the
metric of the diagonal. It says whether it got there within `n_sweeps`.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

from adaline_xp._types import Host
from adaline_xp.kernels.numba.compiler import compiled, helper


@helper
def _shrunk(target: float, above: float, below: float) -> float:
    return target - above if target > above else target + below if target < -below else 0.0


def on_matrix(
    H: Host, w: Host, g: Host, above: Host, below: Host, enough: float, n_sweeps: int
) -> bool:
    """H has a unit diagonal. The gradient `g` follows w."""
    for _ in range(n_sweeps):
        largest = 0.0
        for i in range(len(w)):
            new = _shrunk(w[i] - g[i], above[i], below[i])
            move = new - w[i]
            if move != 0:
                w[i], line, largest = new, H[i], max(largest, move * move)
                for j in range(len(w)):
                    g[j] += move * line[j]
        if largest <= enough:
            return True
    return False


@helper
def _pin(R: Host, i: int) -> None:
    """Take weight i out of a Cholesky factor, by Givens rotations. It keeps a 1 as its line."""
    tail = R[i]
    for j in range(i + 1, len(R)):
        if tail[j] != 0:
            line, length = R[j], math.hypot(R[j, j], tail[j])
            cosine, sine = line[j] / length, tail[j] / length
            for k in range(j, len(R)):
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
            line, own = R[i], step[i]
            for j in range(i + 1, size):
                step[j] -= own * line[j]
        for i in range(size - 1, -1, -1):
            line, total = R[i], step[i]
            for j in range(i + 1, size):
                total -= line[j] * step[j]
            step[i] = total / line[i]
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


def on_columns(
    matrix: tuple[Host, Host, Host],
    places: tuple[Host, Host],
    curvature: tuple[Host, Host, Host, Host],
    changes: tuple[Host, Host],
    w: Host,
    g: Host,
    above: Host,
    below: Host,
    enough: float,
    n_sweeps: int,
) -> bool:
    """The Hessian is that of the rows of a CSC `matrix`, and is never formed.

    Weight i joins column `places[0][i]` to output `places[1][i]`. `curvature` has each output's
    diagonal and coupling for each row, and each weight's ridge and whole curvature. `changes`
    follow w: diagonal ⊙ scores, and Σ coupling ⊙ scores. `g` follows only the ridge.
    """
    (values, rows, starts), (diagonal, coupling, ridge, bend) = matrix, curvature
    (pulls, shared), couples, everyone = changes, len(coupling) > 0, True
    for _ in range(n_sweeps):
        largest = 0.0
        for i in range(len(w)):
            if w[i] == 0 and not everyone:
                continue
            column, output = places[0][i], places[1][i]
            a, at = values[starts[column] : starts[column + 1]], rows[starts[column] :]
            pull, own, slope = pulls[output], diagonal[output], g[i]
            if couples:
                link = coupling[output]
                for k in range(len(a)):
                    slope += a[k] * (pull[at[k]] - link[at[k]] * shared[at[k]])
            else:
                link = own
                for k in range(len(a)):
                    slope += a[k] * pull[at[k]]
            new = _shrunk(w[i] - slope / bend[i], above[i] / bend[i], below[i] / bend[i])
            move = new - w[i]
            if move != 0:
                w[i], largest = new, max(largest, move * move * bend[i])
                g[i] += ridge[i] * move
                for k in range(len(a)):
                    pull[at[k]] += move * a[k] * own[at[k]]
                if couples:
                    for k in range(len(a)):
                        shared[at[k]] += move * a[k] * link[at[k]]
        if largest <= enough and everyone:
            return True
        everyone = largest <= enough  # The zeros are visited again once the others have settled.
    return False


@functools.cache
def loop(name: str) -> Callable[..., bool]:
    return compiled(globals()[name], (), None, True)

"""Newton's step among the nonzero weights of a quadratic plus a kink at zero."""

from __future__ import annotations

import math

from adaline_xp._types import Host
from adaline_xp.kernels.numba.columns import add, dot
from adaline_xp.kernels.numba.compiler import Loop, helper, summing

#: The rows of a factor that are made while the earlier ones are in the cache.
_PANEL = 8


@summing
def _subtract_four(line: Host, p: Host, q: Host, r: Host, s: Host) -> None:
    a, b, c, d = p[0], q[0], r[0], s[0]
    for k in range(len(line)):
        line[k] -= a * p[k] + b * q[k] + c * r[k] + d * s[k]


@Loop
def factor(H: Host, free: Host, shift: float, R: Host) -> bool:
    """Cholesky's upper R for H among the `free` weights, plus shift·I. False if there is none."""
    for start in range(0, len(R), _PANEL):
        panel = range(start, min(start + _PANEL, len(R)))
        for i in panel:
            line = H[free[i]]
            for j in range(i, len(R)):
                R[i, j] = line[free[j]]
            R[i, i] += shift
        for k in range(0, start, 4):
            for i in panel:
                _subtract_four(R[i, i:], R[k, i:], R[k + 1, i:], R[k + 2, i:], R[k + 3, i:])
        for i in panel:
            line = R[i, i:]
            for k in range(start, i):
                add(line, -R[k, i], R[k, i:], None)
            if not line[0] > 0:
                return False
            inverse = 1 / math.sqrt(line[0])
            for j in range(len(line)):
                line[j] *= inverse
    return True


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


@Loop
def step(
    H: Host, free: Host, R: Host, w: Host, g: Host, above: Host, below: Host, scratch: Host
) -> None:
    """With the `factor` R, in place. The gradient `g` follows w. A kinked weight stops at zero.

    Each time one does, it is left out and the others go on (the active-set method).
    """
    size, own, v, move = len(free), scratch[0], scratch[1], scratch[2]
    for i, at in enumerate(free):
        own[i], v[i] = w[at], g[at] + (above[at] if w[at] > 0 else -below[at])
    while True:
        for i in range(size):
            move[i] = -v[i]
        for i in range(size):
            move[i] /= R[i, i]
            add(move[i + 1 :], -move[i], R[i, i + 1 :], None)
        for i in range(size - 1, -1, -1):
            move[i] = (move[i] - dot(R[i, i + 1 :], None, move[i + 1 :])) / R[i, i]
        length, first = 1.0, -1
        for i, at in enumerate(free):
            if above[at] + below[at] > 0 and (own[i] + length * move[i]) * own[i] < 0:
                length, first = -own[i] / move[i], i
        for i in range(size):
            own[i] += length * move[i]
            v[i] *= 1 - length
        if first < 0:
            break
        own[first] = v[first] = 0.0
        _pin(R, first)
    for i, at in enumerate(free):
        add(g, own[i] - w[at], H[at], None)
        w[at] = own[i]

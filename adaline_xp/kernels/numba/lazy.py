"""Lazy updates for sparse rows, for Numba.

A penalty or momentum moves every weight at every update. A line of weights that no row meets is
left behind instead, and catches up when one does. What it missed is read off the traced update.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from adaline_xp._types import Array, Host
from adaline_xp.kernels.numba import simd
from adaline_xp.kernels.numba.compiler import helper
from adaline_xp.rule.update import UpdateTerms

#: How a line catches up.
#: With no penalty and no momentum, it has missed nothing.
RESTS = 0
#: Without momentum, updates scale a weight and soft-threshold it, and so does any run of them.
SHRINKS = 1
#: The same where each column has its own step. The run must then be of equal updates.
REPEATS = 2
#: Without L1, updates are linear maps of the weight and its velocity.
COASTS = 3
#: Otherwise they are made one by one, until the line rests at zero.
REPLAYS = 4

#: The columns of `Lines.terms`.
RATE, L2, L1 = range(3)
#: The stamp of a line that the present batch has met.
MET = -1
_LEAST_SCALE = 1e-100


class Lines(NamedTuple):
    """K models, feature by feature."""

    W: Array  # (1 + n, K·m)
    velocity: Array  # Like W, or empty.
    terms: Array  # (1 + n, K, 3). If all slopes have the same, only the first is there.
    momentum: Any
    #: The lengths of these are part of the type, and so are known to the compiler: the way to catch
    #: up, and 1 if a line is a single weight.
    kind: tuple[int, ...]
    lone: tuple[int, ...]


class Backlog(NamedTuple):
    """The updates since every line was last up to date. They are numbered from 0."""

    #: Whether the values of the terms rule out the way that the lines were compiled for.
    replays: bool
    clock: Array  # (1,): how many they are.
    stamps: Array  # For each line, how many of them it has had.
    factors: Array  # Each one's step scale and batch weight.
    #: `(updates + 1, K, 4)`. SHRINKS: the product of the scales before each, the sum of the
    #: thresholds over that product, and its reciprocal. COASTS: the 2 × 2 map to its `successor`.
    maps: Array
    successor: Array


def kind_of(terms: UpdateTerms, by_column: bool) -> int:
    """`by_column` says that steps or penalties differ from column to column."""
    if terms.momentum:
        return REPLAYS if terms.l1 else COASTS
    return RESTS if not any(terms) else REPEATS if by_column else SHRINKS


def backlog_for(lines: Lines, factors: Host) -> Backlog:
    (width, _), (_, n_models, _), terms = lines.W.shape, lines.terms.shape, lines.terms[1:]
    kind, decay = len(lines.kind), terms[..., RATE] * terms[..., L2]
    replays = kind == REPLAYS or (kind in (SHRINKS, COASTS) and len(terms) > 1)
    if kind in (SHRINKS, REPEATS):  # If weights change sign, thresholds no longer add up.
        replays |= decay.max() * factors.prod(axis=-1).max() > 0.999
    # Bringing all lines up to date should cost about one line for each update.
    size = max(256, min(width, (1 << 20) // n_models))
    maps = np.empty((1 + size * (kind in (SHRINKS, COASTS)), n_models, 4))
    maps[0] = 1, 0, 1, 0
    return Backlog(
        replays=bool(replays),
        clock=np.zeros(1, np.intp),
        stamps=np.zeros(width, np.int32),
        factors=np.zeros((size, 2), lines.W.dtype),
        maps=maps,
        successor=np.empty(size, np.int32),
    )


@helper
def sizes(lines: Lines) -> tuple[int, Any]:
    """K and m."""
    if len(lines.lone):
        return 1, np.uintp(1)
    n_models, n_outputs = lines.terms.shape[1], lines.W.shape[1]
    return n_models, np.uintp(n_outputs if n_models == 1 else n_outputs // n_models)


@helper
def terms_of(lines: Lines, line: Any, k: int) -> tuple[Any, Any, Any]:
    row = min(line, np.uintp(len(lines.terms) - 1))
    return lines.terms[row, k, RATE], lines.terms[row, k, L2], lines.terms[row, k, L1]


@helper
def descend(
    update: Any, lines: Lines, line: Any, factor: Any, gradient: Array, factors: tuple[Any, Any]
) -> None:
    """Update one line, whose gradient is `factor` times `gradient`."""
    W, V, held, (n_models, m) = lines.W, lines.velocity, lines.W.dtype.type, sizes(lines)
    shared = lines.momentum, factors[0], factors[1]
    for k in range(n_models):
        rest = terms_of(lines, line, k) + shared
        first = np.uintp(k) * m
        if len(lines.kind) >= COASTS and lines.momentum:
            for j in range(first, first + m):
                own = W[line, j], V[line, j], held(factor * gradient[j])
                W[line, j], V[line, j] = simd.evaluate(update, own + rest)
        else:
            for j in range(first, first + m):
                own = W[line, j], held(0), held(factor * gradient[j])
                W[line, j] = simd.evaluate(update, own + rest)[0]


@helper
def _idle(
    update: Any, lines: Lines, line: Any, k: int, w: float, v: float, factors: tuple[Any, Any]
) -> Any:
    """The weight and velocity after an update with no gradient and no L1."""
    rate, l2, _ = terms_of(lines, line, k)
    own = w, v, 0.0, np.float64(rate), np.float64(l2), 0.0, np.float64(lines.momentum)
    wide = np.float64(factors[0]), np.float64(factors[1])
    return simd.evaluate(update, own + wide)


@helper
def _scale_and_threshold(
    update: Any, lines: Lines, line: Any, k: int, factors: tuple[Any, Any]
) -> tuple[float, float]:
    rate, _, l1 = terms_of(lines, line, k)
    threshold = np.float64(rate) * factors[0] * l1 * factors[1]
    return _idle(update, lines, line, k, 1.0, 0.0, factors)[0], threshold


@helper
def _shrink(update: Any, shrinkage: Any, lines: Lines, log: Backlog, line: Any, since: int) -> None:
    W, held, now, (n_models, m) = lines.W, lines.W.dtype.type, log.clock[0], sizes(lines)
    for k in range(n_models):
        if len(lines.kind) == SHRINKS:
            before, after = np.uintp(since), np.uintp(now)
            scale = log.maps[after, k, 0] * log.maps[before, k, 2]
            threshold = log.maps[after, k, 0] * (log.maps[after, k, 1] - log.maps[before, k, 1])
        else:
            factors = log.factors[0, 0], log.factors[0, 1]
            each, threshold = _scale_and_threshold(update, lines, line, k, factors)
            lost = math.expm1((now - since) * math.log(each))
            scale, threshold = 1 + lost, threshold * (lost / (each - 1) if lost else now - since)
        for j in range(np.uintp(k) * m, np.uintp(k + 1) * m):
            w = W[line, j] * held(scale)
            W[line, j] = w - simd.evaluate(shrinkage, (w, held(threshold), held(1)))[0]


@helper
def _coast(lines: Lines, log: Backlog, line: Any, since: int) -> None:
    """Follow the maps to the present, and halve the path on the way, as in union-find."""
    W, V, maps, now = lines.W, lines.velocity, log.maps, log.clock[0]
    n_models, m = sizes(lines)
    while since < now:
        after = log.successor[since]
        for k in range(n_models):
            a, b, c, d = maps[since, k, 0], maps[since, k, 1], maps[since, k, 2], maps[since, k, 3]
            if after < now:
                then = maps[after, k]
                a, c = then[0] * a + then[1] * c, then[2] * a + then[3] * c
                b, d = then[0] * b + then[1] * d, then[2] * b + then[3] * d
                maps[since, k, 0], maps[since, k, 1], maps[since, k, 2], maps[since, k, 3] = (
                    a,
                    b,
                    c,
                    d,
                )
            for j in range(np.uintp(k) * m, np.uintp(k + 1) * m):
                w, v = W[line, j], V[line, j]
                W[line, j], V[line, j] = a * w + b * v, c * w + d * v
        if after < now:
            log.successor[since] = log.successor[after]
        since = log.successor[since]


@helper
def _is_zero(lines: Lines, line: Any) -> bool:
    for j in range(lines.W.shape[1]):
        if lines.W[line, j] or (lines.momentum and lines.velocity[line, j]):
            return False
    return True


@helper
def catch_up(
    update: Any, shrinkage: Any, lines: Lines, log: Backlog, line: Any, zeros: Array
) -> None:
    simd.keep_short()
    since = np.intp(log.stamps[line])
    # A lone weight shrinks by nothing sooner than a branch is foreseen.
    always = len(lines.lone) and len(lines.kind) == SHRINKS
    if len(lines.kind) == RESTS or (not always and since == log.clock[0]):
        return
    if log.replays or len(lines.kind) == REPLAYS:
        while since < log.clock[0] and not _is_zero(lines, line):
            factors = log.factors[since, 0], log.factors[since, 1]
            descend(update, lines, line, zeros[0], zeros, factors)
            since += 1
    elif len(lines.kind) == COASTS:
        _coast(lines, log, line, since)
    else:
        _shrink(update, shrinkage, lines, log, line, since)


@helper
def is_full(lines: Lines, log: Backlog, factors: tuple[Any, Any]) -> bool:
    """Whether every line must catch up before an update with these factors is recorded."""
    now = log.clock[0]
    if len(lines.kind) == REPEATS and now and factors != (log.factors[0, 0], log.factors[0, 1]):
        return True
    for k in range(log.maps.shape[1] if len(lines.kind) == SHRINKS else 0):
        if not log.replays and log.maps[now, k, 0] < _LEAST_SCALE:
            return True
    return bool(now == len(log.factors))


@helper
def restart(log: Backlog) -> None:
    log.clock[0] = 0
    for line in range(len(log.stamps)):
        log.stamps[line] = 0


@helper
def record(update: Any, lines: Lines, log: Backlog, factors: tuple[Any, Any]) -> None:
    if len(lines.kind) == RESTS:
        return
    now, maps, slope = log.clock[0], log.maps, np.uintp(1)
    log.factors[now, 0], log.factors[now, 1] = factors
    log.successor[now] = log.clock[0] = now + 1
    for k in range(sizes(lines)[0]):
        if len(lines.kind) == SHRINKS:
            scale, threshold = _scale_and_threshold(update, lines, slope, k, factors)
            maps[now + 1, k, 0] = maps[now, k, 0] * scale
            maps[now + 1, k, 2] = 1 / maps[now + 1, k, 0]
            maps[now + 1, k, 1] = maps[now, k, 1] + threshold * maps[now + 1, k, 2]
        elif len(lines.kind) == COASTS:
            maps[now, k, 0], maps[now, k, 2] = _idle(update, lines, slope, k, 1.0, 0.0, factors)
            maps[now, k, 1], maps[now, k, 3] = _idle(update, lines, slope, k, 0.0, 1.0, factors)

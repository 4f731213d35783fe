"""Moves rows out of the window and into the summary."""

from __future__ import annotations

from typing import Any

import numpy as np

from adaline_xp._types import Host
from adaline_xp.data.blocks import combined
from adaline_xp.data.device import HOST
from adaline_xp.rule import sampling
from adaline_xp.rule.gradient import Block
from adaline_xp.rule.losses import LEAST_SQUARES, OutputHessian
from adaline_xp.settings import Settings
from adaline_xp.solvers import coordinates, factor
from adaline_xp.solvers.coordinates import Coordinates
from adaline_xp.solvers.curvature import Curvature
from adaline_xp.solvers.rows import Table
from adaline_xp.solvers.sample import TINY, Sample
from adaline_xp.solvers.stream import moments, quadratic, window
from adaline_xp.solvers.stream.quadratic import Quadratic, QuadraticTerm
from adaline_xp.solvers.stream.state import Stream

#: The share of a full window that stays for its leverage, and the most that stays as a sample.
_INFLUENTIAL, _SAMPLED = 1 / 8, 3 / 8
#: A class has drifted if its count is off by so many standard deviations.
_DEVIATIONS = 4
#: Scores may go on to move so many times as far as they last did. A sample can follow them if it
#: has so many rows for each weight, but it leaves some share to the quadratic, for rare directions.
_REACH, _ROWS_PER_WEIGHT, _MOST_SAMPLED = 10, 2, 0.9
#: Old curvature was measured at worse weights, and would hold the new ones back. It shrinks as this
#: power of the growth of the sample weight.
_STALENESS = 0.5


def into_factor(stream: Stream, *more: factor.Factor) -> Stream:
    """The stream with its window, and any further factors, in its factor."""
    stream, rows = stream.faded(), window.rows_of(stream)
    parts = [part for part in (stream.factored(), rows and factor.of_block(rows), *more) if part]
    whole = factor.merged(parts)
    return window.holding(stream, None)._replace(factor=whole.R, means=whole.origin)


def unseen(stream: Stream, settings: Settings) -> Host:
    """The outputs of a classifier whose target has always been the same."""
    assert stream.target_means is not None
    ends = np.array([[settings.activation.off], [1.0]])
    constant = (np.abs(stream.target_means - ends) < 1e-12).any(axis=0)
    return np.asarray(constant & (settings.loss.dispersion is not None))


def _class_drift(stream: Stream, rows: Block, settings: Settings) -> float:
    """From 0 to 1: how far the latest rows' classes are from the stream's. 1 if one is to come."""
    if settings.loss.dispersion is None or unseen(stream, settings).any():
        return float(settings.loss.dispersion is not None)
    latest, off = window.select(rows, slice(len(rows.Y) // 2, None)), settings.activation.off
    shares = np.array([np.average(latest.Y, 0, latest.weight), stream.target_means])
    shares = (shares - off) / (1 - off)
    counts = len(latest.Y) * np.hstack([shares, 1 - shares])
    most = np.maximum(counts.max(axis=0), 1)
    return float(
        np.clip(2 * np.max((np.ptp(counts, axis=0) - _DEVIATIONS * most**0.5) / most), 0, 1)
    )


def _movement(
    stream: Stream, table: Table, where: Coordinates, variances: Host, n_sampled: float
) -> float:
    """From 0 to 1: how far the scores may yet move, as far as a sample could follow them."""
    moved = 1.0
    if stream.anchor is not None:
        scores = table.sample.scores(where.theta(stream.W - stream.anchor))
        moved = _REACH * np.sqrt(np.vdot(variances, scores**2) / (variances.sum() + TINY))
    enough = n_sampled / (_ROWS_PER_WEIGHT * stream.W.size)
    return float(_MOST_SAMPLED * min(moved, 1) * min(enough, 1) ** 2)


def _variances(table: Table, theta: Host) -> Host:
    """Each row's curvature, raised where its quadratic would fall below the least cost.

    A row that is far on the wrong side has a slope but no curvature, and would pull for ever.
    """
    z = table.sample.scores(theta).astype(float)
    delta, cost = table.loss.function(np, z, table.Y)
    least = delta * delta / (2 * (cost.sum(axis=1, keepdims=True) - table.loss.least) + 1e-12)
    own = table.curvature(theta, len(z)).variances
    return np.asarray(np.maximum(own, least * table.sample.weight[:, None]))


def _chances(table: Table, variances: Host, capacity: int, drift: float) -> Host:
    """Each row's chance to stay. A quadratic errs most for rows of high leverage."""
    A = table.sample.A
    lengths = table.sample.squares.sum(axis=1) if table.sample.sparse else np.vecdot(A, A)
    leverage = lengths * (variances @ (1 / (variances.sum(axis=0) + TINY)))
    influential = np.argsort(-leverage, kind="stable")[: int(_INFLUENTIAL * capacity) + 1]
    leverage[influential] = 0
    importance = (
        leverage / (leverage.sum() + TINY) + table.sample.weight / table.sample.weight.sum()
    )
    rate = sampling.rate_for(np, [importance], int(drift * _SAMPLED * capacity))
    chance = sampling.inclusion(np, importance, rate)
    chance[influential] = 1
    return np.asarray(chance)


def _of_quadratic(stream: Stream, where: Coordinates, settings: Settings) -> tuple[Any, Any]:
    """Its cost and gradient at the stream's weights."""
    if (old := stream.quadratic()) is None:
        return 0.0, 0.0
    term = QuadraticTerm(old, where.scale, 1 / stream.total_weight, settings.loss.shift_invariant)
    return term.value_and_grad(where.theta(stream.W))


def _summarised(
    stream: Stream, where: Coordinates, gone: Curvature, staleness: float, cost: float, G: Host
) -> Stream:
    """`cost` and G are those of all rows but the window's, at the stream's weights."""
    parts, total = [gone], stream.total_weight
    if old := stream.quadratic():
        parts.append(QuadraticTerm(old, where.scale, staleness / total).curvature(None, 0))
    hessian = quadratic.compressed(parts, where.scale, stream.form == "dense").scaled(total)
    slope = G.T * (total * quadratic.reciprocal(where.scale))
    return stream.with_quadratic(Quadratic(stream.W, cost * total, slope, hessian))


def evicted(
    stream: Stream,
    rows: Block,
    table: Table,
    where: Coordinates,
    settings: Settings,
    capacity: int,
    cost: float,
    G: Host,
) -> Stream:
    """The stream with most of `rows` in its quadratic, and the others as its window.

    `cost` and G are those of all its rows. A quadratic holds only near the present weights. So
    where those may yet move, as with rows that are sorted by class, a weighted sample stands for a
    share of the rows instead.
    """
    theta, sample, total = where.theta(stream.W), table.sample, stream.total_weight
    variances, classes, exact = (
        _variances(table, theta),
        _class_drift(stream, rows, settings),
        settings.loss is LEAST_SQUARES,
    )
    moved = _movement(stream, table, where, variances, _SAMPLED * capacity)
    # A cost that saturates could not hold back the slope that makes up for a sample's error.
    drift = 0.0 if exact else max(classes, moved * (not settings.loss.saturates))
    chance = _chances(table, variances, capacity, drift)
    stays = sampling.is_drawn(np, chance)
    unweighted = window.select(rows, np.flatnonzero(stays))
    assert unweighted.weight is not None
    kept = unweighted._replace(weight=unweighted.weight * (1 + drift * (1 / chance[stays] - 1)))
    # The quadratic makes up for the error of the sample's gradient, if it has the curvature to.
    own = Table(HOST, unweighted if classes else kept, where, settings.loss, total)
    cost, G = (
        whole - part for whole, part in zip((cost, G), own.value_and_grad(theta), strict=True)
    )
    if classes:
        past = _of_quadratic(stream, where, settings)
        cost, G = (
            old + (1 - drift) * (new - old) for old, new in zip(past, (cost, G), strict=True)
        )
    (leaves,) = np.nonzero(~stays)
    leaving = Sample(np, sample.A[leaves], sample.weight[leaves])
    gone = Curvature(leaving, OutputHessian(variances[leaves] * (1 - drift)))
    before, added = max(1 - sample.weight.sum(), 0.0), leaving.weight.sum() * (1 - drift)
    staleness = 1.0 if exact else (before / (before + added + TINY)) ** _STALENESS
    stream = _summarised(stream, where, gone, staleness, float(cost), G)
    return window.holding(stream._replace(drifting=classes > 0), kept)


@np.errstate(all="ignore")
def without_rows(stream: Stream, settings: Settings) -> Stream:
    """What of a stream may leave the process: its sums, but none of the user's rows."""
    stream = stream._replace(stepper=None, drifting=False)
    if (rows := window.rows_of(stream)) is None:
        return stream
    stream, columns = moments.described(stream.faded(), rows, settings, None)
    if stream.form == "factor":
        return into_factor(stream)
    where = coordinates.around(stream.centre, columns, np.dtype(float), settings.fit_intercept)
    table, theta = (
        Table(HOST, rows, where, settings.loss, stream.total_weight),
        where.theta(stream.W),
    )
    cost, G = combined([table.value_and_grad(theta), _of_quadratic(stream, where, settings)])
    gone = Curvature(table.sample, OutputHessian(_variances(table, theta)))
    return window.holding(_summarised(stream, where, gone, 1.0, float(cost), G), None)

"""Loops of updates on dense rows, for Numba. The update arrives as a traced program."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numba import njit

from adaline_xp._types import Array
from adaline_xp.backends.cpu import simd
from adaline_xp.backends.cpu import team as teams
from adaline_xp.backends.cpu.compiler import OPTIONS, helper, inlined
from adaline_xp.backends.cpu.loops import (
    Scratch,
    Source,
    add_rows,
    copy_features,
    copy_targets,
    fetch_row,
    move,
    row_at,
)
from adaline_xp.backends.cpu.team import Team

#: The planes of `Model.cells`. Only sparse rows have the last.
W, VELOCITY, RATE, L2, L1, GRADIENT = range(6)


class Model(NamedTuple):
    cells: Array  # (5, padded K·m, padded 1 + n); for sparse rows, (6, 1 + n, K·m)
    momentum: Any
    pace: Array
    costs: Array  # (epochs, K)
    scores: Array  # (N, K·m), or empty
    status: Array  # (K, 5), or empty


@helper
def pace_at(model: Model, epoch: int, batch: int) -> tuple[Any, Any]:
    pace = model.pace
    epoch, batch = min(epoch, pace.shape[0] - 1), min(batch, pace.shape[1] - 1)
    return pace[epoch, batch, 0], pace[epoch, batch, 1]


@helper
def descend_line(
    update: Any, model: Model, line: Any, factor: Any, gradient: Array, pace: tuple[Any, Any]
) -> None:
    """Update one line of the weights, whose gradient is `factor` times `gradient`."""
    cells = model.cells
    for k in range(cells.shape[2]):
        w, velocity = simd.evaluate(
            update,
            (
                cells[W, line, k],
                cells[VELOCITY, line, k],
                factor * gradient[k],
                cells[RATE, line, k],
                cells[L2, line, k],
                cells[L1, line, k],
                model.momentum,
                pace[0],
                pace[1],
            ),
        )
        cells[W, line, k] = w
        if model.momentum:
            cells[VELOCITY, line, k] = velocity


@inlined
def _sum_batch(
    loss: Any,
    source: Source,
    scratch: Scratch,
    team: Team,
    weights: Array,
    cost: Array,
    epoch: int,
    start: int,
    stop: int,
) -> None:
    """Put a batch's gradient in `team.sums[0]`, and add its cost to `cost`.

    A helper ignores the batch given, and stays to work on all those that the leader posts.
    """
    board = team.board
    part = teams.post(team, epoch, start, stop) if team.leads else teams.claim(team)
    while part >= 0:
        G, own = team.sums[part], team.costs[part, : len(cost)]
        for at in range(G.size):
            G.flat[at] = 0
        for at in range(own.size):
            own[at] = 0
        first = board[teams.START] + part * team.part_rows
        last = min(first + team.part_rows, board[teams.STOP])
        add_rows(loss, source, scratch, weights, G, own, board[teams.EPOCH], first, last)
        teams.finish(team)
        part = teams.claim(team)
    n_parts = teams.count_parts(team) if team.leads else 0
    for part in range(n_parts):
        for at in range(len(cost)):
            cost[at] += team.costs[part, at]
    if n_parts > 1:
        total = scratch.total
        for part in range(n_parts):
            G = team.sums[part]
            for at in range(G.size):
                total.flat[at] += G.flat[at]
        move(total, team.sums[0], False)


def train_batches(
    loss: Any,
    update: Any,
    source: Source,
    scratch: Scratch,
    model: Model,
    size: int,
    first: int,
    last: int,
    team: Team,
) -> None:
    """Make the updates numbered `first` to `last` of a stretch."""
    n_rows, cells = len(source.X), model.cells
    G, one = team.sums[0], cells.dtype.type(1)
    for number in range(first, last):
        epoch, batch = divmod(number, -(-n_rows // size))
        start, stop = batch * size, min((batch + 1) * size, n_rows)
        _sum_batch(loss, source, scratch, team, cells[W], model.costs[epoch], epoch, start, stop)
        if not team.leads:
            return
        for j in range(len(G)):
            descend_line(update, model, j, one, G[j], pace_at(model, epoch, batch))


@helper
def _guided_inputs(
    model: Model, G: Array, j: int, k: int, pace: tuple[Any, Any], status: Any
) -> Any:
    cells, wide = model.cells, np.float64
    own = wide(cells[W, j, k]), wide(cells[VELOCITY, j, k]), wide(G[j, k]), wide(cells[RATE, j, k])
    shared = wide(model.momentum), wide(pace[0]), wide(pace[1])
    return own + (wide(cells[L2, j, k]), wide(cells[L1, j, k])) + shared + status


def train_guided(
    loss: Any,
    summands: Any,
    update: Any,
    source: Source,
    scratch: Scratch,
    model: Model,
    size: int,
    first: int,
    last: int,
    team: Team,
) -> None:
    """Full-batch epochs whose update needs sums over the weights, until every model converges."""
    cells, G, m = model.cells, team.sums[0], len(scratch.Y)
    weights, width = scratch.spare, 1 + source.X.shape[1]
    for epoch in range(first, last):
        for j in range(len(G) if team.leads else 0):
            for k in range(width):
                weights[j, k] = cells[W, j, k]
        _sum_batch(loss, source, scratch, team, weights, model.costs[epoch], 0, 0, size)
        if not team.leads:
            return
        pace, running = pace_at(model, epoch, 0), False
        for number, line in enumerate(model.status):
            status, a, b, c = (line[0], line[1], line[2], line[3], line[4]), 0.0, 0.0, 0.0
            for j in range(number * m, (number + 1) * m):
                for k in range(width):
                    terms = simd.evaluate(
                        summands, _guided_inputs(model, G, j, k, pace, status) + (a, b, c)
                    )
                    a, b, c = a + terms[0], b + terms[1], c + terms[2]
            for j in range(number * m, (number + 1) * m):
                for k in range(width):
                    new = simd.evaluate(
                        update, _guided_inputs(model, G, j, k, pace, status) + (a, b, c)
                    )
                    cells[W, j, k], cells[VELOCITY, j, k] = new[0], new[1]
            line[0], line[1], line[2] = new[2], new[3], new[4]
            running |= line[1] > 0 or line[2] == 0  # Without a limit, no updates are counted.
        if not running:
            break


@njit(fastmath={"reassoc", "contract"}, no_cpython_wrapper=True, no_cfunc_wrapper=True, **OPTIONS)
def _dot(a: Array, b: Array) -> Any:
    total = a.dtype.type(0)
    for k in range(len(a)):
        total += a[k] * b[k]
    return total


def train_samples(
    loss: Any,
    update: Any,
    source: Source,
    scratch: Scratch,
    model: Model,
    size: int,
    first: int,
    last: int,
) -> None:
    """`train_batches` for batches of one row, whose gradient is never stored."""
    n_rows, x, Z, m = len(source.X), scratch.tile[0], scratch.Z, len(scratch.Y)
    n_models = model.costs.shape[1]
    epoch, position = divmod(first, n_rows)
    for _ in range(first, last):
        row = row_at(source, epoch, position)
        fetch_row(source, epoch, position + 4)
        copy_features(source.X, source.table, source.centre, scratch.tile, row, 0)
        copy_targets(source, scratch, epoch, position, 1)
        for j in range(n_models * m):
            Z[j, 0] = _dot(model.cells[W, j], x)
            if model.scores.size:
                model.scores[row, j] = Z[j, 0]
        for k in range(n_models):
            model.costs[epoch, k] += simd.loss_of_row(
                loss, Z, scratch.Y, scratch.weight, k * m, m, 0
            )
        for j in range(n_models * m):
            descend_line(update, model, j, Z[j, 0], x, pace_at(model, epoch, position))
        position += 1
        if position == n_rows:
            epoch, position = epoch + 1, 0

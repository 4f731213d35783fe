"""Loops of updates on dense rows, for Numba. The update arrives as a traced program."""

from __future__ import annotations

from typing import Any, NamedTuple

from numba import njit

from adaline_xp._types import Array
from adaline_xp.kernels.numba import simd
from adaline_xp.kernels.numba import team as teams
from adaline_xp.kernels.numba.compiler import OPTIONS, helper, inlined
from adaline_xp.kernels.numba.loops import (
    Scratch,
    Source,
    add_rows,
    copy_features,
    copy_targets,
    fetch_row,
    move,
    row_at,
)
from adaline_xp.kernels.numba.team import Team

#: The planes of `Model.cells`.
W, VELOCITY, RATE, L2, L1 = range(5)


class Model(NamedTuple):
    cells: Array  # (5, padded K·m, padded 1 + n)
    #: The weights in the dtype of the rows. It is their plane of `cells`, unless that is wider.
    rounded: Array
    momentum: Any
    factors: Array
    costs: Array  # (epochs, K)
    scores: Array  # (N, K·m), or empty


@helper
def factors_at(model: Any, epoch: int, batch: int) -> tuple[Any, Any]:
    factors = model.factors
    epoch, batch = min(epoch, factors.shape[0] - 1), min(batch, factors.shape[1] - 1)
    return factors[epoch, batch, 0], factors[epoch, batch, 1]


@helper
def descend_line(
    update: Any, model: Model, line: Any, factor: Any, gradient: Array, factors: tuple[Any, Any]
) -> None:
    """Update one line of the weights, whose gradient is `factor` times `gradient`."""
    cells = model.cells
    for k in range(cells.shape[2]):
        w, velocity = simd.evaluate(
            update,
            (
                cells[W, line, k],
                cells[VELOCITY, line, k],
                cells.dtype.type(factor * gradient[k]),
                cells[RATE, line, k],
                cells[L2, line, k],
                cells[L1, line, k],
                model.momentum,
                factors[0],
                factors[1],
            ),
        )
        cells[W, line, k] = w
        if model.momentum:
            cells[VELOCITY, line, k] = velocity


@helper
def _clear(G: Array, cost: Array) -> None:
    for at in range(G.size):
        G.flat[at] = 0
    for at in range(cost.size):
        cost[at] = 0


@helper
def _add_parts(team: Team, total: Array, cost: Array) -> None:
    n_parts = teams.count_parts(team)
    for part in range(n_parts):
        for at in range(len(cost)):
            cost[at] += team.costs[part, at]
    if n_parts > 1:
        for part in range(n_parts):
            G = team.sums[part]
            for at in range(G.size):
                total.flat[at] += G.flat[at]
        move(total, team.sums[0], False)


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
    work_queue = team.work_queue
    part = teams.post(team, epoch, start, stop) if team.leads else teams.claim(team)
    while part >= 0:
        G, own = team.sums[part], team.costs[part, : len(cost)]
        _clear(G, own)
        first = work_queue[teams.START] + part * team.part_rows
        last = min(first + team.part_rows, work_queue[teams.STOP])
        add_rows(loss, source, scratch, weights, G, own, work_queue[teams.EPOCH], first, last)
        teams.finish(team)
        part = teams.claim(team)
    if team.leads:
        _add_parts(team, scratch.total, cost)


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
    """Make the updates numbered `first` to `last` of a chunk."""
    simd.keep_short()
    n_rows, cells = len(source.X), model.cells
    G, one = team.sums[0], cells.dtype.type(1)
    for number in range(first, last):
        epoch, batch = divmod(number, -(-n_rows // size))
        start, stop = batch * size, min((batch + 1) * size, n_rows)
        _sum_batch(
            loss, source, scratch, team, model.rounded, model.costs[epoch], epoch, start, stop
        )
        if not team.leads:
            return
        for j in range(len(G)):
            descend_line(update, model, j, one, G[j], factors_at(model, epoch, batch))
            for k in range(G.shape[1] if cells.itemsize > G.itemsize else 0):
                model.rounded[j, k] = cells[W, j, k]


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
            descend_line(update, model, j, Z[j, 0], x, factors_at(model, epoch, position))
        position += 1
        if position == n_rows:
            epoch, position = epoch + 1, 0

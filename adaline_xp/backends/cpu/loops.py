"""The CPU's loops over rows, for Numba. The loss and the update arrive as traced programs.

A few rows at a time are copied into a tile that stays in the cache, as `[1, x − centre]`
in the working dtype. Both products read the tile, so X crosses the memory bus once, and the bias is
a column like any other.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numba import njit

from adaline_xp._types import Array
from adaline_xp.backends.cpu import simd
from adaline_xp.backends.cpu.simd import ROWS, VECTOR_BYTES, VECTORS

OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy", "_nrt": False}
helper = njit(forceinline=True, no_cpython_wrapper=True, no_cfunc_wrapper=True, **OPTIONS)

#: The most rows summed in the working dtype before the sum moves to float64.
RUN = 1024
#: The planes of `Model.cells`.
W, VELOCITY, RATE, L2, L1, GRADIENT = range(6)


class Source(NamedTuple):
    """The data. An empty array stands for an absent one, so that one compilation serves both."""

    X: Array
    table: (
        Array | None
    )  # If X holds 16-bit floats, viewed as integers: the value of each bit pattern.
    centre: Array
    labels: Array
    Y: Array
    weight: Array
    order: Array  # (epochs, N)
    off: float


class Scratch(NamedTuple):
    tile: Array  # (rows, padded 1 + n)
    Z: Array  # (padded K·m, rows)
    Y: Array  # (m, rows)
    weight: Array  # (rows,)
    total: Array  # float64, shaped like the weights
    spare: Array  # Two arrays shaped like the weights, in the working dtype.
    held: Array  # (1,): the position of the rows in the tile and in Y.
    group: tuple[int, ...]  # Its length, which is part of its type, is that of a group of outputs.


class Model(NamedTuple):
    cells: Array  # (6, padded K·m, padded 1 + n); for sparse rows, (6, 1 + n, K·m)
    momentum: Any
    pace: Array
    costs: Array  # (epochs, K)
    scores: Array  # (N, K·m), or empty
    status: Array  # (K, 5), or empty


@helper
def row_at(source: Source, epoch: int, position: int) -> int:
    return int(source.order[epoch, position]) if source.order.size else position


@helper
def copy_targets(source: Source, scratch: Scratch, epoch: int, start: int, count: int) -> None:
    Y = scratch.Y
    for at in range(Y.size if source.labels.size else 0):
        Y.flat[at] = source.off
    for slot in range(count):
        row = np.uintp(row_at(source, epoch, start + slot))
        if not source.labels.size:
            for j in range(len(Y)):
                Y[j, slot] = source.Y[row, j]
        elif len(Y) == 1:
            Y[0, slot] = source.off + (1 - source.off) * source.labels[row]
        else:
            Y[np.uintp(source.labels[row]), slot] = 1
        scratch.weight[slot] = source.weight[row] if source.weight.size else 1.0


@helper
def _feature(X: Array, table: Array | None, tile: Array, row: Any, k: int) -> Any:
    return tile.dtype.type(X[row, k]) if table is None else table[X[row, k]]


@helper
def _copy_features(
    X: Array, table: Array | None, centre: Array, tile: Array, row: int, slot: int
) -> None:
    for k in range(X.shape[1]):
        tile[slot, k + 1] = _feature(X, table, tile, row, k) - centre[k]


@helper
def _fetch_row(source: Source, epoch: int, position: int) -> None:
    """Ask memory for a coming row of a shuffled epoch, which the hardware cannot foresee."""
    X = source.X
    if position < source.order.shape[1]:
        address = np.intp(X.ctypes.data) + source.order[epoch, position] * X.strides[0]
        for offset in range(0, min(X.shape[1] * X.itemsize, X.strides[0]), 64):
            simd.prefetch(address + offset)


@helper
def _holds(source: Source, scratch: Scratch, start: int) -> bool:
    """Whether the scratch has these rows already, as it does when all rows fit in one tile."""
    return bool(scratch.held[0] == start and not source.order.size)


@helper
def _fill_tile(source: Source, tile: Array, epoch: int, start: int, count: int) -> None:
    X = source.X
    by_columns = (X.strides[0] == X.itemsize or X.shape[1] < 8) and not source.order.size
    for k in range(X.shape[1] if by_columns else 0):
        column = np.intp(X.ctypes.data) + k * X.strides[1] + (start + count) * X.strides[0]
        for offset in range(0, count * X.itemsize, 64):
            simd.prefetch(column + offset)
        for slot in range(count):
            tile[slot, k + 1] = (
                _feature(X, source.table, tile, np.uintp(start + slot), k) - source.centre[k]
            )
    for slot in range(0 if by_columns else count):
        _fetch_row(source, epoch, start + slot + 8)
        _copy_features(
            X, source.table, source.centre, tile, row_at(source, epoch, start + slot), slot
        )


@helper
def _score_tile(
    source: Source,
    scratch: Scratch,
    weights: Array,
    epoch: int,
    start: int,
    count: int,
    passes: int,
) -> tuple[Any, int]:
    """Fill the tile and Z.

    Gives the address and stride at which to go on fetching the next tile.
    """
    X, tile, (n_outputs, width) = source.X, scratch.tile, weights.shape
    if not _holds(source, scratch, start):
        _fill_tile(source, tile, epoch, start, count)
    turns, group = width * tile.itemsize // VECTOR_BYTES, len(scratch.group)
    ahead, stride = np.intp(tile.ctypes.data), 0
    if not source.order.size and X.strides[0] == X.shape[1] * X.itemsize:
        ahead = np.intp(X.ctypes.data) + (start + count) * X.strides[0]
        stride = min(64, -(-X.strides[0] * ROWS * group // (2 * passes * n_outputs * turns)))
    for j in range(0, n_outputs, group):
        for r in range(0, count, ROWS):
            simd.multiply_forward(
                tile, weights, scratch.Z, (r, j, width, ahead, stride), scratch.group
            )
            ahead += 2 * stride * turns
    return ahead, stride


@helper
def _loss_of_tile(
    loss: Any, source: Source, scratch: Scratch, cost: Array, epoch: int, start: int, count: int
) -> None:
    Z, Y = scratch.Z, scratch.Y
    n_outputs, m, lanes = len(Z), len(Y), VECTOR_BYTES // Z.itemsize
    if not _holds(source, scratch, start):
        copy_targets(source, scratch, epoch, start, count)
        scratch.held[0] = start
    # Spare lanes repeat the first row with no weight: made-up values could make a loss NaN.
    for slot in range(count, -(-count // lanes) * lanes):
        scratch.weight[slot] = 0
        for j in range(n_outputs):
            Z[j, slot] = Z[j, 0]
        for j in range(m):
            Y[j, slot] = Y[j, 0]
    for model in range(len(cost)):
        total = 0.0
        for r in range(0, count, lanes):
            total += simd.loss_of_vector(loss, Z, Y, scratch.weight, model * m, m, r)
        cost[model] += total


def apply_loss(
    loss: Any, source: Source, scratch: Scratch, cost: Array, start: int, count: int
) -> None:
    """Replace the scores in `scratch.Z` by weighted Δ, and add their cost to `cost`."""
    _loss_of_tile(loss, source, scratch, cost, 0, start, count)


@helper
def _add_tile(
    loss: Any,
    source: Source,
    scratch: Scratch,
    weights: Array,
    G: Array,
    cost: Array,
    epoch: int,
    start: int,
    count: int,
) -> None:
    tile, Z = scratch.tile, scratch.Z
    (n_outputs, width), lanes = weights.shape, VECTOR_BYTES // tile.itemsize
    ahead, stride = _score_tile(source, scratch, weights, epoch, start, count, 2)
    _loss_of_tile(loss, source, scratch, cost, epoch, start, count)
    stride, most = stride // ROWS, width - width % (VECTORS * lanes)
    for j in range(0, n_outputs, len(scratch.group)):
        for k in range(0, most, VECTORS * lanes):
            simd.backward_vectors(tile, G, Z, (k, j, count, ahead, VECTORS * stride), scratch.group)
            ahead += 2 * VECTORS * stride * count
        for k in range(most, width, lanes):
            simd.backward_vector(tile, G, Z, (k, j, count, ahead, stride), scratch.group)
            ahead += 2 * stride * count


@helper
def _move(source: Array, target: Array, keep: bool) -> None:
    """Move `source` into `target`, or with `keep` add it, and clear it."""
    for j in range(source.shape[0]):
        for k in range(source.shape[1]):
            target[j, k] = source[j, k] + (target[j, k] if keep else 0.0)
            source[j, k] = 0


@helper
def _add_rows(
    loss: Any,
    source: Source,
    scratch: Scratch,
    weights: Array,
    G: Array,
    cost: Array,
    epoch: int,
    start: int,
    stop: int,
) -> None:
    """Add a gradient to G. That of more than `RUN` rows ends up in `scratch.total` instead."""
    for first in range(start, stop, RUN):
        last = min(first + RUN, stop)
        for at in range(first, last, len(scratch.tile)):
            _add_tile(
                loss,
                source,
                scratch,
                weights,
                G,
                cost,
                epoch,
                at,
                min(len(scratch.tile), last - at),
            )
        if stop - start > RUN:
            _move(G, scratch.total, True)


def add_gradient(
    loss: Any,
    source: Source,
    scratch: Scratch,
    weights: Array,
    G: Array,
    cost: Array,
    start: int,
    stop: int,
) -> None:
    """Add the gradient of some rows to `scratch.total`, and their cost to `cost`."""
    _add_rows(loss, source, scratch, weights, G, cost, 0, start, stop)
    _move(G, scratch.total, True)


def write_scores(source: Source, scratch: Scratch, weights: Array, out: Array, start: int) -> None:
    for at in range(0, len(out), len(scratch.tile)):
        count = min(len(scratch.tile), len(out) - at)
        _score_tile(source, scratch, weights, 0, start + at, count, 1)
        for slot in range(count):
            for j in range(out.shape[1]):
                out[at + slot, j] = scratch.Z[j, slot]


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


def train_batches(
    loss: Any,
    update: Any,
    source: Source,
    scratch: Scratch,
    model: Model,
    size: int,
    first: int,
    last: int,
) -> None:
    """Make the updates numbered `first` to `last` of a stretch."""
    n_rows, cells = len(source.X), model.cells
    G, one = cells[GRADIENT], cells.dtype.type(1)
    for number in range(first, last):
        epoch, batch = divmod(number, -(-n_rows // size))
        start, stop = batch * size, min((batch + 1) * size, n_rows)
        _add_rows(loss, source, scratch, cells[W], G, model.costs[epoch], epoch, start, stop)
        if stop - start > RUN:
            _move(scratch.total, G, False)
        for j in range(len(G)):
            descend_line(update, model, j, one, G[j], pace_at(model, epoch, batch))
            for k in range(G.shape[1]):
                G[j, k] = 0


@helper
def _guided_inputs(
    model: Model, G: Array, j: int, k: int, pace: tuple[Any, Any], status: Any
) -> Any:
    cells, wide = model.cells, np.float64
    own = wide(cells[W, j, k]), wide(cells[VELOCITY, j, k]), G[j, k], wide(cells[RATE, j, k])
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
) -> None:
    """Full-batch epochs whose update needs sums over the weights, until every model converges."""
    cells, G, m = model.cells, scratch.total, len(scratch.Y)
    weights, partial, width = scratch.spare[0], scratch.spare[1], 1 + source.X.shape[1]
    for epoch in range(first, last):
        for j in range(len(G)):
            for k in range(width):
                weights[j, k], G[j, k] = cells[W, j, k], 0
        _add_rows(loss, source, scratch, weights, partial, model.costs[epoch], 0, 0, size)
        _move(partial, G, True)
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
        _fetch_row(source, epoch, position + 4)
        _copy_features(source.X, source.table, source.centre, scratch.tile, row, 0)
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

"""Scores and gradients of dense rows, for Numba. The loss arrives as a traced program.

A few rows at a time are copied into a tile that stays in the cache, as `[1, x − centre]`
in the working dtype. Both products read the tile, so X crosses the memory bus once, and the bias is
a column like any other.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from adaline_xp._types import Array
from adaline_xp.kernels.numba import simd
from adaline_xp.kernels.numba.compiler import helper, inlined
from adaline_xp.kernels.numba.simd import ROWS, VECTOR_BYTES, VECTORS

#: The most rows summed in the working dtype before the sum moves to float64.
RUN = 1024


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
    held: Array  # (1,): the position of the rows in the tile and in Y.
    group: tuple[int, ...]  # Its length, which is part of its type, is that of a group of outputs.
    skip: int = 0  # The rows that other threads take between two parts of this one's.
    only_bias: bool = False  # Whether the second product is left out.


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
def copy_features(
    X: Array, table: Array | None, centre: Array, tile: Array, row: int, slot: int
) -> None:
    for k in range(X.shape[1]):
        tile[slot, k + 1] = _feature(X, table, tile, row, k) - centre[k]


@helper
def fetch_row(source: Source, epoch: int, position: int) -> None:
    """Ask memory for a coming row of a shuffled epoch, which the hardware cannot foresee."""
    X = source.X
    if position < source.order.shape[1]:
        address = np.intp(X.ctypes.data) + source.order[epoch, position] * X.strides[0]
        for offset in range(0, min(X.shape[1] * X.itemsize, X.strides[0]), 64):
            simd.prefetch(address + offset)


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
        fetch_row(source, epoch, start + slot + 8)
        copy_features(
            X, source.table, source.centre, tile, row_at(source, epoch, start + slot), slot
        )


@helper
def _score_tile(
    source: Source,
    scratch: Scratch,
    weights: Array,
    start: int,
    count: int,
    skip: int,
    passes: int,
) -> tuple[Any, int]:
    """Z, from the tile.

    Gives the address and stride at which to go on fetching the next tile, `skip` rows further on.
    """
    simd.keep_short()
    X, tile, (n_outputs, width) = source.X, scratch.tile, weights.shape
    turns, group = width * tile.itemsize // VECTOR_BYTES, len(scratch.group)
    ahead, stride = np.intp(tile.ctypes.data), 0
    if not source.order.size and X.strides[0] == X.shape[1] * X.itemsize:
        ahead = np.intp(X.ctypes.data) + (start + count + skip) * X.strides[0]
        stride = min(64, -(-X.strides[0] * ROWS * group // (2 * passes * n_outputs * turns)))
    for j in range(0, n_outputs, group):
        for r in range(0, count, ROWS):
            simd.multiply_forward(
                tile, weights, scratch.Z, (r, j, width, ahead, stride), scratch.group
            )
            ahead += 2 * stride * turns
    return ahead, stride


@inlined
def loss_of_tile(loss: Any, scratch: Scratch, cost: Array, count: int) -> None:
    """Replace the scores in `scratch.Z` by weighted Δ, and add their cost to `cost`."""
    Z, Y = scratch.Z, scratch.Y
    n_outputs, m, lanes = len(Z), len(Y), VECTOR_BYTES // Z.itemsize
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
    simd.keep_short()
    copy_targets(source, scratch, 0, start, count)
    loss_of_tile(loss, scratch, cost, count)


@helper
def _add_tile(
    tile: Array, Z: Array, G: Array, group: Any, count: int, ahead: Any, stride: int
) -> None:
    """G += Δᵀ·tile, while the next tile goes on being fetched."""
    simd.keep_short()
    (n_outputs, width), lanes = G.shape, VECTOR_BYTES // tile.itemsize
    stride, most = stride // ROWS, width - width % (VECTORS * lanes)
    for j in range(0, n_outputs, len(group)):
        for k in range(0, most, VECTORS * lanes):
            simd.backward_vectors(tile, G, Z, (k, j, count, ahead, VECTORS * stride), group)
            ahead += 2 * VECTORS * stride * count
        for k in range(most, width, lanes):
            simd.backward_vector(tile, G, Z, (k, j, count, ahead, stride), group)
            ahead += 2 * stride * count


@helper
def move(source: Array, target: Array, keep: bool) -> None:
    """Move `source` into `target`, or with `keep` add it, and clear it."""
    for j in range(source.shape[0]):
        for k in range(source.shape[1]):
            target[j, k] = source[j, k] + (target[j, k] if keep else 0.0)
            source[j, k] = 0


@helper
def _add_bias(Z: Array, G: Array, count: int) -> None:
    simd.keep_short()
    for slot in range(count):
        for j in range(len(Z)):
            G[j, 0] += Z[j, slot]


@inlined
def add_rows(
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
    """Add the gradient of at most `RUN` rows to G."""
    for at in range(start, stop, len(scratch.tile)):
        count = min(len(scratch.tile), stop - at)
        skip = scratch.skip if at + count == stop else 0
        if scratch.held[0] != at or source.order.size:  # All rows may fit in one tile.
            _fill_tile(source, scratch.tile, epoch, at, count)
            copy_targets(source, scratch, epoch, at, count)
            scratch.held[0] = at
        ahead, stride = _score_tile(
            source, scratch, weights, at, count, skip, 2 - scratch.only_bias
        )
        loss_of_tile(loss, scratch, cost, count)
        if scratch.only_bias:
            _add_bias(scratch.Z, G, count)
        else:
            _add_tile(scratch.tile, scratch.Z, G, scratch.group, count, ahead, stride)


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
    simd.keep_short()
    for first in range(start, stop, RUN):
        add_rows(loss, source, scratch, weights, G, cost, 0, first, min(first + RUN, stop))
        move(G, scratch.total, True)


def write_scores(source: Source, scratch: Scratch, weights: Array, out: Array, start: int) -> None:
    simd.keep_short()
    for at in range(0, len(out), len(scratch.tile)):
        count = min(len(scratch.tile), len(out) - at)
        _fill_tile(source, scratch.tile, 0, start + at, count)
        _score_tile(source, scratch, weights, start + at, count, 0, 1)
        for slot in range(count):
            for j in range(out.shape[1]):
                out[at + slot, j] = scratch.Z[j, slot]

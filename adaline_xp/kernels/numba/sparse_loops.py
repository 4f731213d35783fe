"""Gradients and training on CSR rows, for Numba.

The weights lie feature by feature, so that a stored entry meets all its outputs in one line.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from adaline_xp._types import Array
from adaline_xp.kernels.numba import simd
from adaline_xp.kernels.numba.compiler import helper
from adaline_xp.kernels.numba.loops import Scratch, Source, copy_targets, loss_of_tile, row_at
from adaline_xp.kernels.numba.training_loops import GRADIENT, Model, W, descend_line, factors_at

#: How many entries ahead a line of the weights is asked for.
_AHEAD = 6


class Csr(NamedTuple):
    values: Array
    columns: Array
    starts: Array
    #: The lines that every row meets: the bias, then the centred columns. Room for a row follows.
    lines: Array
    n_shared: int
    slots: Array  # For each column, its place among the shared lines, or 0.
    entries: Array  # The row's value for each of `lines`.
    #: Whether a weight stays put while its gradient is zero: no penalty and no momentum.
    rests: bool


@helper
def _unpack(X: Csr, centre: Array, row: int) -> int:
    """Write `[1, x − centre]` into `lines` and `entries`, and give their length."""
    count = X.n_shared
    X.entries[0] = 1
    for slot in range(1, count):
        X.entries[slot] = -centre[X.lines[slot] - 1]
    for at in range(X.starts[row], X.starts[row + 1]):
        column = X.columns[at]
        if X.slots[column]:
            X.entries[X.slots[column]] += X.values[at]
        else:
            X.lines[count], X.entries[count] = column + 1, X.values[at]
            count += 1
    return count


@helper
def apply_update(
    update: Any, model: Model, total: Array, line: int, factors: tuple[Any, Any]
) -> None:
    G = model.cells[GRADIENT, 0]
    for j in range(len(G)):
        G[j], total[line, j] = total[line, j], 0
    descend_line(update, model, line, G.dtype.type(1), G, factors)


@helper
def _delta_of_row(
    loss: Any,
    source: Source,
    scratch: Scratch,
    weights: Array,
    cost: Array,
    epoch: int,
    position: int,
) -> int:
    """Unpack a row, and leave its Δ in `scratch.Z`. Gives the number of its entries."""
    X, Z, m = source.X, scratch.Z, len(scratch.Y)
    count: int = _unpack(X, source.centre, row_at(source, epoch, position))
    copy_targets(source, scratch, epoch, position, 1)
    for j in range(len(Z)):
        z = Z.dtype.type(0)
        for at in range(count):
            z += X.entries[at] * weights[np.uintp(X.lines[at]), j]
        Z[j, 0] = z
    for k in range(len(cost)):
        cost[k] += simd.loss_of_row(loss, Z, scratch.Y, scratch.weight, k * m, m, 0)
    return count


@helper
def _add_rows(
    loss: Any,
    source: Source,
    scratch: Scratch,
    weights: Array,
    cost: Array,
    epoch: int,
    start: int,
    stop: int,
) -> None:
    X, Z, total = source.X, scratch.Z, scratch.total
    for position in range(start, stop):
        for at in range(_delta_of_row(loss, source, scratch, weights, cost, epoch, position)):
            line, entry = np.uintp(X.lines[at]), X.entries[at]
            for j in range(len(Z)):
                total[line, j] += entry * Z[j, 0]


@helper
def _fetch_line(X: Csr, lines: Array, at: int) -> None:
    """Ask memory for the line of a coming entry."""
    if at < len(X.columns):
        address = np.intp(lines.ctypes.data) + (X.columns[at] + 1) * lines.strides[0]
        for offset in range(0, lines.strides[0], 64):
            simd.prefetch(address + offset)


@helper
def _add_line(target: Array, to: Any, factor: Any, source: Array, line: Any) -> None:
    for j in range(target.shape[1]):
        target[to, j] += factor * source[line, j]


@helper
def _score_row(X: Csr, scratch: Scratch, weights: Array, row: int, slot: int) -> None:
    Z, z, first, last = (
        scratch.Z,
        scratch.tile,
        np.uintp(X.starts[row]),
        np.uintp(X.starts[row + 1]),
    )
    if len(Z) == 1:
        total = weights[0, 0]
        for at in range(first, last):
            total += X.values[at] * weights.flat[np.uintp(X.columns[at] + 1)]
        Z[0, slot] = total
        return
    for j in range(len(Z)):
        z[0, j] = weights[0, j]
    for at in range(first, last):
        _fetch_line(X, weights, np.intp(at) + _AHEAD)
        _add_line(z, 0, z.dtype.type(X.values[at]), weights, np.uintp(X.columns[at] + 1))
    for j in range(len(Z)):
        Z[j, slot] = z[0, j]


@helper
def _add_row(X: Csr, scratch: Scratch, row: int, slot: int) -> None:
    Z, delta, total = scratch.Z, scratch.tile, scratch.total
    first, last = np.uintp(X.starts[row]), np.uintp(X.starts[row + 1])
    for j in range(len(Z)):
        delta[0, j] = Z[j, slot]
        total[0, j] += Z[j, slot]
    if len(Z) == 1:
        one = Z[0, slot]
        for at in range(first, last):
            total[np.uintp(X.columns[at] + 1), 0] += X.values[at] * one
        return
    for at in range(first, last):
        _fetch_line(X, total, np.intp(at) + _AHEAD)
        _add_line(total, np.uintp(X.columns[at] + 1), delta.dtype.type(X.values[at]), delta, 0)


def add_sparse_gradient(
    loss: Any, source: Source, scratch: Scratch, weights: Array, cost: Array, start: int, stop: int
) -> None:
    """Add the gradient of some rows to `scratch.total`, and their cost to `cost`."""
    simd.keep_short()
    n_rows = len(scratch.weight)
    for first in range(start, stop, n_rows):
        count = min(n_rows, stop - first)
        for slot in range(count):
            _score_row(source.X, scratch, weights, first + slot, slot)
        copy_targets(source, scratch, 0, first, count)
        loss_of_tile(loss, scratch, cost, count)
        for slot in range(count):
            _add_row(source.X, scratch, first + slot, slot)


def train_sparse(
    loss: Any,
    update: Any,
    source: Source,
    scratch: Scratch,
    model: Model,
    size: int,
    first: int,
    last: int,
) -> None:
    """Make the updates numbered `first` to `last` of a chunk."""
    X, total, n_rows = source.X, scratch.total, len(source.X.starts) - 1
    for number in range(first, last):
        epoch, batch = divmod(number, -(-n_rows // size))
        start, stop = batch * size, min((batch + 1) * size, n_rows)
        factors, cost = factors_at(model, epoch, batch), model.costs[epoch]
        if size == 1 and X.rests:
            for at in range(
                _delta_of_row(loss, source, scratch, model.cells[W], cost, epoch, start)
            ):
                descend_line(
                    update, model, np.uintp(X.lines[at]), X.entries[at], scratch.Z.T[0], factors
                )
            continue
        _add_rows(loss, source, scratch, model.cells[W], cost, epoch, start, stop)
        if not X.rests:
            for line in range(len(total)):
                apply_update(update, model, total, line, factors)
            continue
        # A line met twice has no gradient left the second time.
        for slot in range(X.n_shared):
            apply_update(update, model, total, X.lines[slot], factors)
        for position in range(start, stop):
            row = row_at(source, epoch, position)
            for at in range(X.starts[row], X.starts[row + 1]):
                apply_update(update, model, total, X.columns[at] + 1, factors)

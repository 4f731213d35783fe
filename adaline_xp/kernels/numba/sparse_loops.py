"""Gradients of CSR rows, for Numba.

The weights lie feature by feature, so that a stored entry meets all its outputs in one line.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from adaline_xp._types import Array
from adaline_xp.kernels.numba import simd
from adaline_xp.kernels.numba.compiler import helper
from adaline_xp.kernels.numba.loops import Scratch, Source, copy_targets, loss_of_tile

#: How many entries ahead a line of the weights is asked for.
_AHEAD = 12


class Csr(NamedTuple):
    values: Array
    columns: Array
    starts: Array
    #: The lines that every row meets: the bias, then the centred columns. Room for a row follows.
    lines: Array
    n_shared: int
    slots: Array  # For each column, its place among the shared lines, or 0.
    entries: Array  # The row's value for each of `lines`.


class Task(NamedTuple):
    start: int
    stop: int
    #: Whether to find the Δ of these rows, and the columns to whose gradient to add them.
    scores: bool
    low: int
    high: int


@helper
def _line_of(X: Csr, lines: Array, at: Any) -> Any:
    """The address of the line that an entry meets."""
    column = X.columns[min(at, np.uintp(len(X.columns) - 1))]
    return np.intp(lines.ctypes.data) + (np.intp(column) + 1) * lines.strides[0]


@helper
def _score_row(X: Csr, scratch: Scratch, weights: Array, row: int, slot: int) -> None:
    Z, z = scratch.Z, scratch.tile
    first, last = np.uintp(X.starts[row]), np.uintp(X.starts[row + 1])
    if len(Z) == 1:
        total = weights[0, 0]
        for at in range(first, last):
            total += X.values[at] * weights.flat[np.uintp(X.columns[at] + 1)]
        Z[0, slot] = total
        return
    z[0] = 0
    for at in range(first, last):
        ahead = _line_of(X, weights, at + np.uintp(_AHEAD))
        simd.add_line(z, 0, X.values[at], weights, X.columns[at] + 1, ahead)
    for j in range(len(Z)):
        Z[j, slot] = z[0, j] + weights[0, j]


@helper
def _first_from(X: Csr, row: int, column: int) -> Any:
    """The first entry of a row in this column or a later one."""
    first, last = np.uintp(X.starts[row]), np.uintp(X.starts[row + 1])
    if column >= len(X.slots):
        return last
    while column and first < last:
        middle = (first + last) >> np.uintp(1)
        before = X.columns[middle] < column
        first, last = (middle + np.uintp(1), last) if before else (first, middle)
    return first


@helper
def _add_rows(X: Csr, total: Array, delta: Array, start: int, stop: int, task: Task) -> None:
    simd.keep_short()
    coming, end = _first_from(X, start, task.low), _first_from(X, start, task.high)
    for row in range(start, stop):
        first, last, line = coming, end, row % len(delta)
        if row + 1 < stop:
            coming, end = _first_from(X, row + 1, task.low), _first_from(X, row + 1, task.high)
        if total.shape[1] == 1:
            own = delta[line, 0]
            for at in range(first, last):
                total.flat[np.uintp(X.columns[at] + 1)] += X.values[at] * own
            continue
        for at in range(first, last):
            ahead = at + np.uintp(_AHEAD)
            ahead = _line_of(X, total, ahead if ahead < last else ahead - last + coming)
            simd.add_line(total, X.columns[at] + 1, X.values[at], delta, line, ahead)


def add_sparse_gradient(
    loss: Any,
    source: Source,
    scratch: Scratch,
    weights: Array,
    delta: Array,
    cost: Array,
    bias: Array,
    task: Task,
) -> None:
    """Add to `cost` and `bias` as rows are scored, and to `scratch.total` for the task's columns.

    `delta` is a ring, in which each row's Δ waits from the one to the other.
    """
    simd.keep_short()
    Z, n_rows = scratch.Z, len(scratch.weight) if task.scores else len(delta)
    for first in range(task.start, task.stop, n_rows):
        count = min(n_rows, task.stop - first)
        if task.scores:
            for slot in range(count):
                _score_row(source.X, scratch, weights, first + slot, slot)
            copy_targets(source, scratch, 0, first, count)
            loss_of_tile(loss, scratch, cost, count)
            for slot in range(count):
                line = (first + slot) % len(delta)
                for j in range(len(Z)):
                    delta[line, j] = Z[j, slot]
                    bias[j] += Z[j, slot]
        if task.low < task.high:
            _add_rows(source.X, scratch.total, delta, first, first + count, task)

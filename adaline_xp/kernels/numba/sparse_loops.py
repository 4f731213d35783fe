"""Gradients of CSR rows, for Numba.

The weights lie feature by feature, so that a stored entry meets all its outputs in one line.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from adaline_xp._types import Array
from adaline_xp.kernels.numba import simd, sparse_simd
from adaline_xp.kernels.numba.compiler import helper
from adaline_xp.kernels.numba.loops import Scratch, Source, copy_targets, loss_of_tile
from adaline_xp.kernels.numba.sparse_simd import Unrolling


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
    #: `(rows, 2)`: where in each row those columns begin and end, or −1 until that has been found.
    #: It is empty if they are all the columns.
    cuts: Array


@helper
def _outputs_a_turn(table: Array, how: Unrolling) -> int:
    return int(max(1, len(how.vectors) * simd.VECTOR_BYTES // table.itemsize))


@helper
def _score_row(
    X: Csr, scratch: Scratch, weights: Array, row: int, slot: int, how: Unrolling
) -> None:
    Z, z, first, last = scratch.Z, scratch.tile, np.intp(X.starts[row]), np.intp(X.starts[row + 1])
    for output in range(0, weights.shape[1], _outputs_a_turn(weights, how)):
        sparse_simd.score(X.values, X.columns, weights, z, (first, last, last, 0, output), how)
    for j in range(len(Z)):
        Z[j, slot] = z[0, j] + weights[0, j]


@helper
def _first_from(X: Csr, row: int, column: int) -> Any:
    """The first entry of a row in this column or a later one."""
    first, last = np.uintp(X.starts[row]), np.uintp(X.starts[row + 1])
    while first < last:
        middle = (first + last) >> np.uintp(1)
        before = X.columns[middle] < column
        first, last = (middle + np.uintp(1), last) if before else (first, middle)
    return first


@helper
def _entries(X: Csr, row: int, task: Task) -> tuple[Any, Any]:
    """The first of a row's entries in the task's columns, and the one after the last."""
    start, cuts = np.intp(X.starts[row]), task.cuts
    if not cuts.size:
        return start, np.intp(X.starts[row + 1])
    if cuts[row, 0] < 0:
        cuts[row, 0] = np.intp(_first_from(X, row, task.low)) - start
        cuts[row, 1] = np.intp(_first_from(X, row, task.high)) - start
    return start + cuts[row, 0], start + cuts[row, 1]


@helper
def _add_rows(
    X: Csr, total: Array, delta: Array, start: int, stop: int, task: Task, how: Unrolling
) -> None:
    simd.keep_short()
    coming, end = _entries(X, start, task)
    line = start % len(delta)
    for row in range(start, stop):
        first, last = coming, end
        if row + 1 < stop:
            coming, end = _entries(X, row + 1, task)
        for output in range(0, total.shape[1], _outputs_a_turn(total, how)):
            place = first, last, coming, line, output
            sparse_simd.add(X.values, X.columns, total, delta, place, how)
        line = line + 1 if line + 1 < len(delta) else 0


def add_sparse_gradient(
    loss: Any,
    source: Source,
    scratch: Scratch,
    weights: Array,
    delta: Array,
    cost: Array,
    bias: Array,
    task: Task,
    forward: Unrolling,
    backward: Unrolling,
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
                _score_row(source.X, scratch, weights, first + slot, slot, forward)
            copy_targets(source, scratch, 0, first, count)
            loss_of_tile(loss, scratch, cost, count)
            line = first % len(delta)
            for slot in range(count):
                for j in range(len(Z)):
                    delta[line, j] = Z[j, slot]
                    bias[j] += Z[j, slot]
                line = line + 1 if line + 1 < len(delta) else 0
        if task.low < task.high:
            _add_rows(source.X, scratch.total, delta, first, first + count, task, backward)

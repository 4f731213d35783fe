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

"""Products with some columns of a table, which lie one after another.

The table is a CSC matrix: `values`, `rows` and `starts`. A dense one has no `rows`.
"""

from __future__ import annotations

import functools
import operator
from typing import Any

import numpy as np

from adaline_xp._types import Host
from adaline_xp.data.blocks import round_up, spans
from adaline_xp.data.threads import count_tasks, in_parallel, thread_limit
from adaline_xp.kernels.numba import simd
from adaline_xp.kernels.numba.compiler import Loop, summing
from adaline_xp.kernels.numba.launch import aligned_zeros, frozen

#: The rows that are transposed at a time, and the bytes of a column that are multiplied at a time.
_GATHERED_ROWS, _TILE_BYTES = 32, 2048
_GROUP = (0,) * max(size for size in simd.GROUPS if simd.ROWS % size == 0)


@summing
def dot(a: Host, at: Host | None, v: Host) -> float:
    """`a` lies at those places of v, or at all of them."""
    total = 0.0
    for k in range(len(a)):
        total += a[k] * v[k if at is None else at[k]]
    return total


@summing
def add(v: Host, factor: float, a: Host, at: Host | None) -> None:
    for k in range(len(a)):
        v[k if at is None else at[k]] += factor * a[k]


@Loop
def _gather(
    X: Host, first: int, last: int, positions: Host, centre: Host, scale: Host, lines: Host
) -> None:
    for start in range(first, last, _GATHERED_ROWS):
        stop = min(start + _GATHERED_ROWS, last)
        for i in range(len(positions)):
            line, column = lines[i, start:stop], X[start:stop, positions[i]]
            for k in range(len(line)):
                line[k] = (column[k] - centre[i]) * scale[i]


def gather(X: Host, positions: Host, centre: Host, scale: Host, lines: Host) -> None:
    """lines = ((X[:, positions] − centre)·scale)ᵀ."""
    size = round_up(-(-len(X) // count_tasks(lines.size * 1e-9)), _GATHERED_ROWS)
    X, tasks = frozen(X), spans(0, len(X), size)
    list(
        in_parallel(
            lambda at: _gather(X, at.start, at.stop, positions, centre, scale, lines), tasks
        )
    )


@Loop
def _count(columns: Host, counts: Host) -> None:
    for column in columns:
        counts[np.uintp(column)] += 1


@Loop
def _scatter(
    data: Host,
    columns: Host,
    starts: Host,
    first: int,
    scale: Host,
    cursors: Host,
    values: Host,
    rows: Host,
) -> None:
    for row in range(len(starts) - 1):
        for k in range(np.uintp(starts[row]), np.uintp(starts[row + 1])):
            column = np.uintp(columns[k])
            at = np.uintp(cursors[column])
            cursors[column] += 1
            values[at], rows[at] = data[k] * scale[column], first + row


def transposed(X: Any, scale: Host, dtype: Any) -> tuple[Host, Host, Host]:
    """`scale ⊙ [1, X]` by columns, for a CSR matrix of under 2³¹ entries."""
    (n_rows, n), (data, columns, ends) = X.shape, map(frozen, (X.data, X.indices, X.indptr))
    n_tasks = min(thread_limit(), count_tasks(X.nnz * 1e-9), 1 + X.nnz // (4 * n))
    tasks = list(enumerate(spans(0, n_rows, -(-n_rows // n_tasks))))
    counts = np.zeros((len(tasks), n), np.int32)
    list(
        in_parallel(
            lambda t: _count(columns[ends[t[1].start] : ends[t[1].stop]], counts[t[0]]), tasks
        )
    )
    starts = np.cumsum(np.r_[0, n_rows, counts.sum(axis=0)], dtype=np.int32)
    cursors = np.cumsum(counts, axis=0, dtype=np.int32) - counts + starts[1:-1]
    values, rows = np.empty(starts[-1], dtype), np.empty(starts[-1], np.int32)
    values[:n_rows], rows[:n_rows] = scale[0], np.arange(n_rows)

    def scatter(task: tuple[int, slice]) -> None:
        number, at = task
        own = ends[at.start : at.stop + 1]
        _scatter(data, columns, own, at.start, scale[1:], cursors[number], values, rows)

    list(in_parallel(scatter, tasks))
    return values, rows, starts


@Loop
def combine(values: Host, rows: Host | None, starts: Host, slots: Host, W: Host, Z: Host) -> None:
    """Z += (A[:, slots] @ W)ᵀ."""
    for i in range(len(slots)):
        first, last = starts[slots[i]], starts[slots[i] + 1]
        for output in range(len(Z)):
            if W[i, output] != 0:
                at = None if rows is None else rows[first:last]
                add(Z[output], W[i, output], values[first:last], at)


@Loop
def dots(values: Host, rows: Host | None, starts: Host, slots: Host, V: Host, G: Host) -> None:
    """G = A[:, slots]ᵀ @ Vᵀ."""
    for i in range(len(slots)):
        first, last = starts[slots[i]], starts[slots[i] + 1]
        at = None if rows is None else rows[first:last]
        for output in range(len(V)):
            G[i, output] = dot(values[first:last], at, V[output])


@summing
def _fill(line: Host, a: Host, factor: Host) -> None:
    for k in range(len(a)):
        line[k] = a[k] * factor[k]
    for k in range(len(a), len(line)):
        line[k] = 0


@Loop
def _add_products(
    lines: Host, slots: Host, factors: Host, outputs: Host, first: int, last: int, scratch: Any
) -> None:
    (tile, Z, H), size = scratch, len(slots)
    n_known = size - len(H)
    for start in range(first, last, tile.shape[1]):
        stop = min(start + tile.shape[1], last)
        length = -((start - stop) // 16) * 16
        for i in range(size):
            _fill(tile[i, :length], lines[slots[i], start:stop], factors[outputs[i], start:stop])
        for i in range(n_known - n_known % len(_GROUP), size, len(_GROUP)):
            for j in range(0, i + len(_GROUP), simd.ROWS):
                simd.multiply_forward(tile, tile, Z, (j, i, length, 0, 0), _GROUP)
            for k in range(max(i, n_known), min(i + len(_GROUP), size)):
                add(H[k - n_known], 1.0, Z[k, : k + 1], None)


@Loop
def _assemble(H: Host, order: Host, known: Host, among: Host, fresh: Host) -> None:
    """In that `order`, H begins as `known` is `among` some lines, and `fresh` has the others."""
    for i in range(len(among)):
        line, source = H[order[i]], known[among[i]]
        for j in range(len(among)):
            line[np.uintp(order[j])] = source[np.uintp(among[j])]
    for start in range(len(among), len(H), 8):
        for j in range(min(start + 8, len(H))):
            for i in range(max(start, j), min(start + 8, len(H))):
                H[order[i], order[j]] = H[order[j], order[i]] = fresh[i - len(among), j]


def gram(lines: Host, slots: Host, factors: Host, outputs: Host, known: Host, among: Host) -> Host:
    """BBᵀ of B = lines[slots]·factors[outputs], in float64. The products are in `factors.dtype`.

    `among` has the place of each of B's lines in a `known` such matrix, or −1.
    """
    order, among = np.argsort(among < 0, kind="stable"), among[among >= 0]
    slots, outputs, size, n_rows = slots[order], outputs[order], len(slots), lines.shape[1]
    padded, dtype, n_new = round_up(size, simd.ROWS), factors.dtype, size - len(among)

    def part(at: slice) -> Host:
        tile = aligned_zeros((padded, _TILE_BYTES // dtype.itemsize), dtype)
        scratch = tile, np.empty((padded, padded), dtype), np.zeros((n_new, size))
        _add_products(lines, slots, factors, outputs, at.start, at.stop * (n_new > 0), scratch)
        return scratch[2]

    n_tasks = min(count_tasks(n_rows * n_new * size * 1e-11), 1 + n_rows // max(1024, 2 * size))
    parts, H = in_parallel(part, spans(0, n_rows, -(-n_rows // n_tasks))), np.empty((size, size))
    _assemble(H, order, known, among, functools.reduce(operator.iadd, parts))
    return H

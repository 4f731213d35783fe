"""Updates on batches of CSR rows, for Numba. Each costs the entries of its batch."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from adaline_xp._types import Array
from adaline_xp.kernels.numba import lazy, simd
from adaline_xp.kernels.numba.compiler import helper
from adaline_xp.kernels.numba.lazy import MET, Backlog, Lines
from adaline_xp.kernels.numba.loops import Scratch, Source, copy_targets, row_at
from adaline_xp.kernels.numba.sparse_loops import Csr
from adaline_xp.kernels.numba.training_loops import factors_at


class SparseModel(NamedTuple):
    lines: Lines
    backlog: Backlog
    factors: Array
    costs: Array  # (epochs, K)
    #: Room for the lines that a batch meets, for a row's scores, and a line of zeros.
    met: Array
    scores: Array
    zeros: Array
    #: A row's scores, targets and weight, `(3, 1, padded m)`, or empty. See `SparseBatches`.
    lanes: Array


@helper
def _unpack(X: Csr, centre: Array, row: int) -> int:
    """Write `[1, x − centre]` into `lines` and `entries`, and give their length."""
    count = X.n_shared
    X.entries[0] = 1
    for slot in range(1, count):
        X.entries[slot] = -centre[X.lines[slot] - 1]
    for at in range(np.uintp(X.starts[row]), np.uintp(X.starts[row + 1])):
        column = np.uintp(X.columns[at])
        if X.n_shared > 1 and X.slots[column]:
            X.entries[X.slots[column]] += X.values[at]
        else:
            X.lines[np.uintp(count)], X.entries[np.uintp(count)] = (
                column + np.uintp(1),
                X.values[at],
            )
            count += 1
    return count


@helper
def _fetch_ahead(source: Source, W: Array, epoch: int, position: int) -> None:
    """Ask memory for what coming rows need, in the order in which each address becomes known."""
    X, n_rows = source.X, len(source.X.starts) - 1
    if position + 3 >= n_rows:
        return
    row = row_at(source, epoch, position + 3)
    simd.prefetch(np.intp(X.starts.ctypes.data) + row * X.starts.itemsize)
    simd.prefetch(np.intp(source.labels.ctypes.data) + row * source.labels.itemsize)
    first = np.intp(X.starts[row_at(source, epoch, position + 2)])
    for offset in range(0, 192, 64):
        simd.prefetch(np.intp(X.columns.ctypes.data) + first * X.columns.itemsize + offset)
        simd.prefetch(np.intp(X.values.ctypes.data) + first * X.values.itemsize + offset)
    if W.size * W.itemsize > 1 << 19:  # Fewer weights stay in the cache.
        row = row_at(source, epoch, position + 1)
        for at in range(np.uintp(X.starts[row]), np.uintp(X.starts[row + 1])):
            address = np.intp(W.ctypes.data) + (np.intp(X.columns[at]) + 1) * W.strides[0]
            for offset in range(0, W.strides[0], 64):
                simd.prefetch(address + offset)


@helper
def _width(model: SparseModel) -> int:
    return 1 if len(model.lines.lone) else len(model.scores)


@helper
def _add_line(model: SparseModel, target: Array, factor: Any, line: Array) -> None:
    for j in range(_width(model)):
        target[j] += factor * line[j]


@helper
def _take(model: SparseModel, line: Array, target: Array) -> None:
    for j in range(_width(model)):
        target[j], line[j] = line[j], 0


@helper
def _score(update: Any, shrinkage: Any, X: Csr, model: SparseModel, count: int, n_met: int) -> int:
    """Bring an unpacked row's lines up to date, and score it. Gives the number of lines met."""
    simd.keep_short()
    W, z, stamps = model.lines.W, model.scores, model.backlog.stamps
    for j in range(_width(model)):
        z[j] = 0
    for at in range(count):
        line, entry = np.uintp(X.lines[at]), X.entries[at]
        if stamps[line] != MET:
            lazy.catch_up(update, shrinkage, model.lines, model.backlog, line, model.zeros)
            stamps[line], model.met[np.uintp(n_met)] = MET, line
            n_met += 1
        _add_line(model, z, entry, W[line])
    return n_met


@helper
def _delta(loss: Any, scratch: Scratch, model: SparseModel, epoch: int) -> None:
    """Replace a row's scores by its weighted Δ, and add its cost."""
    z, Z, Y, lanes = model.scores, scratch.Z, scratch.Y, model.lanes
    n_models, m = lazy.sizes(model.lines)
    if lanes.size and not len(model.lines.lone):
        for j in range(m):
            lanes[0, 0, j], lanes[1, 0, j], lanes[2, 0, j] = z[j], Y.flat[j], scratch.weight[0]
        for j in range(0, len(z), simd.VECTOR_BYTES // lanes.itemsize):
            cost = simd.loss_of_vector(loss, lanes[0], lanes[1], lanes[2, 0], 0, 1, j)
            model.costs[epoch, 0] += cost
        for j in range(m):
            z[j] = lanes[0, 0, j]
        return
    for j in range(n_models * np.intp(m)):
        Z[j, 0] = z[j]
    for k in range(n_models):
        model.costs[epoch, k] += simd.loss_of_row(loss, Z, Y, scratch.weight, k * len(Y), m, 0)
    for j in range(n_models * np.intp(m)):
        z[j] = Z[j, 0]


@helper
def _flush(update: Any, shrinkage: Any, model: SparseModel) -> None:
    simd.keep_short()
    for line in range(np.uintp(len(model.lines.W))):
        lazy.catch_up(update, shrinkage, model.lines, model.backlog, line, model.zeros)
    lazy.restart(model.backlog)


def train_sparse(
    loss: Any,
    update: Any,
    shrinkage: Any,
    source: Source,
    scratch: Scratch,
    model: SparseModel,
    size: int,
    first: int,
    last: int,
) -> None:
    """Make the updates numbered `first` to `last` of a chunk."""
    simd.keep_short()
    X, total, n_rows = source.X, scratch.total, len(source.X.starts) - 1
    lines, log, z = model.lines, model.backlog, model.scores
    per_epoch = -(-n_rows // size)
    epoch, batch = divmod(first, per_epoch)
    for number in range(first, last + 1):
        factors, ends = factors_at(model, epoch, batch), epoch == len(model.costs)
        if log.clock[0] and (ends or lazy.is_full(lines, log, factors)):
            _flush(update, shrinkage, model)
        if number == last:
            return
        n_met, direct = 0, False
        for position in range(batch * size, min((batch + 1) * size, n_rows)):
            _fetch_ahead(source, lines.W, epoch, position)
            count = _unpack(X, source.centre, row_at(source, epoch, position))
            n_met = _score(update, shrinkage, X, model, count, n_met)
            copy_targets(source, scratch, epoch, position, 1)
            _delta(loss, scratch, model, epoch)
            # A lone row's gradient need not be stored, unless it has a column twice.
            direct = size == 1 and n_met == count
            for at in range(0 if direct else count):
                _add_line(model, total[np.uintp(X.lines[at])], X.entries[at], z)
        lazy.record(update, lines, log, factors)
        for at in range(n_met):
            line = np.uintp(model.met[at])
            if not direct:
                _take(model, total[line], z)
            factor = X.entries[at] if direct else X.entries[0]
            lazy.descend(update, lines, line, factor, z, factors)
            log.stamps[line] = log.clock[0]
        batch += 1
        if batch == per_epoch:
            epoch, batch = epoch + 1, 0

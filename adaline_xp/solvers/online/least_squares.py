"""Least squares and ridge on a stream. The triangular factor of the rows holds all that they do."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.linalg
from scipy.linalg import lapack

from adaline_xp._types import Host
from adaline_xp.data.dataset import Dataset
from adaline_xp.rule.gradient import Block
from adaline_xp.settings import Settings
from adaline_xp.solvers import conditioning, factor
from adaline_xp.solvers.feature_statistics import Columns
from adaline_xp.solvers.online import prior, window
from adaline_xp.solvers.online.state import Stream

#: Up to this many features, every call solves anew. Beyond it, a solve waits for rows to repay it.
MOST_SOLVED_AT_ONCE = 256


def _with_rows(R: Host, rows: Host, triangular: bool = False) -> Host:
    """The triangular factor of R with `rows` beneath it."""
    return np.asarray(lapack.dtpqrt(len(rows) * triangular, min(len(R), 8), R, rows)[0])


def _absorbed(stream: Stream, shift: Host, deviations: Host, weight: Host) -> Stream:
    """The stream with the rows `[X Y] = shift + deviations` in its factor."""
    size = 1 + len(shift)
    if stream.factor is None or stream.means is None:
        R, origin = np.zeros((size, size)), shift
    else:
        R, origin = stream.factor * np.sqrt(stream.decay), stream.means
    table = np.column_stack([np.ones(len(weight)), deviations + (shift - origin)])
    R = _with_rows(R, table * np.sqrt(weight)[:, None])
    # Follow the mean. Only the first row meets the column of ones, so only it changes.
    mean = origin + R[0, 1:] / R[0, 0]
    R[0, 1:] -= R[0, 0] * (mean - origin)
    return stream._replace(factor=R, means=mean, decay=1.0)


def with_block(stream: Stream, rows: Block) -> Stream:
    assert rows.weight is not None
    table = np.column_stack([rows.X, rows.Y])
    shift = table[rows.weight.argmax()]
    return _absorbed(stream, shift, table - shift, rows.weight)


def _with_dataset(stream: Stream, data: Dataset) -> Stream:
    found = factor.reduce_rows(data)
    weight = np.full(len(found.deviations), found.total_weight / len(found.deviations))
    return _absorbed(stream, found.shift, found.deviations + found.offset, weight)


def _inverse_root(
    A: Host, size: Host, scale: Host, l2: float, dtype: np.dtype[Any], n_rows: float
) -> Host:
    """`conditioning.whiten` for a triangular A.

    Its singular value decomposition is needed only if some direction lies near rounding level.
    """
    moves = scale > 0
    B, penalty = A * moves, np.where(moves, np.sqrt(l2) * (np.arange(len(A)) > 0), 1.0)
    B = _with_rows(B, np.diag(penalty), triangular=True) if penalty.any() else B
    lengths = np.sqrt(np.einsum("ij,ij->j", B, B))
    least = conditioning.rounding(len(A), max(n_rows, 1))
    noise = 10 * least + (0 if l2 else 4 * np.finfo(dtype).eps * size * moves / lengths)
    R, order, rank = B / lengths, np.arange(len(A)), len(A)
    if not l2 and (np.abs(R.diagonal()) < least).any():  # Some columns are sums of others.
        R, order = scipy.linalg.qr(R, mode="r", pivoting=True, check_finite=False)
        rank = int(np.count_nonzero(np.abs(R.diagonal()) >= least))
    T = np.zeros((len(A), rank))
    T[order[:rank]], singular = lapack.dtrtri(R[:rank, :rank])
    if singular or not np.linalg.norm(T.T * noise) < 1:
        return conditioning.whiten(A, size, scale, l2, dtype, max(n_rows, 1))
    T *= (moves / lengths)[:, None]
    if rank < len(A):
        return conditioning.shortest(A, T, R[:rank, order.argsort()] * lengths, dtype)
    return T


def _solved(stream: Stream, settings: Settings, dtype: np.dtype[Any]) -> Stream:
    assert stream.factor is not None and stream.means is not None
    R, width = stream.factor / abs(stream.factor[0, 0]), 1 + len(stream.centre)
    spread = R[1:width, 1:width]
    columns = Columns(stream.means[: width - 1], np.einsum("ij,ij->j", spread, spread))
    columns = prior.remembered(columns, settings)
    scale = conditioning.standardise(columns, dtype, settings.fit_intercept, 0.0)[1]
    if not settings.fit_intercept:  # The means count as one more row.
        means = R[:1].copy()
        means[0, 1:] += R[0, 0] * stream.means
        means[0, 0] = R[0] = 0
        R = _with_rows(R, means)
    A, size = R[:width, :width], conditioning.magnitudes(columns)
    T = _inverse_root(A, size, scale, settings.l2, dtype, stream.n_rows)
    white, W = A @ T, np.zeros_like(stream.W)
    for _ in range(3):  # The first step lands on the answer, and the others take out its rounding.
        pull = (R[:width, width:].T - W @ A.T) @ white - settings.l2 * W[:, 1:] @ T[1:]
        W += pull @ T.T
    centre = (columns.mean * settings.fit_intercept).astype(dtype).astype(float)
    if settings.fit_intercept:
        W[:, 0] += stream.means[width - 1 :] + W[:, 1:] @ (centre - columns.mean)
    waits = width - 1 > MOST_SOLVED_AT_ONCE
    inverse = (T @ T.T)[None] / stream.total_weight if waits else None
    return stream._replace(W=W, centre=centre, inverse=inverse)


def consolidate(
    stream: Stream, large: Dataset | None, settings: Settings, dtype: np.dtype[Any]
) -> Stream:
    """Move the window and a `large` chunk into the factor, and solve."""
    if rows := window.rows_of(stream):
        stream = window.holding(with_block(stream, rows), None)
    if large is not None:
        stream = _with_dataset(stream, large)
    return _solved(stream, settings, dtype)

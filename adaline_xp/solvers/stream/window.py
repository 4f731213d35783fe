"""The rows that a stream keeps as they came: float64, on the host, dense or CSR."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.sparse

from adaline_xp._types import Array, Host
from adaline_xp.data import host, sparse
from adaline_xp.data.dataset import Arrays, Dataset, InMemory
from adaline_xp.data.libraries import is_sparse, to_host
from adaline_xp.rule import gradient as rule
from adaline_xp.rule.gradient import Block, Coding, targets
from adaline_xp.solvers.feature_statistics import require_in_range
from adaline_xp.solvers.stream.state import MOST_ELEMENTS, Stream

#: A full window has so many rows for each feature, and one for each weight, within these bounds.
_ROWS_PER_FEATURE, _LEAST_ROWS, _MOST_ROWS = 8, 3072, 8192
#: A sample that stands for all the old rows adds about weights/(2·rows) to the cost, in nats.
_SAMPLED_PER_WEIGHT = 64


def capacity(n_features: int, n_outputs: int, stored_per_row: float, sampled: bool = False) -> int:
    """It is larger if a sample of its rows must stand for all that have left it."""
    wanted = min(max(n_features * max(_ROWS_PER_FEATURE, n_outputs), _LEAST_ROWS), _MOST_ROWS)
    fitting = int(MOST_ELEMENTS / (stored_per_row + n_outputs))
    if sampled:
        wanted, fitting = max(4 * wanted, _SAMPLED_PER_WEIGHT * n_features * n_outputs), 2 * fitting
    return max(1, min(wanted, fitting))


def in_float64(block: Block, dense: bool) -> Block:
    """A copy that the user cannot change, without the rows that have no weight."""
    X, Y, weight = block
    if is_sparse(X):
        X = X.astype(float).toarray() if dense else scipy.sparse.csr_array(X).astype(float)
    else:
        X = np.array(X, float, order="C")
    rows = Block(X, np.array(Y, float), np.ones(len(Y)) if weight is None else weight.astype(float))
    return rows if weight is None or weight.all() else select(rows, np.flatnonzero(weight))


def fetch(data: Dataset, dense: bool) -> Block:
    X, y, weight = data.arrays.map(to_host)
    rows = in_float64(Block(X, targets(np, y, data.coding, float), weight), dense)
    # Refuse now what would make a later call fail.
    values = rows.X.data if is_sparse(rows.X) else rows.X.ravel()
    require_in_range(data, values @ values * 1e20, np.sum(rows.Y * rows.Y) * 1e20)
    return rows


def select(rows: Block, at: Host | slice) -> Block:
    assert rows.weight is not None
    return Block(rows.X[at], rows.Y[at], rows.weight[at])


def stacked(pieces: Sequence[Array]) -> Array:
    if len(pieces) == 1:
        return pieces[0]
    if any(map(is_sparse, pieces)):
        return scipy.sparse.vstack(list(map(scipy.sparse.csr_array, pieces)), "csr")
    return np.concatenate(pieces)


def joined(*parts: Block | None) -> Block | None:
    present = [part for part in parts if part is not None]
    return Block(*map(stacked, zip(*present, strict=True))) if present else None


def rows_of(stream: Stream) -> Block | None:
    return Block(stacked(stream.X), stacked(stream.Y), stream.weight) if stream.X else None


def holding(stream: Stream, rows: Block | None) -> Stream:
    """The stream with only these rows in its window, all of them consolidated."""
    if rows is None or not len(rows.Y):
        return stream._replace(X=(), Y=(), weight=None, n_pending=0)
    return stream._replace(X=(rows.X,), Y=(rows.Y,), weight=rows.weight, n_pending=0)


def appended(stream: Stream, rows: Block) -> Stream:
    weights: list[Any] = [rows.weight] if stream.weight is None else [stream.weight, rows.weight]
    return stream._replace(
        X=(*stream.X, rows.X),
        Y=(*stream.Y, rows.Y),
        weight=np.concatenate(weights),
        n_pending=stream.n_pending + len(rows.Y),
    )


def pending_weight(stream: Stream) -> float:
    if stream.weight is None:
        return 0.0
    return float(stream.weight[len(stream.weight) - stream.n_pending :].sum())


def centred(rows: Block, centre: Host) -> Block:
    X, rows = rows.X, rows._replace(Y=np.asfortranarray(rows.Y))
    return rows._replace(X=sparse.centred(X, centre) if is_sparse(X) else X - centre)


def scores(rows: Block, W: Host) -> Host:
    """Z, laid out output by output, which makes the sums along a row quick."""
    return np.asfortranarray(rule.scores(np, rows.X, W))


def as_dataset(rows: Block) -> InMemory:
    return host.place(Arrays(*rows), Coding(rows.Y.shape[1]), np.dtype(float))

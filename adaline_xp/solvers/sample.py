"""Rows in the solver's coordinates: a copy of them, or X itself where it lies."""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from adaline_xp._types import Array, Host, Namespace
from adaline_xp.data import sparse
from adaline_xp.data.blocks import spans
from adaline_xp.data.dense import holding
from adaline_xp.data.device import HOST, Device
from adaline_xp.data.libraries import is_sparse, to_host
from adaline_xp.solvers.column_store import ColumnStore, DenseStore, SparseStore
from adaline_xp.solvers.coordinates import Coordinates

#: Keeps a curvature positive where there is none. It is within the range of float32.
TINY = 1e-36
#: A curvature of more elements is measured in float32, in which products take half the time.
MOST_FLOAT64 = 1 << 17
_MEDIAN_ROWS = 32


class Entries(NamedTuple):
    """The cells that are not at their column's median, on the host."""

    column: Host
    magnitude: Host
    weight: Host
    n_columns: int

    def total(self, values: Host | float) -> Host:
        """A weighted sum for each column."""
        return np.bincount(self.column, self.weight * values, self.n_columns)

    def mean(self, values: Host) -> Host:
        return np.asarray(self.total(values) / (self.total(1.0) + TINY))


def _sparse_design(X: Any, coordinates: Coordinates, dtype: Any) -> Any:
    (n_rows, n), (centre, scale) = X.shape, coordinates
    X = X if centre is None else sparse.centred(X, centre)
    starts = X.indptr + np.arange(n_rows + 1, dtype=X.indptr.dtype)
    slopes, values = np.ones(starts[-1], bool), np.full(starts[-1], scale[0], dtype)
    columns, slopes[starts[:-1]] = np.zeros(starts[-1], X.indices.dtype), False
    values[slopes], columns[slopes] = X.data * scale[1:].take(X.indices), X.indices + 1
    return scipy.sparse.csr_array((values, columns, starts), (n_rows, 1 + n))


def design(algebra: Device, X: Array, coordinates: Coordinates, dtype: Any) -> Array:
    """`scale ⊙ [1, X − centre]`."""
    if is_sparse(X):
        return _sparse_design(X, coordinates, dtype)
    xp, (n_rows, n), (centre, scale) = algebra.xp, X.shape, coordinates
    A = xp.empty((n_rows, 1 + n), dtype=dtype, device=algebra.handle)
    A[:, 0] = float(scale[0])
    shift = 0.0 if centre is None else algebra.put(centre)
    factors = algebra.put(holding(scale[1:], np.dtype("f" if X.dtype == xp.float32 else "d")))

    def fill(at: slice) -> None:
        A[at, 1:] = xp.astype((X[at, :] - shift) * factors, dtype, copy=False)

    algebra.map_blocks(fill, spans(0, n_rows, max(1, algebra.block_elements // n)))
    return A


class Sample:
    """A is `(rows, 1 + n)`: dense, or a SciPy matrix.

    `weight` is what each row stands for, as a share of the sample weight of all the data.
    """

    def __init__(self, xp: Namespace, A: Array, weight: Array) -> None:
        self.xp, self.A, self.weight = xp, A, weight
        self.shape, self.dtype, self.sparse = A.shape, A.dtype, is_sparse(A)

    def rounded(self, array: Array) -> Array:
        return array if array.dtype == self.dtype else self.xp.astype(array, self.dtype)

    @functools.cached_property
    def store(self) -> ColumnStore:
        """For rows on the host. It loads Numba."""
        return SparseStore(self.A) if self.sparse else DenseStore(self.A)

    def scores(self, theta: Array) -> Array:
        """Once there is a `store`, those of sparse weights take no pass over a large table."""
        if "store" in vars(self) and self.shape[0] * self.shape[1] > MOST_FLOAT64:
            used = np.unique(np.flatnonzero(theta != 0) // theta.shape[1])
            if 2 * len(used) < len(theta):
                return self.store.scores(self.store.slots(used), theta[used])
        return self._scores(theta)

    def _scores(self, theta: Array) -> Array:
        theta = self.rounded(theta)
        # Dense scores lie output by output, which makes the sums along a row quick.
        return self.A @ theta if self.sparse else (theta.T @ self.A.T).T

    def sums(self, V: Array) -> Array:
        """AᵀV."""
        return self._transposed @ self.rounded(V)

    def sums_among(self, positions: Array, V: Array) -> Array:
        if "store" in vars(self):
            return self.store.sums(self.store.slots(positions), V)
        return self.xp.take(self.sums(V), positions, axis=0)

    def squared_sums(self, V: Array) -> Array:
        """The `sums` of A's squares."""
        return self.squares.T @ self.rounded(V)

    @functools.cached_property
    def _transposed(self) -> Array:
        return self.A.T

    @functools.cached_property
    def dense(self) -> Array:
        return self.A.toarray() if self.sparse else self.A

    @functools.cached_property
    def squares(self) -> Array:
        A = self.A
        return type(A)((A.data**2, A.indices, A.indptr), A.shape) if self.sparse else A * A

    def columns(self, positions: Array) -> Array:
        return self.A[:, positions] if self.sparse else self.xp.take(self.A, positions, axis=1)

    def _every(self, stride: int) -> Array:
        return self.A[::stride, :]

    def entries(self, columns: Array | None = None, stride: int = 1) -> Entries:
        A = to_host(self._every(stride) if columns is None else self.columns(columns)[::stride, :])
        if self.sparse:
            cells = scipy.sparse.coo_array(A)
            rows, column, values = cells.row, cells.col, cells.data
        else:
            few = np.sort(A[:: max(1, len(A) // _MEDIAN_ROWS)], axis=0)
            A = A - few[len(few) // 2]
            rows, column = np.nonzero(A)
            values = A[rows, column]
        kept, weight = values != 0, to_host(self.weight[::stride])
        magnitude = np.abs(values[kept], dtype=float)
        return Entries(column[kept], magnitude, weight[rows[kept]] * stride, A.shape[1])


class InPlace(Sample):
    """A NumPy array of floats whose centre is `mild`, with the coordinates folded into products.

    Those are as precise as X.
    """

    def __init__(self, X: Host, coordinates: Coordinates, weight: Host) -> None:
        self.xp, self.X, self.coordinates, self.weight = np, X, coordinates, weight
        self.shape, self.sparse = (len(X), 1 + X.shape[1]), False
        self.dtype = X.dtype if X.size <= MOST_FLOAT64 else np.dtype(np.float32)
        centre, self._scale = coordinates.centre, coordinates.scale[:, None]
        self._centre = np.zeros(X.shape[1], X.dtype) if centre is None else centre

    @functools.cached_property
    def A(self) -> Array:  # type: ignore[override]
        return self._every(1)

    @functools.cached_property
    def store(self) -> ColumnStore:
        return DenseStore(self.X, self.coordinates)

    def _like_x(self, array: Host) -> Host:
        return array.astype(self.X.dtype, copy=False)

    def _every(self, stride: int) -> Array:
        return design(HOST, self.X[::stride], self.coordinates, self.dtype)

    def _scores(self, theta: Array) -> Array:
        W = self._like_x(theta * self._scale)
        z = W[1:].T @ self.X.T if W[1:].any() else np.zeros((W.shape[1], len(self.X)), W.dtype)
        z += (W[0] - self._centre @ W[1:])[:, None]
        return z.T

    def _unscaled_sums(self, V: Host) -> Host:
        found = np.empty((self.shape[1], V.shape[1]))
        found[0], found[1:] = V.sum(axis=0, dtype=float), (self._like_x(V).T @ self.X).T
        found[1:] -= self._centre[:, None] * found[0]
        return found

    def sums(self, V: Array) -> Array:
        return self._unscaled_sums(V) * self._scale

    def squared_sums(self, V: Array) -> Array:
        def part(at: slice) -> tuple[Host]:
            return (self._like_x(V[at]).T @ np.square(self.X[at]),)

        (raw,) = HOST.sum_blocks(part, spans(0, len(V), 1 + HOST.block_elements // self.shape[1]))
        found, centre = self._unscaled_sums(V), self._centre[:, None]
        found[1:] = np.abs(raw.T - centre * (2 * found[1:] + centre * found[0]))
        return self.rounded(found * self._scale**2)

    def columns(self, positions: Array) -> Array:
        lines = self.X.T[positions - 1] - self._centre[positions - 1, None]
        lines[positions == 0] = 1
        return (lines * self._like_x(self._scale[positions])).T

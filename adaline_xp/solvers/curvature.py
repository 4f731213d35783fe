"""Rows in the solver's coordinates, and the Hessian of their loss."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from adaline_xp._types import Array, Host, Namespace
from adaline_xp.data.libraries import is_sparse, to_host
from adaline_xp.rule.losses import OutputHessian

#: Keeps a curvature positive where there is none. It is within the range of float32.
TINY = 1e-36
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


@dataclass(frozen=True)
class Sample:
    xp: Namespace
    #: `(rows, 1 + n)`: dense, or a SciPy matrix.
    A: Array
    #: What each row stands for, as a share of the sample weight of all the data.
    weight: Array

    def scores(self, theta: Array) -> Array:
        theta = self.rounded(theta)
        # Dense scores lie output by output, which makes the sums along a row quick.
        return self.A @ theta if self.sparse else (theta.T @ self.A.T).T

    @functools.cached_property
    def sparse(self) -> bool:
        return is_sparse(self.A)

    @functools.cached_property
    def dense(self) -> Array:
        return self.A.toarray() if self.sparse else self.A

    @functools.cached_property
    def squares(self) -> Array:
        return self.A * self.A

    def columns(self, positions: Array) -> Array:
        if self.sparse:
            return self._by_column[:, positions]
        return self.xp.take(self.A, positions, axis=1)

    @functools.cached_property
    def _by_column(self) -> Any:
        return self.A.tocsc()

    def rounded(self, array: Array) -> Array:
        return array if array.dtype == self.A.dtype else self.xp.astype(array, self.A.dtype)

    def entries(self, columns: Array | None = None, stride: int = 1) -> Entries:
        A = self.A if columns is None else self.columns(columns)
        A, weight = to_host(A[::stride, :]), to_host(self.weight[::stride])
        if self.sparse:
            cells = scipy.sparse.coo_array(A)
            rows, column, values = cells.row, cells.col, cells.data
        else:
            few = np.sort(A[:: max(1, len(A) // _MEDIAN_ROWS)], axis=0)
            A = A - few[len(few) // 2]
            rows, column = np.nonzero(A)
            values = A[rows, column]
        kept = values != 0
        magnitude = np.abs(values[kept], dtype=float)
        return Entries(column[kept], magnitude, weight[rows[kept]] * stride, A.shape[1])


@dataclass(frozen=True)
class Curvature:
    """The Hessian Σ `outputs` ⊗ aaᵀ over the rows a of a sample, plus `diagonal`."""

    sample: Sample
    #: With the rows' weights.
    outputs: OutputHessian
    diagonal: Array | None = None
    #: Whether the sample holds every row.
    complete: bool = True
    #: The rows' scores, from where the loss bends.
    z: Array | None = None

    @functools.cached_property
    def variances(self) -> Array:
        diagonal, coupling = self.outputs  # Rounded up, so that the Hessian stays definite.
        return diagonal if coupling is None else diagonal * (1 + 1e-15) - coupling * coupling

    @functools.cached_property
    def totals(self) -> Array:
        """That of each output's bias."""
        return self.sample.xp.sum(self.variances, axis=0) + TINY

    @functools.cached_property
    def means(self) -> Array:
        """Of `[1, x]`, weighted by each output's curvature. Moving a bias turns its gradient so."""
        return self.sample.A.T @ self.sample.rounded(self.variances / self.totals)

    def plus(self, ridge: Array) -> Array:
        """The diagonal part, with a penalty's."""
        return ridge if self.diagonal is None else ridge + self.diagonal

    @functools.cached_property
    def _nearness(self) -> Array:
        """Each row's weight, over the squared distance of its scores from where the loss bends."""
        xp, z = self.sample.xp, self.z
        assert z is not None
        distance = (
            xp.abs(z) if self.outputs.coupling is None else xp.max(z, axis=1, keepdims=True) - z
        )
        return self.sample.weight[:, None] / (1 + distance) ** 2

    def damped(self, damping: float) -> Curvature:
        """With the curvature of a barrier, which limits each score's move to its own distance.

        That is Dikin's affine scaling. A saturated row is a wall that the loss's curvature does not
        show, but it may move far if it lies far away.
        """
        xp, diagonal = self.sample.xp, self.outputs.diagonal + damping * self._nearness
        if (coupling := self.outputs.coupling) is not None:
            coupling = diagonal / xp.sqrt(xp.sum(diagonal, axis=1, keepdims=True) + TINY**2)
        return replace(self, outputs=OutputHessian(diagonal, coupling))

    def barrier_along(self, direction: Array) -> float:
        """What a unit of damping adds to the second derivative along a direction."""
        xp, near = self.sample.xp, self._nearness
        moves = xp.astype(self.sample.scores(direction), near.dtype)
        if self.outputs.coupling is not None:
            moves -= (xp.vecdot(near, moves) / (xp.sum(near, axis=1) + TINY))[:, None]
        return float(xp.sum(near * moves * moves))


def added(parts: Sequence[Curvature]) -> Curvature:
    """Several parts must lie on the host, and the first must have rows."""
    diagonals = [part.diagonal for part in parts if part.diagonal is not None]
    whole, parts = parts[0], [part for part in parts if part.sample.A.shape[0]]
    if len(parts) > 1:
        matrices = [part.sample.A for part in parts]
        if all(map(is_sparse, matrices)):
            A = scipy.sparse.vstack(matrices, "csr")
        else:
            A = np.concatenate([part.sample.dense for part in parts], dtype=matrices[0].dtype)
        own, coupling = [part.outputs for part in parts], None
        if own[0].coupling is not None:
            coupling = np.concatenate([0 * d if c is None else c for d, c in own])
        z = np.concatenate([0 * p.outputs.diagonal if p.z is None else p.z for p in parts])
        whole = Curvature(
            Sample(np, A, np.concatenate([part.sample.weight for part in parts])),
            OutputHessian(np.concatenate([part.diagonal for part in own]), coupling),
            complete=all(part.complete for part in parts),
            z=z,
        )
    return replace(whole, diagonal=sum(diagonals)) if diagonals else whole

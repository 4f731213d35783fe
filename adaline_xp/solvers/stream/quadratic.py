"""The second-order approximation of the cost of rows that are gone."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from array_api_compat import array_namespace

from adaline_xp._types import Array, Host
from adaline_xp.data.blocks import spans
from adaline_xp.data.libraries import is_sparse, to_host
from adaline_xp.data.threads import all_of_blas
from adaline_xp.rule.losses import OutputHessian
from adaline_xp.solvers import curvature as curvatures
from adaline_xp.solvers.curvature import Curvature
from adaline_xp.solvers.preconditioners import cholesky
from adaline_xp.solvers.sample import TINY, Sample

#: Narrower products are slow.
_LEAST_COLUMNS = 128


class Hessian(NamedTuple):
    """For output k, it is Σᵣ `curvatures[r, k]`·aᵣaᵣᵀ over the `directions` a, plus a diagonal."""

    directions: Host  # (r, 1 + n)
    curvatures: Host  # (r, m)
    diagonal: Host | None = None  # (m, 1 + n)

    def times(self, V: Host) -> Host:
        product = 0.0 if self.diagonal is None else self.diagonal * V
        if len(self.directions):
            product = product + (V @ self.directions.T * self.curvatures.T) @ self.directions
        return np.asarray(product)

    def scaled(self, factor: float) -> Hessian:
        diagonal = None if self.diagonal is None else self.diagonal * factor
        return Hessian(self.directions, self.curvatures * factor, diagonal)


def diagonal_hessian(diagonal: Host) -> Hessian:
    return Hessian(np.zeros((0, diagonal.shape[1])), np.zeros((0, len(diagonal))), diagonal)


@dataclass(frozen=True)
class SampledHessian:
    """The curvature of some rows in coordinates of this `scale`, for a unit of sample weight."""

    rows: Array
    variances: Array
    scale: Host

    def __deepcopy__(self, memo: object) -> SampledHessian:
        return self

    @functools.cached_property
    @np.errstate(all="ignore")
    def summary(self) -> Hessian:
        """One matrix, of which each output has a share. No row is in it."""
        A = self.rows.toarray() if is_sparse(self.rows) else self.rows
        xp = array_namespace(A)
        B = A * xp.astype(xp.sqrt(xp.sum(self.variances, axis=1, keepdims=True)), A.dtype)
        with all_of_blas(2 * B.shape[0] * B.shape[1] ** 2):
            H = xp.astype(B.T @ B, xp.float64)
        both = to_host(xp.concat([xp.reshape(H, (-1,)), xp.sum(self.variances, axis=0) + TINY]))
        H, totals = both[: H.size].reshape(H.shape), both[H.size :]
        lengths = np.sqrt(H.diagonal()) + TINY
        unit = H / lengths / lengths[:, None]
        np.fill_diagonal(unit, 1 + 1e-12)
        root = cholesky.with_shift(cholesky.root, np, unit).T * lengths
        shares = np.tile(totals / totals.sum(), (len(root), 1))
        return Hessian(root * reciprocal(self.scale), shares)


def reciprocal(scale: Host) -> Host:
    """It undoes the features' scale, and is 0 where that is."""
    return np.divide(1, scale, np.zeros_like(scale), where=scale > 0)


class Quadratic(NamedTuple):
    """cost + slope·V + ½ V·hessian·V at W = anchor + V, summed over the rows, for X − centre."""

    anchor: Host  # (m, 1 + n)
    cost: float
    slope: Host
    hessian: Hessian


class QuadraticTerm(NamedTuple):
    """A quadratic as a term of an objective, for features of this `scale`."""

    quadratic: Quadratic
    scale: Host
    #: What multiplies it: the share that is left of it, over the sample weight of all rows.
    factor: float
    shift_invariant: bool = False

    @property
    def whole(self) -> None:
        return None

    def _level(self, V: Host) -> Host:
        return V - V.mean(axis=0) if self.shift_invariant else V

    def value_and_grad(self, theta: Host) -> tuple[float, Host]:
        anchor, cost, slope, hessian = self.quadratic
        move = self._level(theta.T * self.scale - anchor)
        # Levelling takes one output's share off the trace of a softmax's curvature.
        change = self._level(hessian.times(move)) / (1 - self.shift_invariant / len(anchor))
        value = cost + np.vdot(move, slope) + np.vdot(move, change) / 2
        return float(value * self.factor), ((slope + change) * (self.scale * self.factor)).T

    def curvature(self, theta: Host | None, n_rows: int) -> Curvature:
        directions, weights, diagonal = self.quadratic.hessian.scaled(self.factor)
        sample = Sample(np, directions * self.scale, np.zeros(len(directions)))
        own = None if diagonal is None else (diagonal * self.scale**2).T
        return Curvature(sample, OutputHessian(weights), own)

    def attend_to(self, direction: Host) -> None:
        """It has no rows to draw."""


def compressed(parts: list[Curvature], scale: Host, dense: bool) -> Hessian:
    """The sum of curvatures that couple no outputs, in the units of X.

    A `dense` one has a direction for each output's mean. The others are the rows of a Cholesky
    factor of all outputs together, along which each one's own curvature is measured, as in EKFAC.
    That is exact for one output, and for least squares.
    """
    inverse = reciprocal(scale)
    if not dense:
        diagonal = sum(part.plus(part.sample.squared_sums(part.variances)) for part in parts)
        return diagonal_hessian(np.asarray(diagonal).T * inverse**2)
    whole = curvatures.added(parts)
    sample, m, means = whole.sample, whole.variances.shape[1], whole.means[1:] * whole.means[:1]
    A, shares = sample.dense, whole.totals / whole.totals.sum()
    pooled = sample.rounded(means @ shares)
    B = A[:, 1:] - A[:, :1] * pooled
    together = whole.variances.sum(axis=1, keepdims=True)
    B *= sample.rounded(np.sqrt(together))
    H = (B.T @ B).astype(float)
    lengths = np.sqrt(H.diagonal()) + TINY**0.5
    H /= np.outer(lengths, lengths)
    np.fill_diagonal(H, 1 + 64 * np.finfo(sample.dtype).eps)
    lower = cholesky.with_shift(cholesky.root, np, H)
    R, spectrum = lower.T * lengths, np.ones((len(H), 1))
    if m > 1:
        T = cholesky.lower_inverse(lower).T / lengths[:, None]
        weights = whole.variances / np.where(together > 0, together, 1)
        second = [  # T is triangular, so its first columns meet only B's.
            np.square(B[:, : at.stop] @ sample.rounded(T[: at.stop, at])).T
            @ sample.rounded(weights)
            for at in spans(0, len(T), max(_LEAST_COLUMNS, len(T) // 6))
        ]
        offsets = T.T @ (means - pooled[:, None])
        spectrum = np.abs(np.concatenate(second) - offsets**2 * whole.totals)
    norms = np.linalg.norm(R, axis=1, keepdims=True)
    directions = np.block([[np.ones((m, 1)), means.T], [np.zeros((len(R), 1)), R / norms]])
    return Hessian(
        directions * inverse,
        np.vstack([np.diag(whole.totals), spectrum * norms**2]),
        None if whole.diagonal is None else whole.diagonal.T * inverse**2,
    )

"""The second-order approximation of the cost of rows that are gone."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from adaline_xp._types import Host
from adaline_xp.rule.losses import OutputHessian
from adaline_xp.solvers import curvature as curvatures
from adaline_xp.solvers.curvature import TINY, Curvature, Sample
from adaline_xp.solvers.preconditioners.kronecker import Kronecker
from adaline_xp.solvers.preconditioners.protocol import Inputs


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

    A `dense` one has the form of EKFAC: a direction for each output's mean, and eigenvectors that
    all outputs share. That is exact for one output, and for least squares.
    """
    inverse = np.divide(1, scale, np.zeros_like(scale), where=scale > 0)
    if not dense:
        diagonal = sum(part.plus(part.sample.squares.T @ part.variances) for part in parts)
        return diagonal_hessian(np.asarray(diagonal).T * inverse**2)
    whole = curvatures.added(parts)
    n, m = len(scale) - 1, whole.variances.shape[1]
    form = Kronecker(n, Inputs(whole, np.full((1 + n, 1), TINY**0.5), 0.0))
    assert form.basis is not None
    lengths = np.linalg.norm(slopes := (form.basis.vectors / form.basis.metric).T, axis=1)
    directions = np.block(
        [[np.ones((m, 1)), form.means.T], [np.zeros((len(slopes), 1)), slopes / lengths[:, None]]]
    )
    return Hessian(
        directions * inverse,
        np.vstack([np.diag(whole.totals), form.spectrum * lengths[:, None] ** 2]),
        None if whole.diagonal is None else whole.diagonal.T * inverse**2,
    )

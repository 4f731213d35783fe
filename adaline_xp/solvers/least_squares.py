"""Least squares and ridge: Newton's step, with the Hessian's pseudo-inverse from the factor."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.linalg
from scipy.linalg import lapack

from adaline_xp._types import Host
from adaline_xp.data.libraries import to_host
from adaline_xp.solvers import stopping
from adaline_xp.solvers.coordinates import Coordinates
from adaline_xp.solvers.feature_statistics import Columns
from adaline_xp.solvers.objective import Objective, Point
from adaline_xp.solvers.stopping import Gap

#: Below this bound on the condition number, two steps by Cholesky are as exact as one by the SVD.
_MOST_CONDITION = 1e11


class NormalEquations:
    """Those of the centred rows X of a factor, at any strength.

    `dtype` is the precision of the data. Each of the `n_updates` that made the factor has added a
    rounding error of its own.
    """

    def __init__(
        self,
        X: Host,
        coordinates: Coordinates,
        columns: Columns,
        dtype: np.dtype[Any],
        n_updates: float = 1,
    ) -> None:
        self.moves, self.eps = coordinates.scale > 0, float(np.finfo(dtype).eps)
        self.scale = coordinates.scale[self.moves]
        self.A = np.column_stack([np.ones(len(X)), X])[:, self.moves] * (self.scale / len(X) ** 0.5)
        #: The rounding error of each column, and of the factor as a share of its largest direction.
        magnitudes = np.r_[0, np.hypot(columns.mean, np.sqrt(columns.variance))]
        self.errors = self.eps * magnitudes[self.moves] * self.scale
        self.rounding = math.sqrt(1e-28 * len(self.scale) + 1e-30 * (n_updates - 1))

    @functools.cached_property
    def _gram(self) -> Host:
        return np.asarray(self.A.T @ self.A)

    def _by_cholesky(self, ridge: Host) -> Callable[[Host], Host] | None:
        factors = (np.diag(self._gram) + ridge)[:, None] ** -0.5
        H = self._gram * factors
        H *= factors.T
        np.fill_diagonal(H, 1)
        R, failed = lapack.dpotrf(H.T, clean=False, overwrite_a=True)
        # No norm of a matrix of correlations exceeds its order.
        least = 0.0 if failed else lapack.dpocon(R, len(H))[0]
        # With no penalty, the SVD leaves out the directions that are only the data's rounding.
        if not least > max(1 / _MOST_CONDITION, 0 if ridge.any() else self.errors.max() ** 2):
            return None
        return functools.partial(_solved_by_cholesky, R, factors)

    def _by_svd(self, ridge: Host) -> Callable[[Host], Host]:
        """Of the solutions that are equal, it leads to the one with the least norm."""
        root, penalised = (1 + ridge) ** -0.5, ridge.any()
        scaled = np.vstack([self.A, np.diag(np.sqrt(ridge))]) * root if penalised else self.A
        _, values, directions = scipy.linalg.svd(scaled, full_matrices=False, check_finite=False)
        noise = 0 if penalised else np.linalg.norm(directions * self.errors, axis=1)
        kept = values > np.maximum(noise, self.rounding * values[0])
        T = (directions[kept] * root).T / values[kept]
        if not penalised and 0 < kept.sum() < len(root):
            scale = self.scale[:, None]
            row_space = np.linalg.qr(directions[kept].T / scale)[0]
            shortest = row_space @ (row_space.T @ (T * scale)) / scale
            # Among columns of wildly different scale, the projection may be too inexact to use.
            T = shortest if np.abs(self.A @ (shortest - T)).max() < math.sqrt(self.eps) else T
        return functools.partial(_solved_by_root, T)

    def inverse(self, ridge: Host) -> PseudoInverse:
        own = ridge[self.moves, 0]
        solve = (self._by_cholesky(own) or self._by_svd(own)) if len(own) else np.asarray
        return PseudoInverse(self.moves, solve)


def _solved_by_cholesky(R: Host, factors: Host, G: Host) -> Host:
    return np.asarray(factors * lapack.dpotrs(R, factors * G)[0])


def _solved_by_root(T: Host, G: Host) -> Host:
    return np.asarray(T @ (T.T @ G))


class PseudoInverse:
    def __init__(self, moves: Host, solve: Callable[[Host], Host]) -> None:
        self.moves, self.solve = moves, solve

    def apply(self, G: Host) -> Host:
        step = np.zeros(G.shape)
        step[self.moves] = self.solve(G[self.moves])
        return step


class LeastSquares:
    """The first step lands on the answer, and later ones take out its rounding error.

    A second is taken if `refines`: a signal may be far smaller than the residual, and so may that
    error.
    """

    def __init__(
        self,
        objective: Objective,
        point: Point,
        tol: float,
        equations: NormalEquations,
        refines: bool,
    ) -> None:
        self.objective, self.point, self.tol = objective, point, tol
        self.inverse = equations.inverse(to_host(objective.penalty.ridge))
        self.gap, self.done, self.converged = Gap(math.inf, True), False, False
        self._steps_due, self._predicted = 1 + refines, math.inf

    def iterate(self) -> None:
        objective, point, G = self.objective, self.point, to_host(self.point.gradient)
        direction = self.inverse.apply(G)
        predicted, scale = abs(float(np.vdot(G, direction))) / 2, stopping.scale(objective, point)
        self.gap = Gap(predicted / scale, True)  # A quadratic's model is exact.
        if self._steps_due <= 0 and not self.tol * point.value < predicted < self._predicted / 4:
            self.done = self.converged = True
            return
        self._steps_due, self._predicted = self._steps_due - 1, predicted
        self.point = objective.at(point.theta - objective.algebra.put(direction))

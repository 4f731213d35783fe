"""The curvatures that are diagonal: among the weights themselves, or in a basis of directions."""

from __future__ import annotations

import functools
from typing import NamedTuple

from adaline_xp._types import Array
from adaline_xp.solvers.newton.curvature import TINY, Curvature, identity
from adaline_xp.solvers.newton.sample import Local

#: More outputs than this hardly compete in pairs, and keep their own axes.
_MOST_ROTATED = 128


class FeatureBasis(NamedTuple):
    """Directions in which the features are uncorrelated: `metric ⊙ vectors`, for the slopes."""

    metric: Array  # (n, 1)
    vectors: Array  # (n, at most `rank`), orthonormal
    rank: int
    #: Whether the rows have no part outside it.
    spans_rows: bool

    @property
    def n_outside(self) -> int:
        """The directions that it leaves out, and that share one curvature."""
        return int(self.vectors.shape[0] - self.vectors.shape[1])


def feature_basis(
    local: Local, l2: Array, has_bias: bool, isotropic: bool, rank: int
) -> FeatureBasis:
    """`isotropic` says that the penalty is alike for all features, whatever its strength."""
    xp, X, rounded = local.sample.xp, local.sample.dense[:, 1:], local.sample.rounded
    variances, (n_rows, n), l2 = local.outputs.variances(), X.shape, l2[1:, :]
    weight = rounded(xp.sum(variances, axis=1) / variances.shape[1])
    mean = weight @ X * (float(has_bias) / xp.sum(weight))
    stride = 1 if rank >= min(n, n_rows) else n_rows // rank
    B = X[::stride, :] - mean
    B *= xp.sqrt(weight[::stride] * stride)[:, None]
    if isotropic:
        metric = xp.ones_like(l2)
    elif n_rows < n and stride == 1 and xp.any(l2 > 0):
        metric = xp.where(l2 > 0, l2, xp.inf) ** -0.5  # Then only the penalty acts outside.
    else:
        metric = (xp.sum(B * B, axis=0)[:, None] + l2 + TINY) ** -0.5
    if B.shape[0] >= n:
        H = xp.astype(B.T @ B, xp.float64)
        H = (H + identity(xp, H) * l2) * metric * metric.T
        return FeatureBasis(metric, rounded(xp.linalg.eigh(H)[1]), rank, True)
    B = B * (metric / xp.max(metric)).T
    values, left = xp.linalg.eigh(B @ B.T)
    first = min(int(xp.count_nonzero(values < 1e-12 * values[-1])), B.shape[0] - 1)
    vectors = B.T @ (left[:, first:] * (xp.abs(values[first:]) + TINY) ** -0.5)
    return FeatureBasis(metric, rounded(vectors), rank, stride == 1)


class Diagonal:
    """The Hessian's diagonal, with each output's features centred on its own curvature.

    In a `FeatureBasis`, and the like basis of the outputs, this is the Kronecker product of the two
    with its eigenvalues measured one by one (EKFAC: George and others, 2018).
    """

    def __init__(self, local: Local, basis: FeatureBasis | None, has_bias: bool) -> None:
        sample, (diagonal, coupling) = local
        self.xp = xp = sample.xp
        self.basis, self.rounded, self.rotation = basis, sample.rounded, None
        weight = local.outputs.variances()
        if basis is not None and coupling is not None and coupling.shape[1] <= _MOST_ROTATED:
            among = -(coupling.T @ coupling)
            U = xp.linalg.eigh(among + identity(xp, among) * xp.sum(diagonal, axis=0))[1]
            # The first shifts every score alike, which changes nothing.
            U = U[:, 1:]
            self.rotation = self.rounded(U)
            weight = xp.abs(diagonal @ (U * U) - (coupling @ U) ** 2)
        self.totals, weight = self.rounded(xp.sum(weight, axis=0) + TINY), self.rounded(weight)
        first = (sample.A.T @ weight)[1:, :]
        self.means = first * (float(has_bias) / self.totals)
        if basis is None or basis.n_outside:
            plain = self._centred((sample.squares.T @ weight)[1:, :], self.means)
        #: The curvature of the loss along each direction, and the mean of those outside the basis.
        self.spectrum: Array
        self.outside: Array = None
        if basis is None:
            self.spectrum = plain
            return
        directions = self.rounded(basis.metric * basis.vectors)
        X = sample.dense[:, 1:] @ directions
        X *= X
        self.spectrum = self._centred(X.T @ weight, directions.T @ self.means)
        if basis.n_outside:
            total = self.rounded(basis.metric[:, 0] ** 2) @ plain
            self.outside = xp.maximum(total - xp.sum(self.spectrum, axis=0), 0.0) / basis.n_outside

    def _centred(self, second: Array, means: Array) -> Array:
        """Variances. Where the subtraction leaves only rounding, they err on the high side."""
        return self.xp.abs(second - means * means * (self.totals * (1 - 1e-6)))

    def _rotated(self, array: Array) -> Array:
        array = self.rounded(array)
        return array if self.rotation is None else array @ self.rotation

    def along_directions(self, theta: Array, G: Array) -> tuple[Array, Array]:
        """The slopes of some weights, and their gradient, in the basis."""
        assert self.basis is not None
        metric, vectors, G = self.basis.metric, self.basis.vectors, self._rotated(G)
        slopes = G[1:, :] - G[:1, :] * self.means
        return vectors.T @ (self._rotated(theta)[1:, :] / metric), vectors.T @ (slopes * metric)

    def penalised(self, l2: Array) -> Curvature:
        xp, basis, l2 = self.xp, self.basis, l2[1:, :]
        floor = 1e-14 * xp.mean(self.spectrum) + TINY
        outside = None
        if basis is not None:
            l2 = self.rounded(l2 * basis.metric * basis.metric)
            if basis.n_outside:
                least = 1e-10 * xp.max(self.spectrum, axis=0) + TINY
                outside = 1 / (self.outside + xp.mean(l2) + least)
            l2 = (basis.vectors * basis.vectors).T @ l2
        inverse = 1 / (self.spectrum + self.rounded(l2 + floor))

        def determined() -> float:
            count = float(xp.sum(self.spectrum * inverse))
            if basis is None or outside is None:
                return count
            return count + basis.n_outside * float(self.outside @ outside)

        return Curvature(
            functools.partial(self._apply, inverse, outside), functools.cache(determined)
        )

    def _apply(self, inverse: Array, outside: Array | None, G: Array) -> Array:
        xp, G = self.xp, self._rotated(G)
        step = xp.empty_like(G)
        slopes = self.means * -G[:1, :]
        slopes += G[1:, :]
        if self.basis is None:
            slopes *= inverse
        else:
            metric, vectors = self.rounded(self.basis.metric), self.basis.vectors
            scaled = slopes * metric
            along = vectors.T @ scaled
            slopes = vectors @ (along * inverse)
            if outside is not None:  # Projected twice, so that rounding cannot turn it uphill.
                rest = (scaled - vectors @ along) * outside
                slopes += rest - vectors @ (vectors.T @ rest)
            slopes *= metric
        step[1:, :] = slopes
        slopes *= self.means
        step[0, :] = G[0, :] / self.totals - xp.ones_like(slopes[:, 0]) @ slopes
        return step if self.rotation is None else step @ self.rotation.T

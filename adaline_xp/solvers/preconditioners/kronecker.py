"""The Hessian's diagonal: among the weights themselves, or in a basis of directions.

In the eigenvectors of the features and of the outputs, this is the Kronecker product of their two
covariances with its eigenvalues measured one by one (EKFAC: George and others, 2018).
"""

from __future__ import annotations

import copy
import functools
from collections.abc import Iterator
from typing import NamedTuple

from adaline_xp._types import Array
from adaline_xp.solvers.cost import MOST_ELEMENTS, Size, work
from adaline_xp.solvers.preconditioners.cholesky import identity
from adaline_xp.solvers.preconditioners.protocol import Inputs, Recipe
from adaline_xp.solvers.sample import TINY

#: More outputs than this hardly compete in pairs, and keep their own axes.
_MOST_ROTATED = 128
#: The iterations that one serves, each of which multiplies by its basis.
_USES = 5
_PARTIAL_RANKS = (128, 256, 512, 1024, 2048)


class Basis(NamedTuple):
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


def _basis(inputs: Inputs, rank: int) -> Basis:
    curvature, sample, ridge = inputs.curvature, inputs.curvature.sample, inputs.ridge[1:, :]
    xp, A, rounded = sample.xp, sample.dense, sample.rounded
    n_rows, n = A.shape[0], A.shape[1] - 1
    weight = rounded(xp.mean(curvature.variances, axis=1))
    first = weight @ A
    stride = 1 if rank >= min(n, n_rows) else n_rows // rank
    B = A[::stride, 1:] - A[::stride, :1] * (first[1:] / (xp.sum(weight) + TINY))
    B *= xp.sqrt(weight[::stride] * stride)[:, None]
    if inputs.scalable or (n_rows < n and stride == 1 and xp.all(ridge > 0)):
        metric = ridge**-0.5  # Then the ridge is a multiple of the identity.
    else:
        metric = (xp.sum(B * B, axis=0)[:, None] + ridge + TINY) ** -0.5
    if B.shape[0] >= n:
        H = xp.astype(B.T @ B, xp.float64)
        H = (H + identity(xp, H) * ridge) * metric * metric.T
        return Basis(metric, rounded(xp.linalg.eigh(H)[1]), rank, True)
    B = B * (metric / xp.max(metric)).T
    values, left = xp.linalg.eigh(B @ B.T)
    lost = min(int(xp.count_nonzero(values < 1e-12 * values[-1])), B.shape[0] - 1)
    vectors = B.T @ (left[:, lost:] * (xp.abs(values[lost:]) + TINY) ** -0.5)
    return Basis(metric, rounded(vectors), rank, stride == 1)


class Kronecker:
    """Each output's features are centred on its own curvature. A `rank` of 0 has no basis."""

    basis: Basis | None

    def __init__(self, rank: int, inputs: Inputs) -> None:
        curvature, sample = inputs.curvature, inputs.curvature.sample
        self.xp = xp = sample.xp
        self.dtype, self.rotation, self.diagonal = sample.dtype, None, curvature.diagonal
        basis = inputs.previous.basis if isinstance(inputs.previous, Kronecker) else None
        if not rank or basis is None or basis.rank != rank:
            basis = _basis(inputs, rank) if rank else None
        self.basis, self.rounding, (diagonal, coupling) = basis, inputs.rounding, curvature.outputs
        self.levelled = coupling is not None
        if basis is not None and coupling is not None and coupling.shape[1] <= _MOST_ROTATED:
            among = -(coupling.T @ coupling)
            U = xp.linalg.eigh(among + identity(xp, among) * xp.sum(diagonal, axis=0))[1]
            U = U[:, 1:]  # The first shifts every score alike, which changes nothing.
            self.rotation = self._rounded(U)
            weight = xp.abs(diagonal @ (U * U) - (coupling @ U) ** 2)
            totals = xp.sum(weight, axis=0) + TINY
            means = self._rounded(sample.sums(weight / totals))
        else:
            weight, totals, means = curvature.variances, curvature.totals, curvature.means
        self.totals, weight = self._rounded(totals), self._rounded(weight)
        self.means = means[1:, :] * means[:1, :]  # With no bias, that row is 0.
        wide = basis is None and curvature.complete and not sample.sparse and self.diagonal is None
        self._n_rows = sample.shape[0] if wide and sample.shape[0] < sample.shape[1] else None
        if self._n_rows:  # The features are standardised, and `_invert` needs no more than that.
            plain = xp.broadcast_to(self.totals, self.means.shape)
        elif basis is None or basis.n_outside:
            plain = self._centred(sample.squared_sums(weight)[1:, :], self.means)
        #: The curvature of the loss along each direction, and the mean of those outside the basis.
        self.spectrum: Array
        self.outside: Array | None = None
        if basis is None:
            self.spectrum = plain
        else:
            directions = self._rounded(basis.metric * basis.vectors)
            X = sample.dense[:, 1:] @ directions
            X *= X
            self.spectrum = self._centred(X.T @ weight, directions.T @ self.means)
            if basis.n_outside:
                rest = self._rounded(basis.metric[:, 0] ** 2) @ plain - xp.sum(
                    self.spectrum, axis=0
                )
                self.outside = xp.maximum(rest, 0.0) / basis.n_outside
        self._invert(inputs.ridge)

    def _rounded(self, array: Array) -> Array:
        return self.xp.astype(array, self.dtype, copy=False)

    def _centred(self, second: Array, means: Array) -> Array:
        """Variances. Where the subtraction leaves only rounding, they err on the high side."""
        totals = self.totals * (1 - 8 * float(self.xp.finfo(self.dtype).eps))
        return self.xp.abs(second - means * means * totals)

    def _rotated(self, array: Array) -> Array:
        array = self._rounded(array)
        return array if self.rotation is None else array @ self.rotation

    def _in_basis(self, diagonal: Array) -> tuple[Array, Array | None]:
        """A diagonal matrix's entries along the directions, and their mean outside them."""
        if self.basis is None:
            return self._rounded(diagonal[1:, :]), None
        metric, vectors = self.basis[:2]
        scaled = self._rounded(self.xp.mean(diagonal[1:, :], axis=1, keepdims=True) * metric**2)
        return (vectors * vectors).T @ scaled, self.xp.mean(scaled)

    def _invert(self, ridge: Array) -> None:
        xp, (along, outside) = self.xp, self._in_basis(ridge)
        self._determined: Array | None = None
        self._ridge, bias = (along, outside), ridge[:1, :]
        if self.diagonal is not None:
            along, outside = self._in_basis(ridge + self.diagonal)
            bias = bias + xp.mean(self.diagonal[0, :])
        self._bias = 1 / (self.totals + self._rounded(bias[0, :]))
        floor = TINY if self.basis is None else self.rounding * xp.mean(self.spectrum) + TINY
        self._inverse, self._outside = 1 / (self.spectrum + (along + floor)), None
        self._jacobi = self._inverse
        if self._n_rows:
            # With more features than rows, all is flat outside their span. Steps in the ridge's
            # metric stay within it, where the mean eigenvalue is the trace over the rows.
            typical = xp.exp(xp.mean(xp.log(self.spectrum / (along + floor) + TINY), axis=0))
            level = (along + floor) * (1 + typical * (along.shape[0] / self._n_rows))
            self._inverse = xp.minimum(self._inverse, 1 / level)
        if self.outside is not None:
            floor = max(self.rounding, 1e-10) * xp.max(self.spectrum, axis=0) + TINY
            self._outside = 1 / (self.outside + outside + floor)

    def with_ridge(self, ridge: Array) -> Kronecker:
        twin = copy.copy(self)
        twin._invert(ridge)
        return twin

    def determined(self) -> Array:
        if self._determined is not None:
            return self._determined
        xp, (along, outside) = self.xp, self._ridge
        count = xp.sum(1 - along * self._jacobi, dtype=xp.float64)
        if self.basis is not None and self._outside is not None:
            count = count + self.basis.n_outside * xp.sum(1 - outside * self._outside)
        self._determined = count
        return count

    def along_directions(self, theta: Array, G: Array) -> tuple[Array, Array]:
        """The slopes of some weights, and their gradient, in the basis."""
        assert self.basis is not None
        metric, vectors, G = self.basis.metric, self.basis.vectors, self._rotated(G)
        slopes = G[1:, :] - G[:1, :] * self.means
        return vectors.T @ (self._rotated(theta)[1:, :] / metric), vectors.T @ (slopes * metric)

    def apply(self, G: Array) -> Array:
        xp, G = self.xp, self._rotated(G)
        step = xp.empty_like(G)
        slopes = self.means * -G[:1, :]
        slopes += G[1:, :]
        if self.basis is None:
            slopes *= self._inverse
        else:
            metric, vectors = self._rounded(self.basis.metric), self.basis.vectors
            scaled = slopes * metric
            along = vectors.T @ scaled
            slopes = vectors @ (along * self._inverse)
            if self._outside is not None:  # Projected twice, lest rounding turn it uphill.
                rest = (scaled - vectors @ along) * self._outside
                slopes += rest - vectors @ (vectors.T @ rest)
            slopes *= metric
        step[1:, :] = slopes
        slopes *= self.means
        step[0, :] = G[0, :] * self._bias - xp.ones_like(slopes[:, 0]) @ slopes
        return step if self.rotation is None else step @ self.rotation.T


def recipes(size: Size) -> Iterator[Recipe]:
    """The plain diagonal first, which fits any problem."""
    N, d, m = size[:3]
    fewest = max(2048, 64 * m)
    k = size.sample_size(N if size.sparse else fewest, dense=False)
    cost = size.drawing(k) + 2 * size.one_pass * k / N
    yield Recipe("diagonal", cost, k, functools.partial(Kronecker, 0))
    partial = [rank for rank in _PARTIAL_RANKS if 2 * rank <= size.full_rank and not size.sparse]
    for rank in (*partial, size.full_rank):
        k, full = size.sample_size(max(4 * rank, fewest)), rank == size.full_rank
        if k * d <= MOST_ELEMENTS and k >= min(N, 2 * rank):
            cost = work(2.6 * k * d * rank + 13 * rank**3, 0, 4 * k * d + 50 * rank**2, 50)
            cost += _USES * work(8 * d * rank * m)
            name, build = "Kronecker" if full else "low rank", functools.partial(Kronecker, rank)
            yield Recipe(name, size.drawing(k) + cost, k, build, full)

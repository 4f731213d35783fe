"""The Hessian among the weights of a working set: as a matrix, or as products with the sample."""

from __future__ import annotations

from typing import Protocol

from adaline_xp._types import Array
from adaline_xp.solvers.newton.curvature import TINY, hessian_among
from adaline_xp.solvers.newton.sample import Local

#: The most weights, and multiplications, for which the matrix is formed.
_MOST_WEIGHTS, _MOST_PRODUCTS = 1024, 1 << 33


class Quadratic(Protocol):
    #: Whether `solve` is exact.
    exact: bool

    def times(self, v: Array) -> Array: ...

    def solve(self, v: Array, free: Array) -> Array:
        """The inverse among the free weights, times v. It is zero for the others."""


class _Matrix:
    exact = True

    def __init__(self, local: Local, features: Array, outputs: Array, l2: Array) -> None:
        self.xp = local.sample.xp
        self.unit, self.factors = hessian_among(local, features, outputs, l2)

    def times(self, v: Array) -> Array:
        return self.unit @ (v / self.factors) / self.factors

    def solve(self, v: Array, free: Array) -> Array:
        xp, (at,) = self.xp, self.xp.nonzero(free)
        among = xp.take(xp.take(self.unit, at, axis=0), at, axis=1)
        result = xp.zeros_like(v)
        result[free] = xp.linalg.solve(among, (v * self.factors)[free])
        return result * self.factors


class _Products:
    """Inverted roughly, by conjugate gradients."""

    exact = False

    def __init__(self, local: Local, chosen: Array, l2: Array) -> None:
        self.xp, self.local, sample = local.sample.xp, local, local.sample
        used = self.xp.any(chosen, axis=1)
        self.A, self.chosen = sample.columns(self.xp.nonzero(used)[0]), chosen[used]
        self.transposed = self.A.T
        diagonal = ((self.A * self.A).T @ sample.rounded(local.outputs.variances()))[self.chosen]
        self.l2 = l2 + 1e-6 * diagonal + TINY
        self.diagonal = diagonal + self.l2

    def times(self, v: Array) -> Array:
        xp, (sample, (diagonal, coupling)) = self.xp, self.local
        V = xp.zeros(self.chosen.shape, dtype=self.A.dtype, device=v.device)
        V[self.chosen] = sample.rounded(v)
        z = xp.astype(self.A @ V, diagonal.dtype, copy=False)
        shared = None if coupling is None else coupling * xp.vecdot(coupling, z)[:, None]
        z *= diagonal
        if shared is not None:
            z -= shared
        return (self.transposed @ sample.rounded(z))[self.chosen] + self.l2 * v

    def solve(self, v: Array, free: Array) -> Array:
        inverse = self.xp.where(free, 1 / self.diagonal, 0.0)
        result, direction = self.xp.zeros_like(v), inverse * v
        size = first = float(v @ direction)
        for _ in range(50):
            if size <= 0.02 * first:
                break
            image = self.times(direction)
            length = size / float(direction @ image)
            result, v = result + length * direction, v - length * image
            size, before = float(v @ (inverse * v)), size
            direction = inverse * v + size / before * direction
        return result


def among(local: Local, chosen: Array, l2: Array) -> Quadratic:
    """`chosen` marks the weights, and `l2` has a strength for each of them."""
    sample, count = local.sample, l2.shape[0]
    if sample.sparse or count > _MOST_WEIGHTS or count * count * sample.A.shape[0] > _MOST_PRODUCTS:
        return _Products(local, chosen, l2)
    features, outputs = sample.xp.nonzero(chosen)
    return _Matrix(local, features, outputs, l2)

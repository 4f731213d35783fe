"""The inverse of the whole Hessian: Newton's method."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from adaline_xp._types import Array, Namespace
from adaline_xp.data.blocks import Sums, combined, spans
from adaline_xp.solvers.cost import MOST_ELEMENTS, Size, work
from adaline_xp.solvers.curvature import Curvature
from adaline_xp.solvers.preconditioners.protocol import Inputs, Recipe
from adaline_xp.solvers.sample import TINY

#: The elements of the rows that are multiplied at a time, and the fewest rows.
_BLOCK_ELEMENTS, _LEAST_ROWS = 1 << 17, 512
FLOAT32_EPS = 2.0**-23


class Weights(NamedTuple):
    """Weight i joins column `features[i]` of some rows to `outputs[i]`."""

    features: Array
    outputs: Array
    #: For each pair.
    same_output: Array

    @staticmethod
    def of(features: Array, outputs: Array) -> Weights:
        return Weights(features, outputs, outputs[:, None] == outputs)


def hessian_among(curvature: Curvature, A: Array, weights: Weights, dtype: object) -> Array:
    """With one output, the weights are A's columns in order, and their products in `dtype`."""
    xp, coupling = curvature.sample.xp, curvature.outputs.coupling
    factors = [xp.sqrt(curvature.variances)] + ([] if coupling is None else [coupling])
    if lone := curvature.variances.shape[1] == 1:
        factors = [xp.astype(factors[0], dtype, copy=False)]

    def products(at: slice) -> Sums:
        X = A[at, :] if lone else xp.take(A[at, :], weights.features, axis=1)
        tables = [
            X * (f[at, :] if lone else xp.take(f[at, :], weights.outputs, axis=1)) for f in factors
        ]
        return tuple([B.T @ B for B in tables])

    size = max(_LEAST_ROWS, _BLOCK_ELEMENTS // weights.features.shape[0])
    H, *shared = combined(map(products, spans(0, A.shape[0], size)))
    H = xp.astype(H, xp.float64, copy=False)
    return H if lone else xp.where(weights.same_output, H, -shared[0] if shared else 0.0)


def product_dtype(xp: Namespace, rounding: float) -> object:
    """Products that are finer than the `rounding` of the gradient would gain nothing."""
    return xp.float32 if rounding >= FLOAT32_EPS else xp.float64


def to_unit_diagonal(xp: Namespace, H: Array, ridge: Array, rounding: float) -> tuple[Array, Array]:
    """H plus the ridge, scaled, and the factors that scale it."""
    scale = ((1 + rounding) * xp.linalg.diagonal(H) + (ridge + TINY)) ** -0.5
    H = H * scale
    H *= scale[:, None]
    flat = xp.reshape(H, (-1,))
    flat[:: H.shape[0] + 1] = 1.0
    return xp.reshape(flat, H.shape), scale


class Whole:
    weights: Weights
    same_feature: Array

    def __init__(self, inputs: Inputs) -> None:
        curvature = inputs.curvature
        self.xp, A = curvature.sample.xp, curvature.sample.dense
        xp, (d, m) = self.xp, (A.shape[1], curvature.variances.shape[1])
        if isinstance(inputs.previous, Whole):
            self.weights, self.same_feature = inputs.previous.weights, inputs.previous.same_feature
        else:
            number = xp.arange(d * m, device=A.device)
            self.weights = Weights.of(number // m, number % m)
            self.same_feature = self.weights.features[:, None] == self.weights.features
        self.shape, self.ridge = (d, m), xp.take(inputs.ridge[:, 0], self.weights.features)
        ridge = self.ridge
        if curvature.diagonal is not None:
            ridge = ridge + xp.reshape(curvature.diagonal, (-1,))
        H = hessian_among(curvature, A, self.weights, product_dtype(xp, inputs.rounding))
        H, scale = to_unit_diagonal(xp, H, ridge, inputs.rounding)
        self.levelled = curvature.outputs.coupling is not None
        if self.levelled:  # No step shifts all scores alike, so any curvature will do there.
            shift = scale / xp.take(
                xp.max(xp.reshape(scale, (d, m)), axis=1), self.weights.features
            )
            H = xp.where(self.same_feature, H + shift[:, None] * shift, H)
        self.inverse = xp.linalg.inv(H) * scale * scale[:, None]

    def apply(self, G: Array) -> Array:
        return self.xp.reshape(self.inverse @ self.xp.reshape(G, (-1,)), self.shape)

    def determined(self) -> Array:
        xp, (d, m) = self.xp, self.shape
        variances = xp.linalg.diagonal(self.inverse)
        if self.levelled:  # Less those of the shifts, which were never free.
            variances = variances - xp.sum(self.inverse, axis=1) / m
        return (d - 1) * (m - self.levelled) - self.ridge[m:] @ variances[m:]

    def with_ridge(self, ridge: Array) -> None:
        return None


def sample_size(size: Size, n_weights: int) -> int:
    return size.sample_size(max(16 * n_weights, 4096, size.n_rows // 32))


def recipes(size: Size) -> Iterator[Recipe]:
    P, n_products = size.width * size.n_outputs, min(size.n_outputs, 2)
    k = sample_size(size, P)
    if max(k, P) * P <= MOST_ELEMENTS // 4 and k >= min(size.n_rows, 3 * size.width):
        cost = work(1.6 * n_products * k * P * P + 5 * P**3, 0, 2 * n_products * k * P + 30 * P * P)
        yield Recipe("whole", size.drawing(k) + cost, k, Whole, True, True)

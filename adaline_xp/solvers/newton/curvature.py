"""The curvatures that invert the Hessian: all of it, or a block for each output."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeAlias

import numpy as np

from adaline_xp._types import Array, Namespace
from adaline_xp.data.blocks import Sums, combined, spans
from adaline_xp.data.libraries import to_host
from adaline_xp.rule import sampling
from adaline_xp.solvers.newton.sample import Local

Preconditioner: TypeAlias = Callable[[Array], Array]

#: Added to a float64 matrix of unit diagonal, so that columns which are equal have an inverse.
RIDGE = 1e-12
#: A float32 matrix of unit diagonal whose inverse has a larger entry has lost that direction.
_MOST_FLOAT32_INVERSE = 1e4
TINY, _ROUNDING = 1e-30, 1e-14


class Curvature(NamedTuple):
    """An approximation P to the inverse Hessian."""

    #: From a gradient, `(1 + n, m)`, to P times it.
    apply: Preconditioner
    #: γ: how many directions the loss determines, rather than the L2 penalty.
    determined: Callable[[], float]


def identity(xp: Namespace, like: Array) -> Array:
    return xp.eye(like.shape[-1], dtype=like.dtype, device=like.device)


def hessian_among(local: Local, features: Array, outputs: Array, l2: Array) -> tuple[Array, Array]:
    """The Hessian among some weights, scaled to a unit diagonal, and the factors that scale it.

    Weight i joins `features[i]` to `outputs[i]`, and has the penalty `l2[i]`.
    """
    xp, A, (diagonal, coupling) = local.sample.xp, local.sample.dense, local.outputs
    roots, lone = xp.sqrt(diagonal), diagonal.shape[1] == 1

    def products(at: slice) -> Sums:
        X = xp.take(A[at, :], features, axis=1)
        factors = [roots] if coupling is None else [roots, coupling]
        tables = (X * (f[at, :] if lone else xp.take(f[at, :], outputs, axis=1)) for f in factors)
        return tuple(B.T @ B for B in tables)

    H, *shared = combined(map(products, spans(0, A.shape[0], max(512, (1 << 17) // l2.shape[0]))))
    H = H if lone else xp.where(outputs[:, None] == outputs, H, 0.0)
    # The first ridge covers what rounding leaves of the difference below.
    added = l2 + _ROUNDING * xp.linalg.diagonal(H) + TINY
    H = H - shared[0] if shared else H
    H = H + identity(xp, H) * (added + RIDGE * xp.linalg.diagonal(H))
    factors = xp.linalg.diagonal(H) ** -0.5
    return H * factors * factors[:, None], factors


def whole(local: Local, l2: Array) -> Curvature:
    """Newton's own."""
    xp, A = local.sample.xp, local.sample.dense
    shape = A.shape[1], local.outputs.diagonal.shape[1]
    number = xp.arange(shape[0] * shape[1], device=A.device)
    columns = number // shape[1]
    l2 = xp.take(l2[:, 0], columns)
    H, factors = hessian_among(local, columns, number % shape[1], l2)
    levelled = local.outputs.coupling is not None
    if levelled:  # Steps never shift all scores alike, so that direction may have any curvature.
        least = xp.take(xp.max(xp.reshape(factors, shape), axis=1), columns)
        shift = factors / least
        H = H + xp.where(columns[:, None] == columns, shift[:, None] * shift, 0.0)
    inverse = xp.linalg.inv(H) * factors * factors[:, None]

    def determined() -> float:
        """tr(P·H) of the loss's own H, less the biases."""
        left = float(l2 @ xp.linalg.diagonal(inverse))
        if levelled:  # That counted the shifts, which were never free.
            left -= float(l2 @ xp.sum(inverse, axis=1)) / shape[1]
        return float((shape[0] - 1) * (shape[1] - levelled) - left)

    return Curvature(lambda G: xp.reshape(inverse @ xp.reshape(G, (-1,)), shape), determined)


def _by_halves(xp: Namespace, H: Array) -> Array:
    half = H.shape[-1] // 2
    if half < 32:
        return xp.linalg.inv(xp.linalg.cholesky(H))
    first = _by_halves(xp, H[..., :half, :half])
    below = H[..., half:, :half] @ xp.matrix_transpose(first)
    second = _by_halves(xp, H[..., half:, half:] - below @ xp.matrix_transpose(below))
    root = xp.zeros_like(H)
    root[..., :half, :half], root[..., half:, half:] = first, second
    root[..., half:, :half] = -(second @ (below @ first))
    return root


def inverse_root(xp: Namespace, H: Array, most: float = math.inf) -> Array | None:
    """The inverse of each matrix's Cholesky factor, by halves: nearly all of it is products.

    None if a matrix is not positive definite, or an entry of the diagonal would reach `most`.
    """
    try:
        root = _by_halves(xp, H)
    except np.linalg.LinAlgError:
        return None
    diagonal = xp.linalg.diagonal(root)  # CuPy raises nothing, and leaves its failure here.
    return root if xp.all((diagonal > 0) & (diagonal < most)) else None


def inverse_root_with_ridge(xp: Namespace, H: Array) -> Array:
    """For matrices of unit diagonal that rounding may have left just short of definite.

    A multiple of the identity is added until they are (Nocedal and Wright, Algorithm 3.3).
    """
    for ridge in (0.0, 1e-8, 1e-4, 1.0):
        if (root := inverse_root(xp, H + ridge * identity(xp, H) if ridge else H)) is not None:
            return root
    return xp.zeros_like(H) + identity(xp, H)


def _class_samples(local: Local, A: Array, n_rows: int) -> Iterator[Array]:
    """For each output, about `n_rows` of the rows, scaled by the root of their curvature."""
    xp, weight = local.sample.xp, local.outputs.variances().T
    if n_rows >= A.shape[0]:
        roots = xp.astype(xp.sqrt(weight), A.dtype)
        yield from (A * roots[output, :][:, None] for output in range(weight.shape[0]))
        return
    importance = weight * xp.vecdot(A, A)
    chance = sampling.inclusion(xp, importance, sampling.rate_for(xp, [importance], n_rows))
    drawn = sampling.is_drawn(xp, chance)
    outputs, rows = xp.nonzero(drawn)
    roots = xp.take(xp.reshape(weight / chance, (-1,)), outputs * A.shape[0] + rows)
    roots, counts = xp.astype(xp.sqrt(roots), A.dtype), to_host(xp.count_nonzero(drawn, axis=1))
    for start, stop in itertools.pairwise([0, *counts.cumsum().tolist()]):
        yield xp.take(A, rows[start:stop], axis=0) * roots[start:stop][:, None]


def _class_hessians(local: Local, l2: Array, n_rows: int, dtype: object) -> tuple[Array, Array]:
    """Each output's block, from about `n_rows` rows of its own, scaled as in `hessian_among`."""
    xp = local.sample.xp
    A = xp.astype(local.sample.dense, dtype, copy=False)
    width, m = A.shape[1], local.outputs.diagonal.shape[1]
    H = xp.empty((m, width, width), dtype=dtype, device=A.device)
    for output, B in enumerate(_class_samples(local, A, n_rows)):
        H[output, ...] = B.T @ B
    diagonal = xp.linalg.diagonal(H)
    added = l2[:, 0] + (RIDGE * width**0.5 if dtype == xp.float64 else 1e-5) * diagonal + TINY
    factors = (diagonal + added) ** -0.5
    rounded = xp.astype(factors, dtype)
    H *= rounded[:, None, :]
    H *= rounded[:, :, None]
    return xp.where(identity(xp, H) > 0, 1.0, H), factors


def blocks(local: Local, l2: Array, n_rows: int) -> Curvature:
    """A block for each output, which leaves out only how the outputs of a softmax compete."""
    xp = local.sample.xp
    H, factors = _class_hessians(local, l2, n_rows, xp.float32)
    if (roots := inverse_root(xp, H, _MOST_FLOAT32_INVERSE**0.5)) is None:
        H, factors = _class_hessians(local, l2, n_rows, xp.float64)
        roots = inverse_root_with_ridge(xp, H)
    m, width = factors.shape

    def apply(G: Array) -> Array:
        white = roots @ xp.astype(factors * G.T, roots.dtype, copy=False)[..., None]
        return (factors * (xp.matrix_transpose(white) @ roots)[:, 0, :]).T

    def determined() -> float:
        left = xp.sum(xp.sum(roots * roots, axis=1) * factors * factors * l2[:, 0])
        return float((width - 1 - float(left) / m) * (m - (local.outputs.coupling is not None)))

    return Curvature(apply, functools.cache(determined))

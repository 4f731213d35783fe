"""A block of the Hessian for each output. It leaves out how the outputs of a softmax compete."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator

import numpy as np

from adaline_xp._types import Array
from adaline_xp.data.libraries import to_host
from adaline_xp.rule import sampling
from adaline_xp.solvers.cost import MOST_ELEMENTS, Size, work
from adaline_xp.solvers.curvature import Curvature
from adaline_xp.solvers.preconditioners import cholesky
from adaline_xp.solvers.preconditioners.protocol import Inputs, Recipe
from adaline_xp.solvers.sample import TINY

#: What rounding leaves of a float32 matrix of unit diagonal. A block whose inverse comes within a
#: tenth of the reciprocal has lost that direction, and is made again in float64.
_FLOAT32_ROUNDING = 1e-5


def _own_samples(curvature: Curvature, A: Array, n_rows: int) -> Iterator[Array]:
    """For each output, about `n_rows` of the rows, scaled by the root of their curvature."""
    xp, weight = curvature.sample.xp, curvature.variances.T
    if n_rows >= A.shape[0]:
        roots = xp.astype(xp.sqrt(weight), A.dtype)
        yield from (A * roots[output, :][:, None] for output in range(weight.shape[0]))
        return
    importance = weight * xp.vecdot(A, A)
    chance = sampling.inclusion(xp, importance, sampling.rate_for(xp, [importance], n_rows))
    drawn = to_host(sampling.is_drawn(xp, chance))
    cells = xp.asarray(np.flatnonzero(drawn), device=A.device)
    roots = xp.astype(xp.sqrt(xp.take(xp.reshape(weight / chance, (-1,)), cells)), A.dtype)
    rows = cells % A.shape[0]
    for start, stop in itertools.pairwise([0, *drawn.sum(axis=1).cumsum().tolist()]):
        yield xp.take(A, rows[start:stop], axis=0) * roots[start:stop][:, None]


def _blocks(inputs: Inputs, n_rows: int, dtype: object) -> tuple[Array, Array]:
    """Each scaled to a unit diagonal, and the factors that scale them."""
    curvature, xp = inputs.curvature, inputs.curvature.sample.xp
    A = xp.astype(curvature.sample.dense, dtype, copy=False)
    d, m = A.shape[1], curvature.variances.shape[1]
    H = xp.empty((m, d, d), dtype=dtype, device=A.device)
    for output, B in enumerate(_own_samples(curvature, A, n_rows)):
        H[output, ...] = B.T @ B
    rounding = _FLOAT32_ROUNDING if dtype == xp.float32 else inputs.rounding
    diagonal = xp.astype(xp.linalg.diagonal(H), xp.float64)
    scale = ((1 + rounding) * diagonal + curvature.plus(inputs.ridge).T + TINY) ** -0.5
    rounded = xp.astype(scale, dtype)
    H *= rounded[:, None, :]
    H *= rounded[:, :, None]
    return xp.where(cholesky.identity(xp, H) > 0, 1.0, H), scale


class Blocks:
    def __init__(self, n_rows: int, inputs: Inputs) -> None:
        self.xp = xp = inputs.curvature.sample.xp
        self.ridge, self.levelled = inputs.ridge, inputs.curvature.outputs.coupling is not None
        H, self.scale = _blocks(inputs, n_rows, xp.float32)
        roots = cholesky.if_definite(cholesky.inverse_root, xp, H, (10 * _FLOAT32_ROUNDING) ** -0.5)
        if roots is None:
            H, self.scale = _blocks(inputs, n_rows, xp.float64)
            roots = cholesky.with_shift(cholesky.inverse_root, xp, H)
        self.roots: Array = roots

    def apply(self, G: Array) -> Array:
        xp, roots = self.xp, self.roots
        white = roots @ xp.astype(self.scale * G.T, roots.dtype, copy=False)[..., None]
        return (self.scale * (xp.matrix_transpose(white) @ roots)[:, 0, :]).T

    @functools.cached_property
    def _determined(self) -> Array:
        xp, (m, d) = self.xp, self.scale.shape
        variances = xp.sum(self.roots * self.roots, axis=1) * self.scale * self.scale
        return (d - 1 - xp.sum(variances[:, 1:] @ self.ridge[1:, :]) / m) * (m - self.levelled)

    def determined(self) -> Array:
        return self._determined

    def with_ridge(self, ridge: Array) -> None:
        return None


def recipes(size: Size) -> Iterator[Recipe]:
    N, d, m = size[:3]
    each = max(4 * d, 1024, N // (16 * m))
    k = size.sample_size(max(each * min(m, 4), 4096, m * d))
    each = min(k, each) if size.oversampling == 1 else k
    # With many classes, a block needs enough rows of its own class to differ from the others.
    enough = k >= min(N, 3 * d) and (m <= 16 or k >= m * d)
    if enough and max(k, m * d) * d <= MOST_ELEMENTS:
        cost = m * work(0.8 * each * d * d + 1.3 * d**3, 0, each * d + 20 * d * d, 5)
        build = functools.partial(Blocks, each if each < k else N + d * m)
        yield Recipe("blocks", size.drawing(k) + cost + work(calls=25), k, build, True, m == 1)

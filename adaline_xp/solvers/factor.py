"""Reduces a least-squares problem to a few rows with the same weighted moments.

The cost and gradient of the linear rule depend on the data only through AᵀA, for A = √s·[1 X Y].
So any small table with that Gram matrix trains the same model, at a cost that does not depend on N.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from adaline_xp._types import Host
from adaline_xp.data.dataset import Arrays, Dataset, on_host
from adaline_xp.data.threads import serial_blas
from adaline_xp.dispatch import set_up
from adaline_xp.dispatch.choose import compiles_gram, factor_shape
from adaline_xp.rule import statistics
from adaline_xp.rule.gradient import Block
from adaline_xp.solvers.feature_statistics import Columns, require_in_range, rough_mean

#: The columns that LAPACK reflects at a time.
_QR_BLOCK = 24
#: A column nearly cancels if those before it explain all but one part in so many of its square.
_WEAK = 100
_FLOAT32_BLUR, _FLOAT64_BLUR = 1e-5, 1e-14
#: Smaller squares underflow float32.
_LEAST_SQUARE = 1e-25


class Factor(NamedTuple):
    """R with RᵀR = AᵀA, for A = √s·[1, [X Y] − origin], in float64."""

    origin: Host
    R: Host
    n_features: int

    @property
    def total_weight(self) -> float:
        return float(self.R[:, 0] @ self.R[:, 0])

    def _centred(self) -> tuple[Host, Host]:
        """The means less the origin, whose rounding would swamp them, and R without them."""
        ones = self.R[:, 0]
        offset = ones @ self.R[:, 1:] / self.total_weight
        return offset, self.R[:, 1:] - np.outer(ones, offset)

    def columns(self) -> Columns:
        (offset, centred), n = self._centred(), self.n_features
        variance = np.einsum("ij,ij->j", centred[:, :n], centred[:, :n]) / self.total_weight
        return Columns((self.origin + offset)[:n], variance)

    def data(self, centre: Host | None) -> Arrays:
        """Equally weighted rows with the same moments, with `centre` taken off the features."""
        (offset, table), n, total = self._centred(), self.n_features, self.total_weight
        # Reflect the image of the ones column back onto a constant column, which a bias can use.
        ones, count, origin = self.R[:, 0], len(table), self.origin.copy()
        mirror = ones / np.sqrt(total) + np.copysign(count**-0.5, ones.sum())
        table -= np.outer(mirror, mirror @ table * (2 / (mirror @ mirror)))
        origin[:n] -= 0 if centre is None else centre
        table = table * np.sqrt(count / total) + (origin + offset)
        return Arrays(table[:, :n].copy(), table[:, n:].copy(), np.full(count, total / count))

    def triangular(self) -> Factor:
        """With a square, upper triangular R."""
        height, width = self.R.shape
        if height == width and not np.tril(self.R, -1).any():
            return self
        return self._replace(R=np.zeros((width, width)))._with(self.R, False)

    def _with(self, rows: Host, triangular: bool) -> Factor:
        """A QR update of a triangular R. Nothing is subtracted, so no accuracy is lost."""
        block = min(len(self.R), _QR_BLOCK)
        with serial_blas(*rows.shape):
            R = lapack.dtpqrt(len(rows) * triangular, block, self.R, rows)[0]
        # Follow the mean. Only the first row meets the column of ones, so only it changes.
        mean = self.origin + R[0, 1:] / R[0, 0]
        R[0, 1:] -= R[0, 0] * (mean - self.origin)
        return Factor(mean, R, self.n_features)

    def merged(self, other: Factor) -> Factor:
        """The factor of the rows of both."""
        own, rows = self.triangular(), other.R.copy()
        rows[:, 1:] += rows[:, :1] * (other.origin - own.origin)
        return own._with(rows, rows.shape == own.R.shape and not np.tril(rows, -1).any())


def of_block(block: Block) -> Factor:
    """Of a few dense float64 rows."""
    heaviest = 0 if block.weight is None else block.weight.argmax()
    origin = np.concatenate([block.X[heaviest], block.Y[heaviest]])
    return Factor(origin, statistics.table(np, block, np.r_[0, origin]), block.X.shape[1])


def _root(gram: Host) -> Host:
    """A square R with RᵀR = `gram`, which may be singular."""
    upper, pivots, rank, _ = lapack.dpstrf(gram, tol=4 * np.finfo(float).eps)
    root = np.zeros_like(gram)
    root[:rank, pivots - 1] = np.triu(upper)[:rank]
    return root


def _first_gram(data: Dataset, shift: Host, algorithm: str, quick: bool) -> tuple[Host, float]:
    """The Gram matrix, and the share of its diagonal that rounding may have blurred."""
    if quick:
        (gram,) = set_up.reduce(data, statistics.gram, shift.astype(np.float32), algorithm)
        if np.isfinite(gram).all() and (np.diag(gram) > _LEAST_SQUARE * max(gram[0, 0], 1)).all():
            return gram, _FLOAT32_BLUR
    (gram,) = set_up.reduce(data, statistics.gram, shift, algorithm)
    require_in_range(data, gram)
    return gram, 0.0 if data.dtype == np.float32 else _FLOAT64_BLUR * len(gram)


def _accurate_root(data: Dataset, shift: Host, algorithm: str, quick: bool) -> Host:
    """R with RᵀR = AᵀA, as accurate as a QR factor of A but made of matrix products that add up.

    A float64 Gram matrix holds all that float32 data do. One in the data's own precision, which is
    `quick`, blurs the directions in which columns nearly cancel, such as the residual of a close
    fit. A second pass measures just those again, in float64 and in coordinates that make them of
    unit size (shifted Cholesky QR).
    """
    gram, blur = _first_gram(data, shift, algorithm, quick)
    norms = np.sqrt(np.diag(gram))
    present = norms > 0
    norms = np.where(present, norms, 1.0)
    gram = gram / norms / norms[:, None]
    if not blur:
        return _root(gram) * norms
    R, failed = lapack.dpotrf(gram + np.diag(blur + ~present))
    T = lapack.dtrtri(R)[0]
    weak = np.flatnonzero(np.sum(T * T, axis=0) > _WEAK)
    if blur == _FLOAT32_BLUR and (failed or 4 * len(weak) > len(T)):
        return _accurate_root(data, shift, algorithm, False)
    if not len(weak):
        return _root(gram) * norms
    across, along = data.reduce(statistics.gram_along, shift, T[:, weak] / norms[:, None])
    H = T.T @ gram @ T
    H[:, weak] = T.T @ (across / norms[:, None])
    H[weak, :] = H[:, weak].T
    H[np.ix_(weak, weak)] = along
    return _root(H) @ R * norms


def reduce_rows(
    data: Dataset, algorithm: str = "auto", quick: bool = False, loaded: bool = False
) -> Factor:
    """`loaded` says that the fit needs Numba anyway."""
    quick &= algorithm == "auto" and data.dtype == np.float32 and data.shape.platform == "cpu"
    algorithm = "fused" if algorithm == "auto" and compiles_gram(data.shape, loaded) else algorithm
    n, m = data.shape.n_features, data.coding.n_outputs
    means = (
        rough_mean(data, statistics.feature_moments, n),
        rough_mean(data, statistics.target_moments, m),
    )
    shift = np.concatenate([[0.0], *means]).astype(data.dtype).astype(float)
    height, width = factor_shape(data.shape)
    if height < width:
        R = statistics.table(np, on_host(data), shift)
        require_in_range(data, R * R)
    else:
        R = _accurate_root(data, shift, algorithm, quick)
    return Factor(shift[1:], R, n)


def merged(parts: Sequence[Factor]) -> Factor:
    return functools.reduce(Factor.merged, parts)

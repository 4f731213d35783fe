"""Reduces a least-squares problem to a few rows with the same weighted moments.

The cost and gradient of the linear rule depend on the data only through AᵀA, for A = √s·[1 X Y].
So any small table with that Gram matrix trains the same model, at a cost that does not depend on N.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy.linalg

from adaline_xp._types import Host
from adaline_xp.data import host
from adaline_xp.data.dataset import Arrays, Dataset, on_host
from adaline_xp.dispatch import set_up
from adaline_xp.dispatch.choose import factor_shape
from adaline_xp.rule import statistics
from adaline_xp.rule.gradient import Coding
from adaline_xp.solvers.feature_statistics import Columns, require_in_range, rough_mean


class Factor(NamedTuple):
    """Equally weighted rows `[X Y] = shift + offset + deviations`, in float64."""

    shift: Host
    offset: Host  # Kept apart from `shift`, whose rounding would swamp it.
    deviations: Host
    total_weight: float
    n_features: int

    def columns(self) -> Columns:
        n = self.n_features
        return Columns((self.shift + self.offset)[:n], np.mean(self.deviations[:, :n] ** 2, axis=0))

    def data(self, centre: Host | None) -> Arrays:
        """The rows, with `centre` taken off the features."""
        n, count = self.n_features, len(self.deviations)
        origin = self.shift.copy()
        origin[:n] -= 0 if centre is None else centre
        table = self.deviations + (origin + self.offset)
        return Arrays(
            table[:, :n].copy(), table[:, n:].copy(), np.full(count, self.total_weight / count)
        )


def _root(gram: Host) -> Host:
    """A square R with RᵀR = `gram`, which may be singular."""
    upper, pivots, rank, _ = scipy.linalg.lapack.dpstrf(gram, tol=4 * np.finfo(float).eps)
    root = np.zeros_like(gram)
    root[:rank, pivots - 1] = np.triu(upper)[:rank]
    return root


def _accurate_root(data: Dataset, shift: Host, dtype: np.dtype[Any], algorithm: str) -> Host:
    """R with RᵀR = AᵀA, as accurate as a QR factor of A but made of matrix products that add up.

    A float64 Gram matrix holds all that float32 data do. For float64 data it blurs the directions
    in which columns nearly cancel, such as the residual of a close fit. A second pass measures just
    those again, in coordinates that make them of unit size (shifted Cholesky QR).
    """
    (gram,) = set_up.reduce(data, statistics.gram, shift, algorithm)
    require_in_range(data, gram)
    norms = np.sqrt(np.diag(gram))
    present = norms > 0
    norms = np.where(present, norms, 1.0)
    gram = gram / norms / norms[:, None]
    if dtype == np.float32:
        return _root(gram) * norms
    identity = np.eye(len(gram))
    R = scipy.linalg.cholesky(gram + identity * (len(gram) * 1e-14 + ~present), check_finite=False)
    T = scipy.linalg.solve_triangular(R, identity, check_finite=False)
    weak = np.flatnonzero(np.sum(T * T, axis=0) > 100)
    if not len(weak):
        return _root(gram) * norms
    across, along = data.reduce(statistics.gram_along, shift, T[:, weak] / norms[:, None])
    H = T.T @ gram @ T
    H[:, weak] = T.T @ (across / norms[:, None])
    H[weak, :] = H[:, weak].T
    H[np.ix_(weak, weak)] = along
    return _root(H) @ R * norms  # type: ignore[no-any-return]


def reduce_rows(
    data: Dataset, dtype: np.dtype[Any] | None = None, algorithm: str = "auto"
) -> Factor:
    """`dtype` is the precision that the rows hold, if that is less than their type's."""
    n, m = data.shape.n_features, data.coding.n_outputs
    means = (
        rough_mean(data, statistics.feature_moments, n),
        rough_mean(data, statistics.target_moments, m),
    )
    shift = np.concatenate([[0.0], *means])
    height, width = factor_shape(data.shape)
    if height < width:
        R = statistics.table(np, on_host(data), shift)
        require_in_range(data, R * R)
    else:
        R = _accurate_root(data, shift, data.dtype if dtype is None else dtype, algorithm)
    # Reflect the image of the ones column back onto a constant column, which a bias can use.
    ones, count = R[:, 0], len(R)
    total = float(ones @ ones)
    offset = ones @ R[:, 1:] / total
    centred = R[:, 1:] - np.outer(ones, offset)
    mirror = ones / np.sqrt(total) + np.copysign(count**-0.5, ones.sum())
    centred -= np.outer(mirror, mirror @ centred * (2 / (mirror @ mirror)))
    return Factor(shift[1:], offset, centred * np.sqrt(count / total), total, n)


def merged(parts: Sequence[Factor], dtype: np.dtype[Any]) -> Factor:
    """The factor of the rows of all the parts. Nothing is subtracted, so no accuracy is lost."""
    if len(parts) == 1:
        return parts[0]
    origin, n = parts[0].shift, parts[0].n_features
    tables = (part._replace(shift=part.shift - origin).data(None) for part in parts)
    rows = Arrays(*map(np.concatenate, zip(*tables, strict=True)))
    whole = reduce_rows(host.place(rows, Coding(len(origin) - n), np.dtype(float)), dtype)
    return whole._replace(shift=origin, offset=whole.shift + whole.offset)

"""Reduces a least-squares problem to a few rows with the same weighted moments.

The cost and gradient of the linear rule depend on the data only through AᵀA, for A = √s·[1 X Y].
So any small table with that Gram matrix trains the same model, at a cost that does not depend on N.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import scipy.linalg

from adaline_xp._types import Host
from adaline_xp.backends.rows import Data, Rows
from adaline_xp.rule import statistics
from adaline_xp.training.survey import Columns, require_in_range, rough_mean

#: The most elements in a factor. Its decompositions need a few arrays of that size.
MOST_ELEMENTS = 1 << 25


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

    def data(self, centre: Host | None) -> Data:
        """The rows, with `centre` taken off the features."""
        n, count = self.n_features, len(self.deviations)
        origin = self.shift.copy()
        origin[:n] -= 0 if centre is None else centre
        table = self.deviations + (origin + self.offset)
        return Data(
            table[:, :n].copy(), table[:, n:].copy(), np.full(count, self.total_weight / count)
        )


def width(rows: Rows) -> int:
    return 1 + rows.n_features + rows.coding.n_outputs


def height(rows: Rows) -> int:
    return width(rows) if rows.scattered else min(rows.n_rows, width(rows))


def passes_to_build(rows: Rows) -> float:
    """What the factor costs, in epochs of the fused rule. The ratios hold on CPUs and on GPUs."""
    p = width(rows)
    building = (rows.n_rows + 20 * p) * p * (1.5 + 0.015 * p)
    return building / (max(rows.n_stored, rows.n_rows) * (0.2 + 0.03 * rows.coding.n_outputs))


def _root(gram: Host) -> Host:
    """A square R with RᵀR = `gram`, which may be singular."""
    upper, pivots, rank, _ = scipy.linalg.lapack.dpstrf(gram, tol=4 * np.finfo(float).eps)
    root = np.zeros_like(gram)
    root[:rank, pivots - 1] = np.triu(upper)[:rank]
    return root


def _accurate_root(rows: Rows, shift: Host) -> Host:
    """R with RᵀR = AᵀA, as accurate as a QR factor of A but made of matrix products that add up.

    A float64 Gram matrix holds all that float32 data do. For float64 data it blurs the directions
    in which columns nearly cancel, such as the residual of a close fit. A second pass measures just
    those again, in coordinates that make them of unit size (shifted Cholesky QR).
    """
    (gram,) = rows.reduce(statistics.gram, shift)
    require_in_range(rows, gram)
    norms = np.sqrt(np.diag(gram))
    present = norms > 0
    norms = np.where(present, norms, 1.0)
    gram = gram / norms / norms[:, None]
    if rows.dtype == np.float32:
        return _root(gram) * norms
    identity = np.eye(len(gram))
    R = scipy.linalg.cholesky(gram + identity * (len(gram) * 1e-14 + ~present), check_finite=False)
    T = scipy.linalg.solve_triangular(R, identity, check_finite=False)
    weak = np.flatnonzero(np.sum(T * T, axis=0) > 100)
    if not len(weak):
        return _root(gram) * norms
    across, along = rows.reduce(statistics.gram_along, shift, T[:, weak] / norms[:, None])
    H = T.T @ gram @ T
    H[:, weak] = T.T @ (across / norms[:, None])
    H[weak, :] = H[:, weak].T
    H[np.ix_(weak, weak)] = along
    return _root(H) @ R * norms  # type: ignore[no-any-return]


def reduce_rows(rows: Rows) -> Factor:
    n, m = rows.n_features, rows.coding.n_outputs
    means = (
        rough_mean(rows, statistics.feature_moments, n),
        rough_mean(rows, statistics.target_moments, m),
    )
    shift = np.concatenate([[0.0], *means])
    if height(rows) < width(rows):
        R = statistics.table(np, rows.on_host(), shift)
        require_in_range(rows, R * R)
    else:
        R = _accurate_root(rows, shift)
    # Reflect the image of the ones column back onto a constant column, which a bias can use.
    ones, count = R[:, 0], len(R)
    total = float(ones @ ones)
    offset = ones @ R[:, 1:] / total
    centred = R[:, 1:] - np.outer(ones, offset)
    mirror = ones / np.sqrt(total) + np.copysign(count**-0.5, ones.sum())
    centred -= np.outer(mirror, mirror @ centred * (2 / (mirror @ mirror)))
    return Factor(shift[1:], offset, centred * np.sqrt(count / total), total, n)

"""The coordinates in which `eta="auto"` steps. They change the path, never the objective."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.linalg

from adaline_xp._types import Host
from adaline_xp.solvers.factor import Factor
from adaline_xp.solvers.feature_statistics import Columns


def standardise(
    columns: Columns, dtype: np.dtype[Any], fit_intercept: bool, least_mean: float
) -> tuple[Host | None, Host]:
    """The centre to take off X, and each column's share of the step: 1/variance, or else 0.

    A mean of under `least_mean` standard deviations is left in, so that sparse rows stay sparse.
    """
    mean, variance = columns
    constant = variance <= (np.finfo(dtype).eps * mean) ** 2
    centred = (mean**2 >= least_mean**2 * variance) & fit_intercept
    centre = np.where(centred, mean, 0).astype(dtype)
    spread = variance + (mean - centre) ** 2
    # Below this, a column's weight would overflow. Some embeddings have such dead dimensions.
    least = (1e4 * float(np.finfo(dtype).tiny)) ** 2
    moves = ~(constant & centred) & (spread > least)
    scale = np.concatenate(
        [[fit_intercept], np.divide(1, spread, np.zeros_like(spread), where=moves)]
    )
    if not np.isfinite(scale).all():
        raise ValueError("X has a column too small for its variance to fit in float64. Rescale it.")
    return centre if centre.any() else None, scale


def magnitudes(columns: Columns) -> Host:
    """The size of each column of `[1 X]` to which its rounding error is proportional."""
    return np.concatenate([[0], np.sqrt(columns.mean**2 + columns.variance)])


def rounding(width: int, n_updates: float) -> float:
    """The share of a factor's largest singular value that may be only its own rounding."""
    return float(np.sqrt(1e-28 * width + 1e-30 * (n_updates - 1)))


def shortest(A: Host, T: Host, spanning: Host, dtype: np.dtype[Any]) -> Host:
    """T, projected on the row space of A, which the rows of `spanning` span."""
    row_space = np.linalg.qr(spanning.T)[0]
    projected = row_space @ (row_space.T @ T)
    # Among columns of wildly different scale, the projection may be too inexact to use.
    return projected if np.abs(A @ (projected - T)).max() < np.sqrt(np.finfo(dtype).eps) else T


def whitener(
    factor: Factor, centre: Host | None, scale: Host, l2: float, dtype: np.dtype[Any]
) -> Host:
    """`whiten`, for the rows of a factor."""
    X = factor.data(centre).X
    A = np.column_stack([np.ones(len(X)), X]) / np.sqrt(len(X))
    return whiten(A, magnitudes(factor.columns()), scale, l2, dtype)


def whiten(
    A: Host, size: Host, scale: Host, l2: float, dtype: np.dtype[Any], n_updates: float = 1
) -> Host:
    """T such that T Tᵀ is the pseudo-inverse of the Hessian AᵀA + l2, for a unit of sample weight.

    Directions that are only the rounding of the data are left out. Of the solutions that remain
    equal, T leads to the one with the least norm, as least squares does. Each of the `n_updates`
    that made A has added a rounding error of its own.
    """
    moves = scale > 0
    penalty = l2 * (np.arange(len(scale)) > 0)[moves]
    root = 1 / np.sqrt(1 / scale[moves] + penalty)
    A = A[:, moves]
    scaled = np.vstack([A, np.diag(np.sqrt(penalty))]) * root if l2 else A * root
    if not scaled.size:
        return np.zeros((len(scale), 0))
    _, values, directions = scipy.linalg.svd(scaled, full_matrices=False, check_finite=False)
    eps = float(np.finfo(dtype).eps)
    noise = 0 if l2 else eps * np.linalg.norm(directions * (size[moves] * root), axis=1)
    kept = values > np.maximum(noise, rounding(len(root), n_updates) * values[0])
    T = (directions[kept] * root).T / values[kept]
    if not l2 and 0 < kept.sum() < len(root):
        T = shortest(A, T, directions[kept] / root, dtype)
    full = np.zeros((len(scale), T.shape[1]))
    full[moves] = T
    return full

"""A stream's Hessian: `(m, d, d)`, `(1, d, d)` if all outputs share it, or its diagonal `(m, d)`.

d is 1 + n. It leaves out how the outputs of a softmax compete. All its products are NumPy's:
SciPy has a BLAS of its own, and the threads of the two would spin against each other.
"""

from __future__ import annotations

import numpy as np

from adaline_xp._types import Host
from adaline_xp.rule import sampling
from adaline_xp.rule.gradient import Block
from adaline_xp.rule.losses import Loss
from adaline_xp.solvers.newton.curvature import RIDGE, inverse_root_with_ridge
from adaline_xp.solvers.online import window
from adaline_xp.solvers.online.state import Form

#: The share of each output's block that is the mean of all outputs'.
_POOLED = 0.1


def of_scores(rows: Block, W: Host, loss: Loss) -> Host:
    """The second derivative of each row's weighted cost by each of its scores.

    It is raised where the row's quadratic would fall below zero. A row that is far on the wrong
    side has a slope but no curvature, and would otherwise pull for ever.
    """
    assert loss.hessian is not None and rows.weight is not None
    z = window.scores(rows, W)
    delta, cost = loss.function(np, z, rows.Y)
    least = delta * delta / (2 * cost.sum(axis=1, keepdims=True) + 1e-12)
    return np.asarray(
        np.maximum(loss.hessian(np, z, rows.Y).variances(), least) * rows.weight[:, None]
    )


def lengths_of(rows: Block, variance: Host) -> Host:
    """The squared length of each `[1, x]`, in features of unit variance."""
    return np.asarray(1 + (rows.X * rows.X) @ np.where(variance > 0, 1 / variance, 0))


def measure(rows: Block, variances: Host, form: Form, lengths: Host, size: int) -> Host:
    """The Hessian of centred rows, from what `of_scores` gave.

    Each matrix is measured on about `size` rows, drawn by their curvature and squared `lengths`.
    """
    X = rows.X
    if form == "diagonal":
        return np.column_stack([variances.sum(axis=0), ((X * X).T @ variances).T])
    by_output = variances.T if form == "blocks" else variances.mean(axis=1)[None, :]
    A, width = np.column_stack([np.ones(len(X)), X]), 1 + X.shape[1]
    H = np.zeros((len(by_output), width, width))
    for output, weight in enumerate(by_output):
        importance = weight * lengths
        chance = sampling.inclusion(np, importance, sampling.rate_for(np, [importance], size))
        if len(kept := np.flatnonzero(sampling.is_drawn(np, chance))):
            B = A[kept]
            B *= np.sqrt(weight[kept] / chance[kept])[:, None]
            np.matmul(B.T, B, out=H[output])
    return H


def pooled(rows: Block, variances: Host) -> Host:
    """The mean of the outputs' matrices, `(1, d, d)`, from every row."""
    B = (
        np.column_stack([np.ones(len(variances)), rows.X])
        * np.sqrt(variances.mean(axis=1))[:, None]
    )
    return np.asarray(B.T @ B)[None]


def of_every_row(rows: Block, variances: Host, form: Form, lengths: Host, size: int) -> Host:
    """A `measure`, shrunk towards `pooled`, so that no direction has a slope but no curvature."""
    if form == "diagonal":
        return measure(rows, variances, form, lengths, size)
    whole, totals = pooled(rows, variances), variances.sum(axis=0)
    if form != "blocks" or len(totals) == 1:
        return whole
    H, shares = measure(rows, variances, form, lengths, size), totals / (totals.mean() + 1e-300)
    return np.asarray((1 - _POOLED) * H + whole * (_POOLED * shares)[:, None, None])


def times(H: Host, V: Host) -> Host:
    """A Hessian or its inverse, times weights."""
    if H.ndim == 2:
        return np.asarray(H * V)
    return np.asarray(V @ H[0] if len(H) == 1 else (H @ V[:, :, None])[:, :, 0])


def diagonal(H: Host) -> Host:
    return H if H.ndim == 2 else H.diagonal(axis1=1, axis2=2)


def inverted(H: Host, added: Host, free: Host) -> Host:
    """The inverse of H + diag(added) among the `free` weights, `(m, d)`, and zero elsewhere."""
    if H.ndim == 2:
        return np.where(free & (H + added > 0), 1 / (H + added), 0.0)
    inverse = np.empty_like(H)
    for block, own, out in zip(H, free if len(H) > 1 else [free.any(axis=0)], inverse, strict=True):
        sizes = block.diagonal() + added
        factors = np.where(own & (sizes > 0), sizes**-0.5, 0.0)
        unit = block * factors * factors[:, None]
        np.fill_diagonal(unit, 1 + RIDGE)
        root = inverse_root_with_ridge(np, unit)
        np.matmul(root.T, root, out=out)
        out *= factors
        out *= factors[:, None]
    return inverse

"""What a fit needs to know about its data: finiteness, moments and curvature."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from adaline_xp._types import Array, Host, Namespace
from adaline_xp.backends.rows import Job, Rows, Sums
from adaline_xp.rule import statistics
from adaline_xp.rule.gradient import Block
from adaline_xp.rule.losses import Loss
from adaline_xp.training.settings import Settings

#: Covers what the estimate of λmax may fall short by.
MARGIN = 1.05
#: Below this, the Gram matrix costs less than the rounds of Lanczos.
_FEW_PRODUCTS = 2e7


def require_finite(rows: Rows) -> None:
    """Called only once some result is not finite: a NaN or infinity in X spreads to every one."""
    for count, what in zip(rows.reduce(statistics.non_finite), ("NaN", "infinity"), strict=True):
        if count:
            raise ValueError(f"X contains {what}, in {count} of its entries. Drop or impute them.")


def require_in_range(rows: Rows, *sums: Host) -> None:
    if not all(np.isfinite(part).all() for part in sums):
        require_finite(rows)
        raise ValueError(f"X or y is too large: its squares overflow {rows.dtype}. Rescale it.")


def rough_mean(rows: Rows, moments: Callable[..., Sums], size: int) -> Host:
    """A mean of a few rows, for shifting values towards zero before they are squared."""
    total, first, _ = rows.reduce(moments, np.zeros(size), sample=256)
    if not total > 0:
        total, first, _ = rows.reduce(moments, np.zeros(size))
    return np.asarray(first / total)


class Columns(NamedTuple):
    """Weighted statistics of the features."""

    mean: Host
    variance: Host


def describe(rows: Rows, plain: bool) -> Columns:
    shift = rough_mean(rows, statistics.feature_moments, rows.n_features)
    tuned = rows if plain else rows.tuned(Job(_QUADRATIC, rows.n_rows))
    return _columns(rows, shift, *tuned.reduce(statistics.feature_moments, shift))


def _columns(rows: Rows, shift: Host, total: Host, first: Host, second: Host) -> Columns:
    require_in_range(rows, second)
    return Columns(shift + first / total, np.maximum(second / total - (first / total) ** 2, 0))


def describe_block(rows: Rows, block: Block) -> Columns:
    """`describe`, for rows that have been brought to the host."""
    shift = np.average(block.X.astype(float), 0, block.weight)
    return _columns(rows, shift, *statistics.feature_moments(np, block, shift))


def _quadratic(xp: Namespace, z: Array, y: Array) -> tuple[Array, Array]:
    return z, z


#: Its gradient is W·AᵀA, so the tuned gradient multiplies by the Gram matrix.
_QUADRATIC = Loss(_quadratic)


def largest_eigenvalue(rows: Rows, centre: Host | None, scale: Host, plain: bool) -> float:
    """λmax of AᵀSA for A = √scale·[1, X − centre], by block Lanczos.

    Each round is a pass over X.
    """
    m, width, root = rows.coding.n_outputs, len(scale), np.sqrt(scale)
    if (rows.n_rows + 10 * width) * (width + m) ** 2 < _FEW_PRODUCTS:
        shift = np.concatenate(
            [[0], np.zeros(width - 1) if centre is None else centre, np.zeros(m)]
        )
        gram = rows.reduce(statistics.gram, shift)[0][:width, :width] * np.outer(root, root)
        return float(np.linalg.eigvalsh(gram)[-1]) if np.isfinite(gram).all() else np.inf
    rows = rows if plain else rows.tuned(Job(_QUADRATIC, rows.n_rows, 5))
    (placed,) = rows.put_all([centre])
    basis = images = np.empty((0, width))
    fresh = np.random.default_rng(0).standard_normal((min(m, 4), width))
    largest = 0.0
    for done in range(20):
        fresh = fresh / np.maximum(np.linalg.norm(fresh, axis=1, keepdims=True), 1e-300)
        for _ in range(2):
            fresh = fresh - fresh @ basis.T @ basis
        _, lengths, directions = np.linalg.svd(fresh, full_matrices=False)
        fresh = directions[lengths > 1e-5]
        if not len(fresh):
            break
        W = np.zeros((1, m, width))
        W[0, : len(fresh)] = fresh * root
        image = rows.get(rows.gradient(_QUADRATIC, rows.put(W), placed)[0])[0, : len(fresh)] * root
        if not np.isfinite(image).all():
            return np.inf
        basis, images, fresh = np.vstack([basis, fresh]), np.vstack([images, image]), image
        before, largest = largest, float(np.linalg.eigvalsh(basis @ images.T)[-1])
        if done >= 3 and largest <= 1.005 * before:
            break
    return largest


def batch_eigenvalue(rows: Rows, settings: Settings, centre: Host | None, scale: Host) -> float:
    """The λ that bounds the step of a batch, as λmax does that of a full one."""
    N, B = rows.n_rows, settings.rows_per_batch(rows.n_rows)
    if B == 1:
        return rows.largest_norm(centre, np.sqrt(scale))
    eigenvalue = largest_eigenvalue(rows, centre, scale, settings.plain)
    if B == N:
        return eigenvalue
    norm = rows.largest_norm(centre, np.sqrt(scale))
    if not settings.shuffle:  # Rows in a fixed order may all point one way.
        return min(B * norm, eigenvalue)
    return ((N - B) * norm + (B - 1) * eigenvalue) / (N - 1)


def unscaled(rows: Rows, settings: Settings) -> Host:
    """The `scale` that leaves the features as they are, and the bias out if there is none."""
    scale = np.ones(1 + rows.n_features)
    scale[0] = settings.fit_intercept
    return scale


def step_limit(rows: Rows, settings: Settings, total_weight: float, eigenvalue: float) -> float:
    """2/(c·λ): the numeric `eta` above which the cost may rise. NaN where c is not known."""
    load = total_weight * settings.rows_per_batch(rows.n_rows) / rows.n_rows
    curvature = (settings.loss.curvature or np.nan) * eigenvalue + load * settings.l2
    return float(np.divide(2 * (load if settings.mean else 1), curvature))

"""The largest step that descends, from the largest eigenvalue of the data."""

from __future__ import annotations

import functools

import numpy as np

from adaline_xp._types import Array, Host, Namespace
from adaline_xp.data.dataset import Dataset, InMemory
from adaline_xp.dispatch.build import kernel_for
from adaline_xp.kernels.protocol import Job
from adaline_xp.rule import statistics
from adaline_xp.rule.losses import Loss
from adaline_xp.settings import Settings

#: Covers what the estimate of λmax may fall short by.
MARGIN = 1.05
#: Below this, the Gram matrix costs less than the rounds of Lanczos.
_FEW_PRODUCTS = 2e7


def _quadratic(xp: Namespace, z: Array, y: Array) -> tuple[Array, Array]:
    return z, z


#: Its gradient is W·AᵀA, so a kernel multiplies by the Gram matrix.
_QUADRATIC = Loss(_quadratic)


def largest_eigenvalue(data: Dataset, centre: Host | None, scale: Host, algorithm: str) -> float:
    """λmax of AᵀSA for A = √scale·[1, X − centre], by block Lanczos.

    Each round is a pass over X.
    """
    m, width, root = data.coding.n_outputs, len(scale), np.sqrt(scale)
    if (data.shape.n_rows + 10 * width) * (width + m) ** 2 < _FEW_PRODUCTS:
        shift = np.concatenate(
            [[0], np.zeros(width - 1) if centre is None else centre, np.zeros(m)]
        )
        gram = data.reduce(statistics.gram, shift)[0][:width, :width] * np.outer(root, root)
        return float(np.linalg.eigvalsh(gram)[-1]) if np.isfinite(gram).all() else np.inf
    job = Job(_QUADRATIC, n_epochs=5, algorithm=algorithm, wide_weights=True)
    kernel = kernel_for(data, job, centre)
    device = kernel.data.device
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
        image = device.get(kernel.value_and_grad(device.put(W))[1])[0, : len(fresh)] * root
        if not np.isfinite(image).all():
            return np.inf
        basis, images, fresh = np.vstack([basis, fresh]), np.vstack([images, image]), image
        before, largest = largest, float(np.linalg.eigvalsh(basis @ images.T)[-1])
        if done >= 3 and largest <= 1.005 * before:
            break
    return largest


def _largest_of_part(centre: Host | None, scale: Host, part: InMemory) -> float:
    return float(part.algebra.xp.max(part.row_norms(centre, scale)))


def largest_norm(data: Dataset, centre: Host | None, scale: Host) -> float:
    """max s·‖√scale·[1, x − centre]‖²."""
    return float(
        np.max(data.map_parts(functools.partial(_largest_of_part, centre, np.sqrt(scale))))
    )


def batch_eigenvalue(data: Dataset, settings: Settings, centre: Host | None, scale: Host) -> float:
    """The λ that bounds the step of a batch, as λmax does that of a full one."""
    N, B = data.shape.n_rows, settings.rows_per_batch(data.shape.n_rows)
    if B == 1:
        return largest_norm(data, centre, scale)
    eigenvalue = largest_eigenvalue(data, centre, scale, settings.algorithm)
    if B == N:
        return eigenvalue
    norm = largest_norm(data, centre, scale)
    if not settings.shuffle:  # Rows in a fixed order may all point one way.
        return min(B * norm, eigenvalue)
    return ((N - B) * norm + (B - 1) * eigenvalue) / (N - 1)


def unscaled(data: Dataset, settings: Settings) -> Host:
    """The `scale` that leaves the features as they are, and the bias out if there is none."""
    scale = np.ones(1 + data.shape.n_features)
    scale[0] = settings.fit_intercept
    return scale


def step_limit(data: Dataset, settings: Settings, total_weight: float, eigenvalue: float) -> float:
    """2/(c·λ): the numeric `eta` above which the cost may rise. NaN where c is not known."""
    batch_weight = total_weight * settings.rows_per_batch(data.shape.n_rows) / data.shape.n_rows
    curvature = (
        settings.loss.curvature or np.nan
    ) * eigenvalue + batch_weight * settings.largest_l2
    return float(np.divide(2 * (batch_weight if settings.mean else 1), curvature))

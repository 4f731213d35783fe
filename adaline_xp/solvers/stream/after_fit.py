"""What `fit` keeps of its rows, so that a stream can go on from it."""

from __future__ import annotations

from typing import Any

import numpy as np

from adaline_xp._types import Host
from adaline_xp.data.device import Device
from adaline_xp.data.libraries import to_host
from adaline_xp.data.threads import all_of_blas
from adaline_xp.settings import Settings
from adaline_xp.solvers.cost import MOST_ELEMENTS
from adaline_xp.solvers.curvature import Curvature
from adaline_xp.solvers.least_squares import LeastSquares
from adaline_xp.solvers.minimiser import Minimiser
from adaline_xp.solvers.preconditioners import cholesky
from adaline_xp.solvers.preparation import Prepared
from adaline_xp.solvers.sample import TINY, InPlace
from adaline_xp.solvers.stream import state, window
from adaline_xp.solvers.stream.quadratic import Hessian, Quadratic, diagonal_hessian
from adaline_xp.solvers.stream.state import Stream

#: With more features and outputs, a matrix would make every model file too large.
MOST_WIDTH = 1100
_ROWS = 4096


def _hessian(algebra: Device, curvature: Curvature, inverse: Host, dense: bool) -> Hessian:
    """One matrix, of which each output has a share. `inverse` undoes the features' scale."""
    sample, xp, variances = curvature.sample, curvature.sample.xp, curvature.variances
    if not dense and isinstance(sample, InPlace):  # Its columns have a mean square of 1.
        return diagonal_hessian(curvature.totals[:, None] * inverse**2)
    if not dense:
        diagonal = to_host(sample.squared_sums(variances))
        return diagonal_hessian(diagonal.T * inverse**2)
    B = sample.dense * sample.rounded(xp.sqrt(xp.sum(variances, axis=1, keepdims=True)))
    with all_of_blas(2 * B.shape[0] * B.shape[1] ** 2):
        H, totals = algebra.get_all(xp.astype(B.T @ B, xp.float64), curvature.totals)
    lengths = np.sqrt(H.diagonal()) + TINY
    unit = H / lengths / lengths[:, None]
    np.fill_diagonal(unit, 1 + 1e-12)
    root = cholesky.with_shift(cholesky.root, np, unit).T * lengths
    return Hessian(root * inverse, np.tile(totals / totals.sum(), (len(root), 1)))


def stream_after(
    prepared: Prepared, run: Settings, search: Minimiser | LeastSquares, **fields: Any
) -> Stream:
    """Its factor, or a window of all its rows, or else a quadratic for them."""
    where, columns, problem = prepared.coordinates, prepared.columns, prepared.problem
    objective, point, total = search.objective, search.point, problem.total_weight
    G = objective.penalty.loss_gradient(point.theta, point.gradient)
    theta, G = objective.algebra.get_all(point.theta, G)
    (n_rows, n, m), W = problem.data.shape[:3], where.weights(theta)
    if run.chooses_strength:
        deviation = prepared.absolute_deviations
    else:
        deviation = np.sqrt(columns.second_moment(run.fit_intercept))
    stream = state.begun(run, W)._replace(
        centre=np.zeros(n) if where.centre is None else where.centre.astype(float),
        n_rows=float(n_rows),
        total_weight=total,
        moments=np.array([columns.mean, columns.variance, deviation]),
        target_means=prepared.target_means,
        n_observations=prepared.n_observations,
        **fields,
    )
    narrow = n + m <= MOST_WIDTH and stream.form != "diagonal"
    if narrow and prepared.factor:
        return stream._replace(factor=prepared.factor.R, means=prepared.factor.origin)
    if narrow and prepared.block and n_rows < window.capacity(n, m, n):
        return window.holding(stream, window.in_float64(prepared.block, dense=True))
    if isinstance(search, Minimiser):
        curvature = search.method.curvature(point)
    else:
        curvature = objective.curvature(point.theta, objective.size.sample_size(_ROWS, narrow))
    inverse = np.divide(1, where.scale, np.zeros_like(where.scale), where=where.scale > 0)
    narrow &= curvature.sample.shape[0] * n <= MOST_ELEMENTS
    hessian = _hessian(objective.algebra, curvature, inverse, narrow).scaled(total)
    return stream.with_quadratic(Quadratic(W, point.cost * total, G.T * (inverse * total), hessian))

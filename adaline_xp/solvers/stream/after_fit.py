"""What `fit` keeps of its rows, so that a stream can go on from it."""

from __future__ import annotations

from typing import Any

import numpy as np

from adaline_xp._types import Host
from adaline_xp.data.libraries import to_host
from adaline_xp.settings import Settings
from adaline_xp.solvers.cost import MOST_ELEMENTS
from adaline_xp.solvers.curvature import Curvature
from adaline_xp.solvers.least_squares import LeastSquares
from adaline_xp.solvers.minimiser import Minimiser
from adaline_xp.solvers.preparation import Prepared
from adaline_xp.solvers.sample import InPlace
from adaline_xp.solvers.stream import state, window
from adaline_xp.solvers.stream.quadratic import (
    Quadratic,
    SampledHessian,
    diagonal_hessian,
    reciprocal,
)
from adaline_xp.solvers.stream.state import Stream

#: With more features and outputs, a matrix would make every model file too large.
MOST_WIDTH = 1100
_ROWS = 4096


def _curvature(prepared: Prepared, search: Minimiser | LeastSquares, dense: bool) -> Curvature:
    objective, point = search.objective, search.point
    n_rows = objective.size.sample_size(_ROWS, dense)
    if isinstance(search, LeastSquares):
        return objective.curvature(point.theta, n_rows)
    found = search.method.curvature(point)
    if dense and isinstance(found.sample, InPlace) and found.sample.X.size > state.MOST_ELEMENTS:
        return prepared.rows.curvature(point.theta, n_rows)
    return found


def _diagonal(curvature: Curvature) -> Host:
    if isinstance(curvature.sample, InPlace):  # Its columns have a mean square of 1.
        return np.asarray(curvature.totals[:, None])
    return to_host(curvature.sample.squared_sums(curvature.variances)).T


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
    curvature, inverse = _curvature(prepared, search, narrow), reciprocal(where.scale)
    sample, cost, slope = curvature.sample, point.cost * total, G.T * (inverse * total)
    if not narrow or sample.shape[0] * n > MOST_ELEMENTS:
        hessian = diagonal_hessian(_diagonal(curvature) * inverse**2 * total)
        return stream.with_quadratic(Quadratic(W, cost, slope, hessian))
    sampled = SampledHessian(sample.A, curvature.variances, where.scale)
    stream = stream._replace(anchor=W, cost=cost, slope=slope, sampled=sampled)
    held = sample.xp is np and sample.A.size <= state.MOST_ELEMENTS  # No more than a window.
    return stream if held else stream.summarised()

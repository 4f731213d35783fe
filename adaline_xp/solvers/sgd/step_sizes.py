"""The steps of gradient descent: the user's own, or the largest that are safe."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from adaline_xp._types import Host
from adaline_xp.settings import Settings
from adaline_xp.solvers import coordinates, feature_statistics
from adaline_xp.solvers.feature_statistics import Columns
from adaline_xp.solvers.null_model import NullModel
from adaline_xp.solvers.problem import Problem
from adaline_xp.solvers.sgd import safe_step


class StepSizes(NamedTuple):
    #: Each model's `eta_`, and its step in each column, `(K, 1 + n)`.
    eta: Host
    rate: Host
    #: The weights are those of X − centre.
    centre: Host | None = None
    #: Whether the steps are for scaled features, and the bias to start from.
    scaled: bool = False
    bias: Host | None = None
    #: What multiplies L2's strength for each feature.
    l2_scale: Host | float = 1.0


def given(problem: Problem, runs: Sequence[Settings]) -> StepSizes:
    """A numeric `eta`. The perceptron's automatic step is 1."""
    eta = np.array([run.eta or 1.0 for run in runs])
    return StepSizes(eta, eta[:, None] * safe_step.unscaled(problem.data, runs[0]))


def _largest_curvature(problem: Problem, settings: Settings, null: NullModel) -> float:
    """For a loss that has no bound on it: among some rows, at the start and at their targets."""
    Y, hessian = problem.some_rows().Y, settings.loss.hessian
    assert hessian is not None
    scores = [null.bias + 0 * Y, settings.activation.link(np, Y)]
    found = [float(hessian(np, z, Y).variances().max()) for z in scores]
    return max(filter(math.isfinite, found), default=1.0)


def scaled(
    problem: Problem,
    runs: Sequence[Settings],
    columns: Columns,
    null: NullModel,
    l2_scale: Host | float,
) -> StepSizes:
    """The largest safe step for batches of centred and scaled features."""
    data, first, l2 = problem.data, runs[0], np.array([run.l2 for run in runs])
    centre, scale = coordinates.standardised(
        Columns(*columns[:2]), data.dtype, first.fit_intercept, 32**-0.5
    )
    scale = scale * scale
    regresses = first.fit_intercept and first.loss.dispersion is None and not first.loss.saturates
    bias = null.bias if regresses else None
    eigenvalue = safe_step.batch_eigenvalue(data, first, centre, scale)
    feature_statistics.require_in_range(data, np.array(eigenvalue))
    curvature = (
        safe_step.MARGIN
        * (first.loss.curvature or _largest_curvature(problem, first, null))
        * eigenvalue
    )
    eta = 1 / curvature if curvature > 0 else 0.0
    rate = np.tile(eta * scale, (len(runs), 1))
    if l2.any():  # This makes the L2 term a proximal step, which is stable at any strength.
        weight = problem.heaviest_batch(first.rows_per_batch(data.shape.n_rows))
        rate[:, 1:] /= 1 + rate[:, 1:] * weight * l2[:, None] * l2_scale * first.factors
    return StepSizes(np.full(len(runs), eta), rate, centre, True, bias, l2_scale)

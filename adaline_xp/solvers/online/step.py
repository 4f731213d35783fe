"""The update between two consolidations: the delta rule, with the last inverse Hessian for η."""

from __future__ import annotations

import numpy as np

from adaline_xp._types import Host
from adaline_xp.rule.gradient import Block
from adaline_xp.rule.update import penalty, penalty_slope
from adaline_xp.settings import Settings
from adaline_xp.solvers.online import curvature, window
from adaline_xp.solvers.online.outliers import FULL_COST, tempered
from adaline_xp.solvers.online.state import Stream

_TRIALS = 20


def step(stream: Stream, rows: Block, gradient: Host | None, settings: Settings) -> Stream:
    """W ← W − t·P·ΔᵀX. The length t balances the new rows' loss against the curvature so far.

    `gradient` is the backend's ΔᵀX, if that was taken at these weights and sample weights.
    """
    W, loss, rows = stream.W, tempered(settings.loss), window.centred(rows, stream.centre)
    weight = rows.weight
    assert stream.inverse is not None and weight is not None and loss.hessian is not None
    z = window.scores(rows, W)
    costs = loss.function(np, z, rows.Y)[1].sum(axis=1)
    if gradient is None or (loss is not settings.loss and costs.max() > FULL_COST):
        gradient = window.value_and_grad(rows, loss, W)[1]
    l2, l1 = (weight.sum() * strength for strength in (settings.l2, settings.l1))
    if settings.alpha:
        gradient = gradient.copy()
        gradient[:, 1:] += penalty_slope(np, W[:, 1:], l2, l1)
    direction = curvature.times(stream.inverse, gradient)
    if settings.l1:
        direction[:, 1:] *= W[:, 1:] != 0
    slope = float(np.vdot(gradient, direction))
    if not slope > 0:
        return stream
    change, (slopes, along) = window.scores(rows, direction), (W[:, 1:], direction[:, 1:])
    bend = float(np.sum(weight @ (loss.hessian(np, z, rows.Y).variances() * change * change)))
    length = slope / (slope + bend + (l2 and l2 * np.sum(along * along)))
    for _ in range(_TRIALS):
        moved = loss.function(np, z - length * change, rows.Y)[1].sum(axis=1)
        gain = weight @ (costs - moved) - length * length * slope / 2
        if settings.alpha:
            gain += np.sum(
                penalty(np, slopes, l2, l1) - penalty(np, slopes - length * along, l2, l1)
            )
        if gain >= length * slope / 4:
            return stream._replace(W=W - length * direction)
        length /= 3
    return stream

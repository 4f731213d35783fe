"""The update between two consolidations: the delta rule, with the last inverse Hessian for η."""

from __future__ import annotations

import numpy as np

from adaline_xp._types import Host
from adaline_xp.rule.gradient import Block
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
    decay = None
    if settings.alpha:
        decay = weight.sum() * (settings.l2 * W + settings.l1 * np.sign(W))
        decay[:, 0] = 0
        gradient = gradient + decay
    direction = curvature.times(stream.inverse, gradient)
    if settings.l1:
        direction[:, 1:] *= W[:, 1:] != 0
    slope = float(np.vdot(gradient, direction))
    if not slope > 0:
        return stream
    saved = 0.0 if decay is None else float(np.vdot(decay, direction))
    change = window.scores(rows, direction)
    bend = float(np.sum(weight @ (loss.hessian(np, z, rows.Y).variances() * change * change)))
    length = slope / (slope + bend)
    for _ in range(_TRIALS):
        moved = loss.function(np, z - length * change, rows.Y)[1].sum(axis=1)
        gain = weight @ (costs - moved) + length * (saved - length * slope / 2)
        if gain >= length * slope / 4:
            return stream._replace(W=W - length * direction)
        length /= 3
    return stream

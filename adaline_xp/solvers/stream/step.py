"""The update between two consolidations: the delta rule, with the last inverse Hessian for η."""

from __future__ import annotations

import numpy as np

from adaline_xp._types import Host
from adaline_xp.rule.gradient import Block
from adaline_xp.rule.losses import LEAST_SQUARES
from adaline_xp.rule.update import penalty_slope
from adaline_xp.settings import Settings
from adaline_xp.solvers import line_search
from adaline_xp.solvers.line_search import Trial
from adaline_xp.solvers.stream import window
from adaline_xp.solvers.stream.state import Stream

#: Scores that move further than this, on average, have another curvature. So have all rows, once
#: the steps have together moved the mean row's by the second number.
_MOST_MOVE, _MOST_DRIFT = 2.0, 0.5


def step(stream: Stream, rows: Block, z: Host, settings: Settings) -> Stream | None:
    """W ← W − t·P·ΔᵀX, for centred rows whose scores are z.

    The length t balances their loss against the curvature of the rows before them. None if their
    scores would move so far that this curvature says nothing.
    """
    W, loss, stepper, weight = stream.W, settings.loss, stream.stepper, rows.weight
    assert stepper is not None and weight is not None and loss.hessian is not None
    delta, costs = loss.function(np, z, rows.Y)
    delta, cost = delta * weight[:, None], float(np.sum(weight @ costs))
    G = np.vstack([delta.sum(axis=0), rows.X.T @ delta])
    pull: Host | float = 0.0
    if settings.alpha:
        slopes = penalty_slope(np, W[:, 1:], settings.l2, settings.l1)
        pull = np.transpose(slopes * (settings.factors * weight.sum()))
    G[1:] += pull
    scale = stepper.scale[:, None]
    direction = stepper.inverse.apply(G * (scale / stream.total_weight)) * scale
    if loss.shift_invariant:
        direction -= direction.mean(axis=1, keepdims=True)
    if settings.kinked:
        direction[1:] *= W.T[1:] != 0
    slope, change = float(np.vdot(G, direction)), window.scores(rows, direction.T)
    bend = float(np.sum(weight @ (loss.hessian(np, z, rows.Y).variances() * change * change)))
    first = slope / (slope + bend) if slope > 0 else 0.0
    of_penalty = float(np.sum(pull * direction[1:])) if settings.alpha else 0.0

    def probe(length: float) -> Trial[float]:
        t = first * length
        delta, costs = loss.function(np, z - t * change, rows.Y)
        value = float(np.sum(weight @ costs)) - cost + t * (t * slope / 2 - of_penalty)
        along = t * slope - of_penalty - float(np.sum(weight @ (delta * change)))
        return Trial(length, value, first * along, t)

    found = line_search.search(probe, first * slope, 4 * np.finfo(float).eps * abs(cost))
    length = found.result if found else 0.0
    move = length * (weight @ np.abs(change).max(axis=1)) / weight.sum()
    W = W - length * direction.T
    if settings.positive:
        W[:, 1:] = np.maximum(W[:, 1:], 0)
    moved = W - stepper.W
    drift = np.abs(moved[:, 0]).max()
    if stream.drifting:  # The steps all err one way, and most for the class that is now coming.
        drift = max(drift, np.abs(weight @ window.scores(rows, moved)).max() / weight.sum())
    stale = move > _MOST_MOVE or drift > _MOST_DRIFT
    return None if stale and loss is not LEAST_SQUARES else stream._replace(W=W)

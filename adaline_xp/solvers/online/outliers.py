"""Bounds what one row can cost a stream.

A wild cell gives cross-entropy a corner at small weights. `fit` finds its way out over many passes,
but a stream would summarise its rows there and never recover.
"""

from __future__ import annotations

import functools

from adaline_xp._types import Array, Namespace
from adaline_xp.rule.losses import Loss, LossFunction

#: In nats, so a row counts in full unless the model gives it less than 2 chances in 10⁹.
FULL_COST = 20.0


def _capped(loss: LossFunction, xp: Namespace, z: Array, y: Array) -> tuple[Array, Array]:
    """A row's cost c above `FULL_COST`, C, becomes 2C − C²/c."""
    delta, cost = loss(xp, z, y)
    share = FULL_COST / xp.maximum(xp.sum(cost, axis=1, keepdims=True), FULL_COST)
    return delta * (share * share), cost * (share * (2 - share))


@functools.cache
def tempered(loss: Loss) -> Loss:
    """Only cross-entropy needs it: its Δ is bounded, but its cost is not."""
    if loss.saturates or not loss.bounded:
        return loss
    return loss._replace(function=functools.partial(_capped, loss.function))

"""A user's loss function as a `Loss`: its curvature comes from differences of its own Δ."""

import functools
import math

from adaline_xp._types import Array, Namespace
from adaline_xp.rule.losses import Loss, LossFunction, OutputHessian

#: The first step as a share of the scores, and the share of Δ that its change must reach.
_STEP, _LEAST_CHANGE = 2.0**-20, 2.0**-27
_GROWTH, _MOST_TRIES = 256, 12
#: The rows on which to see whether outputs depend on one another.
_FEW = 16


def _change(function: LossFunction, xp: Namespace, z: Array, y: Array, step: Array) -> Array:
    return function(xp, z + step, y)[0] - function(xp, z - step, y)[0]


def _own_changes(function: LossFunction, xp: Namespace, z: Array, y: Array, step: Array) -> Array:
    """The change of each Δ when only its own score moves."""
    outputs = xp.arange(z.shape[1], device=z.device)

    def alone(output: int, at: slice) -> Array:
        own = xp.where(outputs == output, step[at, :], 0.0)
        return _change(function, xp, z[at, :], y[at, :], own)

    if z.shape[1] == 1 or not xp.any(alone(0, slice(min(_FEW, z.shape[0])))[:, 1:] != 0):
        return _change(function, xp, z, y, step)
    return xp.stack([alone(k, slice(None))[:, k] for k in range(z.shape[1])], axis=1)


def _hessian(function: LossFunction, xp: Namespace, z: Array, y: Array) -> OutputHessian:
    """Its diagonal, by central differences in float64, with any negative curvature turned over.

    The step grows until the change of Δ stands out from its rounding, so that no unit is assumed.
    Where Δ is flat around every score, it grows until it spans a bend.
    """
    least = _LEAST_CHANGE * xp.mean(xp.abs(function(xp, z, y)[0]))
    step = _STEP * (xp.abs(z) + xp.mean(xp.abs(z)) + _STEP**2)
    for _ in range(_MOST_TRIES):
        change = xp.abs(_own_changes(function, xp, z, y, step))
        if xp.mean(change) >= least:
            break
        step = step * _GROWTH
    return OutputHessian(change / (2 * step))


def user_loss(function: LossFunction) -> Loss:
    hessian = functools.partial(_hessian, function)
    return Loss(function, built_in=False, hessian=hessian, least=-math.inf, bend_width=1.0)

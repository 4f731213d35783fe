"""The penalties: a sum over the weights, each quadratic with at most a kink at zero."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from adaline_xp._types import Array, Host, Namespace
from adaline_xp.data.device import Device
from adaline_xp.rule.update import l2_slope
from adaline_xp.settings import Settings

#: A penalty this strong, in the solver's coordinates, holds a weight at zero.
STRONGEST = 1e30


class Kink(NamedTuple):
    """The slopes on each side of zero, `(1 + n, 1)`. They are equal, or `below` is a wall."""

    above: Array
    below: Array


class Penalty(NamedTuple):
    """Σ ½·ridge·θ² + above·max(θ, 0) + below·max(−θ, 0)."""

    xp: Namespace
    ridge: Array  # (1 + n, 1)
    kink: Kink | None = None
    #: Whether it grows along every slope. Only then is its conjugate finite near zero.
    coercive: bool = True
    #: The least value of each weight, if some are bounded. The kink is a wall there.
    floor: Array | None = None

    def loss_gradient(self, theta: Array, gradient: Array) -> Array:
        """A `Point`'s gradient without this penalty's part."""
        return gradient - l2_slope(theta, self.ridge)

    def among(self, rows: Array) -> Penalty:
        """That of some rows of theta, of which the bias is the first."""
        assert self.kink is not None
        ridge, *sides = (self.xp.take(part, rows, axis=0) for part in (self.ridge, *self.kink))
        return Penalty(self.xp, ridge, Kink(*sides), self.coercive)

    def kink_value(self, theta: Array) -> Array:
        assert self.kink is not None
        # A weight is never below a wall, and otherwise the two slopes are equal.
        return self.xp.sum(self.kink.above.T @ self.xp.abs(theta))

    def value_and_grad(self, theta: Array) -> tuple[Array, Array]:
        """The gradient leaves out the kink."""
        slope = l2_slope(theta, self.ridge)
        value = inner(self.xp, slope, theta) / 2
        return value if self.kink is None else value + self.kink_value(theta), slope

    def beyond_kink(self, gradient: Array) -> Array:
        """What is left of a gradient at zero, once the kink has balanced all it can."""
        assert self.kink is not None
        xp, (above, below) = self.xp, self.kink
        return gradient - xp.minimum(xp.maximum(gradient, -above), below)

    def subgradient(self, theta: Array, gradient: Array) -> Array:
        """The shortest one, from the gradient of all but the kink. It is zero at the optimum."""
        if self.kink is None:
            return gradient
        away = gradient + self.xp.where(theta > 0, self.kink.above, -self.kink.below)
        return self.xp.where(theta == 0, self.beyond_kink(gradient), away)

    def duality_gap(self, theta: Array, gradient: Array, excess: float, power: int = 1) -> Array:
        """P(θ) − D(tΔ) or more, among the slopes. `gradient` is that of all but the kink.

        With G the loss's gradient and R* the penalty's conjugate, that is R(θ) + R*(−tG) + t⟨G, θ⟩,
        and at most (1 − t) times the `excess` of the loss over its least value. For a quadratic
        loss, that factor has the `power` 2. t is 1, or the largest at which the kink balances tG.
        """
        xp, ridge = self.xp, self.ridge[1:, :]
        if not self.coercive:
            return xp.asarray(math.inf, device=theta.device)
        if self.kink is None:
            return inner(xp, gradient[1:, :], gradient[1:, :] / ridge) / 2
        G = self.loss_gradient(theta, gradient)[1:, :]
        slopes = Penalty(xp, ridge, Kink(*(side[1:, :] for side in self.kink)))
        value, along = slopes.value_and_grad(theta[1:, :])[0], inner(xp, G, theta[1:, :])
        beyond = slopes.beyond_kink(G)
        conjugate = xp.sum(beyond * beyond / (ridge + 1e-300)) / 2
        t = xp.min(xp.where(beyond == 0, 1.0, 1 - beyond / xp.where(beyond == 0, 1.0, G)))
        return value + xp.minimum(along + conjugate, t * along + (1 - t) ** power * excess)


def inner(xp: Namespace, a: Array, b: Array) -> Array:
    if xp is np:
        return np.vdot(a, b)
    return xp.reshape(a, (-1,)) @ xp.reshape(b, (-1,))


def named(
    algebra: Device,
    settings: Settings,
    scale: Host,
    added: Host | float = 0.0,
    rounding: Host | float = 0.0,
) -> Penalty:
    """The one that the parameters ask for, for features of this `scale`.

    The last two are added to its ridge. That of `rounding` is too weak to bound a gap.
    """
    slopes, factors = scale.copy(), np.zeros(len(scale))
    slopes[0], factors[1:] = 0, settings.factors
    l2 = settings.l2 * factors * slopes * slopes + added
    l1 = np.minimum(settings.l1 * factors * slopes, STRONGEST)
    # A weight that is held at zero may have any ridge.
    ridge = np.where(scale > 0, np.minimum(l2 + rounding, STRONGEST), 1.0)
    coercive, kink, floor = bool(((l2 + l1 > 0) | (scale == 0))[1:].all()), None, None
    if settings.positive:
        walls = np.where(slopes > 0, STRONGEST, 0.0)
        kink = Kink(algebra.put(l1[:, None]), algebra.put(walls[:, None]))
        floor = algebra.put(np.where(slopes > 0, 0.0, -np.inf)[:, None])
    elif settings.l1:
        kink = Kink(*[algebra.put(l1[:, None])] * 2)
    return Penalty(algebra.xp, algebra.put(ridge[:, None]), kink, coercive, floor)

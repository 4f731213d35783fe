"""The penalties: a sum over the weights, each quadratic with at most a kink at zero."""

from __future__ import annotations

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

    def within_reach(self, theta: Array, gradient: Array, reach: Array) -> Array | None:
        """The rows of theta that are not held at zero, were the gradient off by `reach`.

        None if those are most of them.
        """
        assert self.kink is not None
        xp, (above, below) = self.xp, self.kink
        held = (theta == 0) & (gradient + above > reach) & (below - gradient > reach)
        (rows,) = xp.nonzero(~xp.all(held, axis=1))
        return rows if 2 * rows.shape[0] < theta.shape[0] else None

    def duality_gaps(self, theta: Array, gradient: Array) -> tuple[Array, Array, Array]:
        """R(θ) + R*(−tG) + t⟨G, θ⟩ among the slopes: at t = 1, and at the t that comes last.

        G is the loss's gradient and R* the penalty's conjugate. That t is the largest at which the
        kink balances tG. `gradient` is that of all but the kink.
        """
        xp, ridge = self.xp, self.ridge[1:, :]
        if self.kink is None:
            gap = inner(xp, gradient[1:, :], gradient[1:, :] / ridge) / 2
            return gap, gap, xp.ones_like(gap)
        G, theta = self.loss_gradient(theta, gradient)[1:, :], theta[1:, :]
        slopes = Penalty(xp, ridge, Kink(*(side[1:, :] for side in self.kink)))
        value, along, beyond = (
            slopes.value_and_grad(theta)[0],
            inner(xp, G, theta),
            slopes.beyond_kink(G),
        )
        conjugate = inner(xp, beyond, beyond / (ridge + 1e-300)) / 2
        t = 1 - xp.max(beyond / xp.where(beyond == 0, 1.0, G))
        return value + along + conjugate, value + t * along, t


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
    units = np.concatenate([[0.0], scale[1:] * settings.factors])
    l2, l1 = settings.l2 * units * scale + added, np.minimum(settings.l1 * units, STRONGEST)
    ridge, held = np.minimum(l2 + rounding, STRONGEST), scale == 0
    ridge[held] = 1  # Any will do for a weight that is held at zero.
    coercive, kink, floor = bool(((l2 + l1 > 0) | held)[1:].all()), None, None
    if settings.positive:
        bounded = np.r_[False, ~held[1:]]
        walls = np.where(bounded, STRONGEST, 0.0)
        kink = Kink(algebra.put(l1[:, None]), algebra.put(walls[:, None]))
        floor = algebra.put(np.where(bounded, 0.0, -np.inf)[:, None])
    elif settings.l1:
        kink = Kink(*[algebra.put(l1[:, None])] * 2)
    return Penalty(algebra.xp, algebra.put(ridge[:, None]), kink, coercive, floor)

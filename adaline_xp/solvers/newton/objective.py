"""The objective that `eta="auto"` minimises, in coordinates where every feature has unit size.

The solver's weights, theta, are `(1 + n, m)`, with the bias in row 0. Every value is for a unit of
sample weight.
"""

from __future__ import annotations

from typing import NamedTuple, Protocol

import numpy as np

from adaline_xp._types import Array, Host, Namespace
from adaline_xp.kernels.protocol import Kernel
from adaline_xp.rule.losses import Loss
from adaline_xp.rule.update import l2_slope


class Scaling(NamedTuple):
    """The solver's features are `scale ⊙ [1, x − centre]`. A scale of 0 holds a weight at zero."""

    centre: Host | None
    scale: Host


class Design(Protocol):
    """Rows in the solver's coordinates, with weights that add up to 1."""

    @property
    def A(self) -> Array: ...
    @property
    def Y(self) -> Array: ...
    @property
    def weight(self) -> Array: ...
    def scores(self, theta: Array) -> Array: ...


class Point(NamedTuple):
    theta: Array
    #: The loss alone.
    cost: float
    #: With the penalties. The gradient leaves out L1, which has none at zero.
    value: float
    gradient: Array


def dot(xp: Namespace, a: Array, b: Array) -> float:
    return float(xp.reshape(a, (-1,)) @ xp.reshape(b, (-1,)))


class Objective:
    """mean cost + ½ Σ l2·θ² + Σ l1·|θ|, with a strength for each feature."""

    #: Whether all features have one strength, which is yet to be chosen.
    isotropic = False
    #: Few rows are quicker to multiply directly than through a kernel.
    design: Design | None = None

    def __init__(
        self,
        kernel: Kernel,
        loss: Loss,
        scaling: Scaling,
        total_weight: float,
        l2: Host,
        l1: Host | None,
    ) -> None:
        self.kernel, self.loss, self.scaling, self.total_weight = (
            kernel,
            loss,
            scaling,
            total_weight,
        )
        self.data, self.xp, self.array = (
            kernel.data,
            kernel.data.algebra.xp,
            kernel.data.algebra.put,
        )
        self.n_passes = 0
        self.has_bias, self.has_l2 = bool(scaling.scale[0]), bool(l2.any())
        self.l2 = self.array(l2[:, None])
        self.l1 = None if l1 is None else self.array(l1[:, None])
        self._scale = self.array(scaling.scale[:, None])
        self._mean_scale = self._scale / total_weight

    def weights(self, theta: Array) -> Array:
        """The `(m, 1 + n)` weights of X − centre."""
        return (theta * self._scale).T

    def l1_norm(self, theta: Array) -> float:
        return 0.0 if self.l1 is None else float(self.xp.sum(self.l1 * self.xp.abs(theta)))

    def at(self, theta: Array) -> Point:
        """One pass over X."""
        self.n_passes += 1
        if (design := self.design) is not None:
            delta, costs = self.loss.function(self.xp, design.scores(theta), design.Y)
            cost = float(self.xp.sum(design.weight @ costs))
            return self._penalised(theta, cost, design.A.T @ (delta * design.weight[:, None]))
        device, W = self.data.device, self.weights(theta)[None, ...]
        if device is self.data.algebra:
            total, G = self.kernel.value_and_grad(W)
        else:
            total, G = map(device.get, self.kernel.value_and_grad(device.put(W)))
        cost = float(total[0]) / self.total_weight
        return self._penalised(theta, cost, G[0, ...].T * self._mean_scale)

    def _penalised(self, theta: Array, cost: float, gradient: Array) -> Point:
        value = cost + self.l1_norm(theta)
        if self.has_l2:
            decay = l2_slope(theta, self.l2)
            value += dot(self.xp, decay, theta) / 2
            gradient += decay
        return Point(theta, cost, value, gradient)

    def loss_gradient(self, point: Point) -> Array:
        return point.gradient - l2_slope(point.theta, self.l2)

    def adopt(self, point: Point, other: Objective) -> Point:
        """A point of an objective that differs only in its penalty, with no pass over X."""
        return self._penalised(point.theta, point.cost, other.loss_gradient(point))

    def set_l2(self, strength: float, point: Point) -> Point:
        """Give every feature one strength. Gives `point` under it, with no pass over X."""
        gradient, slopes = self.loss_gradient(point), np.arange(len(self.scaling.scale)) > 0
        self.l2, self.has_l2 = self.array(strength * slopes[:, None]), True
        return self._penalised(point.theta, point.cost, gradient)

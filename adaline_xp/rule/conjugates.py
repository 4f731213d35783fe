"""Fenchel's conjugates of the convex losses, ℓ*(Δ) = max over z of Δ·z − ℓ(z), for duality gaps."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from adaline_xp._types import Array, Namespace


def _shrunk(xp: Namespace, delta: Array, y: Array, weight: Array) -> Array:
    """Of each output's positive and negative Δ, those that outweigh the others shrink."""
    up, down = (weight @ xp.maximum(side, 0.0) + 1e-300 for side in (delta, -delta))
    return delta * xp.where(delta > 0, xp.minimum(down / up, 1.0), xp.minimum(up / down, 1.0))


def _transported(xp: Namespace, delta: Array, y: Array, weight: Array) -> Array:
    """Classes with too much probability give it to the others (Altschuler et al., 2017)."""
    shares, excess = y + delta, weight @ delta
    taken = shares * (xp.maximum(excess, 0.0) / (weight @ shares + 1e-300))
    lack = xp.maximum(-excess, 0.0)
    return delta - taken + xp.sum(taken, axis=1, keepdims=True) * (lack / (xp.sum(lack) + 1e-300))


class Conjugate(NamedTuple):
    """Each takes `(xp, delta, y)`."""

    #: A Δ nearby at which the conjugate is finite, as it then is between there and 0.
    feasible: Callable[[Namespace, Array, Array], Array]
    #: Element by element.
    value: Callable[[Namespace, Array, Array], Array]
    #: With the rows' weights: a feasible Δ, moved so that it sums to zero and is feasible still.
    balanced: Callable[[Namespace, Array, Array, Array], Array] = _shrunk


def _x_log_x(xp: Namespace, x: Array) -> Array:
    return x * xp.log(xp.maximum(x, 1e-300))


def _on_simplex(xp: Namespace, delta: Array, y: Array) -> Array:
    shares = xp.maximum(y + delta, 0.0)
    total, found = (xp.sum(a, axis=1, keepdims=True) for a in (y, shares))
    return shares * (total / (found + 1e-300)) - y


def _softmax_value(xp: Namespace, delta: Array, y: Array) -> Array:
    return _x_log_x(xp, y + delta) - _x_log_x(xp, xp.sum(y, axis=1, keepdims=True)) / y.shape[1]


def _in_unit_interval(xp: Namespace, delta: Array, y: Array) -> Array:
    return xp.minimum(xp.maximum(delta, -y), 1 - y)


def _sigmoid_value(xp: Namespace, delta: Array, y: Array) -> Array:
    return _x_log_x(xp, y + delta) + _x_log_x(xp, (1 - y) - delta)


def _above_zero(xp: Namespace, delta: Array, y: Array) -> Array:
    return xp.maximum(delta, -y)


def _poisson_value(xp: Namespace, delta: Array, y: Array) -> Array:
    return _x_log_x(xp, y + delta) - _x_log_x(xp, y) - delta


def _against_target(xp: Namespace, delta: Array, y: Array) -> Array:
    return xp.where(delta * y < 0, delta, 0.0)


@dataclass(frozen=True)
class _Within:
    epsilon: float

    def __call__(self, xp: Namespace, delta: Array, y: Array) -> Array:
        return xp.minimum(xp.maximum(delta, -self.epsilon), self.epsilon)


def _squared_value(xp: Namespace, delta: Array, y: Array) -> Array:
    return delta * (y + delta / 2)


SIGMOID = Conjugate(_in_unit_interval, _sigmoid_value)
SOFTMAX = Conjugate(_on_simplex, _softmax_value, _transported)
POISSON = Conjugate(_above_zero, _poisson_value)
SQUARED_HINGE = Conjugate(_against_target, _squared_value)


def huber(epsilon: float) -> Conjugate:
    return Conjugate(_Within(epsilon), _squared_value)

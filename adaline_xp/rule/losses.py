"""Activations and their losses.

A loss is a function `(xp, z, y) -> (delta, cost)` on `(rows, m)` arrays, element by element, where
`delta` is the derivative of a row's cost by `z`. An entry added to `ACTIVATIONS` runs on every
backend and in every fused kernel.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from adaline_xp._types import Array, Namespace
from adaline_xp.rule import conjugates

type LossFunction = Callable[[Namespace, Array, Array], tuple[Array, Array]]
type Transfer = Callable[[Namespace, Array], Array]

_LEAST_SHARE = 1e-12


def linear(xp: Namespace, z: Array) -> Array:
    return z


def _tail(xp: Namespace, z: Array) -> tuple[Array, Array]:
    """Where z ≥ 0, and e^−|z|. This form has the right derivative at 0, and never overflows."""
    positive = z >= 0
    return positive, xp.exp(xp.where(positive, -z, z))


def _sigmoid(xp: Namespace, positive: Array, tail: Array) -> Array:
    return xp.where(positive, 1.0, tail) / (1 + tail)


def sigmoid(xp: Namespace, z: Array) -> Array:
    return _sigmoid(xp, *_tail(xp, z))


def _sigmoid_slope(a: Array) -> Array:
    return a * (1 - a)


def log_sigmoid(xp: Namespace, z: Array) -> Array:
    positive, tail = _tail(xp, z)
    return xp.where(positive, 0.0, z) - xp.log1p(tail)


def tanh(xp: Namespace, z: Array) -> Array:
    return xp.tanh(z)


def relu(xp: Namespace, z: Array) -> Array:
    return xp.where(z <= 0, 0.0, z)


def exp(xp: Namespace, z: Array) -> Array:
    return xp.exp(z)


def _row_sum(xp: Namespace, a: Array) -> Array:
    return xp.sum(a, axis=1, keepdims=True)


def softmax_and_log(xp: Namespace, z: Array) -> tuple[Array, Array]:
    shifted = z - xp.max(z, axis=1, keepdims=True)
    powers = xp.exp(shifted)
    total = _row_sum(xp, powers)
    return powers * (1 / total), shifted - xp.log(total)


def softmax(xp: Namespace, z: Array) -> Array:
    return softmax_and_log(xp, z)[0]


def _log_share(xp: Namespace, a: Array) -> Array:
    return xp.log(xp.maximum(a, _LEAST_SHARE))


def _logit(xp: Namespace, a: Array) -> Array:
    return _log_share(xp, a) - _log_share(xp, 1 - a)


def _squared(a: Array, y: Array) -> tuple[Array, Array]:
    error = a - y
    return error, error * error * 0.5


def linear_squared(xp: Namespace, z: Array, y: Array) -> tuple[Array, Array]:
    """Δ and cost of ½(z − y)²."""
    return _squared(z, y)


def sigmoid_squared(xp: Namespace, z: Array, y: Array) -> tuple[Array, Array]:
    """Δ and cost of ½(σ(z) − y)²."""
    a = sigmoid(xp, z)
    error, cost = _squared(a, y)
    return error * _sigmoid_slope(a), cost


def tanh_squared(xp: Namespace, z: Array, y: Array) -> tuple[Array, Array]:
    """Δ and cost of ½(tanh(z) − y)²."""
    a = tanh(xp, z)
    error, cost = _squared(a, y)
    return error * (1 - a * a), cost


def relu_squared(xp: Namespace, z: Array, y: Array) -> tuple[Array, Array]:
    """Δ and cost of ½(max(z, 0) − y)², with slope 0 at z ≤ 0."""
    error, cost = _squared(relu(xp, z), y)
    return xp.where(z > 0, error, 0.0), cost


def softmax_squared(xp: Namespace, z: Array, y: Array) -> tuple[Array, Array]:
    """Δ and cost of ½‖softmax(z) − y‖², through the full Jacobian."""
    a = softmax(xp, z)
    error, cost = _squared(a, y)
    return a * (error - _row_sum(xp, a * error)), cost


def sigmoid_cross_entropy(xp: Namespace, z: Array, y: Array) -> tuple[Array, Array]:
    """Δ and cost of −y·log σ(z) − (1 − y)·log σ(−z)."""
    positive, tail = _tail(xp, z)
    return _sigmoid(xp, positive, tail) - y, (xp.where(positive, z, 0.0) - y * z) + xp.log1p(tail)


def softmax_cross_entropy(xp: Namespace, z: Array, y: Array) -> tuple[Array, Array]:
    """Δ and cost of −y·log softmax(z)."""
    a, log_a = softmax_and_log(xp, z)
    return a * _row_sum(xp, y) - y, -y * log_a


def perceptron(xp: Namespace, z: Array, y: Array) -> tuple[Array, Array]:
    """Δ and cost of max(0, −y·z). A score of zero is a mistake."""
    margin = y * z
    return xp.where(margin <= 0, -y, 0.0), relu(xp, -margin)


def squared_hinge(xp: Namespace, z: Array, y: Array) -> tuple[Array, Array]:
    """Δ and cost of ½·max(0, 1 − y·z)²."""
    short = relu(xp, 1 - y * z)
    return -y * short, short * short * 0.5


def poisson(xp: Namespace, z: Array, y: Array) -> tuple[Array, Array]:
    """Δ and cost of half the deviance, eᶻ − y − y·(z − log y)."""
    # Measured from log y, the rounding error of the score cancels with the terms.
    base = xp.where(y > _LEAST_SHARE**2, y, 1.0)
    excess = z - xp.log(base)
    delta = base * xp.exp(excess) - y
    return delta, delta - y * excess


class OutputHessian(NamedTuple):
    """Each row's second derivative of its cost by z: diag(diagonal) − coupling·couplingᵀ."""

    diagonal: Array  # (rows, m)
    coupling: Array | None = None

    def variances(self) -> Array:
        """The entries on its diagonal."""
        if self.coupling is None:
            return self.diagonal
        return abs(self.diagonal - self.coupling * self.coupling)

    def times(self, xp: Namespace, z: Array) -> Array:
        if self.coupling is None:
            return self.diagonal * z
        return self.diagonal * z - self.coupling * _row_sum(xp, self.coupling * z)


type HessianFunction = Callable[[Namespace, Array, Array], OutputHessian]


def _slope_at(xp: Namespace, z: Array) -> Array:
    """The sigmoid's, on the side where 1 − a loses no digits."""
    tail = _tail(xp, z)[1]
    return _sigmoid_slope(tail / (1 + tail))


def _linear_hessian(xp: Namespace, z: Array, y: Array) -> OutputHessian:
    return OutputHessian(xp.ones_like(z))


def _sigmoid_hessian(xp: Namespace, z: Array, y: Array) -> OutputHessian:
    return OutputHessian(_slope_at(xp, z))


def _softmax_hessian(xp: Namespace, z: Array, y: Array) -> OutputHessian:
    a, total = softmax(xp, z), xp.abs(_row_sum(xp, y))
    return OutputHessian(a * total, a * xp.sqrt(total))


def _hinge_hessian(xp: Namespace, z: Array, y: Array) -> OutputHessian:
    return OutputHessian(xp.where(y * z < 1, y * y, 0.0))


def _poisson_hessian(xp: Namespace, z: Array, y: Array) -> OutputHessian:
    return OutputHessian(xp.exp(z))


@dataclass(frozen=True)
class Huber:
    """Δ and cost of ½(z − y)² for an error of up to `epsilon`, and of its tangents beyond."""

    epsilon: float

    def __call__(self, xp: Namespace, z: Array, y: Array) -> tuple[Array, Array]:
        error, most = z - y, self.epsilon
        delta = xp.where(xp.abs(error) > most, xp.sign(error) * most, error)
        return delta, delta * (error - delta * 0.5)


@dataclass(frozen=True)
class _HuberHessian:
    epsilon: float

    def __call__(self, xp: Namespace, z: Array, y: Array) -> OutputHessian:
        return OutputHessian(xp.astype(xp.abs(z - y) <= self.epsilon, z.dtype))


def _sigmoid_gauss_newton(xp: Namespace, z: Array, y: Array) -> OutputHessian:
    return OutputHessian(_slope_at(xp, z) ** 2)


def _tanh_gauss_newton(xp: Namespace, z: Array, y: Array) -> OutputHessian:
    return OutputHessian(16 * _slope_at(xp, 2 * z) ** 2)


def _relu_gauss_newton(xp: Namespace, z: Array, y: Array) -> OutputHessian:
    return OutputHessian(xp.astype(z > 0, z.dtype))


def _softmax_gauss_newton(xp: Namespace, z: Array, y: Array) -> OutputHessian:
    """The softmax's Jacobian J, scaled to the trace of J²."""
    a = softmax(xp, z)
    gini = _row_sum(xp, a * (1 - a))
    others = xp.abs(_row_sum(xp, a * a) - a * a)
    size = _row_sum(xp, a * a * ((1 - a) ** 2 + others)) / (gini + 1e-30)
    return OutputHessian(a * size, a * xp.sqrt(size))


class Loss(NamedTuple):
    function: LossFunction
    #: c, the largest second derivative of the cost by z. A step below 2/(c·λmax) descends.
    curvature: float | None = None
    #: Whether Δ is bounded, so that too large a step oscillates and cannot explode.
    bounded: bool = False
    #: Whether Δ vanishes for an output that is far on the wrong side.
    saturates: bool = False
    built_in: bool = True
    #: For `eta="auto"`. That of a loss which saturates is the Gauss–Newton approximation.
    hessian: HessianFunction | None = None
    #: The cost that stands for one nat of log likelihood, when a penalty is chosen from the data.
    dispersion: float | None = None
    #: No row costs less.
    least: float = 0.0
    #: Whether adding one number to all of a row's scores changes nothing.
    shift_invariant: bool = False
    #: If the curvature depends on the targets, roughly within what distance of them it lies.
    bend_width: float | None = None
    #: It tightens a duality gap. That of least squares is tight without.
    conjugate: conjugates.Conjugate | None = None

    @property
    def fades(self) -> bool:
        """Whether the curvature may fall towards zero, step after step, as a score runs off."""
        return self.bounded or self.curvature is None

    @property
    def convex(self) -> bool:
        return self.built_in and not self.saturates


def huber(epsilon: float) -> Loss:
    """Two of one `epsilon` are equal, so that their runs share a path."""
    hessian, conjugate = _HuberHessian(epsilon), conjugates.huber(epsilon)
    return Loss(Huber(epsilon), 1.0, hessian=hessian, bend_width=epsilon, conjugate=conjugate)


@dataclass(frozen=True, eq=False)
class Activation:
    function: Transfer
    #: By name. The first is the default.
    losses: Mapping[str, Loss]
    #: The score that gives an output, kept finite. It turns the targets' means into a first bias.
    link: Transfer
    #: The target of the outputs that are not a row's class. Its class has the target 1.
    off: float = 0.0
    #: The score above which a lone output says yes.
    threshold: float = 0.0
    #: The logarithm of each class's probability, up to a constant for the row.
    log_probability: Transfer | None = None
    #: Whether training can start from zero weights.
    starts_at_zero: bool = True
    #: The activation that replaces this one when each output is a yes or no of its own.
    independent: str | None = None


ACTIVATIONS: Mapping[str, Activation] = {
    "sigmoid": Activation(
        sigmoid,
        {
            "squared": Loss(
                sigmoid_squared,
                0.0771,
                bounded=True,
                saturates=True,
                hessian=_sigmoid_gauss_newton,
                dispersion=0.125,
            ),
            "cross_entropy": Loss(
                sigmoid_cross_entropy,
                0.25,
                bounded=True,
                hessian=_sigmoid_hessian,
                dispersion=1.0,
                conjugate=conjugates.SIGMOID,
            ),
        },
        link=_logit,
        log_probability=log_sigmoid,
    ),
    "linear": Activation(
        linear,
        {
            "squared": Loss(linear_squared, 1.0, hessian=_linear_hessian),
            "perceptron": Loss(perceptron, bounded=True),
            "huber": huber(1.0),
            "squared_hinge": Loss(
                squared_hinge,
                1.0,
                hessian=_hinge_hessian,
                dispersion=0.5,
                bend_width=1.0,
                conjugate=conjugates.SQUARED_HINGE,
            ),
        },
        link=linear,
        off=-1.0,
    ),
    "tanh": Activation(
        tanh,
        {
            "squared": Loss(
                tanh_squared,
                1.233,
                bounded=True,
                saturates=True,
                hessian=_tanh_gauss_newton,
                dispersion=0.5,
            )
        },
        link=lambda xp, a: _logit(xp, (a + 1) / 2) / 2,
        off=-1.0,
    ),
    "relu": Activation(
        relu,
        {"squared": Loss(relu_squared, 1.0, saturates=True, hessian=_relu_gauss_newton)},
        link=lambda xp, a: xp.maximum(xp.abs(a), _LEAST_SHARE),  # A unit at zero has no slope.
        threshold=0.5,
        starts_at_zero=False,
    ),
    "exp": Activation(
        exp,
        {"poisson": Loss(poisson, hessian=_poisson_hessian, conjugate=conjugates.POISSON)},
        link=_log_share,
        threshold=math.log(0.5),
    ),
    "softmax": Activation(
        softmax,
        {
            "cross_entropy": Loss(
                softmax_cross_entropy,
                0.5,
                bounded=True,
                hessian=_softmax_hessian,
                dispersion=1.0,
                shift_invariant=True,
                conjugate=conjugates.SOFTMAX,
            ),
            "squared": Loss(
                softmax_squared,
                0.32,
                bounded=True,
                saturates=True,
                hessian=_softmax_gauss_newton,
                dispersion=0.25,
                shift_invariant=True,
            ),
        },
        link=_log_share,
        log_probability=linear,
        independent="sigmoid",
    ),
}

LEAST_SQUARES = ACTIVATIONS["linear"].losses["squared"]
PERCEPTRON = ACTIVATIONS["linear"].losses["perceptron"]

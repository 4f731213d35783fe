"""Activations and their losses.

A loss is a function `(xp, z, y) -> (delta, cost)` on `(rows, m)` arrays, element by element, where
`delta` is the derivative of a row's cost by `z`. An entry added to `ACTIVATIONS` runs on every
backend and in every fused kernel.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from adaline_xp._types import Array, Namespace

LossFunction: TypeAlias = Callable[[Namespace, Array, Array], tuple[Array, Array]]
Transfer: TypeAlias = Callable[[Namespace, Array], Array]


def linear(xp: Namespace, z: Array) -> Array:
    return z


def sigmoid(xp: Namespace, z: Array) -> Array:
    return 1 / (1 + xp.exp(-z))


def log_sigmoid(xp: Namespace, z: Array) -> Array:
    return xp.minimum(z, 0.0) - xp.log1p(xp.exp(-xp.abs(z)))


def tanh(xp: Namespace, z: Array) -> Array:
    return xp.tanh(z)


def relu(xp: Namespace, z: Array) -> Array:
    return xp.maximum(z, 0.0)


def _row_sum(xp: Namespace, a: Array) -> Array:
    return xp.sum(a, axis=1, keepdims=True)


def _softmax_and_log(xp: Namespace, z: Array) -> tuple[Array, Array]:
    shifted = z - xp.max(z, axis=1, keepdims=True)
    powers = xp.exp(shifted)
    total = _row_sum(xp, powers)
    return powers * (1 / total), shifted - xp.log(total)


def softmax(xp: Namespace, z: Array) -> Array:
    return _softmax_and_log(xp, z)[0]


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
    return error * a * (1 - a), cost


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
    return sigmoid(xp, z) - y, -y * z - log_sigmoid(xp, -z)


def softmax_cross_entropy(xp: Namespace, z: Array, y: Array) -> tuple[Array, Array]:
    """Δ and cost of −y·log softmax(z)."""
    a, log_a = _softmax_and_log(xp, z)
    return a * _row_sum(xp, y) - y, -y * log_a


def perceptron(xp: Namespace, z: Array, y: Array) -> tuple[Array, Array]:
    """Δ and cost of max(0, −y·z). A score of zero is a mistake."""
    margin = y * z
    return xp.where(margin <= 0, -y, 0.0), relu(xp, -margin)


class Loss(NamedTuple):
    function: LossFunction
    #: c, the largest second derivative of the cost by z. A step below 2/(c·λmax) descends.
    curvature: float | None = None
    #: Whether Δ is bounded, so that too large a step oscillates and cannot explode.
    bounded: bool = False
    #: Whether Δ vanishes for an output that is far on the wrong side.
    saturates: bool = False
    built_in: bool = True


@dataclass(frozen=True, eq=False)
class Activation:
    function: Transfer
    #: By name. The first is the default.
    losses: Mapping[str, Loss]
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
            "squared": Loss(sigmoid_squared, 0.0771, bounded=True, saturates=True),
            "cross_entropy": Loss(sigmoid_cross_entropy, 0.25, bounded=True),
        },
        log_probability=log_sigmoid,
    ),
    "linear": Activation(
        linear,
        {"squared": Loss(linear_squared, 1.0), "perceptron": Loss(perceptron, bounded=True)},
        off=-1.0,
    ),
    "tanh": Activation(
        tanh, {"squared": Loss(tanh_squared, 1.233, bounded=True, saturates=True)}, off=-1.0
    ),
    "relu": Activation(
        relu,
        {"squared": Loss(relu_squared, 1.0, saturates=True)},
        threshold=0.5,
        starts_at_zero=False,
    ),
    "softmax": Activation(
        softmax,
        {
            "cross_entropy": Loss(softmax_cross_entropy, 0.5, bounded=True),
            "squared": Loss(softmax_squared, 0.32, bounded=True, saturates=True),
        },
        log_probability=linear,
        independent="sigmoid",
    ),
}

LEAST_SQUARES = ACTIVATIONS["linear"].losses["squared"]
PERCEPTRON = ACTIVATIONS["linear"].losses["perceptron"]

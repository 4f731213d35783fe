"""One update of the weights: the step, penalties and momentum."""

from typing import NamedTuple

from adaline_xp._types import Array, MaybeNone, Namespace
from adaline_xp.rule.delta_rule import gradient_step

#: As good as no strength, but it has a sign, and a step times it is still a normal float32.
_LEAST_STRENGTH = 2.0**-80


class Hyperparameters(NamedTuple):
    """What stays fixed during a fit. `None` switches a term off."""

    #: The step of each model and column, `(K, 1, 1 + n)`. It is 0 for a weight that stays put.
    rate: Array
    #: Penalty strengths for a unit of sample weight, shaped like `rate`. Where a weight must not
    #: be negative, `l1` is: see `non_negative`.
    l2: Array | None = None
    l1: Array | None = None
    momentum: Array | None = None


class UpdateTerms(NamedTuple):
    """Which of the hyperparameters are on. A kernel is compiled for each combination."""

    l2: bool = False
    l1: bool = False
    momentum: bool = False
    nesterov: bool = False


class State(NamedTuple):
    """What a fit carries from one update to the next."""

    W: Array
    velocity: Array | None = None


def l2_slope(w: Array, l2: Array) -> Array:
    """The derivative of ½·l2·w². Half of its product with w is that penalty."""
    return l2 * w


def _penalised_gradient(w: Array, gradient: Array, l2: Array | None, batch_weight: Array) -> Array:
    return gradient if l2 is None else gradient + l2_slope(w, l2 * batch_weight)


def penalty_slope(xp: Namespace, w: Array, l2: Array, l1: Array) -> Array:
    """The derivative of the elastic net, taken as 0 at zero."""
    return l2_slope(w, l2) + l1 * xp.sign(w)


def non_negative(xp: Namespace, l1: Array) -> Array:
    """L1 strengths with their sign turned, which marks weights that have zero as a bound."""
    return -xp.where(l1 > _LEAST_STRENGTH, l1, _LEAST_STRENGTH)


def l1_shrinkage(xp: Namespace, w: Array, l1: Array, step: Array) -> Array:
    """What the proximal step takes off w: soft thresholding, and all that lies below a bound."""
    threshold = step * xp.abs(l1)
    return xp.minimum(xp.where(l1 < 0, w, xp.maximum(w, -threshold)), threshold)


def descend(
    xp: Namespace,
    w: Array,
    velocity: Array | MaybeNone,
    gradient: Array,
    hyper: Hyperparameters,
    step_scale: Array,
    batch_weight: Array,
    nesterov: bool,
) -> tuple[Array, Array]:
    """w ← w − η·gradient, element by element, with penalties and momentum.

    `step_scale` multiplies the step of this update, and `batch_weight` is the sample weight of its
    batch. The L1 shrinkage counts towards the velocity, or momentum would weaken the penalty.
    """
    step, gradient = (
        hyper.rate * step_scale,
        _penalised_gradient(w, gradient, hyper.l2, batch_weight),
    )
    if hyper.momentum is not None:
        velocity = gradient_step(hyper.momentum * velocity, gradient, step)
    heavy_ball = hyper.momentum is not None and not nesterov
    w = w + velocity if heavy_ball else gradient_step(w, gradient, step)
    if hyper.l1 is not None:
        shrinkage = l1_shrinkage(xp, w, hyper.l1, step * batch_weight)
        w = w - shrinkage
        velocity = velocity if hyper.momentum is None else velocity - shrinkage
    if nesterov:
        w = w + hyper.momentum * velocity
        w = w if hyper.l1 is None else w - l1_shrinkage(xp, w, hyper.l1, 0.0)  # To its bound.
    return w, velocity


def squared_gradient_norm(
    xp: Namespace, W: Array, gradient: Array, hyper: Hyperparameters, batch_weight: Array
) -> Array:
    """That of each model's proximal gradient, in the metric of its step."""
    move = hyper.rate * _penalised_gradient(W, gradient, hyper.l2, batch_weight)
    if hyper.l1 is not None:
        move = move + l1_shrinkage(xp, W - move, hyper.l1, hyper.rate * batch_weight)
    return xp.sum(move * (move / xp.where(hyper.rate > 0, hyper.rate, 1.0)), axis=(1, 2))


def update(
    xp: Namespace,
    state: State,
    gradient: Array,
    hyper: Hyperparameters,
    factors: Array,
    nesterov: bool,
) -> State:
    """The state after one update. `factors` holds its step scale and its batch weight."""
    gradient = xp.astype(gradient, state.W.dtype, copy=False)
    return State(
        *descend(xp, state.W, state.velocity, gradient, hyper, factors[0], factors[1], nesterov)
    )

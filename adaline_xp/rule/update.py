"""One update of the weights: the step, penalties and momentum."""

from typing import NamedTuple

from adaline_xp._types import Array, Namespace


class Steps(NamedTuple):
    """What stays fixed during a fit. `None` switches a term off."""

    #: The step of each model and column, `(K, 1, 1 + n)`. It is 0 for a weight that stays put.
    rate: Array
    #: Penalty strengths for a unit of sample weight, shaped like `rate`.
    l2: Array | None = None
    l1: Array | None = None
    momentum: Array | None = None


class State(NamedTuple):
    """What a fit carries from one update to the next."""

    W: Array
    velocity: Array | None = None


def _land(
    xp: Namespace, w: Array, move: Array, step: Array, l1: Array | None
) -> tuple[Array, Array]:
    """Make a move, then soft-threshold. Gives the new weights and the net move."""
    w = w + move
    if l1 is None:
        return w, move
    shrink = xp.minimum(xp.maximum(w, -step * l1), step * l1)
    return w - shrink, move - shrink


def _pull(w: Array, gradient: Array, l2: Array | None) -> Array:
    return gradient if l2 is None else gradient + l2 * w


def _batch_terms(
    steps: Steps, speed: Array, load: Array
) -> tuple[Array, Array | None, Array | None]:
    l2, l1 = (None if strength is None else strength * load for strength in (steps.l2, steps.l1))
    return steps.rate * speed, l2, l1


def descend(
    xp: Namespace,
    w: Array,
    velocity: Array,
    gradient: Array,
    steps: Steps,
    speed: Array,
    load: Array,
    nesterov: bool,
) -> tuple[Array, Array]:
    """w ← w − η·gradient, element by element, with penalties and momentum.

    `speed` multiplies the step of this update, and `load` is the sample weight of its batch. The
    L1 shrinkage counts towards the velocity: otherwise momentum would weaken the penalty.
    """
    step, l2, l1 = _batch_terms(steps, speed, load)
    move = -step * _pull(w, gradient, l2)
    if steps.momentum is None:
        return _land(xp, w, move, step, l1)[0], velocity
    coast = steps.momentum * velocity
    if not nesterov:
        return _land(xp, w, coast + move, step, l1)
    w, move = _land(xp, w, move, step, l1)
    velocity = coast + move
    return w + steps.momentum * velocity, velocity


def squared_gradient_norm(
    xp: Namespace, W: Array, gradient: Array, steps: Steps, load: Array
) -> Array:
    """That of each model's proximal gradient, in the metric of its step."""
    step, l2, l1 = _batch_terms(steps, 1.0, load)
    _, move = _land(xp, W, -step * _pull(W, gradient, l2), step, l1)
    return xp.sum(move * (move / xp.where(step > 0, step, 1.0)), axis=(1, 2))


def update(
    xp: Namespace, state: State, gradient: Array, steps: Steps, pace: Array, nesterov: bool
) -> State:
    """The state after one update. `pace` holds its speed and load; see `descend`."""
    gradient = xp.astype(gradient, state.W.dtype, copy=False)
    return State(*descend(xp, state.W, state.velocity, gradient, steps, pace[0], pace[1], nesterov))

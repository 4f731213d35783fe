"""One update of the weights: the step, penalties, momentum, and the test for convergence."""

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
    #: T, `(K, 1 + n, r)`. The gradient is multiplied by T Tᵀ instead of by `rate`.
    whitener: Array | None = None
    #: The `progress` at or below which a model has converged, `(K, 1, 1)`.
    limit: Array | None = None
    #: The relative rounding error of the weights, as the products see them.
    rounding: Array | None = None


class State(NamedTuple):
    """What a fit carries from one update to the next. A model's own numbers are `(K, 1, 1)`."""

    W: Array
    #: The velocity. Under `accelerate` it is the last iterate instead, and W lies ahead of it.
    memory: Array | None = None
    #: Updates since the momentum was last reset. Its presence selects `accelerate`.
    streak: Array | None = None
    #: With a `limit`: which models have yet to reach it, and how many updates each has made.
    running: Array | None = None
    updates: Array | None = None

    @property
    def guided(self) -> bool:
        """Whether an update needs sums over all of a model's weights."""
        return self.streak is not None or self.running is not None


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


def _total(xp: Namespace, a: Array) -> Array:
    return xp.sum(a, axis=(1, 2), keepdims=True)


def _proximal_step(
    xp: Namespace, W: Array, gradient: Array, steps: Steps, load: Array
) -> tuple[Array, Array, Array]:
    """Where a step without momentum lands, the proximal gradient, and its `progress`."""
    step, l2, l1 = _batch_terms(steps, 1.0, load)
    pull = _pull(W, gradient, l2)
    if steps.whitener is not None:
        white = pull @ steps.whitener
        return W - white @ xp.matrix_transpose(steps.whitener), pull, _total(xp, white * white)
    landed, move = _land(xp, W, -step * pull, step, l1)
    if l1 is not None:
        pull = -move / xp.where(step > 0, step, 1.0)
    return landed, pull, -_total(xp, move * pull)


def progress(xp: Namespace, W: Array, gradient: Array, steps: Steps, load: Array) -> Array:
    """The squared norm of each model's proximal gradient, in the metric of its step."""
    return _proximal_step(xp, W, gradient, steps, load)[2]


def converged(xp: Namespace, W: Array, made: Array, steps: Steps) -> Array:
    """Whether the `progress` made is within the limit, or too small for W to represent."""
    size = _total(xp, W * (W / xp.where(steps.rate > 0, steps.rate, xp.inf)))
    return (made <= steps.limit) | (
        (made <= size * steps.rounding * steps.rounding) & (size < xp.inf)
    )


def accelerate(xp: Namespace, state: State, landed: Array, pull: Array) -> State:
    """Nesterov's momentum, reset whenever it points uphill (O'Donoghue and Candès, 2015)."""
    velocity = landed - state.memory
    uphill = _total(xp, pull * velocity) > 0
    streak = xp.where(uphill, 0.0, state.streak)
    ahead = landed + streak / (streak + 3) * velocity
    return state._replace(W=ahead, memory=landed, streak=streak + 1)


def update(
    xp: Namespace, state: State, gradient: Array, steps: Steps, pace: Array, nesterov: bool
) -> State:
    """The state after one update. `pace` holds its speed and load; see `descend`."""
    gradient = xp.astype(gradient, state.W.dtype, copy=False)
    speed, load = pace[0], pace[1]
    if state.guided:
        landed, pull, made = _proximal_step(xp, state.W, gradient, steps, load)
    if state.streak is not None:
        new = accelerate(xp, state, landed, pull)
    else:
        W, velocity = descend(xp, state.W, state.memory, gradient, steps, speed, load, nesterov)
        new = state._replace(W=W, memory=velocity)
    if state.running is None or state.updates is None:
        return new
    # A model that has converged stands still, so that nobody has to ask the device every epoch.
    live = state.running
    return new._replace(
        W=xp.where(live, new.W, state.W),
        memory=None if new.memory is None else xp.where(live, new.memory, state.memory),
        running=state.running & ~converged(xp, state.W, made, steps),
        updates=xp.where(state.running, state.updates + 1, state.updates),
    )
